#include "tools/graphopt/test/case.h"

#include "support/units.h"

enum { MOST_REPEATS = 1000000 };

typedef struct CaseLine {
    const char *start, *end, *next; // `end` is before the line break, and `next` after it
    const char *name;               // of its directive, or NULL
    const char *value;
} CaseLine;

typedef struct CaseParser {
    Arena *arena;
    Diags *diags;
    Case *result;
    uint32_t line;
    bool has_status, anchored; // anchored: a pattern has come that NEXT and SAME can follow
    Buf output;
} CaseParser;

static bool is_blank(char c) {
    return c == ' ' || c == '\t';
}

// A plural counts, so that the slip is reported and not taken for a comment.
static bool is_directive(const char *name, size_t length) {
    return text_starts(name, "CHECK") ||
           text_listed("RUN INPUT STATUS ERROR WARNING NOTE BOUND OUTPUT "
                       "RUNS INPUTS ERRORS WARNINGS BOUNDS OUTPUTS ",
                       name, length);
}

static CaseLine read_line(Arena *arena, const char *start, const char *limit) {
    const char *newline = memchr(start, '\n', (size_t)(limit - start));
    CaseLine line = {start, newline ? newline : limit, newline ? newline + 1 : limit};
    if (line.end > start && line.end[-1] == '\r')
        line.end--;
    const char *hash = start + strspn(start, " \t");
    if (*hash != '#')
        return line;
    const char *name = hash + 1 + strspn(hash + 1, " \t");
    size_t length = strspn(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_");
    if (name[length] == ':' && is_directive(name, length)) {
        line.name = arena_strndup(arena, name, length);
        line.value = name + length + 1;
    }
    return line;
}

static const char *trimmed(Arena *arena, const char *start, const char *end) {
    while (start < end && is_blank(*start))
        start++;
    while (end > start && is_blank(end[-1]))
        end--;
    return arena_strndup(arena, start, (size_t)(end - start));
}

static Status malformed(const CaseParser *p, const char *message) {
    return diag_bad_input(p->diags, (Place){p->result->path, p->line, 1}, "bad-case", "%s",
                          message);
}

// Words are split as a shell splits them, but nothing is expanded.
static Status parse_run(CaseParser *p, const char *text) {
    RunLine run = {p->line, text};
    for (const char *c = text; *c;) {
        Buf word = {.arena = p->arena};
        char quote = 0;
        for (; *c && (quote || !is_blank(*c)); c++)
            if (quote ? *c == quote : *c == '\'' || *c == '"')
                quote = quote ? 0 : *c;
            else
                buf_putc(&word, *c);
        if (quote)
            return malformed(p, "a quote is not closed");
        VEC_PUSH(p->arena, run.words, buf_text(&word));
        while (is_blank(*c))
            c++;
    }
    VEC_PUSH(p->arena, p->result->runs, run);
    return STATUS_OK;
}

static Status parse_check(CaseParser *p, const CaseLine *line, const char *pattern) {
    static const char *const names[] = {"CHECK",     "CHECK-NEXT", "CHECK-SAME",
                                        "CHECK-NOT", "CHECK-DAG",  "CHECK-LABEL"};
    static const char counted[] = "CHECK-COUNT-";
    CheckLine check = {CHECK_LATER, p->line, 0, pattern};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (text_is(line->name, names[i]))
            check = (CheckLine){(CheckKind)i, p->line, 1, pattern};
    int64_t count = 0;
    if (text_starts(line->name, counted) &&
        parse_int(line->name + strlen(counted), strlen(line->name) - strlen(counted), &count) &&
        count > 0 && count <= MOST_REPEATS)
        check.count = (uint32_t)count;
    if (!check.count)
        return malformed(p, "expected CHECK, CHECK-NEXT, CHECK-SAME, CHECK-NOT, CHECK-DAG, "
                            "CHECK-LABEL or CHECK-COUNT-N");
    if (!*pattern)
        return malformed(p, "the pattern is empty");
    if ((check.kind == CHECK_NEXT || check.kind == CHECK_SAME) && !p->anchored)
        return malformed(p, "CHECK-NEXT and CHECK-SAME need a pattern before them");
    for (const char *open = strstr(pattern, "{{"); open; open = strstr(open, "{{"))
        if (!(open = strstr(open + 2, "}}")))
            return malformed(p, "{{ is not closed");
    p->anchored |= check.kind != CHECK_NOT;
    VEC_PUSH(p->arena, p->result->checks, check);
    return STATUS_OK;
}

static Status parse_diagnostic(CaseParser *p, Severity severity, const char *text) {
    size_t length = strcspn(text, " \t");
    if (!length || strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789-") != length)
        return malformed(p, "expected a diagnostic's code, such as invalid-output, and then any "
                            "text that it holds");
    VEC_PUSH(p->arena, p->result->diagnostics,
             (ExpectedDiagnostic){severity, p->line, arena_strndup(p->arena, text, length),
                                  trimmed(p->arena, text + length, text + strlen(text))});
    if (severity == SEVERITY_ERROR && !p->has_status)
        p->result->status = STATUS_FINDING;
    return STATUS_OK;
}

// "at most 4 KiB saved" is short for partition.saved_bytes <= 4 KiB.
static bool parse_worded_bound(CaseParser *p, CaseBound *bound) {
    static const char *const endings[][2] = {{" bytes saved", "partition.saved_bytes"},
                                             {" saved", "partition.saved_bytes"},
                                             {" bytes copied", "copies.kept_bytes"},
                                             {" copied", "copies.kept_bytes"}};
    static const char start[] = "at most ";
    const char *text = text_is(bound->text, "no copies") ? "at most 0 copied" : bound->text;
    for (size_t i = 0; text_starts(text, start) && i < COUNT_OF(endings); i++) {
        const char *amount = text + strlen(start);
        if (!text_ends(amount, endings[i][0]))
            continue;
        bound->path = endings[i][1];
        bound->value = trimmed(p->arena, amount, amount + strlen(amount) - strlen(endings[i][0]));
        bound->allowed = ALLOW_LESS | ALLOW_EQUAL;
        return true;
    }
    return false;
}

static bool parse_comparison(CaseParser *p, CaseBound *bound) {
    static const struct {
        const char *sign;
        unsigned allowed;
    } signs[] = {{"<=", ALLOW_LESS | ALLOW_EQUAL},
                 {">=", ALLOW_GREATER | ALLOW_EQUAL},
                 {"==", ALLOW_EQUAL},
                 {"!=", ALLOW_LESS | ALLOW_GREATER},
                 {"<", ALLOW_LESS},
                 {">", ALLOW_GREATER}};
    const char *text = bound->text, *sign = text + strcspn(text, "<>=!");
    for (size_t i = 0; i < COUNT_OF(signs); i++)
        if (text_starts(sign, signs[i].sign)) {
            bound->path = trimmed(p->arena, text, sign);
            bound->value = trimmed(p->arena, sign + strlen(signs[i].sign), text + strlen(text));
            bound->allowed = signs[i].allowed;
            return *bound->path && *bound->value;
        }
    return false;
}

static Status parse_bound(CaseParser *p, const char *text) {
    CaseBound bound = {text_is(text, "no clones") ? BOUND_NO_CLONES : BOUND_REPORT, p->line, text};
    if (bound.kind == BOUND_REPORT && !parse_worded_bound(p, &bound) &&
        !parse_comparison(p, &bound))
        return malformed(p,
                         "expected `no clones`, `no copies`, `at most SIZE saved`, `at most SIZE "
                         "copied`, or a comparison such as `partition.saved_bytes <= 4096`");
    VEC_PUSH(p->arena, p->result->bounds, bound);
    return STATUS_OK;
}

static Status parse_status(CaseParser *p, const char *text) {
    if (text[0] < '0' || text[0] > '3' || text[1] || p->has_status)
        return malformed(p, "expected one STATUS, of 0, 1, 2 or 3");
    p->has_status = true;
    p->result->status = (Status)(text[0] - '0');
    return STATUS_OK;
}

static Status parse_output(CaseParser *p, const CaseLine *line) {
    const char *start = line->value + (line->value < line->end && *line->value == ' ');
    if (!p->result->output_line)
        p->result->output_line = p->line;
    buf_add(&p->output, start, (size_t)(line->end - start));
    buf_putc(&p->output, '\n');
    return STATUS_OK;
}

static Status parse_directive(CaseParser *p, const CaseLine *line) {
    if (memchr(line->start, 0, (size_t)(line->end - line->start)))
        return malformed(p, "the line holds a NUL byte");
    const char *text = trimmed(p->arena, line->value, line->end);
    if (text_is(line->name, "RUN"))
        return parse_run(p, text);
    if (text_starts(line->name, "CHECK"))
        return parse_check(p, line, text);
    if (text_is(line->name, "BOUND"))
        return parse_bound(p, text);
    if (text_is(line->name, "STATUS"))
        return parse_status(p, text);
    if (text_is(line->name, "OUTPUT"))
        return parse_output(p, line);
    if (text_ends(line->name, "S"))
        return malformed(p, "a directive's name is singular");
    if (!text_is(line->name, "INPUT"))
        return parse_diagnostic(p,
                                text_is(line->name, "ERROR")     ? SEVERITY_ERROR
                                : text_is(line->name, "WARNING") ? SEVERITY_WARNING
                                                                 : SEVERITY_NOTE,
                                text);
    if (!*text || p->result->input)
        return malformed(p, "expected one INPUT, with a path");
    p->result->input = text;
    return STATUS_OK;
}

static const char *skip_byte_order_mark(Bytes text) {
    return text.data + (text.size >= 3 && memcmp(text.data, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0);
}

static bool is_comment(const CaseLine *line) {
    const char *c = line->start + strspn(line->start, " \t");
    // The reader takes the graph's kind from a comment of its own.
    return c == line->end || (*c == '#' && !text_starts(c, "# graphopt: kind="));
}

Status case_parse(Arena *arena, Diags *diags, const char *path, Bytes text, Case *result) {
    *result = (Case){.path = path};
    CaseParser p = {arena, diags, result, .output = {.arena = arena}};
    Buf graph = {.arena = arena};
    const char *limit = text.data + text.size;
    bool in_heading = true; // comments before the graph go too, since JSON has none
    for (const char *at = skip_byte_order_mark(text); at < limit;) {
        CaseLine line = read_line(arena, at, limit);
        p.line++;
        if (line.name && parse_directive(&p, &line) != STATUS_OK)
            return STATUS_BAD_INPUT;
        in_heading &= is_comment(&line);
        const char *kept = line.name || in_heading ? line.end : line.start;
        buf_add(&graph, kept, (size_t)(line.next - kept));
        at = line.next;
    }
    p.line = 1;
    if (!result->runs.count)
        return malformed(&p, "the case has no `# RUN:` line");
    result->output = result->output_line ? buf_text(&p.output) : NULL;
    result->graph = (Bytes){buf_text(&graph), graph.size};
    return STATUS_OK;
}

void case_write_output(Buf *out, const char *text) {
    do {
        size_t length = strcspn(text, "\n");
        buf_puts(out, length ? "# OUTPUT: " : "# OUTPUT:");
        buf_add(out, text, length);
        buf_putc(out, '\n');
        text += length + (text[length] != 0);
    } while (*text);
}

void case_replace_output(Buf *out, Bytes text, const char *output) {
    const char *limit = text.data + text.size, *at = skip_byte_order_mark(text);
    buf_add(out, text.data, (size_t)(at - text.data));
    while (at < limit) {
        CaseLine line = read_line(out->arena, at, limit);
        if (!text_is(line.name, "OUTPUT")) {
            buf_add(out, at, (size_t)(line.next - at));
        } else if (output) {
            case_write_output(out, output);
            output = NULL;
        }
        at = line.next;
    }
}

void case_quote(Buf *out, const char *word) {
    if (*word && !strpbrk(word, " \t'\"{}()[]<>|&;*?!$`\\#~")) {
        buf_puts(out, word);
        return;
    }
    buf_putc(out, '\'');
    for (; *word; word++)
        if (*word == '\'')
            buf_puts(out, "'\"'\"'");
        else
            buf_putc(out, *word);
    buf_putc(out, '\'');
}

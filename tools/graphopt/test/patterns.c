#include "tools/graphopt/test/patterns.h"

#include <regex.h>

enum { LINES_BEFORE = 3, LINES_AFTER = 12, WIDEST_LINE = 200, LAST_BACK_REFERENCE = 9 };

typedef struct MatchRange {
    size_t start, end;
} MatchRange;

// [[NAME:regex]] sets one, and [[NAME]] stands for what that matched.
typedef struct Variable {
    const char *name, *text;
    size_t group; // in a pattern that sets it
} Variable;

typedef VEC(Variable) Variables;

typedef struct PatternMatcher {
    Arena *arena;
    const Case *c;
    const char *output; // as it was given
    const char *text;   // the same lines, with each run of blanks as one space
    size_t size;        // up to the end of the next label's match
    Variables variables;
    size_t position; // where the last match ended
    Buf *failure;
    bool broken; // a regular expression did not compile
} PatternMatcher;

typedef struct Pattern {
    const char *literal; // or NULL, and then:
    regex_t *regex;
    Variables sets;
} Pattern;

static const char *squeeze(Arena *arena, const char *text) {
    Buf out = {.arena = arena};
    for (; *text; text++) {
        bool blank = *text == ' ' || *text == '\t';
        if (!blank || !out.size || out.data[out.size - 1] != ' ')
            buf_putc(&out, blank ? ' ' : *text);
    }
    return buf_text(&out);
}

static void put_literal(Buf *out, const char *text, size_t length) {
    for (size_t i = 0; i < length; i++) {
        if (strchr("\\^$.[|()*+?{", text[i]))
            buf_putc(out, '\\');
        buf_putc(out, text[i]);
    }
}

// The length of the name in [[NAME]] or [[NAME:. Capitals tell it from a nested list of nodes.
static size_t variable_at(const char *text) {
    if (!text_starts(text, "[[") || text[2] < 'A' || text[2] > 'Z')
        return 0;
    size_t length = strspn(text + 2, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
    const char *next = text + 2 + length;
    return text_starts(next, "]]") || (*next == ':' && strstr(next, "]]")) ? length : 0;
}

static const Variable *find_variable(const Variables *variables, const char *name) {
    for (uint32_t i = variables->count; i-- > 0;)
        if (text_is(variables->items[i].name, name))
            return &variables->items[i];
    return NULL;
}

// The number that the next group will have: one more than the groups of a regular expression.
static size_t next_group(Buf *source) {
    regex_t regex;
    if (regcomp(&regex, buf_text(source), REG_EXTENDED))
        return 1;
    size_t count = regex.re_nsub;
    regfree(&regex);
    return count + 1;
}

// Translates the variable at `text`, and returns what follows it.
static const char *put_variable(PatternMatcher *m, const CheckLine *check, const char *text,
                                Buf *out, Variables *sets) {
    size_t length = variable_at(text);
    const char *name = arena_strndup(m->arena, text + 2, length), *rest = text + 2 + length;
    const char *close = strstr(rest, "]]");
    const Variable *own = find_variable(sets, name), *known = find_variable(&m->variables, name);
    if (*rest == ':') {
        if (close[2] == ']' && memchr(rest, '[', (size_t)(close - rest)))
            close++; // [[N:[0-9]]]
        VEC_PUSH(m->arena, *sets, (Variable){name, .group = next_group(out)});
        buf_printf(out, "(%.*s)", (int)(close - rest - 1), rest + 1);
    } else if (own && own->group <= LAST_BACK_REFERENCE) {
        buf_printf(out, "\\%zu", own->group);
    } else if (known && !own) {
        put_literal(out, known->text, strlen(known->text));
    } else {
        buf_printf(m->failure, "%s:%u: no earlier line sets the variable %s\n", m->c->path,
                   check->line, name);
        m->broken = true;
    }
    return close + 2;
}

static const char *as_regex(PatternMatcher *m, const CheckLine *check, const char *pattern,
                            Variables *sets) {
    Buf out = {.arena = m->arena};
    while (*pattern) {
        const char *close = text_starts(pattern, "{{") ? strstr(pattern + 2, "}}") : NULL;
        if (close) {
            const char *open = pattern + 2;
            if (close[2] == '}' && memchr(open, '{', (size_t)(close - open)))
                close++; // {{a{2}}}
            buf_printf(&out, "(%.*s)", (int)(close - open), open);
            pattern = close + 2;
        } else if (variable_at(pattern)) {
            pattern = put_variable(m, check, pattern, &out, sets);
        } else {
            put_literal(&out, pattern++, 1);
        }
    }
    return buf_text(&out);
}

static void release_regex(void *regex) {
    regfree(regex);
}

static Pattern compile(PatternMatcher *m, const CheckLine *check) {
    const char *pattern = squeeze(m->arena, check->pattern);
    if (!strstr(pattern, "{{") && !strstr(pattern, "[["))
        return (Pattern){pattern};
    Variables sets = {0};
    const char *source = as_regex(m, check, pattern, &sets);
    if (m->broken)
        return (Pattern){0};
    regex_t *regex = NEW(m->arena, regex_t, 1);
    int error = regcomp(regex, source, REG_EXTENDED | REG_NEWLINE);
    if (!error) {
        arena_defer(m->arena, release_regex, regex);
        return (Pattern){NULL, regex, sets};
    }
    char reason[128];
    regerror(error, regex, reason, sizeof reason);
    buf_printf(m->failure, "%s:%u: bad regular expression: %s\n", m->c->path, check->line, reason);
    m->broken = true;
    return (Pattern){0};
}

static bool search(PatternMatcher *m, const Pattern *pattern, MatchRange within,
                   MatchRange *found) {
    if (pattern->literal) {
        size_t length = strlen(pattern->literal);
        const char *at =
            memmem(m->text + within.start, within.end - within.start, pattern->literal, length);
        *found =
            at ? (MatchRange){(size_t)(at - m->text), (size_t)(at - m->text) + length} : within;
        return at != NULL;
    }
    size_t count = pattern->sets.count ? VEC_LAST(pattern->sets).group + 1 : 1;
    regmatch_t *groups = NEW(m->arena, regmatch_t, count);
    groups[0] = (regmatch_t){(regoff_t)within.start, (regoff_t)within.end};
    bool mid_line = m->text[within.end] && m->text[within.end] != '\n';
    if (!pattern->regex ||
        regexec(pattern->regex, m->text, count, groups, REG_STARTEND | (mid_line ? REG_NOTEOL : 0)))
        return false;
    *found = (MatchRange){(size_t)groups[0].rm_so, (size_t)groups[0].rm_eo};
    for (uint32_t i = 0; i < pattern->sets.count; i++) {
        Variable set = pattern->sets.items[i];
        regmatch_t group = set.group < count ? groups[set.group] : (regmatch_t){-1, -1};
        set.text = group.rm_so < 0 ? ""
                                   : arena_strndup(m->arena, m->text + group.rm_so,
                                                   (size_t)(group.rm_eo - group.rm_so));
        VEC_PUSH(m->arena, m->variables, set);
    }
    return true;
}

static size_t line_end(const PatternMatcher *m, size_t position) {
    size_t end = position + strcspn(m->text + position, "\n");
    return end < m->size ? end : m->size;
}

static uint32_t line_number(const PatternMatcher *m, size_t position) {
    uint32_t line = 1;
    for (size_t i = 0; i < position; i++)
        line += m->text[i] == '\n';
    return line;
}

// Shows the output around a line, which gets a mark.
static void show_output(const PatternMatcher *m, uint32_t marked) {
    const char *at = m->output;
    if (!*at)
        buf_puts(m->failure, "  the output is empty\n");
    for (uint32_t line = 1; *at; line++) {
        int length = (int)strcspn(at, "\n");
        if (line > marked + LINES_AFTER) {
            buf_puts(m->failure, "         ...\n");
            return;
        }
        if (line + LINES_BEFORE >= marked)
            buf_printf(m->failure, "  %c %4u | %.*s%s\n", line == marked ? '>' : ' ', line,
                       length > WIDEST_LINE ? WIDEST_LINE : length, at,
                       length > WIDEST_LINE ? "..." : "");
        at += length + (at[length] != 0);
    }
}

static bool fail(PatternMatcher *m, const CheckLine *check, const char *problem, size_t position) {
    if (m->broken)
        return false;
    uint32_t line = line_number(m, position);
    buf_printf(m->failure, "%s:%u: %s %u of the output: %s\n", m->c->path, check->line, problem,
               line, check->pattern);
    show_output(m, line);
    return false;
}

// Checks the CHECK-NOTs among `first` to `end` against the text between two matches.
static bool exclude(PatternMatcher *m, const CheckLine *first, const CheckLine *end,
                    MatchRange between) {
    for (const CheckLine *check = first; check < end; check++) {
        Pattern pattern = compile(m, check);
        MatchRange found;
        if (m->broken || search(m, &pattern, between, &found))
            return fail(m, check, "CHECK-NOT matches on line", m->broken ? 0 : found.start);
    }
    return true;
}

static bool match_ordered(PatternMatcher *m, const CheckLine *check, MatchRange *matched) {
    Pattern pattern = compile(m, check);
    MatchRange within = {m->position, m->size}, found;
    if (check->kind == CHECK_NEXT)
        within.start = line_end(m, m->position) + (line_end(m, m->position) < m->size);
    if (check->kind == CHECK_NEXT || check->kind == CHECK_SAME)
        within.end = line_end(m, within.start);
    for (uint32_t i = 0; i < check->count; i++) {
        if (search(m, &pattern, within, &found)) {
            *matched = (MatchRange){i ? matched->start : found.start, found.end};
            within.start = found.end;
            continue;
        }
        const char *problem =
            check->kind == CHECK_NEXT   ? "CHECK-NEXT does not match line"
            : check->kind == CHECK_SAME ? "CHECK-SAME does not match the rest of line"
            : i ? arena_printf(m->arena, "CHECK-COUNT-%u has only %u, the last on line",
                               check->count, i)
                : "CHECK has no match from line";
        return fail(m, check, problem, within.start);
    }
    return true;
}

// A run of CHECK-DAGs match in any order, but not on top of each other.
static bool match_unordered(PatternMatcher *m, const CheckLine *first, const CheckLine *end,
                            MatchRange *matched) {
    MatchRange *taken = NEW(m->arena, MatchRange, (size_t)(end - first));
    *matched = (MatchRange){m->size, m->position};
    for (size_t i = 0; first + i < end; i++) {
        Pattern pattern = compile(m, first + i);
        MatchRange within = {m->position, m->size};
        for (size_t clash = 0;; within.start = taken[clash].end) {
            if (!search(m, &pattern, within, &taken[i]))
                return fail(m, first + i, "CHECK-DAG has no match from line", m->position);
            for (clash = 0; clash < i; clash++)
                if (taken[clash].start < taken[i].end && taken[i].start < taken[clash].end)
                    break;
            if (clash == i)
                break;
        }
        matched->start = taken[i].start < matched->start ? taken[i].start : matched->start;
        matched->end = taken[i].end > matched->end ? taken[i].end : matched->end;
    }
    return true;
}

static bool match_section(PatternMatcher *m, const CheckLine *negatives, const CheckLine *end) {
    for (const CheckLine *check = negatives; check < end;) {
        if (check->kind == CHECK_NOT) {
            check++;
            continue;
        }
        const CheckLine *next = check + 1;
        while (check->kind == CHECK_DAG && next < end && next->kind == CHECK_DAG)
            next++;
        MatchRange matched = {0};
        bool found = check->kind == CHECK_DAG ? match_unordered(m, check, next, &matched)
                                              : match_ordered(m, check, &matched);
        if (!found || !exclude(m, negatives, check, (MatchRange){m->position, matched.start}))
            return false;
        m->position = matched.end;
        check = negatives = next;
    }
    return exclude(m, negatives, end, (MatchRange){m->position, m->size});
}

// The labels are found first, and the other patterns must match between theirs.
bool patterns_match(Arena *arena, const Case *c, const char *output, Buf *failure) {
    PatternMatcher m = {arena, c, output, squeeze(arena, output), .failure = failure};
    size_t size = strlen(m.text), label_end = 0;
    for (uint32_t first = 0, last = 0; first < c->checks.count; first = ++last) {
        while (last + 1 < c->checks.count && c->checks.items[last].kind != CHECK_LABEL)
            last++;
        const CheckLine *label = &c->checks.items[last];
        m.size = size;
        if (label->kind == CHECK_LABEL) {
            Pattern pattern = compile(&m, label);
            MatchRange found;
            if (!search(&m, &pattern, (MatchRange){label_end, size}, &found))
                return fail(&m, label, "CHECK-LABEL has no match from line", label_end);
            m.size = label_end = found.end;
        }
        if (!match_section(&m, &c->checks.items[first], label + 1))
            return false;
    }
    return true;
}

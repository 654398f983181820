#include "read/text/document.h"

#include "read/bounds.h"

// What pasting does to single characters. A replacement of 0 drops the text.
static const struct {
    const char *text;
    char replacement;
} substitutes[] = {
    {"&quot;", '"'}, {"&#34;", '"'}, {"&#39;", '\''}, {"&#x27;", '\''}, {"&lt;", '<'},
    {"&gt;", '>'},   {"&amp;", '&'}, {"&nbsp;", ' '}, {"^M", 0},        {"\x1b(B", 0},
};

// The same beyond ASCII; -1 for a character that stays.
static int substitute_for(uint32_t code) {
    if (code == 0xA0 || (code >= 0x2000 && code <= 0x200A) || code == 0x202F || code == 0x3000)
        return ' ';
    if (code == 0x2502 || code == 0x2192) // a box's side, and an arrow after a line number
        return ' ';
    if (code == 0x200B || code == 0x200E || code == 0xFEFF)
        return 0;
    if (code == 0x2018 || code == 0x2019)
        return '\'';
    return code == 0x201C || code == 0x201D ? '"' : code == 0x2212 ? '-' : -1;
}

// The ways a terminal's escape character gets spelled.
static const char *const escapes[] = {"\x1b[",    "^[[",           "\\x1b[",        "\\033[",
                                      "\\u001b[", "\xE2\x90\x9B[", "\xEF\xBF\xBD[", "#033["};

// The first bytes of all the above.
static const char marks[] = "\x1b\xC2\xE2\xE3\xEF^\\&#";

// No spelling starts with the same byte twice, which dismisses rules and padding at once.
static bool may_be_noise(Line rest) {
    return line_length(rest) >= 2 && !char_is_name(*rest.text) && rest.text[0] != rest.text[1] &&
           strchr(marks, *rest.text);
}

// line_starts without its strlen, since nearly all spellings fail within two bytes.
static bool is_spelled(Line rest, const char *spelling) {
    while (*spelling && rest.text < rest.end && *rest.text == *spelling) {
        rest.text++;
        spelling++;
    }
    return !*spelling;
}

// A hyperlink, a title or a timestamp for the terminal: up to a bell, or an escape and a backslash.
static size_t command_length(Line rest) {
    if (!line_starts(rest, "\x1b]") && !line_starts(rest, "\x1b_"))
        return 0;
    const char *at = rest.text + 2;
    while (at < rest.end && *at != '\a' && *at != '\x1b')
        at++;
    if (line_starts((Line){at, rest.end}, "\x1b\\"))
        return (size_t)(at + 2 - rest.text);
    return at < rest.end && *at == '\a' ? (size_t)(at + 1 - rest.text) : 0;
}

static size_t colour_length(Line rest) {
    for (size_t i = 0; i < COUNT_OF(escapes); i++) {
        if (!is_spelled(rest, escapes[i]))
            continue;
        const char *at = rest.text + strlen(escapes[i]);
        while (at < rest.end && (is_digit(*at) || *at == ';' || *at == '?'))
            at++;
        if (at < rest.end && (i == 0 ? is_letter(*at) : *at == 'm' || *at == 'K'))
            return (size_t)(at + 1 - rest.text);
    }
    return command_length(rest);
}

// The marks beyond ASCII start characters of two or three bytes, and the text is valid UTF-8.
static size_t clean_wide_step(Line rest, char *c) {
    const unsigned char *at = (const unsigned char *)rest.text;
    size_t length = at[0] < 0xE0 ? 2 : 3;
    uint32_t code =
        length == 2 ? at[1] : (at[0] & 0xFU) << 12 | (at[1] & 0x3FU) << 6 | (at[2] & 0x3FU);
    size_t colour = code == 0x241B || code == 0xFFFD ? colour_length(rest) : 0;
    int replacement = colour ? 0 : substitute_for(code);
    if (replacement < 0)
        return 1;
    *c = (char)replacement;
    return colour ? colour : length;
}

// Reads one character of a line as given. Sets `*c` to what it stands for, or to 0 for nothing.
static size_t clean_step(Line rest, char *c) {
    *c = *rest.text;
    if (!*c || !may_be_noise(rest))
        return 1;
    if (*c & 0x80)
        return clean_wide_step(rest, c);
    size_t colour = colour_length(rest);
    if (colour) {
        *c = 0;
        return colour;
    }
    for (size_t i = 0; i < COUNT_OF(substitutes); i++)
        if (is_spelled(rest, substitutes[i].text)) {
            *c = substitutes[i].replacement;
            return strlen(substitutes[i].text);
        }
    return 1;
}

// The first character that cleaning would change, or the end. The text is followed by a NUL.
static const char *find_noise(Line rest) {
    for (; (rest.text += strcspn(rest.text, marks)) < rest.end; rest.text++) {
        char c;
        if (clean_step(rest, &c) > 1 || !c)
            return rest.text;
    }
    return rest.end;
}

static Line clean_line(Arena *arena, Line line) {
    char *text = NEW_RAW(arena, char, line_length(line)), *to = text;
    while (line.text < line.end) {
        line.text += clean_step(line, to);
        to += *to != 0;
    }
    return (Line){text, to};
}

static Line raw_line(const Document *doc, const char *at) {
    const char *end = doc->raw.data + doc->raw.size;
    const char *stop = memchr(at, doc->line_break, (size_t)(end - at));
    return (Line){at, stop ? stop : end};
}

// Stops counting beyond the limit.
static uint32_t count_lines(const Document *doc) {
    uint32_t count = 0;
    const char *end = doc->raw.data + doc->raw.size;
    for (const char *at = doc->raw.data; at < end && count <= MOST_LINES; count++)
        at = raw_line(doc, at).end + 1;
    return count;
}

static const char across_cluster[] = "x across cluster]";

// Where Ray's " [repeated 3x across cluster] (Ray deduplicates logs ...)" starts; or NULL.
static const char *ray_suffix(Line line) {
    const char *at = line_find(line, across_cluster) ? line_find(line, "[repeated ") : NULL;
    while (at && at > line.text && is_blank(at[-1]))
        at--;
    return at;
}

Document *document_new(Arena *arena, Context *ctx, Str path, Bytes raw) {
    Document *doc = NEW(arena, Document, 1);
    *doc = (Document){.ctx = ctx, .path = path, .raw = raw};
    const char *newline = memchr(raw.data, '\n', raw.size);
    doc->line_break = newline && newline + 1 < raw.data + raw.size ? '\n'
                      : memchr(raw.data, '\r', raw.size)           ? '\r'
                                                                   : '\n';
    uint32_t count = count_lines(doc);
    if (count > MOST_LINES) {
        diag_bad_input(&ctx->diags, (Place){.file = path}, "input-too-large",
                       "a text may have %d lines; cut out the part with the graph", MOST_LINES);
        return NULL;
    }
    const char *end = raw.data + raw.size, *noise = find_noise((Line){raw.data, end});
    uint32_t *starts = noise < end ? NEW_RAW(arena, uint32_t, count) : NULL;
    doc->starts = starts;
    doc->lines.items = NEW_RAW(arena, Line, count);
    doc->lines.count = count;
    const char *at = raw.data;
    bool has_ray = memmem(raw.data, raw.size, across_cluster, strlen(across_cluster));
    for (uint32_t i = 0; i < count; i++) {
        Line line = raw_line(doc, at);
        at = line.end + 1;
        if (starts)
            starts[i] = (uint32_t)(line.text - raw.data);
        if (noise < line.end) {
            noise = find_noise((Line){line.end, end});
            line = clean_line(arena, line);
        }
        while (line.end > line.text && (unsigned char)line.end[-1] <= ' ')
            line.end--;
        const char *suffix = has_ray ? ray_suffix(line) : NULL;
        if (suffix) {
            doc->ray_line = doc->ray_line ? doc->ray_line : i + 1;
            line.end = suffix;
        }
        doc->lines.items[i] = line;
    }
    return doc;
}

size_t document_most_nodes(const Document *doc) {
    return FREE_NODES + doc->raw.size / LEAST_NODE_BYTES;
}

void block_add(TextBlock *block, const Document *doc, uint32_t index, const char *from) {
    Line line = doc->lines.items[index];
    Origin origin = {(uint32_t)block->text.size, index, (uint32_t)(from - line.text)};
    VEC_PUSH(block->text.arena, block->origins, origin);
    buf_add(&block->text, from, (size_t)(line.end - from));
    buf_putc(&block->text, '\n');
    block->text.data[block->text.size] = 0;
}

// Moves past the part of a line as given that became `count` cleaned bytes.
static const char *skip_cleaned(Line line, size_t count) {
    while (line.text < line.end) {
        char c;
        size_t step = clean_step(line, &c);
        if (c && count-- == 0)
            break;
        line.text += step;
    }
    return line.text;
}

void block_diag(const Document *doc, const TextBlock *block, size_t offset, Severity severity,
                const char *code, const char *format, va_list args) {
    uint32_t i = block->origins.count - 1;
    offset = offset < block->text.size ? offset : block->text.size - 1;
    while (block->origins.items[i].offset > offset)
        i--;
    Origin origin = block->origins.items[i];
    Line line = raw_line(doc, doc->starts ? doc->raw.data + doc->starts[origin.line]
                                          : doc->lines.items[origin.line].text);
    size_t column =
        (size_t)(skip_cleaned(line, origin.column + offset - origin.offset) - line.text);
    Place place = {doc->path, origin.line + 1, (uint32_t)column + 1};
    diag_v(&doc->ctx->diags, severity, place, code, format, args);
    diag_excerpt(&doc->ctx->diags, line.text, line_length(line), column);
}

int64_t line_number(Line line) {
    int64_t number = -1;
    for (int n = 0; n < 18 && line.text < line.end && is_digit(*line.text); n++, line.text++)
        number = (number < 0 ? 0 : number * 10) + (*line.text - '0');
    return number;
}

int64_t line_number_after(Line line, const char *word) {
    Line rest = line_after(line, word);
    return rest.text ? line_number(line_trim(rest)) : -1;
}

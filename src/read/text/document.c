#include "read/text/document.h"

// What pasting does to single characters. A replacement of 0 drops the text.
static const struct {
    const char *text;
    char replacement;
} substitutes[] = {
    {"\xC2\xA0", ' '},     {"\xE2\x80\xAF", ' '}, {"\xE2\x80\x89", ' '},  {"\xE2\x80\x82", ' '},
    {"\xE2\x80\x83", ' '}, {"\xE2\x80\x87", ' '}, {"\xE3\x80\x80", ' '},  {"\xE2\x80\x8B", 0},
    {"\xE2\x80\x8E", 0},   {"\xEF\xBB\xBF", 0},   {"\xE2\x80\x98", '\''}, {"\xE2\x80\x99", '\''},
    {"\xE2\x80\x9C", '"'}, {"\xE2\x80\x9D", '"'}, {"\xE2\x88\x92", '-'},  {"&quot;", '"'},
    {"&#34;", '"'},        {"&#39;", '\''},       {"&#x27;", '\''},       {"&lt;", '<'},
    {"&gt;", '>'},         {"&amp;", '&'},        {"&nbsp;", ' '},
};

// The ways a terminal's escape character gets spelled.
static const char *const escapes[] = {"\x1b[",    "^[[",           "\\x1b[",        "\\033[",
                                      "\\u001b[", "\xE2\x90\x9B[", "\xEF\xBF\xBD[", "#033["};

static bool may_start_debris(char c) {
    return (c & 0x80) || c == '\x1b' || c == '^' || c == '\\' || c == '&' || c == '#' || !c;
}

static size_t colour_length(Line rest) {
    for (size_t i = 0; i < COUNT_OF(escapes); i++) {
        if (!line_starts(rest, escapes[i]))
            continue;
        const char *at = rest.text + strlen(escapes[i]);
        while (at < rest.end && (is_digit(*at) || *at == ';' || *at == '?'))
            at++;
        if (at < rest.end && (i == 0 ? is_letter(*at) : *at == 'm' || *at == 'K'))
            return (size_t)(at + 1 - rest.text);
    }
    return 0;
}

// Reads one character of a line as given. Sets `*c` to what it stands for, or to 0 for nothing.
static size_t clean_step(Line rest, char *c) {
    *c = *rest.text;
    if (!may_start_debris(*c))
        return 1;
    size_t colour = colour_length(rest);
    if (colour) {
        *c = 0;
        return colour;
    }
    for (size_t i = 0; i < COUNT_OF(substitutes); i++)
        if (line_starts(rest, substitutes[i].text)) {
            *c = substitutes[i].replacement;
            return strlen(substitutes[i].text);
        }
    return 1;
}

static bool may_hold_debris(Bytes raw) {
    static const char marks[] = "\x1b\xC2\xE2\xE3\xEF^\\&"; // and its NUL
    for (size_t i = 0; i < sizeof marks; i++)
        if (memchr(raw.data, marks[i], raw.size))
            return true;
    const char *end = raw.data + raw.size;
    for (const char *at = raw.data; (at = memchr(at, '#', (size_t)(end - at))); at++)
        if (at[1] == '0')
            return true;
    return false;
}

static Line clean_line(Arena *arena, Line line) {
    const char *at = line.text;
    while (at < line.end && !may_start_debris(*at))
        at++;
    if (at == line.end)
        return line;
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

Document *document_new(Arena *arena, Context *ctx, Str path, Bytes raw) {
    Document *doc = NEW(arena, Document, 1);
    *doc = (Document){.ctx = ctx, .path = path, .raw = raw};
    const char *newline = memchr(raw.data, '\n', raw.size);
    doc->line_break = newline && newline + 1 < raw.data + raw.size ? '\n'
                      : memchr(raw.data, '\r', raw.size)           ? '\r'
                                                                   : '\n';
    bool dirty = may_hold_debris(raw);
    for (const char *at = raw.data; at < raw.data + raw.size;) {
        Line line = raw_line(doc, at);
        at = line.end + 1;
        if (dirty)
            line = clean_line(arena, line);
        while (line.end > line.text && (unsigned char)line.end[-1] <= ' ')
            line.end--;
        VEC_PUSH(arena, doc->lines, line);
    }
    return doc;
}

void block_add(Block *block, const Document *doc, uint32_t index, const char *from) {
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

void block_diag(const Document *doc, const Block *block, size_t offset, Severity severity,
                const char *code, const char *format, va_list args) {
    uint32_t i = block->origins.count - 1;
    offset = offset < block->text.size ? offset : block->text.size - 1;
    while (block->origins.items[i].offset > offset)
        i--;
    Origin origin = block->origins.items[i];
    // Cleaning copies few lines, so the nearest one that it left in place is close.
    uint32_t known = origin.line;
    uintptr_t base = (uintptr_t)doc->raw.data;
    while (known && (uintptr_t)doc->lines.items[known].text - base >= doc->raw.size)
        known--;
    Line line = raw_line(doc, known ? doc->lines.items[known].text : doc->raw.data);
    for (; known < origin.line; known++)
        line = raw_line(doc, line.end + 1);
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

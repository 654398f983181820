// A text file, cleaned of what terminals and editors add, and blocks of lines taken from it.
#pragma once

#include "ir/context.h"
#include "support/file.h"

typedef struct Line {
    const char *text; // without its line break or trailing blanks
    const char *end;
} Line;

typedef struct Document {
    Context *ctx;
    Str path;
    Bytes raw;              // as given, for places and excerpts
    char line_break;        // '\r' only if the file has no '\n'
    VEC(Line) lines;        // without colours, odd spaces or curly quotes; numbered as in `raw`
    const uint32_t *starts; // of the lines in `raw`; NULL if cleaning has moved none
    uint32_t ray_line;      // the first, from 1, at which Ray says that it dropped lines; or 0
} Document;

// `raw` is valid UTF-8. NULL, with a diagnostic, if it has too many lines.
Document *document_new(Arena *arena, Context *ctx, Str path, Bytes raw);
size_t document_most_nodes(const Document *doc); // in all its graphs together

// Where a line of a block came from.
typedef struct Origin {
    uint32_t offset;       // in the block
    uint32_t line, column; // in the cleaned document, from 0
} Origin;

// Lines without their prefixes, each ended by '\n'. A NUL follows the last.
typedef struct TextBlock {
    Buf text;
    VEC(Origin) origins;
} TextBlock;

// Appends what follows `from` in line `index`.
void block_add(TextBlock *block, const Document *doc, uint32_t index, const char *from);
// Reports on byte `offset` of the block, with its place and line in the file as given.
__attribute__((format(printf, 6, 0))) void block_diag(const Document *doc, const TextBlock *block,
                                                      size_t offset, Severity severity,
                                                      const char *code, const char *format,
                                                      va_list args);

static inline bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static inline bool is_letter(char c) {
    return (c | 0x20) >= 'a' && (c | 0x20) <= 'z';
}

// Bytes of UTF-8 count, since Python's names may hold any letter.
static inline bool is_name_start(char c) {
    return is_letter(c) || c == '_' || (c & 0x80);
}

static inline bool is_name_char(char c) {
    static const uint64_t members[] = {0x03FF000000000000, 0x07FFFFFE87FFFFFE, UINT64_MAX,
                                       UINT64_MAX};
    return members[(unsigned char)c >> 6] >> (c & 63) & 1; // those, and the digits
}

static inline bool is_blank(char c) {
    return c == ' ' || c == '\t';
}

static inline size_t line_length(Line line) {
    return (size_t)(line.end - line.text);
}

static inline Line line_trim(Line line) {
    while (line.text < line.end && is_blank(*line.text))
        line.text++;
    return line;
}

static inline bool line_starts(Line line, const char *word) {
    size_t length = strlen(word);
    return line_length(line) >= length && memcmp(line.text, word, length) == 0;
}

static inline bool line_is(Line line, const char *word) {
    return line_length(line) == strlen(word) && line_starts(line, word);
}

static inline const char *line_find(Line line, const char *word) {
    // memmem builds a table first, and most lines do not even hold the word's first byte.
    const char *first = memchr(line.text, *word, line_length(line));
    return first ? memmem(first, (size_t)(line.end - first), word, strlen(word)) : NULL;
}

// What follows the first `word`; `text` is NULL if there is none.
static inline Line line_after(Line line, const char *word) {
    const char *at = line_find(line, word);
    return (Line){at ? at + strlen(word) : NULL, line.end};
}

static inline Str intern_line(Context *ctx, Line line) {
    return intern_n(ctx, line.text, line_length(line));
}

// The digits that a line starts with, or -1.
int64_t line_number(Line line);
// The integer after the first `word` and any blanks, or -1.
int64_t line_number_after(Line line, const char *word);

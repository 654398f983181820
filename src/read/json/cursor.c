#include "read/json/cursor.h"

#include "ir/words.h"

#include <errno.h>

static void release(void *cursor) {
    cJSON_Delete(((JsonCursor *)cursor)->tree);
}

JsonCursor *cursor_new(Context *ctx, Arena *arena, const char *path, Bytes text) {
    JsonCursor *c = NEW(arena, JsonCursor, 1);
    *c = (JsonCursor){ctx, arena, path, text, .malformed_code = "bad-json", .line = 1};
    arena_defer(arena, release, c);
    return c;
}

Place cursor_place(JsonCursor *c) {
    if (c->start < c->counted) {
        c->counted = c->line_start = 0;
        c->line = 1;
    }
    const char *data = c->text.data, *newline;
    while ((newline = memchr(data + c->counted, '\n', c->start - c->counted))) {
        c->counted = c->line_start = (size_t)(newline - data) + 1;
        c->line++;
    }
    c->counted = c->start;
    return (Place){c->path, c->line, (uint32_t)(c->start - c->line_start) + 1};
}

bool cursor_fail(JsonCursor *c, const char *code, const char *format, ...) {
    if (c->failed)
        return false;
    c->failed = true;
    va_list args;
    va_start(args, format);
    diag_v(&c->ctx->diags, SEVERITY_ERROR, cursor_place(c), code, format, args);
    va_end(args);
    diag_excerpt(&c->ctx->diags, c->text.data, c->text.size, c->start);
    return false;
}

// The next character that is not white space; NUL at the end.
static char peek(JsonCursor *c) {
    for (; c->at < c->text.size; c->at++) {
        char next = c->text.data[c->at];
        if (next != ' ' && next != '\n' && next != '\t' && next != '\r')
            return next;
    }
    return '\0';
}

static bool malformed(JsonCursor *c, const char *problem) {
    peek(c);
    c->start = c->at;
    if (c->at == c->text.size)
        return cursor_fail(c, "cut-short", "the JSON ends early: the file is cut short");
    return cursor_fail(c, c->malformed_code, "malformed JSON: %s", problem);
}

static bool take(JsonCursor *c, char wanted, const char *problem) {
    if (peek(c) != wanted)
        return malformed(c, problem);
    c->at++;
    return true;
}

// Steps into an array or object, or on to its next entry. False at its end.
static bool next_entry(JsonCursor *c, bool *first, char open, char close) {
    if (c->failed || (*first && !take(c, open, open == '{' ? "expected {" : "expected [")))
        return false;
    if (peek(c) == close) {
        c->at++;
        return false;
    }
    if (!*first && !take(c, ',', close == '}' ? "expected , or }" : "expected , or ]"))
        return false;
    *first = false;
    return peek(c) != close || malformed(c, "JSON allows no comma after the last item");
}

bool cursor_item(JsonCursor *c, bool *first) {
    return next_entry(c, first, '[', ']');
}

Str cursor_member(JsonCursor *c, bool *first) {
    if (!next_entry(c, first, '{', '}'))
        return NULL;
    if (peek(c) != '"') {
        malformed(c, "expected a member's name in double quotes");
        return NULL;
    }
    const cJSON *key = cursor_value(c);
    return key && take(c, ':', "expected :") ? intern(c->ctx, key->valuestring) : NULL;
}

// Where the value at `at` ends, if it is well formed. *depth is the deepest nesting in it.
static size_t value_end(Bytes text, size_t at, size_t *deepest) {
    bool quoted = false;
    *deepest = 0;
    for (size_t depth = 0; at < text.size; at++) {
        char next = text.data[at];
        if (quoted) {
            at += next == '\\';
            quoted = next != '"';
        } else if (depth == 0 && (next == ',' || next == '}' || next == ']')) {
            return at;
        } else {
            quoted = next == '"';
            depth += (next == '{' || next == '[') - (next == '}' || next == ']');
            *deepest = depth > *deepest ? depth : *deepest;
        }
    }
    return text.size;
}

void cursor_skip(JsonCursor *c) {
    size_t depth;
    c->at = value_end(c->text, c->at, &depth);
}

// cJSON stops at the closing bracket, or just after it.
static bool follows_last_comma(Bytes text, size_t offset) {
    size_t at = offset + 1;
    while (at && offset - (at - 1) < 2 && text.data[at - 1] != '}' && text.data[at - 1] != ']')
        at--;
    int closers = 0;
    for (; at && strchr(closers < 2 ? " \t\r\n}]" : " \t\r\n", text.data[at - 1]); at--)
        closers += text.data[at - 1] == '}' || text.data[at - 1] == ']';
    return at && closers && text.data[at - 1] == ',';
}

const cJSON *cursor_value(JsonCursor *c) {
    if (c->failed)
        return NULL;
    peek(c);
    c->start = c->at;
    cJSON_Delete(c->tree);
    const char *begin = c->text.data + c->at, *end = begin;
    errno = 0;
    c->tree = cJSON_ParseWithLengthOpts(begin, c->text.size - c->at, &end, false);
    if (c->tree) {
        c->at += (size_t)(end - begin);
        return c->tree;
    }
    if (errno == ENOMEM)
        arena_out_of_memory(c->arena);
    size_t depth, stop = value_end(c->text, c->at, &depth);
    if (depth >= CJSON_NESTING_LIMIT) {
        cursor_fail(c, "too-deep", "the JSON is nested too deeply");
        return NULL;
    }
    c->at += (size_t)(end - begin);
    bool comma = follows_last_comma(c->text, c->at);
    // An element that is broken on its last line and never closes was cut short.
    if (!comma && stop == c->text.size && !memchr(end, '\n', stop - c->at))
        c->at = stop;
    malformed(c, comma ? "JSON allows no comma after the last item" : "unexpected text here");
    return NULL;
}

void cursor_expect_utf8(JsonCursor *c) {
    const char *nul = memchr(c->text.data, '\0', c->text.size);
    if (nul) {
        c->start = (size_t)(nul - c->text.data);
        cursor_fail(c, "bad-json", "malformed JSON: it has a NUL byte");
    }
    size_t valid = utf8_valid_length(c->text.data, c->text.size);
    if (valid < c->text.size) {
        c->start = valid;
        cursor_fail(c, "bad-encoding", "this JSON is not in UTF-8; save it in that encoding");
    }
}

void cursor_expect_end(JsonCursor *c) {
    peek(c);
    if (c->at < c->text.size)
        malformed(c, "text after the end of the module");
}

// Keeps the value's own text, so that numbers survive exactly.
void cursor_keep_member(JsonCursor *c, Str key, Buf *extra) {
    if (!cursor_value(c))
        return;
    char *value = arena_strndup(c->arena, c->text.data + c->start, c->at - c->start);
    buf_putc(extra, ',');
    buf_json_string(extra, key, str_length(key));
    buf_putc(extra, ':');
    // cJSON_Minify would lose its place at a string that ends in an escaped backslash.
    bool quoted = false;
    for (const char *next = value; *next; next++) {
        if (quoted && (unsigned char)*next < ' ')
            buf_printf(extra, "\\u%04x", *next); // cJSON lets these in bare
        else if (quoted || (unsigned char)*next > ' ')
            buf_putc(extra, *next);
        if (*next == '\\' && next[1])
            buf_putc(extra, *++next);
        else
            quoted ^= *next == '"';
    }
}

Str cursor_unknown_members(JsonCursor *c, const char *const *known) {
    const cJSON *member = c->tree->child;
    while (member && word_index(known, member->string) >= 0)
        member = member->next;
    if (!member || c->failed)
        return NULL;
    Arena *scratch = arena_new(c->arena);
    JsonCursor *inner = cursor_new(c->ctx, scratch, c->path, c->text);
    inner->at = c->start;
    Buf extra = {.arena = scratch};
    Str key;
    for (bool first = true; (key = cursor_member(inner, &first));)
        if (word_index(known, key) >= 0)
            cursor_skip(inner);
        else
            cursor_keep_member(inner, key, &extra);
    c->failed = inner->failed;
    Str text = intern(c->ctx, buf_text(&extra));
    arena_free(scratch);
    return text;
}

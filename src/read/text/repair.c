#include "read/text/repair.h"

#include "read/bounds.h"

#include <cjson/cJSON.h>

// Those lines have exactly that width, and at most some prose around the log has more.
uint32_t wrap_width(const Document *doc, uint32_t fewest) {
    enum { NARROWEST = 60, WIDEST = 512 };
    size_t counts[WIDEST + 1] = {0}, longer = 0;
    for (uint32_t i = 0; i < doc->lines.count; i++) {
        size_t length = line_length(doc->lines.items[i]);
        counts[length < WIDEST ? length : WIDEST]++;
    }
    uint32_t best = 0;
    for (uint32_t width = WIDEST - 1; width >= NARROWEST; width--) {
        longer += counts[width + 1];
        if (counts[width] >= fewest && counts[width] > longer &&
            (!best || counts[best] < 2 || counts[width] > 4 * counts[best]))
            best = width;
    }
    return best;
}

static char shape_of(char c) {
    return (char)(is_digit(c) ? '0' : c >= 'A' && c <= 'Z' ? 'A' : c);
}

// Whether two lines have one indent, or start with the same logger's prefix.
static bool start_alike(Line a, Line b) {
    enum { COMPARED = 4 };
    for (size_t i = 0; i < COMPARED + (is_blank(*a.text) ? 0 : COMPARED); i++)
        if (i >= line_length(b) || shape_of(a.text[i]) != shape_of(b.text[i]))
            return false;
    return true;
}

// A row that ended in blanks has lost them: one or two within a statement, or an indent that
// follows a prefix.
static bool is_continued(Line first, Line row, Line next, uint32_t width) {
    enum { MOST_LOST_BLANKS = 2, MOST_LOST_INDENT = 20 };
    size_t length = line_length(row);
    if (!line_length(next) || length > width || length + MOST_LOST_INDENT < width ||
        start_alike(first, next))
        return false;
    return length == width || !is_blank(*first.text) ||
           (length + MOST_LOST_BLANKS >= width && !is_blank(*next.text));
}

Bytes unwrap_lines(Arena *arena, const Document *doc, uint32_t width) {
    Buf out = {.arena = arena};
    const Line *lines = doc->lines.items;
    for (uint32_t first = 0, last; first < doc->lines.count; first = last + 1) {
        for (last = first; last + 1 < doc->lines.count &&
                           is_continued(lines[first], lines[last], lines[last + 1], width);
             last++)
            buf_printf(&out, "%-*.*s", (int)width, (int)line_length(lines[last]), lines[last].text);
        buf_add(&out, lines[last].text, line_length(lines[last]));
        for (uint32_t row = first; row <= last; row++)
            buf_putc(&out, '\n');
    }
    return (Bytes){buf_text(&out), out.size};
}

static void end_line(Buf *out) {
    if (out->size && out->data[out->size - 1] != '\n')
        buf_putc(out, '\n');
}

// The members in which Jupyter, GitHub, Docker, journald and logging libraries keep their text.
static bool holds_text(const cJSON *member) {
    return member->string &&
           text_listed("MESSAGE body content evalue event line log message msg source text "
                       "text/plain textPayload traceback ",
                       member->string, strlen(member->string));
}

// A record that names its rank or process gets that as a prefix, which keeps writers apart.
static const char *prefix_of(Arena *arena, const cJSON *record, const char *outer) {
    static const char *const names[] = {"rank", "pid", "process"};
    for (size_t i = 0; cJSON_IsObject(record) && i < COUNT_OF(names); i++) {
        const cJSON *number = cJSON_GetObjectItem(record, names[i]);
        if (cJSON_IsNumber(number))
            return arena_printf(arena, "[%s%d]: ", i ? "pid" : "rank", number->valueint);
    }
    return outer;
}

static void add_strings(Buf *out, const cJSON *json, bool wanted, const char *prefix) {
    wanted |= holds_text(json);
    for (const char *rest = cJSON_GetStringValue(json); wanted && rest && *rest;) {
        size_t length = strcspn(rest, "\n");
        buf_printf(out, "%s%.*s\n", prefix, (int)length, rest);
        rest += length + (rest[length] == '\n');
    }
    prefix = prefix_of(out->arena, json, prefix);
    for (const cJSON *item = json->child; item; item = item->next)
        add_strings(out, item, wanted && cJSON_IsArray(json), prefix);
}

static void delete_tree(void *tree) {
    cJSON_Delete(tree);
}

// Lines that are not JSON, such as a crash's traceback among the records, stay as they are.
Bytes unquote_json(Arena *arena, Bytes text) {
    Buf out = {.arena = arena};
    size_t values = 0, records = 0, work = 0;
    for (size_t i = 0; i < text.size; i++)
        values += text.data[i] == ',' || text.data[i] == '[' || text.data[i] == '{';
    const char *at = text.data, *limit = text.data + text.size;
    while (at < limit && values <= MOST_JSON_VALUES && work <= 4 * text.size) {
        const char *end = at;
        char first = at[strspn(at, " \t")];
        cJSON *tree = first == '{' || first == '['
                          ? cJSON_ParseWithLengthOpts(at, (size_t)(limit - at), &end, false)
                          : NULL;
        work += (size_t)(end - at);
        Arena *holder = arena_new(arena);
        arena_defer(holder, delete_tree, tree);
        bool is_record = tree && strchr("\r\n", end[strspn(end, " ,")]);
        const char *next = strchrnul(is_record ? end : at, '\n');
        if (is_record)
            add_strings(&out, tree, cJSON_IsArray(tree), "");
        else
            buf_add(&out, at, (size_t)(next - at));
        end_line(&out);
        records += is_record;
        arena_free(holder);
        at = next + 1;
    }
    return records && at >= limit ? (Bytes){buf_text(&out), out.size} : (Bytes){0};
}

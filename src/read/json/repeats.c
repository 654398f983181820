#include "read/json/repeats.h"

#include "support/arith.h"
#include "support/hash.h"

#define NAME_START "{\"name\":\""
#define MODULE_START ",\"module\":"

enum { MOST_PATTERNS = 1 << 14, MOST_DIGITS = 9 };

typedef struct Pattern {
    const char *text;
    size_t size;
    Node node;
} Pattern;

static bool same_pattern(const void *member, const void *key) {
    const Pattern *known = member;
    const NodeLine *line = key;
    return known->size == line->size && memcmp(known->text, line->pattern, line->size) == 0;
}

static const char *keep(NodeLine *line, const char *from, const char *to) {
    memcpy(line->pattern + line->size, from, (size_t)(to - from));
    line->size += (size_t)(to - from);
    return to;
}

// Takes the name that starts at `at`, and returns its closing quote. NULL if it cannot.
static const char *cut_name(NodeLine *line, const char *at, const char *end) {
    const char *quote = memchr(at, '"', (size_t)(end - at));
    if (!quote || line->n_names == MOST_NAMES)
        return NULL;
    line->names[line->n_names++] = (Bytes){at, (size_t)(quote - at)};
    return quote;
}

// The node's own "module" is the one that no closing bracket follows but the last.
static const char *cut_module(NodeLine *line, const char *at, const char *end) {
    const size_t key = strlen(MODULE_START);
    for (const char *digits = end - 1; digits >= at + key; digits--) {
        if (digits[-1] == '}' || digits[-1] == ']')
            break;
        if (!char_is_digit(*digits) || memcmp(digits - key, MODULE_START, key) != 0)
            continue;
        const char *last = digits + MOST_DIGITS;
        at = keep(line, at, digits);
        line->pattern[line->size++] = '0';
        for (line->module = 0; at < last && char_is_digit(*at); at++)
            line->module = 10 * line->module + (*at - '0');
        return *at == ',' || *at == '}' ? at : NULL;
    }
    return at;
}

// With no escapes in the line, each quote starts or ends a string.
static bool cut(NodeLine *line, Bytes text, size_t start) {
    const char *at = text.data + start;
    const char *end = memchr(at, '\n', (size_t)min_i64((int64_t)(text.size - start), LONGEST_LINE));
    if (!end || (size_t)(end - at) <= strlen(NAME_START))
        return false;
    end -= end[-1] == '\r';
    end -= end[-1] == ',';
    if (end[-1] != '}' || memcmp(at, NAME_START, strlen(NAME_START)) != 0 ||
        memchr(at, '\\', (size_t)(end - at)))
        return false;
    line->end = (size_t)(end - text.data);
    at = cut_name(line, keep(line, at, at + strlen(NAME_START)), end);
    for (const char *sign; at && (sign = memchr(at, '%', (size_t)(end - at)));)
        at = sign[-1] == '"' ? cut_name(line, keep(line, at, sign + 1), end) : NULL;
    at = at ? cut_module(line, at, end) : NULL;
    return at && keep(line, at, end);
}

bool json_repeat_node(JsonReader *r, Graph *g, NodeLine *line) {
    line->size = line->n_names = 0;
    line->module = -1;
    if (!cut(line, r->c->text, r->c->at)) {
        line->size = 0;
        return false;
    }
    line->hash = hash_bytes(line->pattern, line->size);
    const Pattern *known = set_find(&r->patterns, line->hash, same_pattern, line);
    bool has_module = line->module >= 0;
    if (!known || (has_module && line->module >= r->tables[TABLE_MODULES].count))
        return false;
    NodeId operands[MOST_NAMES];
    for (uint32_t i = 1; i < line->n_names; i++) {
        Str name = intern_n(r->ctx, line->names[i].data, line->names[i].size);
        if ((operands[i - 1] = json_find_node(r, name)) == NO_NODE)
            return false;
    }
    r->c->start = r->c->at;
    r->c->at = line->end;
    Place place = cursor_place(r->c);
    Node node = known->node;
    node.name = intern_n(r->ctx, line->names[0].data, line->names[0].size);
    node.module = has_module ? r->tables[TABLE_MODULES].items[line->module] : node.module;
    node.line = place.line;
    node.column = place.column;
    graph_add_like(g, &node, operands);
    return true;
}

void json_remember_node(JsonReader *r, const NodeLine *line, const Node *node) {
    // Otherwise the line holds more than the node, or a string in it only looks like an operand.
    if (!line->size || line->end != r->c->at || line->n_names != node->n_inputs + 1 ||
        r->patterns.count == MOST_PATTERNS)
        return;
    Pattern pattern = {NEW_COPY(r->arena, char, line->pattern, line->size), line->size, *node};
    set_add(r->arena, &r->patterns, line->hash, NEW_COPY(r->arena, Pattern, &pattern, 1));
}

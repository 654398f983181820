// The module and its graphs.
#include "read/json.h"

#include "ir/words.h"
#include "read/json/reader.h"
#include "support/arith.h"
#include "support/limits.h"

#include <inttypes.h>

enum Slot { SLOT_MAIN, SLOT_FORWARD, SLOT_BACKWARD, SLOT_SUBGRAPH };

static const char *const slot_words[] = {"main", "forward", "backward", "subgraph", NULL};

// The value of member `key`, named so that errors can say which it is.
static const cJSON *named_value(JsonReader *r, Str key, cJSON *holder) {
    const cJSON *value = cursor_value(r->c);
    if (!value)
        return NULL;
    *holder = *value;
    holder->string = (char *)key;
    return holder;
}

static Str extra_text(JsonReader *r, Buf *extra) {
    return extra->size ? intern(r->ctx, buf_text(extra)) : NULL;
}

static void install(JsonReader *r, const Graph *g, int slot) {
    Module *module = r->module;
    const Graph **places[] = {&module->main, &module->forward, &module->backward};
    if (slot == SLOT_SUBGRAPH ? map_get(&r->subgraphs, MAP_KEY(g->name)) != MAP_NONE
                              : *places[slot] != NULL) {
        cursor_fail(r->c, "malformed-graph", "there are two graphs '%s'",
                    slot == SLOT_SUBGRAPH ? g->name : slot_words[slot]);
    } else if (slot == SLOT_SUBGRAPH) {
        map_put(r->arena, &r->subgraphs, MAP_KEY(g->name), module->subgraphs.count);
        VEC_PUSH(r->ctx->arena, module->subgraphs, g);
    } else {
        *places[slot] = g;
    }
}

// The lines of the array that starts here, if it has one for each node. It only spares the graph
// from growing. The count ends at the next such array, so no text is counted twice.
static uint32_t count_lines(const JsonCursor *c) {
    enum { LONGEST = 4096 };
    const char *at = c->text.data + c->at, *end = c->text.data + c->text.size;
    if (end - at < 3 || memcmp(at, "[\n{", 3) != 0)
        return 0;
    uint32_t count = 1;
    for (at += 2; (at = memchr(at, '\n', (size_t)min_i64(end - at, LONGEST))) && at[-1] == ',' &&
                  at[-2] == '}' && count < LIMIT_NODES;
         at++)
        count++;
    return count;
}

static void read_nodes(JsonReader *r, Graph *g) {
    graph_reserve(g, count_lines(r->c));
    r->graph = g;
    for (bool first = true; cursor_item(r->c, &first);)
        if (g->count < LIMIT_NODES)
            json_read_node(r, g);
        else
            cursor_fail(r->c, "too-large", "the graph has over 2^24 nodes");
    r->graph = NULL;
}

static void read_graph(JsonReader *r) {
    Graph *g = graph_new(r->module, GRAPH_PLAIN, NULL);
    Buf extra = {.arena = r->arena};
    int slot = SLOT_MAIN;
    bool counted = false;
    cJSON holder;
    Str key;
    for (bool first = true; (key = cursor_member(r->c, &first));) {
        counted |= text_is(key, "num_fwd_outputs");
        if (text_is(key, "nodes"))
            read_nodes(r, g);
        else if (text_is(key, "slot"))
            slot = json_word(r, named_value(r, key, &holder), slot_words);
        else if (text_is(key, "kind"))
            g->kind = (GraphKind)json_word(r, named_value(r, key, &holder), graph_kind_words);
        else if (text_is(key, "name"))
            g->name = json_text(r, named_value(r, key, &holder));
        else if (text_is(key, "num_fwd_outputs"))
            g->num_fwd_outputs =
                (uint32_t)json_integer(r, named_value(r, key, &holder), 0, UINT32_MAX, 0);
        else if (text_is(key, "single_output"))
            g->single_output = json_flag(r, named_value(r, key, &holder));
        else
            cursor_keep_member(r->c, key, &extra);
    }
    g->extra = extra_text(r, &extra);
    if (g->kind == GRAPH_JOINT && !counted)
        cursor_fail(r->c, "missing-member", "a joint graph needs \"num_fwd_outputs\"");
    if ((slot == SLOT_FORWARD && g->kind != GRAPH_FORWARD) ||
        (slot == SLOT_BACKWARD && g->kind != GRAPH_BACKWARD))
        cursor_fail(r->c, "bad-halves", "a half's \"kind\" must be the same as its \"slot\"");
    if (!r->c->failed)
        install(r, g, slot);
}

static void read_version(JsonReader *r, const cJSON *member) {
    int64_t version = json_integer(r, member, 1, INT32_MAX, 1);
    if (version > JSON_FORMAT_VERSION)
        cursor_fail(r->c, "newer-format",
                    "the file has format version %" PRId64 ", and this graphopt reads up to %d: "
                    "upgrade graphopt",
                    version, JSON_FORMAT_VERSION);
}

static void read_member(JsonReader *r, Str key, Buf *extra) {
    static const char *const formats[] = {"graphopt", NULL};
    Module *module = r->module;
    int table = word_index(table_words, key);
    cJSON holder;
    if (table >= 0 && r->table_read[table])
        cursor_skip(r->c);
    else if (table >= 0)
        json_read_table(r, (TableKind)table);
    else if (text_is(key, "graphs"))
        for (bool first = true; cursor_item(r->c, &first);)
            read_graph(r);
    else if (text_is(key, "format"))
        json_word(r, named_value(r, key, &holder), formats);
    else if (text_is(key, "version"))
        read_version(r, named_value(r, key, &holder));
    else if (text_is(key, "torch"))
        module->torch = json_text(r, named_value(r, key, &holder));
    else if (text_is(key, "compile_id"))
        module->compile_id = json_text(r, named_value(r, key, &holder));
    else if (text_is(key, "rank"))
        module->rank = json_integer(r, named_value(r, key, &holder), 0, INT32_MAX, -1);
    else if (text_is(key, "fused"))
        module->fused = json_flag(r, named_value(r, key, &holder));
    else if (text_is(key, "reinplaced"))
        module->reinplaced = json_flag(r, named_value(r, key, &holder));
    else
        cursor_keep_member(r->c, key, extra);
}

Status json_read_module(Context *ctx, const char *path, Bytes text, Module **module) {
    JsonReader r = {ctx, module_new(ctx, path), .arena = arena_new(ctx->arena)};
    r.c = cursor_new(ctx, r.arena, r.module->path, text);
    Buf extra = {.arena = r.arena};
    bool has_format = false, has_version = false;
    Str key;
    cursor_expect_utf8(r.c);
    for (bool first = true; (key = cursor_member(r.c, &first));) {
        has_format |= text_is(key, "format");
        has_version |= text_is(key, "version");
        read_member(&r, key, &extra);
    }
    cursor_expect_end(r.c);
    r.module->extra = extra_text(&r, &extra);
    r.c->start = 0;
    if (!has_format || !has_version)
        cursor_fail(r.c, "missing-member", "this JSON is not a graphopt module: it has no \"%s\"",
                    has_format ? "version" : "format");
    if (!r.module->main)
        cursor_fail(r.c, "missing-member", "the module has no main graph");
    bool failed = r.c->failed;
    arena_free(r.arena);
    *module = r.module;
    return failed ? STATUS_BAD_INPUT : STATUS_OK;
}

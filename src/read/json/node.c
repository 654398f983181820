// One node.
#include "read/json/reader.h"

#include "ir/words.h"
#include "read/json/repeats.h"

enum Member {
    NAME,
    OP,
    ARGS,
    TYPE,
    SOURCE,
    MODULE,
    TAG,
    KWARGS,
    ROLE,
    POLICY,
    FLAGS,
    IN_PLACE,
    FRESH,
    KWARGS_ORDER,
    KERNEL, // this and the rest go into the detail
    REGION,
    STORAGE,
    TARGET,
    SUBGRAPH,
    DATA,
    DIGEST,
    BINDS,
    ORIGIN,
    MEMBER_COUNT,
};

static const char *const member_words[] = {
    "name",    "op",     "args",     "type",     "source", "module",       "tag",    "kwargs",
    "role",    "policy", "flags",    "in_place", "fresh",  "kwargs_order", "kernel", "region",
    "storage", "target", "subgraph", "data",     "digest", "binds",        "origin", NULL};

enum { VALUE_STACK = 1024 };

NodeId json_find_node(const JsonReader *r, Str name) {
    if (!r->graph || str_index(name) >= r->node_of_name.count)
        return NO_NODE;
    NodeId id = r->node_of_name.items[str_index(name)];
    return id < r->graph->count && r->graph->nodes[id].name == name ? id : NO_NODE;
}

static const Graph *find_subgraph(JsonReader *r, Str name) {
    uint32_t index = name ? map_get(&r->subgraphs, MAP_KEY(name)) : MAP_NONE;
    if (name && index == MAP_NONE)
        cursor_fail(r->c, "bad-subgraph", "no subgraph '%s' is defined before this node", name);
    return index == MAP_NONE ? NULL : r->module->subgraphs.items[index];
}

static const NodeDetail *read_detail(JsonReader *r, const cJSON *const *m) {
    NodeDetail *detail = NEW(r->ctx->arena, NodeDetail, 1);
    detail->kernel = json_entry(r, TABLE_KERNELS, m[KERNEL]);
    detail->region = json_integer(r, m[REGION], 0, INT64_MAX - 1, -1) + 1;
    detail->storage = (uint32_t)json_integer(r, m[STORAGE], 1, UINT32_MAX, 0);
    detail->target = json_text(r, m[TARGET]);
    detail->subgraph = find_subgraph(r, json_text(r, m[SUBGRAPH]));
    detail->data = json_text(r, m[DATA]);
    detail->digest = json_text(r, m[DIGEST]);
    detail->origin = json_text(r, m[ORIGIN]);
    const cJSON *item = json_items(r, m[BINDS]);
    Str *binds = NEW(r->ctx->arena, Str, json_count(item));
    for (; item; item = item->next)
        binds[detail->n_binds++] = json_text(r, item);
    detail->binds = binds;
    detail->extra = cursor_unknown_members(r->c, member_words);
    return detail;
}

static void read_marks(JsonReader *r, Graph *g, const cJSON *member, Mark mark) {
    NodeId id = g->count - 1;
    for (const cJSON *item = json_items(r, member); item && !r->c->failed; item = item->next) {
        uint32_t slot = (uint32_t)json_integer(r, item, 0, UINT32_MAX, 0);
        if (slot < g->nodes[id].n_inputs)
            graph_set_mark(g, id, slot, mark);
        else
            cursor_fail(r->c, "bad-mark", "the node has no operand %u to mark", slot);
    }
}

// The keywords in the order that the marks were counted in. Any that it does not name come last.
static Value ordered(JsonReader *r, Value kwargs, const cJSON *order) {
    if (!order)
        return kwargs;
    Map waiting = {0};
    for (uint32_t i = 0; i < kwargs.count; i++)
        map_put(r->arena, &waiting, MAP_KEY(kwargs.items[2 * i].text), i);
    Value *pairs = NEW_RAW(r->arena, Value, 2 * (size_t)kwargs.count), *next = pairs;
    bool *placed = NEW(r->arena, bool, kwargs.count);
    for (const cJSON *item = json_items(r, order); item && !r->c->failed; item = item->next) {
        Str name = json_text(r, item);
        uint32_t i = name ? map_get(&waiting, MAP_KEY(name)) : MAP_NONE;
        if (i == MAP_NONE || placed[i])
            continue;
        placed[i] = true;
        *next++ = kwargs.items[2 * i];
        *next++ = kwargs.items[2 * i + 1];
    }
    for (uint32_t i = 0; i < 2 * kwargs.count; i++)
        if (!placed[i / 2])
            *next++ = kwargs.items[i];
    return ITEMS_VALUE(VALUE_DICT, pairs, kwargs.count);
}

// Sorts the object's members by name. Returns whether any belongs in the detail.
static bool gather(JsonReader *r, const cJSON *object, const cJSON **m) {
    bool has_detail = false;
    for (const cJSON *member = object->child; member; member = member->next) {
        int index = word_index(member_words, member->string);
        has_detail |= index < 0 || index >= KERNEL;
        if (index >= 0 && m[index])
            cursor_fail(r->c, "bad-member", "\"%s\" is given twice", member->string);
        if (index >= 0)
            m[index] = member;
    }
    if (!m[NAME] || !m[OP])
        cursor_fail(r->c, "missing-member", "a node needs \"%s\"", m[NAME] ? "op" : "name");
    return has_detail;
}

static bool precedes(const cJSON *member, const cJSON *other) {
    while (member && member != other)
        member = member->next;
    return member;
}

static void parse_node(JsonReader *r, Graph *g, const NodeLine *line) {
    const cJSON *object = cursor_value(r->c), *m[MEMBER_COUNT] = {0};
    if (!json_is_object(r, object, "a node"))
        return;
    bool has_detail = gather(r, object, m);
    Str name = json_text(r, m[NAME]), op = json_text(r, m[OP]);
    if (r->c->failed)
        return;
    Place place = cursor_place(r->c);
    Node node = {name, op_named(r->ctx, op), .line = place.line, .column = place.column};
    node.type = json_entry(r, TABLE_TYPES, m[TYPE]);
    node.source = json_entry(r, TABLE_SOURCES, m[SOURCE]);
    node.module = json_entry(r, TABLE_MODULES, m[MODULE]);
    node.detail = has_detail ? read_detail(r, m) : NULL;
    if (node.op->code == OP_INPUT)
        node.role =
            (uint8_t)(m[ROLE] ? json_word(r, m[ROLE], role_words) : (int)role_from_name(name));
    node.tag = (uint8_t)json_word(r, m[TAG], tag_words);
    node.policy = (uint8_t)json_word(r, m[POLICY], policy_words);
    node.flags = (uint8_t)json_word_set(r, m[FLAGS], node_flag_words);

    r->values = r->values ? r->values : NEW_RAW(r->arena, Value, VALUE_STACK);
    r->values_left = VALUE_STACK;
    Value args = json_arguments(r, m[ARGS]), kwargs = json_keywords(r, m[KWARGS]);
    kwargs = ordered(r, kwargs, m[KWARGS_ORDER]);
    if (r->c->failed)
        return;
    NodeId id = graph_add(g, &node, args, kwargs);
    read_marks(r, g, m[IN_PLACE], MARK_IN_PLACE);
    read_marks(r, g, m[FRESH], MARK_FRESH);
    bool in_order = !m[KWARGS_ORDER] && !(m[ARGS] && precedes(m[KWARGS], m[ARGS]));
    if (in_order && !g->nodes[id].marks && node.op->code != OP_INPUT) // its name gives its role
        json_remember_node(r, line, &g->nodes[id]);
}

void json_read_node(JsonReader *r, Graph *g) {
    NodeLine line;
    if (!json_repeat_node(r, g, &line))
        parse_node(r, g, &line);
    if (r->c->failed)
        return;
    uint32_t name = str_index(g->nodes[g->count - 1].name);
    while (r->node_of_name.count <= name)
        VEC_PUSH(r->arena, r->node_of_name, NO_NODE);
    r->node_of_name.items[name] = g->count - 1;
}

// Builds the graph in which launches no longer clone what they do not write.
#include "passes/narrow_writes/narrow.h"
#include "rewrite/builder.h"

typedef struct Narrowing {
    Rewriter r;
    Arena *arena;
    Map kept; // MAP_PAIR(launch, str_index(name)): false writes whose clone is still needed
} Narrowing;

static bool is_dropped(const Narrowing *b, NodeId id, const FalseWrites *launch, Str name) {
    return name && map_get(&launch->arguments, MAP_KEY(name)) != MAP_NONE &&
           map_get(&b->kept, MAP_PAIR(id, str_index(name))) == MAP_NONE;
}

// A list of names, or a dict by name, without the dropped ones.
static Value without_dropped(const Narrowing *b, NodeId id, const FalseWrites *launch, Value v) {
    uint32_t step = v.kind == VALUE_DICT ? 2 : 1, count = 0;
    Value *items = NEW(b->arena, Value, value_width(&v));
    for (uint32_t i = 0; i < value_width(&v); i += step)
        if (!is_dropped(b, id, launch, value_text(&v.items[i])))
            memcpy(&items[step * count++], &v.items[i], step * sizeof(Value));
    return ITEMS_VALUE(v.kind, items, count);
}

static const Type *narrowed_type(const Narrowing *b, NodeId id, const FalseWrites *launch) {
    const Type *old = b->r.from->nodes[id].type;
    if (old->kind != TYPE_TUPLE || !old->keys)
        return old;
    const Type **items = NEW(b->arena, const Type *, old->count);
    Str *keys = NEW(b->arena, Str, old->count);
    Type type = {.kind = TYPE_TUPLE, .items = items, .keys = keys, .extra = old->extra};
    for (uint32_t i = 0; i < old->count; i++) {
        if (is_dropped(b, id, launch, old->keys[i]))
            continue;
        items[type.count] = old->items[i];
        keys[type.count++] = old->keys[i];
    }
    return type_intern(b->r.from->ctx, &type);
}

static void add_launch(Narrowing *b, NodeId id, const FalseWrites *launch) {
    Context *ctx = b->r.from->ctx;
    Node node = b->r.from->nodes[id];
    Value old = node_call_expand(b->arena, &node, &node.call->kwargs, b->r.map),
          kwargs = EMPTY_DICT;
    for (uint32_t i = 0; i < old.count; i++) {
        Str key = old.items[2 * i].text;
        Value v = old.items[2 * i + 1];
        bool bases = launch_field(key) == LAUNCH_BASES && v.kind == VALUE_DICT;
        if (bases || (launch_field(key) == LAUNCH_CLONES && value_is_sequence(&v)))
            v = without_dropped(b, id, launch, v);
        if (!bases || v.count)
            dict_put(ctx, &kwargs, key, v);
    }
    if (node.op->code == OP_TRITON_MUTATION)
        dict_put(ctx, &kwargs, launch_keyword(LAUNCH_WRITES), launch->writes);
    Value args = node_call_expand(b->arena, &node, &node.call->args, b->r.map);
    build_replace(&b->r, id, (NewNode){node.op->name, args, kwargs, narrowed_type(b, id, launch)});
}

static void add_clone(Rewriter *r, NodeId id, NodeId source) {
    NodeId clone =
        build_replace(r, id,
                      (NewNode){"aten.clone.default", LIST_OF(NODE_VALUE(r->map[source])),
                                .type = r->from->nodes[id].type});
    r->to->nodes[clone].tag = TAG_NONE; // a backward launch may have stood for a forward output
}

const Graph *narrow_build(Arena *arena, const Graph *g, FalseWrites *const *launches,
                          const NodeEdit *edits) {
    Narrowing b = {.r = rewrite_begin(arena, g), .arena = arena};
    for (NodeId n = 0; n < g->count; n++) {
        const Node *node = &g->nodes[n];
        if (edits[n].action == ACTION_KEEP && narrow_unwritten(g, launches, n) != NO_NODE) {
            Str name = value_text(value_at(&node->call->args, 1));
            map_put(arena, &b.kept, MAP_PAIR(node->inputs[0], str_index(name)), n);
        }
    }
    for (NodeId n = 0; n < g->count; n++) {
        if (launches[n])
            add_launch(&b, n, launches[n]);
        else if (edits[n].action == ACTION_REPLACE)
            b.r.map[n] = b.r.map[edits[n].source];
        else if (edits[n].action == ACTION_CLONE)
            add_clone(&b.r, n, edits[n].source);
        else
            rewrite_copy(&b.r, n);
    }
    return build_finish(arena, &b.r);
}

#include "draw/scene.h"

#include "analysis/sides.h"
#include "support/arith.h"

// Edges between the halves of a larger joint graph are long, and make `dot` slow and its picture
// unreadable.
enum { MOST_NODES_WITHOUT_STUBS = 32 };

typedef struct SceneBuilder {
    Scene *scene;
    Map places;
    uint8_t *panel_of_place;
} SceneBuilder;

ItemId scene_find(const Scene *scene, uint32_t panel, Str name) {
    return name && str_index(name) < scene->n_names ? scene->panels[panel].by_name[str_index(name)]
                                                    : NO_ITEM;
}

// By node: 1 for the backward's part of a joint graph, else 0.
static uint8_t *split_sides(Arena *arena, const Graph *g) {
    uint8_t *panel = NEW(arena, uint8_t, g->count);
    if (g->kind != GRAPH_JOINT)
        return panel;
    Sides sides = sides_analyse(arena, g, g->num_fwd_outputs);
    bool *used_late = NEW(arena, bool, g->count);
    for (NodeId n = g->count - 1; n-- > 0;) {
        const Node *node = &g->nodes[n];
        bool late = n >= sides.first_backward || node->tag == TAG_BACKWARD ||
                    (used_late[n] && !node->n_inputs);
        panel[n] = side_of(&sides, n) == SIDE_BACKWARD ||
                   (side_of(&sides, n) == SIDE_UNCLAIMED && n >= g->n_inputs && late);
        for (uint32_t slot = 0; slot < node->n_inputs; slot++)
            used_late[node->inputs[slot]] |= panel[n];
    }
    return panel;
}

static ItemId add_item(SceneBuilder *b, const Node *node, ItemKind kind, uint32_t panel) {
    Scene *s = b->scene;
    NodeId place = map_get(&b->places, MAP_KEY(node->name));
    if (place == NO_NODE && node->detail->origin)
        place = map_get(&b->places, MAP_KEY(node->detail->origin));
    s->panels[panel].by_name[str_index(node->name)] = s->items.count;
    VEC_PUSH(s->arena, s->items,
             (SceneItem){.node = node,
                         .kind = kind,
                         .panel = panel,
                         .output = NOT_RETURNED,
                         .moved = s->module->forward && s->reference->kind == GRAPH_JOINT &&
                                  place != NO_NODE && b->panel_of_place[place] != panel,
                         .place = place,
                         .first_user = NO_ITEM,
                         .last_user = NO_ITEM,
                         .first_operand = NO_ITEM,
                         .last_operand = NO_ITEM});
    return s->items.count - 1;
}

static void connect(Scene *s, ItemId from, ItemId to, uint32_t slot) {
    SceneItem *operand = &s->items.items[from];
    if (operand->first_user == NO_ITEM) {
        operand->first_user = to;
        operand->slot = slot;
    }
    operand->last_user = to;
    if (!slot)
        s->items.items[to].first_operand = from;
    s->items.items[to].last_operand = from;
    VEC_PUSH(s->arena, s->edges, (SceneEdge){from, to, EDGE_DATA});
}

// Saved bytes count against the node that allocates them, as in the report.
static void mark_saved_views(Scene *s, SceneItem *item) {
    while (item->first_operand != NO_ITEM && !item->saved_view) {
        SceneItem *operand = &s->items.items[item->first_operand];
        const Op *op = item->node->op->code == OP_GETITEM ? operand->node->op : item->node->op;
        if (!op_has(op, OP_IS_VIEW))
            return;
        item->saved_view = true;
        item = operand;
    }
}

static void add_outputs(Scene *s, const Graph *g, const ItemId *item_of) {
    for (uint32_t i = 0; i < graph_n_outputs(g); i++) {
        NodeId n = graph_output_node(g, i);
        if (n == NO_NODE)
            continue;
        SceneItem *item = &s->items.items[item_of[n]];
        bool late = i >= g->num_fwd_outputs;
        if (g->kind == GRAPH_FORWARD && late) {
            item->states |= 1U << STATE_SAVED;
            mark_saved_views(s, item);
        } else if (item->output == NOT_RETURNED) {
            item->gradient = g->kind == GRAPH_BACKWARD || (g->kind == GRAPH_JOINT && late);
            item->output = g->kind == GRAPH_JOINT && late ? i - g->num_fwd_outputs : i;
        }
    }
}

// What the graph itself shows, which is all there is when its halves were read from a file.
static uint32_t evident_states(const Scene *s, const Graph *g, const Node *node) {
    uint32_t states = node->role == ROLE_SAVED ? 1U << STATE_SAVED : 0;
    for (uint32_t slot = 0; slot < node->n_inputs; slot++)
        states |= node_mark(node, slot) == MARK_NONE ? 0 : 1U << STATE_IN_PLACE;
    if (g != s->module->backward || node->op->code == OP_INPUT || node->op->code == OP_ATTR)
        return states;
    ItemId twin = scene_find(s, 0, node->name);
    twin = twin == NO_ITEM ? scene_find(s, 0, node->detail->origin) : twin;
    bool again = twin != NO_ITEM && s->items.items[twin].node->op == node->op;
    return states | (again ? 1U << STATE_RECOMPUTED : 0);
}

// `panel_of` is by node, or NULL if all go into `panel`.
static void add_graph(SceneBuilder *b, const Graph *g, uint32_t panel, const uint8_t *panel_of) {
    Scene *s = b->scene;
    ItemId *item_of = NEW(s->arena, ItemId, g->count);
    bool stubs = panel_of && g->count > MOST_NODES_WITHOUT_STUBS;
    for (NodeId n = 0; n + 1 < g->count; n++) {
        const Node *node = &g->nodes[n];
        panel = panel_of ? panel_of[n] : panel;
        for (uint32_t slot = 0; stubs && panel && slot < node->n_inputs; slot++)
            if (scene_find(s, panel, g->nodes[node->inputs[slot]].name) == NO_ITEM)
                add_item(b, &g->nodes[node->inputs[slot]], ITEM_FROM_FORWARD, panel);
        bool given = node->op->code == OP_INPUT || node->op->code == OP_ATTR;
        item_of[n] = add_item(b, node, given ? ITEM_INPUT : ITEM_CALL, panel);
        s->items.items[item_of[n]].states = evident_states(s, g, node);
        s->panels[panel].n_nodes++;
        for (uint32_t slot = 0; slot < node->n_inputs; slot++) {
            ItemId near = scene_find(s, panel, g->nodes[node->inputs[slot]].name);
            connect(s, near == NO_ITEM ? item_of[node->inputs[slot]] : near, item_of[n], slot);
        }
    }
    s->panels[panel].n_nodes += !panel_of; // the output node
    add_outputs(s, g, item_of);
}

static bool is_about_one_half(const Scene *s, const Remark *r) {
    return s->module->forward && (r->graph == GRAPH_FORWARD || r->graph == GRAPH_BACKWARD);
}

// By name: 1 plus the panel in which a node is missed, or 0.
static uint8_t *find_missing(const SceneBuilder *b) {
    const Scene *s = b->scene;
    uint8_t *missing = NEW(s->arena, uint8_t, s->n_names);
    for (uint32_t i = 0; i < s->module->remarks.count; i++) {
        const Remark *r = &s->module->remarks.items[i];
        if (r->verdict != VERDICT_REMOVED && r->verdict != VERDICT_REPAIRED)
            continue;
        NodeId place = map_get(&b->places, MAP_KEY(r->node));
        uint32_t panel = place != NO_NODE && s->n_panels > 1 ? b->panel_of_place[place] : 0;
        panel = is_about_one_half(s, r) ? r->graph == GRAPH_BACKWARD : panel;
        if (scene_find(s, panel, r->node) == NO_ITEM &&
            (is_about_one_half(s, r) || scene_find(s, s->n_panels - 1 - panel, r->node) == NO_ITEM))
            missing[str_index(r->node)] = (uint8_t)(panel + 1);
    }
    return missing;
}

static void add_removed_of(SceneBuilder *b, const Graph *g, uint8_t *missing) {
    Scene *s = b->scene;
    ItemId first = s->items.count;
    for (NodeId n = 0; g && n + 1 < g->count; n++) {
        const Node *node = &g->nodes[n];
        uint8_t *wanted = &missing[str_index(node->name)];
        if (*wanted)
            add_item(b, node, ITEM_REMOVED, *wanted - 1U);
        *wanted = 0;
        for (uint32_t panel = 0; panel < s->n_panels && s->items.count > first; panel++) {
            ItemId to = scene_find(s, panel, node->name);
            for (uint32_t slot = 0; to != NO_ITEM && slot < node->n_inputs; slot++) {
                ItemId from = scene_find(s, panel, g->nodes[node->inputs[slot]].name);
                if (from != NO_ITEM && (from >= first || to >= first))
                    VEC_PUSH(s->arena, s->edges, (SceneEdge){from, to, EDGE_GONE});
            }
        }
    }
}

// Each as it last was.
static void add_removed(SceneBuilder *b) {
    const Module *module = b->scene->module;
    uint8_t *missing = find_missing(b);
    for (uint32_t i = module->stages.count; i-- > 0;) {
        const Stage *stage = &module->stages.items[i];
        add_removed_of(b, stage->forward, missing);
        add_removed_of(b, stage->backward, missing);
        add_removed_of(b, stage->main, missing);
    }
}

static NodeState state_of(Verdict verdict) {
    switch (verdict) {
    case VERDICT_REMOVED:
        return STATE_REMOVED;
    case VERDICT_IN_PLACE:
        return STATE_IN_PLACE;
    case VERDICT_COPY_KEPT:
        return STATE_COPY_KEPT;
    case VERDICT_SAVED:
        return STATE_SAVED;
    case VERDICT_RECOMPUTED:
        return STATE_RECOMPUTED;
    case VERDICT_INVALID:
        return STATE_INVALID;
    case VERDICT_INVALID_PATH:
        return STATE_PATH;
    case VERDICT_REPAIRED:
        return STATE_REPAIRED;
    default:
        return STATES;
    }
}

static void apply_remark(SceneItem *item, const Remark *r) {
    NodeState state = state_of(r->verdict);
    // Both halves have a node of that name, and only one of them is meant.
    if ((state == STATE_RECOMPUTED || state == STATE_SAVED) && !item_is(item, state))
        return;
    if (!item->remark || state <= state_of(item->remark->verdict))
        item->remark = r;
    if (state == STATES)
        return;
    // Two passes may explain one copy, while one pass explains a kernel's operands one by one.
    bool adds = state == STATE_IN_PLACE || (state == STATE_COPY_KEPT && item->node->n_inputs > 1);
    item->bytes[state] = adds ? sat_add(item->bytes[state], r->bytes) : r->bytes;
    item->states |= 1U << state;
    if (state == STATE_REMOVED)
        item->states &= ~(1U << STATE_COPY_KEPT);
    if (state == STATE_INVALID || state == STATE_PATH)
        item->next_on_path = r->other;
}

static void apply_remarks(Scene *s) {
    for (uint32_t i = 0; i < s->module->remarks.count; i++) {
        const Remark *r = &s->module->remarks.items[i];
        if (r->verdict == VERDICT_SAVED)
            s->saved_bytes = sat_add(s->saved_bytes, r->bytes);
        for (uint32_t panel = 0; panel < s->n_panels; panel++) {
            ItemId id = scene_find(s, panel, r->node);
            if (id != NO_ITEM && s->items.items[id].kind != ITEM_FROM_FORWARD &&
                (!is_about_one_half(s, r) || panel == (r->graph == GRAPH_BACKWARD)))
                apply_remark(&s->items.items[id], r);
        }
    }
}

// A step of a path may go through memory, so it need not be an edge already.
static void add_paths(Scene *s) {
    for (ItemId id = 0; id < s->items.count; id++) {
        for (uint32_t panel = 0; panel < s->n_panels; panel++) {
            ItemId from = scene_find(s, panel, s->items.items[id].next_on_path);
            if (from != NO_ITEM && s->items.items[from].kind != ITEM_FROM_FORWARD)
                VEC_PUSH(s->arena, s->edges, (SceneEdge){from, id, EDGE_PATH});
        }
    }
}

// The remark on a recomputed node names only its first copy.
static void price_later_copies(Scene *s) {
    for (ItemId id = 0; id < s->items.count; id++) {
        SceneItem *item = &s->items.items[id];
        ItemId first = scene_find(s, item->panel, item->node->detail->origin);
        if (item_is(item, STATE_RECOMPUTED) && first != NO_ITEM && !item->remark) {
            item->bytes[STATE_RECOMPUTED] = s->items.items[first].bytes[STATE_RECOMPUTED];
            item->remark = s->items.items[first].remark;
        }
    }
}

Scene scene_build(Arena *arena, const Module *module) {
    const Graph *main = module->main;
    bool halves = module->forward || main->kind == GRAPH_JOINT;
    Scene s = {.arena = arena,
               .module = module,
               .reference = module->stages.count ? module->stages.items[0].main : main,
               .panels = {{"forward"}, {"backward"}},
               .n_panels = halves ? 2 : 1,
               .n_names = module->ctx->strings.set.count};
    if (!halves)
        s.panels[0].name = main->kind == GRAPH_PLAIN ? "graph" : graph_kind_name(main->kind);
    for (uint32_t panel = 0; panel < s.n_panels; panel++)
        s.panels[panel].by_name = node_table(arena, s.n_names);
    SceneBuilder b = {&s, graph_names(arena, s.reference), split_sides(arena, s.reference)};
    if (module->forward) {
        add_graph(&b, module->forward, 0, NULL);
        add_graph(&b, module->backward, 1, NULL);
    } else {
        add_graph(&b, main, 0, halves ? split_sides(arena, main) : NULL);
    }
    add_removed(&b);
    apply_remarks(&s);
    price_later_copies(&s);
    add_paths(&s);
    return s;
}

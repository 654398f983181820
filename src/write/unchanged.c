#include "write/unchanged.h"

static void add_bodies(Unchanged *u, const Graph *g) {
    for (NodeId n = 0; n < g->count; n++) {
        const Graph *body = g->nodes[n].detail->subgraph;
        if (body && map_get(&u->body_of_name, MAP_KEY(body->name)) == MAP_NONE) {
            map_put(u->arena, &u->body_of_name, MAP_KEY(body->name), u->bodies.count);
            VEC_PUSH(u->arena, u->bodies, body);
            add_bodies(u, body);
        }
    }
}

Unchanged unchanged_begin(Arena *arena, const Module *module) {
    Unchanged u = {arena, module->stages.count ? module->stages.items[0].main : module->main};
    u.positions = node_table(arena, module->ctx->strings.set.count);
    add_bodies(&u, u.main);
    return u;
}

static Str body_name(const Node *node) {
    return node->detail->subgraph ? node->detail->subgraph->name : NULL;
}

static bool is_same(const Graph *g, const Node *node, const Graph *old, const Node *was) {
    bool same = node->name == was->name && node->op == was->op && node->call == was->call &&
                node->role == was->role && !node->marks && body_name(node) == body_name(was);
    for (uint32_t slot = 0; same && slot < node->n_inputs; slot++)
        same = g->nodes[node->inputs[slot]].name == old->nodes[was->inputs[slot]].name;
    return same;
}

const NodeId *unchanged_nodes(Unchanged *u, const Graph *g, bool is_subgraph) {
    NodeId *found = node_table(u->arena, g->count);
    uint32_t body = is_subgraph ? map_get(&u->body_of_name, MAP_KEY(g->name)) : MAP_NONE;
    if (is_subgraph && body == MAP_NONE)
        return found;
    const Graph *old = is_subgraph ? u->bodies.items[body] : u->main;
    for (NodeId n = 0; n < old->count; n++)
        u->positions[str_index(old->nodes[n].name)] = n;
    for (NodeId n = 0; n < g->count; n++) {
        NodeId at = u->positions[str_index(g->nodes[n].name)];
        if (at < old->count && is_same(g, &g->nodes[n], old, &old->nodes[at]))
            found[n] = at;
    }
    return found;
}

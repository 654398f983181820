// Reading graphs: arguments, names, users and places.
#include "ir/module.h"

const Value *node_param(const Node *node, uint32_t index) {
    const Value *v = value_at(&node->call->args, index);
    if (index >= node->op->n_params)
        return v;
    const Param *param = &node->op->params[index];
    if (!v || param->keyword_only)
        v = dict_get(&node->call->kwargs, param->name);
    return v ? v : param->has_default ? &param->default_value : NULL;
}

const Value *node_arg(const Node *node, const char *name) {
    int index = op_param_index(node->op, name);
    return index < 0 ? dict_get(&node->call->kwargs, name) : node_param(node, (uint32_t)index);
}

Dim node_dim(const Graph *g, const Node *node, const Value *v) {
    if (v && v->kind == VALUE_OPERAND) {
        const Type *type = g->nodes[node->inputs[v->slot]].type;
        return type->kind == TYPE_INT ? type->value : DIM_UNKNOWN;
    }
    if (v && v->kind == VALUE_SYMBOLIC)
        return v->dim;
    return v && v->kind == VALUE_INT ? dim_from_int(v->integer) : DIM_UNKNOWN;
}

Value node_call_expand(Arena *arena, const Node *node, const Value *v, const NodeId *map) {
    if (v->kind == VALUE_OPERAND)
        return NODE_VALUE(map ? map[node->inputs[v->slot]] : node->inputs[v->slot]);
    if (v->kind < VALUE_LIST)
        return *v;
    uint32_t width = value_width(v);
    Value *items = NEW_RAW(arena, Value, width);
    for (uint32_t i = 0; i < width; i++)
        items[i] = node_call_expand(arena, node, &v->items[i], map);
    return ITEMS_VALUE(v->kind, items, v->count);
}

bool graph_has_marks(const Graph *g) {
    for (const Node *node = g->nodes; node < g->nodes + g->count; node++)
        for (uint32_t slot = 0; node->marks && slot < node->n_inputs; slot++)
            if (node->marks[slot] != MARK_NONE)
                return true;
    return false;
}

NodeId graph_find(const Graph *g, const char *name) {
    Str wanted = pool_find(&g->ctx->strings, name, strlen(name));
    for (NodeId n = 0; wanted && n < g->count; n++)
        if (g->nodes[n].name == wanted)
            return n;
    return NO_NODE;
}

Map graph_names(Arena *arena, const Graph *g) {
    Map names = {0};
    map_reserve(arena, &names, g->count);
    for (NodeId n = 0; n < g->count; n++)
        map_put(arena, &names, MAP_KEY(g->nodes[n].name), n);
    return names;
}

NodeId *node_table(Arena *arena, uint32_t count) {
    return memset(NEW_RAW(arena, NodeId, count), 0xFF, count * sizeof(NodeId));
}

Users graph_users(Arena *arena, const Graph *g) {
    uint32_t *start = NEW(arena, uint32_t, g->count + 1);
    NodeId *latest = node_table(arena, g->count);
    for (NodeId n = 0; n < g->count; n++)
        for (uint32_t slot = 0; slot < g->nodes[n].n_inputs; slot++) {
            NodeId operand = g->nodes[n].inputs[slot];
            start[operand + 1] += latest[operand] != n;
            latest[operand] = n;
        }
    for (NodeId n = 0; n < g->count; n++)
        start[n + 1] += start[n];
    NodeId *list = NEW_RAW(arena, NodeId, start[g->count]);
    uint32_t *next = memcpy(latest, start, g->count * sizeof *start);
    for (NodeId n = 0; n < g->count; n++)
        for (uint32_t slot = 0; slot < g->nodes[n].n_inputs; slot++) {
            NodeId operand = g->nodes[n].inputs[slot];
            if (next[operand] == start[operand] || list[next[operand] - 1] != n)
                list[next[operand]++] = n;
        }
    return (Users){start, list};
}

Place node_place(const Graph *g, NodeId id) {
    Place place = {g->module->path};
    if (id < g->count) {
        place.line = g->nodes[id].line;
        place.column = g->nodes[id].column;
    }
    return place;
}

void node_diag(const Graph *g, NodeId id, Severity severity, const char *code, const char *format,
               ...) {
    va_list args;
    va_start(args, format);
    diag_v(&g->ctx->diags, severity, node_place(g, id), code, format, args);
    va_end(args);
}

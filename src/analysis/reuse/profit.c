#include "analysis/reuse/profit.h"

enum {
    FATE_STORED = 1 << 0,       // some user needs it in memory
    FATE_WRITTEN_BACK = 1 << 1, // it goes into a copy_, perhaps through more writes
};

enum { SCATTER_DEPTH = 32 };

static bool is_one_of(const Op *op, const char *const *names, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (text_is(op->brief, names[i]))
            return true;
    return false;
}

static bool is_element_scatter(const Op *op) {
    static const char *const names[] = {"scatter", "scatter_add", "scatter_reduce"};
    return is_one_of(op, names, COUNT_OF(names));
}

static bool copies_in_inductor(const Op *op) {
    static const char *const names[] = {"index_put", "_unsafe_index_put", "_scaled_addmm",
                                        "all_reduce", "all_reduce_coalesced"};
    return is_one_of(op, names, COUNT_OF(names)) || text_starts(op->brief, "_philox_");
}

static bool op_copies(const Op *op) {
    static const char *const names[] = {"index_copy",   "index_add",      "index_fill",
                                        "index_reduce", "masked_scatter", "put"};
    return op->inplace_twin && !op_has(op, OP_POINTWISE) &&
           (copies_in_inductor(op) || is_element_scatter(op) || op_has(op, OP_COLLECTIVE) ||
            is_one_of(op, names, COUNT_OF(names)));
}

bool site_copies(const Node *node, const Site *site) {
    return site->kind != SITE_TWIN || op_copies(node_called_op(node));
}

bool site_was_in_place(const Node *node, const Site *site) {
    return site->kind == SITE_KERNEL || site->kind == SITE_CUSTOM ||
           (node->flags & NODE_WAS_IN_PLACE);
}

bool worth_a_look(const Graph *g) {
    for (NodeId id = g->n_inputs; id < g->count; id++) {
        const Op *op = node_called_op(&g->nodes[id]);
        OpCode code = g->nodes[id].op->code;
        if (code == OP_COPY || code == OP_COPY_ || code == OP_TRITON_FUNCTIONAL ||
            code == OP_AUTO_FUNCTIONALIZED || code == OP_AUTO_FUNCTIONALIZED_V2 ||
            op_is_scatter(op) || op_copies(op))
            return true;
    }
    return false;
}

static bool fuses(const Op *op) {
    return op_has(op, OP_FUSIBLE | OP_POINTWISE | OP_REDUCTION | OP_IS_VIEW | OP_METADATA) ||
           op_is_scatter(op) || op->code == OP_COPY || op->code == OP_GETITEM || op->code == OP_CAT;
}

static void pass_goal(Worth *w, NodeId tensor, NodeId goal, uint8_t fate) {
    StorageId storage = w->b->map.of[tensor];
    if (storage == NO_STORAGE)
        return;
    if (w->goal[storage] == NO_NODE)
        w->goal[storage] = goal;
    w->fate[storage] |= fate;
}

static void note_node(Worth *w, NodeId id) {
    const Buffers *b = w->b;
    const Node *node = &b->g->nodes[id];
    const Site *site = b->sites.of[id];
    StorageId own = b->map.of[id];
    NodeId source = node_copy_source(node);
    if (source != NO_NODE && node->op->code == OP_COPY_)
        pass_goal(w, source, id, FATE_WRITTEN_BACK);
    else if (source != NO_NODE && own != NO_STORAGE &&
             (node->op->code != OP_COPY || w->goal[own] != NO_NODE))
        pass_goal(w, source, id, w->fate[own]);
    for (uint32_t i = 0; site && i < site->writes.count; i++) {
        StorageId clone = site_storage(&b->map, site, i);
        if (clone != NO_STORAGE)
            pass_goal(w, node->inputs[site->writes.items[i].slot], w->goal[clone],
                      site_copies(node, site) ? w->fate[clone] & FATE_WRITTEN_BACK : 0);
    }
    for (uint32_t slot = 0; !fuses(node->op) && slot < node->n_inputs; slot++)
        pass_goal(w, node->inputs[slot], NO_NODE, FATE_STORED);
}

Worth worth_begin(Buffers *b) {
    Worth w = {.b = b,
               .for_inductor = for_inductor(b->g),
               .goal = node_table(b->arena, b->map.count),
               .fate = NEW(b->arena, uint8_t, b->map.count)};
    for (NodeId id = b->g->count; id-- > b->g->n_inputs;)
        note_node(&w, id);
    return w;
}

bool worth_is_written_back(const Worth *w, StorageId storage) {
    return w->fate[storage] & FATE_WRITTEN_BACK;
}

// Where `goal` would write if it were in place, and the scatters before it too. Unknown unless
// that is in `host`'s buffer.
static Layout goal_place(Buffers *b, NodeId goal, NodeId host) {
    NodeId into = b->g->nodes[goal].inputs[0];
    Layout place = b->place[into];
    if (op_is_scatter(b->g->nodes[goal].op))
        place = buffers_target(b, goal, &place);
    for (int depth = 0; depth < SCATTER_DEPTH && b->map.of[into] != NO_STORAGE; depth++) {
        if (buffer_of(b, into) == buffer_of(b, host))
            return place;
        NodeId owner = b->map.storages[b->map.of[into]].owner;
        if (b->done[owner] || !op_is_scatter(b->g->nodes[owner].op))
            break;
        into = b->g->nodes[owner].inputs[0];
        Dim shift = dim_sub(b->ctx, b->place[into].offset, b->place[owner].offset);
        place = layout_shifted(b->ctx, &place, shift);
    }
    return UNKNOWN_LAYOUT;
}

static NodeId goal_of(const Worth *w, const Site *site, uint32_t index) {
    StorageId clone = site_storage(&w->b->map, site, index);
    return clone == NO_STORAGE ? NO_NODE : w->goal[clone];
}

// Whether the result is later copied onto the very elements that it was computed from.
static bool goes_home(const Worth *w, NodeId host, NodeId goal) {
    Buffers *b = w->b;
    if (goal == NO_NODE || b->map.of[host] == NO_STORAGE)
        return false;
    Layout place = goal_place(b, goal, host);
    const Layout *at = &b->place[host];
    return layout_known(&place) && layout_known(at) &&
           (layout_same(&place, at) ||
            (layout_covers(b->ctx, &place, at) && layout_covers(b->ctx, at, &place)));
}

static bool is_source_of(const Buffers *b, NodeId result, NodeId goal) {
    return b->map.of[node_copy_source(&b->g->nodes[goal])] == b->map.of[result];
}

// Inductor turns a scatter into a select between two values, and fuses that with its neighbours.
// Writing in place stops that, so it gains only where both ends are in memory anyway.
static bool scatter_gains(const Worth *w, NodeId id, NodeId host) {
    Buffers *b = w->b;
    const Node *node = &b->g->nodes[id];
    if (node->op->code == OP_DIAGONAL_SCATTER || node->op->code == OP_AS_STRIDED_SCATTER)
        return true;
    if (b->map.of[id] == NO_STORAGE || b->map.of[host] == NO_STORAGE)
        return false;
    NodeId source = node_copy_source(node);
    if (source != NO_NODE) {
        Layout target = buffers_target(b, id, &b->place[host]);
        if (buffers_same_place(b, source, host, &target))
            return true;
    }
    StorageId home = buffer_of(b, host)->home;
    const Storage *storage = &b->map.storages[home];
    uint8_t fate = w->fate[b->map.of[id]];
    if (storage->kind != STORAGE_FRESH)
        return fate != 0;
    bool stored = home != b->map.of[host] || !fuses(b->g->nodes[storage->allocator].op) ||
                  op_has(b->g->nodes[storage->allocator].op, OP_UNINITIALIZED);
    return stored && (fate & FATE_STORED);
}

static bool inductor_has_foreach(const Op *op) {
    static const char *const names[] = {
        "aten._foreach_add.List",       "aten._foreach_add.Scalar",
        "aten._foreach_mul.List",       "aten._foreach_mul.Scalar",
        "aten._foreach_div.List",       "aten._foreach_div.Scalar",
        "aten._foreach_addcmul.Scalar", "aten._foreach_addcdiv.Scalar",
        "aten._foreach_copy.default"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (text_is(op->name, names[i]))
            return true;
    return false;
}

// A generated kernel takes a pointer's type from the buffer, and converts the value that it stores.
static bool is_retyped(const Buffers *b, NodeId host) {
    if (b->map.of[host] == NO_STORAGE)
        return false;
    NodeId owner = b->map.storages[buffer_of(b, host)->home].owner;
    return b->g->nodes[owner].type->dtype != b->g->nodes[host].type->dtype;
}

// Whether Inductor may compute the tensor from the host's buffer inside the kernel that uses it.
// Says so too once `budget` is spent.
static bool is_fused_read(const Buffers *b, NodeId tensor, NodeId host, int *budget) {
    const Node *node = &b->g->nodes[tensor];
    if (b->map.of[tensor] == NO_STORAGE)
        return false;
    if (buffer_of(b, tensor) == buffer_of(b, host) || --*budget < 0)
        return true;
    for (uint32_t slot = 0; fuses(node->op) && slot < node->n_inputs; slot++)
        if (is_fused_read(b, node->inputs[slot], host, budget))
            return true;
    return false;
}

// The kernel of scatter_ computes its source and index as it goes, so it would read rows that it
// has already written.
static bool reads_own_target(const Buffers *b, NodeId id, NodeId host) {
    const Node *node = &b->g->nodes[id];
    int budget = ACCESS_BUDGET;
    for (uint32_t slot = 1; slot < node->n_inputs; slot++)
        if (is_fused_read(b, node->inputs[slot], host, &budget))
            return true;
    return false;
}

static bool inductor_gains(const Worth *w, NodeId id, uint32_t index, NodeId host) {
    const Buffers *b = w->b;
    const Site *site = b->sites.of[id];
    const Op *op = node_called_op(&b->g->nodes[id]);
    NodeId goal = goal_of(w, site, index);
    if (site->kind != SITE_KERNEL && site->kind != SITE_CUSTOM && is_retyped(b, host))
        return false;
    if (is_element_scatter(op))
        return scatter_gains(w, id, host) && !reads_own_target(b, id, host);
    if (site->kind == SITE_SCATTER)
        return scatter_gains(w, id, host);
    if (site->kind == SITE_COPY)
        return false;
    if (site->kind != SITE_TWIN || copies_in_inductor(op))
        return true;
    return goal != NO_NODE && inductor_has_foreach(op) && b->g->nodes[goal].op->code == OP_COPY_ &&
           is_source_of(b, site->results[index], goal) && goes_home(w, host, goal);
}

// A twin that draws, or that reshapes, does something else than its functional form.
static bool twin_is_faithful(const Graph *g, NodeId id) {
    const Op *twin = node_twin(g->ctx, &g->nodes[id]);
    return twin && op_has(twin, OP_KNOWN) && !op_has(twin, OP_RESHAPES_IN_PLACE) &&
           !op_has(g->nodes[id].op, OP_RANDOM | OP_IS_VIEW | OP_MAY_ALIAS);
}

bool worth_trying(const Worth *w, NodeId id, uint32_t index) {
    const Graph *g = w->b->g;
    const Node *node = &g->nodes[id];
    const Site *site = w->b->sites.of[id];
    NodeId host = node->inputs[site->writes.items[index].slot];
    if (w->for_inductor)
        return inductor_gains(w, id, index, host);
    if (site->kind == SITE_COPY)
        return goes_home(w, host, goal_of(w, site, index));
    return site_copies(node, site) ||
           (goes_home(w, host, goal_of(w, site, index)) && twin_is_faithful(g, id));
}

bool worth_taking(const Worth *w, NodeId id, uint32_t index) {
    Buffers *b = w->b;
    const Node *node = &b->g->nodes[id];
    const Site *site = b->sites.of[id];
    NodeId goal = goal_of(w, site, index);
    if ((site->kind != SITE_COPY && site_copies(node, site)) ||
        !is_source_of(b, site->results[index], goal))
        return true;
    Layout place = goal_place(b, goal, node->inputs[site->writes.items[index].slot]);
    return layout_same(&b->place[node_copy_source(&b->g->nodes[goal])], &place);
}

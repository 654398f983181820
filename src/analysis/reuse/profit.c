#include "analysis/reuse/profit.h"

enum {
    USE_STORED = 1 << 0,       // some user needs it in memory
    USE_WRITTEN_BACK = 1 << 1, // it goes into a copy_, perhaps through more writes
};

enum { SCATTER_DEPTH = 32 };

static bool op_copies(const Op *op) {
    return op->inplace_twin && !op_has(op, OP_POINTWISE) &&
           (op_has(op, OP_WRITES_PART | OP_COLLECTIVE) || (op->inductor & INDUCTOR_COPIES));
}

bool site_copies(const Node *node, const WriteSite *site) {
    return site->kind != SITE_TWIN || op_copies(node_called_op(node));
}

bool site_was_in_place(const Node *node, const WriteSite *site) {
    return site->kind == SITE_KERNEL || site->kind == SITE_CUSTOM ||
           (node->flags & NODE_WAS_IN_PLACE);
}

bool graph_has_copies(const Graph *g) {
    for (NodeId id = g->n_inputs; id < g->count; id++) {
        const Op *op = node_called_op(&g->nodes[id]);
        OpCode code = g->nodes[id].op->code;
        if (code == OP_COPY || code == OP_COPY_ || op_clones_to_write(g->nodes[id].op) ||
            op_is_scatter(op) || op_copies(op))
            return true;
    }
    return false;
}

static bool fuses(const Op *op) {
    return op_has(op, OP_FUSIBLE | OP_POINTWISE | OP_REDUCTION) || op->code == OP_CAT;
}

static void pass_sink(Profit *w, NodeId tensor, NodeId sink, uint8_t uses) {
    StorageId storage = w->b->map.of[tensor];
    if (storage == NO_STORAGE)
        return;
    if (w->sink[storage] == NO_NODE)
        w->sink[storage] = sink;
    w->uses[storage] |= uses;
}

static void note_node(Profit *w, NodeId id) {
    const Buffers *b = w->b;
    const Node *node = &b->g->nodes[id];
    const WriteSite *site = b->sites.of[id];
    StorageId own = b->map.of[id];
    NodeId source = node_copy_source(node);
    if (source != NO_NODE && node->op->code == OP_COPY_)
        pass_sink(w, source, id, USE_WRITTEN_BACK);
    else if (source != NO_NODE && own != NO_STORAGE &&
             (node->op->code != OP_COPY || w->sink[own] != NO_NODE))
        pass_sink(w, source, id, w->uses[own]);
    for (uint32_t i = 0; site && i < site->writes.count; i++) {
        StorageId clone = site_storage(&b->map, site, i);
        if (clone != NO_STORAGE)
            pass_sink(w, node->inputs[site->writes.items[i].slot], w->sink[clone],
                      site_copies(node, site) ? w->uses[clone] & USE_WRITTEN_BACK : 0);
    }
    for (uint32_t slot = 0; !fuses(node->op) && slot < node->n_inputs; slot++)
        pass_sink(w, node->inputs[slot], NO_NODE, USE_STORED);
}

Profit profit_begin(Buffers *b) {
    Profit w = {.b = b,
                .for_inductor = for_inductor(b->g),
                .sink = node_table(b->arena, b->map.count),
                .uses = NEW(b->arena, uint8_t, b->map.count)};
    for (NodeId id = b->g->count; id-- > b->g->n_inputs;)
        note_node(&w, id);
    return w;
}

bool profit_is_written_back(const Profit *w, StorageId storage) {
    return w->uses[storage] & USE_WRITTEN_BACK;
}

// Where `sink` would write if it were in place, and the scatters before it too. Unknown unless
// that is in `dest`'s buffer.
static Layout sink_place(Buffers *b, NodeId sink, NodeId dest) {
    NodeId into = b->g->nodes[sink].inputs[0];
    Layout place = b->place[into];
    if (op_is_scatter(b->g->nodes[sink].op))
        place = buffers_target(b, sink, &place);
    for (int depth = 0; depth < SCATTER_DEPTH && b->map.of[into] != NO_STORAGE; depth++) {
        if (buffer_of(b, into) == buffer_of(b, dest))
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

static NodeId sink_of(const Profit *w, const WriteSite *site, uint32_t index) {
    StorageId clone = site_storage(&w->b->map, site, index);
    return clone == NO_STORAGE ? NO_NODE : w->sink[clone];
}

// Whether the result is later copied onto the very elements that it was computed from.
static bool is_copied_back(const Profit *w, NodeId dest, NodeId sink) {
    Buffers *b = w->b;
    if (sink == NO_NODE || b->map.of[dest] == NO_STORAGE)
        return false;
    Layout place = sink_place(b, sink, dest);
    const Layout *at = &b->place[dest];
    return layout_known(&place) && layout_known(at) &&
           (layout_same(&place, at) ||
            (layout_covers(b->ctx, &place, at) && layout_covers(b->ctx, at, &place)));
}

static bool is_source_of(const Buffers *b, NodeId result, NodeId sink) {
    return b->map.of[node_copy_source(&b->g->nodes[sink])] == b->map.of[result];
}

// Inductor turns a scatter into a select between two values, and fuses that with its neighbours.
// Writing in place stops that, so it gains only where both ends are in memory anyway.
static bool scatter_gains(const Profit *w, NodeId id, NodeId dest) {
    Buffers *b = w->b;
    const Node *node = &b->g->nodes[id];
    if (node->op->code == OP_DIAGONAL_SCATTER || node->op->code == OP_AS_STRIDED_SCATTER)
        return true;
    if (b->map.of[id] == NO_STORAGE || b->map.of[dest] == NO_STORAGE)
        return false;
    NodeId source = node_copy_source(node);
    if (source != NO_NODE) {
        Layout target = buffers_target(b, id, &b->place[dest]);
        if (buffers_same_place(b, source, dest, &target))
            return true;
    }
    StorageId root = buffer_of(b, dest)->root;
    const Storage *storage = &b->map.storages[root];
    uint8_t uses = w->uses[b->map.of[id]];
    if (storage->kind != STORAGE_FRESH)
        return uses != 0;
    bool stored = root != b->map.of[dest] || !fuses(b->g->nodes[storage->allocator].op) ||
                  op_has(b->g->nodes[storage->allocator].op, OP_UNINITIALIZED);
    return stored && (uses & USE_STORED);
}

// A generated kernel takes a pointer's type from the buffer, and converts the value that it stores.
// A library call takes any dtype, but Inductor loses track of a view of another width.
static bool is_retyped(const Buffers *b, NodeId dest, bool is_generated) {
    if (b->map.of[dest] == NO_STORAGE)
        return false;
    const Dtype *ours = b->g->nodes[dest].type->dtype;
    const Dtype *root = b->g->nodes[b->map.storages[buffer_of(b, dest)->root].owner].type->dtype;
    return ours != root && (is_generated || !ours || !root || ours->bytes != root->bytes);
}

// Whether Inductor may compute the tensor from the dest's buffer inside the kernel that uses it.
// Says so too once `budget` is spent.
static bool is_fused_read(const Buffers *b, NodeId tensor, NodeId dest, int *budget) {
    const Node *node = &b->g->nodes[tensor];
    if (b->map.of[tensor] == NO_STORAGE)
        return false;
    if (buffer_of(b, tensor) == buffer_of(b, dest) || --*budget < 0)
        return true;
    for (uint32_t slot = 0; fuses(node->op) && slot < node->n_inputs; slot++)
        if (is_fused_read(b, node->inputs[slot], dest, budget))
            return true;
    return false;
}

// The kernel of scatter_ computes its source and index as it goes, so it would read rows that it
// has already written.
static bool reads_own_target(const Buffers *b, NodeId id, NodeId dest) {
    const Node *node = &b->g->nodes[id];
    int budget = ACCESS_BUDGET;
    for (uint32_t slot = 1; slot < node->n_inputs; slot++)
        if (is_fused_read(b, node->inputs[slot], dest, &budget))
            return true;
    return false;
}

// On a GPU, Inductor would fuse the store into the foreach kernel, whose parts run in any order.
static bool stores_foreach_result(const Graph *g, NodeId id) {
    NodeId source = node_copy_source(&g->nodes[id]);
    return source != NO_NODE && g->nodes[source].op->code == OP_GETITEM &&
           text_starts(g->nodes[g->nodes[source].inputs[0]].op->brief, "_foreach_");
}

static bool inductor_gains(const Profit *w, NodeId id, uint32_t index, NodeId dest) {
    const Buffers *b = w->b;
    const WriteSite *site = b->sites.of[id];
    const Op *op = node_called_op(&b->g->nodes[id]);
    NodeId sink = sink_of(w, site, index);
    if (is_retyped(b, dest, site->kind != SITE_KERNEL && site->kind != SITE_CUSTOM))
        return false;
    if (op->inductor & INDUCTOR_SCATTER)
        return scatter_gains(w, id, dest) && !reads_own_target(b, id, dest);
    if (site->kind == SITE_SCATTER)
        return scatter_gains(w, id, dest) && !stores_foreach_result(b->g, id);
    if (site->kind == SITE_COPY)
        return false;
    if (site->kind != SITE_TWIN || (op->inductor & INDUCTOR_COPIES))
        return true;
    return sink != NO_NODE && (op->inductor & INDUCTOR_FOREACH) &&
           b->g->nodes[sink].op->code == OP_COPY_ && is_source_of(b, site->results[index], sink) &&
           is_copied_back(w, dest, sink);
}

// A twin that draws, or that reshapes, does something else than its functional form.
static bool twin_is_faithful(const Graph *g, NodeId id) {
    const Op *twin = node_twin(g->ctx, &g->nodes[id]);
    return twin && op_has(twin, OP_KNOWN) && !op_has(twin, OP_RESHAPES_IN_PLACE) &&
           !op_has(g->nodes[id].op, OP_RANDOM | OP_IS_VIEW | OP_MAY_ALIAS);
}

bool profit_possible(const Profit *w, NodeId id, uint32_t index) {
    const Graph *g = w->b->g;
    const Node *node = &g->nodes[id];
    const WriteSite *site = w->b->sites.of[id];
    NodeId dest = node->inputs[site->writes.items[index].slot];
    if (w->for_inductor)
        return inductor_gains(w, id, index, dest);
    if (site->kind == SITE_COPY)
        return is_copied_back(w, dest, sink_of(w, site, index));
    return site_copies(node, site) ||
           (is_copied_back(w, dest, sink_of(w, site, index)) && twin_is_faithful(g, id));
}

bool profit_confirmed(const Profit *w, NodeId id, uint32_t index) {
    Buffers *b = w->b;
    const Node *node = &b->g->nodes[id];
    const WriteSite *site = b->sites.of[id];
    NodeId sink = sink_of(w, site, index);
    if ((site->kind != SITE_COPY && site_copies(node, site)) ||
        !is_source_of(b, site->results[index], sink))
        return true;
    Layout place = sink_place(b, sink, node->inputs[site->writes.items[index].slot]);
    return layout_same(&b->place[node_copy_source(&b->g->nodes[sink])], &place);
}

// Collects who reads and writes each storage, and keeps that up as storages are merged.
#include "analysis/reuse/buffers.h"
#include "analysis/live.h"

bool for_inductor(const Graph *g) {
    return option_flag(&g->ctx->options, "for-inductor", false);
}

Layout layout_shifted(Context *ctx, const Layout *layout, Dim by) {
    Layout shifted = *layout;
    if (layout_known(layout) && by != 0)
        shifted.offset = dim_add(ctx, layout->offset, by);
    return shifted;
}

static void add_access(Buffers *b, bool is_write, Access access) {
    SharedBuffer *buffer = &b->of[b->map.of[access.tensor]];
    AccessList *list = is_write ? &buffer->writes : &buffer->reads;
    uint32_t index = b->accesses.count;
    access.next = NO_ACCESS;
    VEC_PUSH(b->arena, b->accesses, access);
    if (list->first == NO_ACCESS)
        list->first = index;
    else
        b->accesses.items[list->last].next = index;
    list->last = index;
    if (access.until > buffer->last_access)
        buffer->last_access = access.until;
}

// By node: the last wait that its result reaches. A collective uses its operands until then.
static NodeId *find_waits(Arena *arena, const Graph *g) {
    NodeId *wait = node_table(arena, g->count);
    for (NodeId id = g->count; id-- > g->n_inputs;) {
        const Node *node = &g->nodes[id];
        bool passes_on = node->op->code == OP_GETITEM || op_has(node->op, OP_IS_VIEW);
        NodeId found = node_called_op(node)->code == OP_WAIT ? id : passes_on ? wait[id] : NO_NODE;
        for (uint32_t slot = 0; found != NO_NODE && slot < node->n_inputs; slot++)
            if (wait[node->inputs[slot]] == NO_NODE || wait[node->inputs[slot]] < found)
                wait[node->inputs[slot]] = found;
    }
    return wait;
}

static bool is_started_collective(const Node *node) {
    const Op *op = node_called_op(node);
    return op_has(op, OP_COLLECTIVE) && op->code != OP_WAIT;
}

// A launch's bases only tell PyTorch how to clone its views.
static bool is_base_hint(const Node *node, uint32_t slot) {
    if (node->op->code != OP_TRITON_FUNCTIONAL)
        return false;
    const Value *bases = launch_get(node, LAUNCH_BASES);
    for (uint32_t i = 0; bases && bases->kind == VALUE_DICT && i < bases->count; i++)
        if (bases->items[2 * i + 1].kind == VALUE_OPERAND && bases->items[2 * i + 1].slot == slot)
            return true;
    return false;
}

// A clone that keeps its storage, and is then seen through as_strided, shows all of that storage.
static void add_whole_reads(Buffers *b, NodeId id, const WriteSite *site) {
    for (uint32_t i = 0; i < site->writes.count; i++) {
        uint32_t slot = site->writes.items[i].slot;
        NodeId tensor = b->g->nodes[id].inputs[slot];
        StorageId clone = site_storage(&b->map, site, i);
        if (clone == NO_STORAGE || b->map.of[tensor] == NO_STORAGE)
            continue;
        NodeId owner = b->map.storages[b->map.of[tensor]].owner;
        const Layout *layout = &b->map.layout[tensor];
        b->of[clone].padded = b->of[b->map.of[tensor]].padded || layout->offset != 0 ||
                              !layout_is_dense(b->ctx, layout) ||
                              !layout_covers(b->ctx, layout, &b->map.layout[owner]);
        b->of[clone].from_caller = b->of[b->map.of[tensor]].from_caller ||
                                   b->map.storages[b->map.of[tensor]].kind != STORAGE_FRESH;
        if (b->of[clone].padded && b->needs[clone].by[NEED_ADDRESS] != NO_NODE)
            add_access(b, false, (Access){id, id, tensor, slot, .whole = true});
    }
}

static void add_accesses(Buffers *b, NodeId id, NodeId until) {
    const Graph *g = b->g;
    const Node *node = &g->nodes[id];
    bool is_output = node->op->code == OP_OUTPUT;
    // as_strided_copy, or a branch that uses as_strided, reaches beyond its operand's elements.
    bool whole = node->op->code == OP_OTHER && node_addresses_storage(g, id);
    for (uint32_t slot = 0; slot < node->n_inputs; slot++) {
        NodeId tensor = node->inputs[slot];
        if (b->map.of[tensor] == NO_STORAGE)
            continue;
        SharedBuffer *buffer = &b->of[b->map.of[tensor]];
        if (is_output)
            buffer->returned = tensor;
        if (is_output || (node_reads(g, id, slot) && !is_base_hint(node, slot)))
            add_access(b, false, (Access){id, until, tensor, slot, .whole = whole});
    }
    Writes writes = node_writes(b->arena, g, id);
    for (uint32_t i = 0; i < writes.count; i++) {
        uint32_t slot = writes.items[i].slot;
        if (b->map.of[node->inputs[slot]] != NO_STORAGE)
            add_access(b, true, (Access){id, until, node->inputs[slot], slot});
    }
    if (b->sites.of[id] && site_keeps_storage(b->sites.of[id]))
        add_whole_reads(b, id, b->sites.of[id]);
}

// The items of a tuple that is used as a whole have users that we do not see.
static void hide_items_of_used_tuples(Buffers *b) {
    const Graph *g = b->g;
    bool *used = graph_used_whole(b->arena, g);
    for (NodeId id = g->n_inputs; id < g->count; id++) {
        if (g->nodes[id].op->code != OP_GETITEM)
            continue;
        NodeId tuple = g->nodes[id].inputs[0];
        if (b->map.of[tuple] != NO_STORAGE || !used[tuple])
            continue;
        used[id] = true;
        if (b->map.of[id] != NO_STORAGE)
            b->of[b->map.of[id]].opaque = true;
    }
}

static void add_storages(Buffers *b) {
    const Graph *g = b->g;
    const AccessList none = {NO_ACCESS, NO_ACCESS};
    for (StorageId s = 0; s < b->map.count; s++)
        b->of[s] = (SharedBuffer){.root = s,
                                  .members = NO_NODE,
                                  .reads = none,
                                  .writes = none,
                                  .returned = NO_NODE,
                                  .opaque = b->map.storages[s].uncertain,
                                  .donated = b->map.storages[s].kind == STORAGE_INPUT};
    for (NodeId id = g->count; id-- > 0;) {
        if (b->map.of[id] == NO_STORAGE)
            continue;
        SharedBuffer *buffer = &b->of[b->map.of[id]];
        b->next_member[id] = buffer->members;
        buffer->members = id;
        if (id < g->n_inputs && !(g->nodes[id].flags & NODE_DONATED))
            buffer->donated = false;
    }
}

Buffers buffers_begin(Arena *arena, const Graph *g) {
    Buffers b = {.arena = arena, .ctx = g->ctx, .g = g, .bounds = bounds_learn(arena, g)};
    if (g->kind == GRAPH_JOINT) {
        Sides sides = sides_analyse(arena, g, g->num_fwd_outputs);
        b.sides = NEW_COPY(arena, Sides, &sides, 1);
    }
    b.map = b.sides ? b.sides->storage : storage_analyse(arena, g);
    b.sites = sites_find(arena, g);
    b.needs = storage_needs(arena, &b.map, &b.sites);
    b.of = NEW_RAW(arena, SharedBuffer, b.map.count);
    b.place = NEW_COPY(arena, Layout, b.map.layout, g->count);
    b.target = NEW(arena, Layout *, g->count);
    b.next_member = NEW_RAW(arena, NodeId, g->count);
    b.done = NEW(arena, bool, g->count);
    add_storages(&b);
    hide_items_of_used_tuples(&b);

    NodeId output = g->count - 1, *wait = NULL;
    for (NodeId id = g->n_inputs; id < g->count; id++) {
        bool async = is_started_collective(&g->nodes[id]);
        if (async && !wait)
            wait = find_waits(arena, g);
        add_accesses(&b, id, !async ? id : wait[id] == NO_NODE ? output : wait[id]);
    }
    for (StorageId s = 0; s < b.map.count; s++)
        if (b.map.storages[s].kind != STORAGE_FRESH)
            add_access(&b, false,
                       (Access){output, output, b.map.storages[s].owner, NO_SLOT, .whole = true});
    return b;
}

void buffers_done(Buffers *b, NodeId id) {
    b->done[id] = true;
    const WriteSite *site = b->sites.of[id];
    for (uint32_t i = 0; site && site_keeps_storage(site) && i < site->writes.count; i++) {
        StorageId clone = site_storage(&b->map, site, i);
        NodeId from = b->g->nodes[id].inputs[site->writes.items[i].slot];
        if (clone != NO_STORAGE && b->of[clone].root == clone && b->map.of[from] != NO_STORAGE)
            b->of[clone].offset_moved = buffer_of(b, from)->offset_moved ||
                                        b->place[from].offset != b->map.layout[from].offset;
    }
}

const Access *cursor_next(Buffers *b, AccessCursor *c) {
    Access *all = b->accesses.items;
    uint32_t *link = c->previous == NO_ACCESS ? &c->list->first : &all[c->previous].next;
    while (*link != NO_ACCESS && b->done[all[*link].until])
        *link = all[*link].next;
    if (*link == NO_ACCESS) {
        c->list->last = c->previous;
        return NULL;
    }
    c->previous = *link;
    return &all[*link];
}

Layout buffers_target(Buffers *b, NodeId scatter, const Layout *base) {
    const Layout *own = &b->map.layout[b->g->nodes[scatter].inputs[0]];
    if (!layout_known(own) || !layout_known(base))
        return UNKNOWN_LAYOUT;
    if (!b->target[scatter]) {
        Layout target = layout_of_scattered(b->arena, b->g, scatter, own);
        b->target[scatter] = NEW_COPY(b->arena, Layout, &target, 1);
    }
    return layout_shifted(b->ctx, b->target[scatter], dim_sub(b->ctx, base->offset, own->offset));
}

bool buffers_same_place(const Buffers *b, NodeId tensor, NodeId other, const Layout *other_place) {
    return b->map.of[tensor] != NO_STORAGE && b->map.of[other] != NO_STORAGE &&
           buffer_of(b, tensor) == buffer_of(b, other) &&
           storage_read_alike(&b->map, tensor, other) &&
           layout_same(&b->place[tensor], other_place);
}

static void prepend(Buffers *b, AccessList *to, const AccessList *from) {
    if (from->first == NO_ACCESS)
        return;
    b->accesses.items[from->last].next = to->first;
    if (to->first == NO_ACCESS)
        to->last = from->last;
    to->first = from->first;
}

void buffers_merge(Buffers *b, const Reuse *t) {
    SharedBuffer *root = buffer_of(b, b->g->nodes[t->node].inputs[t->slot]);
    root->overwritten |= root->donated && t->may_use_donated && t->n_writes;
    if (t->result == NO_NODE)
        return;
    SharedBuffer *own = &b->of[b->map.of[t->result]];
    own->root = root->root;
    prepend(b, &root->reads, &own->reads);
    prepend(b, &root->writes, &own->writes);
    if (own->returned != NO_NODE)
        root->returned = own->returned;
}

void buffers_undo(Buffers *b, const Reuse *t) {
    if (t->result == NO_NODE)
        return;
    SharedBuffer *own = &b->of[b->map.of[t->result]];
    own->root = b->map.of[t->result];
    for (NodeId id = own->members; id != NO_NODE; id = b->next_member[id])
        b->place[id] = b->map.layout[id];
}

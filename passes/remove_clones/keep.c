#include "passes/remove_clones/keep.h"

enum { LOOK_AHEAD = 64 };

// By storage: the users that make a copy worth more than its values.
typedef struct Uses {
    NodeId writer;      // copies it in order to write it
    NodeId part_writer; // does so to a part of it
    NodeId kernel;      // is a writer that the program ran in place
    NodeId late;        // in a joint: is not the forward's
} Uses;

static void note_writes(const Buffers *b, Uses *uses, NodeId id, const WriteSite *site) {
    const Node *node = &b->g->nodes[id];
    for (uint32_t i = 0; i < site->writes.count; i++) {
        NodeId dest = node->inputs[site->writes.items[i].slot];
        StorageId s = b->map.of[dest];
        if (s == NO_STORAGE)
            continue;
        if (site_was_in_place(node, site))
            uses[s].kernel = id;
        if (site->kind == SITE_COPY || !site_copies(node, site))
            continue;
        uses[s].writer = id;
        if (type_bytes_hint(b->ctx, b->g->nodes[dest].type) <
            type_bytes_hint(b->ctx, b->g->nodes[b->map.storages[s].owner].type))
            uses[s].part_writer = id;
    }
}

static const Uses *find_uses(const Buffers *b) {
    const Graph *g = b->g;
    Uses *uses = NEW_RAW(b->arena, Uses, b->map.count);
    memset(uses, 0xFF, b->map.count * sizeof *uses);
    for (NodeId id = g->count - 1; id-- > g->n_inputs;) {
        const Node *node = &g->nodes[id];
        if (b->sites.of[id])
            note_writes(b, uses, id, b->sites.of[id]);
        if (!b->sides || side_of(b->sides, id) == SIDE_FORWARD)
            continue;
        for (uint32_t slot = 0; slot < node->n_inputs; slot++)
            if (b->map.of[node->inputs[slot]] != NO_STORAGE && node_reads(g, id, slot))
                uses[b->map.of[node->inputs[slot]]].late = id;
    }
    return uses;
}

KeepAnalysis keep_begin(Buffers *b) {
    return (KeepAnalysis){.b = b, .uses = find_uses(b), .hoister = {.b = b}};
}

static bool is_written_back(KeepAnalysis *k, NodeId tensor) {
    if (!k->profit.b)
        k->profit = profit_begin(k->b);
    return tensor != NO_NODE && k->b->map.of[tensor] != NO_STORAGE &&
           profit_is_written_back(&k->profit, k->b->map.of[tensor]);
}

// Whether the read is an op's copy of what it writes. Sets *result to where that comes out.
static bool copies_to_write(const Buffers *b, const Access *read, NodeId *result) {
    const WriteSite *site = read->slot == NO_SLOT ? NULL : b->sites.of[read->by];
    if (!site || !site_copies(&b->g->nodes[read->by], site))
        return false;
    for (uint32_t i = 0; i < site->writes.count; i++)
        if (site->writes.items[i].slot == read->slot) {
            *result = site->results[i];
            return true;
        }
    return false;
}

// The next write that `reinplace` could make in the source's buffer, as far as a glance tells.
static const Access *next_write(Buffers *b, NodeId id, NodeId source, NodeId *result) {
    SharedBuffer *root = buffer_of(b, source);
    if (b->map.storages[root->root].kind != STORAGE_FRESH && !root->donated &&
        root->writes.first == NO_ACCESS)
        return NULL;
    const Access *write = NULL;
    NodeId last_reader = id, found;
    AccessCursor cursor = cursor_begin(&root->reads);
    int budget = LOOK_AHEAD;
    for (const Access *read; budget-- > 0 && (read = cursor_next(b, &cursor));) {
        if (read->by == id || read->slot == NO_SLOT ||
            layout_disjoint(b->ctx, &b->place[read->tensor], &b->place[source]))
            continue;
        if (!copies_to_write(b, read, &found)) {
            last_reader = read->by > last_reader ? read->by : last_reader;
        } else if (!write || read->by < write->by) {
            write = read;
            *result = found;
        }
    }
    return write && last_reader < write->by ? write : NULL;
}

// A snapshot that is read after its source is written stands in for a copy by that write. Returns
// the write if that would be the larger one.
static NodeId find_costlier_write(KeepAnalysis *k, NodeId id, NodeId source) {
    Buffers *b = k->b;
    NodeId result = NO_NODE;
    const Access *write = next_write(b, id, source, &result);
    const SharedBuffer *own = &b->of[b->map.of[id]];
    if (!write || own->last_access < write->by)
        return NO_NODE;
    int64_t bytes = type_bytes_hint(b->ctx, b->g->nodes[write->tensor].type);
    NodeId owner = b->map.storages[b->map.of[write->tensor]].owner;
    if (type_bytes_hint(b->ctx, b->g->nodes[owner].type) <= storage_bytes(&b->map, b->map.of[id]) &&
        bytes >= storage_bytes(&b->map, b->map.of[id]) && !is_written_back(k, result))
        return NO_NODE;
    bool is_scatter = op_is_scatter(b->g->nodes[write->by].op);
    Layout part = b->place[write->tensor];
    part = is_scatter ? buffers_target(b, write->by, &part) : part;
    U32Vec readers = {0};
    for (uint32_t i = own->reads.first; i != NO_ACCESS; i = b->accesses.items[i].next) {
        const Access *read = &b->accesses.items[i];
        if (read->by >= write->by && !layout_disjoint(b->ctx, &b->place[read->tensor], &part))
            VEC_PUSH(b->arena, readers, read->by);
    }
    return readers.count && !hoist_plan(&k->hoister, write->by, &readers, bytes).count ? write->by
                                                                                       : NO_NODE;
}

// The write that makes `source` on its way back into an input, or NO_NODE.
static NodeId find_write_to_input(KeepAnalysis *k, NodeId source) {
    const Buffers *b = k->b;
    const Storage *storage = &b->map.storages[buffer_of(b, source)->root];
    const WriteSite *site = b->sites.of[storage->allocator];
    return site && site_copies(&b->g->nodes[storage->allocator], site) &&
                   is_written_back(k, storage->owner)
               ? storage->allocator
               : NO_NODE;
}

static const char *for_the_backward(const KeepAnalysis *k, NodeId id, NodeId source, bool narrows,
                                    NodeId *other) {
    const Buffers *b = k->b;
    const Uses *uses = &k->uses[b->map.of[id]];
    const SharedBuffer *root = buffer_of(b, source);
    if ((*other = uses->kernel) != NO_NODE &&
        (b->sides ? side_of(b->sides, source) != SIDE_BACKWARD &&
                        side_of(b->sides, *other) != SIDE_FORWARD
                  : root->donated && b->g->kind == GRAPH_BACKWARD))
        return "%s writes it, and a second backward would need %s as it was";
    if (!b->sides)
        return NULL;
    *other = id;
    if (policy_must_save(b->g->nodes[id].policy))
        return "the checkpoint policy saves %s, not %s";
    if (side_of(b->sides, id) == SIDE_BACKWARD || uses->late == NO_NODE)
        return NULL;
    if ((*other = b->sides->last_forward_write[b->map.of[source]]) != NO_NODE)
        return "%s overwrites %s before the backward reads the copy";
    *other = uses->late;
    if (narrows && b->map.storages[root->root].kind == STORAGE_FRESH)
        return "%s reads it in the backward, which would otherwise hold all the storage of %s";
    return NULL;
}

const char *keep_reason(KeepAnalysis *k, NodeId id, NodeId source, NodeId *other) {
    const Buffers *b = k->b;
    StorageId own = b->map.of[id];
    const Uses *uses = &k->uses[own];
    // Such a result has its first operand's storage around it, for as_strided to see.
    if ((b->of[own].padded || b->of[own].from_caller) && source != b->g->nodes[id].inputs[0] &&
        (*other = b->needs[own].by[NEED_ADDRESS]) != NO_NODE)
        return "%s addresses its storage, which is not laid out as that of %s";
    bool narrows = storage_bytes(&b->map, buffer_of(b, source)->root) > storage_bytes(&b->map, own);
    if ((*other = uses->part_writer) != NO_NODE || (narrows && (*other = uses->writer) != NO_NODE))
        return "%s is about to write it, and would otherwise copy more of %s";
    if ((*other = find_costlier_write(k, id, source)) != NO_NODE)
        return "it is read after %s, which would otherwise have to copy more to write %s";
    if (b->of[own].returned != NO_NODE && (*other = find_write_to_input(k, source)) != NO_NODE)
        return "it is returned, and %s could not write an input in place if %s were";
    return for_the_backward(k, id, source, narrows, other);
}

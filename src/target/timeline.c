// Turns the lifetimes of storages into bytes alive at each step.
#include "target/memory.h"

#include "ir/chunked.h"
#include "ir/module.h"
#include "ir/transfer.h"
#include "support/arith.h"
#include "target/bodies.h"
#include "target/lifetimes.h"

typedef struct HalfMemory {
    const Graph *g;
    StorageMap map;
    const Lifetime *lifetimes;
    uint32_t base;        // the step of its first node
    uint32_t *allocation; // by storage: its place in the list, or NO_ALLOCATION
} HalfMemory;

#define NO_ALLOCATION UINT32_MAX

// Many calls may share one body.
typedef struct BodyPeaks {
    Arena *arena;
    MemoryModel model;
    Map index; // by body
    VEC(int64_t) bytes;
} BodyPeaks;

typedef struct AllocationList {
    Arena *arena, *scratch;
    BodyPeaks *bodies;
    uint32_t n_steps;
    VEC(Allocation) list;
} AllocationList;

MemoryModel memory_model_read(const Options *options) {
    return text_is(option_text(options, "memory-model", NULL), "inductor") ? MEMORY_INDUCTOR
                                                                           : MEMORY_EAGER;
}

const char *memory_model_name(MemoryModel model) {
    return model == MEMORY_INDUCTOR ? "inductor" : "eager";
}

const char *memory_class_name(MemoryClass kind) {
    static const char *const names[MEMORY_CLASSES] = {"saved", "recomputed", "gradients", "outputs",
                                                      "temporaries"};
    return names[kind];
}

// By node: its last user, or itself.
static NodeId *last_users(Arena *arena, const Graph *g) {
    NodeId *last = NEW_RAW(arena, NodeId, g->count);
    for (NodeId n = 0; n < g->count; n++) {
        last[n] = n;
        for (uint32_t slot = 0; slot < g->nodes[n].n_inputs; slot++)
            last[g->nodes[n].inputs[slot]] = n;
    }
    return last;
}

Lifetime *eager_lifetimes(Arena *arena, const StorageMap *map) {
    const NodeId *last_user = last_users(arena, map->graph);
    Lifetime *lifetimes = NEW_RAW(arena, Lifetime, map->count);
    for (StorageId s = 0; s < map->count; s++) {
        const Storage *storage = &map->storages[s];
        NodeId first = storage->allocator == NO_NODE ? storage->owner : storage->allocator;
        // A tuple holds all of its results until the last has been taken out.
        NodeId last = storage->last_use > last_user[first] ? storage->last_use : last_user[first];
        lifetimes[s] = (Lifetime){first, last, true};
    }
    return lifetimes;
}

static Timeline timeline_of(Arena *arena, const Graph *first, const Graph *second,
                            BodyPeaks *bodies);

// The most that the node's bodies hold at once, with their results.
static int64_t peak_inside(BodyPeaks *bodies, const Graph *g, const Node *node) {
    int64_t peak = 0;
    for (uint32_t slot = 0; slot < node->n_inputs; slot++) {
        const Graph *body = g->nodes[node->inputs[slot]].detail->subgraph;
        if (!body)
            continue;
        if (map_get(&bodies->index, MAP_KEY(body)) == MAP_NONE) {
            int64_t bytes = timeline_of(bodies->arena, body, NULL, bodies).peak_bytes;
            map_put(bodies->arena, &bodies->index, MAP_KEY(body), bodies->bytes.count);
            VEC_PUSH(bodies->arena, bodies->bytes, bytes);
        }
        peak = max_i64(peak, bodies->bytes.items[map_get(&bodies->index, MAP_KEY(body))]);
    }
    return peak;
}

// On a GPU, attention's backward sums the query's gradient in float32. With grouped queries it also
// makes the keys' and values' gradients for each head of the query, and adds them up afterwards.
static int64_t attention_workspace(const Graph *g, const Node *node) {
    if (node->n_inputs < 3)
        return 0;
    const Type *query = g->nodes[node->inputs[1]].type, *key = g->nodes[node->inputs[2]].type;
    if (!type_is_tensor(query) || !type_is_tensor(key) || query->rank != 4 || key->rank != 4 ||
        !query->device || !text_starts(query->device, "cuda"))
        return 0;
    int64_t groups =
        dim_hint(g->ctx, query->sizes[1]) / max_i64(1, dim_hint(g->ctx, key->sizes[1]));
    return sat_add(sat_mul(4, dim_hint(g->ctx, type_numel(g->ctx, query))),
                   groups > 1 ? sat_mul(sat_mul(2, groups), type_bytes_hint(g->ctx, key)) : 0);
}

static int64_t *find_scratch(Arena *arena, const StorageMap *map, BodyPeaks *bodies) {
    const Graph *g = map->graph;
    int64_t *bytes = NEW(arena, int64_t, g->count);
    for (NodeId n = g->n_inputs; g->module->subgraphs.count && n < g->count; n++)
        if (node_runs_bodies(g, n))
            bytes[n] = op_is(g->nodes[n].op, CHUNKED_OP)
                           ? chunked_scratch(bodies->arena, g, n, bodies->model)
                           : peak_inside(bodies, g, &g->nodes[n]);
    // A body's results are the node's, except that a loop holds its own beside each round's.
    for (StorageId s = 0; g->module->subgraphs.count && s < map->count; s++) {
        NodeId n = map->storages[s].allocator;
        if (map->storages[s].kind == STORAGE_FRESH && n != NO_NODE && bytes[n] &&
            !node_is_loop(g, n))
            bytes[n] = max_i64(0, bytes[n] - max_i64(0, storage_bytes(map, s)));
    }
    for (NodeId n = g->n_inputs; bodies->model == MEMORY_INDUCTOR && n < g->count; n++)
        if (g->nodes[n].op->cost == COST_ATTENTION_BACKWARD &&
            text_starts(g->nodes[n].op->name, "aten._scaled_dot_product"))
            bytes[n] = attention_workspace(g, &g->nodes[n]);
    return bytes;
}

int64_t *scratch_bytes(Arena *arena, const StorageMap *map, MemoryModel model) {
    return find_scratch(arena, map, &(BodyPeaks){arena, model});
}

static HalfMemory add_half(AllocationList *b, StorageMap map, uint32_t base) {
    const Graph *g = map.graph;
    HalfMemory half = {.g = g, .map = map, .base = base};
    half.lifetimes = b->bodies->model == MEMORY_INDUCTOR ? inductor_lifetimes(b->scratch, &half.map)
                                                         : eager_lifetimes(b->scratch, &half.map);
    half.allocation = node_table(b->scratch, half.map.count);
    for (StorageId s = 0; s < half.map.count; s++) {
        const Storage *storage = &half.map.storages[s];
        if (storage->kind != STORAGE_FRESH || !half.lifetimes[s].exists)
            continue;
        int64_t bytes = storage_bytes(&half.map, s);
        const Node *owner = &g->nodes[storage->owner];
        bool on_host = node_calls(owner, OFFLOAD_OP) || node_calls(owner, OFFLOAD_WAIT_OP) ||
                       node_calls(owner, FETCH_OP);
        if (bytes <= 0 || on_host)
            continue;
        // A fetch has its memory from the start of the copy.
        bool fetched = node_calls(owner, FETCH_WAIT_OP) && owner->n_inputs;
        NodeId first = fetched ? owner->inputs[0] : half.lifetimes[s].first;
        half.allocation[s] = b->list.count;
        VEC_PUSH(b->arena, b->list,
                 (Allocation){g, storage->owner, MEMORY_TEMPORARY, bytes, base + first,
                              base + half.lifetimes[s].last});
    }
    const int64_t *scratch = find_scratch(b->scratch, &half.map, b->bodies);
    for (NodeId n = 0; n < g->count; n++)
        if (scratch[n])
            VEC_PUSH(b->arena, b->list,
                     (Allocation){g, n, MEMORY_TEMPORARY, scratch[n], base + n, base + n});
    return half;
}

static Allocation *allocation_of(AllocationList *b, const HalfMemory *half, NodeId node) {
    if (node == NO_NODE || half->map.of[node] == NO_STORAGE)
        return NULL;
    uint32_t index = half->allocation[half->map.of[node]];
    return index == NO_ALLOCATION ? NULL : &b->list.items[index];
}

// Outputs `from` to `to` - 1 stay to the end.
static void keep_outputs(AllocationList *b, const HalfMemory *half, uint32_t from, uint32_t to,
                         MemoryClass kind) {
    for (uint32_t i = from; i < to; i++) {
        Allocation *allocation = allocation_of(b, half, graph_output_node(half->g, i));
        if (allocation) {
            allocation->kind = kind;
            allocation->last_step = b->n_steps - 1;
        }
    }
}

// The backward's next input that a saved tensor could arrive in.
static NodeId next_saved_input(const Graph *backward, NodeId from) {
    for (NodeId n = from; n < backward->n_inputs; n++) {
        const Node *input = &backward->nodes[n];
        if (!type_is_scalar(input->type) &&
            (input->role == ROLE_SAVED || input->role == ROLE_PRIMAL))
            return n;
    }
    return backward->n_inputs;
}

// Extends each saved value to its last use in the backward, which is found by name or else by
// position. Returns their bytes.
static int64_t pass_saved(AllocationList *b, const HalfMemory *forward, const HalfMemory *backward,
                          uint32_t from) {
    NodeId *inputs = node_table(b->scratch, backward->g->ctx->strings.set.count); // by name
    for (NodeId n = 0; n < backward->g->n_inputs; n++)
        inputs[str_index(backward->g->nodes[n].name)] = n;
    int64_t total = 0;
    NodeId cursor = 0;
    for (uint32_t i = from; i < graph_n_outputs(forward->g); i++) {
        NodeId saved = graph_output_node(forward->g, i);
        if (saved == NO_NODE || type_is_scalar(forward->g->nodes[saved].type))
            continue;
        NodeId by_position = next_saved_input(backward->g, cursor);
        cursor = by_position + 1;
        Allocation *allocation = allocation_of(b, forward, saved);
        if (!allocation)
            continue;
        if (allocation->kind != MEMORY_SAVED)
            total = sat_add(total, allocation->bytes);
        allocation->kind = MEMORY_SAVED;
        NodeId input = inputs[str_index(forward->g->nodes[saved].name)];
        if (input == NO_NODE)
            input = by_position;
        if (input >= backward->g->n_inputs || backward->map.of[input] == NO_STORAGE)
            continue;
        uint32_t last = backward->base + backward->lifetimes[backward->map.of[input]].last;
        if (last > allocation->last_step)
            allocation->last_step = last;
    }
    return total;
}

static void mark_recomputed(AllocationList *b, const HalfMemory *forward,
                            const HalfMemory *backward) {
    bool *in_forward = NEW(b->scratch, bool, forward->g->ctx->strings.set.count); // by name
    for (NodeId n = 0; n < forward->g->count; n++)
        in_forward[str_index(forward->g->nodes[n].name)] = true;
    for (StorageId s = 0; s < backward->map.count; s++) {
        if (backward->allocation[s] == NO_ALLOCATION)
            continue;
        const Node *node = &backward->g->nodes[backward->map.storages[s].owner];
        Str name = node->detail->origin ? node->detail->origin : node->name;
        if (in_forward[str_index(name)])
            b->list.items[backward->allocation[s]].kind = MEMORY_RECOMPUTED;
    }
}

static uint32_t forward_outputs(const Graph *g) {
    uint32_t count = graph_n_outputs(g);
    return g->num_fwd_outputs < count ? g->num_fwd_outputs : count;
}

static int64_t add_pair(AllocationList *b, StorageMap first_storage, const Graph *second) {
    const Graph *first = first_storage.graph;
    HalfMemory forward = add_half(b, first_storage, 0);
    HalfMemory backward = add_half(b, storage_analyse(b->scratch, second), first->count);
    mark_recomputed(b, &forward, &backward);
    int64_t saved = pass_saved(b, &forward, &backward, forward_outputs(first));
    keep_outputs(b, &forward, 0, forward_outputs(first), MEMORY_OUTPUT);
    keep_outputs(b, &backward, 0, graph_n_outputs(second), MEMORY_GRADIENT);
    return saved;
}

static void add_single(AllocationList *b, StorageMap storage) {
    const Graph *g = storage.graph;
    HalfMemory half = add_half(b, storage, 0);
    uint32_t own = g->kind == GRAPH_PLAIN      ? graph_n_outputs(g)
                   : g->kind == GRAPH_BACKWARD ? 0
                                               : forward_outputs(g);
    keep_outputs(b, &half, own, graph_n_outputs(g),
                 g->kind == GRAPH_FORWARD ? MEMORY_SAVED : MEMORY_GRADIENT);
    keep_outputs(b, &half, 0, own, MEMORY_OUTPUT);
}

// Sums the allocations of one class, or of all for MEMORY_CLASSES.
int64_t *timeline_of_class(Arena *arena, const Timeline *t, MemoryClass kind) {
    __extension__ typedef __int128 Wide;
    int64_t *live = NEW_RAW(arena, int64_t, t->n_steps);
    Arena *scratch = arena_new(arena);
    // Two words a step, since the arena need not align to 16 bytes.
    int64_t *high = NEW(scratch, int64_t, (size_t)t->n_steps + 1);
    int64_t *low = NEW(scratch, int64_t, (size_t)t->n_steps + 1);
    for (uint32_t i = 0; i < t->n_allocations; i++) {
        const Allocation *a = &t->allocations[i];
        if (kind != MEMORY_CLASSES && a->kind != kind)
            continue;
        high[a->first_step] += a->bytes >> 32;
        low[a->first_step] += a->bytes & UINT32_MAX;
        high[a->last_step + 1] -= a->bytes >> 32;
        low[a->last_step + 1] -= a->bytes & UINT32_MAX;
    }
    Wide sum = 0;
    for (uint32_t step = 0; step < t->n_steps; step++) {
        sum += (Wide)high[step] * ((int64_t)1 << 32) + low[step];
        live[step] = sum > INT64_MAX ? INT64_MAX : (int64_t)sum;
    }
    arena_free(scratch);
    return live;
}

static Timeline timeline_of(Arena *arena, const Graph *first, const Graph *second,
                            BodyPeaks *bodies) {
    AllocationList b = {arena, arena_new(arena), bodies,
                        first->count + (second ? second->count : 0)};
    Timeline t = {first, second, storage_analyse(arena, first), b.n_steps};
    if (second)
        t.saved_bytes = add_pair(&b, t.first_storage, second);
    else
        add_single(&b, t.first_storage);
    arena_free(b.scratch);
    t.allocations = b.list.items;
    t.n_allocations = b.list.count;
    t.live = timeline_of_class(arena, &t, MEMORY_CLASSES);
    for (uint32_t step = 0; step < t.n_steps; step++)
        if (t.live[step] > t.peak_bytes) {
            t.peak_bytes = t.live[step];
            t.peak_step = step;
        }
    for (uint32_t i = 0; i < t.n_allocations; i++) {
        const Allocation *a = &t.allocations[i];
        if (allocation_is_alive(a, t.peak_step))
            t.at_peak[a->kind] = sat_add(t.at_peak[a->kind], a->bytes);
    }
    return t;
}

Timeline memory_timeline(Arena *arena, const Graph *first, const Graph *second, MemoryModel model) {
    return timeline_of(arena, first, second, &(BodyPeaks){arena, model});
}

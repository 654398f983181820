// Lifetimes under Inductor. Loops of one shape that share data become one kernel. A value that only
// its own kernel reads never reaches memory, and a result may overwrite a buffer that dies there.
#include "target/fusion.h"
#include "target/lifetimes.h"

// Inductor's limits, in loops.
enum { LARGEST_KERNEL = 64, FURTHEST_SIBLING = 64 };

// A set of loops, kept at the one that stands for it.
typedef struct Fused {
    uint32_t parent, size, first_loop;
    NodeId time;
    int64_t points, results; // results differs from points once it has a reduction
    bool external;
    bool consumed; // another kernel reads a result of it
} Fused;

typedef struct Fuser {
    const StorageMap *map;
    Loops loops;
    Fused *kernels;        // by loop
    uint32_t *last_reader; // by storage: a loop, or NO_LOOP
} Fuser;

static Fused *kernel_of(const Fuser *f, uint32_t loop) {
    Fused *kernels = f->kernels;
    while (kernels[loop].parent != loop)
        loop = kernels[loop].parent = kernels[kernels[loop].parent].parent;
    return &kernels[loop];
}

static uint32_t loop_of(const Fuser *f, StorageId s) {
    const Storage *storage = &f->map->storages[s];
    bool fresh = storage->kind == STORAGE_FRESH && storage->allocator != NO_NODE;
    return fresh ? f->loops.of_node[storage->allocator] : NO_LOOP;
}

static StorageId read_of(const Fuser *f, const Loop *loop, uint32_t i) {
    return f->loops.reads.items[loop->first_read + i];
}

static bool shapes_match(const Fused *a, const Fused *b) {
    if (a->external || b->external || a->size + b->size > LARGEST_KERNEL)
        return false;
    bool a_reduces = a->points != a->results, b_reduces = b->points != b->results;
    if (a_reduces && b_reduces)
        return a->points == b->points && a->results == b->results;
    return a->points == b->points || (a_reduces && a->results == b->points);
}

// `later` joins `earlier`, and the whole runs at `time`.
static void merge(Fused *earlier, Fused *later, NodeId time) {
    if (later->points != later->results) {
        earlier->points = later->points;
        earlier->results = later->results;
    }
    earlier->size += later->size;
    if (later->first_loop < earlier->first_loop)
        earlier->first_loop = later->first_loop;
    earlier->time = time;
    later->parent = earlier->parent;
}

// When the last of the loop's inputs is made.
static NodeId ready_time(const Fuser *f, uint32_t index) {
    const Loop *loop = &f->loops.list.items[index];
    NodeId ready = 0;
    for (uint32_t i = 0; i < loop->n_reads; i++) {
        StorageId s = read_of(f, loop, i);
        uint32_t producer_loop = loop_of(f, s);
        if (f->map->storages[s].first_write != NO_NODE)
            return loop->node;
        if (producer_loop < index && kernel_of(f, producer_loop)->time > ready)
            ready = kernel_of(f, producer_loop)->time;
    }
    return ready;
}

// Moves the loop up into the kernel with which it shares the largest buffer, if its inputs allow.
static void join_earlier(Fuser *f, uint32_t index) {
    const Loop *loop = &f->loops.list.items[index];
    Fused *own = &f->kernels[index], *best = NULL;
    NodeId ready = ready_time(f, index);
    int64_t most_shared = 0;
    for (uint32_t i = 0; i < loop->n_reads; i++) {
        StorageId s = read_of(f, loop, i);
        int64_t bytes = storage_bytes(f->map, s);
        const uint32_t sharers[] = {loop_of(f, s), f->last_reader[s]};
        for (int k = 0; k < 2 && bytes > most_shared; k++) {
            Fused *other = sharers[k] < index ? kernel_of(f, sharers[k]) : NULL;
            if (!other || other->time < ready || !shapes_match(other, own) ||
                (k == 1 && index - other->first_loop > FURTHEST_SIBLING))
                continue;
            best = other;
            most_shared = bytes;
        }
    }
    if (best)
        merge(best, own, best->time);
}

// Moves down to the loop's kernel those of its producers that nothing else has read yet.
static void absorb_producers(Fuser *f, uint32_t index) {
    const Loop *loop = &f->loops.list.items[index];
    for (uint32_t i = 0; i < loop->n_reads; i++) {
        uint32_t producer_loop = loop_of(f, read_of(f, loop, i));
        if (producer_loop >= index)
            continue;
        Fused *producer = kernel_of(f, producer_loop), *own = kernel_of(f, index);
        if (producer == own)
            continue;
        if (!producer->consumed && shapes_match(producer, own)) {
            producer->consumed = own->consumed;
            merge(producer, own, own->time);
        } else {
            producer->consumed = true;
        }
    }
}

static void fuse(Fuser *f) {
    for (uint32_t index = 0; index < f->loops.list.count; index++) {
        const Loop *loop = &f->loops.list.items[index];
        f->kernels[index] = (Fused){index,
                                    1,
                                    index,
                                    loop->node,
                                    loop->points,
                                    loop->results,
                                    loop->lowering == LOWERING_EXTERNAL};
        join_earlier(f, index);
        absorb_producers(f, index);
        for (uint32_t i = 0; i < loop->n_reads; i++)
            f->last_reader[read_of(f, loop, i)] = index;
    }
}

static Lifetime *kernel_lifetimes(Arena *arena, const Fuser *f) {
    Lifetime *lifetimes = NEW(arena, Lifetime, f->map->count);
    for (StorageId s = 0; s < f->map->count; s++) {
        uint32_t producer_loop = loop_of(f, s);
        if (producer_loop != NO_LOOP) {
            const Fused *kernel = kernel_of(f, producer_loop);
            lifetimes[s] = (Lifetime){kernel->time, kernel->time, kernel->external};
        }
    }
    for (uint32_t index = 0; index < f->loops.list.count; index++) {
        const Loop *loop = &f->loops.list.items[index];
        NodeId time = kernel_of(f, index)->time;
        for (uint32_t i = 0; i < loop->n_reads; i++) {
            Lifetime *lifetime = &lifetimes[read_of(f, loop, i)];
            lifetime->exists |= time != lifetime->first;
            if (time > lifetime->last)
                lifetime->last = time;
        }
    }
    return lifetimes;
}

static bool writes_in_place(const Node *node, InductorLowering lowering) {
    return lowering == LOWERING_POINTWISE || op_clones_to_write(node->op) ||
           op_has(node->op, OP_WRITES_PART) || op_is_scatter(node->op);
}

// Whether `made` can take the place of `old`: a buffer of its own kind that is Inductor's to reuse.
static bool can_overwrite(const Fuser *f, StorageId old, StorageId made) {
    const Storage *from = &f->map->storages[old], *to = &f->map->storages[made];
    const Graph *g = f->map->graph;
    const Node *owner = &g->nodes[from->owner];
    bool ours = from->kind == STORAGE_FRESH
                    ? from->owner == from->allocator
                    : g->kind == GRAPH_BACKWARD && owner->role == ROLE_SAVED;
    return ours && dim_same(from->bytes, to->bytes) &&
           owner->type->dtype == g->nodes[to->owner].type->dtype;
}

static void reuse_in_place(const Fuser *f, Lifetime *lifetimes) {
    for (StorageId made = 0; made < f->map->count; made++) {
        uint32_t producer_loop = loop_of(f, made);
        if (producer_loop == NO_LOOP || !lifetimes[made].exists)
            continue;
        const Loop *loop = &f->loops.list.items[producer_loop];
        if (!writes_in_place(&f->map->graph->nodes[loop->node], loop->lowering))
            continue;
        for (uint32_t i = 0; i < loop->n_reads; i++) {
            StorageId old = read_of(f, loop, i);
            Lifetime *lifetime = &lifetimes[old];
            if (lifetime->last == lifetimes[made].first && lifetime->first < lifetime->last &&
                f->last_reader[old] == producer_loop && can_overwrite(f, old, made)) {
                lifetime->last--;
                break;
            }
        }
    }
}

Lifetime *inductor_lifetimes(Arena *arena, const StorageMap *map) {
    Arena *scratch = arena_new(arena);
    Fuser f = {map, loops_find(scratch, map), .last_reader = node_table(scratch, map->count)};
    f.kernels = NEW_RAW(scratch, Fused, f.loops.list.count);
    fuse(&f);
    Lifetime *lifetimes = kernel_lifetimes(arena, &f);
    reuse_in_place(&f, lifetimes);
    arena_free(scratch);
    return lifetimes;
}

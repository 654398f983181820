// Chooses the saved tensors to offload, the earliest first, and places their copies by the clock of
// the library calls, behind which a copy can hide. The link carries one copy at a time.
//
//     forward:   h = mm(x, w)                  backward:  back = fetch(h_host)
//                out = offload(h)                         g = mm(...)
//                y = mm(h, v)                             h = fetch_wait(back, h_host)
//                h_host = offload_wait(out, h)            dv = mm(h.t(), g)
//
// A fetch is placed as a copy out is, with time running backward from the tensor's first use. It
// leaves alone inputs, outputs, and tensors that share their memory or do not fill it.
#include "passes/partition/offload.h"

#include "ir/rewrite.h"
#include "ir/transfer.h"
#include "support/arith.h"

#include <math.h>
#include <stdlib.h>

enum {
    SMALLEST = 1 << 20, // bytes; for less, starting a copy costs more than it frees
    MOST_PENDING = 2, // copies that are started and not done; the device waits rather than add one
};
#define DEFAULT_BANDWIDTH 48000000000
#define INTERFERENCE 0.01 // the share of a hidden copy's time that other kernels lose

typedef struct HostCopy {
    NodeId saved, input; // the tensor in the forward and in the backward
    NodeId node;         // in the joint
    int64_t bytes;
    bool asked; // by --offload
    // Each op goes just before this node of its half.
    NodeId offload, offload_wait, fetch, fetch_wait;
} HostCopy;

typedef VEC(HostCopy) HostCopies;

// The library calls of a half, in the order of time or against it, then the half's far end.
typedef struct CallClock {
    U32Vec nodes;
    VEC(double) begins;        // by call
    double stalled;            // the time spent waiting so far
    double ends[MOST_PENDING]; // of the latest copies, the latest first
} CallClock;

bool offloading_allowed(const Options *options) {
    return option_int(options, "max-offload", 0) > 0 &&
           option_int(options, "link-bandwidth", DEFAULT_BANDWIDTH) > 0;
}

static CallClock clock_of(Arena *arena, const Graph *g, const CostModel *costs, bool reversed) {
    CallClock clock = {0};
    double now = 0;
    for (NodeId i = g->n_inputs; i + 1 < g->count; i++) {
        NodeId n = reversed ? g->count - 2 - (i - g->n_inputs) : i;
        if (!cost_flops(costs, g, n))
            continue;
        VEC_PUSH(arena, clock.nodes, n);
        VEC_PUSH(arena, clock.begins, now);
        now += cost_seconds(costs, g, n);
    }
    VEC_PUSH(arena, clock.nodes, reversed ? g->n_inputs : g->count - 1);
    VEC_PUSH(arena, clock.begins, now);
    return clock;
}

// Runs a copy that can begin with call `first`. Returns the first call that begins once it is done;
// or, if the device would have to wait for it and may not, UINT32_MAX.
static uint32_t clock_copy(CallClock *clock, uint32_t first, double seconds, bool may_stall) {
    uint32_t last = clock->nodes.count - 1, done = first;
    double now = clock->begins.items[first] + clock->stalled;
    double stall = fmax(0, clock->ends[MOST_PENDING - 1] - now);
    double end = fmax(now, clock->ends[0]) + seconds;
    while (done < last && clock->begins.items[done] + clock->stalled + stall < end)
        done++;
    stall += fmax(0, end - (clock->begins.items[done] + clock->stalled + stall));
    if (stall > 0 && !may_stall)
        return UINT32_MAX;
    clock->stalled += stall;
    memmove(clock->ends + 1, clock->ends, (MOST_PENDING - 1) * sizeof *clock->ends);
    clock->ends[0] = end;
    return done;
}

static bool is_asked(const Problem *p, const Map *names, NodeId id) {
    const char *name;
    for (uint32_t at = 0; (name = option_next(&p->joint->ctx->options, "offload", &at));) {
        NodeId named = map_get(names, MAP_KEY(intern(p->joint->ctx, name)));
        if (named != MAP_NONE && p->of[named].storage == p->of[id].storage)
            return true;
    }
    return false;
}

static bool can_offload(const Problem *p, NodeId id, const Node *input) {
    const StorageMap *map = &p->sides.storage;
    // An input is donated if its memory is its own, and has a storage number if it shares it.
    return (input->flags & (NODE_DONATED | NODE_UNCHECKED)) == NODE_DONATED &&
           !input->detail->storage && type_is_tensor(input->type) && input->type->device &&
           !input->type->special && map->storages[p->of[id].storage].first_write == NO_NODE &&
           layout_is_dense(p->joint->ctx, &map->layout[id]) && p->of[id].bytes > 0 &&
           type_bytes_hint(p->joint->ctx, input->type) == p->of[id].bytes;
}

// In the order that the forward makes them.
static HostCopies find_candidates(Arena *arena, const Problem *p, const Plan *plan,
                                  const Graph *forward, const Graph *backward) {
    Map in_joint = graph_names(arena, p->joint), in_backward = graph_names(arena, backward);
    Users users = graph_users(arena, backward);
    HostCopies found = {0};
    for (NodeId n = forward->n_inputs; n + 1 < forward->count; n++) {
        Str name = forward->nodes[n].name;
        NodeId id = map_get(&in_joint, MAP_KEY(name)), input = map_get(&in_backward, MAP_KEY(name));
        if (id == MAP_NONE || input >= backward->n_inputs ||
            users.start[input] == users.start[input + 1] ||
            !can_offload(p, id, &backward->nodes[input]))
            continue;
        HostCopy copy = {n,
                         input,
                         id,
                         p->of[id].bytes,
                         is_asked(p, &in_joint, id),
                         .fetch_wait = users.list[users.start[input]]};
        if (copy.asked || (plan->offload != OFFLOAD_NONE && copy.bytes >= SMALLEST &&
                           !text_is(forward->nodes[n].type->device, "cpu")))
            VEC_PUSH(arena, found, copy);
    }
    return found;
}

// PyTorch's allocator of pinned memory rounds up to a power of two.
static int64_t pinned_bytes(int64_t bytes) {
    int64_t size = 1;
    while (size < bytes && size < INT64_MAX / 2)
        size *= 2;
    return size;
}

// Keeps the candidates that there is room and time for. Those that were asked for have room first.
static double place_offloads(CallClock clock, HostCopies *copies, const Options *options,
                             bool may_stall, double bandwidth) {
    int64_t room = option_int(options, "max-offload", 0);
    for (uint32_t i = 0; i < copies->count; i++) {
        HostCopy *copy = &copies->items[i];
        copy->asked &= pinned_bytes(copy->bytes) <= room;
        room -= copy->asked ? pinned_bytes(copy->bytes) : 0;
    }
    uint32_t kept = 0, first = 0;
    for (uint32_t i = 0; i < copies->count; i++) {
        HostCopy copy = copies->items[i];
        while (clock.nodes.items[first] <= copy.saved)
            first++;
        if (!copy.asked && pinned_bytes(copy.bytes) > room)
            continue;
        uint32_t done =
            clock_copy(&clock, first, (double)copy.bytes / bandwidth, may_stall || copy.asked);
        if (done == UINT32_MAX)
            continue;
        room -= copy.asked ? 0 : pinned_bytes(copy.bytes);
        copy.offload = clock.nodes.items[first];
        copy.offload_wait = clock.nodes.items[done];
        // The device waits for an earlier copy rather than have too many pending.
        if (kept >= MOST_PENDING && copies->items[kept - MOST_PENDING].offload_wait > copy.offload)
            copies->items[kept - MOST_PENDING].offload_wait = copy.offload;
        copies->items[kept++] = copy;
    }
    copies->count = kept;
    return clock.stalled;
}

static int last_used_first(const void *left, const void *right) {
    const HostCopy *a = left, *b = right;
    int order = compare_node_ids(&b->fetch_wait, &a->fetch_wait);
    return order ? order : compare_node_ids(&a->saved, &b->saved);
}

static double place_fetches(CallClock clock, HostCopies *copies, double bandwidth) {
    qsort(copies->items, copies->count, sizeof(HostCopy), last_used_first);
    for (uint32_t i = 0, first = 0; i < copies->count; i++) {
        HostCopy *copy = &copies->items[i];
        while (first + 1 < clock.nodes.count && clock.nodes.items[first] >= copy->fetch_wait)
            first++;
        uint32_t done = clock_copy(&clock, first, (double)copy->bytes / bandwidth, true);
        copy->fetch = done > first ? clock.nodes.items[done - 1] : copy->fetch_wait;
        if (i >= MOST_PENDING && copies->items[i - MOST_PENDING].fetch < copy->fetch_wait)
            copies->items[i - MOST_PENDING].fetch = copy->fetch_wait;
    }
    return clock.stalled;
}

static NodeId add_transfer(Rewriter *r, const Node *tensor, const char *op, const char *suffix,
                           const Type *type, Value args) {
    Context *ctx = r->to->ctx;
    Node node = {.name = fresh_name(ctx, arena_printf(r->to->arena, "%s_%s", tensor->name, suffix)),
                 .op = op_get(ctx, op),
                 .type = type,
                 .source = tensor->source,
                 .module = tensor->module};
    return graph_add(r->to, &node, args, EMPTY_DICT);
}

// What the first op of a pair returns. It stands for the copy, and holds no data.
static const Type *handle_type(Context *ctx) {
    Dim one = 1;
    return type_tensor(ctx, dtype_named("uint8"), 1, &one, &one, 0, intern(ctx, "cpu"));
}

// By node: the first copy whose field at `offset` is that node. `next` links the others.
static uint32_t *copies_at(Arena *arena, const HostCopies *copies, uint32_t count, size_t offset,
                           uint32_t **next) {
    uint32_t *first = node_table(arena, count);
    *next = NEW(arena, uint32_t, copies->count);
    for (uint32_t i = copies->count; i-- > 0;) {
        NodeId n;
        memcpy(&n, (const char *)&copies->items[i] + offset, sizeof n);
        (*next)[i] = first[n];
        first[n] = i;
    }
    return first;
}

// Sets `hosts`, by copy, to its tensor in host memory.
static Graph *build_forward(Arena *arena, const Graph *g, const HostCopies *copies, Node *hosts) {
    Rewriter r = rewrite_begin(arena, g);
    uint32_t *next_start, *next_wait;
    const uint32_t *starts =
        copies_at(arena, copies, g->count, offsetof(HostCopy, offload), &next_start);
    const uint32_t *waits =
        copies_at(arena, copies, g->count, offsetof(HostCopy, offload_wait), &next_wait);
    NodeId *handles = NEW(arena, NodeId, copies->count),
           *results = NEW(arena, NodeId, copies->count);
    for (NodeId n = 0; n < g->count; n++) {
        for (uint32_t i = starts[n]; i != NO_NODE; i = next_start[i]) {
            NodeId saved = copies->items[i].saved;
            handles[i] = add_transfer(&r, &g->nodes[saved], OFFLOAD_OP, "offload",
                                      handle_type(g->ctx), LIST_OF(NODE_VALUE(r.map[saved])));
        }
        for (uint32_t i = waits[n]; i != NO_NODE; i = next_wait[i]) {
            NodeId saved = copies->items[i].saved;
            Type type = *g->nodes[saved].type;
            type.device = intern(g->ctx, "cpu");
            results[i] = add_transfer(&r, &g->nodes[saved], OFFLOAD_WAIT_OP, "host",
                                      type_intern(g->ctx, &type),
                                      LIST_OF(NODE_VALUE(handles[i]), NODE_VALUE(r.map[saved])));
            hosts[i] = r.to->nodes[results[i]];
        }
        for (uint32_t i = 0; n + 1 == g->count && i < copies->count; i++)
            r.map[copies->items[i].saved] = results[i];
        rewrite_copy(&r, n);
    }
    return r.to;
}

static Graph *build_backward(Arena *arena, const Graph *g, const HostCopies *copies,
                             const Node *hosts) {
    Rewriter r = rewrite_begin(arena, g);
    uint32_t *next_start, *next_wait;
    const uint32_t *starts =
        copies_at(arena, copies, g->count, offsetof(HostCopy, fetch), &next_start);
    const uint32_t *waits =
        copies_at(arena, copies, g->count, offsetof(HostCopy, fetch_wait), &next_wait);
    NodeId *handles = NEW(arena, NodeId, copies->count);
    for (NodeId n = 0; n < g->count; n++) {
        // In the reverse of the copies' order, which is that of their use.
        U32Vec starting = {0};
        for (uint32_t i = starts[n]; i != NO_NODE; i = next_start[i])
            VEC_PUSH(arena, starting, i);
        while (starting.count) {
            uint32_t i = VEC_POP(starting);
            const Node *input = &g->nodes[copies->items[i].input];
            Value device = {.kind = VALUE_DEVICE, .text = input->type->device};
            handles[i] = add_transfer(&r, input, FETCH_OP, "fetch", handle_type(g->ctx),
                                      LIST_OF(NODE_VALUE(copies->items[i].input), device));
        }
        for (uint32_t i = waits[n]; i != NO_NODE; i = next_wait[i]) {
            NodeId input = copies->items[i].input;
            Value device = {.kind = VALUE_DEVICE, .text = g->nodes[input].type->device};
            r.map[input] =
                add_transfer(&r, &g->nodes[input], FETCH_WAIT_OP, "fetched", g->nodes[input].type,
                             LIST_OF(NODE_VALUE(handles[i]), NODE_VALUE(input), device));
        }
        rewrite_copy(&r, n);
    }
    for (uint32_t i = 0; i < copies->count; i++) {
        Node *input = &r.to->nodes[copies->items[i].input];
        input->name = hosts[i].name;
        input->type = hosts[i].type;
        input->flags &= ~NODE_DONATED;
    }
    return r.to;
}

static void declare_ops(Context *ctx) {
    static const char *const schemas[] = {
        "graphopt::offload(Tensor source) -> Tensor",
        "graphopt::offload_wait(Tensor handle, Tensor source) -> Tensor",
        "graphopt::fetch(Tensor source, Device device) -> Tensor",
        "graphopt::fetch_wait(Tensor handle, Tensor source, Device device) -> Tensor",
    };
    for (size_t i = 0; !op_get(ctx, FETCH_WAIT_OP)->schema && i < COUNT_OF(schemas); i++)
        op_declare(ctx, schemas[i], 0);
}

Offloaded offload_halves(const Problem *p, const Plan *plan, const CostModel *costs,
                         Graph **forward, Graph **backward, bool remarks) {
    Context *ctx = p->joint->ctx;
    Offloaded total = {0};
    if (!offloading_allowed(&ctx->options))
        return total;
    Arena *arena = arena_new(ctx->arena);
    double bandwidth = (double)option_int(&ctx->options, "link-bandwidth", DEFAULT_BANDWIDTH);
    HostCopies copies = find_candidates(arena, p, plan, *forward, *backward);
    total.seconds = place_offloads(clock_of(arena, *forward, costs, false), &copies, &ctx->options,
                                   plan->offload == OFFLOAD_ALL, bandwidth);
    if (copies.count) {
        total.seconds += place_fetches(clock_of(arena, *backward, costs, true), &copies, bandwidth);
        declare_ops(ctx);
        Node *hosts = NEW(arena, Node, copies.count);
        Graph *halves[] = {*forward, *backward};
        *forward = build_forward(arena, halves[0], &copies, hosts);
        *backward = build_backward(arena, halves[1], &copies, hosts);
        graph_free(halves[0]);
        graph_free(halves[1]);
    }
    for (uint32_t i = 0; i < copies.count; i++) {
        const HostCopy *copy = &copies.items[i];
        total.bytes = sat_add(total.bytes, copy->bytes);
        total.seconds += INTERFERENCE * 2 * (double)copy->bytes / bandwidth;
        if (remarks)
            remark(p->joint, copy->node, VERDICT_MOVED, copy->bytes, NO_NODE,
                   copy->asked ? "it waits in host memory, as asked"
                               : "it waits in host memory, which costs less than recomputing");
    }
    arena_free(arena);
    return total;
}

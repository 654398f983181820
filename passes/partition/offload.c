// Chooses the saved tensors to offload, the earliest first, and places their copies by the clock of
// the library calls, behind which a copy can hide. The link carries one copy at a time.
//
//     forward:   h = mm(x, w)                  backward:  back = fetch(h_host)
//                out = offload(h)                         g = mm(...)
//                y = mm(h, v)                             h = fetch_wait(back, h_host)
//                h_host = offload_wait(out, h)            dv = mm(h.t(), g)
//
// A tensor stays on the device while it is copied. Where that would raise the peak, the device
// waits for the copy instead. A fetch is placed as a copy out is, with time running backward from
// the tensor's first use. It leaves alone outputs, inputs that were not asked for, and tensors that
// share their memory or do not fill it.
#include "passes/partition/offload.h"

#include "ir/rewrite.h"
#include "ir/transfer.h"
#include "support/arith.h"
#include "target/memory.h"

#include <math.h>
#include <stdlib.h>

#define DEFAULT_BANDWIDTH 48000000000
#define INTERFERENCE 0.01 // the share of a hidden copy's time that other kernels lose

typedef struct HostCopy {
    NodeId saved, input; // the tensor in the forward and in the backward
    NodeId node;         // in the joint
    NodeId last_use;     // in the forward, before the copy starts or after
    int64_t bytes;
    bool asked;    // by --offload or a checkpoint policy
    bool is_given; // it is an input of the graph, and so the timeline does not count it
    // Each op goes just before this node of its half.
    NodeId offload, offload_wait, fetch, fetch_wait;
} HostCopy;

typedef VEC(HostCopy) HostCopies;

double link_bandwidth(const Options *options) {
    return (double)option_int(options, "link-bandwidth", DEFAULT_BANDWIDTH);
}

double offload_seconds(const Options *options, int64_t bytes) {
    return INTERFERENCE * 2 * (double)bytes / link_bandwidth(options);
}

bool offloading_allowed(const Options *options) {
    return option_int(options, "max-offload", 0) > 0 && link_bandwidth(options) > 0;
}

// Under Inductor, what a program asks for needs no option: the bridge caps pinned memory itself.
static int64_t host_room(const Options *options) {
    int64_t usual = option_flag(options, "for-inductor", false) ? INT64_MAX : 0;
    return link_bandwidth(options) > 0 ? option_int(options, "max-offload", usual) : 0;
}

// By storage: whether it is to be offloaded if it is saved. NULL if none is.
static const bool *find_asked(Arena *arena, const Problem *p) {
    const Graph *g = p->joint;
    U32Vec nodes = {0};
    for (NodeId n = 0; n < g->count; n++)
        if (g->nodes[n].policy == POLICY_MUST_CPU_OFFLOAD ||
            g->nodes[n].policy == POLICY_PREFER_CPU_OFFLOAD)
            VEC_PUSH(arena, nodes, n);
    if (option_given(&g->ctx->options, "offload")) {
        Map names = graph_names(arena, g);
        const char *name;
        for (uint32_t at = 0; (name = option_next(&g->ctx->options, "offload", &at));)
            VEC_PUSH(arena, nodes, map_get(&names, MAP_KEY(intern(g->ctx, name))));
    }
    bool *asked = nodes.count ? NEW(arena, bool, p->sides.storage.count) : NULL;
    for (uint32_t i = 0; i < nodes.count; i++)
        if (nodes.items[i] != MAP_NONE && p->of[nodes.items[i]].storage != NO_STORAGE)
            asked[p->of[nodes.items[i]].storage] = true;
    return asked;
}

static bool can_offload(const Problem *p, NodeId id) {
    const StorageMap *map = &p->sides.storage;
    const Type *type = p->joint->nodes[id].type;
    if (p->of[id].storage == NO_STORAGE || !type_is_tensor(type) || !type->device || type->special)
        return false;
    const Storage *storage = &map->storages[p->of[id].storage];
    const Node *owner = &p->joint->nodes[storage->owner];
    bool is_own =
        storage->owner < p->joint->n_inputs
            ? !(owner->flags & (NODE_STATIC | NODE_OVERWRITTEN)) && !owner->detail->storage
            : storage->kind == STORAGE_FRESH;
    int64_t bytes = storage_bytes(map, p->of[id].storage);
    return is_own && !storage->returned && !storage->uncertain && storage->first_write == NO_NODE &&
           bytes > 0 && layout_is_dense(p->joint->ctx, &map->layout[id]) &&
           type_bytes_hint(p->joint->ctx, type) == bytes;
}

bool worth_offloading(const Problem *p, NodeId id) {
    const Type *type = p->joint->nodes[id].type;
    // For less than a mebibyte, starting a copy costs more than it frees.
    return can_offload(p, id) && type_bytes_hint(p->joint->ctx, type) >= 1 << 20 &&
           !text_is(type->device, "cpu") &&
           p->sides.storage.storages[p->of[id].storage].kind == STORAGE_FRESH;
}

// By storage: the first of its tensors that may be copied. A copy follows only the current stream,
// so not a collective that has not been waited for, nor the kernels of another stream.
static NodeId *first_settled(Arena *arena, const Problem *p) {
    NodeId *first = NEW(arena, NodeId, p->sides.storage.count);
    for (NodeId n = 0; n < p->joint->count; n++) {
        const Node *node = &p->joint->nodes[n];
        bool is_aside = node->detail->extra && strstr(node->detail->extra, "\"stream\"");
        bool waits = op_has(node->op, OP_COLLECTIVE) && text_starts(node->op->brief, "wait");
        for (uint32_t slot = 0; (is_aside || waits) && slot <= node->n_inputs; slot++) {
            StorageId s = p->of[slot < node->n_inputs ? node->inputs[slot] : n].storage;
            if (s != NO_STORAGE && first[s] != NO_NODE)
                first[s] = is_aside ? NO_NODE : n;
        }
    }
    return first;
}

// In the order that the forward makes them.
static HostCopies find_candidates(Arena *arena, const Problem *p, const Plan *plan,
                                  const bool *asked, const Graph *forward, const Graph *backward) {
    Map in_joint = graph_names(arena, p->joint), in_backward = graph_names(arena, backward);
    Users users = graph_users(arena, backward);
    const NodeId *settled = first_settled(arena, p);
    HostCopies found = {0};
    for (NodeId n = 0; n + 1 < forward->count; n++) {
        Str name = forward->nodes[n].name;
        NodeId id = map_get(&in_joint, MAP_KEY(name)), input = map_get(&in_backward, MAP_KEY(name));
        // An input of the backward has a storage number if it shares its memory.
        if (id == MAP_NONE || input >= backward->n_inputs ||
            users.start[input] == users.start[input + 1] || !can_offload(p, id) ||
            id < settled[p->of[id].storage] || (backward->nodes[input].flags & NODE_UNCHECKED) ||
            backward->nodes[input].detail->storage)
            continue;
        StorageId s = p->of[id].storage;
        HostCopy copy = {n,
                         input,
                         id,
                         .bytes = storage_bytes(&p->sides.storage, s),
                         .asked = asked && asked[s],
                         .is_given = p->sides.storage.storages[s].kind != STORAGE_FRESH,
                         .fetch_wait = users.list[users.start[input]]};
        if (copy.asked || (plan->offload != OFFLOAD_NONE && worth_offloading(p, id)))
            VEC_PUSH(arena, found, copy);
    }
    return found;
}

// By node: the time that the library calls before it take.
static double *call_clock(Arena *arena, const Graph *g, const CostModel *costs) {
    double *elapsed = NEW(arena, double, g->count);
    for (NodeId n = g->n_inputs; n + 1 < g->count; n++)
        elapsed[n + 1] = elapsed[n] + (cost_flops(costs, g, n) ? cost_seconds(costs, g, n) : 0);
    return elapsed;
}

typedef struct Link {
    Arena *arena;
    double bandwidth;
    const Graph *halves[2];
    const double *elapsed[2]; // by half: its call_clock
    const int64_t *live[2];   // by half and node: the bytes alive if copies took no time
    int64_t ceiling;          // that running copies may not take them over
} Link;

// Keeps the candidates that there is room and time for. Those that were asked for have room first.
static void choose_copies(const Link *link, HostCopies *copies, const Plan *plan, int64_t room) {
    for (uint32_t i = 0; i < copies->count; i++) {
        HostCopy *copy = &copies->items[i];
        bool fits = copy->bytes <= room;
        room -= copy->asked && fits ? copy->bytes : 0;
        copy->bytes = fits ? copy->bytes : INT64_MAX;
    }
    room = plan->most_offloaded ? min_i64(room, plan->most_offloaded) : room;
    const double *elapsed = link->elapsed[0];
    NodeId last = link->halves[0]->count - 1, call = link->halves[0]->n_inputs;
    uint32_t kept = 0;
    double busy = 0;
    for (uint32_t i = 0; i < copies->count; i++) {
        HostCopy copy = copies->items[i];
        while (call <= copy.saved || (call < last && elapsed[call + 1] == elapsed[call]))
            call++;
        double seconds = (double)copy.bytes / link->bandwidth;
        double end = fmax(busy, elapsed[call]) + seconds;
        bool hides = end <= elapsed[last] && seconds <= link->elapsed[1][copy.fetch_wait];
        if (copy.asked ? copy.bytes == INT64_MAX
                       : copy.bytes > room || !(hides || plan->offload == OFFLOAD_ALL))
            continue;
        room -= copy.asked ? 0 : copy.bytes;
        busy = end;
        copy.offload = call;
        copies->items[kept++] = copy;
    }
    copies->count = kept;
}

// Sets the link's `live` and `ceiling`, and each copy's `last_use`.
static void find_room(Link *link, HostCopies *copies, OffloadMode mode) {
    const Graph *forward = link->halves[0];
    Timeline t = memory_timeline(link->arena, forward, link->halves[1],
                                 memory_model_read(&forward->ctx->options));
    const StorageMap *map = &t.first_storage;
    NodeId *last_use = NEW(link->arena, NodeId, map->count);
    for (NodeId n = 0; n + 1 < forward->count; n++)
        for (uint32_t slot = 0; slot < forward->nodes[n].n_inputs; slot++)
            if (map->of[forward->nodes[n].inputs[slot]] != NO_STORAGE)
                last_use[map->of[forward->nodes[n].inputs[slot]]] = n;
    int64_t *live = NEW(link->arena, int64_t, t.n_steps), largest = 0, change = 0;
    for (uint32_t i = 0; i < copies->count; i++) {
        HostCopy *copy = &copies->items[i];
        copy->last_use = (NodeId)max_i64(copy->offload - 1, last_use[map->of[copy->saved]]);
        live[copy->last_use + 1] -= copy->bytes;
        live[0] += copy->is_given ? copy->bytes : 0;
        live[forward->count + copy->fetch_wait] += copy->bytes;
        largest = max_i64(largest, copy->bytes);
    }
    for (uint32_t step = 0; step < t.n_steps; step++) {
        change += live[step];
        live[step] = sat_add(t.live[step], change);
        link->ceiling = max_i64(link->ceiling, live[step]);
    }
    link->live[0] = live;
    link->live[1] = live + forward->count;
    if (mode <= OFFLOAD_HIDDEN) // enough for one tensor to arrive while another waits to be used
        link->ceiling = sat_add(link->ceiling, sat_mul(2, largest));
}

// A copy, in a half's own direction of time: the backward's nodes count from its end.
typedef struct Flight {
    HostCopy *copy;
    uint32_t start;  // the first node that runs beside it
    uint32_t needed; // from this node on, only the copy needs the tensor on the device
    double end;
} Flight;

static int earliest_start_first(const void *left, const void *right) {
    const Flight *a = left, *b = right;
    int order = compare_node_ids(&a->start, &b->start);
    return order ? order : compare_node_ids(&a->copy->saved, &b->copy->saved);
}

// Runs a half beside its copies. Sets where each copy out is waited for, or where each fetch
// starts. Returns how long the device waits.
static double place_copies(const Link *link, HostCopies *copies, bool backward) {
    const Graph *g = link->halves[backward];
    const double *elapsed = link->elapsed[backward];
    Flight *flights = NEW(link->arena, Flight, copies->count);
    for (uint32_t i = 0; i < copies->count; i++) {
        HostCopy *copy = &copies->items[i];
        uint32_t start = backward ? g->count - copy->fetch_wait : copy->offload;
        flights[i] = (Flight){copy, start, backward ? start : copy->last_use + 1};
    }
    qsort(flights, copies->count, sizeof(Flight), earliest_start_first);
    int64_t *begins_to_hold = NEW(link->arena, int64_t, g->count + 1), held = 0;
    double now = 0, busy = 0, stalled = 0;
    uint32_t end = backward ? g->count - g->n_inputs : g->count - 1, started = 0, done = 0;
    for (uint32_t at = 0; at <= end; at++) {
        NodeId n = !backward ? at : at < end ? g->count - 1 - at : 0;
        for (; started < copies->count && flights[started].start == at; started++) {
            Flight *flight = &flights[started];
            flight->end = busy = fmax(busy, now) + (double)flight->copy->bytes / link->bandwidth;
            begins_to_hold[flight->needed] += flight->copy->bytes;
        }
        held += begins_to_hold[at];
        while (done < started && (at == end || flights[done].end <= now ||
                                  held > link->ceiling - link->live[backward][n])) {
            const Flight *flight = &flights[done++];
            stalled += fmax(0, flight->end - now);
            now = fmax(now, flight->end);
            *(flight->needed <= at ? &held : &begins_to_hold[flight->needed]) -=
                flight->copy->bytes;
            if (backward)
                flight->copy->fetch = g->count - at;
            else
                flight->copy->offload_wait = at;
        }
        now += n + 1 < g->count ? elapsed[n + 1] - elapsed[n] : 0;
    }
    // The order in which fetches that start together go to the link.
    HostCopy *sorted = NEW(link->arena, HostCopy, copies->count);
    for (uint32_t i = 0; i < copies->count; i++)
        sorted[i] = *flights[i].copy;
    copies->items = sorted;
    return stalled;
}

static NodeId add_transfer(Rewriter *r, const Map *taken, const Node *tensor, const char *op,
                           const char *suffix, const Type *type, Value args) {
    Context *ctx = r->to->ctx;
    // Trials use the same names again, or the names would fill the context.
    Str name = intern(ctx, arena_printf(r->to->arena, "%s_%s", tensor->name, suffix));
    Node node = {.name = map_get(taken, MAP_KEY(name)) == MAP_NONE ? name : fresh_name(ctx, name),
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
static Graph *build_forward(Arena *arena, const Map *taken, const Graph *g,
                            const HostCopies *copies, Node *hosts) {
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
            handles[i] = add_transfer(&r, taken, &g->nodes[saved], OFFLOAD_OP, "offload",
                                      handle_type(g->ctx), LIST_OF(NODE_VALUE(r.map[saved])));
        }
        for (uint32_t i = waits[n]; i != NO_NODE; i = next_wait[i]) {
            NodeId saved = copies->items[i].saved;
            Type type = *g->nodes[saved].type;
            type.device = intern(g->ctx, "cpu");
            results[i] = add_transfer(&r, taken, &g->nodes[saved], OFFLOAD_WAIT_OP, "host",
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

static Graph *build_backward(Arena *arena, const Map *taken, const Graph *g,
                             const HostCopies *copies, const Node *hosts) {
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
            handles[i] = add_transfer(&r, taken, input, FETCH_OP, "fetch", handle_type(g->ctx),
                                      LIST_OF(NODE_VALUE(copies->items[i].input), device));
        }
        for (uint32_t i = waits[n]; i != NO_NODE; i = next_wait[i]) {
            NodeId input = copies->items[i].input;
            Value device = {.kind = VALUE_DEVICE, .text = g->nodes[input].type->device};
            r.map[input] = add_transfer(&r, taken, &g->nodes[input], FETCH_WAIT_OP, "fetched",
                                        g->nodes[input].type,
                                        LIST_OF(NODE_VALUE(handles[i]), NODE_VALUE(input), device));
        }
        rewrite_copy(&r, n);
    }
    for (uint32_t i = 0; i < copies->count; i++) {
        Node *input = &r.to->nodes[copies->items[i].input];
        input->name = hosts[i].name;
        input->type = hosts[i].type;
        input->flags &= ~NODE_DONATED;
        input->detail = hosts[i].detail;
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
    int64_t room = min_i64(host_room(&ctx->options), INT64_MAX / 4);
    Arena *arena = arena_new(ctx->arena);
    const bool *asked = room ? find_asked(arena, p) : NULL;
    Link link = {arena, link_bandwidth(&ctx->options), {*forward, *backward}};
    HostCopies copies = {0};
    if (asked || plan->offload != OFFLOAD_NONE) {
        copies = find_candidates(arena, p, plan, asked, *forward, *backward);
        for (int half = 0; half < 2; half++)
            link.elapsed[half] = call_clock(arena, link.halves[half], costs);
        choose_copies(&link, &copies, plan, room);
    }
    if (copies.count) {
        find_room(&link, &copies, plan->offload);
        total.seconds = place_copies(&link, &copies, false);
        total.seconds += place_copies(&link, &copies, true);
        declare_ops(ctx);
        Node *hosts = NEW(arena, Node, copies.count);
        Map taken = graph_names(arena, p->joint);
        Graph *halves[] = {*forward, *backward};
        *forward = build_forward(arena, &taken, halves[0], &copies, hosts);
        *backward = build_backward(arena, &taken, halves[1], &copies, hosts);
        graph_free(halves[0]);
        graph_free(halves[1]);
    }
    for (uint32_t i = 0; i < copies.count; i++) {
        const HostCopy *copy = &copies.items[i];
        total.bytes += copy->bytes;
        total.input_bytes += copy->is_given ? copy->bytes : 0;
        total.seconds += offload_seconds(&ctx->options, copy->bytes);
        if (remarks)
            remark(p->joint, copy->node, VERDICT_MOVED, copy->bytes, NO_NODE,
                   copy->asked ? "it waits in host memory, as asked"
                               : "it waits in host memory, which costs less than recomputing");
    }
    arena_free(arena);
    return total;
}

// The default cut. Each node is a pair of vertices joined by the price of saving it. The source
// holds what may not be recomputed, the sink what the backward uses, and data flows at no limit.
#include "passes/partition/plan.h"

#include "passes/partition/rules.h"
#include "support/arith.h"

enum {
    SOURCE,
    SINK,
    FURTHEST = 100,       // distances beyond this cost no more
    UNSIZED_BYTES = 4096, // what a tensor of unknown size is taken for
    SCALAR_PRICE = 1,
    FLOAT_PRICE = 4,
};

// Each step away from the backward makes a value this much dearer, so that of two cuts of about
// the same size the one with less to recompute wins.
#define STEP_FACTOR 1.1
#define MOST_PRICE 0x1p60

// How each forward value is used. A base stands for all its views, as they are one buffer.
typedef struct Usage {
    uint8_t *distance; // in steps, to the nearest node outside the forward
    bool *in_memory;   // the forward writes it to memory whether or not it is saved
} Usage;

static Usage find_usage(Arena *arena, const Problem *p) {
    const Graph *g = p->joint;
    Usage usage = {NEW(arena, uint8_t, g->count), NEW(arena, bool, g->count)};
    for (NodeId n = g->count - 1; n-- > 0;) {
        const Choice *c = &p->of[n];
        if (c->side == SIDE_BACKWARD)
            continue;
        int64_t distance = c->side == SIDE_FORWARD ? FURTHEST : 0;
        usage.in_memory[n] = n < g->n_inputs;
        for (uint32_t u = p->users.start[n]; u < p->users.start[n + 1]; u++) {
            NodeId user = p->users.list[u];
            bool view = p->of[user].base == c->base;
            if (user + 1 < g->count)
                distance = min_i64(distance, usage.distance[user] + !view);
            usage.in_memory[n] =
                usage.in_memory[n] || (view && usage.in_memory[user]) ||
                (!op_has(g->nodes[user].op, OP_METADATA) && !nodes_fuse(p, n, user));
        }
        usage.distance[n] = (uint8_t)(c->side == SIDE_FORWARD ? max_i64(distance, 1) : 0);
    }
    return usage;
}

// The memory traffic of saving a value: a read in the backward, and a write in the forward unless
// that happens anyway. Parameters are free: they stay in memory regardless.
static int64_t price_of(const Problem *p, const Usage *usage, const double *factors, NodeId id) {
    const Choice *c = &p->of[id];
    const Node *node = &p->joint->nodes[id];
    if (!choice_can_save(c))
        return FLOW_INFINITE;
    if (c->form == FORM_OBJECT || (node->flags & NODE_STATIC))
        return 0;
    if (c->form == FORM_SCALAR)
        return node->type->kind == TYPE_FLOAT ? FLOAT_PRICE : SCALAR_PRICE;
    int64_t bytes = c->bytes ? c->bytes : type_bytes_hint(p->joint->ctx, node->type);
    if (c->unsized || node->type->kind == TYPE_UNKNOWN)
        bytes = max_i64(bytes, UNSIZED_BYTES);
    double price = (double)bytes * factors[max_i64(usage->distance[id], 1)];
    return (int64_t)(price < MOST_PRICE ? price : MOST_PRICE) * (usage->in_memory[id] ? 1 : 2);
}

// The network, and each node's two vertices. A node that cannot be saved has one for both, a banned
// node's first is the source, and a required node's second is the sink.
typedef struct Network {
    FlowNetwork net;
    const bool *reach;
    uint32_t *in, *out;
} Network;

static void add_node(Network *w, const Problem *p, NodeId id, bool banned, int64_t price) {
    const Choice *c = &p->of[id];
    const Node *node = &p->joint->nodes[id];
    bool required =
        c->needed || c->demand != DEMAND_NONE || (c->ban == BAN_OPTION && price != FLOW_INFINITE);
    uint32_t out = required ? SINK : flow_add_vertex(&w->net);
    uint32_t in = banned ? SOURCE : price == FLOW_INFINITE ? out : flow_add_vertex(&w->net);
    if (in != out)
        flow_add_arc(&w->net, in, out, price);
    for (uint32_t slot = 0; !banned && slot < node->n_inputs; slot++)
        if (w->out[node->inputs[slot]] != SINK)
            flow_add_arc(&w->net, w->out[node->inputs[slot]], in, FLOW_INFINITE);
    w->in[id] = in;
    w->out[id] = out;
}

static Network build_network(Arena *arena, const Problem *p, Ban ignored) {
    uint32_t count = p->joint->count;
    Network w = {.net = flow_network(arena, 2, SOURCE, SINK),
                 .reach = nodes_in_reach(arena, p, ignored),
                 .in = NEW_RAW(arena, uint32_t, count),
                 .out = NEW_RAW(arena, uint32_t, count)};
    Usage usage = find_usage(arena, p);
    double factors[FURTHEST + 1] = {1};
    for (int i = 1; i <= FURTHEST; i++)
        factors[i] = factors[i - 1] * STEP_FACTOR;
    for (NodeId n = 0; n < count; n++)
        if (w.reach[n])
            add_node(&w, p, n, p->of[n].ban > ignored, price_of(p, &usage, factors, n));
    return w;
}

FlowNetwork speed_network(Arena *arena, const Problem *p, Ban ignored) {
    return build_network(arena, p, ignored).net;
}

bool *cut_for_speed(Arena *arena, const Problem *p, Ban ignored) {
    Arena *scratch = arena_new(arena);
    Network w = build_network(scratch, p, ignored);
    FlowCut cut = flow_min_cut(scratch, &w.net); // finite: problem_build has seen to that
    bool *saved = NEW(arena, bool, p->joint->count);
    for (NodeId n = 0; n < p->joint->count; n++)
        saved[n] = w.reach[n] && choice_can_save(&p->of[n]) &&
                   (!cut.finite || (!cut.sink_side[w.in[n]] && cut.sink_side[w.out[n]]));
    arena_free(scratch);
    return saved;
}

Plan plan_default(Arena *arena, const Problem *p) {
    return plan_from_saved(arena, p, cut_for_speed(arena, p, BAN_NONE));
}

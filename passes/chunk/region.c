// Grows each region from its matmul, and then divides it into loops.
#include "passes/chunk/region.h"

#include "analysis/linear.h"
#include "analysis/live.h"
#include "analysis/sides.h"
#include "support/arith.h"

#include <math.h>
#include <stdlib.h>

enum { LEAST_WIDENING = 2, FEWEST_ROWS = 4 };

typedef struct RegionFinder {
    Arena *arena;
    const Graph *g;
    Users users;
    Sides sides;
    const bool *live;
    bool *scaled;
    bool *tried, *taken; // by node: a region derives it; an accepted one does
    Region *region;      // the one at hand
    double least_width;  // of its wide tensors
    U32Vec pending;
} RegionFinder;

static bool refuse(RegionFinder *f, NodeId id, const char *why) {
    f->region->obstacle = id;
    f->region->refusal = why;
    return false;
}

// Whether the node has to run once and in its place.
static bool is_fixed(const RegionFinder *f, NodeId id) {
    const Node *node = &f->g->nodes[id];
    bool fixed = f->sides.of[id].ordered || node->detail->n_binds ||
                 node->tag == TAG_MUST_BE_FORWARD || node->tag == TAG_MUST_BE_BACKWARD;
    for (uint32_t slot = 0; slot <= node->n_inputs; slot++) {
        StorageId s = f->sides.storage.of[slot < node->n_inputs ? node->inputs[slot] : id];
        fixed |= s != NO_STORAGE && (f->sides.storage.storages[s].first_write != NO_NODE ||
                                     f->sides.last_forward_write[s] != NO_NODE);
    }
    return fixed;
}

static bool is_wide(const RegionFinder *f, NodeId id, DimSet dims) {
    Context *ctx = f->g->ctx;
    Dim width = dims_product(ctx, leading_type(f->g->nodes[id].type), ~dims);
    return (double)dim_hint(ctx, width) >= f->least_width;
}

Dim slice_bound(const Graph *g, NodeId id, bool end) {
    const Value *v = node_arg(&g->nodes[id], end ? "end" : "start");
    return v && v->kind != VALUE_NONE ? node_dim(g, &g->nodes[id], v) : end ? INT64_MAX : 0;
}

// All slices of a region must take the same rows.
static bool note_slice(RegionFinder *f, NodeId id, const Placement *p) {
    const Graph *g = f->g;
    Region *r = f->region;
    const Type *type = g->nodes[g->nodes[id].inputs[0]].type;
    Dim rows = dims_product(g->ctx, type, p->dims);
    if (r->slice == NO_NODE) {
        r->slice = id;
        r->rows = rows;
    }
    const Type *first = g->nodes[g->nodes[r->slice].inputs[0]].type;
    DimSet first_dims = region_node(r, r->slice)->placement.dims;
    return (dim_same(rows, r->rows) &&
            type->sizes[31 - __builtin_clz(p->dims)] ==
                first->sizes[31 - __builtin_clz(first_dims)] &&
            dim_same(slice_bound(g, id, false), slice_bound(g, r->slice, false)) &&
            dim_same(slice_bound(g, id, true), slice_bound(g, r->slice, true))) ||
           refuse(f, id, "takes a second range of the rows; slice before the matmul");
}

static bool add_node(RegionFinder *f, RegionNode added) {
    Region *r = f->region;
    const Node *node = &f->g->nodes[added.id];
    if (is_fixed(f, added.id))
        return refuse(f, added.id,
                      "must run once and in its place, or reads memory that is written");
    if (added.wide && policy_must_save(node->policy))
        return refuse(f, added.id,
                      node->policy == POLICY_MUST_SAVE
                          ? "has the checkpoint policy MUST_SAVE"
                          : "has the checkpoint policy MUST_CPU_OFFLOAD");
    if (node->detail->extra != f->g->nodes[r->matmul].detail->extra)
        return refuse(f, added.id, "runs in another stream or memory pool");
    map_put(f->arena, &r->index, added.id, r->nodes.count);
    VEC_PUSH(f->arena, r->nodes, added);
    return !added.placement.slices_rows || note_slice(f, added.id, &added.placement);
}

static const char *place_user(const RegionFinder *f, NodeId user, NodeId operand, Placement *p) {
    int slot = 0;
    while (f->g->nodes[user].inputs[slot] != operand)
        slot++;
    return place_node(f->arena, f->g, user, slot, region_node(f->region, operand)->placement.dims,
                      p);
}

static bool take_user(RegionFinder *f, NodeId user, NodeId operand) {
    if (user + 1 == f->g->count)
        return refuse(f, operand,
                      "is returned, so all of it must exist; return only the loss and small "
                      "results. For a Hugging Face model, call graphopt.torch.drop_logits(model)");
    RegionNode *known = region_node(f->region, user), added = {user, .derived = true};
    if (known && known->derived)
        return true;
    if (f->taken[user])
        return refuse(f, user, "belongs to a wider region");
    f->tried[user] = true;
    VEC_PUSH(f->arena, f->pending, user);
    if (known)
        return known->derived = true;
    const char *why = place_user(f, user, operand, &added.placement);
    if (why)
        return refuse(f, user, why);
    added.wide = !chunked_can_return(f->g->ctx, &f->g->nodes[user]) ||
                 (!added.placement.join && is_wide(f, user, added.placement.dims));
    return added.wide && added.placement.join ? refuse(f, user, "is not contiguous")
                                              : add_node(f, added);
}

// A wide operand is made in the loop too, if there is a rule for it.
static bool take_operand(RegionFinder *f, NodeId id, OperandPlacement wanted) {
    const Node *node = &f->g->nodes[id];
    if ((wanted.split != SPLIT_ROWS && wanted.split != SPLIT_BROADCAST) ||
        region_node(f->region, id) || !is_wide(f, id, wanted.dims))
        return true;
    if (wanted.split == SPLIT_BROADCAST)
        return refuse(f, id, "is wide, and has only some of the rows' dimensions");
    // Zeros and broadcasts may be shared with other regions, and cost nothing to make twice.
    RegionNode added = {id, .wide = true, .derived = !op_has(node->op, OP_FACTORY | OP_IS_VIEW)};
    const char *why = place_node(f->arena, f->g, id, PORT_RESULT, wanted.dims, &added.placement);
    if (why && op_has(node->op, OP_RANDOM | OP_SEEDED))
        return refuse(f, id, why);
    if (why || f->taken[id])
        return true;
    f->tried[id] |= added.derived;
    VEC_PUSH(f->arena, f->pending, id);
    return add_node(f, added);
}

bool node_asks_size(const Node *node) {
    return op_has(node->op, OP_METADATA) &&
           !op_has(node->op, OP_READS_STRIDES | OP_READS_STORAGE) && node->type->kind == TYPE_INT &&
           node->type->value != DIM_UNKNOWN;
}

static bool grow(RegionFinder *f) {
    for (uint32_t i = 0; i < f->pending.count; i++) {
        RegionNode at = *region_node(f->region, f->pending.items[i]);
        const Node *node = &f->g->nodes[at.id];
        for (uint32_t u = f->users.start[at.id];
             at.wide && at.derived && u < f->users.start[at.id + 1]; u++) {
            NodeId user = f->users.list[u];
            if (f->live[user] && !node_asks_size(&f->g->nodes[user]) && !take_user(f, user, at.id))
                return false;
        }
        for (uint32_t slot = 0; slot < node->n_inputs && !(at.wide && op_is_matmul(node->op));
             slot++)
            if (!take_operand(f, node->inputs[slot], at.placement.operands[slot]))
                return false;
    }
    return true;
}

static bool is_result(const RegionNode *node) {
    return node && node->derived && !node->wide;
}

static void add_to_body(RegionFinder *f, RegionLoop *loop, NodeId id) {
    if (!loop_has(loop, id))
        VEC_PUSH(f->arena, loop->body, id);
    map_put(f->arena, &loop->in_body, id, 0);
}

static void sort_nodes(U32Vec *nodes) {
    if (nodes->count)
        qsort(nodes->items, nodes->count, sizeof(NodeId), compare_node_ids);
}

// Lists the nodes from the loop's position on that its body needs. A loop that takes the gradients
// in the forward gives up at a matmul, since the gradients of other layers then come first.
static bool find_later_operands(RegionFinder *f, RegionLoop *loop, bool early, U32Vec *later) {
    Map seen = {0};
    for (uint32_t i = 0; i < loop->body.count + later->count; i++) {
        uint32_t n_body = loop->body.count;
        const Node *node =
            &f->g->nodes[i < n_body ? loop->body.items[i] : later->items[i - n_body]];
        for (uint32_t slot = 0; slot < node->n_inputs && !node_asks_size(node); slot++) {
            NodeId id = node->inputs[slot];
            if (early && id < loop->position && f->scaled[id]) {
                const Node *input = &f->g->nodes[id];
                if (input->role != ROLE_TANGENT || !type_is_tensor(input->type) ||
                    input->type->rank || (loop->tangent != NO_NODE && loop->tangent != id))
                    return false;
                loop->tangent = id;
            }
            if (id < loop->position || loop_has(loop, id) || map_get(&seen, id) != MAP_NONE)
                continue;
            if (is_fixed(f, id) || (early && f->g->nodes[id].op->cost != COST_NONE))
                return refuse(f, id, "must run in its place, which is in the middle of the region");
            map_put(f->arena, &seen, id, 0);
            VEC_PUSH(f->arena, *later, id);
        }
    }
    sort_nodes(later);
    return true;
}

static const char *const STATISTIC = "is a statistic across rows, which each row then needs";

// What the loop needs either runs before it or, if it needs the loop in turn, inside it.
static bool close_body(RegionFinder *f, RegionLoop *loop, const U32Vec *later) {
    for (uint32_t i = 0; i < later->count; i++) {
        RegionNode between = {later->items[i]};
        const Node *node = &f->g->nodes[between.id];
        NodeId from = NO_NODE;
        for (uint32_t slot = 0; slot < node->n_inputs && !node_asks_size(node); slot++)
            from = loop_has(loop, node->inputs[slot]) ? node->inputs[slot] : from;
        if (from == NO_NODE) {
            VEC_PUSH(f->arena, loop->hoisted, between.id);
            continue;
        }
        if (region_node(f->region, from)->placement.join)
            return refuse(f, from, STATISTIC);
        const char *why = place_user(f, between.id, from, &between.placement);
        if (why || between.placement.slices_rows)
            return refuse(f, between.id, why ? why : "slices rows between two wide tensors");
        if (!region_node(f->region, between.id) && !add_node(f, between))
            return false;
        add_to_body(f, loop, between.id);
    }
    sort_nodes(&loop->body);
    return true;
}

// Each node was placed from one neighbour. All the others have to agree.
static bool check_placements(RegionFinder *f, const RegionLoop *loop) {
    bool lacks_slice = loop->body.count && f->region->slice != NO_NODE;
    for (uint32_t i = 0; i < loop->body.count; i++) {
        const RegionNode *at = region_node(f->region, loop->body.items[i]);
        const Node *node = &f->g->nodes[at->id];
        const char *join = at->placement.join;
        lacks_slice &= !at->placement.slices_rows;
        if (join && f->region->slice != NO_NODE && !text_is(join, "sum"))
            return refuse(f, at->id, "reduces rows that are sliced; slice before the matmul");
        for (uint32_t slot = 0; slot < node->n_inputs; slot++) {
            NodeId id = node->inputs[slot];
            OperandPlacement wanted = at->placement.operands[slot];
            if (!loop_has(loop, id))
                continue;
            const Placement *given = &region_node(f->region, id)->placement;
            if (given->join)
                return refuse(f, id, STATISTIC);
            if (wanted.split != SPLIT_ROWS || wanted.dims != given->dims)
                return refuse(f, at->id, "works across rows");
        }
    }
    return !lacks_slice ||
           refuse(f, f->region->slice, "slices rows for one half only; slice before the matmul");
}

static bool is_linear(const RegionFinder *f, const U32Vec *nodes) {
    for (uint32_t i = 0; i < nodes->count; i++)
        if (f->scaled[nodes->items[i]] && !node_is_linear(f->g, nodes->items[i], f->scaled))
            return false;
    return true;
}

static bool is_backward(const RegionFinder *f, NodeId id) {
    return f->scaled[id] ||
           (side_of(&f->sides, id) == SIDE_UNCLAIMED && id >= f->sides.first_backward);
}

// Whether anything reads the result but the region's own nodes in this loop.
static bool leaves_loop(const RegionFinder *f, const RegionLoop *loop, NodeId id, bool last) {
    for (uint32_t u = f->users.start[id]; u < f->users.start[id + 1]; u++) {
        NodeId user = f->users.list[u];
        if (f->live[user] &&
            !(last && loop_has(loop, user) && region_node(f->region, user)->derived))
            return true;
    }
    return false;
}

// The loop for the region's results in the forward, in the backward, or in both.
static bool find_loop(RegionFinder *f, bool forward, bool backward, RegionLoop *loop) {
    const Region *r = f->region;
    *loop = (RegionLoop){.position = NO_NODE, .tangent = NO_NODE};
    for (const RegionNode *at = r->nodes.items; at < r->nodes.items + r->nodes.count; at++)
        if (is_result(at) && (is_backward(f, at->id) ? backward : forward)) {
            add_to_body(f, loop, at->id);
            loop->position = at->id < loop->position ? at->id : loop->position;
        }
    for (uint32_t i = 0; i < loop->body.count; i++) {
        const Node *node = &f->g->nodes[loop->body.items[i]];
        for (uint32_t slot = 0; slot < node->n_inputs; slot++) {
            const RegionNode *operand = region_node(r, node->inputs[slot]);
            if (operand && operand->wide)
                add_to_body(f, loop, operand->id);
        }
    }
    U32Vec later = {0};
    bool early = forward && backward;
    if (!find_later_operands(f, loop, early, &later) || !close_body(f, loop, &later) ||
        !check_placements(f, loop))
        return false;
    for (uint32_t i = 0; i < loop->body.count; i++) {
        NodeId id = loop->body.items[i];
        const Type *type = f->g->nodes[id].type;
        if (!is_result(region_node(r, id)) || !leaves_loop(f, loop, id, backward))
            continue;
        VEC_PUSH(f->arena, loop->results, id);
        // The product of two tensors without dimensions would have the wider dtype.
        if (early && f->scaled[id] && loop->tangent != NO_NODE && !type->rank &&
            type->dtype != f->g->nodes[loop->tangent].type->dtype)
            return false;
    }
    return !early || (is_linear(f, &loop->body) && is_linear(f, &loop->hoisted));
}

static void find_loops(RegionFinder *f) {
    Region *r = f->region;
    if (find_loop(f, true, true, &r->loops[0]))
        return;
    r->refusal = NULL;
    if (find_loop(f, true, false, &r->loops[0]))
        find_loop(f, false, true, &r->loops[1]);
}

static void accept(RegionFinder *f) {
    Region *r = f->region;
    for (const RegionNode *at = r->nodes.items; at < r->nodes.items + r->nodes.count; at++) {
        const Node *node = &f->g->nodes[at->id];
        f->taken[at->id] |= at->derived;
        for (uint32_t slot = 0; op_is_matmul(node->op) && slot <= node->n_inputs; slot++) {
            const RegionNode *used = slot ? region_node(r, node->inputs[slot - 1]) : at;
            if (used && used->wide)
                r->bytes =
                    sat_add(r->bytes, type_bytes_hint(f->g->ctx, f->g->nodes[used->id].type));
        }
    }
}

typedef struct Widening {
    int64_t elements, inner; // of the result, and of a row of the first matrix
    NodeId id;
} Widening;

static int compare_widenings(const void *a, const void *b) {
    const Widening *x = a, *y = b;
    if (x->elements != y->elements)
        return x->elements > y->elements ? -1 : 1;
    return x->inner != y->inner ? (x->inner > y->inner ? -1 : 1) : compare_node_ids(&x->id, &y->id);
}

static int64_t last_size(const Graph *g, NodeId id) {
    const Type *type = g->nodes[id].type;
    return type->rank ? dim_hint(g->ctx, type->sizes[type->rank - 1]) : 0;
}

static Region find_region(RegionFinder *f, const Widening *seed) {
    const Type *type = f->g->nodes[seed->id].type;
    RegionNode first = {seed->id, .wide = true, .derived = true};
    DimSet dims = 0;
    for (uint32_t d = 0; d + 1 < type->rank; d++)
        dims |= (DimSet)(type->sizes[d] != 1) << d;
    Region region = {seed->id, .rows = dims_product(f->g->ctx, type, dims), .slice = NO_NODE};
    f->region = &region;
    f->least_width = sqrt((double)seed->inner * (double)last_size(f->g, seed->id));
    f->pending.count = 0;
    VEC_PUSH(f->arena, f->pending, seed->id);
    if (place_node(f->arena, f->g, seed->id, PORT_RESULT, dims, &first.placement))
        region.matmul = NO_NODE; // a bmm of two activations, as in attention
    else if (add_node(f, first) && grow(f))
        find_loops(f);
    if (region.matmul != NO_NODE && !region.refusal)
        accept(f);
    f->region = NULL;
    return region;
}

// A loop that had to wait for another region's later results might in turn be waited for.
static void refuse_entangled(RegionFinder *f) {
    for (const RegionLoop *loop = f->region->loops; loop < f->region->loops + 2; loop++)
        for (uint32_t i = 0; i < loop->hoisted.count && !f->region->refusal; i++)
            if (f->taken[loop->hoisted.items[i]])
                refuse(f, loop->hoisted.items[i], "is a result of another loop, which runs later");
}

Regions regions_find(Arena *arena, const Graph *g) {
    RegionFinder f = {
        arena,
        g,
        graph_users(arena, g),
        sides_analyse(arena, g, g->kind == GRAPH_JOINT ? g->num_fwd_outputs : graph_n_outputs(g)),
        graph_live_nodes(arena, g),
        NEW(arena, bool, g->count),
        NEW(arena, bool, g->count),
        NEW(arena, bool, g->count)};
    VEC(Widening) seeds = {0};
    for (NodeId n = 0; n + 1 < g->count; n++) {
        const Node *node = &g->nodes[n];
        f.scaled[n] = g->kind == GRAPH_JOINT && side_of(&f.sides, n) == SIDE_BACKWARD;
        if (node->op->cost == COST_NONE || !op_is_matmul(node->op) || node->n_inputs < 2 ||
            !f.live[n] || f.scaled[n])
            continue;
        Widening seed = {dim_hint(g->ctx, type_numel(g->ctx, node->type)),
                         last_size(g, node->inputs[node->n_inputs - 2]), n};
        if (seed.inner > 0 && last_size(g, n) / LEAST_WIDENING >= seed.inner &&
            seed.elements / last_size(g, n) >= FEWEST_ROWS)
            VEC_PUSH(arena, seeds, seed);
    }
    if (seeds.count)
        qsort(seeds.items, seeds.count, sizeof(Widening), compare_widenings);
    Regions regions = {g, .scaled = f.scaled};
    for (uint32_t i = 0; i < seeds.count; i++) {
        Region region =
            f.tried[seeds.items[i].id] ? (Region){NO_NODE} : find_region(&f, &seeds.items[i]);
        if (region.matmul != NO_NODE)
            VEC_PUSH(arena, regions.list, region);
    }
    for (uint32_t i = 0; i < regions.list.count; i++) {
        f.region = &regions.list.items[i];
        refuse_entangled(&f);
    }
    return regions;
}

const char *region_refusal(Arena *arena, const Graph *g, const Region *region) {
    const Node *obstacle = &g->nodes[region->obstacle];
    return arena_printf(arena, "%s (%s) %s", obstacle->name, obstacle->op->brief, region->refusal);
}

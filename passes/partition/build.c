// Builds the two halves from a plan, in the calling convention of AOTAutograd's runtime:
//
//     forward(primals, seeds) -> outputs, tensors, unchecked tensors, objects, scalars
//     backward(scalars, tensors, unchecked tensors, objects, tangents, token, seeds, state)
#include "passes/partition/plan.h"

#include "ir/effects.h"
#include "rewrite/builder.h"
#include "support/arith.h"

// The kinds of saved value, in the order that the forward returns them.
typedef enum Group { CHECKED, UNCHECKED, OBJECTS, SYMBOLS, EXPRESSIONS, GROUPS } Group;

enum { CPU_RNG_STATE_BYTES = 5056, DEVICE_RNG_STATE_BYTES = 16 };

typedef VEC(Value) ValueVec;

typedef struct HalfBuilder {
    const Problem *p;
    const Plan *plan;
    const Graph *joint;
    Context *ctx;
    Arena *arena;
    U32Vec groups[GROUPS];
    U32Vec replays;  // the draws that both halves run
    bool *replayed;  // the same, by node
    bool *unchecked; // by saved tensor: autograd does not check its version
    NodeId *state;   // by such a draw: its generator state, in the half being built
    Rewriter forward, backward;
} HalfBuilder;

static Group group_of(const HalfBuilder *b, NodeId id) {
    const Node *node = &b->joint->nodes[id];
    if (b->p->of[id].form == FORM_SCALAR)
        return dim_as_symbol(b->ctx, node->type->value) ? SYMBOLS : EXPRESSIONS;
    if (b->p->of[id].form == FORM_OBJECT)
        return OBJECTS;
    return b->unchecked[id] ? UNCHECKED : CHECKED;
}

// A tensor that the program stashed on `ctx` may be written before the backward. So may whatever is
// saved in its place: its base, if the backward reads that through stashed views only, or its
// views.
static bool *find_unchecked(const HalfBuilder *b) {
    const Graph *g = b->joint;
    bool *stashed = NEW(b->arena, bool, g->count), *read = NEW(b->arena, bool, g->count);
    bool any = false;
    for (NodeId n = 0; n < g->count; n++) {
        stashed[n] = (g->nodes[n].flags & NODE_UNCHECKED) ||
                     (b->p->of[n].base != n && stashed[g->nodes[n].inputs[0]]);
        any |= stashed[n];
    }
    if (!any)
        return stashed;
    for (uint32_t i = g->num_fwd_outputs; i < graph_n_outputs(g); i++)
        if (graph_output_node(g, i) != NO_NODE)
            read[graph_output_node(g, i)] = true;
    for (uint32_t i = b->plan->backward.count; i-- > 0;) {
        NodeId n = b->plan->backward.items[i];
        bool reads = b->p->of[n].base == n || (read[n] && !stashed[n]);
        for (uint32_t slot = 0; reads && slot < g->nodes[n].n_inputs; slot++)
            read[g->nodes[n].inputs[slot]] = true;
    }
    for (NodeId n = 0; n < g->count; n++)
        stashed[n] |= !read[n] && type_is_tensor(g->nodes[n].type);
    return stashed;
}

static void classify(HalfBuilder *b) {
    b->unchecked = find_unchecked(b);
    for (NodeId n = 0; n < b->joint->count; n++) {
        if (b->plan->saved[n]) {
            U32Vec *group = &b->groups[group_of(b, n)];
            VEC_PUSH(b->arena, *group, n);
        }
    }
    for (uint32_t i = 0; i < b->plan->backward.count; i++) {
        NodeId n = b->plan->backward.items[i];
        if (b->p->of[n].side == SIDE_FORWARD && b->p->sides.of[n].ordered && !b->replayed[n] &&
            node_is_random(b->joint, n)) {
            b->replayed[n] = true;
            VEC_PUSH(b->arena, b->replays, n);
        }
    }
}

static Rewriter begin_half(HalfBuilder *b, GraphKind kind) {
    Graph *half = graph_new(b->joint->module, kind, intern(b->ctx, "GraphModule"));
    uint32_t count = b->joint->n_inputs + 2 * b->replays.count + 1;
    for (Group k = 0; kind == GRAPH_BACKWARD && k < GROUPS; k++)
        count += b->groups[k].count;
    graph_reserve(half,
                  count + (kind == GRAPH_FORWARD ? b->plan->forward : b->plan->backward).count);
    return (Rewriter){b->joint, half, node_table(b->arena, b->joint->count)};
}

int64_t rng_state_bytes(const Graph *joint, NodeId draw) {
    const Node *node = &joint->nodes[draw];
    const Type *type = node->type;
    if (type->kind == TYPE_TUPLE && type->count)
        type = type->items[0];
    if (!type->device && node->n_inputs)
        type = joint->nodes[node->inputs[0]].type;
    bool cpu = !type->device || text_is(type->device, "cpu");
    return cpu ? CPU_RNG_STATE_BYTES : DEVICE_RNG_STATE_BYTES;
}

static const Type *rng_state_type(const HalfBuilder *b, NodeId draw) {
    Dim size = rng_state_bytes(b->joint, draw), stride = 1;
    return type_tensor(b->ctx, dtype_named("uint8"), 1, &size, &stride, 0, intern(b->ctx, "cpu"));
}

// The call `wrapper(state, op, *args, **kwargs)` of a draw. `state` may be NO_NODE.
static NewNode wrapped(HalfBuilder *b, const Rewriter *r, const char *wrapper, NodeId draw,
                       NodeId state) {
    const Node *node = &b->joint->nodes[draw];
    Value own = node_call_expand(b->arena, node, &node->call->args, r->map), args = EMPTY_LIST;
    if (state != NO_NODE)
        value_push(b->ctx, &args, NODE_VALUE(state));
    value_push(b->ctx, &args, (Value){.kind = VALUE_OP, .op = node->op});
    for (uint32_t i = 0; i < own.count; i++)
        value_push(b->ctx, &args, own.items[i]);
    return (NewNode){wrapper, args, node_call_expand(b->arena, node, &node->call->kwargs, r->map),
                     node->type};
}

static NodeId add_helper(Rewriter *r, NodeId draw, const char *name, NewNode call) {
    call.name = fresh_name(r->to->ctx, name);
    call.helper = true;
    NodeId added = build_call(r, draw, call);
    r->to->nodes[added].tag = TAG_NONE;
    return added;
}

static void add_recorded_draw(HalfBuilder *b, NodeId draw) {
    Rewriter *r = &b->forward;
    const Type *items[] = {rng_state_type(b, draw), b->joint->nodes[draw].type};
    NewNode call = wrapped(b, r, "higher_order.run_and_save_rng_state", draw, NO_NODE);
    call.type = type_intern(b->ctx, &(Type){.kind = TYPE_TUPLE, .count = 2, .items = items});
    Value both = NODE_VALUE(add_helper(r, draw, "run_and_save_rng_state", call));
    b->state[draw] = add_helper(r, draw, "rng_state",
                                (NewNode){"operator.getitem", LIST_OF(both, INT_VALUE(0))});
    build_replace(r, draw, (NewNode){"operator.getitem", LIST_OF(both, INT_VALUE(1))});
}

static void copy_inputs(Rewriter *r, Role role) {
    for (NodeId n = 0; n < r->from->n_inputs; n++)
        if (r->from->nodes[n].role == role && r->map[n] == NO_NODE)
            rewrite_copy(r, n);
}

static ValueVec joint_outputs(HalfBuilder *b, const Rewriter *r, uint32_t begin, uint32_t end) {
    const Node *output = graph_output(b->joint);
    ValueVec outputs = {0};
    for (uint32_t i = begin; i < end; i++)
        VEC_PUSH(b->arena, outputs,
                 node_call_expand(b->arena, output, &output->call->args.items[i], r->map));
    return outputs;
}

static void build_forward(HalfBuilder *b, uint32_t n_user_outputs) {
    Rewriter *r = &b->forward;
    *r = begin_half(b, GRAPH_FORWARD);
    for (NodeId n = 0; n < b->joint->n_inputs; n++)
        if (b->p->of[n].side == SIDE_FORWARD && b->joint->nodes[n].role != ROLE_FORWARD_SEED)
            rewrite_copy(r, n);
    copy_inputs(r, ROLE_FORWARD_SEED);
    for (uint32_t i = 0; i < b->plan->forward.count; i++) {
        NodeId n = b->plan->forward.items[i];
        if (b->replayed[n])
            add_recorded_draw(b, n);
        else
            rewrite_copy(r, n);
    }
    ValueVec outputs = joint_outputs(b, r, 0, n_user_outputs);
    for (Group k = 0; k < GROUPS; k++) {
        for (uint32_t i = 0; i < b->groups[k].count; i++)
            VEC_PUSH(b->arena, outputs, NODE_VALUE(r->map[b->groups[k].items[i]]));
        for (uint32_t i = 0; k == CHECKED && i < b->replays.count; i++)
            VEC_PUSH(b->arena, outputs, NODE_VALUE(b->state[b->replays.items[i]]));
    }
    r->to->num_fwd_outputs = n_user_outputs;
    graph_finish(r->to, ITEMS_VALUE(VALUE_LIST, outputs.items, outputs.count));
}

// By storage: how many of the backward's inputs lie in it, up to 2.
static uint8_t *count_sharers(const HalfBuilder *b) {
    uint8_t *sharers = NEW(b->arena, uint8_t, b->p->sides.storage.count);
    for (NodeId n = 0; n < b->joint->count; n++) {
        const Choice *c = &b->p->of[n];
        bool given = b->plan->saved[n] || (n < b->joint->n_inputs && c->side == SIDE_BACKWARD);
        if (given && c->storage != NO_STORAGE && sharers[c->storage] < 2)
            sharers[c->storage]++;
    }
    return sharers;
}

// Inputs that share memory get their joint storage's number, so that later passes see it.
static void add_backward_input(HalfBuilder *b, NodeId id, Role role, const uint8_t *sharers) {
    const Node *node = &b->joint->nodes[id];
    StorageId s = b->p->of[id].storage;
    Node input = *node;
    input.op = op_get(b->ctx, "input");
    input.role = role;
    input.flags &= ~(NODE_WAS_IN_PLACE | NODE_OVERWRITTEN);
    if (role == ROLE_SAVED) {
        const Storage *storage = s == NO_STORAGE ? NULL : &b->p->sides.storage.storages[s];
        input.flags &= ~NODE_DONATED;
        if (b->unchecked[id])
            input.flags |= NODE_UNCHECKED;
        if (storage && storage->kind == STORAGE_FRESH && !storage->returned && !storage->uncertain)
            input.flags |= NODE_DONATED;
    }
    if (id >= b->joint->n_inputs) {
        input.detail = NULL;
        input.tag = TAG_NONE;
        input.policy = POLICY_NONE;
    }
    Graph *to = b->backward.to;
    NodeId added = b->backward.map[id] = graph_add(to, &input, EMPTY_LIST, EMPTY_DICT);
    uint32_t number = s != NO_STORAGE && sharers[s] > 1 ? s + 1 : 0;
    if (to->nodes[added].detail->storage != number)
        graph_edit_detail(to, added)->storage = number;
}

static void add_rng_state_inputs(HalfBuilder *b) {
    for (uint32_t i = 0; i < b->replays.count; i++) {
        NodeId *state = &b->state[b->replays.items[i]];
        Node input = b->forward.to->nodes[*state];
        input.op = op_get(b->ctx, "input");
        input.role = ROLE_SAVED;
        *state = graph_add(b->backward.to, &input, EMPTY_LIST, EMPTY_DICT);
    }
}

static void add_backward_inputs(HalfBuilder *b) {
    static const Group order[GROUPS] = {SYMBOLS, EXPRESSIONS, CHECKED, UNCHECKED, OBJECTS};
    const uint8_t *sharers = count_sharers(b);
    for (Group k = 0; k < GROUPS; k++) {
        const U32Vec *group = &b->groups[order[k]];
        for (uint32_t i = 0; i < group->count; i++)
            add_backward_input(b, group->items[i], ROLE_SAVED, sharers);
        if (order[k] == CHECKED)
            add_rng_state_inputs(b);
    }
    for (NodeId n = 0; n < b->joint->n_inputs; n++)
        if (b->joint->nodes[n].role == ROLE_TANGENT && !(b->joint->nodes[n].flags & NODE_TOKEN))
            add_backward_input(b, n, ROLE_TANGENT, sharers);
    copy_inputs(&b->backward, ROLE_TANGENT);
    copy_inputs(&b->backward, ROLE_BACKWARD_SEED);
    copy_inputs(&b->backward, ROLE_BACKWARD_STATE);
}

static void add_backward_node(HalfBuilder *b, NodeId id) {
    Rewriter *r = &b->backward;
    const Node *node = &b->joint->nodes[id];
    bool again = r->map[id] != NO_NODE;
    if (b->replayed[id]) {
        build_replace(r, id, wrapped(b, r, "higher_order.run_with_rng_state", id, b->state[id]));
    } else {
        rewrite_copy(r, id);
    }
    if (again) {
        r->to->nodes[r->map[id]].name =
            fresh_name(b->ctx, arena_printf(b->arena, "%s_again", node->name));
        graph_edit_detail(r->to, r->map[id])->origin = node->name;
    }
}

static void build_backward(HalfBuilder *b, uint32_t n_user_outputs) {
    b->backward = begin_half(b, GRAPH_BACKWARD);
    add_backward_inputs(b);
    for (uint32_t i = 0; i < b->plan->backward.count; i++)
        add_backward_node(b, b->plan->backward.items[i]);
    ValueVec outputs = joint_outputs(b, &b->backward, n_user_outputs, graph_n_outputs(b->joint));
    graph_finish(b->backward.to, ITEMS_VALUE(VALUE_LIST, outputs.items, outputs.count));
}

void plan_build(Arena *scratch, const Problem *p, const Plan *plan, Graph **forward,
                Graph **backward) {
    const Graph *joint = p->joint;
    HalfBuilder b = {.p = p, .plan = plan, .joint = joint, .ctx = joint->ctx};
    b.arena = arena_new(scratch);
    b.replayed = NEW(b.arena, bool, joint->count);
    b.state = NEW_RAW(b.arena, NodeId, joint->count);
    uint32_t n_user_outputs = (uint32_t)min_i64(joint->num_fwd_outputs, graph_n_outputs(joint));
    classify(&b);
    build_forward(&b, n_user_outputs);
    build_backward(&b, n_user_outputs);
    *forward = b.forward.to;
    *backward = b.backward.to;
    arena_free(b.arena);
}

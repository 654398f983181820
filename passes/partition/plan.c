// From a cut to a plan: which values really pass between the halves, and the order of each half.
#include "passes/partition/plan.h"

#include "passes/partition/rules.h"
#include "support/arith.h"

#include <stdlib.h>

enum { MOST_VIEWS_COMPARED = 8 };

typedef struct PlanDraft {
    const Problem *p;
    const Graph *g;
    Arena *arena, *scratch;
    bool *saved;
    bool *runs_forward, *runs_backward;
} PlanDraft;

static void find_backward_nodes(PlanDraft *w, const bool *cut) {
    bool *used = NEW(w->scratch, bool, w->g->count);
    for (NodeId n = w->g->count - 1; n-- > 0;) {
        const Choice *c = &w->p->of[n];
        if (c->side != SIDE_BACKWARD && !c->needed && !used[n])
            continue;
        w->saved[n] = c->side != SIDE_BACKWARD && (cut[n] || c->ban == BAN_INPUT);
        w->runs_backward[n] = !w->saved[n] && n >= w->g->n_inputs;
        for (uint32_t slot = 0; w->runs_backward[n] && slot < w->g->nodes[n].n_inputs; slot++)
            used[w->g->nodes[n].inputs[slot]] = true;
    }
}

static bool are_apart(const PlanDraft *w, NodeId parent, const NodeId *views, uint32_t count) {
    const Op *op = w->g->nodes[parent].op;
    if (op->code == OP_SPLIT || op->code == OP_CHUNK || op->code == OP_UNBIND)
        return true; // repeated getitems have been merged
    if (count > MOST_VIEWS_COMPARED)
        return false;
    for (uint32_t i = 0; i < count; i++)
        for (uint32_t k = 0; k < i; k++)
            if (w->p->of[views[i]].form != FORM_VIEW || w->p->of[views[k]].form != FORM_VIEW ||
                storage_may_overlap(&w->p->sides.storage, views[i], views[k]))
                return false;
    return true;
}

// Whether the backward could be given the node's views in its place. They must not overlap, since
// Inductor takes each saved tensor for a buffer of its own that it may overwrite.
static bool views_can_replace(const PlanDraft *w, NodeId id, const bool *can_pass, U32Vec *views) {
    const Problem *p = w->p;
    views->count = 0;
    if (p->of[id].needed)
        return false;
    for (uint32_t u = p->users.start[id]; u < p->users.start[id + 1]; u++) {
        NodeId user = p->users.list[u];
        if (!w->runs_backward[user])
            continue;
        if (!can_pass[user] || p->of[user].base != p->of[id].base)
            return false;
        VEC_PUSH(w->scratch, *views, user);
    }
    return views->count && are_apart(w, id, views->items, views->count);
}

// When Inductor pads a matmul, the views after it keep their old strides in the graph. Such a view
// would reach the backward with other strides than it declares.
static bool has_stale_strides(const PlanDraft *w, NodeId id) {
    const Layout *layouts = w->p->sides.storage.layout;
    Layout real = layout_of_view(w->scratch, w->g, id, &layouts[w->g->nodes[id].inputs[0]]);
    Layout declared = layouts[id];
    real.offset = declared.offset = 0;
    return layout_known(&real) && layout_known(&declared) && !layout_same(&real, &declared);
}

// An input stays itself: its address is fixed under CUDA graphs, and a view of it is not.
static void save_views(PlanDraft *w) {
    const Problem *p = w->p;
    bool *can_pass = NEW(w->scratch, bool, w->g->count);
    U32Vec views = {0};
    for (NodeId n = w->g->count - 1; n-- > 0;) {
        const Choice *c = &p->of[n];
        if (c->base == n || !w->runs_backward[n] || c->side != SIDE_FORWARD ||
            c->demand != DEMAND_NONE || !c->bytes)
            continue;
        can_pass[n] = c->form == FORM_VIEW ? !saving_may_transpose(p, n) && !has_stale_strides(w, n)
                                           : views_can_replace(w, n, can_pass, &views);
    }
    for (NodeId n = w->g->n_inputs; n < w->g->count; n++) {
        if (!w->saved[n] || !views_can_replace(w, n, can_pass, &views))
            continue;
        w->saved[n] = false;
        for (uint32_t i = 0; i < views.count; i++) {
            w->saved[views.items[i]] = true;
            w->runs_backward[views.items[i]] = false;
        }
    }
}

static void collect_argument_symbols(const PlanDraft *w, const Value *v, SymbolVec *symbols) {
    if (v->kind == VALUE_SYMBOLIC)
        dim_collect_symbols(w->g->ctx, v->dim, w->scratch, symbols);
    for (uint32_t i = 0; i < value_width(v); i++)
        collect_argument_symbols(w, &v->items[i], symbols);
}

// By symbol: whether the backward's inputs, or its nodes' types or arguments, mention it.
static bool *symbols_of_backward(const PlanDraft *w) {
    const Context *ctx = w->g->ctx;
    bool *mentioned = NEW(w->scratch, bool, symbols_all(ctx).count);
    bool *type_seen = NEW(w->scratch, bool, ctx->types.count);
    bool *call_seen = NEW(w->scratch, bool, ctx->calls.count);
    SymbolVec symbols = {0};
    for (NodeId n = 0; n + 1 < w->g->count; n++) {
        const Node *node = &w->g->nodes[n];
        symbols.count = 0;
        if ((w->saved[n] || w->runs_backward[n] || w->p->of[n].side == SIDE_BACKWARD) &&
            !type_seen[node->type->index]) {
            type_seen[node->type->index] = true;
            type_collect_symbols(ctx, node->type, w->scratch, &symbols);
        }
        if (w->runs_backward[n] && !call_seen[node->call->index]) {
            call_seen[node->call->index] = true;
            collect_argument_symbols(w, &node->call->args, &symbols);
            collect_argument_symbols(w, &node->call->kwargs, &symbols);
        }
        for (uint32_t i = 0; i < symbols.count; i++)
            mentioned[symbols.items[i]->index] = true;
    }
    return mentioned;
}

// Inductor learns a symbol's value from a scalar input of the backward, used or not. An input such
// as `s0 + 1` is saved with s0: it is a symbol of its own that tracing has replaced, and run-time
// assertions still use the old name.
static void save_symbol_bindings(PlanDraft *w) {
    const Context *ctx = w->g->ctx;
    if (!symbols_all(ctx).count)
        return;
    const bool *mentioned = symbols_of_backward(w);
    bool *bound = NEW(w->scratch, bool, symbols_all(ctx).count);
    SymbolVec symbols = {0};
    for (NodeId n = 0; n + 1 < w->g->count; n++) {
        const Node *node = &w->g->nodes[n];
        const Choice *c = &w->p->of[n];
        if (!type_is_scalar(node->type) || !dim_is_symbolic(node->type->value))
            continue;
        const Symbol *symbol = dim_as_symbol(ctx, node->type->value);
        bool binds = symbol && mentioned[symbol->index] && !bound[symbol->index];
        if (symbol)
            bound[symbol->index] = true;
        if (n < w->g->n_inputs) {
            symbols.count = 0;
            dim_collect_symbols(ctx, node->type->value, w->scratch, &symbols);
            binds = true;
            for (uint32_t i = 0; i < symbols.count; i++)
                binds &= mentioned[symbols.items[i]->index];
        }
        if (binds && c->side == SIDE_FORWARD && !w->runs_backward[n])
            w->saved[n] = true;
    }
}

static void find_forward_nodes(PlanDraft *w) {
    for (NodeId n = w->g->count - 1; n-- > w->g->n_inputs;) {
        w->runs_forward[n] |= w->saved[n] || w->p->of[n].side == SIDE_FORWARD;
        for (uint32_t slot = 0; w->runs_forward[n] && slot < w->g->nodes[n].n_inputs; slot++)
            w->runs_forward[w->g->nodes[n].inputs[slot]] = true;
    }
    memset(w->runs_forward, 0, w->g->n_inputs);
}

// One half's order, as it grows.
typedef struct Order {
    const PlanDraft *w;
    U32Vec nodes;
    bool *pending; // by node: the half runs it, and has not yet
    U32Vec stack, batch;
} Order;

// A tuple's getitems follow it at once, so that its unused results can be freed.
static void append(Order *o, NodeId id) {
    const Problem *p = o->w->p;
    uint32_t next = o->nodes.count;
    o->pending[id] = false;
    VEC_PUSH(o->w->arena, o->nodes, id);
    for (; next < o->nodes.count; next++) {
        NodeId tuple = o->nodes.items[next];
        if (p->of[tuple].form != FORM_TUPLE)
            continue;
        for (uint32_t u = p->users.start[tuple]; u < p->users.start[tuple + 1]; u++) {
            NodeId user = p->users.list[u];
            const Node *node = &p->joint->nodes[user];
            if (o->pending[user] && node->op->code == OP_GETITEM && node->n_inputs == 1) {
                o->pending[user] = false;
                VEC_PUSH(o->w->arena, o->nodes, user);
            }
        }
    }
}

// Appends what the node still lacks, in the joint's order.
static void append_operands(Order *o, NodeId id) {
    const Graph *g = o->w->g;
    o->batch.count = 0;
    for (NodeId n = id;; n = VEC_POP(o->stack)) {
        for (uint32_t slot = 0; slot < g->nodes[n].n_inputs; slot++) {
            NodeId operand = g->nodes[n].inputs[slot];
            if (!o->pending[operand])
                continue;
            o->pending[operand] = false;
            VEC_PUSH(o->w->scratch, o->stack, operand);
            VEC_PUSH(o->w->scratch, o->batch, operand);
        }
        if (!o->stack.count)
            break;
    }
    if (o->batch.count > 1)
        qsort(o->batch.items, o->batch.count, sizeof(NodeId), compare_node_ids);
    for (uint32_t i = 0; i < o->batch.count; i++)
        o->pending[o->batch.items[i]] = true;
    for (uint32_t i = 0; i < o->batch.count; i++)
        if (o->pending[o->batch.items[i]])
            append(o, o->batch.items[i]);
}

static U32Vec order_backward(const PlanDraft *w) {
    Order o = {.w = w, .pending = NEW_COPY(w->scratch, bool, w->runs_backward, w->g->count)};
    for (NodeId n = w->g->n_inputs; n + 1 < w->g->count; n++) {
        if (w->p->of[n].side == SIDE_BACKWARD && o.pending[n]) {
            append_operands(&o, n);
            append(&o, n);
        }
    }
    append_operands(&o, w->g->count - 1);
    return o.nodes;
}

static bool touches_written_memory(const Problem *p, NodeId id) {
    const Node *node = &p->joint->nodes[id];
    for (uint32_t slot = 0; slot < node->n_inputs; slot++) {
        StorageId s = p->of[node->inputs[slot]].storage;
        if (s != NO_STORAGE && p->sides.last_forward_write[s] != NO_NODE)
            return true;
    }
    return false;
}

// The joint has a mask such as `relu <= 0` among the backward's nodes. If the forward computes it,
// it does so right after the last node that it depends on, and need not keep that node to the end.
static U32Vec order_forward(const PlanDraft *w) {
    const Graph *g = w->g;
    NodeId *anchor = node_table(w->scratch, g->count), *next = node_table(w->scratch, g->count);
    NodeId *last = NEW_RAW(w->scratch, NodeId, g->count);
    bool *follows = NEW(w->scratch, bool, g->count);
    for (NodeId n = g->n_inputs; n + 1 < g->count; n++) {
        if (!w->runs_forward[n])
            continue;
        if (w->p->of[n].side == SIDE_FORWARD || touches_written_memory(w->p, n)) {
            anchor[n] = last[n] = n;
            continue;
        }
        for (uint32_t slot = 0; slot < g->nodes[n].n_inputs; slot++) {
            NodeId other = anchor[g->nodes[n].inputs[slot]];
            if (other != NO_NODE && (anchor[n] == NO_NODE || other > anchor[n]))
                anchor[n] = other;
        }
        if (anchor[n] != NO_NODE) {
            next[last[anchor[n]]] = n;
            last[anchor[n]] = n;
            follows[n] = true;
        }
    }
    Order o = {.w = w, .pending = NEW_COPY(w->scratch, bool, w->runs_forward, g->count)};
    for (NodeId first = g->n_inputs; first + 1 < g->count; first++) {
        if (!w->runs_forward[first] || follows[first])
            continue;
        for (NodeId n = first; n != NO_NODE; n = next[n]) {
            if (o.pending[n]) {
                append_operands(&o, n);
                append(&o, n);
            }
        }
    }
    return o.nodes;
}

static PlanDraft planner_new(Arena *arena, const Problem *p) {
    uint32_t count = p->joint->count;
    PlanDraft w = {.p = p, .g = p->joint, .arena = arena, .scratch = arena_new(arena)};
    w.saved = NEW(arena, bool, count);
    w.runs_forward = NEW(w.scratch, bool, count);
    w.runs_backward = NEW(w.scratch, bool, count);
    return w;
}

static Plan finish_plan(PlanDraft *w, U32Vec backward) {
    backward = order_collectives(w->arena, w->p, backward);
    save_symbol_bindings(w);
    find_forward_nodes(w);
    Plan plan = {.saved = w->saved, .forward = order_forward(w), .backward = backward};
    arena_free(w->scratch);
    return plan;
}

Plan plan_from_saved(Arena *arena, const Problem *p, const bool *saved) {
    PlanDraft w = planner_new(arena, p);
    find_backward_nodes(&w, saved);
    save_views(&w);
    return finish_plan(&w, order_backward(&w));
}

static void save_missing_operands(PlanDraft *w, NodeId id, uint32_t first_slot) {
    const Node *node = &w->g->nodes[id];
    for (uint32_t slot = first_slot; slot < node->n_inputs; slot++) {
        NodeId operand = node->inputs[slot];
        if (!w->runs_backward[operand] && w->p->of[operand].side != SIDE_BACKWARD &&
            w->g->nodes[operand].role != ROLE_BACKWARD_STATE)
            w->saved[operand] = true;
    }
}

Plan plan_from_backward(Arena *arena, const Problem *p, U32Vec backward) {
    PlanDraft w = planner_new(arena, p);
    for (uint32_t i = 0; i < backward.count; i++) {
        save_missing_operands(&w, backward.items[i], 0);
        w.runs_backward[backward.items[i]] = true;
    }
    save_missing_operands(&w, w.g->count - 1,
                          graph_leading_output_slots(w.g, w.g->num_fwd_outputs));
    return finish_plan(&w, backward);
}

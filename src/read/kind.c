#include "read/kind.h"

typedef struct Inputs {
    uint32_t primals, tangents; // tokens included
    uint32_t forward_tokens, backward_tokens;
    uint32_t numbered; // named primals_N
    bool in_sequence;  // each primal is named by its position
    bool backward_offset;
} Inputs;

static bool takes_token(const Node *node) {
    return node->op->code == OP_WITH_EFFECTS || op_is(node->op, "prims._sink_tokens");
}

void mark_tokens(Graph *g) {
    for (NodeId n = g->n_inputs; n < g->count; n++) {
        NodeId token = takes_token(&g->nodes[n]) ? node_operand_at(&g->nodes[n], 0) : NO_NODE;
        if (token < g->n_inputs)
            g->nodes[token].flags |= NODE_TOKEN;
    }
}

static Inputs count_inputs(const Graph *g) {
    Inputs in = {.in_sequence = true};
    for (NodeId n = 0; n < g->n_inputs; n++) {
        const Node *node = &g->nodes[n];
        bool token = node->flags & NODE_TOKEN;
        if (node->role == ROLE_TANGENT) {
            in.tangents++;
            in.backward_tokens += token || strstr(node->name, "token");
        } else if (node->role == ROLE_PRIMAL || node->role == ROLE_SAVED) {
            Line name = {node->name, node->name + str_length(node->name)};
            int64_t number = line_starts(name, "primals_") ? line_number_after(name, "_") : -1;
            in.primals++;
            in.forward_tokens += token;
            in.numbered += number >= 0;
            in.in_sequence &= number == in.primals;
        }
        in.backward_offset |= text_starts(node->name, "bwd_base_offset");
    }
    return in;
}

int64_t joint_forward_outputs(const Graph *g) {
    Inputs in = count_inputs(g);
    return (int64_t)graph_n_outputs(g) - in.primals + in.forward_tokens - in.backward_tokens -
           in.backward_offset;
}

uint32_t backward_saved_inputs(const Graph *g) {
    return count_inputs(g).primals;
}

static bool may_be_gradient(const Type *gradient, const Type *primal) {
    if (!type_is_tensor(gradient) || !type_is_tensor(primal))
        return !type_is_scalar(primal);
    bool fits = gradient->rank == primal->rank;
    for (uint32_t i = 0; fits && i < primal->rank; i++)
        fits = gradient->sizes[i] == primal->sizes[i] || !dim_is_constant(gradient->sizes[i]) ||
               !dim_is_constant(primal->sizes[i]);
    return fits;
}

// The first primal whose slot, counting from output `first`, holds something of another shape.
static NodeId misfit_primal(const Graph *g, int64_t first) {
    uint32_t slot = (uint32_t)first;
    for (NodeId n = 0; n < g->n_inputs; n++) {
        if (g->nodes[n].role != ROLE_PRIMAL || (g->nodes[n].flags & NODE_TOKEN))
            continue;
        NodeId gradient = graph_output_node(g, slot++);
        if (gradient != NO_NODE && !may_be_gradient(g->nodes[gradient].type, g->nodes[n].type))
            return n;
    }
    return NO_NODE;
}

// The nodes that depend on a tangent or on a node pinned to the backward.
static bool *find_tainted(Arena *arena, const Graph *g) {
    bool *tainted = NEW(arena, bool, g->count);
    for (NodeId n = 0; n < g->count; n++) {
        tainted[n] = g->nodes[n].role == ROLE_TANGENT || g->nodes[n].tag == TAG_MUST_BE_BACKWARD;
        for (uint32_t slot = 0; slot < g->nodes[n].n_inputs; slot++)
            tainted[n] |= tainted[g->nodes[n].inputs[slot]];
    }
    return tainted;
}

static bool has_output_free_of_tangents(const Graph *g, int64_t count) {
    Arena *arena = arena_new(g->ctx->arena);
    const bool *tainted = find_tainted(arena, g);
    bool found = false;
    for (uint32_t i = 0; i < count; i++)
        found |= graph_output_node(g, i) != NO_NODE && !tainted[graph_output_node(g, i)];
    arena_free(arena);
    return found;
}

// A backward half has tangents too, but its other inputs are saved values under their own names,
// and all its outputs are gradients.
static bool looks_joint(const Graph *g, Inputs in, const KindHints *hints) {
    int64_t count = joint_forward_outputs(g);
    if (count < 1 || (in.numbered && !in.in_sequence) || misfit_primal(g, count) != NO_NODE)
        return false;
    if (has_output_free_of_tangents(g, count))
        return true;
    // Either a joint graph whose outputs are invalid, or a backward that saved only primals.
    return in.numbered && !hints->half_class;
}

GraphKind kind_guess(const Graph *g, const Heading *heading, const KindHints *hints) {
    if (heading->has_kind)
        return heading->kind;
    Inputs in = count_inputs(g);
    if (hints->joint_signature)
        return GRAPH_JOINT;
    if (hints->first_saved >= 0)
        return GRAPH_FORWARD;
    if (in.tangents)
        return hints->first_gradient != 0 && looks_joint(g, in, hints) ? GRAPH_JOINT
                                                                       : GRAPH_BACKWARD;
    return in.numbered && in.numbered == in.primals ? GRAPH_FORWARD : GRAPH_PLAIN;
}

static GraphKind choose_kind(const Graph *g, const Heading *heading, const KindHints *hints,
                             Place place) {
    const Options *options = &g->ctx->options;
    const char *given = option_text(options, "graph-kind", NULL);
    GraphKind kind = kind_guess(g, heading, hints);
    if (given) {
        kind_from_name((Line){given, given + strlen(given)}, &kind);
    } else if (!heading->has_kind && option_given(options, "num-fwd-outputs")) {
        kind = kind == GRAPH_FORWARD && !option_given(options, "side") ? kind : GRAPH_JOINT;
    } else if (!heading->has_kind && !heading->label && kind == GRAPH_BACKWARD) {
        diag(&g->ctx->diags, SEVERITY_NOTE, place, "assumed-kind",
             "taking this for a backward half, since its outputs are not forward values followed "
             "by a gradient per input; if it is a joint graph, give --num-fwd-outputs=N");
    }
    return kind;
}

static Status count_joint_outputs(Graph *g, Place place) {
    Diags *diags = &g->ctx->diags;
    int64_t count = joint_forward_outputs(g);
    if (count < 0 || count > graph_n_outputs(g))
        return diag_bad_input(diags, place, "num-fwd-outputs",
                              "cannot infer the forward outputs: the graph has %u outputs, fewer "
                              "than one gradient per input; give --num-fwd-outputs=N",
                              graph_n_outputs(g));
    g->num_fwd_outputs = (uint32_t)count;
    diag(diags, SEVERITY_NOTE, place, "assumed-fwd-outputs",
         "inferred %u forward output%s of %u, leaving one gradient per input; override with "
         "--num-fwd-outputs=N",
         g->num_fwd_outputs, count == 1 ? "" : "s", graph_n_outputs(g));
    NodeId misfit = misfit_primal(g, count);
    if (misfit != NO_NODE)
        diag(diags, SEVERITY_WARNING, place, "num-fwd-outputs",
             "the output that would be the gradient of `%s` has another shape, so that count may "
             "be wrong; give --num-fwd-outputs=N",
             g->nodes[misfit].name);
    return STATUS_OK;
}

static void count_forward_outputs(Graph *g, const KindHints *hints, int64_t from_siblings,
                                  Place place) {
    int64_t count = hints->first_saved >= 0 ? hints->first_saved : from_siblings;
    bool known = count >= 0 && count <= graph_n_outputs(g);
    g->num_fwd_outputs = known ? (uint32_t)count : graph_n_outputs(g);
    if (!known)
        diag(&g->ctx->diags, SEVERITY_NOTE, place, "assumed-fwd-outputs",
             "nothing says which outputs of this forward half are saved for its backward; taking "
             "none to be; override with --num-fwd-outputs=N");
    else if (hints->first_saved < 0)
        diag(&g->ctx->diags, SEVERITY_NOTE, place, "assumed-fwd-outputs",
             "inferred %u forward output%s of %u from the file's other graphs; override with "
             "--num-fwd-outputs=N",
             g->num_fwd_outputs, count == 1 ? "" : "s", graph_n_outputs(g));
}

static bool is_gradient_seed(const Node *node) {
    return op_is(node->op, "aten.ones_like") || op_is(node->op, "aten.full_like");
}

// A joint graph from torch.export has no tangents to show where its backward starts.
static void tag_backward_without_tangents(Graph *g) {
    Arena *arena = arena_new(g->ctx->arena);
    enum { FORWARD = 1, BACKWARD = 2, RESULT = 4 };
    uint8_t *needs = NEW(arena, uint8_t, g->count);
    for (uint32_t i = 0; i < graph_n_outputs(g); i++)
        if (graph_output_node(g, i) != NO_NODE)
            needs[graph_output_node(g, i)] |= i < g->num_fwd_outputs ? FORWARD | RESULT : BACKWARD;
    for (NodeId n = g->count - 1; n-- > g->n_inputs;)
        for (uint32_t slot = 0; slot < g->nodes[n].n_inputs; slot++)
            needs[g->nodes[n].inputs[slot]] |= needs[n] & (FORWARD | BACKWARD);
    // The backward starts by filling a tensor like the loss with ones: that stands for a tangent.
    NodeId seed = NO_NODE;
    for (NodeId n = g->n_inputs; n < g->count && seed == NO_NODE; n++)
        if (needs[n] == BACKWARD && is_gradient_seed(&g->nodes[n]) && g->nodes[n].n_inputs &&
            (needs[g->nodes[n].inputs[0]] & RESULT))
            seed = n;
    for (NodeId n = g->n_inputs; n < g->count; n++) {
        if (needs[n] != BACKWARD || g->nodes[n].tag != TAG_NONE)
            continue;
        // A view is left to follow its operand, which a memory limit may recompute.
        if (n == seed || (seed == NO_NODE && !op_has(g->nodes[n].op, OP_IS_VIEW)))
            g->nodes[n].tag = TAG_MUST_BE_BACKWARD;
        else if (seed != NO_NODE && n > seed)
            g->nodes[n].tag = TAG_BACKWARD;
    }
    arena_free(arena);
}

// Text has lost PyTorch's record of which pass wrote an input.
void note_assumed_sides(const Graph *g) {
    Arena *arena = arena_new(g->ctx->arena);
    const bool *tainted = NULL;
    NodeId first = NO_NODE;
    uint32_t count = 0;
    for (NodeId n = g->n_inputs; g->kind == GRAPH_JOINT && n < g->count; n++) {
        const Node *node = &g->nodes[n];
        if (!op_has(node->op, OP_MUTATES) || node->tag || node_operand_at(node, 0) >= g->n_inputs)
            continue;
        tainted = tainted ? tainted : find_tainted(arena, g);
        if (!tainted[n] && !count++)
            first = n;
    }
    if (count)
        node_diag(g, first, SEVERITY_NOTE, "assumed-side",
                  "the dump does not say which pass writes %s%s: assuming the forward; override "
                  "with --side=%s=backward",
                  g->nodes[node_operand_at(&g->nodes[first], 0)].name,
                  count > 1 ? arena_printf(arena, " and %u more", count - 1) : "",
                  g->nodes[first].name);
    arena_free(arena);
}

Status kind_settle(Graph *g, const Heading *heading, const KindHints *hints, int64_t from_siblings,
                   Place place) {
    g->kind = choose_kind(g, heading, hints, place);
    for (NodeId n = 0; g->kind == GRAPH_BACKWARD && n < g->n_inputs; n++)
        if (g->nodes[n].role == ROLE_PRIMAL)
            g->nodes[n].role = ROLE_SAVED;
    if (g->kind != GRAPH_JOINT && g->kind != GRAPH_FORWARD)
        return STATUS_OK;
    int64_t count = option_int(&g->ctx->options, "num-fwd-outputs", heading->num_fwd_outputs);
    if (count < 0 && heading->n_gradients)
        count = (int64_t)graph_n_outputs(g) - heading->n_gradients;
    if (count > graph_n_outputs(g))
        return diag_bad_input(&g->ctx->diags, place, "num-fwd-outputs",
                              "%lld forward outputs are asked for, but the graph has %u outputs",
                              (long long)count, graph_n_outputs(g));
    Status status = STATUS_OK;
    if (count >= 0)
        g->num_fwd_outputs = (uint32_t)count;
    else if (g->kind == GRAPH_FORWARD)
        count_forward_outputs(g, hints, from_siblings, place);
    else
        status = count_joint_outputs(g, place);
    if (!status && g->kind == GRAPH_JOINT && !count_inputs(g).tangents)
        tag_backward_without_tangents(g);
    return status;
}

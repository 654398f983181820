// Runs both programs on the abstract machine, on the same inputs, and compares their outcomes.
#include "check/equiv/equiv.h"

#include "check/equiv/outcome.h"
#include "rewrite/lower.h"

typedef struct Check {
    Machine machine;
    const Graph *before, *after, *backward;
    Outcome want, got;
    uint32_t this_case;
} Check;

static Site output_site(const Graph *g) {
    return (Site){g, g->count - 1};
}

static Outcome outcome_new(Machine *m, const Graph *original, const Datum *inputs, Site end) {
    uint32_t count = original->n_inputs + graph_n_outputs(original);
    Outcome outcome = {original, NEW(m->arena, Observed, count), count, end};
    for (NodeId id = 0; id < original->n_inputs; id++)
        outcome.items[id] = (Observed){{original, id}, id, id, true, inputs[id]};
    return outcome;
}

// Outputs `0` to `count` of `g` are the original's from `first` on.
static void add_outputs(Outcome *outcome, const Graph *g, const Datum *outputs, uint32_t first,
                        uint32_t count) {
    for (uint32_t i = 0; i < count; i++)
        outcome->items[outcome->original->n_inputs + first + i] =
            (Observed){output_site(g), first + i, graph_output_node(g, i), false, outputs[i]};
}

// Notes what the caller sees between the halves. A joint graph has by now run both, so it looks at
// what the forward's writes alone left.
static void look_halfway(Machine *m, Outcome *outcome) {
    const Graph *joint = outcome->original;
    for (uint32_t i = 0; i < joint->n_inputs + joint->num_fwd_outputs; i++) {
        Observed *o = &outcome->items[i];
        if (o->datum.kind != DATUM_TENSOR || (o->is_input && input_is_late(&joint->nodes[i])))
            continue;
        Held held = tensor_held(m, &o->datum.tensor);
        const Buffer *buffer = o->datum.tensor.buffer;
        if (buffer->derived && buffer->root->early != buffer->root->now)
            continue;
        held.contents = buffer->derived ? held.contents : buffer->early;
        o->halfway = (Seen){held_name(m, held), held};
        o->has_halfway = true;
    }
}

static const char *type_words(Machine *m, const Type *type) {
    Buf text = {.arena = m->arena};
    type_print(&text, m->ctx, type);
    return buf_text(&text);
}

// Gives input `id` of `g` the original's input `from`.
static Status pass_input(Check *c, const Graph *g, NodeId id, NodeId from, Datum *inputs) {
    Machine *m = &c->machine;
    const Type *type = g->nodes[id].type, *original = c->before->nodes[from].type;
    if (types_conflict(original, type))
        return blame_verdict(m, STATUS_FINDING, (Site){g, id}, "input %s is %s, but %s is %s",
                             g->nodes[id].name, type_words(m, type), c->before->nodes[from].name,
                             type_words(m, original));
    inputs[id] = c->got.items[from].datum;
    c->got.items[from].site = (Site){g, id};
    return STATUS_OK;
}

static Status blame_count(Machine *m, Site place, const char *subject, uint32_t has,
                          const char *what, uint32_t wanted) {
    return blame_verdict(m, STATUS_FINDING, place, "%s has %u %s%s where the original calls for %u",
                         subject, has, what, has == 1 ? "" : "s", wanted);
}

// Both ran on the original's inputs. If only the rewrite says that those overlap, writes matter.
static void doubt_overlaps(Check *c) {
    Machine *m = &c->machine;
    for (NodeId id = 0; id < c->before->n_inputs; id++) {
        const Observed *got = &c->got.items[id];
        if (got->datum.kind == DATUM_TENSOR && got->datum.tensor.buffer->root->version &&
            site_node(got->site)->detail->storage && !c->before->nodes[id].detail->storage &&
            got->site.graph != c->backward)
            m->doubt = (Fault){
                STATUS_UNDECIDED, got->site,
                arena_printf(m->arena, "%s is written, and shares a storage only in the rewrite",
                             site_node(got->site)->name)};
    }
}

static Status run_whole(Check *c) {
    Machine *m = &c->machine;
    const Graph *g = c->after;
    if (g->n_inputs != c->before->n_inputs)
        return blame_count(m, (Site){g, 0}, "the rewrite", g->n_inputs, "input",
                           c->before->n_inputs);
    if (graph_n_outputs(g) != graph_n_outputs(c->before))
        return blame_count(m, output_site(g), "the rewrite", graph_n_outputs(g), "output",
                           graph_n_outputs(c->before));
    Datum *inputs = NEW_RAW(m->arena, Datum, g->n_inputs);
    for (NodeId id = 0; id < g->n_inputs; id++)
        if (pass_input(c, g, id, id, inputs) != STATUS_OK)
            return STATUS_FINDING;
    const Datum *outputs = machine_run(m, g, inputs);
    if (outputs)
        add_outputs(&c->got, g, outputs, 0, graph_n_outputs(g));
    return STATUS_OK;
}

// Passes a half, from its input `first` on, the joint's inputs of that half: by name if they all
// have one of those names, else in order.
static Status pass_half(Check *c, const Graph *g, NodeId first, bool late, Datum *inputs) {
    Machine *m = &c->machine;
    U32Vec own = {0};
    Map by_name = {0};
    for (NodeId id = 0; id < c->before->n_inputs; id++)
        if (input_is_late(&c->before->nodes[id]) == late) {
            VEC_PUSH(m->arena, own, id);
            map_put(m->arena, &by_name, MAP_KEY(c->before->nodes[id].name), id);
        }
    bool named = true;
    for (NodeId id = first; id < g->n_inputs; id++) {
        named &= map_get(&by_name, MAP_KEY(g->nodes[id].name)) != MAP_NONE;
        if (!late && input_is_late(&g->nodes[id]))
            return blame_verdict(m, STATUS_FINDING, (Site){g, id},
                                 "the forward takes %s, which only the backward has",
                                 g->nodes[id].name);
    }
    if (!named && first + own.count != g->n_inputs)
        return blame_count(m, (Site){g, 0}, late ? "the backward" : "the forward", g->n_inputs,
                           "input", first + own.count);
    for (NodeId id = first; id < g->n_inputs; id++) {
        NodeId from = named ? map_get(&by_name, MAP_KEY(g->nodes[id].name)) : own.items[id - first];
        if (pass_input(c, g, id, from, inputs) != STATUS_OK)
            return STATUS_FINDING;
    }
    return STATUS_OK;
}

static void overwrite_inputs(Check *c) {
    Machine *m = &c->machine;
    for (NodeId id = 0; id < c->before->n_inputs; id++) {
        const Observed *input = &c->got.items[id];
        if (!(c->before->nodes[id].flags & NODE_OVERWRITTEN) || input->datum.kind != DATUM_TENSOR)
            continue;
        m->site = input->site;
        const Tensor *tensor = &input->datum.tensor;
        tensor_write(m, tensor, held_atom(m, name_pair(SALT_OVERWRITTEN, id), tensor->grid, NULL),
                     true);
    }
}

// Whether the backward is compiled for another size or other strides than it is given. PyTorch's
// own annotations can be stale, so one that both halves share is let pass.
static bool expects_another(Machine *m, const Type *type, const Type *returned,
                            const Datum *given) {
    if (given->kind == DATUM_SCALAR)
        return (type->kind == TYPE_INT || type->kind == TYPE_BOOL) && type->value != DIM_UNKNOWN &&
               !given->step && given->name != scalar_name(type->value);
    const Grid *grid = grid_of_type(m, type);
    return given->kind == DATUM_TENSOR && given->tensor.real && grid && !grid->empty &&
           type_has_real_strides(type) && given->tensor.strides != grid->strides &&
           types_conflict(type, returned);
}

// The forward returns symbolic scalars last, and the backward takes them first.
static Status pass_saved(Check *c, const Datum *outputs, uint32_t n_saved, Datum *inputs) {
    Machine *m = &c->machine;
    const Graph *g = c->backward;
    uint32_t scalars = 0;
    while (scalars < n_saved && type_is_scalar(g->nodes[scalars].type))
        scalars++;
    for (NodeId id = 0; id < n_saved; id++) {
        uint32_t output = c->before->num_fwd_outputs + (id + n_saved - scalars) % n_saved;
        NodeId saved = graph_output_node(c->after, output);
        const Node *input = &g->nodes[id],
                   *returned = saved == NO_NODE ? input : &c->after->nodes[saved];
        inputs[id] = outputs[output];
        if (expects_another(m, input->type, returned->type, &inputs[id]))
            return blame_verdict(
                m, STATUS_FINDING, (Site){g, id},
                "the backward takes %s as %s, but in its place the forward saves %s", input->name,
                type_words(m, input->type),
                saved == NO_NODE ? "a constant" : type_words(m, returned->type));
    }
    return STATUS_OK;
}

static Status run_halves(Check *c) {
    Machine *m = &c->machine;
    const Graph *forward = c->after, *backward = c->backward;
    uint32_t n_forward = c->before->num_fwd_outputs,
             n_rest = graph_n_outputs(c->before) - n_forward;
    if (graph_n_outputs(forward) < n_forward)
        return blame_count(m, output_site(forward), "the forward", graph_n_outputs(forward),
                           "output", n_forward);
    if (graph_n_outputs(backward) != n_rest)
        return blame_count(m, output_site(backward), "the backward", graph_n_outputs(backward),
                           "output", n_rest);
    uint32_t n_saved = graph_n_outputs(forward) - n_forward;
    if (backward->n_inputs < n_saved)
        return blame_verdict(m, STATUS_FINDING, (Site){backward, 0},
                             "the forward saves %u values, but the backward has %u inputs", n_saved,
                             backward->n_inputs);
    Datum *inputs = NEW_RAW(m->arena, Datum, forward->n_inputs);
    if (pass_half(c, forward, 0, false, inputs) != STATUS_OK)
        return STATUS_FINDING;
    const Datum *outputs = machine_run(m, forward, inputs);
    if (!outputs)
        return STATUS_OK;
    add_outputs(&c->got, forward, outputs, 0, n_forward);
    look_halfway(m, &c->got);
    overwrite_inputs(c);
    inputs = NEW_RAW(m->arena, Datum, backward->n_inputs);
    if (pass_saved(c, outputs, n_saved, inputs) != STATUS_OK ||
        pass_half(c, backward, n_saved, true, inputs) != STATUS_OK)
        return STATUS_FINDING;
    outputs = machine_run(m, backward, inputs);
    if (outputs)
        add_outputs(&c->got, backward, outputs, n_forward, n_rest);
    return STATUS_OK;
}

static bool has_kernel_table(const Graph *g) {
    return !g || g->module->kernels.count;
}

static void run_original(Check *c) {
    Machine *m = &c->machine;
    const Graph *g = c->before;
    const Datum *inputs = machine_inputs(m, g), *outputs = machine_run(m, g, inputs);
    if (!outputs)
        return;
    c->want = outcome_new(m, g, inputs, output_site(g));
    add_outputs(&c->want, g, outputs, 0, graph_n_outputs(g));
    if (c->backward)
        look_halfway(m, &c->want);
}

static Status compare(Check *c) {
    Machine *m = &c->machine;
    const Graph *last = c->backward ? c->backward : c->after;
    m->two_files = c->before->module != c->after->module;
    m->by_kernel_table =
        has_kernel_table(c->before) && has_kernel_table(c->after) && has_kernel_table(c->backward);
    signatures_learn(m, c->before);
    signatures_learn(m, c->after);
    if (c->backward)
        signatures_learn(m, c->backward);
    views_learn_sizes(m, c->before);
    run_original(c);
    m->program = &m->programs[1];
    c->got = outcome_new(m, c->before, machine_inputs(m, c->before), output_site(last));
    Status status = m->patience < 0 ? STATUS_OK : c->backward ? run_halves(c) : run_whole(c);
    if (m->patience < 0)
        return blame_verdict(m, STATUS_UNDECIDED, m->site,
                             "too many writes go through views, or to operands, that may overlap");
    if (status != STATUS_OK)
        return status;
    if (m->fault.status == STATUS_FINDING)
        return blame_verdict(m, STATUS_FINDING, m->fault.site, "%s", m->fault.message);
    uint32_t diagnostics = m->ctx->diags.list.count;
    status = outcomes_compare(m, &c->want, &c->got, c->backward != NULL);
    doubt_overlaps(c);
    if (status == STATUS_OK && m->fault.status == STATUS_OK)
        m->fault = m->doubt;
    if (status == STATUS_FINDING || m->fault.status == STATUS_OK)
        return status;
    m->ctx->diags.list.count = diagnostics;
    return blame_verdict(m, STATUS_UNDECIDED, m->fault.site, "%s", m->fault.message);
}

// Raises *effort if that might change the verdict, or explain it.
static Status attempt(Check *c, Effort *effort) {
    Context *ctx = c->before->ctx;
    Arena *arena = arena_new(ctx->arena);
    Machine *m = &c->machine;
    uint32_t nodes = c->before->count + c->after->count + (c->backward ? c->backward->count : 0);
    uint32_t diagnostics = ctx->diags.list.count;
    machine_init(m, ctx, arena, nodes, *effort);
    m->this_case = c->this_case;
    m->reader.bounds = bounds_learn(arena, c->before);
    Status status = stated_writes_parse(arena, ctx, &m->stated);
    if (status == STATUS_OK)
        status = compare(c);
    bool open = (status == STATUS_FINDING || status == STATUS_UNDECIDED) &&
                (m->reader.ran_out || !m->explains);
    if (open)
        ctx->diags.list.count = diagnostics;
    if (open && *effort == EFFORT_THOROUGH)
        status = blame_verdict(m, STATUS_UNDECIDED, c->got.end,
                               "the writes overlap in too many ways to be traced");
    if (open)
        *effort = m->reader.ran_out ? EFFORT_THOROUGH : EFFORT_EXPLAIN;
    for (uint32_t i = 0; i < m->assumptions.count && !open && !c->this_case; i++) {
        const Fault *assumption = &m->assumptions.items[i];
        node_diag(assumption->site.graph, assumption->site.node, SEVERITY_NOTE, assumption->code,
                  "%s", assumption->message);
    }
    arena_free(arena);
    return status;
}

static void free_lowered(const Graph *lowered, const Graph *given) {
    if (lowered != given)
        graph_free((Graph *)lowered);
}

Status equiv_check(const Graph *before, const Graph *after, const Graph *after_backward) {
    if (after_backward && before->kind != GRAPH_JOINT)
        return diag_bad_input(&before->ctx->diags, node_place(before, 0), "not-joint",
                              "only a joint graph can be compared with a forward and a backward, "
                              "and this is a %s graph",
                              graph_kind_name(before->kind));
    Check c = {.before = graph_lower(before),
               .after = graph_lower(after),
               .backward = after_backward ? graph_lower(after_backward) : NULL};
    Effort effort = EFFORT_PROVE, tried;
    Status status;
    do {
        tried = effort;
        status = attempt(&c, &effort);
    } while (effort != tried || (status == STATUS_OK && ++c.this_case < c.machine.n_cases));
    free_lowered(c.before, before);
    free_lowered(c.after, after);
    free_lowered(c.backward, after_backward);
    return status;
}

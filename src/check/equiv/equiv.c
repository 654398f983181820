// Runs both programs on the abstract interpreter, on the same inputs, and compares what they leave.
#include "check/equiv/equiv.h"

#include "check/equiv/algebra.h"
#include "check/equiv/outcome.h"
#include "check/transfers.h"
#include "check/unchunk.h"
#include "rewrite/lower.h"

enum { WORK_PER_NODE = 64, SPARE_WORK = 1 << 23 };

typedef enum Effort {
    EFFORT_PROVE,    // which is all that a right rewrite takes
    EFFORT_EXPLAIN,  // also keep what it takes to trace a difference
    EFFORT_THOROUGH, // also work out the reads that cross many writes
} Effort;

typedef VEC(Diagnostic) DiagnosticVec;

typedef struct EquivCheck {
    Memory memory;
    PendingCall call;
    Interpreter interpreter;
    const Graph *before, *after, *backward;
    Observables want, got;
    uint32_t this_case;
    AlgebraLevel algebra;
    bool one_float, new_seeds;
    const Memo *cuts;
} EquivCheck;

static NodeRef output_site(const Graph *g) {
    return (NodeRef){g, g->count - 1};
}

static Observables outcome_new(Interpreter *in, const Graph *original, const AbsValue *inputs,
                               NodeRef end) {
    uint32_t count = original->n_inputs + graph_n_outputs(original);
    Observables outcome = {original, NEW(in->arena, Observable, count), count, end};
    for (NodeId id = 0; id < original->n_inputs; id++)
        outcome.items[id] = (Observable){{original, id}, id, id, true, inputs[id]};
    return outcome;
}

// Outputs `0` to `count` of `g` are the original's from `first` on.
static void add_outputs(Observables *outcome, const Graph *g, const AbsValue *outputs,
                        uint32_t first, uint32_t count) {
    for (uint32_t i = 0; i < count; i++)
        outcome->items[outcome->original->n_inputs + first + i] =
            (Observable){output_site(g), first + i, graph_output_node(g, i), false, outputs[i]};
}

// Notes what the caller sees between the halves. A joint graph has by now run both, so it looks at
// what the forward's writes alone left.
static void look_halfway(Interpreter *in, Observables *outcome) {
    const Graph *joint = outcome->original;
    for (uint32_t i = 0; i < joint->n_inputs + joint->num_fwd_outputs; i++) {
        Observable *o = &outcome->items[i];
        if (o->val.kind != ABS_TENSOR || (o->is_input && input_is_backward(&joint->nodes[i])))
            continue;
        Elements elements = tensor_elements(in->mem, &o->val.tensor);
        const AbsStorage *storage = o->val.tensor.storage;
        if (storage->opaque && storage->root->forward_only != storage->root->now)
            continue;
        elements.contents = storage->opaque ? elements.contents : storage->forward_only;
        o->halfway = (ValueRead){elements_hash(in->mem, elements), elements};
        o->has_halfway = true;
    }
}

static const char *type_words(Interpreter *in, const Type *type) {
    Buf text = {.arena = in->arena};
    type_print(&text, in->ctx, type);
    return buf_text(&text);
}

// Gives input `id` of `g` the original's input `from`.
static Status pass_input(EquivCheck *c, const Graph *g, NodeId id, NodeId from, AbsValue *inputs) {
    Interpreter *in = &c->interpreter;
    const Type *type = g->nodes[id].type, *original = c->before->nodes[from].type;
    if (types_conflict(original, type))
        return report_verdict(STATUS_FINDING, (NodeRef){g, id}, "input %s is %s, but %s is %s",
                              g->nodes[id].name, type_words(in, type), c->before->nodes[from].name,
                              type_words(in, original));
    inputs[id] = c->got.items[from].val;
    c->got.items[from].site = (NodeRef){g, id};
    return STATUS_OK;
}

static Status explain_count(NodeRef place, const char *subject, uint32_t has, const char *what,
                            uint32_t wanted) {
    return report_verdict(STATUS_FINDING, place, "%s has %u %s%s where the original calls for %u",
                          subject, has, what, has == 1 ? "" : "s", wanted);
}

// Both ran on the original's inputs. If only the rewrite says that those overlap, writes matter.
static void doubt_overlaps(EquivCheck *c) {
    Interpreter *in = &c->interpreter;
    for (NodeId id = 0; id < c->before->n_inputs; id++) {
        const Observable *got = &c->got.items[id];
        in->site = got->site;
        if (got->val.kind == ABS_TENSOR && got->val.tensor.storage->root->version &&
            ref_node(got->site)->detail->storage && !c->before->nodes[id].detail->storage &&
            got->site.graph != c->backward)
            note_doubt(in, "%s is written, and shares a storage only in the rewrite",
                       ref_node(got->site)->name);
    }
}

static Status run_whole(EquivCheck *c) {
    Interpreter *in = &c->interpreter;
    const Graph *g = c->after;
    if (g->n_inputs != c->before->n_inputs)
        return explain_count((NodeRef){g, 0}, "the rewrite", g->n_inputs, "input",
                             c->before->n_inputs);
    if (graph_n_outputs(g) != graph_n_outputs(c->before))
        return explain_count(output_site(g), "the rewrite", graph_n_outputs(g), "output",
                             graph_n_outputs(c->before));
    AbsValue *inputs = NEW_RAW(in->arena, AbsValue, g->n_inputs);
    for (NodeId id = 0; id < g->n_inputs; id++)
        if (pass_input(c, g, id, id, inputs) != STATUS_OK)
            return STATUS_FINDING;
    const AbsValue *outputs = run_graph(in, g, inputs);
    if (outputs)
        add_outputs(&c->got, g, outputs, 0, graph_n_outputs(g));
    return STATUS_OK;
}

// Passes a half, from its input `first` on, the joint's inputs of that half: by name if they all
// have one of those names, else in order.
static Status pass_half(EquivCheck *c, const Graph *g, NodeId first, bool backward,
                        AbsValue *inputs) {
    Interpreter *in = &c->interpreter;
    U32Vec own = {0};
    Map by_name = {0};
    for (NodeId id = 0; id < c->before->n_inputs; id++)
        if (input_is_backward(&c->before->nodes[id]) == backward) {
            VEC_PUSH(in->arena, own, id);
            map_put(in->arena, &by_name, MAP_KEY(c->before->nodes[id].name), id);
        }
    bool named = true;
    for (NodeId id = first; id < g->n_inputs; id++) {
        named &= map_get(&by_name, MAP_KEY(g->nodes[id].name)) != MAP_NONE;
        if (!backward && input_is_backward(&g->nodes[id]))
            return report_verdict(STATUS_FINDING, (NodeRef){g, id},
                                  "the forward takes %s, which only the backward has",
                                  g->nodes[id].name);
    }
    if (!named && first + own.count != g->n_inputs)
        return explain_count((NodeRef){g, 0}, backward ? "the backward" : "the forward",
                             g->n_inputs, "input", first + own.count);
    for (NodeId id = first; id < g->n_inputs; id++) {
        NodeId from = named ? map_get(&by_name, MAP_KEY(g->nodes[id].name)) : own.items[id - first];
        if (pass_input(c, g, id, from, inputs) != STATUS_OK)
            return STATUS_FINDING;
    }
    return STATUS_OK;
}

static void overwrite_inputs(EquivCheck *c) {
    Interpreter *in = &c->interpreter;
    for (NodeId id = 0; id < c->before->n_inputs; id++) {
        const Observable *input = &c->got.items[id];
        if (!(c->before->nodes[id].flags & NODE_OVERWRITTEN) || input->val.kind != ABS_TENSOR)
            continue;
        in->site = input->site;
        const AbsTensor *tensor = &input->val.tensor;
        tensor_write(in->mem, tensor,
                     elements_atom(in->mem, hash_pair(SALT_OVERWRITTEN, id), tensor->meta, NULL),
                     true);
    }
}

// Whether the backward is compiled for another size or other strides than it is given. PyTorch's
// own annotations can be stale, so one that both halves share is let pass.
static bool expects_another(Interpreter *in, const Type *type, const Type *returned,
                            const AbsValue *given) {
    if (given->kind == ABS_SCALAR)
        return (type->kind == TYPE_INT || type->kind == TYPE_BOOL) && type->value != DIM_UNKNOWN &&
               !given->record && given->hash != scalar_hash(type->value);
    const TensorMeta *meta = meta_of_type(in->mem, type);
    return given->kind == ABS_TENSOR && given->tensor.strides_known && meta && !meta->empty &&
           type_has_real_strides(type) && given->tensor.strides != meta->strides &&
           types_conflict(type, returned);
}

// The forward returns symbolic scalars last, and the backward takes them first.
static Status pass_saved(EquivCheck *c, const AbsValue *outputs, uint32_t n_saved,
                         AbsValue *inputs) {
    Interpreter *in = &c->interpreter;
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
        if (expects_another(in, input->type, returned->type, &inputs[id]))
            return report_verdict(
                STATUS_FINDING, (NodeRef){g, id},
                "the backward takes %s as %s, but in its place the forward saves %s", input->name,
                type_words(in, input->type),
                saved == NO_NODE ? "a constant" : type_words(in, returned->type));
    }
    return STATUS_OK;
}

static Status run_halves(EquivCheck *c) {
    Interpreter *in = &c->interpreter;
    const Graph *forward = c->after, *backward = c->backward;
    uint32_t n_forward = c->before->num_fwd_outputs,
             n_rest = graph_n_outputs(c->before) - n_forward;
    if (graph_n_outputs(forward) < n_forward)
        return explain_count(output_site(forward), "the forward", graph_n_outputs(forward),
                             "output", n_forward);
    if (graph_n_outputs(backward) != n_rest)
        return explain_count(output_site(backward), "the backward", graph_n_outputs(backward),
                             "output", n_rest);
    uint32_t n_saved = graph_n_outputs(forward) - n_forward;
    if (backward->n_inputs < n_saved)
        return report_verdict(STATUS_FINDING, (NodeRef){backward, 0},
                              "the forward saves %u values, but the backward has %u inputs",
                              n_saved, backward->n_inputs);
    AbsValue *inputs = NEW_RAW(in->arena, AbsValue, forward->n_inputs);
    if (pass_half(c, forward, 0, false, inputs) != STATUS_OK)
        return STATUS_FINDING;
    const AbsValue *outputs = run_graph(in, forward, inputs);
    if (!outputs)
        return STATUS_OK;
    add_outputs(&c->got, forward, outputs, 0, n_forward);
    look_halfway(in, &c->got);
    overwrite_inputs(c);
    inputs = NEW_RAW(in->arena, AbsValue, backward->n_inputs);
    if (pass_saved(c, outputs, n_saved, inputs) != STATUS_OK ||
        pass_half(c, backward, n_saved, true, inputs) != STATUS_OK)
        return STATUS_FINDING;
    outputs = run_graph(in, backward, inputs);
    if (outputs)
        add_outputs(&c->got, backward, outputs, n_forward, n_rest);
    return STATUS_OK;
}

static bool has_kernel_table(const Graph *g) {
    return !g || g->module->kernels.count;
}

static void run_original(EquivCheck *c) {
    Interpreter *in = &c->interpreter;
    const Graph *g = c->before;
    const AbsValue *inputs = make_inputs(in, g, SALT_INPUT), *outputs = run_graph(in, g, inputs);
    if (!outputs)
        return;
    c->want = outcome_new(in, g, inputs, output_site(g));
    add_outputs(&c->want, g, outputs, 0, graph_n_outputs(g));
    if (c->backward)
        look_halfway(in, &c->want);
}

static Status compare(EquivCheck *c) {
    Interpreter *in = &c->interpreter;
    const Graph *last = c->backward ? c->backward : c->after;
    in->two_files = c->before->module != c->after->module;
    in->by_kernel_table =
        has_kernel_table(c->before) && has_kernel_table(c->after) && has_kernel_table(c->backward);
    signatures_learn(in, c->before);
    signatures_learn(in, c->after);
    if (c->backward)
        signatures_learn(in, c->backward);
    views_learn_sizes(in, c->before);
    run_original(c);
    in->program = &in->programs[1];
    c->got = outcome_new(in, c->before, make_inputs(in, c->before, SALT_INPUT), output_site(last));
    Status status = in->mem->budget < 0 ? STATUS_OK : c->backward ? run_halves(c) : run_whole(c);
    if (in->mem->budget < 0)
        return report_verdict(STATUS_UNDECIDED, in->site,
                              "too many writes go through views, or to operands, that may overlap");
    if (status != STATUS_OK)
        return status;
    if (in->difference.status == STATUS_FINDING)
        return report_verdict(STATUS_FINDING, in->difference.site, "%s", in->difference.message);
    uint32_t diagnostics = in->ctx->diags.list.count;
    status = observables_compare(in, &c->want, &c->got, c->backward != NULL);
    doubt_overlaps(c);
    if (status == STATUS_OK && in->difference.status == STATUS_OK)
        in->difference = in->doubt;
    if (status == STATUS_FINDING || in->difference.status == STATUS_OK)
        return status;
    in->ctx->diags.list.count = diagnostics;
    return report_verdict(STATUS_UNDECIDED, in->difference.site, "%s", in->difference.message);
}

// Raises *effort if that might change the verdict, or explain it.
static Status attempt(EquivCheck *c, Effort *effort) {
    Context *ctx = c->before->ctx;
    Arena *arena = arena_new(ctx->arena);
    Interpreter *in = &c->interpreter;
    uint32_t nodes = c->before->count + c->after->count + (c->backward ? c->backward->count : 0);
    uint32_t diagnostics = ctx->diags.list.count;
    int64_t budget = SPARE_WORK + (int64_t)nodes * WORK_PER_NODE;
    ContentsReader reader = {ctx,
                             arena,
                             *effort == EFFORT_THOROUGH,
                             *effort != EFFORT_PROVE,
                             budget,
                             .bounds = bounds_learn(arena, c->before)};
    c->memory = (Memory){ctx, arena, &in->site, reader, budget};
    c->call = (PendingCall){0};
    *in = (Interpreter){ctx,
                        arena,
                        &c->memory,
                        inference_new(ctx, arena),
                        .program = in->programs,
                        .call = &c->call,
                        .this_case = c->this_case,
                        .n_cases = 1};
    in->algebra = c->algebra;
    in->new_seeds = c->new_seeds;
    in->cuts = c->cuts;
    c->memory.one_float = c->one_float;
    c->memory.ones =
        c->algebra ? contents_atom(arena, SALT_FILL, NULL, output_site(c->before)) : NULL;
    in->programs[0].generator = in->programs[1].generator = SALT_GENERATOR;
    map_reserve(arena, &in->original.types.index, nodes / 2);
    Status status = stated_writes_parse(arena, ctx, &in->stated);
    if (status == STATUS_OK)
        status = compare(c);
    bool open = (status == STATUS_FINDING || status == STATUS_UNDECIDED) &&
                (in->mem->reader.ran_out || !in->mem->reader.explains);
    if (open)
        ctx->diags.list.count = diagnostics;
    if (open && *effort == EFFORT_THOROUGH)
        status = report_verdict(STATUS_UNDECIDED, c->got.end,
                                "the writes overlap in too many ways to be traced");
    if (open)
        *effort = in->mem->reader.ran_out ? EFFORT_THOROUGH : EFFORT_EXPLAIN;
    for (uint32_t i = 0; i < in->assumptions.count && !open && !c->this_case; i++) {
        const CheckNote *assumption = &in->assumptions.items[i];
        node_diag(assumption->site.graph, assumption->site.node, SEVERITY_NOTE, assumption->code,
                  "%s", assumption->message);
    }
    arena_free(arena);
    return status;
}

// Makes as many runs as the effort and the cases take.
static Status decide(EquivCheck *c) {
    Effort effort = c->algebra ? EFFORT_EXPLAIN : EFFORT_PROVE, tried;
    Status status;
    c->this_case = 0;
    do {
        tried = effort;
        status = attempt(c, &effort);
    } while (effort != tried || (status == STATUS_OK && ++c->this_case < c->interpreter.n_cases));
    return status;
}

static void free_lowered(const Graph *lowered, const Graph *given) {
    if (lowered != given)
        graph_free((Graph *)lowered);
}

static Status check_graphs(const Graph *before, const Graph *after, const Graph *after_backward) {
    if (after_backward && before->kind != GRAPH_JOINT)
        return diag_bad_input(&before->ctx->diags, node_place(before, 0), "not-joint",
                              "only a joint graph can be compared with a forward and a backward, "
                              "and this is a %s graph",
                              graph_kind_name(before->kind));
    if (chunks_check(after) != STATUS_OK ||
        (after_backward && chunks_check(after_backward) != STATUS_OK))
        return STATUS_UNDECIDED;
    EquivCheck c = {.before = chunks_inline(graph_lower(before)),
                    .after = chunks_inline(graph_lower(after)),
                    .backward = after_backward ? chunks_inline(graph_lower(after_backward)) : NULL};
    if (after->module->subgraphs.count)
        c.before = chunks_scale_late(c.before, after_backward ? after_backward : after);
    Status status = decide(&c);
    free_lowered(c.before, before);
    free_lowered(c.after, after);
    free_lowered(c.backward, after_backward);
    return status;
}

typedef struct OpCensus {
    uint32_t attentions, seeded, reinterpreting;
} OpCensus;

static void count_ops(const Graph *g, OpCensus *census) {
    for (NodeId id = 0; g && id < g->count; id++) {
        const Node *node = &g->nodes[id];
        const Op *op = node->op;
        census->attentions += op->cost == COST_ATTENTION || op->cost == COST_ATTENTION_BACKWARD;
        census->seeded += op_has(op, OP_SEEDED) || text_starts(op->name, "prims.inductor_seed");
        census->reinterpreting += op->code == OP_VIEW_DTYPE || op->code == OP_VIEW_AS_REAL ||
                                  op->code == OP_VIEW_AS_COMPLEX || node->detail->storage;
        if (node->detail->subgraph)
            census->reinterpreting++;
    }
}

// Takes the diagnostics from `start` on out of the list.
static DiagnosticVec take_diagnostics(Context *ctx, uint32_t start) {
    DiagnosticVec taken = {0};
    for (uint32_t i = start; i < ctx->diags.list.count; i++)
        VEC_PUSH(ctx->arena, taken, ctx->diags.list.items[i]);
    ctx->diags.list.count = start;
    return taken;
}

static void put_diagnostics(Context *ctx, DiagnosticVec list) {
    for (uint32_t i = 0; i < list.count; i++)
        VEC_PUSH(ctx->diags.arena, ctx->diags.list, list.items[i]);
}

// Goes on past each pair of values that it cannot decide, by taking them for equal. The verdict is
// then at best undecided, but a fault further on is still refuted.
static Status decide_past_cuts(EquivCheck *c, unsigned *up_to) {
    enum { MOST_WORK = 1 << 21, LEAST_CUTS = 8, MOST_SHOWN = 8 };
    Context *ctx = c->before->ctx;
    Memo cuts = {0};
    c->cuts = &cuts;
    DiagnosticVec open = {0}, notes = {0};
    uint32_t start = ctx->diags.list.count, n_open = 0;
    Status status;
    for (uint32_t round = 0;; round++) {
        status = decide(c);
        CutPoint cut = c->interpreter.next_cut;
        if (status != STATUS_UNDECIDED || !cut.got || memo_get(&cuts, cut.got) ||
            round > LEAST_CUTS + MOST_WORK / c->before->count ||
            (!cut.constant && c->algebra != ALGEBRA_ROUNDING))
            break;
        const CutPoint *kept = NEW_COPY(ctx->arena, CutPoint, &cut, 1);
        memo_put(ctx->arena, &cuts, cut.got, kept);
        memo_put(ctx->arena, &cuts, cut.want, kept);
        DiagnosticVec said = take_diagnostics(ctx, start);
        Diagnostic note = said.items[0];
        note.severity = SEVERITY_NOTE;
        note.code = cut.constant ? "assumed-constant" : "assumed-equal";
        note.message = cut.constant
                           ? arena_printf(ctx->arena,
                                          "the original lacks the element of its constant %s: "
                                          "assuming %.9g, as the rewrite has it",
                                          cut.constant, cut.number)
                           : arena_printf(ctx->arena, "going on as if these agreed: %s",
                                          strstr(note.message, "differ: ") + strlen("differ: "));
        open = cut.constant || n_open++ ? open : said;
        if (cut.constant || n_open <= MOST_SHOWN)
            VEC_PUSH(ctx->arena, notes, note);
        *up_to |= cut.constant ? UP_TO_CONSTANTS : 0;
    }
    if (n_open && status != STATUS_FINDING) {
        take_diagnostics(ctx, start);
        put_diagnostics(ctx, open);
    }
    put_diagnostics(ctx, notes);
    if (n_open && status == STATUS_OK)
        diag(&ctx->diags, SEVERITY_NOTE, NOWHERE, NULL,
             "apart from %u such place%s, the graphs agree", n_open, n_open == 1 ? "" : "s");
    *up_to |= c->interpreter.reseeded ? UP_TO_RANDOM : 0;
    return (n_open && status == STATUS_OK) || (status == STATUS_FINDING && c->memory.lost_a_scale)
               ? STATUS_UNDECIDED
               : status;
}

static Status check_with_algebra(const Graph *const graphs[3], AlgebraLevel level,
                                 unsigned *up_to) {
    OpCensus before = {0}, after = {0};
    for (int i = 0; i < 3; i++)
        count_ops(graphs[i], i ? &after : &before);
    const Graph *spelled[3] = {0};
    for (int i = 0; i < 3 && graphs[i]; i++) {
        const Graph *lowered = graph_lower(graphs[i]);
        spelled[i] = graph_decompose(lowered, level, i == 0, before.attentions != after.attentions);
        free_lowered(lowered, graphs[i]);
    }
    EquivCheck c = {.before = spelled[0],
                    .after = spelled[1],
                    .backward = spelled[2],
                    .algebra = level,
                    .one_float = level == ALGEBRA_ROUNDING && !before.reinterpreting &&
                                 !after.reinterpreting,
                    .new_seeds = !before.seeded};
    *up_to = level == ALGEBRA_ROUNDING ? UP_TO_ROUNDING : 0;
    Status status = decide_past_cuts(&c, up_to);
    for (int i = 0; i < 3; i++)
        free_lowered(spelled[i], NULL);
    return status;
}

// Tries without algebra, and then with more and more. A proof from any level stands. Of
// refutations, the last is taken, unless it names the same place or only the output.
static Status check_by_levels(const Graph *const graphs[3], unsigned *up_to) {
    Context *ctx = graphs[0]->ctx;
    uint32_t start = ctx->diags.list.count;
    Status plain = equiv_check(graphs[0], graphs[1], graphs[2]), status = plain;
    if (plain == STATUS_OK || plain == STATUS_BAD_INPUT)
        return plain;
    DiagnosticVec said = take_diagnostics(ctx, start), last = {0};
    for (AlgebraLevel level = ALGEBRA_EXACT; level <= ALGEBRA_ROUNDING && status != STATUS_OK;
         level++) {
        status = check_with_algebra(graphs, level, up_to);
        last = take_diagnostics(ctx, start);
    }
    uint32_t line = last.count ? last.items[0].place.line : 0;
    bool adds_nothing = line == said.items[0].place.line ||
                        line == graph_output(graphs[2] ? graphs[2] : graphs[1])->line;
    bool as_plain =
        plain == STATUS_FINDING && (status == STATUS_FINDING ? adds_nothing : status != STATUS_OK);
    put_diagnostics(ctx, as_plain ? said : last);
    return as_plain ? plain : status;
}

static void note_trusted_ops(const Graph *g) {
    Arena *scratch = arena_new(g->ctx->arena);
    bool *noted = NEW(scratch, bool, g->ctx->ops.count);
    for (NodeId id = g->n_inputs; id < g->count; id++) {
        const Op *op = g->nodes[id].op;
        if (op_has(op, OP_KNOWN) || noted[op->index] || node_writes(scratch, g, id).count)
            continue;
        noted[op->index] = true;
        node_diag(g, id, SEVERITY_NOTE, "assumed-pure",
                  "%s has no schema: the verdict takes it to write no operand; give --schema if "
                  "it does",
                  op->name);
    }
    arena_free(scratch);
}

Status equiv_check(const Graph *before, const Graph *after, const Graph *after_backward) {
    if (after_backward && (check_transfers(after, &after) != STATUS_OK ||
                           check_transfers(after_backward, &after_backward) != STATUS_OK))
        return STATUS_FINDING;
    return check_graphs(before, after, after_backward);
}

Status equiv_modules(const Module *before, const Module *after, const Module *backward,
                     EquivVerdict *verdict) {
    const Graph *first = after->forward ? after->forward : after->main, *second = after->backward;
    if (backward)
        second = backward->backward ? backward->backward : backward->main;
    if (!second && before->main->kind == GRAPH_JOINT && first->kind == GRAPH_FORWARD &&
        first->n_inputs != before->main->n_inputs)
        return diag_bad_input(&before->ctx->diags, node_place(first, 0), "missing-backward",
                              "this is a forward and the original is a joint graph: give the "
                              "backward too");
    unsigned up_to = 0;
    Status status = check_by_levels((const Graph *[]){before->main, first, second}, &up_to);
    *verdict = (EquivVerdict){status, status == STATUS_OK ? up_to : 0};
    if (status == STATUS_OK)
        note_trusted_ops(before->main);
    return status;
}

const char *const up_to_words[] = {"rounding", "random numbers", "folded constants", NULL};

const char *verdict_words(Arena *arena, EquivVerdict verdict) {
    if (verdict.status != STATUS_OK)
        return verdict.status == STATUS_FINDING ? "not equivalent" : "undecided";
    Buf text = {.arena = arena};
    buf_puts(&text, "equivalent");
    for (unsigned bit = 0, left = verdict.up_to; up_to_words[bit]; left &= ~(1U << bit++))
        if (left >> bit & 1)
            buf_printf(&text, "%s%s",
                       left == verdict.up_to ? " up to "
                       : left >> bit == 1    ? " and "
                                             : ", ",
                       up_to_words[bit]);
    return buf_text(&text);
}

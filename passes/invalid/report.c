// Words the findings: what is invalid, the path that shows it, the user's lines, and what to
// change.
#include "ir/effects.h"
#include "ir/words.h"
#include "passes/invalid/findings.h"

enum { MOST_SHOWN = 8, MOST_LISTED = 64 }; // steps of a path: in a note, in the report

static const struct {
    const char *code, *name;
} causes[] = {
    [CAUSE_WRITE] = {"invalid-output-written", "backward_write"},
    [CAUSE_TAG] = {"invalid-output-tag", "tag"},
    [CAUSE_COUNT] = {"invalid-output-count", "output_count"},
    [CAUSE_TANGENT] = {"invalid-output-tangent", "tangent"},
    [CAUSE_TOKEN] = {"invalid-output-token", "token"},
    [CAUSE_FLOW] = {"invalid-output", "data_flow"},
};

static Str name_of(const Findings *f, NodeId id) {
    return f->graph->nodes[id].name;
}

#define NOTE(f, at, ...) node_diag((f)->graph, at, SEVERITY_NOTE, NULL, __VA_ARGS__)

static void note_source(const Findings *f, NodeId id, const char *what) {
    const Source *source = f->graph->nodes[id].source;
    if (source)
        NOTE(f, id, "%s %s at %s", name_of(f, id), what, source_brief(f->arena, source));
}

static bool is_backward(const Findings *f, NodeId id) {
    return side_of(&f->sides, id) == SIDE_BACKWARD;
}

// The next node on the way from an invalid one to its cause, or NO_NODE.
static NodeId next_step(const Findings *f, NodeId id) {
    NodeId next = is_backward(f, id) ? f->sides.of[id].via : f->histories[id].writer;
    return next < id ? next : NO_NODE;
}

static bool is_forward_output(const Findings *f, const Finding *finding) {
    return finding->output < f->graph->num_fwd_outputs;
}

static const char *subject(const Findings *f, const Finding *finding) {
    if (finding->output == NOT_AN_OUTPUT)
        return name_of(f, finding->node);
    bool forward = is_forward_output(f, finding);
    return arena_printf(f->arena, "%s output %u (%s)", forward ? "forward" : "backward",
                        finding->output - (forward ? 0 : f->graph->num_fwd_outputs),
                        name_of(f, finding->node));
}

// "kernel 1 writes it through output_ptr"
static const char *describe_write(const Findings *f, const History *history) {
    const Node *writer = &f->graph->nodes[history->writer];
    const Op *wrapped = node_wrapped_op(writer);
    const char *who = node_is_launch(writer) ? launch_label(f->arena, writer)
                                             : (wrapped ? wrapped : writer->op)->name;
    if (history->argument)
        return arena_printf(f->arena, "the backward's %s %s it through its argument %s", who,
                            node_is_launch(writer) ? "is recorded as writing" : "writes",
                            history->argument);
    return arena_printf(f->arena, "the backward's %s %s it in place, as its first argument", who,
                        history->assumed == NO_NODE ? "writes" : "appears to write");
}

static const char *describe_tag(const Findings *f, const Finding *finding) {
    BackwardPath route = f->paths[finding->node];
    const Node *end = &f->graph->nodes[route.end];
    NodeId tagged = finding->output == NOT_AN_OUTPUT ? finding->node : route.forward;
    if (route.end >= f->graph->n_inputs && finding->output != NOT_AN_OUTPUT)
        return arena_printf(f->arena, "%s is tagged %s, but the forward needs it", end->name,
                            tag_words[end->tag]);
    return arena_printf(f->arena, "%s is tagged %s, but needs a value of the backward",
                        name_of(f, tagged), tag_words[f->graph->nodes[tagged].tag]);
}

// A clause that needs no context.
static const char *describe_cause(const Findings *f, const Finding *finding) {
    bool forward = is_forward_output(f, finding);
    switch (finding->cause) {
    case CAUSE_WRITE:
        return describe_write(f, &f->histories[finding->node]);
    case CAUSE_TAG:
        return describe_tag(f, finding);
    case CAUSE_COUNT:
        return arena_printf(f->arena, "it is %s; the forward-output count is %u, and should be %u",
                            forward ? "a gradient" : "the forward's", f->graph->num_fwd_outputs,
                            f->right_count);
    case CAUSE_TANGENT:
        return "the forward returns a tangent directly";
    case CAUSE_TOKEN:
        return forward ? "an effect token is on the wrong side: the forward waits for an effect "
                         "of the backward"
                       : "an effect token is on the wrong side: the backward returns the forward's";
    case CAUSE_FLOW:
        break;
    }
    return "it is computed from a tangent, which only the backward has";
}

static void note_path(const Findings *f, NodeId id) {
    if (next_step(f, id) == NO_NODE)
        return;
    Buf path = {.arena = f->arena};
    buf_puts(&path, name_of(f, id));
    NodeId at = next_step(f, id);
    for (uint32_t shown = 1; at != NO_NODE && shown < MOST_SHOWN; shown++, at = next_step(f, at))
        buf_printf(&path, " <- %s", name_of(f, at));
    if (at != NO_NODE && f->paths[at].length)
        buf_printf(&path, " <- (%u more)", f->paths[at].length);
    if (at != NO_NODE)
        buf_printf(&path, " <- %s", name_of(f, f->paths[at].end));
    NOTE(f, id, "shortest path: %s", buf_text(&path));
}

static bool is_uninitialised(const Graph *g, NodeId id) {
    while (op_has(g->nodes[id].op, OP_IS_VIEW) && g->nodes[id].n_inputs)
        id = g->nodes[id].inputs[0];
    return op_has(g->nodes[id].op, OP_UNINITIALIZED);
}

// A guess at the --writes of a kernel that only reads `read`: its fresh buffers, or all the rest.
static const char *suggest_writes(const Findings *f, NodeId launch, Str read) {
    const Graph *g = f->graph;
    Writes writes = node_functional_writes(f->arena, g, launch);
    Buf fresh = {.arena = f->arena}, rest = {.arena = f->arena};
    for (uint32_t i = 0; i < writes.count; i++) {
        Str name = writes.items[i].argument;
        if (!name || name == read)
            continue;
        buf_printf(&rest, "%s%s", rest.size ? "," : "", name);
        if (is_uninitialised(g, g->nodes[launch].inputs[writes.items[i].slot]))
            buf_printf(&fresh, "%s%s", fresh.size ? "," : "", name);
    }
    return arena_printf(f->arena, "--writes=%lld:%s", (long long)launch_index(&g->nodes[launch]),
                        buf_text(fresh.size ? &fresh : &rest));
}

// Says whether the write is real, and so what can be done about it.
static void advise_on_write(Findings *f, const History *history) {
    const Node *writer = &f->graph->nodes[history->writer];
    static const char real[] = "a copy keeps the forward's result intact; to do without one, have "
                               "the backward write to a new tensor";
    if (!node_is_launch(writer) || !history->argument) {
        NOTE(f, history->writer, "%s", real);
        return;
    }
    const KernelAccess *kernel = launch_access(&f->kernels, f->graph, history->writer);
    unsigned access = access_to(kernel, history->argument);
    if (access & ACCESS_WRITE)
        NOTE(f, history->writer, "the kernel's TTIR confirms the write: %s", real);
    else if (!(access & ACCESS_ASSUMED))
        NOTE(
            f, history->writer,
            "the kernel's TTIR shows that it never writes %s: run narrow-writes first, and no copy "
            "is needed",
            history->argument);
    else if (f->graph->module->analysis_line)
        NOTE(f, history->writer,
             "that write is probably false: at %s:%u: PyTorch warns that its analysis of a kernel "
             "raised %s, and that it takes every argument to be written. Mend that, as with the "
             "Triton that this PyTorch needs. If the kernel only reads %s, list what it writes, as "
             "in %s, and no copy is needed",
             f->graph->module->path, f->graph->module->analysis_line,
             f->graph->module->analysis_error ? f->graph->module->analysis_error : "an exception",
             history->argument, suggest_writes(f, history->writer, history->argument));
    else
        NOTE(f, history->writer,
             "PyTorch may be wrong about that write, as when a @triton.jit helper takes a pointer "
             "and returns indices; it cannot be checked here, since %s. If the kernel only reads "
             "%s, list what it writes, as in %s, and no copy is needed",
             kernel->doubt ? kernel->doubt : "its TTIR lacks that parameter", history->argument,
             suggest_writes(f, history->writer, history->argument));
}

static void note_sources(const Findings *f, const Finding *finding) {
    NodeId id = finding->node;
    if (finding->cause == CAUSE_WRITE) {
        note_source(f, f->histories[id].root, "is the forward's value, made");
        note_source(f, f->histories[id].writer, "is the write,");
        return;
    }
    const Source *last = NULL;
    for (uint32_t shown = 0; id != NO_NODE && shown < MOST_SHOWN; shown++, id = next_step(f, id)) {
        if (f->graph->nodes[id].source != last)
            note_source(f, id, "is");
        last = f->graph->nodes[id].source;
    }
    if (id != NO_NODE)
        note_source(f, f->paths[id].end, "is");
}

static void advise(Findings *f, const Finding *finding) {
    NodeId id = finding->node;
    BackwardPath route = f->paths[id];
    switch (finding->cause) {
    case CAUSE_WRITE:
        if (finding->repairable)
            NOTE(f, id,
                 "repair-invalid returns the value from before the write; so does partition");
        advise_on_write(f, &f->histories[id]);
        break;
    case CAUSE_TAG:
        if (route.end >= f->graph->n_inputs)
            NOTE(f, route.end, "remove the tag of %s, or compute %s without it",
                 name_of(f, route.end), name_of(f, id));
        else
            NOTE(f, id, "compute %s without %s, or leave it to the backward and remove the tag",
                 name_of(f, route.forward), name_of(f, route.end));
        break;
    case CAUSE_COUNT:
        NOTE(f, id, "pass --num-fwd-outputs=%u: the other outputs are then one gradient per primal",
             f->right_count);
        break;
    case CAUSE_TANGENT:
        NOTE(f, id, "%s exists only once the backward runs: return it among the gradients",
             name_of(f, route.end));
        break;
    case CAUSE_TOKEN:
        NOTE(f, id,
             "thread the forward's effects on its own token, which it returns first, and the "
             "backward's on tangents_token, which it returns last");
        break;
    case CAUSE_FLOW:
        NOTE(f, id,
             "if the backward changes in place a tensor that the forward returns, have it write "
             "to a new tensor instead");
        if (!f->right_count && f->valid_leading)
            NOTE(f, id, "if this is a gradient, pass --num-fwd-outputs=%u", f->valid_leading);
        break;
    }
}

static void add_row(const Findings *f, const Finding *finding, Str replacement) {
    Context *ctx = f->graph->ctx;
    Value row = EMPTY_DICT, path = EMPTY_LIST;
    for (NodeId at = finding->node; at != NO_NODE && path.count < MOST_LISTED;
         at = next_step(f, at))
        value_push(ctx, &path, string_value(ctx, name_of(f, at)));
    dict_put(ctx, &row, "node", string_value(ctx, name_of(f, finding->node)));
    dict_put(ctx, &row, "output",
             finding->output == NOT_AN_OUTPUT ? NONE_VALUE : INT_VALUE(finding->output));
    dict_put(ctx, &row, "cause", string_value(ctx, causes[finding->cause].name));
    dict_put(ctx, &row, "path", path);
    if (finding->cause == CAUSE_WRITE) {
        const History *history = &f->histories[finding->node];
        dict_put(ctx, &row, "writer", string_value(ctx, name_of(f, history->writer)));
        dict_put(ctx, &row, "argument", string_value(ctx, history->argument));
        dict_put(ctx, &row, "assumed", BOOL_VALUE(history->assumed != NO_NODE));
    }
    dict_put(ctx, &row, "repaired_to", string_value(ctx, replacement));
    Value *figures = &f->graph->module->figures;
    const Value *old = dict_get(figures, "invalid_outputs");
    Value rows = old ? *old : EMPTY_LIST;
    value_push(ctx, &rows, row);
    dict_put(ctx, figures, "invalid_outputs", rows);
}

static void remark_path(const Findings *f, NodeId id, const char *cause, bool *remarked) {
    Arena *lasting = f->graph->ctx->arena;
    remark(f->graph, id, VERDICT_INVALID, 0, next_step(f, id), arena_printf(lasting, "%s", cause));
    for (NodeId at = next_step(f, id); at != NO_NODE && !remarked[at]; at = next_step(f, at)) {
        remarked[at] = true;
        remark(f->graph, at, VERDICT_INVALID_PATH, 0, next_step(f, at),
               is_backward(f, at) ? side_reason(lasting, &f->sides, at)
                                  : "it is a write of the backward");
    }
}

void report_invalid(Findings *f, const Finding *finding, bool *remarked) {
    NodeId id = finding->node, end = f->paths[id].end;
    const char *cause = describe_cause(f, finding);
    bool depends = is_backward(f, id) && end != id &&
                   (is_forward_output(f, finding) || finding->output == NOT_AN_OUTPUT);
    diag(&f->graph->ctx->diags, SEVERITY_ERROR, node_place(f->graph, id),
         causes[finding->cause].code, "%s %s%s: %s", subject(f, finding),
         depends ? "depends on " : "is invalid", depends ? name_of(f, end) : "", cause);
    note_path(f, id);
    note_sources(f, finding);
    advise(f, finding);
    remark_path(f, id, cause, remarked);
    add_row(f, finding, NULL);
}

void report_repair(Findings *f, const Finding *finding, Str replacement, bool cloned) {
    const Graph *g = f->graph;
    NodeId id = finding->node;
    const History *history = &f->histories[id];
    const char *write = describe_write(f, history);
    diag(&g->ctx->diags, SEVERITY_WARNING, node_place(g, id),
         history->assumed == NO_NODE ? "repaired-output" : "repaired-output-assumed",
         "%s now returns %s, %s from before the write: %s", subject(f, finding), replacement,
         cloned ? "a copy" : "its value", write);
    if (history->assumed != NO_NODE)
        NOTE(f, history->assumed,
             "assumption: %s was an in-place write to %s; a text dump does not say, and captured "
             "JSON does",
             name_of(f, history->assumed), name_of(f, f->histories[history->assumed].from));
    note_path(f, id);
    note_sources(f, finding);
    advise_on_write(f, history);
    remark(g, id, VERDICT_REPAIRED, 0, history->root,
           arena_printf(g->ctx->arena, "the forward returns %s instead, since %s", replacement,
                        write));
    add_row(f, finding, replacement);
}

void report_doubtful_count(Arena *arena, const Graph *g) {
    uint32_t count = fitting_count(arena, g);
    if (count && count != g->num_fwd_outputs)
        diag(&g->ctx->diags, SEVERITY_WARNING, node_place(g, g->count - 1), "doubtful-output-count",
             "the forward-output count is %u, but with --num-fwd-outputs=%u the other outputs are "
             "one gradient per primal",
             g->num_fwd_outputs, count);
}

// What titles, trace records and log prefixes say about the graph that follows them.
#include "read/text/scan.h"

enum { ANY_KIND = -1 };

// By a title's words or a trace record's name. The first match wins. A forward title also stands
// over inference graphs, so it does not settle the kind.
static const struct {
    const char *title, *record, *label;
    int kind;
} stages[] = {
    {"Joint graph", "aot_joint_graph", NULL, GRAPH_JOINT},
    {"Backward graph", "aot_backward_graph", NULL, GRAPH_BACKWARD},
    {"Forward graph", "aot_forward_graph", "forward", ANY_KIND},
    {"Inference graph", "aot_inference_graph", "inference", GRAPH_PLAIN},
    {"Compiled autograd", "compiled_autograd_graph", "compiled-autograd", GRAPH_PLAIN},
    {"__compiled_fn", "dynamo_output_graph", "dynamo", GRAPH_PLAIN},
    {"pre insert_deferred", "dynamo_graph", "dynamo", GRAPH_PLAIN},
    {"BEFORE PRE GRAD", "before_pre_grad_graph", "before-pre-grad", GRAPH_PLAIN},
    {"PRE GRAD", "pre_grad_graph", "pre-grad", GRAPH_PLAIN},
    {"BEFORE JOINT", "before_joint_graph", "before-joint-passes", ANY_KIND},
    {"AFTER JOINT", "after_joint_graph", "after-joint-passes", ANY_KIND},
    {"BEFORE POST GRAD", "before_post_grad_graph", "before-post-grad", ANY_KIND},
    {"POST GRAD", "post_grad_graph", "post-grad", ANY_KIND},
    {"tensorify_python", "tensorify_python", "tensorified", ANY_KIND},
    {"Runnable", "fx_graph_runnable", "runnable", ANY_KIND},

};

static bool set_stage(Heading *heading, Line line, bool is_record) {
    for (size_t i = 0; i < COUNT_OF(stages); i++)
        if (line_find(line, is_record ? stages[i].record : stages[i].title)) {
            heading->label = stages[i].label;
            if (stages[i].kind != ANY_KIND) {
                heading->has_kind = true;
                heading->kind = (GraphKind)stages[i].kind;
            }
            return true;
        }
    return false;
}

bool heading_from_title(Heading *heading, Line line) {
    Line title = line_after(line, "===== ");
    bool found = title.text && line_find(title, " =====") && set_stage(heading, title, false);
    heading->announces |= found;
    return found;
}

bool heading_from_record(Context *ctx, Heading *heading, Line line) {
    Line record = line_after(line, "] {\"");
    if (!record.text || !line_find(record, "\"has_payload\""))
        return false;
    Line name = line_starts(record, "artifact") ? line_after(record, "\"name\": \"") : record;
    name.end = name.text ? line_find(name, "\"") : NULL;
    if (name.end && !(heading->announces = set_stage(heading, name, true)))
        heading->label = intern_line(ctx, name);
    int64_t rank = line_number_after(record, "\"rank\":");
    int64_t frame = line_number_after(record, "\"frame_id\":");
    int64_t compile = line_number_after(record, "\"frame_compile_id\":");
    int64_t attempt = line_number_after(record, "\"attempt\":");
    int64_t autograd = line_number_after(record, "\"compiled_autograd_id\":");
    if (rank >= 0)
        heading->rank = rank;
    Buf id = {.arena = ctx->arena};
    if (autograd >= 0)
        buf_printf(&id, "!%lld", (long long)autograd);
    if (frame >= 0 && compile >= 0)
        buf_printf(&id, "%s%lld/%lld", id.size ? "/" : "", (long long)frame, (long long)compile);
    if (id.size && attempt > 0)
        buf_printf(&id, "_%lld", (long long)attempt);
    if (id.size)
        heading->compile_id = intern_n(ctx, id.data, id.size);
    return true;
}

bool kind_from_name(Line name, GraphKind *kind) {
    for (GraphKind k = GRAPH_PLAIN; k <= GRAPH_BACKWARD; k++)
        if (line_starts(name, graph_kind_name(k))) {
            *kind = k;
            return true;
        }
    return false;
}

bool heading_from_comment(Heading *heading, Line line) {
    if (!line_starts(line, "# graphopt:") && !line_starts(line, "# Written by graphopt:"))
        return false;
    heading->announces = true;
    Line kind = line_after(line, "kind=");
    if (kind.text && kind_from_name(kind, &heading->kind))
        heading->has_kind = true;
    int64_t count = line_number_after(line, "num_fwd_outputs=");
    if (count >= 0)
        heading->num_fwd_outputs = count;
    return true;
}

void heading_from_signature(Heading *heading, Line line) {
    while ((line = line_after(line, "GRADIENT_TO_")).text) {
        heading->n_gradients++;
        heading->has_kind = true;
        heading->kind = GRAPH_JOINT;
    }
}

// A compile id is bracketed: [0/0], [0/0_1], [!1/2/0].
void heading_from_prefix(Context *ctx, Heading *heading, Line prefix) {
    for (Line rest = prefix; (rest = line_after(rest, "[")).text;) {
        const char *end = rest.text;
        while (end < rest.end && (is_digit(*end) || *end == '/' || *end == '_' || *end == '!'))
            end++;
        Line id = {rest.text, end};
        if (end < rest.end && *end == ']' && (line_find(id, "/") || line_starts(id, "!")))
            heading->compile_id = intern_n(ctx, id.text, line_length(id));
    }
    if (heading->rank < 0)
        heading->rank = line_number_after(prefix, "[rank");
}

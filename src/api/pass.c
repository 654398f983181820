// The host's own passes, wrapped so that the pass manager runs them like any other.
#include "api/handle.h"

#include "ir/rewrite.h"

typedef struct HostPass {
    Pass pass; // first, so that the manager's Pass leads back here
    graphopt_module *handle;
    graphopt_pass run;
    void *user;
} HostPass;

// What becomes of a node: it is replaced by operands[0] if there is no op.
typedef struct Edit {
    const Op *op;
    const NodeId *operands;
    uint32_t count;
    const char *reason;
} Edit;

struct graphopt_editor {
    graphopt_module *handle;
    const Graph *g;
    Arena *arena;
    const Edit **edits; // by node
    bool changed;
};

static const Graph *apply_edits(const graphopt_editor *editor) {
    const Graph *g = editor->g;
    Rewriter r = rewrite_begin(editor->arena, g);
    for (NodeId n = 0; n < g->count; n++) {
        const Edit *edit = editor->edits[n];
        if (!edit || !rewrite_allowed(g, n, edit->op ? "change call" : "replace node")) {
            rewrite_copy(&r, n);
        } else if (!edit->op) {
            r.map[n] = r.map[edit->operands[0]];
            remark(g, n, VERDICT_REMOVED, type_bytes_hint(g->ctx, g->nodes[n].type),
                   edit->operands[0], edit->reason);
        } else {
            Value *args = NEW(editor->arena, Value, edit->count);
            for (uint32_t i = 0; i < edit->count; i++)
                args[i] = NODE_VALUE(r.map[edit->operands[i]]);
            Node node = g->nodes[n];
            node.op = edit->op;
            r.map[n] =
                graph_add(r.to, &node, ITEMS_VALUE(VALUE_LIST, args, edit->count), EMPTY_DICT);
            remark(g, n, VERDICT_REWRITTEN, 0, NO_NODE, edit->reason);
        }
    }
    return r.to;
}

static Status run_host_pass(const Graph *g, Arena *scratch, const Graph **result) {
    const HostPass *host = g->module->running;
    graphopt_editor editor = {host->handle, g, scratch, NEW(scratch, const Edit *, g->count)};
    graphopt_status status = host->run(host->user, (const graphopt_graph *)g, &editor);
    if (host->handle->out_of_memory || status == GRAPHOPT_NO_MEMORY)
        arena_out_of_memory(scratch);
    if (status != GRAPHOPT_OK) {
        node_diag(g, NO_NODE, SEVERITY_ERROR, "pass-failed", "pass '%s' failed", host->pass.name);
        return status == GRAPHOPT_BAD_INPUT ? STATUS_BAD_INPUT : STATUS_FINDING;
    }
    if (editor.changed)
        *result = apply_edits(&editor);
    return STATUS_OK;
}

static Status add_pass(graphopt_module *handle, void *arguments) {
    Context *ctx = handle->ctx;
    HostPass *host = NEW_COPY(ctx->arena, HostPass, arguments, 1);
    Str name = host->pass.name = intern(ctx, host->pass.name);
    if (!host->run || !name || !*name || strpbrk(name, " ,{}"))
        return diag_bad_input(
            &ctx->diags, NOWHERE, "usage",
            "a pass needs a function, and a name without spaces, commas or braces");
    const Pass *other;
    for (uint32_t i = 0; (other = pipeline_pass(handle->pipeline, i)); i++)
        if (text_is(other->name, name))
            return diag_bad_input(&ctx->diags, NOWHERE, "usage", "there is a pass '%s' already",
                                  name);
    VEC_PUSH(ctx->arena, handle->pipeline->extra_passes, &host->pass);
    return STATUS_OK;
}

graphopt_status graphopt_add_pass(graphopt_module *module, const char *name, unsigned flags,
                                  graphopt_pass pass, void *user) {
    HostPass host = {{name, "the host's own"}, module, pass, user};
    *(flags & GRAPHOPT_PASS_TRUSTED ? &host.pass.correct : &host.pass.rewrite) = run_host_pass;
    return api_guard(module, add_pass, &host);
}

typedef struct Request {
    graphopt_editor *editor;
    NodeId node;
    const char *text, *op;
    const NodeId *operands;
    uint32_t count;
} Request;

static Status record_edit(graphopt_module *handle, void *arguments) {
    const Request *request = arguments;
    graphopt_editor *editor = request->editor;
    const Graph *g = editor->g;
    Context *ctx = handle->ctx;
    bool valid = request->node >= g->n_inputs && request->node < g->count - 1;
    for (uint32_t i = 0; i < request->count && valid; i++)
        valid = request->operands && request->operands[i] < request->node;
    if (!valid)
        return diag_bad_input(&ctx->diags, node_place(g, request->node), "usage",
                              "pass '%s' may change only a node between the inputs and the output, "
                              "and only to use earlier nodes",
                              g->module->pass);
    Edit edit = {request->op ? op_get(ctx, request->op) : NULL,
                 NEW_COPY(editor->arena, NodeId, request->operands, request->count), request->count,
                 intern(ctx, request->text ? request->text : "the pass gave no reason")};
    editor->edits[request->node] = NEW_COPY(editor->arena, Edit, &edit, 1);
    editor->changed = true;
    return STATUS_OK;
}

graphopt_status graphopt_replace(graphopt_editor *editor, graphopt_node node, graphopt_node with,
                                 const char *reason) {
    return api_guard(editor->handle, record_edit, &(Request){editor, node, reason, NULL, &with, 1});
}

graphopt_status graphopt_set_call(graphopt_editor *editor, graphopt_node node, const char *op,
                                  const graphopt_node *operands, uint32_t count,
                                  const char *reason) {
    if (!op)
        return GRAPHOPT_BAD_INPUT;
    return api_guard(editor->handle, record_edit,
                     &(Request){editor, node, reason, op, operands, count});
}

static Status warn(graphopt_module *handle, void *arguments) {
    const Request *request = arguments;
    node_diag(request->editor->g, request->node, SEVERITY_WARNING, handle->module->pass, "%s",
              request->text ? request->text : "");
    return STATUS_OK;
}

graphopt_status graphopt_warn(graphopt_editor *editor, graphopt_node node, const char *message) {
    return api_guard(editor->handle, warn, &(Request){editor, node, message});
}

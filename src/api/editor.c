// Collects the changes of a user's pass, and applies them together once it has returned.
#include "api/handle.h"

#include "api/value.h"
#include "ir/effects.h"
#include "rewrite/builder.h"

// What becomes of a node: it is replaced by operands[0] if there is no op.
typedef struct Edit {
    const char *op;
    const NodeId *operands;
    uint32_t count;
    const char *reason;
} Edit;

// The arguments of a public function, on their way through api_guard.
typedef struct Request {
    graphopt_editor *editor;
    NodeId node;
    const char *text, *op;
    const NodeId *operands;
    uint32_t count;
    const graphopt_value *arguments;
    graphopt_value result;
} Request;

// The pass then fails, even if it ignores the status.
static Status misuse(const Request *request, const char *what, const char *why) {
    const Graph *g = request->editor->g;
    request->editor->misused = true;
    return diag_bad_input(&g->ctx->diags,
                          node_place(g, request->node < g->count ? request->node : NO_NODE),
                          "usage", "pass '%s' %s: %s", g->module->pass, what, why);
}

static const Graph *with_added_nodes(const graphopt_editor *editor) {
    return editor->draft.to ? editor->draft.to : editor->g;
}

// Whether `operand` has run by the time that node `user` of the graph does.
static bool comes_before(const graphopt_editor *editor, NodeId operand, NodeId user) {
    uint32_t added = operand - editor->g->count;
    if (operand < editor->g->count)
        return operand < user;
    return added < editor->places.count && editor->places.items[added] <= user;
}

static bool operands_come_before(const graphopt_editor *editor, const Value *v, NodeId user) {
    for (uint32_t i = 0; i < value_width(v); i++)
        if (!operands_come_before(editor, &v->items[i], user))
            return false;
    return v->kind != VALUE_NODE || comes_before(editor, v->node, user);
}

static Status add_node(graphopt_module *handle, void *arguments) {
    Request *request = arguments;
    graphopt_editor *editor = request->editor;
    const Graph *g = editor->g;
    NewNode call = {request->op ? request->op : ""};
    const char *fault = call_import(handle->ctx, op_get(handle->ctx, call.op), request->arguments,
                                    request->count, &call.args, &call.kwargs);
    if (!fault && (request->node < g->n_inputs || request->node >= g->count))
        fault = "its place must be a node of the graph that is not an input";
    if (!fault && !(operands_come_before(editor, &call.args, request->node) &&
                    operands_come_before(editor, &call.kwargs, request->node)))
        fault = "its operands must be earlier nodes";
    if (fault)
        return misuse(request, arena_printf(editor->arena, "cannot add %s", call.op), fault);
    if (!editor->draft.to)
        editor->draft = (Rewriter){g, graph_clone(g)};
    request->result = graphopt_result(build_call(&editor->draft, request->node, call));
    VEC_PUSH(editor->arena, editor->places, request->node);
    editor->changed |= node_has_effect(editor->draft.to, request->result.as.node);
    return STATUS_OK;
}

graphopt_node graphopt_add_node(graphopt_editor *editor, graphopt_node before, const char *op,
                                const graphopt_value *arguments, uint32_t count) {
    Request request = {editor, before, .op = op, .count = count, arguments};
    bool added = api_guard(editor->handle, add_node, &request) == GRAPHOPT_OK;
    return added ? request.result.as.node : GRAPHOPT_NO_NODE;
}

const graphopt_graph *graphopt_draft(const graphopt_editor *editor) {
    return (const graphopt_graph *)with_added_nodes(editor);
}

static Status get_argument(graphopt_module *handle, void *arguments) {
    (void)handle;
    Request *request = arguments;
    Arena *arena = request->editor->arena;
    const Graph *g = with_added_nodes(request->editor);
    const Node *node = request->node < g->count ? &g->nodes[request->node] : NULL;
    const Value *stored = node && request->text ? node_arg(node, request->text) : NULL;
    if (stored) {
        Value expanded = node_call_expand(arena, node, stored, NULL);
        request->result = value_export(arena, NEW_COPY(arena, Value, &expanded, 1));
    }
    return STATUS_OK;
}

graphopt_value graphopt_argument(graphopt_editor *editor, graphopt_node node, const char *name) {
    Request request = {editor, node, name, .result.kind = GRAPHOPT_MISSING};
    api_guard(editor->handle, get_argument, &request);
    return request.result;
}

// Symbolic sizes may be equal for reasons that only the pass knows.
static bool surely_differ(const Type *a, const Type *b) {
    if (!type_is_tensor(a) || !type_is_tensor(b))
        return a->kind != b->kind && a->kind != TYPE_UNKNOWN && b->kind != TYPE_UNKNOWN;
    bool differ = a->dtype != b->dtype || a->rank != b->rank;
    for (uint32_t i = 0; i < a->rank && !differ; i++)
        differ = a->sizes[i] != b->sizes[i] && dim_is_constant(a->sizes[i]) &&
                 dim_is_constant(b->sizes[i]);
    return differ;
}

static Status record_edit(graphopt_module *handle, void *arguments) {
    const Request *request = arguments;
    graphopt_editor *editor = request->editor;
    const Graph *g = editor->g;
    Context *ctx = handle->ctx;
    bool valid = request->node >= g->n_inputs && request->node < g->count - 1;
    for (uint32_t i = 0; i < request->count && valid; i++)
        valid = request->operands && comes_before(editor, request->operands[i], request->node);
    if (!valid)
        return diag_bad_input(&ctx->diags, node_place(g, request->node), "usage",
                              "pass '%s' may change only a node between the inputs and the output, "
                              "and only to use earlier nodes",
                              g->module->pass);
    if (!request->op && request->operands[0] >= g->count) {
        const Type *old = g->nodes[request->node].type;
        const Type *now = editor->draft.to->nodes[request->operands[0]].type;
        if (surely_differ(old, now))
            return misuse(request, "cannot replace a node with one of another type",
                          arena_printf(editor->arena, "%s is %s, not %s",
                                       g->nodes[request->node].name,
                                       type_brief(editor->arena, ctx, old),
                                       type_brief(editor->arena, ctx, now)));
    }
    Edit edit = {intern(ctx, request->op),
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
    (void)handle;
    const Request *request = arguments;
    node_diag(request->editor->g, request->node, SEVERITY_WARNING, request->editor->g->module->pass,
              "%s", request->text ? request->text : "");
    return STATUS_OK;
}

graphopt_status graphopt_warn(graphopt_editor *editor, graphopt_node node, const char *message) {
    return api_guard(editor->handle, warn, &(Request){editor, node, message});
}

// Drops the edits that --bisect-limit forbids, and lists the added nodes that the others need, by
// place: first[n], then next[first[n]] and so on, go before node n.
static void list_needed_nodes(const graphopt_editor *editor, NodeId *first, NodeId *next) {
    const Graph *g = editor->g, *all = with_added_nodes(editor);
    bool *needed = NEW(editor->arena, bool, all->count);
    for (NodeId n = 0; n < g->count; n++) {
        const Edit *edit = editor->edits[n];
        if (edit && !rewrite_allowed(g, n, edit->op ? "change call" : "replace node"))
            edit = editor->edits[n] = NULL;
        for (uint32_t i = 0; edit && i < edit->count; i++)
            needed[edit->operands[i]] = true;
    }
    for (NodeId n = all->count; n-- > g->count;) {
        if (!needed[n] && !node_has_effect(all, n))
            continue;
        for (uint32_t slot = 0; slot < all->nodes[n].n_inputs; slot++)
            needed[all->nodes[n].inputs[slot]] = true;
        NodeId place = editor->places.items[n - g->count];
        next[n] = first[place];
        first[place] = n;
    }
}

static void apply_edit(Rewriter *r, Arena *arena, NodeId id, const Edit *edit) {
    const Graph *g = r->from;
    const Node *node = &g->nodes[id];
    if (edit->op) {
        Value *args = NEW(arena, Value, edit->count);
        for (uint32_t i = 0; i < edit->count; i++)
            args[i] = NODE_VALUE(r->map[edit->operands[i]]);
        build_replace(
            r, id,
            (NewNode){edit->op, ITEMS_VALUE(VALUE_LIST, args, edit->count), .type = node->type});
        remark(g, id, VERDICT_REWRITTEN, 0, NO_NODE, edit->reason);
        return;
    }
    NodeId with = edit->operands[0];
    Node *stand_in = &r->to->nodes[r->map[id] = r->map[with]];
    if (with < id) {
        remark(g, id, VERDICT_REMOVED, type_bytes_hint(g->ctx, node->type), with, edit->reason);
        return;
    }
    if (stand_in->type->kind == TYPE_UNKNOWN) // no rule knows its op
        stand_in->type = node->type;
    remark(g, id, VERDICT_REWRITTEN, 0, with, edit->reason);
}

const Graph *editor_apply(const graphopt_editor *editor) {
    const Graph *all = with_added_nodes(editor);
    NodeId *first = node_table(editor->arena, all->count),
           *next = node_table(editor->arena, all->count);
    list_needed_nodes(editor, first, next);
    Rewriter r = rewrite_begin(editor->arena, all);
    for (NodeId n = 0; n < editor->g->count; n++) {
        for (NodeId added = first[n]; added != NO_NODE; added = next[added])
            build_copy(&r, added);
        if (editor->edits[n])
            apply_edit(&r, editor->arena, n, editor->edits[n]);
        else
            build_copy(&r, n);
    }
    return r.to;
}

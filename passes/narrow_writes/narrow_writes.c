// narrow-writes: a Triton launch clones only the arguments that its kernel writes.
//
//     r = launch({'x': x, 'y': empty}, ['x', 'y'])       r = launch({'x': x, 'y': empty}, ['y'])
//     copy_(x, r['x'])                              =>   return r['y']
//     return r['y']
//
// What a kernel writes comes from its TTIR, or from --writes. A write that the launch does not
// declare is an error. It leaves alone what the analysis cannot follow. Launches in a subgraph
// that passes do not enter are only checked.
#include "analysis/live.h"
#include "check/equiv/equiv.h"
#include "ir/effects.h"
#include "passes/narrow_writes/narrow.h"
#include "support/arith.h"
#include "triton/launch.h"
#include "triton/stated.h"

const OptionSpec narrow_options[] = {WRITES_OPTION, {0}};

typedef struct Narrower {
    const Graph *g;
    Arena *arena;
    StatedWrites stated;
    AccessCache cache;
    FalseWrites **launches; // by node
    Map warned;             // kernels
    Value figures;          // a list, with a dict for each launch
    int64_t false_writes, write_backs, copies;
    Status status;
} Narrower;

// One launch while it is being decided.
typedef struct LaunchDecision {
    NodeId id;
    const Node *node;
    const KernelAccess *access;
    bool stated;
    Map declared; // the names that the graph takes as written
    FalseWrites found;
    Value reads, assumed, removed; // lists of names
} LaunchDecision;

static void report_missed(Narrower *n, const LaunchDecision *launch, Str name, bool contradicted) {
    Diags *diags = &n->g->ctx->diags;
    const char *kernel = launch_label(n->arena, launch->node);
    n->status = STATUS_FINDING;
    diag(diags, SEVERITY_ERROR, node_place(n->g, launch->id), "missed-write",
         "%s writes %s, but %s", kernel, name,
         contradicted ? "--writes leaves it out"
                      : arena_printf(n->arena, "%s does not list it in %s", launch->node->name,
                                     launch_keyword(LAUNCH_CLONES)));
    if (launch->node->source)
        diag(diags, SEVERITY_NOTE, NOWHERE, NULL, "launched at %s",
             source_brief(n->arena, launch->node->source));
    if (!contradicted)
        diag(diags, SEVERITY_NOTE, NOWHERE, NULL,
             "the graph goes on as if %s were unchanged; launch the kernel from a custom op that "
             "names the argument in mutates_args",
             n->g->nodes[launch_tensor(n->g, launch->id, name)].name);
}

static void decide_argument(Narrower *n, LaunchDecision *launch, Str name, NodeId operand) {
    Context *ctx = n->g->ctx;
    unsigned access = access_to(launch->access, name);
    bool declared = map_get(&launch->declared, MAP_KEY(name)) != MAP_NONE;
    bool written = launch->stated ? stated_writes_include(&n->stated, launch->node, name)
                                  : (access & ACCESS_WRITE) != 0;
    bool assumed = !launch->stated && !written && (access & ACCESS_ASSUMED) &&
                   (declared || launch->access->known);
    Value text = string_value(ctx, name);
    if (access & ACCESS_READ)
        value_push(ctx, &launch->reads, text);
    if (written || assumed)
        value_push(ctx, &launch->found.writes, text);
    if (assumed)
        value_push(ctx, &launch->assumed, text);
    if (written ? !declared : (access & ACCESS_WRITE) != 0) {
        report_missed(n, launch, name, !written);
    } else if (declared && !written && !assumed) {
        map_put(n->arena, &launch->found.arguments, MAP_KEY(name), operand);
        value_push(ctx, &launch->removed, text);
    }
}

static const char *joined(Arena *arena, const Value *names, const char *separator) {
    Buf text = {.arena = arena};
    for (uint32_t i = 0; i < names->count; i++)
        buf_printf(&text, "%s%s", i ? separator : "", names->items[i].text);
    return buf_text(&text);
}

// Says once for each kernel that writes stay unproved, and how to state them.
static void report_assumed(Narrower *n, const LaunchDecision *launch) {
    const Kernel *kernel = launch->node->detail->kernel;
    int64_t index = launch_index(launch->node);
    uint32_t *warned = map_slot(n->arena, &n->warned, kernel ? MAP_KEY(kernel) : (uint64_t)index);
    if (*warned != MAP_NONE)
        return;
    *warned = launch->id;
    const char *doubt =
        launch->access->doubt ? launch->access->doubt : "its TTIR lacks a parameter";
    diag(&n->g->ctx->diags, SEVERITY_WARNING, node_place(n->g, launch->id), "writes-unknown",
         "%s may write %s: %s; state what it writes with --writes=%lld:%s, less the "
         "arguments that it only reads",
         launch_label(n->arena, launch->node), joined(n->arena, &launch->assumed, ", "), doubt,
         (long long)index, joined(n->arena, &launch->found.writes, ","));
}

static void add_figures(Narrower *n, const LaunchDecision *launch) {
    Context *ctx = n->g->ctx;
    const Kernel *kernel = launch->node->detail->kernel;
    Value row = EMPTY_DICT;
    dict_put(ctx, &row, "node", string_value(ctx, launch->node->name));
    dict_put(ctx, &row, "kernel", string_value(ctx, kernel ? kernel->name : NULL));
    dict_put(ctx, &row, "reads", launch->reads);
    dict_put(ctx, &row, "writes", launch->found.writes);
    dict_put(ctx, &row, "assumed", launch->assumed);
    dict_put(ctx, &row, "removed", launch->removed);
    value_push(ctx, &n->figures, row);
}

// Reports the launch's missed writes. If `may_narrow`, also notes its false ones.
static void decide_launch(Narrower *n, NodeId id, bool may_narrow) {
    const Node *node = &n->g->nodes[id];
    LaunchDecision launch = {id, node, launch_access(&n->cache, n->g, id),
                             stated_writes_cover(&n->stated, node)};
    launch.reads = launch.assumed = launch.removed = launch.found.writes = EMPTY_LIST;
    launch.found.why = launch.stated ? "--writes" : "its TTIR";
    Writes declared = node->op->code == OP_TRITON_FUNCTIONAL
                          ? node_functional_writes(n->arena, n->g, id)
                          : node_writes(n->arena, n->g, id);
    for (uint32_t i = 0; i < declared.count; i++)
        map_put(n->arena, &launch.declared, MAP_KEY(declared.items[i].argument), i);
    const Value *arguments = launch_arguments(node);
    for (uint32_t i = 0; i < arguments->count; i++) {
        Str name = value_text(&arguments->items[2 * i]);
        NodeId operand = node_operand(node, &arguments->items[2 * i + 1]);
        if (name && operand != NO_NODE && !type_is_scalar(n->g->nodes[operand].type))
            decide_argument(n, &launch, name, operand);
        else if (name && map_get(&launch.declared, MAP_KEY(name)) != MAP_NONE)
            value_push(n->g->ctx, &launch.found.writes, arguments->items[2 * i]);
    }
    if (launch.assumed.count)
        report_assumed(n, &launch);
    if (!may_narrow)
        launch.removed = EMPTY_LIST;
    add_figures(n, &launch);
    if (launch.removed.count == 0 || !rewrite_allowed(n->g, id, "narrow the writes of"))
        return;
    n->launches[id] = NEW_COPY(n->arena, FalseWrites, &launch.found, 1);
    n->false_writes += launch.removed.count;
    int64_t bytes = 0;
    for (uint32_t i = 0; node->op->code == OP_TRITON_FUNCTIONAL && i < launch.removed.count; i++) {
        NodeId operand = map_get(&launch.found.arguments, MAP_KEY(launch.removed.items[i].text));
        bytes = sat_add(bytes, type_bytes_hint(n->g->ctx, n->g->nodes[operand].type));
    }
    remark(n->g, id, VERDICT_NARROWED, bytes, NO_NODE,
           arena_printf(n->g->ctx->arena, "%s does not write %s, by %s",
                        launch_label(n->arena, node), joined(n->arena, &launch.removed, " or "),
                        launch.found.why));
}

static void decide_launches(Narrower *n, const Graph *g, bool only_stated, bool may_narrow) {
    const bool *whole = graph_used_whole(n->arena, g);
    n->g = g;
    for (NodeId id = 0; id < g->count; id++)
        if (node_is_launch(&g->nodes[id]) &&
            (!only_stated || stated_writes_cover(&n->stated, &g->nodes[id])))
            decide_launch(n, id, may_narrow && !whole[id]);
}

static void remark_edits(Narrower *n, const NodeEdit *edits) {
    for (NodeId id = 0; id < n->g->count; id++) {
        const Node *node = &n->g->nodes[id];
        NodeEdit edit = edits[id];
        if (edit.source == NO_NODE)
            continue;
        bool result = node->op->code == OP_GETITEM;
        int64_t bytes = type_bytes_hint(n->g->ctx, node->type);
        n->copies += edit.copy != NULL;
        n->write_backs += !edit.copy && !result;
        if (edit.copy)
            remark(n->g, id, VERDICT_COPY_KEPT, bytes, edit.source, edit.copy);
        else
            remark(n->g, id, VERDICT_REMOVED, result ? 0 : bytes, edit.source,
                   arena_printf(n->g->ctx->arena,
                                result ? "it is %s, which the kernel does not write"
                                       : "it writes back into %s what no kernel changed",
                                n->g->nodes[edit.source].name));
    }
}

static void publish(const Narrower *n) {
    Module *module = n->g->module;
    Context *ctx = module->ctx;
    const Value *old = dict_get(&module->figures, "narrow_writes");
    Value figures = EMPTY_DICT, launches = EMPTY_LIST;
    const struct {
        const char *key;
        int64_t count;
    } counts[] = {{"false_writes", n->false_writes},
                  {"write_backs_removed", n->write_backs},
                  {"copies_kept", n->copies}};
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        dict_put(ctx, &figures, counts[i].key,
                 INT_VALUE(value_int(dict_get(old, counts[i].key), 0) + counts[i].count));
    const Value *lists[] = {dict_get(old, "launches"), &n->figures}, *row;
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        for (uint32_t k = 0; (row = value_at(lists[i], k)) != NULL; k++)
            value_push(ctx, &launches, *row);
    dict_put(ctx, &figures, "launches", launches);
    dict_put(ctx, &module->figures, "narrow_writes", figures);
    if (n->false_writes)
        buf_printf(&module->summary, "false kernel writes removed: %lld; write-backs: %lld\n",
                   (long long)n->false_writes, (long long)n->write_backs);
}

// The plain meaning of a false write is that its result is a clone of its operand. Everything else
// that the pass did must preserve that graph's behaviour.
static Status check(Narrower *n, const NodeEdit *edits, const Graph *narrowed) {
    if (!option_flag(&n->g->ctx->options, "check", true))
        return STATUS_OK;
    NodeEdit *plain = NEW(n->arena, NodeEdit, n->g->count);
    for (NodeId id = 0; id < n->g->count; id++) {
        NodeId source = narrow_unwritten(n->g, n->launches, id);
        if (source == NO_NODE || edits[id].action == ACTION_KEEP)
            continue;
        const Type *type = n->g->nodes[source].type;
        Layout layout = layout_of_type(type, 0);
        bool dense = layout_is_dense(n->g->ctx, &layout) && edits[id].source == source;
        plain[id] = (NodeEdit){dense ? ACTION_CLONE : ACTION_REPLACE, edits[id].source, NULL};
    }
    Diags *diags = &n->g->ctx->diags;
    uint32_t mark = diags->list.count;
    if (equiv_check(narrow_build(n->arena, n->g, n->launches, plain), narrowed, NULL) ==
        STATUS_FINDING)
        return STATUS_FINDING;
    diags->list.count = mark;
    return STATUS_OK;
}

static Status narrow(const Graph *g, Arena *scratch, bool only_stated, const Graph **result) {
    Narrower n = {.g = g, .arena = scratch, .cache = {.arena = scratch}, .figures = EMPTY_LIST};
    *result = g;
    Status status = stated_writes_parse(scratch, g->ctx, &n.stated);
    if (status == STATUS_OK && !g->module->in_subgraph)
        status = stated_writes_check(&n.stated, g->module);
    if (status != STATUS_OK || (only_stated && n.stated.list.count == 0))
        return status;
    n.launches = NEW(scratch, FalseWrites *, g->count);
    decide_launches(&n, g, only_stated, true);
    const Module *module = g->module;
    bool first = !module->in_subgraph && (!module->forward || g->kind != GRAPH_BACKWARD);
    for (uint32_t i = 0; first && i < module->subgraphs.count; i++)
        if (!walk_enters(module->subgraphs.items[i]))
            decide_launches(&n, module->subgraphs.items[i], only_stated, false);
    n.g = g;
    if (n.status == STATUS_OK && n.false_writes) {
        const NodeEdit *edits = narrow_edits(scratch, g, n.launches);
        remark_edits(&n, edits);
        *result = narrow_build(scratch, g, n.launches, edits);
        n.status = check(&n, edits, *result);
    }
    if (!only_stated || n.false_writes)
        publish(&n);
    return n.status;
}

Status narrow_stated_writes(const Graph *g, Arena *scratch, const Graph **result) {
    return narrow(g, scratch, true, result);
}

static Status narrow_all_writes(const Graph *g, Arena *scratch, const Graph **result) {
    return narrow(g, scratch, false, result);
}

const Pass pass_narrow_writes = {
    .name = "narrow-writes",
    .summary = "clone only the arguments that a Triton kernel really writes",
    .options = narrow_options,
    .correct = narrow_all_writes,
};

// `graphopt explain`: what became of a node and why, or where a partition's bytes go.
#include "tools/graphopt/explain/explain.h"

#include "support/arith.h"
#include "tools/graphopt/each.h"

enum { DEFAULT_ROWS = 10 };

static const OptionSpec options[] = {
    {"forward", OPTION_TEXT, "FILE", "a forward that PyTorch made of INPUT, to compare with ours"},
    {"backward", OPTION_TEXT, "FILE", "its backward; without --forward, INPUT is the forward"},
    {"top", OPTION_INT, "N", "how many rows a table shows (default: 10; 0 for all)"},
    {0},
};

typedef struct Explain {
    Cli *cli;
    Context *ctx;
    Input input;
    uint32_t index;
    uint32_t most_rows;
    Buf text; // not yet made printable
    Value figures;
} Explain;

static Account account_of(const Explain *e, const Module *module) {
    return account_halves(e->ctx->arena, module->forward, module->backward);
}

static bool is_recomputed(const Module *module, Str name) {
    for (uint32_t i = 0; i < module->remarks.count; i++)
        if (module->remarks.items[i].node == name &&
            module->remarks.items[i].verdict == VERDICT_RECOMPUTED)
            return true;
    return false;
}

// Runs the passes on a fresh copy of the input with one more option. What that run reports is
// taken back; if it fails, its first error is printed as the answer.
static Module *rerun_with(Explain *e, const char *option, const char *value) {
    Context *ctx = e->ctx;
    Pipeline *pipeline = e->cli->pipeline;
    uint32_t n_diagnostics = ctx->diags.list.count, n_settings = ctx->options.settings.count;
    size_t log_size = pipeline->log.size;
    Module *module = NULL;
    Status status =
        option_set(&ctx->options, &ctx->diags, option_find(pass_partition.options, option), value);
    if (status == STATUS_OK)
        status = input_load(&e->input, e->index, &module);
    if (status == STATUS_OK)
        status = pipeline_run(pipeline, module);
    for (uint32_t i = n_diagnostics; status != STATUS_OK && i < ctx->diags.list.count; i++) {
        if (ctx->diags.list.items[i].severity == SEVERITY_ERROR) {
            buf_printf(&e->text, "  not possible: %s\n", ctx->diags.list.items[i].message);
            break;
        }
    }
    ctx->diags.list.count = n_diagnostics;
    ctx->options.settings.count = n_settings;
    pipeline->log.size = log_size;
    return status == STATUS_OK && module->forward ? module : NULL;
}

static void print_other_choice(Explain *e, const Module *module, Str name, bool saved) {
    Buf *out = &e->text;
    const char *option = saved ? "recompute" : "save";
    buf_printf(out, "\nthe other choice, --%s=%s:\n", option, name);
    Module *other = rerun_with(e, option, name);
    if (!other)
        return;
    Account now = account_of(e, module), then = account_of(e, other);
    SideBySide both = {{&now, &then},
                       {"now", saved ? "recomputed" : "saved"},
                       {"no longer saved", "saved instead"},
                       e->most_rows};
    dict_put(e->ctx, &e->figures, "other_choice", print_comparison(out, &both));
}

static Status explain_node(Explain *e, const Module *module, const char *name) {
    FoundNode found;
    Status status = find_node(module, name, &found);
    if (status != STATUS_OK)
        return status;
    e->figures = print_node(&e->text, module, found);
    Str interned = found.graph->nodes[found.id].name;
    bool saved = find_saving(module, interned) != NULL;
    if (module->forward && !found.subgraph && found.id >= found.graph->n_inputs &&
        (saved || is_recomputed(module, interned)))
        print_other_choice(e, module, interned, saved);
    return STATUS_OK;
}

static bool is_saved_input(const Node *node) {
    return node->role == ROLE_PRIMAL || node->role == ROLE_SAVED;
}

// Why the backward cannot take the forward's last `n_saved` outputs; NULL if it can.
static const char *find_mismatch(const Graph *forward, const Graph *backward, uint32_t n_saved) {
    Arena *arena = forward->ctx->arena;
    for (NodeId n = 0; n < forward->n_inputs; n++)
        if (forward->nodes[n].role == ROLE_TANGENT)
            return arena_printf(arena, "a forward takes no tangent, and that takes %s",
                                forward->nodes[n].name);
    if (n_saved > graph_n_outputs(forward))
        return arena_printf(arena, "it takes %u saved values, and the forward returns only %u",
                            n_saved, graph_n_outputs(forward));
    // Scalars change places on the way; tensors keep their order.
    uint32_t next = graph_n_outputs(forward) - n_saved;
    for (NodeId n = 0; n < backward->n_inputs && next < graph_n_outputs(forward); n++) {
        const Node *input = &backward->nodes[n];
        if (!is_saved_input(input) || !type_is_tensor(input->type))
            continue;
        NodeId output = graph_output_node(forward, next++);
        const Type *type = output == NO_NODE ? input->type : forward->nodes[output].type;
        if (type_is_tensor(type) &&
            (type->dtype != input->type->dtype || type->rank != input->type->rank))
            return arena_printf(arena, "it takes %s where the forward returns %s", input->name,
                                forward->nodes[output].name);
    }
    return NULL;
}

// A dump of a forward does not say where its saved values start, but its backward takes them all.
static Status pair_up(const Module *first, const Module *second, Account *account) {
    Context *ctx = first->ctx;
    const Graph *backward = second->main;
    uint32_t n_saved = 0;
    for (NodeId n = 0; n < backward->n_inputs; n++)
        n_saved += is_saved_input(&backward->nodes[n]);
    const char *fault = find_mismatch(first->main, backward, n_saved);
    if (fault)
        return diag_bad_input(&ctx->diags, (Place){.file = second->path}, "halves-do-not-match",
                              "this is not the backward of %s: %s", first->path, fault);
    Graph *forward = NEW_COPY(ctx->arena, Graph, first->main, 1);
    forward->kind = GRAPH_FORWARD;
    forward->num_fwd_outputs = graph_n_outputs(forward) - n_saved;
    *account = account_halves(ctx->arena, forward, backward);
    return STATUS_OK;
}

// What the reader assumed of a half on its own no longer holds once it has its partner.
static void drop_assumptions(Diags *diags, uint32_t first) {
    uint32_t kept = first;
    for (uint32_t i = first; i < diags->list.count; i++) {
        Diagnostic d = diags->list.items[i];
        if (d.severity != SEVERITY_NOTE ||
            !(text_is(d.code, "assumed-fwd-outputs") || text_is(d.code, "assumed-kind")))
            diags->list.items[kept++] = d;
    }
    diags->list.count = kept;
}

// `forward` is NULL if --forward names it.
static Status load_given_halves(Explain *e, Module *forward, Account *account) {
    Cli *cli = e->cli;
    Module *reported = cli->module, *backward = NULL;
    uint32_t first_diagnostic = forward ? 0 : e->ctx->diags.list.count;
    Status status = STATUS_OK;
    if (!forward)
        status = cli_load(cli, option_text(&e->ctx->options, "forward", NULL), &forward);
    if (status == STATUS_OK)
        status = cli_load(cli, option_text(&e->ctx->options, "backward", NULL), &backward);
    cli->module = reported;
    drop_assumptions(&e->ctx->diags, first_diagnostic);
    return status == STATUS_OK ? pair_up(forward, backward, account) : status;
}

static void print_given_halves(Explain *e, const Account *theirs) {
    print_account(&e->text, theirs, e->most_rows);
    Value figures = EMPTY_DICT;
    account_figures(theirs, &figures);
    dict_put(e->ctx, &e->figures, "given", figures);
}

static bool saves_storage_of(const Account *account, Str name) {
    for (uint32_t i = 0; i < account->saved.count; i++)
        if (account->saved.items[i].node->name == name ||
            account->saved.items[i].owner->name == name)
            return true;
    return false;
}

static const char *fate_in(const Account *account, Str name) {
    NodeId backward = graph_find(account->backward, name);
    bool in_forward = graph_find(account->forward, name) != NO_NODE;
    if (saves_storage_of(account, name))
        return "saved";
    if (backward != NO_NODE)
        return in_forward ? "recomputed" : "only in the backward";
    return in_forward ? "only in the forward" : "absent";
}

static Status compare_with_given(Explain *e, const Module *module, const char *node) {
    Buf *out = &e->text;
    Account theirs, ours = account_of(e, module);
    Status status = load_given_halves(e, NULL, &theirs);
    if (status != STATUS_OK)
        return status;
    if (node) {
        buf_printf(out, "\nin the given halves: %s\n", fate_in(&theirs, intern(e->ctx, node)));
        return STATUS_OK;
    }
    buf_puts(out, "the given halves\n");
    print_account(out, &theirs, e->most_rows);
    buf_puts(out, "\ncompared with graphopt's:\n");
    SideBySide both = {{&ours, &theirs},
                       {"graphopt", "given"},
                       {"only graphopt saves", "only the given halves save"},
                       e->most_rows};
    dict_put(e->ctx, &e->figures, "given", print_comparison(out, &both));
    return STATUS_OK;
}

static Status run_passes(Explain *e, Module *module) {
    Pipeline *pipeline = e->cli->pipeline;
    Status status = STATUS_OK;
    if (!pipeline->steps.count) {
        bool joint = module->main->kind == GRAPH_JOINT && !module->forward;
        status =
            pipeline_parse(pipeline, joint ? "reinplace,partition" : "remove-clones,reinplace");
    }
    return status == STATUS_OK ? pipeline_run(pipeline, module) : status;
}

static Status usage_error(const Explain *e, const char *message) {
    return diag_bad_input(&e->ctx->diags, NOWHERE, "bad-usage", "%s", message);
}

static Status explain(Explain *e, Module *module, const char *node) {
    bool has_forward = option_given(&e->ctx->options, "forward");
    bool has_backward = option_given(&e->ctx->options, "backward");
    if (has_forward && !has_backward)
        return usage_error(e, "--forward needs --backward");
    if (has_backward && !has_forward) {
        Account theirs;
        Status status = node ? usage_error(e, "to explain a node, give the joint graph as INPUT "
                                              "and its halves as --forward and --backward")
                             : load_given_halves(e, module, &theirs);
        if (status == STATUS_OK)
            print_given_halves(e, &theirs);
        return status;
    }

    // A finding, such as an invalid output, leaves remarks that are worth showing.
    Status outcome = run_passes(e, module), status = STATUS_OK;
    if (node && (outcome == STATUS_OK || outcome == STATUS_FINDING))
        status = explain_node(e, module, node);
    if (status != STATUS_OK || outcome != STATUS_OK)
        return status != STATUS_OK ? status : outcome;
    if (!module->forward && (has_forward || !node))
        return usage_error(e, "the passes made no halves to describe; name a node: "
                              "graphopt explain NODE INPUT");
    if (has_forward)
        return compare_with_given(e, module, node);
    if (!node) {
        Account account = account_of(e, module);
        print_account(&e->text, &account, e->most_rows);
    }
    return STATUS_OK;
}

// Of several graphs, those without the node are passed over.
static Status explain_graph(Cli *cli, const Input *input, uint32_t index, const char *directory,
                            void *node) {
    (void)directory;
    int64_t top = option_int(&cli->ctx->options, "top", DEFAULT_ROWS);
    Explain e = {.cli = cli,
                 .ctx = cli->ctx,
                 .input = *input,
                 .index = index,
                 .most_rows = top ? (uint32_t)min_i64(top, UINT32_MAX) : UINT32_MAX,
                 .text = {.arena = cli->ctx->arena},
                 .figures = EMPTY_DICT};
    Status status = input_load(input, index, &cli->module);
    if (status != STATUS_OK)
        return status;
    if (node && cli->run && find_node(cli->module, node, &(FoundNode){0}) != STATUS_OK) {
        cli->module = NULL;
        return STATUS_OK;
    }
    uint32_t n_steps = cli->pipeline->steps.count;
    status = explain(&e, cli->module, node);
    if (cli->run) // the next graph may need other passes
        cli->pipeline->steps.count = n_steps;
    cli_title(cli, &cli->out, input, index);
    buf_printable(&cli->out, buf_text(&e.text));
    dict_put(e.ctx, &cli->module->figures, "explain", e.figures);
    return status;
}

static Status run(Cli *cli) {
    const char *node = cli->operands.count == 2 ? cli->operands.items[0] : NULL;
    GraphChoice choice = option_given(&cli->ctx->options, "backward") ? CHOOSE_ONE
                         : node                                       ? CHOOSE_ALL
                                                                      : CHOOSE_JOINTS;
    Status status = cli_each(cli, VEC_LAST(cli->operands), choice, explain_graph, (void *)node);
    if (node && cli->run && !cli->modules.count)
        return diag_bad_input(&cli->ctx->diags, (Place){cli->run->path}, "no-such-node",
                              "none of its graphs has a node named %s", node);
    return status;
}

const Command command_explain = {
    .name = "explain",
    .usage = "[NODE] INPUT",
    .summary = "say what became of a node and why; without one, where the saved bytes go",
    .options = options,
    .least_operands = 1,
    .most_operands = 2,
    .run = run,
};

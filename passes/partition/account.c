#include "passes/partition/account.h"

#include "ir/transfer.h"
#include "rewrite/lower.h"
#include "support/arith.h"
#include "support/hash.h"
#include "support/units.h"
#include "target/cost.h"

#include <stdlib.h>

enum { OPS_SHOWN = 5, TENSORS_SHOWN = 5 };

static void find_saved(Arena *arena, Account *a) {
    const Graph *g = a->timeline.first;
    Arena *scratch = arena_new(arena);
    StorageMap map = a->timeline.first_storage;
    bool *counted = NEW(scratch, bool, map.count);
    for (uint32_t i = g->num_fwd_outputs; i < graph_n_outputs(g); i++) {
        NodeId n = graph_output_node(g, i);
        if (n == NO_NODE)
            continue;
        StorageId s = map.of[n];
        a->saved_scalars += type_is_scalar(g->nodes[n].type);
        if (s == NO_STORAGE)
            continue;
        SavedTensor saved = {.node = &g->nodes[n],
                             .owner = &g->nodes[map.storages[s].owner],
                             .is_input = map.storages[s].kind != STORAGE_FRESH};
        a->offloaded_tensors += node_calls(saved.owner, OFFLOAD_WAIT_OP);
        if (node_calls(saved.owner, OFFLOAD_WAIT_OP))
            a->offloaded_bytes = sat_add(a->offloaded_bytes, storage_bytes(&map, s));
        else if (!saved.is_input && !counted[s])
            saved.bytes = storage_bytes(&map, s);
        counted[s] = true;
        a->saved_inputs += saved.is_input;
        a->saved_bytes = sat_add(a->saved_bytes, saved.bytes);
        VEC_PUSH(arena, a->saved, saved);
    }
    arena_free(scratch);
}

static int compare_shares(const void *left, const void *right) {
    const Share *a = left, *b = right;
    if (a->bytes != b->bytes)
        return a->bytes > b->bytes ? -1 : 1;
    return (a->first > b->first) - (a->first < b->first);
}

void shares_sort(Shares *shares) {
    if (shares->count)
        qsort(shares->items, shares->count, sizeof(Share), compare_shares);
}

static uint64_t module_key(const Node *node) {
    return MAP_KEY(node->module);
}

// A line's backward has a Source of its own.
static uint64_t source_key(const Node *node) {
    const Source *source = node->source;
    return source ? MAP_PAIR(source->file ? str_index(source->file) + 1 : 0, source->line) : 0;
}

static uint64_t kind_key(const Node *node) {
    return hash_mix(hash_mix(0, source_key(node)), MAP_PAIR(node->op->index, node->type->index));
}

static Shares share_out(Arena *arena, const Account *a, uint64_t (*key)(const Node *)) {
    Shares shares = {0};
    Map index = {0};
    for (uint32_t i = 0; i < a->saved.count; i++) {
        const SavedTensor *saved = &a->saved.items[i];
        if (!saved->bytes)
            continue;
        uint32_t *slot = map_slot(arena, &index, key(saved->owner));
        if (*slot == MAP_NONE) {
            *slot = shares.count;
            VEC_PUSH(arena, shares, (Share){.first = saved->owner});
        }
        shares.items[*slot].bytes = sat_add(shares.items[*slot].bytes, saved->bytes);
        shares.items[*slot].tensors++;
    }
    shares_sort(&shares);
    return shares;
}

static int compare_op_counts(const void *left, const void *right) {
    const OpCount *a = left, *b = right;
    if (a->count != b->count)
        return a->count > b->count ? -1 : 1;
    return strcmp(a->op->name, b->op->name);
}

static void find_recomputed(Arena *arena, Account *a) {
    const Graph *forward = a->forward, *backward = a->backward;
    bool *in_forward = NEW(arena, bool, forward->ctx->strings.set.count);
    for (NodeId n = forward->n_inputs; n + 1 < forward->count; n++)
        in_forward[str_index(forward->nodes[n].name)] = true;
    Map index = {0};
    for (NodeId n = backward->n_inputs; n + 1 < backward->count; n++) {
        const Node *node = &backward->nodes[n];
        Str origin = node->detail->origin;
        if (node->op->code == OP_ATTR ||
            !(in_forward[str_index(node->name)] || (origin && in_forward[str_index(origin)])))
            continue;
        a->recomputed_nodes++;
        a->recomputed_flops = sat_add(a->recomputed_flops, node_flops(backward, n));
        a->recomputed_traffic = sat_add(a->recomputed_traffic, node_traffic(backward, n));
        uint32_t *slot = map_slot(arena, &index, MAP_KEY(node->op->packet));
        if (*slot == MAP_NONE) {
            *slot = a->recomputed_ops.count;
            VEC_PUSH(arena, a->recomputed_ops, (OpCount){.op = node->op});
        }
        a->recomputed_ops.items[*slot].count++;
    }
    if (a->recomputed_ops.count)
        qsort(a->recomputed_ops.items, a->recomputed_ops.count, sizeof(OpCount), compare_op_counts);
}

static NodeId first_marked(const Graph *g) {
    NodeId n = 0;
    while (n < g->count && !g->nodes[n].marks)
        n++;
    return n;
}

// Lowering takes as long as the timeline, and marks that come after the peak do not lower it.
static Timeline timeline_as_run(Arena *arena, const Graph *forward, const Graph *backward) {
    MemoryModel model = memory_model_read(&forward->ctx->options);
    if (model != MEMORY_EAGER || !graph_has_marks(forward)) {
        Timeline t = memory_timeline(arena, forward, backward, model);
        if (model != MEMORY_EAGER || t.peak_step < forward->count + first_marked(backward))
            return t;
    }
    return memory_timeline(arena, graph_lower(forward), graph_lower(backward), model);
}

Account account_halves(Arena *arena, const Graph *forward, const Graph *backward) {
    Account a = {.forward = forward, .backward = backward, .forward_flops = graph_flops(forward)};
    a.timeline = timeline_as_run(arena, forward, backward);
    find_saved(arena, &a);
    a.by_module = share_out(arena, &a, module_key);
    a.by_source = share_out(arena, &a, source_key);
    a.by_kind = share_out(arena, &a, kind_key);
    find_recomputed(arena, &a);
    return a;
}

static Value share_figures(Context *ctx, const Shares *shares, bool by_module) {
    Value list = EMPTY_LIST;
    for (uint32_t i = 0; i < shares->count; i++) {
        const Share *share = &shares->items[i];
        const Source *source = share->first->source;
        Value row = EMPTY_DICT;
        if (by_module) {
            dict_put(ctx, &row, "module", string_value(ctx, share->first->module));
        } else {
            dict_put(ctx, &row, "file", string_value(ctx, source ? source->file : NULL));
            dict_put(ctx, &row, "line", source ? INT_VALUE(source->line) : NONE_VALUE);
            dict_put(ctx, &row, "code", string_value(ctx, source ? source->code : NULL));
        }
        dict_put(ctx, &row, "bytes", INT_VALUE(share->bytes));
        dict_put(ctx, &row, "tensors", INT_VALUE(share->tensors));
        value_push(ctx, &list, row);
    }
    return list;
}

void account_figures(const Account *a, Value *figures) {
    Context *ctx = a->forward->ctx;
    Value ops = EMPTY_DICT;
    for (uint32_t i = 0; i < a->recomputed_ops.count; i++)
        dict_put(ctx, &ops, a->recomputed_ops.items[i].op->packet,
                 INT_VALUE(a->recomputed_ops.items[i].count));
    dict_put(ctx, figures, "forward_nodes", INT_VALUE(a->forward->count));
    dict_put(ctx, figures, "backward_nodes", INT_VALUE(a->backward->count));
    dict_put(ctx, figures, "saved_bytes", INT_VALUE(a->saved_bytes));
    if (a->offloaded_bytes)
        dict_put(ctx, figures, "offloaded_bytes", INT_VALUE(a->offloaded_bytes));
    dict_put(ctx, figures, "saved_tensors", INT_VALUE(a->saved.count));
    dict_put(ctx, figures, "saved_inputs", INT_VALUE(a->saved_inputs));
    dict_put(ctx, figures, "saved_scalars", INT_VALUE(a->saved_scalars));
    dict_put(ctx, figures, "recomputed_nodes", INT_VALUE(a->recomputed_nodes));
    dict_put(ctx, figures, "recomputed_flops", INT_VALUE(a->recomputed_flops));
    dict_put(ctx, figures, "recomputed_traffic", INT_VALUE(a->recomputed_traffic));
    dict_put(ctx, figures, "recomputed_ops", ops);
    dict_put(ctx, figures, "forward_flops", INT_VALUE(a->forward_flops));
    dict_put(ctx, figures, "peak_bytes", INT_VALUE(a->timeline.peak_bytes));
    dict_put(ctx, figures, "peak", timeline_peak_figures(&a->timeline));
    dict_put(ctx, figures, "saved_by_module", share_figures(ctx, &a->by_module, true));
    dict_put(ctx, figures, "saved_by_source", share_figures(ctx, &a->by_source, false));
}

static void put_counted(Buf *out, uint32_t count, const char *noun) {
    buf_printf(out, "%s %s%s", format_count(count).text, noun, count == 1 ? "" : "s");
}

static void put_recomputed(Buf *out, const Account *a) {
    if (!a->recomputed_nodes) {
        buf_puts(out, "recomputed: nothing\n");
        return;
    }
    buf_puts(out, "recomputed: ");
    put_counted(out, a->recomputed_nodes, "node");
    if (a->recomputed_flops && a->forward_flops)
        buf_printf(out, ", %s or %.0f%% of the forward's",
                   format_flops((double)a->recomputed_flops).text,
                   100.0 * (double)a->recomputed_flops / (double)a->forward_flops);
    for (uint32_t i = 0; i < a->recomputed_ops.count && i < OPS_SHOWN; i++)
        buf_printf(out, "%s%s %s", i ? ", " : " (",
                   format_count(a->recomputed_ops.items[i].count).text,
                   a->recomputed_ops.items[i].op->brief);
    buf_puts(out, a->recomputed_ops.count > OPS_SHOWN ? ", ...)\n" : ")\n");
}

static void put_largest(Buf *out, const Account *a) {
    const Context *ctx = a->forward->ctx;
    if (a->by_kind.count)
        buf_puts(out, "largest saved:\n");
    for (uint32_t i = 0; i < a->by_kind.count && i < TENSORS_SHOWN; i++) {
        const Share *share = &a->by_kind.items[i];
        buf_printf(out, "  %10s  %s: %s", format_bytes(share->bytes).text, share->first->name,
                   type_brief(out->arena, ctx, share->first->type));
        if (share->tensors > 1)
            buf_printf(out, " and %s like it", format_count(share->tensors - 1).text);
        if (share->first->source)
            buf_printf(out, "  %s", source_brief(out->arena, share->first->source));
        buf_putc(out, '\n');
    }
}

void account_summary(Buf *out, const Account *a) {
    buf_printf(out, "saved: %s in ", format_bytes(a->saved_bytes).text);
    put_counted(out, a->saved.count - a->saved_inputs - a->offloaded_tensors, "tensor");
    if (a->saved_inputs) {
        buf_puts(out, ", besides ");
        put_counted(out, a->saved_inputs, "input");
    }
    buf_printf(out, "; peak %s\n", format_bytes(a->timeline.peak_bytes).text);
    if (a->offloaded_tensors) {
        buf_printf(out, "offloaded: %s in ", format_bytes(a->offloaded_bytes).text);
        put_counted(out, a->offloaded_tensors, "tensor");
        buf_puts(out, ", to host memory\n");
    }
    put_recomputed(out, a);
    put_largest(out, a);
}

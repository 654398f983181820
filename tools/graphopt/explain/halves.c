// Tables about whole partitions.
#include "tools/graphopt/explain/explain.h"

#include "support/arith.h"
#include "support/units.h"

#include <stdlib.h>

// "layers.*.mlp" for "layers.12.mlp", which --recompute=module: takes as it is.
static const char *module_label(Arena *arena, const Node *node) {
    if (!node->module)
        return "(outside any module)";
    Buf label = {.arena = arena};
    for (const char *part = node->module; *part;) {
        size_t length = strcspn(part, ".");
        bool number = length && strspn(part, "0123456789") == length;
        buf_add(&label, number ? "*" : part, number ? 1 : length);
        part += length;
        if (*part)
            buf_putc(&label, *part++);
    }
    return buf_text(&label);
}

static Shares fold_layers(Arena *arena, Context *ctx, const Shares *modules) {
    Shares folded = {0};
    Map index = {0};
    for (uint32_t i = 0; i < modules->count; i++) {
        const Share *share = &modules->items[i];
        uint32_t *slot =
            map_slot(arena, &index, MAP_KEY(intern(ctx, module_label(arena, share->first))));
        if (*slot == MAP_NONE) {
            *slot = folded.count;
            VEC_PUSH(arena, folded, (Share){.first = share->first});
        }
        folded.items[*slot].bytes = sat_add(folded.items[*slot].bytes, share->bytes);
        folded.items[*slot].tensors += share->tensors;
    }
    shares_sort(&folded);
    return folded;
}

static const char *source_label(Arena *arena, const Node *node) {
    return node->source ? source_brief(arena, node->source) : "(no source line)";
}

static void print_shares(Buf *out, const Account *account, const Shares *shares, const char *title,
                         const char *(*label)(Arena *, const Node *), uint32_t most_rows) {
    buf_printf(out, "\nsaved by %s:\n", title);
    int64_t rest = 0;
    for (uint32_t i = 0; i < shares->count; i++) {
        const Share *share = &shares->items[i];
        if (i >= most_rows) {
            rest = sat_add(rest, share->bytes);
            continue;
        }
        buf_printf(out, "  %10s %5.1f%% %6s x  %s\n", format_bytes(share->bytes).text,
                   100.0 * (double)share->bytes / (double)account->saved_bytes,
                   format_count(share->tensors).text, label(out->arena, share->first));
    }
    if (shares->count > most_rows)
        buf_printf(out, "  %10s in %s more (--top=0 shows all)\n", format_bytes(rest).text,
                   format_count(shares->count - most_rows).text);
}

void print_account(Buf *out, const Account *account, uint32_t most_rows) {
    account_summary(out, account);
    Shares modules = fold_layers(out->arena, account->forward->ctx, &account->by_module);
    const Shares *sources = &account->by_source;
    if (modules.count > 1 || (modules.count && modules.items[0].first->module))
        print_shares(out, account, &modules, "module", module_label, most_rows);
    if (sources->count > 1 || (sources->count && sources->items[0].first->source))
        print_shares(out, account, sources, "source line", source_label, most_rows);
}

static Figure format_flop_count(int64_t flops) {
    return format_flops((double)flops);
}

static void print_row(Buf *out, const char *title, Figure (*format)(int64_t), int64_t first,
                      int64_t second) {
    buf_printf(out, "  %-18s %14s %14s", title, format(first).text, format(second).text);
    if (first != second)
        buf_printf(out, "   %c%s", second > first ? '+' : '-',
                   format(second > first ? second - first : first - second).text);
    buf_putc(out, '\n');
}

static int compare_saved(const void *left, const void *right) {
    const SavedTensor *a = left, *b = right;
    if (a->bytes != b->bytes)
        return a->bytes > b->bytes ? -1 : 1;
    return (a->owner > b->owner) - (a->owner < b->owner);
}

// Storages are matched by the name of their first tensor, so a view is the same as its base.
static Value print_extra(Buf *out, const SideBySide *both, int which) {
    const Account *own = both->accounts[which], *other = both->accounts[!which];
    Context *ctx = own->forward->ctx;
    Map shared = {0};
    for (uint32_t i = 0; i < other->saved.count; i++)
        map_put(out->arena, &shared, MAP_KEY(other->saved.items[i].owner->name), 1);
    VEC(SavedTensor) extra = {0};
    for (uint32_t i = 0; i < own->saved.count; i++) {
        const SavedTensor *saved = &own->saved.items[i];
        if (saved->bytes && map_get(&shared, MAP_KEY(saved->owner->name)) == MAP_NONE)
            VEC_PUSH(out->arena, extra, *saved);
    }
    Value list = EMPTY_LIST;
    if (!extra.count)
        return list;
    qsort(extra.items, extra.count, sizeof(SavedTensor), compare_saved);
    buf_printf(out, "  %s:\n", both->lists[which]);
    for (uint32_t i = 0; i < extra.count; i++) {
        const Node *node = extra.items[i].owner;
        Value row = EMPTY_DICT;
        dict_put(ctx, &row, "node", string_value(ctx, node->name));
        dict_put(ctx, &row, "bytes", INT_VALUE(extra.items[i].bytes));
        value_push(ctx, &list, row);
        if (i < both->most_rows)
            buf_printf(out, "  %10s  %s: %s%s%s\n", format_bytes(extra.items[i].bytes).text,
                       node->name, type_brief(out->arena, ctx, node->type),
                       node->source ? "  " : "", source_brief(out->arena, node->source));
    }
    if (extra.count > both->most_rows)
        buf_printf(out, "    and %s more (--top=0 shows all)\n",
                   format_count(extra.count - both->most_rows).text);
    return list;
}

Value print_comparison(Buf *out, const SideBySide *both) {
    const Account *a = both->accounts[0], *b = both->accounts[1];
    Context *ctx = a->forward->ctx;
    buf_printf(out, "  %-18s %14s %14s\n", "", both->titles[0], both->titles[1]);
    print_row(out, "saved", format_bytes, a->saved_bytes, b->saved_bytes);
    print_row(out, "saved tensors", format_count, a->saved.count - a->saved_inputs,
              b->saved.count - b->saved_inputs);
    print_row(out, "peak", format_bytes, a->timeline.peak_bytes, b->timeline.peak_bytes);
    print_row(out, "recomputed nodes", format_count, a->recomputed_nodes, b->recomputed_nodes);
    print_row(out, "recomputed FLOPs", format_flop_count, a->recomputed_flops, b->recomputed_flops);
    print_row(out, "recomputed traffic", format_bytes, a->recomputed_traffic,
              b->recomputed_traffic);
    Value figures = EMPTY_DICT;
    account_figures(b, &figures);
    dict_put(ctx, &figures, "no_longer_saved", print_extra(out, both, 0));
    dict_put(ctx, &figures, "newly_saved", print_extra(out, both, 1));
    return figures;
}

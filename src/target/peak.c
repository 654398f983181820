// Describing a timeline's peak.
#include "target/memory.h"

#include "ir/transfer.h"

#include <stdlib.h>

enum { LARGEST_REPORTED = 10 };

const Node *timeline_node(const Timeline *t, uint32_t step) {
    return step < t->first->count ? &t->first->nodes[step]
                                  : &t->second->nodes[step - t->first->count];
}

const Allocation *timeline_on_host(Arena *arena, const Timeline *t, uint32_t *count) {
    VEC(Allocation) list = {0};
    Map by_name = {0};
    for (uint32_t step = 0; step < t->n_steps; step++) {
        const Node *node = timeline_node(t, step);
        if (step < t->first->count && node_calls(node, OFFLOAD_WAIT_OP) && node->n_inputs) {
            int64_t bytes = type_bytes_hint(t->first->ctx, node->type);
            map_put(arena, &by_name, MAP_KEY(node->name), list.count);
            VEC_PUSH(arena, list,
                     (Allocation){t->first, step, MEMORY_SAVED, bytes < 0 ? 0 : bytes,
                                  node->inputs[0], t->n_steps - 1});
        } else if (step >= t->first->count && node_calls(node, FETCH_WAIT_OP) &&
                   node->n_inputs > 1) {
            uint32_t index = map_get(&by_name, MAP_KEY(t->second->nodes[node->inputs[1]].name));
            if (index < list.count)
                list.items[index].last_step = step;
        }
    }
    *count = list.count;
    return list.items;
}

static int largest_first(const void *left, const void *right) {
    const Allocation *a = left, *b = right;
    if (a->bytes != b->bytes)
        return a->bytes > b->bytes ? -1 : 1;
    if (a->first_step != b->first_step)
        return a->first_step < b->first_step ? -1 : 1;
    return (a->node > b->node) - (a->node < b->node);
}

const Allocation *timeline_alive_at_peak(Arena *arena, const Timeline *t, uint32_t *count) {
    VEC(Allocation) alive = {0};
    for (uint32_t i = 0; i < t->n_allocations; i++)
        if (allocation_is_alive(&t->allocations[i], t->peak_step))
            VEC_PUSH(arena, alive, t->allocations[i]);
    if (alive.count)
        qsort(alive.items, alive.count, sizeof(Allocation), largest_first);
    *count = alive.count;
    return alive.items;
}

Value timeline_peak_figures(const Timeline *t) {
    Context *ctx = t->first->ctx;
    const Graph *where = t->peak_step < t->first->count ? t->first : t->second;
    Value figures = EMPTY_DICT, largest = EMPTY_LIST;
    dict_put(ctx, &figures, "bytes", INT_VALUE(t->peak_bytes));
    dict_put(ctx, &figures, "graph", string_value(ctx, graph_kind_name(where->kind)));
    dict_put(ctx, &figures, "node", string_value(ctx, timeline_node(t, t->peak_step)->name));
    for (MemoryClass kind = 0; kind < MEMORY_CLASSES; kind++)
        dict_put(ctx, &figures, memory_class_name(kind), INT_VALUE(t->at_peak[kind]));
    int64_t backward = 0;
    for (uint32_t step = t->first->count; step < t->n_steps; step++)
        backward = t->live[step] > backward ? t->live[step] : backward;
    if (t->second)
        dict_put(ctx, &figures, "backward_bytes", INT_VALUE(backward));
    Arena *scratch = arena_new(ctx->arena);
    uint32_t count;
    const Allocation *alive = timeline_alive_at_peak(scratch, t, &count);
    for (uint32_t i = 0; i < count && i < LARGEST_REPORTED; i++) {
        Value item = EMPTY_DICT;
        dict_put(ctx, &item, "node", string_value(ctx, alive[i].graph->nodes[alive[i].node].name));
        dict_put(ctx, &item, "class", string_value(ctx, memory_class_name(alive[i].kind)));
        dict_put(ctx, &item, "bytes", INT_VALUE(alive[i].bytes));
        value_push(ctx, &largest, item);
    }
    arena_free(scratch);
    dict_put(ctx, &figures, "largest", largest);
    return figures;
}

#include "draw/repeats.h"

#include "support/hash.h"

#include <stdlib.h>

enum {
    MOST_PERIODS = 64, // that are tried
    LEAST_HIDDEN = 12, // nodes that a repeat must take out of the picture
    MOST_REPEATS = 24,
};

// Nodes start to end - 1, each like the one `period` before it, if that is among them.
typedef struct Stretch {
    NodeId start, end;
    uint32_t period;
    uint32_t worth;
} Stretch;

typedef VEC(Stretch) Stretches;

static int by_worth(const void *left, const void *right) {
    const Stretch *a = left, *b = right;
    if (a->worth != b->worth)
        return a->worth > b->worth ? -1 : 1;
    if (a->period != b->period)
        return a->period < b->period ? -1 : 1;
    return (a->start > b->start) - (a->start < b->start);
}

static void sort_by_worth(Stretches *list) {
    if (list->count)
        qsort(list->items, list->count, sizeof(Stretch), by_worth);
}

static uint64_t *sign_nodes(Arena *arena, const Graph *g) {
    uint64_t *signs = NEW(arena, uint64_t, g->count);
    for (NodeId n = g->n_inputs; n + 1 < g->count; n++) {
        const Node *node = &g->nodes[n];
        signs[n] = hash_mix(hash_mix(1, MAP_PAIR(node->op->index, node->type->index)),
                            node->source ? node->source->index + 1 : 0);
    }
    return signs;
}

// A node that occurs once or twice in a layer is a period away from its last or last but one twin.
static Stretches likely_periods(Arena *arena, const Graph *g, const uint64_t *signs) {
    uint32_t *votes = NEW(arena, uint32_t, g->count);
    NodeId *twin = node_table(arena, g->count);
    Map latest = {0};
    for (NodeId n = g->n_inputs; n + 1 < g->count; n++) {
        uint32_t *slot = map_slot(arena, &latest, signs[n]);
        twin[n] = *slot;
        *slot = n;
        for (NodeId at = twin[n], k = 0; at != NO_NODE && k < 2; at = twin[at], k++)
            votes[n - at] += 2 - k;
    }
    Stretches periods = {0};
    for (uint32_t period = 1; period < g->count; period++)
        if (votes[period])
            VEC_PUSH(arena, periods, (Stretch){.period = period, .worth = votes[period]});
    sort_by_worth(&periods);
    periods.count = periods.count < MOST_PERIODS ? periods.count : MOST_PERIODS;
    return periods;
}

static uint32_t hidden_nodes(uint32_t length, uint32_t period) {
    return length < 2 * period ? 0 : (length / period - 1) * period;
}

static void add_stretches(Arena *arena, Stretches *list, const Graph *g, const uint64_t *signs,
                          uint32_t period) {
    NodeId start = g->n_inputs;
    for (NodeId n = start + period; n < g->count; n++) {
        if (n + 1 < g->count && signs[n] == signs[n - period])
            continue;
        uint32_t worth = hidden_nodes(n - start, period);
        if (worth >= LEAST_HIDDEN)
            VEC_PUSH(arena, *list, (Stretch){start, n, period, worth});
        start = n - period + 1;
    }
}

// Its longest part that no repeat has taken.
static Stretch free_part(const Outline *o, Stretch whole) {
    Stretch best = {whole.start, whole.start, whole.period};
    for (NodeId n = whole.start, start = n; n < whole.end; n++) {
        if (o->repeat_of[n] != NO_REPEAT)
            start = n + 1;
        else if (n + 1 - start > best.end - best.start)
            best = (Stretch){start, n + 1, whole.period};
    }
    return best;
}

// A layer starts where a module or at least a line does, and where few values pass.
static bool is_better_start(const Outline *o, NodeId a, NodeId b) {
    if (o->gap[a] != o->gap[b] && (o->has_modules || !o->gap[a] || !o->gap[b]))
        return o->gap[a] > o->gap[b];
    return o->crossing[a] != o->crossing[b] ? o->crossing[a] < o->crossing[b]
                                            : o->gap[a] > o->gap[b];
}

static void accept(Arena *arena, Outline *o, Stretch s) {
    Repeat repeat = {s.start, s.period, (s.end - s.start) / s.period};
    for (NodeId n = s.start + 1; n + repeat.count * s.period <= s.end; n++)
        if (is_better_start(o, n + s.period, repeat.start + s.period))
            repeat.start = n;
    for (uint32_t i = 0; i < repeat.count * s.period; i++)
        o->repeat_of[repeat.start + i] = o->repeats.count;
    VEC_PUSH(arena, o->repeats, repeat);
}

void find_repeats(Arena *arena, Outline *o) {
    Arena *scratch = arena_new(arena);
    const uint64_t *signs = sign_nodes(scratch, o->graph);
    Stretches periods = likely_periods(scratch, o->graph, signs), found = {0};
    for (uint32_t i = 0; i < periods.count; i++)
        add_stretches(scratch, &found, o->graph, signs, periods.items[i].period);
    sort_by_worth(&found);
    for (uint32_t i = 0; i < found.count && o->repeats.count < MOST_REPEATS; i++) {
        Stretch part = free_part(o, found.items[i]);
        if (hidden_nodes(part.end - part.start, part.period) >= LEAST_HIDDEN)
            accept(arena, o, part);
    }
    arena_free(scratch);
}

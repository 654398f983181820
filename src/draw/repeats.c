#include "draw/repeats.h"

#include "support/hash.h"

#include <stdlib.h>

enum {
    MOST_PERIODS = 64, // that are tried
    LEAST_HIDDEN = 12, // nodes that a repeat must take out of the picture
    MOST_REPEATS = 24,
    MOST_STARTS = 8,     // equally good ones that are tried
    MOST_SKIPPED = 24,   // nodes in a row that an irregular repetition adds or lacks
    IRREGULAR_SHARE = 6, // at most one in so many of its nodes
};

// Nodes start to end - 1, each like the one `period` before it, if that is among them.
typedef struct PeriodicRun {
    NodeId start, end;
    uint32_t period;
    uint32_t worth;
} PeriodicRun;

typedef VEC(PeriodicRun) PeriodicRuns;

static int by_worth(const void *left, const void *right) {
    const PeriodicRun *a = left, *b = right;
    if (a->worth != b->worth)
        return a->worth > b->worth ? -1 : 1;
    if (a->period != b->period)
        return a->period < b->period ? -1 : 1;
    return (a->start > b->start) - (a->start < b->start);
}

static void sort_by_worth(PeriodicRuns *list) {
    if (list->count)
        qsort(list->items, list->count, sizeof(PeriodicRun), by_worth);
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
static PeriodicRuns likely_periods(Arena *arena, const Graph *g, const uint64_t *signs) {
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
    PeriodicRuns periods = {0};
    for (uint32_t period = 1; period < g->count; period++)
        if (votes[period])
            VEC_PUSH(arena, periods, (PeriodicRun){.period = period, .worth = votes[period]});
    sort_by_worth(&periods);
    periods.count = periods.count < MOST_PERIODS ? periods.count : MOST_PERIODS;
    return periods;
}

static uint32_t hidden_nodes(uint32_t length, uint32_t period) {
    return length < 2 * period ? 0 : (length / period - 1) * period;
}

static void add_stretches(Arena *arena, PeriodicRuns *list, const Graph *g, const uint64_t *signs,
                          uint32_t period) {
    NodeId start = g->n_inputs;
    for (NodeId n = start + period; n < g->count; n++) {
        if (n + 1 < g->count && signs[n] == signs[n - period])
            continue;
        uint32_t worth = hidden_nodes(n - start, period);
        if (worth >= LEAST_HIDDEN)
            VEC_PUSH(arena, *list, (PeriodicRun){start, n, period, worth});
        start = n - period + 1;
    }
}

// Its longest part that no repeat has taken.
static PeriodicRun free_part(const Outline *o, PeriodicRun whole) {
    PeriodicRun best = {whole.start, whole.start, whole.period};
    for (NodeId n = whole.start, start = n; n < whole.end; n++) {
        if (o->repeat_of[n] != NO_REPEAT)
            start = n + 1;
        else if (n + 1 - start > best.end - best.start)
            best = (PeriodicRun){start, n + 1, whole.period};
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

// Walks from `edge` in `direction`, 1 or -1, through free nodes, and through a repetition that
// starts at `model`, in step.
typedef struct LayerMatch {
    const Outline *outline;
    const uint64_t *signs;
    NodeId model, edge;
    uint32_t period;
    int direction;
} LayerMatch;

static NodeId walk_model(const LayerMatch *w, uint32_t i) {
    return w->direction > 0 ? w->model + i : w->model + w->period - 1 - i;
}

static NodeId walk_node(const LayerMatch *w, uint32_t i) {
    const Graph *g = w->outline->graph;
    int64_t n = w->direction > 0 ? (int64_t)w->edge + i : (int64_t)w->edge - 1 - i;
    bool free = n >= g->n_inputs && n + 1 < g->count && w->outline->repeat_of[n] == NO_REPEAT;
    return free ? (NodeId)n : NO_NODE;
}

// Advances to the nearest pair of like nodes.
static bool find_match(const LayerMatch *w, uint32_t *in_model, uint32_t *in_graph) {
    for (uint32_t skipped = 0; skipped <= MOST_SKIPPED; skipped++) {
        for (uint32_t added = 0; added <= skipped; added++) {
            uint32_t i = *in_model + skipped - added;
            NodeId n = walk_node(w, *in_graph + added);
            if (n == NO_NODE)
                break;
            if (i < w->period && w->signs[walk_model(w, i)] == w->signs[n]) {
                *in_model = i;
                *in_graph += added;
                return true;
            }
        }
    }
    return false;
}

// The length of the irregular repetition that lies there, or 0. Sets its twins unless that is NULL.
static uint32_t match_irregular(const LayerMatch *w, NodeId *twin) {
    uint32_t in_model = 0, length = 0, matched = 0;
    NodeId after = walk_model(w, 0); // an added node goes with the one that runs after it
    for (uint32_t at = 0; find_match(w, &in_model, &at); in_model++, at++, matched++) {
        NodeId match = walk_model(w, in_model);
        for (; length <= at; length++)
            if (twin)
                twin[walk_node(w, length)] = length == at || w->direction > 0 ? match : after;
        after = match;
    }
    uint32_t lacking = w->period - matched, added = length - matched;
    return lacking <= w->period / IRREGULAR_SHARE && added <= w->period / 2 ? length : 0;
}

static RepeatedLayer extend(const Outline *o, const uint64_t *signs, PeriodicRun s, NodeId *twin) {
    uint32_t count = (s.end - s.start) / s.period;
    NodeId end = s.start + count * s.period;
    uint32_t before =
        match_irregular(&(LayerMatch){o, signs, s.start, s.start, s.period, -1}, twin);
    uint32_t after = match_irregular(&(LayerMatch){o, signs, s.start, end, s.period, 1}, twin);
    return (RepeatedLayer){s.start - before, end + after, count + (before > 0) + (after > 0)};
}

// Of the starts that lose no repetition.
static NodeId choose_start(const Outline *o, const uint64_t *signs, PeriodicRun s) {
    NodeId best = s.start, last = s.start + (s.end - s.start) % s.period;
    for (NodeId n = s.start; n <= last; n++)
        best = is_better_start(o, n + s.period, best + s.period) ? n : best;
    uint32_t most = 0, tried = 0;
    for (NodeId n = best; n <= last && tried < MOST_STARTS; n++) {
        if (is_better_start(o, best + s.period, n + s.period))
            continue;
        uint32_t count = extend(o, signs, (PeriodicRun){n, s.end, s.period}, NULL).count;
        best = count > most ? n : best;
        most = count > most ? count : most;
        tried++;
    }
    return best;
}

static void accept(Arena *arena, Outline *o, const uint64_t *signs, PeriodicRun s) {
    s.start = choose_start(o, signs, s);
    s.end -= (s.end - s.start) % s.period;
    RepeatedLayer repeat = extend(o, signs, s, o->twin);
    for (NodeId n = repeat.start; n < repeat.end; n++) {
        o->repeat_of[n] = o->repeats.count;
        if (n >= s.end)
            o->repetition[n] = repeat.count - 1;
        if (n < s.start || n >= s.end)
            continue;
        o->repetition[n] = (repeat.start < s.start) + (n - s.start) / s.period;
        o->twin[n] = s.start + (n - s.start) % s.period;
    }
    VEC_PUSH(arena, o->repeats, repeat);
}

void find_repeats(Arena *arena, Outline *o) {
    Arena *scratch = arena_new(arena);
    const uint64_t *signs = sign_nodes(scratch, o->graph);
    PeriodicRuns periods = likely_periods(scratch, o->graph, signs), found = {0};
    for (uint32_t i = 0; i < periods.count; i++)
        add_stretches(scratch, &found, o->graph, signs, periods.items[i].period);
    sort_by_worth(&found);
    for (uint32_t i = 0; i < found.count && o->repeats.count < MOST_REPEATS; i++) {
        PeriodicRun part = free_part(o, found.items[i]);
        if (hidden_nodes(part.end - part.start, part.period) >= LEAST_HIDDEN)
            accept(arena, o, signs, part);
    }
    arena_free(scratch);
}

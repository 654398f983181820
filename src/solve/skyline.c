#include "solve/skyline.h"

#include "support/arith.h"

#include <stdbool.h>

#define NONE UINT32_MAX

// The waiting blocks, as leaves in order of their first time. A node has its leaves' minima.
typedef struct Waiting {
    uint32_t leaves;
    uint32_t *last, *rank;
    uint32_t *from_time; // by time: the first leaf that starts then or later
    int64_t effort;      // visits left; after them a search takes the first block that fits
} Waiting;

static uint32_t least(uint32_t a, uint32_t b) {
    return a < b ? a : b;
}

static void set_leaf(Waiting *w, uint32_t leaf, uint32_t last, uint32_t rank) {
    size_t node = (size_t)w->leaves + leaf;
    w->last[node] = last;
    w->rank[node] = rank;
    while (node /= 2) {
        w->last[node] = least(w->last[2 * node], w->last[2 * node + 1]);
        w->rank[node] = least(w->rank[2 * node], w->rank[2 * node + 1]);
    }
}

typedef struct BlockQuery {
    uint32_t from, last; // leaves from this one on, that end by this time
    uint32_t rank, leaf; // the best so far
} BlockQuery;

static void search(Waiting *w, BlockQuery *s, size_t node, uint32_t begin, uint32_t width) {
    if (begin + width <= s->from || w->last[node] > s->last || w->rank[node] >= s->rank ||
        (--w->effort < 0 && s->leaf != NONE))
        return;
    if (width == 1) {
        s->rank = w->rank[node];
        s->leaf = begin;
        return;
    }
    uint32_t side = w->rank[2 * node + 1] < w->rank[2 * node];
    for (int i = 0; i < 2; i++, side = !side)
        search(w, s, 2 * node + side, begin + side * (width / 2), width / 2);
}

// A stretch of the skyline is named by its first time.
typedef struct Level {
    int64_t height;
    uint32_t first;
} Level;

typedef struct Skyline {
    Arena *arena;
    uint32_t n_times;
    int64_t *height;
    uint32_t *next, *previous; // `next` is NONE where no stretch starts
    VEC(Level) heap;           // may hold stale entries
} Skyline;

static bool lower(Level a, Level b) {
    return a.height != b.height ? a.height < b.height : a.first < b.first;
}

static void push(Skyline *s, uint32_t first) {
    Level level = {s->height[first], first};
    VEC_PUSH(s->arena, s->heap, level);
    uint32_t i = s->heap.count - 1;
    for (; i && lower(level, s->heap.items[(i - 1) / 2]); i = (i - 1) / 2)
        s->heap.items[i] = s->heap.items[(i - 1) / 2];
    s->heap.items[i] = level;
}

static Level pop(Skyline *s) {
    Level *items = s->heap.items, top = items[0], moved = VEC_POP(s->heap);
    uint32_t i = 0;
    for (uint32_t child; (child = 2 * i + 1) < s->heap.count; i = child) {
        child += child + 1 < s->heap.count && lower(items[child + 1], items[child]);
        if (!lower(items[child], moved))
            break;
        items[i] = items[child];
    }
    items[i] = moved;
    return top;
}

static void split(Skyline *s, uint32_t first, uint32_t at) {
    if (at == first || at == s->next[first])
        return;
    s->height[at] = s->height[first];
    s->next[at] = s->next[first];
    s->previous[at] = first;
    s->previous[s->next[at]] = at;
    s->next[first] = at;
    push(s, at);
}

static bool join_next(Skyline *s, uint32_t first) {
    uint32_t next = s->next[first];
    if (next == s->n_times || s->height[next] != s->height[first])
        return false;
    s->next[first] = s->next[next];
    s->previous[s->next[first]] = first;
    s->next[next] = NONE;
    return true;
}

static void raise_to(Skyline *s, uint32_t first, int64_t height) {
    s->height[first] = height;
    join_next(s, first);
    push(s, first && join_next(s, s->previous[first]) ? s->previous[first] : first);
}

static uint32_t *filled(Arena *arena, size_t count) {
    uint32_t *array = NEW_RAW(arena, uint32_t, count);
    for (size_t i = 0; i < count; i++)
        array[i] = NONE;
    return array;
}

static Waiting waiting_blocks(Arena *arena, const Block *blocks, uint32_t count, uint32_t n_times,
                              const uint32_t *order) {
    Waiting w = {.leaves = 1, .effort = 20000000 + (int64_t)count * 50};
    while (w.leaves < count)
        w.leaves *= 2;
    w.last = filled(arena, (size_t)2 * w.leaves);
    w.rank = filled(arena, (size_t)2 * w.leaves);
    w.from_time = NEW(arena, uint32_t, (size_t)n_times + 1);
    for (uint32_t i = 0; i < count; i++)
        w.from_time[blocks[i].first]++;
    for (uint32_t t = 0; t < n_times; t++)
        w.from_time[t + 1] += w.from_time[t];
    for (uint32_t rank = 0; rank < count; rank++) {
        const Block *block = &blocks[order[rank]];
        set_leaf(&w, --w.from_time[block->first], block->last, rank);
    }
    return w;
}

void skyline_place(Arena *arena, const Block *blocks, uint32_t count, uint32_t n_times,
                   const uint32_t *order, int64_t *offsets) {
    Waiting waiting = waiting_blocks(arena, blocks, count, n_times, order);
    Skyline s = {.arena = arena,
                 .n_times = n_times,
                 .height = NEW(arena, int64_t, (size_t)n_times + 1),
                 .next = filled(arena, (size_t)n_times + 1),
                 .previous = filled(arena, (size_t)n_times + 1)};
    s.next[0] = n_times;
    push(&s, 0);
    for (uint32_t left = count; left;) {
        Level level = pop(&s);
        uint32_t first = level.first, end = s.next[first];
        if (end == NONE || s.height[first] != level.height)
            continue;
        BlockQuery found = {waiting.from_time[first], end - 1, NONE, NONE};
        search(&waiting, &found, 1, 0, waiting.leaves);
        if (found.leaf == NONE) {
            int64_t before = first ? s.height[s.previous[first]] : INT64_MAX;
            raise_to(&s, first, min_i64(before, end < n_times ? s.height[end] : INT64_MAX));
            continue;
        }
        const Block *block = &blocks[order[found.rank]];
        offsets[order[found.rank]] = level.height;
        set_leaf(&waiting, found.leaf, NONE, NONE);
        left--;
        split(&s, first, block->last + 1);
        split(&s, first, block->first);
        if (block->first != first)
            push(&s, first);
        raise_to(&s, block->first, sat_add(level.height, block->size));
    }
}

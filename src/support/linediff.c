#include "support/linediff.h"

#include "support/hash.h"
#include "support/map.h"

typedef struct LineSide {
    DiffLines lines;
    uint64_t *hashes;
    uint32_t done; // lines before this one are in the result
} LineSide;

static LineSide split(Arena *arena, const char *text) {
    LineSide side = {0};
    while (*text) {
        size_t length = strcspn(text, "\n");
        VEC_PUSH(arena, side.lines, (DiffLine){' ', text, (uint32_t)length});
        text += length + (text[length] == '\n');
    }
    side.hashes = NEW_RAW(arena, uint64_t, side.lines.count);
    for (uint32_t i = 0; i < side.lines.count; i++)
        side.hashes[i] = hash_bytes(side.lines.items[i].text, side.lines.items[i].length);
    return side;
}

static bool same_line(const LineSide *a, uint32_t i, const LineSide *b, uint32_t j) {
    const DiffLine *x = &a->lines.items[i], *y = &b->lines.items[j];
    return x->length == y->length && memcmp(x->text, y->text, x->length) == 0;
}

enum { REPEATED = INT32_MAX };

static Map positions(Arena *arena, const LineSide *side) {
    Map map = {0};
    for (uint32_t i = 0; i < side->lines.count; i++) {
        uint32_t *slot = map_slot(arena, &map, side->hashes[i]);
        *slot = *slot == MAP_NONE ? i : REPEATED;
    }
    return map;
}

// For each line of `a`, its partner in `b` or MAP_NONE: the longest ascending run of unique lines.
static uint32_t *anchors(Arena *arena, const LineSide *a, const LineSide *b) {
    Map in_a = positions(arena, a), in_b = positions(arena, b);
    uint32_t n = a->lines.count, length = 0;
    uint32_t *partner = NEW_RAW(arena, uint32_t, n), *previous = NEW_RAW(arena, uint32_t, n);
    uint32_t *tails = NEW_RAW(arena, uint32_t, n), *chosen = NEW_RAW(arena, uint32_t, n);
    for (uint32_t i = 0; i < n; i++) {
        chosen[i] = MAP_NONE;
        partner[i] = map_get(&in_b, a->hashes[i]);
        if (partner[i] >= REPEATED || map_get(&in_a, a->hashes[i]) != i ||
            !same_line(a, i, b, partner[i]))
            continue;
        uint32_t low = 0, high = length;
        while (low < high) {
            uint32_t middle = low + (high - low) / 2;
            if (partner[tails[middle]] < partner[i])
                low = middle + 1;
            else
                high = middle;
        }
        previous[i] = low ? tails[low - 1] : MAP_NONE;
        tails[low] = i;
        length += low == length;
    }
    for (uint32_t i = length ? tails[length - 1] : MAP_NONE; i != MAP_NONE; i = previous[i])
        chosen[i] = partner[i];
    return chosen;
}

static void take(Arena *arena, DiffLines *result, LineSide *side, uint32_t end, char kind) {
    for (; side->done < end; side->done++) {
        DiffLine line = side->lines.items[side->done];
        line.kind = kind;
        VEC_PUSH(arena, *result, line);
    }
}

// Advances both sides to the given lines, keeping what the stretches begin and end with.
static void advance(Arena *arena, DiffLines *result, LineSide *a, uint32_t i, LineSide *b,
                    uint32_t j) {
    for (; a->done < i && b->done < j && same_line(a, a->done, b, b->done); b->done++)
        take(arena, result, a, a->done + 1, ' ');
    uint32_t tail = 0;
    while (a->done < i - tail && b->done < j - tail && same_line(a, i - tail - 1, b, j - tail - 1))
        tail++;
    take(arena, result, a, i - tail, '-');
    take(arena, result, b, j - tail, '+');
    take(arena, result, a, i, ' ');
    b->done = j;
}

DiffLines linediff(Arena *arena, const char *before, const char *after) {
    Arena *scratch = arena_new(arena);
    LineSide a = split(scratch, before), b = split(scratch, after);
    const uint32_t *partner = anchors(scratch, &a, &b);
    DiffLines result = {0};
    for (uint32_t i = 0; i < a.lines.count; i++)
        if (partner[i] != MAP_NONE)
            advance(arena, &result, &a, i + 1, &b, partner[i] + 1);
    advance(arena, &result, &a, a.lines.count, &b, b.lines.count);
    arena_free(scratch);
    return result;
}

bool linediff_write(Buf *out, const char *before, const char *after, uint32_t context) {
    Arena *scratch = arena_new(out->arena);
    DiffLines diff = linediff(scratch, before, after);
    uint32_t old_line = 1, new_line = 1, written = 0;
    for (uint32_t i = 0; i < diff.count; i++) {
        if (diff.items[i].kind == ' ')
            continue;
        uint32_t start = i - written > context ? i - context : written, last = i;
        for (; i < diff.count && i - last <= 2 * (uint64_t)context + 1; i++)
            last = diff.items[i].kind == ' ' ? last : i;
        uint32_t end = diff.count - last > context ? last + context + 1 : diff.count;
        uint32_t olds = 0, news = 0;
        for (uint32_t k = start; k < end; k++) {
            olds += diff.items[k].kind != '+';
            news += diff.items[k].kind != '-';
        }
        old_line += start - written;
        new_line += start - written;
        buf_printf(out, "@@ -%u,%u +%u,%u @@\n", old_line - !olds, olds, new_line - !news, news);
        for (uint32_t k = start; k < end; k++)
            buf_printf(out, "%c%.*s\n", diff.items[k].kind, (int)diff.items[k].length,
                       diff.items[k].text);
        old_line += olds;
        new_line += news;
        written = end;
        i = end - 1;
    }
    arena_free(scratch);
    return written != 0;
}

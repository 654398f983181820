#include "check/equiv/contents.h"

#include "support/arith.h"

// Primitive roots, so that no two addresses or positions have the same power.
#define ADDRESS_BASE UINT64_C(0x018B8FFAA6A3A450)
#define POSITION_BASE UINT64_C(0x1D1C4BB20ED90475)
// Keeps the fingerprint of a first byte apart from the coefficient of its atom.
#define READ_SCALE UINT64_C(0x0B7E151628AED2A6)
#define EXPONENT_MODULUS (FINGERPRINT_PRIME - 1)

enum {
    QUICK_FUEL = 96,
    SPLIT_COST = 6, // in steps
    OVERLAP_PIECES = 4096,
    DEEPEST_READ = 128,
};

static uint64_t constant_exponent(int64_t value) {
    int64_t modulus = (int64_t)EXPONENT_MODULUS;
    return (uint64_t)(value >= 0 && value < modulus ? value
                                                    : (value % modulus + modulus) % modulus);
}

static uint64_t exponent(const Context *ctx, Dim d) {
    if (!dim_is_symbolic(d))
        return constant_exponent(d);
    uint32_t count;
    const DimTerm *terms = dim_terms(ctx, d, &count);
    uint64_t total = 0;
    for (uint32_t t = 0; t < count; t++) {
        uint64_t product = constant_exponent(terms[t].coefficient);
        for (uint32_t a = 0; a < terms[t].count; a++)
            product = (Uint128)product * hash_pair(0, terms[t].atoms[a]->index) % EXPONENT_MODULUS;
        total = (total + product) % EXPONENT_MODULUS;
    }
    return total;
}

static Fingerprint power(Fingerprint base, uint64_t n) {
    Fingerprint result = 1;
    for (; n; n >>= 1, base = mod_mul(base, base))
        if (n & 1)
            result = mod_mul(result, base);
    return result;
}

// 1 + ratio + ... + ratio^(n - 1)
static Fingerprint series(Fingerprint ratio, uint64_t n) {
    Fingerprint total = 0, block = 1;
    for (; n; n >>= 1) {
        if (n & 1)
            total = mod_add(block, mod_mul(total, ratio));
        block = mod_mul(block, mod_add(1, ratio));
        ratio = mod_mul(ratio, ratio);
    }
    return total;
}

static Fingerprint monomial(const Context *ctx, Dim from, Dim to) {
    return mod_mul(power(ADDRESS_BASE, exponent(ctx, from)),
                   power(POSITION_BASE, exponent(ctx, to)));
}

static Fingerprint axis_series(const Context *ctx, const Axis *axis) {
    return series(monomial(ctx, axis->from, axis->to), exponent(ctx, axis->size));
}

static bool recall(const ContentsReader *r, uint64_t key, Fingerprint *sum) {
    uint32_t index = map_get(&r->known, key);
    if (index != MAP_NONE)
        *sum = r->fingerprints.items[index];
    return index != MAP_NONE;
}

static void remember(ContentsReader *r, uint64_t key, Fingerprint sum) {
    map_put(r->arena, &r->known, key, r->fingerprints.count);
    VEC_PUSH(r->arena, r->fingerprints, sum);
}

Fingerprint contents_weight(ContentsReader *r, const Mapping *read) {
    uint64_t key = mapping_axes_hash(read);
    Fingerprint weight = READ_SCALE;
    if (!recall(r, key, &weight)) {
        for (uint32_t d = 0; d < read->rank; d++)
            weight = mod_mul(weight, axis_series(r->ctx, &read->axes[d]));
        remember(r, key, weight);
    }
    return mod_mul(weight, monomial(r->ctx, read->from, read->to));
}

const Contents *contents_atom(Arena *arena, uint64_t hash, const struct CallRecord *record,
                              NodeRef site) {
    Contents *atom = NEW_RAW(arena, Contents, 1);
    *atom = (Contents){.fingerprint = fingerprint_of(hash), .record = record, .site = site};
    return atom;
}

static bool is_patched(const Contents *contents) {
    return contents && contents->patch;
}

Containment contents_meet(const Bounds *bounds, const Mapping *read, const Mapping *write,
                          Mapping *onward) {
    if (mapping_through(bounds, read, write, onward))
        return READ_WITHIN;
    bool one_byte = read->rank == 0 || read->axes[0].from == 0;
    if (one_byte && mapping_is_static(read) && mapping_is_static(write) &&
        mapping_is_nested(bounds, write))
        return READ_MISSES;
    return mapping_apart(bounds, read, write) ? READ_MISSES : READ_CROSSES;
}

// Moves *contents back to the latest patch that the read may meet. READ_MISSES means that it
// reached an atom, or ran out of fuel.
static Containment rewind_to_patch(ContentsReader *r, const Contents **contents,
                                   const Mapping *read, Mapping *onward) {
    if (!is_patched(*contents))
        return READ_MISSES;
    if (!(*contents)->patch->before &&
        mapping_through(&r->bounds, read, (*contents)->patch->map, onward))
        return --r->fuel >= 0 ? READ_WITHIN : READ_MISSES;
    Footprint footprint = mapping_footprint(r->ctx, read);
    while (is_patched(*contents) && --r->fuel >= 0) {
        const Patch *patch = (*contents)->patch;
        if (patch->whole || footprint_apart(r->ctx, &footprint, &patch->hull)) {
            *contents = patch->whole ? patch->whole : patch->jump;
            continue;
        }
        if (!footprint_apart(r->ctx, &footprint, &patch->footprint)) {
            Containment containment = contents_meet(&r->bounds, read, patch->map, onward);
            if (containment != READ_MISSES)
                return containment;
        }
        *contents = patch->before;
    }
    return READ_MISSES;
}

// Follows a read through the writes that hold all of it, to an atom or to one that holds a part.
static const Contents *follow(ContentsReader *r, const Contents *contents, Mapping *read) {
    for (;;) {
        const Contents *at = contents;
        Mapping onward;
        Containment containment = rewind_to_patch(r, &at, read, &onward);
        if (r->fuel < 0)
            return contents;
        if (containment != READ_WITHIN)
            return at;
        contents = at->patch->source;
        mapping_copy(read, &onward);
    }
}

static Fingerprint read_as_atom(ContentsReader *r, const Contents *contents, const Mapping *read) {
    if (!contents)
        return 0;
    r->inexact |= contents->patch != NULL;
    Fingerprint coefficient =
        contents->patch ? fingerprint_of(contents->fingerprint) : contents->fingerprint;
    return mod_mul(coefficient, contents_weight(r, read));
}

static uint64_t read_hash(const Mapping *read) {
    return hash_triple(mapping_axes_hash(read), read->from, read->to);
}

// Takes out the axes that read the same bytes again, and returns what they multiply the rest by.
static Fingerprint factor_repeats(const Context *ctx, Mapping *read) {
    Fingerprint factor = 1;
    while (read->rank && read->axes[read->rank - 1].from == 0)
        factor = mod_mul(factor, axis_series(ctx, &read->axes[--read->rank]));
    return factor;
}

static void reverse(Context *ctx, const Mapping *map, Mapping *reversed) {
    reversed->rank = map->rank;
    reversed->from = map->to;
    reversed->to = map->from;
    for (uint32_t d = 0; d < map->rank; d++)
        reversed->axes[d] = (Axis){map->axes[d].size, map->axes[d].to, map->axes[d].from};
    mapping_tidy(ctx, reversed);
}

// Where a patch that lies inside a read appears in it: as a read of the bytes that it replaced,
// and as a read of its source.
static bool place_patch(const Bounds *bounds, const Patch *patch, const Mapping *read,
                        Mapping *replaced, Mapping *written) {
    Context *ctx = bounds->ctx;
    Mapping placed;
    if (!mapping_through(bounds, patch->map, read, &placed))
        return false;
    reverse(ctx, &placed, written);
    mapping_identity(patch->map, replaced);
    if (!mapping_through(bounds, replaced, read, &placed))
        return false;
    reverse(ctx, &placed, replaced);
    return true;
}

static Fingerprint read_fully(ContentsReader *r, const Contents *contents, const Mapping *given,
                              uint32_t depth);

// Reads through a run of patches that lie inside the read: each changes the fingerprint by what it
// wrote, less what it replaced. False if the first does not lie inside.
static bool read_around(ContentsReader *r, const Contents *contents, const Mapping *read,
                        uint32_t depth, Fingerprint *total) {
    uint64_t key = read_hash(read);
    uint32_t base = r->chain.count;
    Mapping replaced, written;
    while (place_patch(&r->bounds, contents->patch, read, &replaced, &written)) {
        VEC_PUSH(r->arena, r->chain, contents);
        contents = contents->patch->before;
        if (rewind_to_patch(r, &contents, read, &written) != READ_CROSSES ||
            recall(r, hash_pair(key, contents->fingerprint), total))
            break;
    }
    if (r->chain.count == base)
        return false;
    *total = read_fully(r, contents, read, depth + 1);
    while (r->chain.count > base && r->fuel >= 0) {
        contents = VEC_POP(r->chain);
        const Patch *patch = contents->patch;
        place_patch(&r->bounds, patch, read, &replaced, &written);
        *total = mod_add(*total, read_fully(r, patch->source, &written, depth + 1));
        *total = mod_sub(*total, read_fully(r, patch->before, &replaced, depth + 1));
        if (r->fuel >= 0)
            remember(r, hash_pair(key, contents->fingerprint), *total);
    }
    r->chain.count = base;
    return true;
}

static void push_halves(ContentsReader *r, const Mapping *piece, const Mapping *other) {
    Mapping halves[2];
    mapping_split(r->ctx, piece, other, halves);
    VEC_PUSH(r->arena, r->pieces, halves[0]);
    VEC_PUSH(r->arena, r->pieces, halves[1]);
}

// Cuts a read that lies across the edge of the latest patch into pieces that do not.
static Fingerprint read_across(ContentsReader *r, const Contents *contents, const Mapping *read,
                               uint32_t depth) {
    const Patch *patch = contents->patch;
    uint32_t base = r->pieces.count;
    Fingerprint total = 0;
    push_halves(r, read, patch->map);
    while (r->pieces.count > base && (r->fuel -= SPLIT_COST) >= 0) {
        Mapping piece = VEC_POP(r->pieces), onward;
        Containment containment = contents_meet(&r->bounds, &piece, patch->map, &onward);
        if (containment == READ_CROSSES)
            push_halves(r, &piece, patch->map);
        else if (containment == READ_WITHIN)
            total = mod_add(total, read_fully(r, patch->source, &onward, depth + 1));
        else
            total = mod_add(total, read_fully(r, patch->before, &piece, depth + 1));
    }
    r->pieces.count = base;
    return total;
}

static bool can_be_cut(const Bounds *bounds, const Mapping *read, const Mapping *write) {
    return mapping_is_static(read) && mapping_is_static(write) && mapping_is_nested(bounds, write);
}

// The result means nothing if the fuel runs out.
static Fingerprint read_fully(ContentsReader *r, const Contents *contents, const Mapping *given,
                              uint32_t depth) {
    Mapping read;
    mapping_copy(&read, given);
    contents = follow(r, contents, &read);
    if (!is_patched(contents))
        return read_as_atom(r, contents, &read);
    if (depth > DEEPEST_READ) {
        r->budget += r->thorough ? max_i64(r->fuel, 0) : 0; // give up, but keep what is left
        r->fuel = -1;
    }
    if (r->fuel < 0)
        return 0;
    Fingerprint factor = factor_repeats(r->ctx, &read), total;
    uint64_t key = hash_pair(read_hash(&read), contents->fingerprint);
    if (recall(r, key, &total))
        return mod_mul(factor, total);
    if (!mapping_is_nested(&r->bounds, &read) || !read_around(r, contents, &read, depth, &total)) {
        total = can_be_cut(&r->bounds, &read, contents->patch->map)
                    ? read_across(r, contents, &read, depth)
                    : read_as_atom(r, contents, &read);
        if (r->fuel >= 0)
            remember(r, key, total);
    }
    return mod_mul(factor, total);
}

static int64_t take_fuel(ContentsReader *r) {
    return r->fuel = r->thorough ? max_i64(r->budget, QUICK_FUEL) : QUICK_FUEL;
}

Fingerprint contents_read(ContentsReader *r, const Contents *contents, const Mapping *given) {
    if (!is_patched(contents))
        return read_as_atom(r, contents, given);
    int64_t fuel = take_fuel(r);
    Mapping read;
    mapping_copy(&read, given);
    contents = follow(r, contents, &read);
    // What is remembered meanwhile must not let a read succeed that has failed in the other
    // program.
    uint64_t failure =
        is_patched(contents) ? ~hash_pair(read_hash(&read), contents->fingerprint) : 0;
    Fingerprint sum = 0;
    if (failure && recall(r, failure, &sum))
        return sum;
    sum = is_patched(contents) && r->fuel >= 0 ? read_fully(r, contents, &read, 0) : 0;
    if (r->thorough)
        r->budget -= fuel - r->fuel;
    if (is_patched(contents) && r->fuel >= 0)
        return sum;
    r->ran_out |= r->fuel < 0;
    sum = read_as_atom(r, contents, &read);
    if (failure)
        remember(r, failure, sum);
    return sum;
}

Fingerprint contents_read_named(ContentsReader *r, const Contents *contents, const Mapping *read,
                                uint64_t key) {
    const Patch *patch = contents->patch;
    if (!patch || !patch->rearranges)
        return contents_read(r, contents, read);
    key = hash_pair(patch->rearranges, key);
    Fingerprint weight = 0;
    if (!recall(r, key, &weight)) {
        Mapping onward;
        if (mapping_through(&r->bounds, read, patch->map, &onward))
            weight = contents_weight(r, &onward);
        remember(r, key, weight);
    }
    return weight ? mod_mul(patch->source->fingerprint, weight) : contents_read(r, contents, read);
}

const Contents *contents_rearrange(Arena *arena, const Contents *model, const Contents *atom,
                                   NodeRef site) {
    Patch *patch = NEW_COPY(arena, Patch, model->patch, 1);
    patch->source = patch->given_source = atom;
    Contents *contents = NEW_RAW(arena, Contents, 1);
    *contents = (Contents){mod_mul(model->fingerprint, atom->fingerprint), patch, .site = site};
    return contents;
}

static uint32_t patch_depth(const Contents *contents) {
    return is_patched(contents) ? contents->patch->depth : 0;
}

// Skew-binary jumps: any run of patches is covered by a logarithmic number of hulls.
static void link_patch(Context *ctx, Patch *patch) {
    patch->depth = patch_depth(patch->before) + 1;
    patch->jump = patch->before;
    patch->hull = patch->footprint;
    if (!is_patched(patch->before) || !is_patched(patch->before->patch->jump))
        return;
    const Patch *first = patch->before->patch, *second = first->jump->patch;
    if (first->depth - second->depth != second->depth - patch_depth(second->jump))
        return;
    patch->jump = second->jump;
    patch->hull = footprint_union(ctx, &patch->hull, &first->hull);
    patch->hull = footprint_union(ctx, &patch->hull, &second->hull);
}

// Points the patch at the origin of its bytes, so that a chain of copies is walked only once.
static void shorten_patch(ContentsReader *r, Patch *patch, Mapping *read) {
    r->fuel = QUICK_FUEL;
    const Contents *origin = follow(r, patch->source, read);
    if (origin == patch->source)
        return;
    Mapping map;
    reverse(r->ctx, read, &map);
    if (map.rank > patch->map->rank)
        return; // a finer mapping would be harder to read through
    patch->source = origin;
    patch->map = mapping_save(r->arena, &map);
}

// Whether `source` is `before` with further writes, which all lie in what `map` copies back to the
// same addresses. That is the scatter of a view that was itself scattered into.
static bool extends_within(ContentsReader *r, const Contents *before, const Mapping *map,
                           const Contents *source) {
    bool in_place = is_patched(source) && map->from == map->to;
    for (uint32_t d = 0; in_place && d < map->rank; d++)
        in_place = map->axes[d].from == map->axes[d].to;
    Fingerprint wanted = fingerprint_or_0(before);
    if (!in_place || source->fingerprint == wanted)
        return false;
    Footprint span = mapping_footprint(r->ctx, map);
    bool solid = map->rank == 1 && map->axes[0].from == 1;
    uint32_t depth = patch_depth(before);
    for (int fuel = QUICK_FUEL; patch_depth(source) > depth && fuel > 0; fuel--) {
        const Patch *patch = source->patch;
        Mapping onward;
        if (solid && patch_depth(patch->jump) >= depth &&
            dim_le(r->ctx, span.low, patch->hull.low) &&
            dim_le(r->ctx, patch->hull.high, span.high))
            source = patch->jump;
        else if (mapping_through(&r->bounds, patch->map, map, &onward))
            source = patch->before;
        else
            return false;
    }
    return fingerprint_or_0(source) == wanted;
}

static Patch *patch_new(ContentsReader *r, const Contents *before, const Mapping *map,
                        const Contents *source, bool in_place) {
    Patch *patch = NEW(r->arena, Patch, 1);
    patch->before = before;
    patch->map = patch->given_map = mapping_save(r->arena, map);
    patch->source = patch->given_source = source;
    patch->in_place = in_place;
    patch->footprint = mapping_footprint(r->ctx, map);
    link_patch(r->ctx, patch);
    return patch;
}

const Contents *contents_write(ContentsReader *r, const Contents *before, const Mapping *map,
                               const Contents *source, NodeRef site, bool in_place) {
    if (extends_within(r, before, map, source)) {
        if (!r->explains)
            return source;
        Contents after = {.patch = patch_new(r, before, map, source, in_place), .site = site};
        return contents_replaced(r->arena, &after, source);
    }
    Mapping read;
    mapping_identity(map, &read);
    mapping_tidy(r->ctx, &read);
    Fingerprint replaced = contents_read(r, before, &read);
    reverse(r->ctx, map, &read);
    Fingerprint written = contents_read(r, source, &read);
    if (written == replaced && (!before || !in_place))
        return before;

    Patch *patch = patch_new(r, before, map, source, in_place);
    if (written == replaced) {
        Contents *same = NEW_COPY(r->arena, Contents, before, 1);
        same->noop_write = patch;
        return same;
    }
    shorten_patch(r, patch, &read);
    if (!before && patch->source && !patch->source->patch)
        patch->rearranges = read_hash(patch->map) | 1;

    Contents *after = NEW_RAW(r->arena, Contents, 1);
    Fingerprint sum = mod_add(fingerprint_or_0(before), mod_sub(written, replaced));
    *after = (Contents){.fingerprint = sum, .patch = patch, .site = site};
    return after;
}

const Contents *contents_replaced(Arena *arena, const Contents *after, const Contents *whole) {
    Patch *patch = NEW_COPY(arena, Patch, after->patch, 1);
    patch->whole = whole;
    Contents *contents = NEW_RAW(arena, Contents, 1);
    *contents = (Contents){whole->fingerprint, patch, .site = after->site};
    return contents;
}

Answer contents_overlap(ContentsReader *r, const Mapping *a, const Mapping *b) {
    Footprint first = mapping_footprint(r->ctx, a), second = mapping_footprint(r->ctx, b);
    if (footprint_apart(r->ctx, &first, &second) || mapping_apart(&r->bounds, a, b))
        return ANSWER_NO;
    if (a->from == b->from)
        return ANSWER_YES;
    if (!can_be_cut(&r->bounds, a, b)) {
        const Mapping *other = a;
        a = b;
        b = other;
    }
    if (!can_be_cut(&r->bounds, a, b))
        return ANSWER_UNSURE;
    Mapping piece, onward;
    mapping_copy(&piece, a);
    uint32_t base = r->pieces.count;
    Answer answer = ANSWER_UNSURE;
    for (uint32_t tried = 0; tried < OVERLAP_PIECES; tried++) {
        Containment containment = contents_meet(&r->bounds, &piece, b, &onward);
        if (containment == READ_CROSSES)
            push_halves(r, &piece, b);
        if (containment == READ_WITHIN || r->pieces.count == base) {
            answer = containment == READ_WITHIN ? ANSWER_YES : ANSWER_NO;
            break;
        }
        piece = VEC_POP(r->pieces);
    }
    r->pieces.count = base;
    return answer;
}

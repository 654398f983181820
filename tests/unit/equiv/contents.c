// Fingerprints against a byte-by-byte simulation, on random strided writes and reads.
#include "check/equiv/contents.h"
#include "../harness.h"

enum { BYTES = 96, ATOMS = 3, WRITES = 6, ROUNDS = 400 };

typedef struct Storage {
    const Contents *contents;
    struct {
        const Contents *atom;
        int64_t address;
    } bytes[BYTES];
} Storage;

static uint64_t seed;

static int64_t draw(int64_t below) {
    return (int64_t)(scramble(++seed) % (uint64_t)below);
}

// Rows and columns, with gaps and in either order, at which no two elements meet.
static Layout draw_layout(const Dim sizes[2], Dim strides[2]) {
    int inner = (int)draw(2);
    strides[inner] = 1 + draw(2);
    strides[!inner] = strides[inner] * sizes[inner] + draw(3);
    Dim span = strided_span(test_context(), 2, sizes, strides);
    return (Layout){2, 1, sizes, strides, draw(BYTES - span + 1)};
}

static int64_t address(const Layout *layout, int64_t index) {
    return layout->offset + index / layout->sizes[1] * layout->strides[0] +
           index % layout->sizes[1] * layout->strides[1];
}

static ContentsReader reader_new(void) {
    Context *ctx = test_context();
    return (ContentsReader){ctx, ctx->arena, .thorough = true, .budget = 1 << 24, .bounds = {ctx}};
}

static void copy_at_random(ContentsReader *r, Storage *to, Storage from) {
    Dim sizes[2] = {1 + draw(5), 1 + draw(5)}, strides[2][2];
    Layout target = draw_layout(sizes, strides[0]), source = draw_layout(sizes, strides[1]);
    Mapping map;
    mapping_of_layouts(r->ctx, &target, &source, &map);
    to->contents = contents_write(r, to->contents, &map, from.contents, (NodeRef){0}, true);
    for (int64_t i = 0; i < sizes[0] * sizes[1]; i++)
        to->bytes[address(&target, i)] = from.bytes[address(&source, i)];
}

static void check_a_read(ContentsReader *r, const Storage *storage) {
    Dim sizes[2] = {1 + draw(6), 1 + draw(6)}, strides[2], packed[2] = {sizes[1], 1};
    Layout layout = draw_layout(sizes, strides);
    Mapping read;
    mapping_of_layouts(r->ctx, &layout, &(Layout){2, 1, sizes, packed}, &read);
    Fingerprint expected = 0;
    for (int64_t i = 0; i < sizes[0] * sizes[1]; i++) {
        int64_t at = address(&layout, i);
        Mapping byte = {.from = storage->bytes[at].address, .to = i};
        expected = mod_add(expected, contents_read(r, storage->bytes[at].atom, &byte));
    }
    cr_assert_eq(contents_read(r, storage->contents, &read), expected, "seed %llu",
                 (unsigned long long)seed);
}

Test(contents, a_read_depends_only_on_which_bytes_it_finds) {
    for (int round = 0; round < ROUNDS; round++) {
        ContentsReader r = reader_new();
        Storage storages[ATOMS];
        for (int s = 0; s < ATOMS; s++) {
            storages[s].contents = contents_atom(r.arena, (uint64_t)s, NULL, (NodeRef){0});
            for (int at = 0; at < BYTES; at++) {
                storages[s].bytes[at].atom = storages[s].contents;
                storages[s].bytes[at].address = at;
            }
        }
        for (int write = 0; write < WRITES; write++) {
            Storage *to = &storages[draw(ATOMS - 1)];
            copy_at_random(&r, to, storages[draw(ATOMS)]);
            check_a_read(&r, to);
        }
        cr_assert_not(r.inexact);
    }
}

Test(contents, other_bytes_or_other_positions_give_other_prints) {
    ContentsReader r = reader_new();
    Map seen = {0};
    for (uint64_t name = 0; name < ATOMS; name++)
        for (int at = 0; at < BYTES * BYTES; at++) {
            const Contents *atom = contents_atom(r.arena, name, NULL, (NodeRef){0});
            Fingerprint sum =
                contents_read(&r, atom, &(Mapping){.from = at / BYTES, .to = at % BYTES});
            cr_assert_eq(map_get(&seen, sum), MAP_NONE);
            map_put(r.arena, &seen, sum, 0);
        }
}

Test(contents, overlap_is_exact_on_static_layouts) {
    ContentsReader r = reader_new();
    for (int round = 0; round < 10 * ROUNDS; round++) {
        Mapping maps[2];
        int marks[BYTES] = {0};
        bool meet = false;
        for (int side = 0; side < 2; side++) {
            Dim sizes[2] = {1 + draw(6), 1 + draw(6)}, strides[2];
            Layout layout = draw_layout(sizes, strides);
            mapping_of_layouts(r.ctx, &layout, &layout, &maps[side]);
            for (int64_t i = 0; i < sizes[0] * sizes[1]; i++)
                meet |= ++marks[address(&layout, i)] == 2;
        }
        cr_assert_eq(contents_overlap(&r, &maps[0], &maps[1]), meet ? ANSWER_YES : ANSWER_NO);
    }
}

#include "tests/unit/harness.h"

#include "analysis/storage.h"

#include <stdlib.h>

enum { BYTES = 2048 };

static Layout random_layout(unsigned *seed, Dim *sizes, Dim *strides) {
    Layout layout = {rand_r(seed) % 4, 1U << rand_r(seed) % 2, sizes, strides, rand_r(seed) % 12};
    for (uint32_t i = 0; i < layout.rank; i++) {
        sizes[i] = rand_r(seed) % 30 ? 1 + rand_r(seed) % 4 : 0;
        strides[i] = rand_r(seed) % 13;
    }
    return layout;
}

// Counts how often the layout touches each byte.
static void touch(const Layout *layout, uint32_t d, int64_t offset, uint8_t *counts) {
    for (uint32_t byte = 0; d == layout->rank && byte < layout->width; byte++)
        counts[offset * layout->width + byte]++;
    for (int64_t i = 0; d < layout->rank && i < layout->sizes[d]; i++)
        touch(layout, d + 1, offset + i * layout->strides[d], counts);
}

Test(layout, answers_agree_with_enumerating_the_elements) {
    Context *ctx = test_context();
    unsigned seed = 1, covered = 0;
    for (int round = 0; round < 5000; round++) {
        Dim dims[4][3];
        Layout a = random_layout(&seed, dims[0], dims[1]),
               b = random_layout(&seed, dims[2], dims[3]);
        uint8_t in_a[BYTES] = {0}, in_b[BYTES] = {0};
        touch(&a, 0, a.offset, in_a);
        touch(&b, 0, b.offset, in_b);
        bool overlap = false, covers = true, injective = true;
        for (size_t i = 0; i < BYTES; i++) {
            overlap |= in_a[i] && in_b[i];
            covers &= in_a[i] || !in_b[i];
            injective &= in_a[i] <= 1;
        }
        covered += layout_covers(ctx, &a, &b);
        if (layout_disjoint(ctx, &a, &b) == overlap || (layout_covers(ctx, &a, &b) && !covers) ||
            (layout_is_injective(ctx, &a) && !injective))
            cr_assert_fail("round %d", round);
    }
    cr_assert_gt(covered, 100);
}

static const char program[] =
    "def forward(self, n: \"Sym(s0)\", x: \"f32[s0, 12][12, 1]cpu\"):\n"
    "    parts = torch.ops.aten.split.Tensor(x, 4, 1)\n"
    "    q: \"f32[s0, 4][12, 1]cpu\" = parts[0]\n"
    "    k: \"f32[s0, 4][12, 1]cpu\" = parts[1]\n"
    "    column: \"f32[s0][12]cpu\" = torch.ops.aten.select.int(x, 1, -7)\n"
    "    written: \"f32[s0, 4][12, 1]cpu\" = torch.ops.aten.add_.Tensor(k, 1)\n"
    "    last: \"f32[12][1]cpu\" = torch.ops.aten.select.int(x, 0, -1)\n"
    "    y: \"f32[12][1]cpu\" = torch.ops.aten.sin.default(last)\n"
    "    grid: \"f32[3, 4][4, 1]cpu\" = torch.ops.aten.reshape.default(y, [3, 4])\n"
    "    turned: \"f32[4, 3][1, 4]cpu\" = torch.ops.aten.t.default(grid)\n"
    "    flat: \"f32[12][1]cpu\" = torch.ops.aten.reshape.default(turned, [12])\n"
    "    odd: \"f32[12][1]cpu\" = torch.ops.mine.odd.default(flat)\n"
    "    return (turned, odd)\n";

Test(storage, follows_views_writes_and_symbolic_offsets) {
    const Graph *g = test_load(program)->main;
    StorageMap map = storage_analyse(g->ctx->arena, g);
    NodeId x = test_node(g, "x"), q = test_node(g, "q"), k = test_node(g, "k");
    NodeId column = test_node(g, "column"), written = test_node(g, "written");
    cr_assert_eq(map.of[test_node(g, "n")], NO_STORAGE);
    cr_assert(map.of[k] == map.of[x] && map.of[written] == map.of[x]);
    cr_assert_eq(map.layout[written].offset, 4);
    cr_assert_eq(map.storages[map.of[x]].first_write, written);
    cr_assert_eq(map.layout[test_node(g, "last")].offset, dim_parse(g->ctx, "12*s0 - 12", 10));
    cr_assert_not(storage_may_overlap(&map, q, k));
    cr_assert_not(storage_may_overlap(&map, q, column));
    cr_assert(storage_may_overlap(&map, k, column));
}

Test(storage, reshape_copies_only_if_it_must_and_unknown_ops_may_alias) {
    const Graph *g = test_load(program)->main;
    StorageMap map = storage_analyse(g->ctx->arena, g);
    NodeId y = test_node(g, "y"), flat = test_node(g, "flat");
    cr_assert_eq(map.of[test_node(g, "grid")], map.of[y]);
    cr_assert(map.storages[map.of[y]].returned);
    cr_assert_eq(storage_bytes(&map, map.of[y]), 48);
    cr_assert_not(storage_may_overlap(&map, y, flat));
    cr_assert(storage_may_overlap(&map, flat, test_node(g, "odd")));
}

Test(layout, a_strided_block_covers_its_diagonal) {
    Layout block = {2, 4, (Dim[]){6, 3}, (Dim[]){4, 1}, 0};
    cr_assert(layout_covers(test_context(), &block, &(Layout){1, 4, (Dim[]){2}, (Dim[]){5}, 1}));
    cr_assert_not(
        layout_covers(test_context(), &block, &(Layout){1, 4, (Dim[]){3}, (Dim[]){5}, 1}));
}

// Prints what the op table and the analyses say of each node of a graph file, one JSON object a
// line, for observe.py to hold against what PyTorch does.
#include "analysis/needs.h"
#include "ir/effects.h"
#include "read/read.h"
#include "target/cost.h"

#include <inttypes.h>
#include <stdio.h>

static void print_flag(const char *name, bool value) {
    printf(",\"%s\":%s", name, value ? "true" : "false");
}

static void print_dims(const char *name, const Dim *dims, uint32_t count) {
    printf(",\"%s\":[", name);
    for (uint32_t i = 0; i < count; i++)
        printf("%s%" PRId64, i ? "," : "", dims[i]);
    printf("]");
}

static void print_tensor(Arena *arena, const StorageMap *map, const Needs *needs, NodeId id) {
    const Node *node = &map->graph->nodes[id];
    const Storage *storage = &map->storages[map->of[id]];
    const NodeId *by = needs[map->of[id]].by;
    printf(",\"storage\":%u,\"group\":%u", map->of[id], storage->group);
    print_flag("uncertain", storage->uncertain);
    print_flag("written", storage->first_write != NO_NODE);
    print_flag("reshaped", storage->reshaped);
    print_flag("flipped", map->flipped[id]);
    print_flag("needs_order", by[NEED_ORDER] != NO_NODE);
    print_flag("needs_strides", by[NEED_STRIDES] != NO_NODE);
    print_flag("needs_address", by[NEED_ADDRESS] != NO_NODE);
    if (layout_known(&map->layout[id]) && map->layout[id].offset != DIM_UNKNOWN)
        printf(",\"offset\":%" PRId64, map->layout[id].offset);
    if (!node->n_inputs || map->of[node->inputs[0]] != map->of[id])
        return;
    Layout view = layout_of_view(arena, map->graph, id, &map->layout[node->inputs[0]]);
    if (layout_known(&view)) {
        print_dims("sizes", view.sizes, view.rank);
        print_dims("strides", view.strides, view.rank);
    }
}

static void print_call(const Graph *g, NodeId id) {
    const Node *node = &g->nodes[id];
    print_flag("known", op_has(node->op, OP_KNOWN));
    print_flag("view", op_has(node->op, OP_IS_VIEW) || node->op->code == OP_RESHAPE);
    print_flag("uninitialized", op_has(node->op, OP_UNINITIALIZED));
    print_flag("reads_strides", op_has(node->op, OP_READS_STRIDES));
    print_flag("reads_storage", op_has(node->op, OP_READS_STORAGE));
    print_flag("reads_bits", op_has(node->op, OP_READS_BITS));
    print_flag("random", node_is_random(g, id));
    print_flag("reads_first", node->n_inputs && node_reads(g, id, 0));
    printf(",\"flops\":%" PRId64, node_flops(g, id));
    if (node->op->inplace_twin)
        printf(",\"twin\":\"%s\"", node->op->inplace_twin);
}

static void print_graph(Arena *arena, const Graph *g) {
    StorageMap map = storage_analyse(arena, g);
    WriteSites sites = sites_find(arena, g);
    const Needs *needs = storage_needs(arena, &map, &sites);
    for (NodeId id = 0; id < g->count; id++) {
        printf("{\"name\":\"%s\"", g->nodes[id].name);
        if (id >= g->n_inputs)
            print_call(g, id);
        if (map.of[id] != NO_STORAGE)
            print_tensor(arena, &map, needs, id);
        printf("}\n");
    }
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fputs("usage: op-facts GRAPH\n", stderr);
        return 2;
    }
    Context *ctx = context_new();
    Bytes bytes;
    Input input;
    Module *module = NULL;
    bool loaded = file_read(ctx->arena, &ctx->diags, argv[1], &bytes) == STATUS_OK &&
                  input_open(ctx, argv[1], bytes, &input) == STATUS_OK &&
                  input_load(&input, 0, &module) == STATUS_OK;
    if (loaded)
        print_graph(ctx->arena, module->main);
    Buf messages = {.arena = ctx->arena};
    for (uint32_t i = 0; !loaded && i < ctx->diags.list.count; i++)
        diag_format(&messages, &ctx->diags.list.items[i]);
    fputs(buf_text(&messages), stderr);
    context_free(ctx);
    return loaded ? 0 : 2;
}

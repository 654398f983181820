#include "passes/reinplace/writes.h"

#include "ir/module.h"

SavedPolicy saved_begin(const Context *ctx) {
    const char *choice = option_text(&ctx->options, "overwrite-saved", "program");
    if (text_is(choice, "program"))
        return (SavedPolicy){OVERWRITE_PROGRAM};
    return (SavedPolicy){text_is(choice, "always") ? OVERWRITE_ALWAYS : OVERWRITE_NEVER};
}

// The partitioner may have saved a copy or a constant that the program made anew in each backward.
static bool was_made_by_backward(SavedPolicy *saved, const Buffers *b, NodeId input) {
    const Graph *joint = b->g->module->main;
    if (!joint || joint->kind != GRAPH_JOINT)
        return false;
    if (!saved->joint_names.count)
        saved->joint_names = graph_names(b->arena, joint);
    NodeId id = map_get(&saved->joint_names, MAP_KEY(b->g->nodes[input].name));
    if (id == NO_NODE)
        return true;
    const Node *node = &joint->nodes[id];
    if (node->tag != TAG_NONE)
        return node->tag == TAG_BACKWARD || node->tag == TAG_MUST_BE_BACKWARD;
    return node->op->code == OP_CLONE || op_has(node->op, OP_FACTORY);
}

bool saved_may_overwrite(SavedPolicy *saved, const Buffers *b, NodeId id, NodeId dest) {
    if (b->map.of[dest] == NO_STORAGE || !buffer_of(b, dest)->donated)
        return false;
    if (b->g->kind != GRAPH_BACKWARD || saved->overwrite == OVERWRITE_ALWAYS)
        return true;
    const WriteSite *site = b->sites.of[id];
    StorageId root = buffer_of(b, dest)->root;
    return saved->overwrite == OVERWRITE_PROGRAM && site &&
           site_was_in_place(&b->g->nodes[id], site) && root == b->map.of[dest] &&
           !was_made_by_backward(saved, b, b->map.storages[root].owner);
}

// Narrows the writes of auto_functionalized_v2 to the views that it passes, if they are few.
static void describe_v2_writes(Buffers *b, Reuse *t) {
    enum { MOST_KEYWORDS = 96 };
    const Node *node = &b->g->nodes[t->node];
    if (node->call->kwargs.count > MOST_KEYWORDS)
        return;
    DecodedCall call = call_decode(b->arena, b->ctx, node);
    Layout *views = NEW_RAW(b->arena, Layout, call.views.count);
    uint32_t count = 0;
    for (uint32_t i = 0; i < call.views.count; i++) {
        const BaseView *view = &call.views.items[i];
        if (view->base && view->base->slot == t->slot)
            views[count++] = layout_of_base_view(b->arena, b->g, t->node, view, t->writes);
    }
    if (count) {
        t->writes = views;
        t->n_writes = count;
    }
}

Reuse reuse_of_write(Buffers *b, SavedPolicy *saved, NodeId id, uint32_t index,
                     const uint8_t *slots) {
    const Node *node = &b->g->nodes[id];
    const WriteSite *site = b->sites.of[id];
    uint32_t slot = site->writes.items[index].slot;
    NodeId dest = node->inputs[slot], source = node_copy_source(node);
    Reuse t = {.node = id,
               .slot = slot,
               .result = site->results[index],
               .writes = &b->place[dest],
               .n_writes = 1,
               .slots = slots,
               .elementwise = site->results[index] == id && op_has(node->op, OP_POINTWISE),
               .may_restride = site->kind == SITE_TWIN,
               .may_use_donated = saved_may_overwrite(saved, b, id, dest)};
    if (site->kind == SITE_SCATTER) {
        Layout target = buffers_target(b, id, t.writes);
        t.writes = NEW_COPY(b->arena, Layout, &target, 1);
    } else if (node->op->code == OP_AUTO_FUNCTIONALIZED_V2 && layout_known(t.writes)) {
        describe_v2_writes(b, &t);
    }
    if (source != NO_NODE && buffers_same_place(b, source, dest, t.writes))
        t.n_writes = 0;
    return t;
}

bool dest_is_uninitialized(const Buffers *b, const Reuse *t) {
    NodeId dest = b->g->nodes[t->node].inputs[t->slot];
    StorageId id = b->map.of[dest];
    if (id == NO_STORAGE)
        return false;
    const Storage *storage = &b->map.storages[id];
    if (storage->kind != STORAGE_FRESH || storage->first_write != NO_NODE || storage->uncertain ||
        !op_has(b->g->nodes[storage->owner].op, OP_UNINITIALIZED))
        return false;
    // An allocation like a view has the view's strides only if it is dense, and not its offset.
    return dest == storage->owner || (layout_is_dense(b->ctx, &b->map.layout[dest]) &&
                                      b->needs[id].by[NEED_ADDRESS] == NO_NODE);
}

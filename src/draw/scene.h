// What a picture may show: the nodes that would run, those that the passes removed, and what was
// decided about each. Nothing here is folded or laid out.
#pragma once

#include "ir/module.h"

// In the order in which they claim a box's shape.
typedef enum NodeState {
    STATE_INVALID,
    STATE_PATH, // between a tangent and an invalid output
    STATE_REPAIRED,
    STATE_REMOVED,
    STATE_SAVED,
    STATE_RECOMPUTED,
    STATE_COPY_KEPT,
    STATE_IN_PLACE,
    STATES,
} NodeState;

typedef enum ItemKind {
    ITEM_CALL,
    ITEM_INPUT,        // also an attr
    ITEM_REMOVED,      // a node of an earlier stage that is gone
    ITEM_FROM_FORWARD, // in the backward of a joint graph, it stands for a node of the forward
} ItemKind;

typedef uint32_t ItemId;
#define NO_ITEM UINT32_MAX
#define NOT_RETURNED UINT32_MAX

typedef struct SceneItem {
    const Node *node;
    ItemKind kind;
    uint32_t panel;
    uint32_t states; // a bit per State
    int64_t bytes[STATES];
    const Remark *remark; // the one that says most, or NULL
    Str next_on_path;
    uint32_t output; // its first position among the outputs that are not saved values
    bool gradient;   // that position counts from the backward's first output
    bool moved;      // it runs in another half than it was written in
    bool saved_view; // a view through which its operand's storage is saved
    NodeId place;    // in the scene's reference graph, or NO_NODE
    ItemId first_user, last_user;
    ItemId first_operand, last_operand;
    uint32_t slot; // where its first user takes it
} SceneItem;

typedef enum EdgeKind { EDGE_GONE, EDGE_NEXT, EDGE_DATA, EDGE_PATH } EdgeKind;

typedef struct SceneEdge {
    uint32_t from, to;
    EdgeKind kind; // EDGE_NEXT, from one repetition to the next, arises only by folding
} SceneEdge;

enum { MOST_PANELS = 2 };

// A half, or the whole of a graph that has no halves.
typedef struct Panel {
    const char *name;
    uint32_t n_nodes;
    ItemId *by_name; // by str_index
} Panel;

typedef struct Scene {
    Arena *arena;
    const Module *module;
    Str subgraph;           // the name of the one that it shows, or NULL
    const Graph *reference; // the graph as it was read, whose layers are still alike
    Panel panels[MOST_PANELS];
    uint32_t n_panels, n_names;
    VEC(SceneItem) items; // but for removed ones, each after its operands
    VEC(SceneEdge) edges;
    int64_t saved_bytes;
} Scene;

Scene scene_build(Arena *arena, const Module *module);
ItemId scene_find(const Scene *scene, uint32_t panel, Str name); // or NO_ITEM

static inline bool item_is(const SceneItem *item, NodeState state) {
    return (item->states >> state & 1) != 0;
}

static inline bool item_is_source(const SceneItem *item) {
    return item->kind == ITEM_INPUT || item->kind == ITEM_FROM_FORWARD;
}

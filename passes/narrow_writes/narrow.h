// What `narrow-writes` shares with the passes that apply --writes, and among its own files.
#pragma once

#include "analysis/storage.h"
#include "passes/pass.h"

extern const OptionSpec narrow_options[];

// A GraphRewrite: `narrow-writes` for the kernels that --writes names, and no others.
Status narrow_stated_writes(const Graph *g, Arena *scratch, const Graph **result);

// The false writes of one launch.
typedef struct FalseWrites {
    Map arguments;   // MAP_KEY(name) to the operand's NodeId
    const char *why; // "its TTIR", or "--writes"
    Value writes;    // for a mutating launch: the list of names that remain
} FalseWrites;

// What becomes of a node once false writes are known.
typedef enum Action {
    ACTION_KEEP,
    ACTION_REPLACE, // by `source`, which holds the same elements
    ACTION_CLONE,   // by a clone of `source`, since sharing memory with it would show
} Action;

typedef struct NodeEdit {
    Action action;
    NodeId source;    // NO_NODE unless the node only repeats another
    const char *copy; // why it needs memory of its own, if it repeats one and does
} NodeEdit;

// `launches` has an entry by node, NULL where nothing is false.
NodeEdit *narrow_edits(Arena *arena, const Graph *g, FalseWrites *const *launches);
// The graph without the false writes. A kept getitem keeps its name in tensors_to_clone.
const Graph *narrow_build(Arena *arena, const Graph *g, FalseWrites *const *launches,
                          const NodeEdit *edits);
// The operand of which getitem `id` is an unwritten clone, or NO_NODE.
NodeId narrow_unwritten(const Graph *g, FalseWrites *const *launches, NodeId id);

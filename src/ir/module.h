// A module is one traced graph with all that belongs to it, and what the passes made of it.
#pragma once

#include "ir/kernel.h"

// What became of a node.
typedef enum Verdict {
    VERDICT_REMOVED,    // dead, merged, or a copy that went
    VERDICT_IN_PLACE,   // writes its operand instead of a clone
    VERDICT_COPY_KEPT,  // `other` needs the copy
    VERDICT_SAVED,      // passed from the forward to the backward
    VERDICT_RECOMPUTED, // runs in both halves
    VERDICT_MOVED,
    VERDICT_INVALID,      // an output that its half cannot compute; `other` is its next step
    VERDICT_INVALID_PATH, // on the way from one to the tangent or pin; `other` is the next step
    VERDICT_REPAIRED,
    VERDICT_NARROWED,    // a kernel launch that lost a false write
    VERDICT_REWRITTEN,   // it calls something else now
    VERDICT_CHUNKED,     // it runs a few rows at a time, in the loop `other`
    VERDICT_NOT_CHUNKED, // a widening matmul that does not; `other` is what forbids it
} Verdict;

// One decision. `explain`, the report, the summary and the pictures only show these.
typedef struct Remark {
    const char *pass;
    GraphKind graph; // which of the module's graphs it was made in
    Verdict verdict;
    Str node;
    Str other;          // the node that the reason is about, or NULL
    const char *reason; // a clause that needs no context: "mm_1 reads it later"
    int64_t bytes;      // saved, recomputed, copied or no longer copied; 0 if none
    const Source *source;
    Str module;
    const Op *op;
    const Type *type;
    Str subgraph; // the name of the subgraph that holds the node, or NULL
} Remark;

// The module's graphs at one point of the pipeline.
typedef struct Stage {
    const char *pass; // "input" for the first
    const Graph *main, *forward, *backward;
    double seconds;
} Stage;

// The number of nodes in the graphs that would run.
static inline uint32_t stage_nodes(const Stage *stage) {
    return stage->forward ? stage->forward->count + stage->backward->count : stage->main->count;
}

struct Module {
    Context *ctx;
    Str path;       // of the input, for diagnostics
    Str torch;      // the version that traced it, or NULL
    Str compile_id; // "0/0", or NULL
    int64_t rank;   // -1 if not distributed or not known
    // Where its log says that PyTorch failed to analyse a Triton kernel, or 0; and why, or NULL.
    uint32_t analysis_line;
    Str analysis_error;

    const Graph *main;               // as read and rewritten; `partition` leaves the joint here
    const Graph *forward, *backward; // NULL until partitioned; later passes work on these
    VEC(const Graph *) subgraphs;    // each after those that it uses
    VEC(const Kernel *) kernels;
    Map kernels_by_key;
    bool may_chunk;  // the pass `chunk` has left it to `partition` which regions to chunk
    bool reinplaced; // marks are wanted: they are decided after the last pass
    bool fused;      // the graphs that would run are Inductor's launches, which nothing has checked
    Str extra;

    VEC(Remark) remarks;
    VEC(Stage) stages;
    bool checked;          // the passes changed the graphs, and the change was proved right
    bool corrected;        // a pass changed their meaning on purpose
    Value figures;         // a dict: the report's sections, one per pass or analysis
    Buf summary;           // lines for a person, printed under the general summary
    const char *pass;      // the pass that is running
    Str in_subgraph;       // the name of the subgraph that it is rewriting, or NULL
    const void *running;   // its row, for a pass that the host added
    int64_t rewrites;      // how many have been offered to rewrite_allowed
    int64_t rewrite_limit; // -1 for none
};

Module *module_new(Context *ctx, const char *path);
Graph *graph_new(Module *module, GraphKind kind, Str name);
// Adds a copy to the module's table, unless an equal kernel is there.
const Kernel *kernel_intern(Module *module, const Kernel *kernel);

// The graphs that would run: the two halves if there are any, else `main`. Returns how many.
uint32_t module_graphs(const Module *module, const Graph *graphs[2]);

// Records a decision about a node. `reason` must outlive the module: a literal, or text from
// arena_printf(ctx->arena, ...). `other` may be NO_NODE.
void remark(const Graph *g, NodeId id, Verdict verdict, int64_t bytes, NodeId other,
            const char *reason);
const char *verdict_name(Verdict verdict);

// Call before each optional rewrite, and skip it on false: this is how --bisect-limit finds the one
// that breaks a program. `what` is a verb phrase: "remove clone".
bool rewrite_allowed(const Graph *g, NodeId id, const char *what);

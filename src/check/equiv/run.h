// Runs graphs. Each run_ function evaluates the running node, which is of the kind that it names.
#pragma once

#include "check/equiv/call.h"

// run.c
// Returns the graph's outputs, or NULL if the budget ran out.
AbsValue *run_graph(Interpreter *in, const Graph *g, const AbsValue *inputs);
AbsValue run_call(Interpreter *in);                  // any op, as a black box
bool call_has_effect(Interpreter *in, const Op *op); // the op that the running node calls

// views.c
// Learns how the original spells the sizes of its slices, before a view without a type needs one.
void views_learn_sizes(Interpreter *in, const Graph *g);
AbsValue run_view(Interpreter *in);
AbsValue run_part(Interpreter *in);     // a getitem of split, chunk or unbind
AbsValue run_indexing(Interpreter *in); // a getitem of a tensor
AbsValue run_scatter(Interpreter *in);
AbsTensor view_of_base(Interpreter *in, const AbsTensor *base, const BaseView *view);

// copies.c
AbsValue run_possible_copy(Interpreter *in); // any op; a clone if its arguments make it one
AbsValue run_copy(Interpreter *in);          // copy and copy_
// What a scatter or `copy` makes of its first operand before it writes.
AbsTensor copy_for_writing(Interpreter *in, const AbsTensor *tensor);
void copy_into(Interpreter *in, const AbsTensor *to, const AbsTensor *from, bool in_place);

// wrappers.c
AbsValue run_generator_wrapper(Interpreter *in, bool replays);
AbsValue run_with_effects(Interpreter *in);
AbsValue run_auto_functionalized(Interpreter *in);
AbsValue run_kernel(Interpreter *in);

// subgraphs.c
typedef struct BodyOutput {
    uint32_t owner; // the first input or output in its storage, counting inputs first
    uint64_t place; // its tensor_storage_hash, or 0 if it fills a new storage
    bool constant;  // it lies in a constant of the subgraph
} BodyOutput;

// What a run of a subgraph on inputs of its own has shown.
typedef struct BodySummary {
    uint64_t hash;             // the same for two that behave alike
    uint64_t hash_anywhere;    // if it `addresses`: also for inputs at other storage offsets
    uint64_t text;             // the same for two with the same nodes
    bool *written, *addressed; // by input
    BodyOutput *outputs;
    uint32_t n_outputs;
    bool writes, addresses, returns_input;
    bool shares;     // an output has no storage of its own
    bool has_effect; // it does more than compute, draw and write its inputs
} BodySummary;

const BodySummary *subgraph_body(Interpreter *in, const Graph *g);
// Runs `g` in the middle of a node.
const AbsValue *subgraph_run(Interpreter *in, const Graph *g, const AbsValue *inputs);

// control.c
AbsValue run_higher_order(Interpreter *in);
// The arguments of a wrapped call in the order of a direct one, without names.
CallArguments control_flatten(Interpreter *in, const CallArguments *wrapped);
// Runs the pending call, which has these arguments, and gives its results and their number. False,
// with nothing run, unless it passes its operands to its subgraphs in a known way.
bool control_run(Interpreter *in, const CallArguments *arguments, AbsValue *results,
                 uint32_t *count);

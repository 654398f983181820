// A call of an op that is only known by its hash. One call has one hash however it is spelled: by
// position or keyword, with defaults or without, in place or not, directly or through a wrapper.
#pragma once

#include "check/equiv/record.h"

// call.c
// Reads the pending call's operands and writes those marked. `generator` is 0 unless it draws.
CallRecord *call_run_seeded(Interpreter *in, uint64_t generator, bool has_effect);
// The same, drawing from the program's generator if the running node does.
CallRecord *call_run(Interpreter *in, bool has_effect);
void call_advance(Interpreter *in, const CallRecord *record); // moves the generator past a draw
uint64_t call_key(Interpreter *in); // the key that it would get, overlaps and draws aside
const CallRecord *record_keep(Interpreter *in, const CallRecord *record); // beyond the next call

// results.c
uint64_t item_hash(uint64_t tuple, const Value *key);
AbsValue call_result(Interpreter *in, const CallRecord *record); // the running node's value
// Gives a tuple the operands that its in-place op returns.
void call_return_written(Interpreter *in, const AbsValue *tuple);
// A tuple that holds the call's results from index `first` on; `whole`: all in that one item.
AbsValue tuple_new(Interpreter *in, const CallRecord *record, uint32_t first, bool whole);
void tuple_set(Interpreter *in, const AbsValue *tuple, const Value *key, AbsValue item);
AbsValue tuple_item(Interpreter *in, const AbsValue *tuple); // the running getitem

// signatures.c
// Learns what custom ops and kernels write from the graph's functional wrappers.
void signatures_learn(Interpreter *in, const Graph *g);
// Begins a direct call of an op that signatures_learn saw. False for any other op.
bool signatures_bind(Interpreter *in);
uint64_t kernel_hash(const Interpreter *in, const Node *launch);
void signatures_mark_launch(Interpreter *in); // marks the operands that the running launch writes

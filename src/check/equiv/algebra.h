// What the check knows of arithmetic, for the patterns that Inductor applies to real models. It is
// used only between two files, and only after the graphs have failed to agree op for op.
#pragma once

#include "check/equiv/record.h"

// decompose.c
// The graph with ops such as addmm spelled out, as far as `level` allows. `attention`: also that.
const Graph *graph_decompose(const Graph *g, AlgebraLevel level, bool is_original, bool attention);

// algebra.c
// The elements of a call's result, which has that meta. `hash` stands for them if no rule applies.
Elements algebra_result(Interpreter *in, const CallRecord *record, uint64_t hash,
                        const TensorMeta *meta);
// Notes a doubt if the rewrite holds a value in a narrower float than the original ever does.
void algebra_check_precision(Interpreter *in, Elements value, const Dtype *dtype);

// numbers.c
// Interned, and NULL for 1. With `snap`, a number that is within rounding of a known one is that.
const double *scale_of(Memory *mem, double number, bool snap);
Elements elements_uniform(Memory *mem, double number, const TensorMeta *meta); // rounds it
// Applies an elementwise op to numbers. False if the op is not one of the few that are known.
bool fold_numbers(const Op *op, const double *operands, uint32_t count, double *result);

// aten.mm for graphopt's CUDA stubs, from cuBLAS. Build it against the stubs' header:
//
//     cublasHandle_t handle;
//     cublasCreate(&handle);
//     ctx.user = handle;
//     ctx.callbacks.aten_mm = cublas_mm;
#pragma once

#include "graph.h"

#include <cublas_v2.h>

#ifdef __cplusplus
extern "C" {
#endif

// Returns a cublasStatus_t. It takes float16, bfloat16, float32 and float64 matrices whose rows or
// columns are contiguous.
int cublas_mm(const graphopt_call *call);

#ifdef __cplusplus
}
#endif

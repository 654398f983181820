#include "cublas_mm.h"

#include <limits.h>

// A matrix as cuBLAS, which is column-major, takes it.
typedef struct Matrix {
    const void *data;
    cublasOperation_t op;
    int ld; // 0 if cuBLAS cannot take it
} Matrix;

static int leading(int64_t length, int64_t step, int64_t count, int64_t stride) {
    int64_t ld = count > 1 && length > 0 ? stride : length > 1 ? length : 1;
    return (length <= 1 || step == 1) && ld >= length && ld <= INT_MAX ? (int)ld : 0;
}

// `t`, or its transpose if `flip` is 1.
static Matrix as_matrix(const DLTensor *t, int flip) {
    int64_t rows = t->shape[flip], columns = t->shape[!flip];
    int64_t down = t->strides[flip], across = t->strides[!flip];
    Matrix m = {t->data, CUBLAS_OP_N, leading(rows, down, columns, across)};
    if (!m.ld) {
        m.op = CUBLAS_OP_T;
        m.ld = leading(columns, across, rows, down);
    }
    return m;
}

int cublas_mm(const graphopt_call *call) {
    const DLTensor *left = &call->args[0].tensor, *right = &call->args[1].tensor;
    const DLTensor *out = &call->results[0].tensor;
    // A row-major product is computed as its transpose: (AB)' = B'A'.
    int flip = as_matrix(out, 0).op == CUBLAS_OP_T;
    Matrix a = as_matrix(flip ? right : left, flip), b = as_matrix(flip ? left : right, flip);
    Matrix c = as_matrix(out, flip);
    int64_t m = out->shape[flip], n = out->shape[!flip], k = left->shape[1];
    int code = out->dtype.code, bits = out->dtype.bits;
    if (m == 0 || n == 0)
        return CUBLAS_STATUS_SUCCESS;
    if ((code != kDLFloat && code != kDLBfloat) || !a.ld || !b.ld || !c.ld || m > INT_MAX ||
        n > INT_MAX || k > INT_MAX)
        return CUBLAS_STATUS_NOT_SUPPORTED;

    cudaDataType type = code == kDLBfloat ? CUDA_R_16BF
                        : bits == 16      ? CUDA_R_16F
                        : bits == 32      ? CUDA_R_32F
                                          : CUDA_R_64F;
    static const float single[] = {1, 0};
    static const double wide[] = {1, 0};
    const void *one = bits == 64 ? (const void *)&wide[0] : &single[0];
    const void *zero = bits == 64 ? (const void *)&wide[1] : &single[1];
    cublasHandle_t handle = (cublasHandle_t)call->user;
    cublasStatus_t status = cublasSetStream(handle, call->stream);
    if (status != CUBLAS_STATUS_SUCCESS)
        return status;
    return cublasGemmEx(handle, a.op, b.op, (int)m, (int)n, (int)k, one, a.data, type, a.ld, b.data,
                        type, b.ld, zero, out->data, type, c.ld,
                        bits == 64 ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
}

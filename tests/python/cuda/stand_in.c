// A stand-in for the CUDA runtime and cuBLAS, on host memory. It records each call that does work,
// refuses what the real runtime would, and passes launches to a hook.
#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda_runtime_api.h>

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int (*stand_in_launch)(const void *image, const unsigned grid[3], void **params);
int stand_in_arch = 90;
char stand_in_log[1 << 16];
size_t stand_in_room(const void *pointer);

struct CUlib_st {
    const void *image;
    char name[128];
    size_t shared_limit;
};

static struct {
    char *start;
    size_t bytes;
} allocations[4096];
static size_t n_allocations;

__attribute__((format(printf, 1, 2))) static void record(const char *format, ...) {
    size_t used = strlen(stand_in_log);
    va_list args;
    va_start(args, format);
    vsnprintf(stand_in_log + used, sizeof stand_in_log - used, format, args);
    va_end(args);
}

// How many bytes of device memory there are from `pointer` on.
size_t stand_in_room(const void *pointer) {
    for (size_t i = 0; i < n_allocations; i++) {
        size_t offset = (uintptr_t)pointer - (uintptr_t)allocations[i].start;
        if (offset < allocations[i].bytes)
            return allocations[i].bytes - offset;
    }
    return 0;
}

cudaError_t cudaMalloc(void **devPtr, size_t size) {
    if (n_allocations == sizeof allocations / sizeof *allocations)
        return cudaErrorMemoryAllocation;
    record("malloc\n");
    *devPtr = size ? aligned_alloc(256, (size + 255) / 256 * 256) : NULL;
    allocations[n_allocations].start = *devPtr;
    allocations[n_allocations++].bytes = size;
    return cudaSuccess;
}

cudaError_t cudaFree(void *devPtr) {
    for (size_t i = 0; i < n_allocations; i++)
        if (allocations[i].start == devPtr)
            allocations[i] = allocations[--n_allocations];
    free(devPtr);
    return cudaSuccess;
}

cudaError_t cudaMemcpy(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind) {
    if (stand_in_room(kind == cudaMemcpyHostToDevice ? dst : src) < count)
        return cudaErrorInvalidValue;
    memcpy(dst, src, count);
    return cudaSuccess;
}

cudaError_t cudaMemset(void *devPtr, int value, size_t count) {
    if (stand_in_room(devPtr) < count)
        return cudaErrorInvalidValue;
    memset(devPtr, value, count);
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream) {
    record("memset %zu stream=%d\n", count, stream != NULL);
    return cudaMemset(devPtr, value, count);
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
    uintptr_t to = (uintptr_t)dst, from = (uintptr_t)src;
    record("memcpy %zu stream=%d\n", count, stream != NULL);
    if (kind != cudaMemcpyDeviceToDevice || stand_in_room(dst) < count ||
        stand_in_room(src) < count || (to < from + count && from < to + count))
        return cudaErrorInvalidValue;
    memcpy(dst, src, count);
    return cudaSuccess;
}

// What graphopt_move does, with the layout of its parameter as its PTX reads it.
static cudaError_t move(const void *parameter) {
    struct {
        char *to, *from;
        int64_t count;
        int32_t unit, rank;
        char pattern[16];
        int64_t dims[33][3];
    } plan;
    _Static_assert(sizeof plan == 840, "the size that the PTX declares");
    memcpy(&plan, parameter, sizeof plan);
    size_t unit = (size_t)plan.unit;
    for (int64_t i = 0; i < plan.count; i++) {
        int64_t to = 0, from = 0, rest = i;
        for (int d = 0; d < plan.rank; rest /= plan.dims[d++][0]) {
            to += rest % plan.dims[d][0] * plan.dims[d][1];
            from += rest % plan.dims[d][0] * plan.dims[d][2];
        }
        if ((uintptr_t)(plan.to + to) % unit || (plan.from && (uintptr_t)(plan.from + from) % unit))
            return cudaErrorMisalignedAddress;
        if (stand_in_room(plan.to + to) < unit ||
            (plan.from && stand_in_room(plan.from + from) < unit))
            return cudaErrorIllegalAddress;
        memcpy(plan.to + to, plan.from ? plan.from + from : plan.pattern, unit);
    }
    return cudaSuccess;
}

static cudaError_t launch(const void *kernel, dim3 grid, dim3 block, unsigned cluster, void **args,
                          size_t shared, cudaStream_t stream) {
    const struct CUlib_st *library = kernel;
    record("launch %s grid=%u,%u,%u threads=%u cluster=%u shared=%zu stream=%d\n", library->name,
           grid.x, grid.y, grid.z, block.x, cluster, shared, stream != NULL);
    if (shared > library->shared_limit || !grid.x || !grid.y || !grid.z || grid.x % cluster)
        return cudaErrorInvalidValue;
    if (strcmp(library->name, "graphopt_move") == 0)
        return move(args[0]);
    unsigned programs[3] = {grid.x / cluster, grid.y, grid.z};
    return stand_in_launch && stand_in_launch(library->image, programs, args)
               ? cudaErrorLaunchFailure
               : cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void *func, dim3 gridDim, dim3 blockDim, void **args,
                             size_t sharedMem, cudaStream_t stream) {
    return launch(func, gridDim, blockDim, 1, args, sharedMem, stream);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *func, void **args) {
    unsigned cluster = 1;
    for (unsigned i = 0; i < config->numAttrs; i++) {
        const cudaLaunchAttribute *attribute = &config->attrs[i];
        if (attribute->id == cudaLaunchAttributeClusterDimension)
            cluster = attribute->val.clusterDim.x;
        if (attribute->id == cudaLaunchAttributeCooperative && attribute->val.cooperative)
            record("cooperative ");
    }
    return launch(func, config->gridDim, config->blockDim, cluster, args, config->dynamicSmemBytes,
                  config->stream);
}

// NOLINTBEGIN(misc-unused-parameters)
#pragma GCC diagnostic ignored "-Wunused-parameter"
cudaError_t cudaLibraryLoadData(cudaLibrary_t *library, const void *code,
                                enum cudaJitOption *jitOptions, void **jitOptionsValues,
                                unsigned numJitOptions, enum cudaLibraryOption *libraryOptions,
                                void **libraryOptionValues, unsigned numLibraryOptions) {
    record("load %s\n", memcmp(code, "\177ELF", 4) == 0 ? "cubin" : "ptx");
    *library = malloc(sizeof **library);
    **library = (struct CUlib_st){.image = code, .shared_limit = 48 << 10};
    return cudaSuccess;
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t *pKernel, cudaLibrary_t library, const char *name) {
    snprintf(library->name, sizeof library->name, "%s", name);
    *pKernel = (cudaKernel_t)library;
    return cudaSuccess;
}

cudaError_t cudaLibraryUnload(cudaLibrary_t library) {
    free(library);
    return cudaSuccess;
}

cudaError_t cudaKernelSetAttributeForDevice(cudaKernel_t kernel, enum cudaFuncAttribute attr,
                                            int value, int device) {
    if (attr == cudaFuncAttributeMaxDynamicSharedMemorySize && value > 227 << 10) // an H100's
        return cudaErrorInvalidValue;
    if (attr == cudaFuncAttributeMaxDynamicSharedMemorySize)
        ((cudaLibrary_t)kernel)->shared_limit = (size_t)value;
    return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attr, const void *func) {
    memset(attr, 0, sizeof *attr);
    return cudaSuccess;
}

cudaError_t cudaGetDevice(int *device) {
    *device = 0;
    return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attr, int device) {
    *value = attr == cudaDevAttrComputeCapabilityMajor ? stand_in_arch / 10 : stand_in_arch % 10;
    return cudaSuccess;
}

const char *cudaGetErrorString(cudaError_t error) {
    return "the stand-in refused";
}

cudaError_t cudaGetLastError(void) {
    return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize(void) {
    record("synchronize\n");
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    return cudaDeviceSynchronize();
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned flags) {
    *pStream = malloc(1);
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    free(stream);
    return cudaSuccess;
}

// Column-major, for float32 only.
cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t transa,
                            cublasOperation_t transb, int m, int n, int k, const void *alpha,
                            const void *A, cudaDataType Atype, int lda, const void *B,
                            cudaDataType Btype, int ldb, const void *beta, void *C,
                            cudaDataType Ctype, int ldc, cublasComputeType_t computeType,
                            cublasGemmAlgo_t algo) {
    const float *a = A, *b = B;
    record("gemm %d,%d,%d\n", m, n, k);
    if (Ctype != CUDA_R_32F || lda < (transa ? k : m) || ldb < (transb ? n : k) || ldc < m)
        return CUBLAS_STATUS_INVALID_VALUE;
    for (int j = 0; j < n; j++) {
        for (int i = 0; i < m; i++) {
            double sum = 0;
            for (int l = 0; l < k; l++)
                sum += (double)a[transa ? l + i * lda : i + l * lda] *
                       b[transb ? j + l * ldb : l + j * ldb];
            ((float *)C)[i + j * ldc] = *(const float *)alpha * (float)sum;
        }
    }
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasCreate(cublasHandle_t *handle) {
    *handle = NULL;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t streamId) {
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
    return CUBLAS_STATUS_SUCCESS;
}

// cuBLASLt, likewise. Its opaque structs hold these.
typedef struct Layout {
    int64_t rows, columns, ld, step;
    int32_t batch;
} Layout;

typedef struct Product {
    const float *bias;
    int32_t transposed[2], epilogue;
} Product;

cublasStatus_t cublasLtCreate(cublasLtHandle_t *lightHandle) {
    *lightHandle = malloc(1);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle) {
    free(lightHandle);
    return CUBLAS_STATUS_SUCCESS;
}

const char *cublasLtGetStatusString(cublasStatus_t status) {
    return "the stand-in refused";
}

cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t matLayout, size_t size,
                                                 cudaDataType type, uint64_t rows, uint64_t cols,
                                                 int64_t ld) {
    *(Layout *)matLayout = (Layout){(int64_t)rows, (int64_t)cols, ld, 0, 1};
    return type == CUDA_R_32F && ld >= (int64_t)rows ? CUBLAS_STATUS_SUCCESS
                                                     : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t matLayout,
                                                cublasLtMatrixLayoutAttribute_t attr,
                                                const void *buf, size_t sizeInBytes) {
    Layout *layout = (Layout *)matLayout;
    if (attr == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT)
        layout->batch = *(const int32_t *)buf;
    if (attr == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET)
        layout->step = *(const int64_t *)buf;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t matmulDesc, size_t size,
                                               cublasComputeType_t computeType,
                                               cudaDataType_t scaleType) {
    *(Product *)matmulDesc = (Product){0};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc,
                                              cublasLtMatmulDescAttributes_t attr, const void *buf,
                                              size_t sizeInBytes) {
    Product *product = (Product *)matmulDesc;
    if (attr == CUBLASLT_MATMUL_DESC_TRANSA || attr == CUBLASLT_MATMUL_DESC_TRANSB)
        product->transposed[attr == CUBLASLT_MATMUL_DESC_TRANSB] = *(const int32_t *)buf;
    if (attr == CUBLASLT_MATMUL_DESC_EPILOGUE)
        product->epilogue = *(const int32_t *)buf;
    if (attr == CUBLASLT_MATMUL_DESC_BIAS_POINTER)
        product->bias = *(const float *const *)buf;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t pref, size_t size) {
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr,
                                                    const void *buf, size_t sizeInBytes) {
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc, cublasLtMatrixLayout_t Adesc,
    cublasLtMatrixLayout_t Bdesc, cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
    cublasLtMatmulPreference_t preference, int requestedAlgoCount,
    cublasLtMatmulHeuristicResult_t heuristicResultsArray[], int *returnAlgoCount) {
    *returnAlgoCount = 1;
    return CUBLAS_STATUS_SUCCESS;
}

static int64_t position(const Layout *layout, int transposed, int64_t matrix, int64_t row,
                        int64_t column) {
    return matrix * layout->step +
           (transposed ? column + row * layout->ld : row + column * layout->ld);
}

// It spoils the ends of its scratch memory, where no tensor may lie.
cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc,
                              const void *alpha, const void *A, cublasLtMatrixLayout_t Adesc,
                              const void *B, cublasLtMatrixLayout_t Bdesc, const void *beta,
                              const void *C, cublasLtMatrixLayout_t Cdesc, void *D,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t *algo,
                              void *workspace, size_t workspaceSizeInBytes, cudaStream_t stream) {
    const Product *p = (Product *)computeDesc;
    const Layout *a = (Layout *)Adesc, *b = (Layout *)Bdesc, *d = (Layout *)Ddesc;
    int64_t k = p->transposed[0] ? a->rows : a->columns;
    float scale = *(const float *)alpha, kept = *(const float *)beta;
    record("matmul %d,%d,%d stream=%d\n", (int)d->rows, (int)d->columns, (int)k, stream != NULL);
    if (!lightHandle || stand_in_room(workspace) < workspaceSizeInBytes || a->batch != d->batch ||
        a->rows * a->columns != d->rows * k || b->rows * b->columns != k * d->columns)
        return CUBLAS_STATUS_INVALID_VALUE;
    memset(workspace, 0xff, 256);
    memset((char *)workspace + workspaceSizeInBytes - 256, 0xff, 256);
    for (int64_t i = 0; i < d->batch * d->rows * d->columns; i++) {
        int64_t row = i % d->rows, column = i / d->rows % d->columns,
                matrix = i / d->rows / d->columns;
        double sum = 0;
        for (int64_t l = 0; l < k; l++)
            sum += (double)((const float *)A)[position(a, p->transposed[0], matrix, row, l)] *
                   ((const float *)B)[position(b, p->transposed[1], matrix, l, column)];
        int64_t at = position(d, 0, matrix, row, column);
        ((float *)D)[at] = scale * (float)sum + (kept != 0 ? kept * ((const float *)C)[at] : 0) +
                           (p->epilogue == CUBLASLT_EPILOGUE_BIAS ? p->bias[row] : 0);
    }
    return CUBLAS_STATUS_SUCCESS;
}
// NOLINTEND(misc-unused-parameters)

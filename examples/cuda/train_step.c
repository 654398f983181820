// One forward and backward of gated_mlp.py from its stubs, with cuBLAS for the products.
#include "cublas_mm.h"

#include <stdio.h>
#include <stdlib.h>

static void require(int ok, const char *what) {
    if (!ok) {
        fprintf(stderr, "train_step: %s\n", what);
        exit(1);
    }
}

// A device matrix with `value` everywhere.
static float *matrix(size_t rows, size_t columns, float value) {
    size_t bytes = rows * columns * sizeof(float);
    float *host = (float *)malloc(bytes);
    void *device = NULL;
    require(host && cudaMalloc(&device, bytes) == cudaSuccess, "out of memory");
    for (size_t i = 0; i < rows * columns; i++)
        host[i] = value;
    require(cudaMemcpy(device, host, bytes, cudaMemcpyHostToDevice) == cudaSuccess, "cudaMemcpy");
    free(host);
    return (float *)device;
}

static float first(const float *device) {
    float value = 0;
    require(cudaMemcpy(&value, device, sizeof value, cudaMemcpyDeviceToHost) == cudaSuccess,
            "cudaMemcpy");
    return value;
}

int main(void) {
    graph_context ctx;
    cublasHandle_t cublas;
    require(graph_load(&ctx) == GRAPHOPT_STUB_OK, ctx.error);
    require(cublasCreate(&cublas) == CUBLAS_STATUS_SUCCESS, "cublasCreate");
    ctx.callbacks.aten_mm = cublas_mm;
    ctx.user = cublas;

    size_t bytes = graph_workspace_bytes(NULL);
    void *workspace = NULL;
    require(cudaMalloc(&workspace, bytes) == cudaSuccess, "out of memory");
    graph_forward_inputs in = {
        .x = matrix(48, 32, 0.5F), .up = matrix(32, 256, 0.125F), .down = matrix(128, 32, 0.25F)};
    graph_forward_outputs out = {.output_0 = matrix(48, 32, 0)};
    graph_backward_inputs tangents = {.tangents_1 = matrix(48, 32, 1)};
    graph_backward_outputs grads = {.grad_x = matrix(48, 32, 0),
                                    .grad_up = matrix(32, 256, 0),
                                    .grad_down = matrix(128, 32, 0)};
    graph_saved saved;
    require(graph_forward(&ctx, NULL, &in, &out, &saved, workspace, bytes, NULL) ==
                GRAPHOPT_STUB_OK,
            ctx.error);
    require(graph_backward(&ctx, &saved, &tangents, &grads, NULL) == GRAPHOPT_STUB_OK, ctx.error);

    printf("y[0][0] = %.1f, dx[0][0] = %.1f\n", first(out.output_0), first(grads.grad_x));
    cublasDestroy(cublas);
    graph_unload(&ctx);
    return 0;
}

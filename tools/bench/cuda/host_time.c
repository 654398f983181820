// The host's time for a forward and backward of the softmax: through the stubs, and as two bare
// cudaLaunchKernel calls with their arguments ready. Prints the two medians in microseconds.
//
//     host_time ROWS COLUMNS THREADS FORWARD_SHARED BACKWARD_SHARED
#define _POSIX_C_SOURCE 200809L // NOLINT(bugprone-reserved-identifier)
#include "graph.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

// A round is short enough that the launch queue never fills, so the GPU's time does not count.
enum { ROUNDS = 301, STEPS = 100 };

static double microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *times) {
    qsort(times, ROUNDS, sizeof *times, compare);
    return times[ROUNDS / 2];
}

int main(int argc, char **argv) {
    graph_context ctx;
    if (argc != 6 || graph_load(&ctx) != GRAPHOPT_STUB_OK)
        return 1;
    graph_sizes sizes = {strtoll(argv[1], NULL, 10)};
    int64_t rows = strtoll(argv[1], NULL, 10), columns = strtoll(argv[2], NULL, 10);
    dim3 grid = {(unsigned)rows, 1, 1}, block = {(unsigned)strtoul(argv[3], NULL, 10), 1, 1};
    size_t shared[2] = {strtoul(argv[4], NULL, 10), strtoul(argv[5], NULL, 10)};
    size_t bytes = (size_t)(rows * columns) * sizeof(float);
    void *x, *y, *dy, *dx, *none = NULL;
    cudaStream_t stream;
    int failed = cudaMalloc(&x, bytes) || cudaMalloc(&y, bytes) || cudaMalloc(&dy, bytes) ||
                 cudaMalloc(&dx, bytes) || cudaMemset(x, 0, bytes) || cudaMemset(dy, 0, bytes) ||
                 cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    if (failed)
        return 1;
    graph_forward_inputs in = {x};
    graph_forward_outputs out = {y};
    graph_backward_inputs tangents = {dy};
    graph_backward_outputs gradients = {dx};
    graph_saved saved;
    void *forward[] = {&x, &y, &columns, &none, &none};
    void *backward[] = {&y, &dy, &dx, &columns, &none, &none};

    static double times[2][ROUNDS];
    for (int turn = 0; turn < 2 * ROUNDS && !failed; turn++) {
        failed = cudaDeviceSynchronize() != cudaSuccess;
        double start = microseconds();
        for (int step = 0; step < STEPS; step++) {
            if (turn % 2 == 0)
                failed |= graph_forward(&ctx, &sizes, &in, &out, &saved, NULL, 0, stream) ||
                          graph_backward(&ctx, &saved, &tangents, &gradients, stream);
            else
                failed |=
                    cudaLaunchKernel(ctx.kernels[0], grid, block, forward, shared[0], stream) ||
                    cudaLaunchKernel(ctx.kernels[1], grid, block, backward, shared[1], stream);
        }
        times[turn % 2][turn / 2] = (microseconds() - start) / STEPS;
    }
    if (failed || cudaDeviceSynchronize() != cudaSuccess) {
        fprintf(stderr, "host_time: %s; %s\n", ctx.error, cudaGetErrorString(cudaGetLastError()));
        return 1;
    }
    printf("%.3f %.3f\n", median(times[0]), median(times[1]));
    graph_unload(&ctx);
    return 0;
}

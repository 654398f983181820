// Runs any graph's stubs on tensors from files.
//
//     driver FOLDER CONFIG SIZES...
//
// It reads FOLDER/in-HALF-POSITION, and writes each output to out-... and each input's final state
// to after-..., as a line of strides and then the bytes. The work is then captured as a CUDA
// graph, whose replay must give the same bytes.
//
// In place of CONFIG, `atomics` writes the replay's results to replay-... instead of comparing
// them, `once` runs one step and writes nothing, and `time` prints the median milliseconds of a
// step, launched directly and as a CUDA graph.
#include "graph.h"
#ifdef WITH_MM
#include "cublas_mm.h"
#endif

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define REQUIRE(ok, what)                                                                          \
    do {                                                                                           \
        if (!(ok)) {                                                                               \
            fprintf(stderr, "driver.c:%d: %s\n", __LINE__, what);                                  \
            return 1;                                                                              \
        }                                                                                          \
    } while (0)
#define CUDA(call) REQUIRE((call) == cudaSuccess, cudaGetErrorString(cudaGetLastError()))
#define TRY(call) REQUIRE((call) == 0, #call)

graphopt_callback driver_fallback; // a host that loads the driver as a library may set this

static graph_context ctx;
static graph_sizes sizes;
static graphopt_field fields[graph_field_count];
static void *first_results[graph_field_count], *workspace;
static size_t workspace_bytes;
static cudaStream_t stream;
static const char *folder, *mode;

#ifdef PARTITIONED
static graph_forward_inputs in;
static graph_forward_outputs out;
static graph_backward_inputs tangents;
static graph_backward_outputs gradients;
static char *const structs[2][2] = {{(char *)&in, (char *)&out},
                                    {(char *)&tangents, (char *)&gradients}};

static int run(void) {
    graph_saved saved;
    REQUIRE(!graph_forward(&ctx, &sizes, &in, &out, &saved, workspace, workspace_bytes, stream) &&
                !graph_backward(&ctx, &saved, &tangents, &gradients, stream),
            ctx.error);
    return 0;
}
#else
static graph_inputs in;
static graph_outputs out;
static char *const structs[1][2] = {{(char *)&in, (char *)&out}};

static int run(void) {
    REQUIRE(!graph_run(&ctx, &sizes, &in, &out, workspace, workspace_bytes, stream), ctx.error);
    return 0;
}
#endif

static char *member(const graphopt_field *field) {
    return structs[field->backward][field->role != GRAPHOPT_FIELD_INPUT] + field->offset;
}

static void *pointer(const graphopt_field *field) {
    void *value;
    memcpy(&value, member(field), sizeof value);
    return value;
}

static FILE *open_field(const graphopt_field *field, const char *kind, const char *access) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s-%d-%d", folder, kind, field->backward, field->position);
    return fopen(path, access);
}

static int allocate(void) {
    REQUIRE(graph_describe(&sizes, fields) == graph_field_count, "bad sizes");
    for (const graphopt_field *f = fields; f < fields + graph_field_count; f++) {
        void *memory = NULL;
        if (f->role != GRAPHOPT_FIELD_VIEW)
            CUDA(cudaMalloc(&memory, f->bytes));
        memcpy(member(f), &memory, sizeof memory);
    }
    workspace_bytes = graph_workspace_bytes(&sizes);
    CUDA(cudaMalloc(&workspace, workspace_bytes));
    return 0;
}

// Loads the inputs, and fills all else with NaNs.
static int reset(void) {
    if (workspace_bytes)
        CUDA(cudaMemset(workspace, 0xff, workspace_bytes));
    for (const graphopt_field *f = fields; f < fields + graph_field_count; f++) {
        if (f->role == GRAPHOPT_FIELD_OUTPUT && f->bytes)
            CUDA(cudaMemset(pointer(f), 0xff, f->bytes));
        if (f->role != GRAPHOPT_FIELD_INPUT)
            continue;
        FILE *file = open_field(f, "in", "rb");
        void *host = malloc(f->bytes + 1);
        REQUIRE(file && host && fread(host, 1, f->bytes + 1, file) == f->bytes, f->name);
        CUDA(cudaMemcpy(pointer(f), host, f->bytes, cudaMemcpyHostToDevice));
        free(host);
        fclose(file);
    }
    CUDA(cudaDeviceSynchronize());
    return 0;
}

// Writes the results the first time, and compares with them after that.
static int collect(void) {
    CUDA(cudaStreamSynchronize(stream));
    for (int i = 0; i < graph_field_count; i++) {
        const graphopt_field *f = &fields[i];
        void *host = malloc(f->bytes + 1);
        REQUIRE(host, "out of memory");
        CUDA(cudaMemcpy(host, pointer(f), f->bytes, cudaMemcpyDeviceToHost));
        int again = first_results[i] != NULL;
        if (again && strcmp(mode, "atomics") != 0) {
            REQUIRE(memcmp(host, first_results[i], f->bytes) == 0, "the replay differs");
            free(host);
            continue;
        }
        free(first_results[i]);
        first_results[i] = host;
        const char *kind = f->role == GRAPHOPT_FIELD_INPUT ? "after" : again ? "replay" : "out";
        FILE *file = open_field(f, kind, "wb");
        REQUIRE(file, f->name);
        for (int d = 0; d < f->ndim; d++)
            fprintf(file, "%lld ", (long long)f->strides[d]);
        fputc('\n', file);
        REQUIRE(fwrite(host, 1, f->bytes, file) == f->bytes && fclose(file) == 0, f->name);
    }
    return 0;
}

#ifndef NO_REPLAY
static int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

// Each round is a few steps, and then a wait for the device.
static int print_time(cudaGraphExec_t executable) {
    enum { ROUNDS = 9, STEPS = 5 };
    double times[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        struct timespec start, end;
        timespec_get(&start, TIME_UTC);
        for (int step = 0; step < STEPS; step++)
            TRY(executable ? (int)cudaGraphLaunch(executable, stream) : run());
        CUDA(cudaStreamSynchronize(stream));
        timespec_get(&end, TIME_UTC);
        times[round] = 1e3 * (double)(end.tv_sec - start.tv_sec) +
                       1e-6 * (double)(end.tv_nsec - start.tv_nsec);
    }
    qsort(times, ROUNDS, sizeof *times, by_value);
    printf("%f\n", times[ROUNDS / 2] / STEPS);
    return 0;
}

static int replay(void) {
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    TRY(run());
    CUDA(cudaStreamEndCapture(stream, &graph));
    CUDA(cudaGraphInstantiate(&executable, graph, 0));
    if (strcmp(mode, "time") == 0)
        TRY(print_time(NULL) || print_time(executable));
    for (int round = 0; round < 2 && strcmp(mode, "time") != 0; round++) {
        TRY(reset());
        CUDA(cudaGraphLaunch(executable, stream));
        TRY(collect());
    }
    CUDA(cudaGraphExecDestroy(executable));
    CUDA(cudaGraphDestroy(graph));
    return 0;
}
#endif

int main(int argc, char **argv) {
    REQUIRE(argc >= 3 && (size_t)argc - 3 == sizeof sizes / sizeof(int64_t), "wrong arguments");
    folder = argv[1];
    mode = argv[2];
    int64_t given[sizeof sizes / sizeof(int64_t) + 1] = {0};
    for (int i = 3; i < argc; i++)
        given[i - 3] = strtoll(argv[i], NULL, 10);
    memcpy(&sizes, given, sizeof sizes);
    REQUIRE(graph_load(&ctx) == GRAPHOPT_STUB_OK, ctx.error);
    (void)(CONFIGS(int) strtol(argv[2], NULL, 10));
    ctx.fallback = driver_fallback;
#ifdef WITH_MM
    cublasHandle_t cublas;
    TRY(cublasCreate(&cublas));
    ctx.user = cublas;
    ctx.callbacks.aten_mm = cublas_mm;
#endif
    CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    TRY(allocate() || reset() || run());
    int once = strcmp(mode, "once") == 0;
    if (once || strcmp(mode, "time") == 0)
        CUDA(cudaStreamSynchronize(stream));
    else
        TRY(collect());
    if (once) {
        puts("stepped");
        fflush(stdout);
    }
#ifndef NO_REPLAY
    TRY(!once && replay());
#endif

    for (int i = 0; i < graph_field_count; i++) {
        if (fields[i].role != GRAPHOPT_FIELD_VIEW)
            CUDA(cudaFree(pointer(&fields[i])));
        free(first_results[i]);
        first_results[i] = NULL;
    }
#ifdef WITH_MM
    TRY(cublasDestroy(cublas));
#endif
    CUDA(cudaFree(workspace));
    CUDA(cudaStreamDestroy(stream));
    graph_unload(&ctx);
    return 0;
}

// What it costs to run a node: arithmetic, memory traffic, and the time they take on a device.
// Sizes are taken at the symbols' current hints, and all sums saturate.
#pragma once

#include "ir/graph.h"
#include "support/units.h"

// Matrix products of every kind, convolutions, recurrent layers and attention, with two for a
// multiply-add, as PyTorch's FlopCounterMode counts those that it knows. Everything else is 0.
int64_t node_flops(const Graph *g, NodeId id);
int64_t graph_flops(const Graph *g);
// The bytes that it reads and writes when nothing is fused. 0 for a view.
int64_t node_traffic(const Graph *g, NodeId id);

typedef struct Device {
    const char *name;
    double flops;      // per second, on 16-bit operands
    double wide_flops; // on wider ones
    double tf32_flops, fp8_flops;
    double bandwidth; // bytes per second
} Device;

// A kernel or op that the user vouches for with --recomputable=NAME[:COST].
typedef struct Declared {
    const char *name;
    int64_t flops;  // of one call
    double seconds; // of one call; negative to derive it from the FLOPs and the traffic
} Declared;

typedef struct CostModel {
    Device device;
    bool tf32_matmuls, tf32_convolutions; // those on float32 operands use TF32
    VEC(Declared) declared;
} CostModel;

// The rows that cost_model_read reads, for a pass's OptionSpec table.
// clang-format off
#define COST_OPTIONS                                                                               \
    {"device", OPTION_CHOICE, "h100|h200|b200|a100|v100|l4|rtx4090|mi300x|cpu",                    \
     "whose rates price a recomputation (default: h100)"},                                         \
    {"device-tflops", OPTION_NUMBER, "N", "the device's arithmetic rate, in TFLOP/s"},             \
    {"device-bandwidth", OPTION_SIZE, "SIZE", "the bytes that the device's memory moves a second"},\
    {"device-rates", OPTION_TEXT, "RATES", \
     "without --device: TFLOP/s on 16 bits, float32, TF32 and fp8, then GB/s"}, \
    {"tf32", OPTION_CHOICE, "matmul|convolution", "these run in TF32 on float32; may be repeated"}, \
    {"recomputable", OPTION_TEXT, "NAME[:COST]",                                                   \
     "a kernel or custom op that may run again, and a call's cost: 2GFLOP, 40us"}
// clang-format on

// From ctx->options. Fails, with a diagnostic, on a malformed declaration or a rate of 0.
Status cost_model_read(Context *ctx, Arena *arena, CostModel *model);
// The declaration that covers the node, by its kernel's name, "kernel_N" for kernel_idx N, or the
// name of its op or of the op that it wraps. Else NULL.
const Declared *cost_declared(const CostModel *model, const Graph *g, NodeId id);
// Warns of each declaration that covers no node of the graph.
void cost_warn_of_unused(const CostModel *model, const Graph *g);
// node_flops, or what was declared.
int64_t cost_flops(const CostModel *model, const Graph *g, NodeId id);
// The longer of its arithmetic and its traffic, or what was declared.
double cost_seconds(const CostModel *model, const Graph *g, NodeId id);

Figure format_seconds(double seconds); // "0 s", "41.0 us", "1.2 ms"

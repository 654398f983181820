// Device rates, the user's declarations, and the time that follows from them.
#include "target/cost.h"

#include "ir/effects.h"
#include "ir/module.h"
#include "target/bodies.h"

#include <math.h>
#include <stdio.h>

// Rates that large kernels sustain: about two thirds of a data sheet's dense arithmetic, and four
// fifths of its bandwidth. Only their ratio steers a plan.
static const Device presets[] = {
    {"h100", 650e12, 45e12, 325e12, 1300e12, 2.7e12},
    {"h200", 650e12, 45e12, 325e12, 1300e12, 3.9e12},
    {"b200", 1500e12, 50e12, 750e12, 3000e12, 6.4e12},
    {"a100", 210e12, 13e12, 105e12, 210e12, 1.6e12},
    {"v100", 85e12, 10e12, 10e12, 85e12, 0.72e12},
    {"l4", 80e12, 20e12, 40e12, 160e12, 0.24e12},
    {"rtx4090", 110e12, 55e12, 55e12, 220e12, 0.8e12},
    {"mi300x", 850e12, 110e12, 425e12, 1700e12, 4.2e12},
    {"cpu", 1e12, 1e12, 1e12, 1e12, 0.05e12},
};

typedef struct Unit {
    const char *suffix;
    double scale;
    bool is_time;
} Unit;

// A suffix comes before those that it ends with.
static const Unit units[] = {
    {"PFLOP", 1e15}, {"TFLOP", 1e12},    {"GFLOP", 1e9},     {"MFLOP", 1e6},     {"kFLOP", 1e3},
    {"FLOP", 1},     {"ns", 1e-9, true}, {"us", 1e-6, true}, {"ms", 1e-3, true}, {"s", 1, true},
};

static bool parse_cost(const char *text, Declared *declared) {
    for (size_t u = 0; u < COUNT_OF(units); u++) {
        if (!text_ends(text, units[u].suffix))
            continue;
        double amount;
        if (!parse_float(text, strlen(text) - strlen(units[u].suffix), &amount))
            return false;
        amount *= units[u].scale;
        if (!(amount >= 0 && amount <= (units[u].is_time ? 1e4 : 1e18)))
            return false;
        if (units[u].is_time)
            declared->seconds = amount;
        else
            declared->flops = (int64_t)amount;
        return true;
    }
    return false;
}

// NAME or NAME:COST, where the name may be spelt "library::op".
static bool parse_declared(Arena *arena, const char *text, Declared *declared) {
    *declared = (Declared){.seconds = -1};
    Buf name = {.arena = arena};
    for (; *text && (text[0] != ':' || text[1] == ':'); text += *text == ':' ? 2 : 1)
        buf_putc(&name, *text == ':' ? '.' : *text);
    declared->name = buf_text(&name);
    if (text_starts(declared->name, "torch.ops."))
        declared->name += strlen("torch.ops.");
    return *declared->name && (!*text || parse_cost(text + 1, declared));
}

static bool parse_rates(const char *text, Device *device) {
    double *rates[] = {&device->flops, &device->wide_flops, &device->tf32_flops, &device->fp8_flops,
                       &device->bandwidth};
    device->name = "custom";
    for (size_t i = 0; i < COUNT_OF(rates); i++) {
        bool last = i + 1 == COUNT_OF(rates);
        size_t length = strcspn(text, ",");
        if (!parse_float(text, length, rates[i]) || !(*rates[i] >= 1e-9 && *rates[i] <= 1e12) ||
            (text[length] == ',') == last)
            return false;
        *rates[i] *= last ? 1e9 : 1e12;
        text += length + !last;
    }
    return true;
}

Status cost_model_read(Context *ctx, Arena *arena, CostModel *model) {
    const Options *options = &ctx->options;
    *model = (CostModel){.device = presets[0]};
    Device *device = &model->device;
    const char *rates = option_text(options, "device-rates", NULL);
    if (rates && !parse_rates(rates, device))
        return diag_bad_input(&ctx->diags, NOWHERE, "bad-option",
                              "--device-rates=%s: expected five rates above 0, such as "
                              "650,45,325,1300,2700",
                              rates);
    const char *kind;
    for (uint32_t at = 0; (kind = option_next(options, "tf32", &at));)
        *(text_is(kind, "matmul") ? &model->tf32_matmuls : &model->tf32_convolutions) = true;
    for (size_t d = 0; d < COUNT_OF(presets); d++)
        if (text_is(option_text(options, "device", NULL), presets[d].name))
            *device = presets[d];
    if (option_given(options, "device-tflops")) {
        device->name = "custom";
        device->flops = device->wide_flops = device->tf32_flops = device->fp8_flops =
            1e12 * option_number(options, "device-tflops", 0);
    }
    if (option_given(options, "device-bandwidth")) {
        device->name = "custom";
        device->bandwidth = (double)option_int(options, "device-bandwidth", 0);
    }
    if (!(device->flops >= 1 && device->flops <= 1e24 && device->bandwidth >= 1))
        return diag_bad_input(&ctx->diags, NOWHERE, "bad-option",
                              "--device-tflops and --device-bandwidth must be rates above 0");
    uint32_t cursor = 0;
    for (const char *text; (text = option_next(options, "recomputable", &cursor));) {
        Declared declared;
        if (!parse_declared(arena, text, &declared))
            return diag_bad_input(&ctx->diags, NOWHERE, "bad-option",
                                  "--recomputable=%s: expected NAME, or NAME:COST with a cost "
                                  "such as 2GFLOP or 40us",
                                  text);
        if (declared.seconds >= 0) {
            double flops = declared.seconds * device->flops;
            declared.flops = flops < 1e18 ? (int64_t)flops : (int64_t)1e18;
        }
        VEC_PUSH(arena, model->declared, declared);
    }
    return STATUS_OK;
}

static bool goes_by(const Node *node, const char *name) {
    const Op *wrapped = node_wrapped_op(node);
    if (op_is(node->op, name) || (wrapped && op_is(wrapped, name)))
        return true;
    if (node->op->code != OP_TRITON_FUNCTIONAL)
        return false;
    if (node->detail->kernel && text_is(node->detail->kernel->name, name))
        return true;
    char numbered[32];
    snprintf(numbered, sizeof numbered, "kernel_%lld", (long long)launch_index(node));
    return text_is(numbered, name);
}

const Declared *cost_declared(const CostModel *model, const Graph *g, NodeId id) {
    for (uint32_t d = model->declared.count; d-- > 0;)
        if (goes_by(&g->nodes[id], model->declared.items[d].name))
            return &model->declared.items[d];
    return NULL;
}

void cost_warn_of_unused(const CostModel *model, const Graph *g) {
    for (uint32_t d = 0; d < model->declared.count; d++) {
        const char *name = model->declared.items[d].name;
        NodeId n = g->n_inputs;
        while (n < g->count && !goes_by(&g->nodes[n], name))
            n++;
        if (n == g->count)
            diag(&g->ctx->diags, SEVERITY_WARNING, (Place){g->module->path}, "nothing-selected",
                 "--recomputable=%s matches no op or kernel; write LIBRARY.OP, a kernel's name, "
                 "or kernel_N for kernel_idx N",
                 name);
    }
}

int64_t cost_flops(const CostModel *model, const Graph *g, NodeId id) {
    const Declared *declared = cost_declared(model, g, id);
    return declared && declared->flops ? declared->flops : node_flops(g, id);
}

// The bytes of an element of the first operand.
static uint32_t operand_width(const Graph *g, const Node *node) {
    const Type *type = node->n_inputs ? g->nodes[node->inputs[0]].type : node->type;
    return type_is_tensor(type) && type->dtype ? type->dtype->bytes : 2;
}

// A matrix unit takes eight channels at a time, so a network's first convolution does without.
static bool is_thin_convolution(const Graph *g, const Node *node) {
    if (node->op->cost != COST_CONVOLUTION || !node->n_inputs)
        return false;
    const Type *images = g->nodes[node->inputs[0]].type;
    return type_is_tensor(images) && images->rank > 2 && dim_hint(g->ctx, images->sizes[1]) < 8;
}

// On an H100 in bfloat16, products ran at 600 TFLOP/s, attention at 120 to 250, and thin
// convolutions at 33 or less.
static double arithmetic_rate(const CostModel *model, const Graph *g, const Node *node) {
    const Device *device = &model->device;
    uint32_t width = operand_width(g, node);
    bool convolves =
        node->op->cost == COST_CONVOLUTION || node->op->cost == COST_CONVOLUTION_BACKWARD;
    bool tf32 = width == 4 && (convolves ? model->tf32_convolutions : model->tf32_matmuls);
    if ((width > 2 && !tf32) || is_thin_convolution(g, node))
        return device->wide_flops;
    double rate = tf32 ? device->tf32_flops : width == 1 ? device->fp8_flops : device->flops;
    bool attends = node->op->cost == COST_ATTENTION || text_is(node->op->brief, "flex_attention");
    return attends ? fmax(rate / 3, device->wide_flops) : rate;
}

static double measure_seconds(const void *model, const Graph *g, NodeId id) {
    return cost_seconds(model, g, id);
}

double cost_seconds(const CostModel *model, const Graph *g, NodeId id) {
    const Declared *declared = cost_declared(model, g, id);
    if (declared && declared->seconds >= 0)
        return declared->seconds;
    if (node_runs_bodies(g, id))
        return bodies_total(g, id, measure_seconds, model);
    const Device *device = &model->device;
    double rate = arithmetic_rate(model, g, &g->nodes[id]);
    double computing = (double)cost_flops(model, g, id) / rate;
    double moving = (double)node_traffic(g, id) / device->bandwidth;
    return computing > moving ? computing : moving;
}

Figure format_seconds(double seconds) {
    static const char *const names[] = {"s", "ms", "us", "ns"};
    Figure figure = {"0 s"};
    if (!(seconds > 0))
        return figure;
    size_t unit = 0;
    for (; seconds < 1 && unit + 1 < COUNT_OF(names); unit++)
        seconds *= 1000;
    long long tenths = llround(fmin(seconds, 1e15) * 10);
    snprintf(figure.text, sizeof figure.text, "%lld.%lld %s", tenths / 10, tenths % 10,
             names[unit]);
    return figure;
}

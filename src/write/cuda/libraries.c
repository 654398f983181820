// A fused graph's calls of cuBLAS and cuDNN. Each library has a C file of its own, which gets the
// same description of a call as a callback does, and scratch memory from the workspace.
#include "write/cuda/print.h"
#include "write/runtime_text.h"

enum { CUBLAS, CUDNN };
// What NVIDIA advises for cuBLAS on Hopper, and PyTorch gives it.
#define SCRATCH_BYTES ((Dim)32 << 20)

const StubLibrary stub_libraries[N_LIBRARIES] = {
    [CUBLAS] = {"cublas", "-lcublasLt", "float32 products may use TF32; starts at 0"},
    [CUDNN] = {"cudnn", "-lcudnn", "float32 convolutions may use TF32; starts at 1"},
};

static uint32_t library_of(const StubGraph *half, const Node *node) {
    static const struct {
        const char *op;
        uint32_t library;
    } calls[] = {
        {"aten.mm.out", CUBLAS},
        {"aten.addmm.out", CUBLAS},
        {"aten.bmm.out", CUBLAS},
        {"aten.baddbmm.out", CUBLAS},
        {"aten.convolution.default", CUDNN},
        {"aten.convolution_backward.default", CUDNN},
    };
    const DeviceTensor *first = node->n_inputs ? &half->tensors[node->inputs[0]] : NULL;
    if (!first || first->buffer == NO_INDEX || first->dtype->kind != DTYPE_FLOAT ||
        first->dtype->bytes < 2)
        return NO_INDEX;
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        if (text_is(node->op->name, calls[i].op))
            return calls[i].library;
    return NO_INDEX;
}

// Whether cuDNN's best engines would copy a tensor, to move its channels last or to pad them.
static bool is_repacked(const Layout *layout) {
    return layout->rank < 3 || layout->strides[1] != 1 || !dim_is_constant(layout->sizes[1]) ||
           layout->sizes[1] * layout->width % KERNEL_ALIGNMENT;
}

// Room for such copies. A backward's results are as large as its operands.
static Dim convolution_bytes(StubProgram *p, const StubGraph *half, NodeId id) {
    const Node *node = &half->graph->nodes[id];
    Dim bytes = 0;
    bool repacks = false;
    for (uint32_t i = 0; i <= node->n_inputs; i++) {
        const DeviceTensor *t = &half->tensors[i < node->n_inputs ? node->inputs[i] : id];
        if (t->buffer == NO_INDEX)
            continue;
        bytes = dim_add(p->ctx, bytes, tensor_bytes(p, t));
        repacks |= is_repacked(&t->layout);
    }
    return repacks ? bytes : 0;
}

bool plan_library_call(StubProgram *p, const StubGraph *half, StubStep *step) {
    uint32_t library = library_of(half, &half->graph->nodes[step->node]);
    if (!p->module->fused || library == NO_INDEX)
        return false;
    Dim copies = library == CUDNN ? convolution_bytes(p, half, step->node) : 0;
    step->kind = STEP_LIBRARY;
    step->index = library;
    step->scratch = add_buffer(p, OWNER_WORKSPACE, dim_add(p->ctx, SCRATCH_BYTES, copies));
    p->uses_library[library] = true;
    return true;
}

void print_library_declarations(const StubProgram *p, Buf *out, uint32_t library) {
    const char *stem = arena_printf(p->arena, "%s_%s", p->prefix, stub_libraries[library].name);
    buf_printf(out,
               "/* In %s.c, which needs %s. Only the stubs call these. */\n"
               "const char *%s_open(%s_context *ctx);\nvoid %s_close(%s_context *ctx);\n"
               "const char *%s_call(%s_context *ctx, const graphopt_call *call, void *scratch, "
               "size_t bytes);\n\n",
               stem, stub_libraries[library].link, stem, p->prefix, stem, p->prefix, stem,
               p->prefix);
}

void print_library(const StubProgram *p, Buf *out, uint32_t library) {
    const char *stem = arena_printf(p->arena, "%s_%s", p->prefix, stub_libraries[library].name);
    buf_printf(out,
               "/* Library calls for %s.c, written by graphopt. Link with %s. */\n"
               "#include \"%s.h\"\n\ntypedef %s_context go_context;\n"
               "#define GO_OPEN %s_open\n#define GO_CLOSE %s_close\n#define GO_CALL %s_call\n\n%s",
               p->prefix, stub_libraries[library].link, p->prefix, p->prefix, stem, stem, stem,
               library == CUBLAS ? RUNTIME_CUBLAS_C : RUNTIME_CUDNN_C);
}

// A whole Python file. The class is exactly what print_readable would give; all that makes it run
// stands around it: imports before, and subgraph instances, constants and kernels after.
#include "ir/chunked.h"
#include "write/emit.h"
#include "write/fx/fx.h"
#include "write/fx/python.h"
#include "write/fx/writer.h"
#include "write/runtime_text.h"

// Modules that register ops which `import torch` does not, by the start of the op's name.
static const char *const op_modules[][2] = {
    {"prims.inductor_", "torch._inductor.inductor_prims"},
    {"prims._", "torch._inductor.inductor_prims"},
    {"prims.fma", "torch._inductor.inductor_prims"},
    {"prims.prepare_softmax", "torch._inductor.inductor_prims"},
    {"inductor.", "torch._inductor.lowering"},
    {"higher_order.triton_", "torch._higher_order_ops.triton_kernel_wrap"},
    {"higher_order.auto_functionalized", "torch._higher_order_ops.auto_functionalize"},
    {"higher_order.with_effects", "torch._higher_order_ops.effects"},
    {"higher_order.control_deps", "torch._inductor.fx_passes.control_dependencies"},
    {"_c10d_functional.", "torch.distributed._functional_collectives"},
    {"quantized_decomposed.", "torch.ao.quantization.fx._decomposed"},
};

typedef VEC(const Op *) OpVec;

// The ops that the written classes call or wrap, each once.
static OpVec ops_used(FxWriter *w, const Context *ctx) {
    OpVec ops = {0};
    bool *seen = NEW(w->arena, bool, ctx->ops.count);
    for (uint32_t c = 0; c < w->classes.count; c++) {
        const Graph *g = w->classes.items[c].graph;
        for (NodeId n = 0; n < g->count; n++) {
            const Value *args = &g->nodes[n].call->args;
            for (uint32_t i = 0; i <= args->count; i++) {
                const Op *op = i == args->count                  ? g->nodes[n].op
                               : args->items[i].kind == VALUE_OP ? args->items[i].op
                                                                 : NULL;
                if (op && !seen[op->index]) {
                    seen[op->index] = true;
                    VEC_PUSH(w->arena, ops, op);
                }
            }
        }
    }
    return ops;
}

static void write_preamble(FxWriter *w, Buf *out, const Graph *g) {
    OpVec ops = ops_used(w, g->ctx);
    buf_printf(out, "# Written by graphopt: kind=%s", graph_kind_name(g->kind));
    if (g->kind == GRAPH_JOINT || g->kind == GRAPH_FORWARD)
        buf_printf(out, " num_fwd_outputs=%u", g->num_fwd_outputs);
    buf_puts(out, "\nimport math\nimport operator\nfrom math import inf, nan\n\nimport torch\n");
    const char *imported = NULL;
    for (size_t m = 0; m < COUNT_OF(op_modules); m++) {
        for (uint32_t i = 0; i < ops.count && !text_is(imported, op_modules[m][1]); i++) {
            if (text_starts(ops.items[i]->name, op_modules[m][0])) {
                imported = op_modules[m][1];
                buf_printf(out, "import %s\n", imported);
            }
        }
    }
    buf_puts(out, "from torch import device\n\n");
    size_t start = out->size;
    for (uint32_t i = 0; i < ops.count; i++) {
        if (op_has(ops.items[i], OP_CUSTOM) && ops.items[i]->schema) {
            buf_puts(out, "# Needs the custom op ");
            python_comment(out, ops.items[i]->schema);
            buf_putc(out, '\n');
        }
    }
    fx_define_functions(w, out);
    buf_puts(out, out->size == start ? "\n" : "\n\n");
}

static void write_dims(Buf *out, const Context *ctx, const Dim *dims, uint32_t rank) {
    buf_puts(out, dims ? ", [" : ", None");
    for (uint32_t i = 0; dims && i < rank; i++) {
        buf_puts(out, i ? ", " : "");
        buf_int(out, dim_hint(ctx, dims[i]));
    }
    buf_puts(out, dims ? "]" : "");
}

static void write_constant(Buf *out, const FxClass *owner, const Node *attr, Str target) {
    const Type *type = attr->type;
    const char *device = type->device ? type->device : "cpu";
    buf_printf(out, "_constant(%s, ", owner->path);
    python_string(out, target, str_length(target), '\'');
    buf_printf(out, ", torch.%s", type->dtype->name);
    write_dims(out, owner->graph->ctx, type->rank ? type->sizes : &type->offset, type->rank);
    write_dims(out, owner->graph->ctx, type->strides, type->rank);
    buf_puts(out, ", ");
    python_string(out, device, strlen(device), '\'');
    buf_puts(out, ", ");
    if (attr->detail->data)
        python_string(out, attr->detail->data, str_length(attr->detail->data), '\'');
    buf_puts(out, attr->detail->data ? ")\n" : "None)\n");
}

static void write_constants(FxWriter *w) {
    bool any = false;
    for (uint32_t c = 0; c < w->classes.count; c++) {
        const Graph *g = w->classes.items[c].graph;
        Map written = {0};
        for (NodeId n = 0; n < g->count; n++) {
            const Node *node = &g->nodes[n];
            if (node->op->code != OP_ATTR || !type_is_tensor(node->type) || node->detail->subgraph)
                continue;
            Str target = intern(g->ctx, fx_attr_name(w->arena, node));
            if (map_get(&written, MAP_KEY(target)) != MAP_NONE)
                continue;
            map_put(w->arena, &written, MAP_KEY(target), n);
            buf_puts(w->out, any ? "" : "\n\n" RUNTIME_CONSTANTS_PY "\n\n");
            any = true;
            write_constant(w->out, &w->classes.items[c], node, target);
        }
    }
}

// The path under `self` that a node uses and the file does not define; or NULL.
static const char *missing_path(FxWriter *w, const Node *node) {
    if (node->op->code == OP_ATTR && !type_is_tensor(node->type) && !node->detail->subgraph)
        return fx_attr_name(w->arena, node);
    bool calls_module =
        text_starts(node->op->name, "module.") && fx_may_call(w->arena, node->op, node);
    return calls_module ? node->op->name + strlen("module.") : NULL;
}

static void write_missing(FxWriter *w) {
    bool any = false;
    for (uint32_t c = 0; c < w->classes.count; c++) {
        const Graph *g = w->classes.items[c].graph;
        Map seen = {0};
        Buf names = {.arena = w->arena};
        for (NodeId n = 0; n < g->count; n++) {
            const char *path = missing_path(w, &g->nodes[n]);
            Str root = path ? intern_n(g->ctx, path, strcspn(path, ".")) : NULL;
            if (!root || map_get(&seen, MAP_KEY(root)) != MAP_NONE)
                continue;
            map_put(w->arena, &seen, MAP_KEY(root), n);
            buf_puts(&names, names.size ? ", " : "");
            python_string(&names, root, str_length(root), '\'');
        }
        if (names.size)
            buf_printf(w->out, "%s_missing(%s%s, [%s])\n",
                       any ? "" : "\n\n" RUNTIME_MISSING_PY "\n\n", w->classes.items[c].path,
                       c ? "" : "()", buf_text(&names));
        any |= names.size > 0;
    }
}

static bool draws_from_seed(const Op *op) {
    return op_has(op, OP_SEEDED) && text_starts(op->name, "prims.");
}

// Whether `g` is a half of a pair whose backward may draw the forward's numbers again.
static bool may_draw_twice(const Graph *g) {
    const Graph *backward = g->module ? g->module->backward : NULL;
    if (!backward || backward->module->subgraphs.count)
        return g->kind == GRAPH_FORWARD || g->kind == GRAPH_BACKWARD;
    for (NodeId n = 0; n < backward->count; n++)
        if (draws_from_seed(backward->nodes[n].op))
            return true;
    return false;
}

// Ops that PyTorch lacks, or runs otherwise than Inductor.
static void write_own_ops(FxWriter *w, const Graph *g) {
    OpVec ops = ops_used(w, g->ctx);
    bool draws = false, chunks = false;
    for (uint32_t i = 0; i < ops.count; i++) {
        draws |= draws_from_seed(ops.items[i]);
        chunks |= op_is(ops.items[i], CHUNKED_OP);
    }
    buf_puts(w->out, chunks ? "\n\n" RUNTIME_CHUNKED_PY : "");
    buf_puts(w->out, draws && may_draw_twice(g) ? "\n\n" RUNTIME_SEEDS_PY : "");
}

void fx_write_file(Buf *out, const Graph *g) {
    Arena *arena = arena_new(out->arena);
    Buf body = {.arena = arena};
    FxWriter w = fx_writer(&body, arena, true);
    fx_class(&w, g);
    if (w.instances.size) {
        buf_putc(&body, '\n');
        buf_add(&body, w.instances.data, w.instances.size);
    }
    write_constants(&w);
    write_missing(&w);
    write_own_ops(&w, g);
    fx_register_kernels(&w);
    write_preamble(&w, out, g);
    if (w.n_unknown)
        diag(&g->ctx->diags, SEVERITY_WARNING, (Place){g->module ? g->module->path : NULL},
             "fx-unknown-call",
             "`%.80s`%s is neither a tensor operator nor a literal, so the Python looks it up in "
             "torch.ops, and raises there",
             w.first_unknown,
             w.n_unknown > 1 ? arena_printf(arena, ", like %u more,", w.n_unknown - 1) : "");
    buf_add(out, body.data, body.size);
    arena_free(arena);
}

static Status emit(Module *module, OutputFiles *files) {
    const Graph *graphs[2];
    if (module_graphs(module, graphs) == 1) {
        fx_write_file(files_add(files, "graph.py"), graphs[0]);
    } else {
        fx_write_file(files_add(files, "forward.py"), graphs[0]);
        fx_write_file(files_add(files, "backward.py"), graphs[1]);
    }
    return STATUS_OK;
}

const Emitter emit_fx = {
    .name = "fx",
    .summary = "Python in the form of print_readable, which runs under PyTorch",
    .emit = emit,
};

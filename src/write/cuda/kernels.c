// Reads what ahead-of-time compilation put in the kernel table, and picks for each launch the
// compiled form whose assumptions it meets.
#include "ir/call.h"
#include "support/arith.h"
#include "write/cuda/program.h"

#include <stdlib.h>

static const char *scalar_type(const char *triton) {
    static const char *const types[][2] = {
        {"i1", "int"},        {"u1", "int"},        {"i8", "int8_t"},   {"u8", "uint8_t"},
        {"i16", "int16_t"},   {"u16", "uint16_t"},  {"i32", "int32_t"}, {"u32", "uint32_t"},
        {"i64", "int64_t"},   {"u64", "uint64_t"},  {"fp32", "float"},  {"fp64", "double"},
        {"fp16", "uint16_t"}, {"bf16", "uint16_t"},
    };
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (text_is(triton, types[i][0]))
            return types[i][1];
    return NULL;
}

static const char *argument_type(Arena *arena, const char *triton) {
    if (triton[0] != '*')
        return scalar_type(triton) ? arena_printf(arena, "%s ", scalar_type(triton)) : NULL;
    const char *element = triton + (triton[1] == 'k' ? 2 : 1), *type = scalar_type(element);
    if (!type || text_is(type, "int") || text_is(element, "fp16") || text_is(element, "bf16"))
        type = "void";
    return arena_printf(arena, "%s%s *", triton[1] == 'k' ? "const " : "", type);
}

static bool in_range(const Value *dict, const char *key, int64_t least, int64_t most) {
    int64_t value = value_int(dict_get(dict, key), least - 1);
    return value >= least && value <= most;
}

static bool read_arguments(StubProgram *p, Launcher *l, const Value *args) {
    CNames names = {p->ctx, p->arena, p->prefix};
    l->n_args = args->count;
    l->args = NEW(p->arena, KernelArg, args->count);
    for (uint32_t i = 0; i < args->count; i++) {
        const Value *given = &args->items[i];
        KernelArg *arg = &l->args[i];
        *arg = (KernelArg){value_text(dict_get(given, "name")), value_text(dict_get(given, "type")),
                           dict_get(given, "path"),
                           .multiple_of = value_int(dict_get(given, "multiple_of"), 0),
                           .equals = dict_get(given, "equals")};
        if (!arg->name || !arg->type || !(arg->c_type = argument_type(p->arena, arg->type)))
            return false;
        bool is_pointer = arg->type[0] == '*', is_integer = strchr("iu", arg->type[0]);
        if (arg->multiple_of < 0 || arg->multiple_of > KERNEL_ALIGNMENT ||
            (arg->multiple_of && !is_pointer && !is_integer) ||
            (arg->equals && (!is_integer || value_int(arg->equals, 0) != 1)))
            return false;
        arg->c_name = c_name(&names, arg->name);
    }
    return true;
}

static bool read_launcher(StubProgram *p, Launcher *l) {
    const Value *args = dict_get(l->compiled, "args");
    l->configs = dict_get(l->compiled, "configs");
    l->arch = text_starts(p->arch, "sm_") ? strtol(p->arch + strlen("sm_"), NULL, 10) : 0;
    if (l->arch <= 0 || l->arch > 9999 || !l->kernel->name || !value_is_sequence(args) ||
        !value_is_sequence(l->configs) || !l->configs->count)
        return false;
    for (uint32_t c = 0; c < l->configs->count; c++) {
        const Value *config = &l->configs->items[c];
        if (dict_get(config, "skipped"))
            continue;
        if (!value_text(dict_get(config, "entry")) || !value_text(dict_get(config, "cubin")) ||
            !in_range(config, "threads", 1, 1024) || !in_range(config, "shared", 0, 1 << 24) ||
            !in_range(config, "ctas", 1, 16) || !in_range(config, "scratch", 0, 1 << 30))
            return false;
        int64_t scratch = value_int(dict_get(config, "scratch"), 0);
        l->scratch_bytes =
            max_i64(l->scratch_bytes, scratch * value_int(dict_get(config, "ctas"), 1));
    }
    return in_range(l->compiled, "scratch_pointers", l->scratch_bytes > 0, 2) &&
           read_arguments(p, l, args);
}

void find_launchers(StubProgram *p) {
    const Module *module = p->module;
    Place place = {module->path};
    const char *wanted = option_text(&p->ctx->options, "cuda-arch", NULL);
    bool any = false;
    p->arch = intern(p->ctx, wanted);
    p->first_launcher = NEW(p->arena, uint32_t, module->kernels.count + 1);
    for (uint32_t k = 0; k < module->kernels.count; k++) {
        const Kernel *kernel = module->kernels.items[k];
        const Value *compiled;
        for (uint32_t i = 0; (compiled = value_at(&kernel->compiled, i)); i++) {
            Str arch = value_text(dict_get(compiled, "arch"));
            p->arch = p->arch ? p->arch : arch;
            any = true;
            Launcher launcher = {kernel, compiled};
            if (arch && arch != p->arch)
                continue;
            if (arch && read_launcher(p, &launcher))
                VEC_PUSH(p->arena, p->launchers, launcher);
            else if (!p->errors++)
                diag_bad_input(&p->ctx->diags, place, "cuda-bad-kernel",
                               "the compiled form of kernel %u is malformed; make it again with "
                               "`python -m graphopt.aot`",
                               k);
        }
        p->first_launcher[k + 1] = p->launchers.count;
    }
    if (wanted && any && !p->launchers.count && !p->errors++)
        diag_bad_input(&p->ctx->diags, place, "cuda-bad-kernel",
                       "no kernel has been compiled for %s", wanted);
}

const Value *launch_argument(const Node *node, const KernelArg *arg, uint32_t config) {
    const Kernel *kernel = node->detail->kernel;
    const Value *v = dict_get(launch_get(node, LAUNCH_ARGUMENTS), arg->name);
    v = v ? v : dict_get(dict_get(value_at(&kernel->configs, config), "kwargs"), arg->name);
    v = v ? v : dict_get(&kernel->constants, arg->name);
    for (uint32_t i = 0; value_at(arg->path, i); i++)
        v = value_at(v, (uint32_t)value_int(value_at(arg->path, i), -1));
    return v;
}

const Value *launch_grid(const Node *node, uint32_t config) {
    const Value *grids = launch_get(node, LAUNCH_GRIDS);
    return value_at(grids, value_at(grids, 1) ? config : 0);
}

static bool is_multiple(Context *ctx, Dim d, int64_t of) {
    if (!dim_is_symbolic(d))
        return d != DIM_UNKNOWN && d % of == 0;
    uint32_t count;
    const DimTerm *terms = dim_terms(ctx, d, &count);
    for (uint32_t i = 0; i < count; i++)
        if (terms[i].coefficient % of)
            return false;
    return true;
}

static bool has_hints(StubProgram *p, Dim d) {
    SymbolVec symbols = {0};
    dim_collect_symbols(p->ctx, d, p->arena, &symbols);
    for (uint32_t i = 0; i < symbols.count; i++)
        if (!symbols.items[i]->has_hint)
            return false;
    return true;
}

// Why the launch may not use this argument of a launcher; NULL if it may.
static const char *mismatch(StubProgram *p, const StubGraph *half, const Node *node,
                            const KernelArg *arg) {
    const Value *v = launch_argument(node, arg, 0);
    NodeId operand = node_operand(node, v);
    const DeviceTensor *t = operand == NO_NODE ? NULL : &half->tensors[operand];
    if (!v)
        return "given";
    if (arg->type[0] == '*') {
        if (!t || t->buffer == NO_INDEX)
            return "a tensor";
        Dim address = dim_mul(p->ctx, t->layout.offset, t->layout.width);
        return !arg->multiple_of || is_multiple(p->ctx, address, arg->multiple_of) ? NULL
                                                                                   : "aligned";
    }
    Dim value = node_dim(half->graph, node, v);
    int64_t traced = dim_hint(p->ctx, value);
    if (text_is(arg->type, "i32") && traced != (int32_t)traced && has_hints(p, value))
        return "within 32 bits";
    if (arg->equals && value != 1)
        return "1";
    return !arg->multiple_of || is_multiple(p->ctx, value, arg->multiple_of) ? NULL
                                                                             : "a multiple of 16";
}

static const char *refusal(StubProgram *p, const StubGraph *half, const Node *node,
                           const Launcher *l) {
    const Value *constexprs = dict_get(l->compiled, "constexprs");
    for (uint32_t i = 0; constexprs && constexprs->kind == VALUE_DICT && i < constexprs->count;
         i++) {
        const Value *wanted = &constexprs->items[2 * i + 1];
        Str name = value_text(wanted - 1);
        const Value *v = name ? launch_argument(node, &(KernelArg){.name = name}, 0) : NULL;
        Dim value = v ? node_dim(half->graph, node, v) : DIM_UNKNOWN;
        bool same_number = v && v->kind == VALUE_FLOAT && v->number == value_number(wanted, 0);
        if (!v || !(value_equal(v, wanted) || same_number ||
                    dim_same(value, value_int(wanted, DIM_UNKNOWN))))
            return arena_printf(p->arena, "%s has another value", name ? name : "a constant");
    }
    for (uint32_t i = 0; i < l->n_args; i++) {
        const char *needed = mismatch(p, half, node, &l->args[i]);
        if (needed)
            return arena_printf(p->arena, "%s is %s", l->args[i].name, needed);
    }
    return NULL;
}

// Checks the grids, and gives the launch the scratch memory that the largest of them needs.
static void plan_grids(StubProgram *p, const StubGraph *half, StubStep *step, const Launcher *l) {
    const Node *node = &half->graph->nodes[step->node];
    Dim most = 0;
    for (uint32_t c = 0; c < l->configs->count; c++) {
        const Value *grid = launch_grid(node, c);
        Dim programs = value_at(grid, 0) && !value_at(grid, 3) ? l->scratch_bytes : DIM_UNKNOWN;
        for (uint32_t d = 0; value_at(grid, d); d++)
            programs = dim_mul(p->ctx, programs, node_dim(half->graph, node, &grid->items[d]));
        most = dim_max(p->ctx, most, programs);
    }
    if (most == DIM_UNKNOWN)
        unsupported(p, half->graph, step->node, "its grid is not known for every config");
    else if (l->scratch_bytes)
        step->scratch = add_buffer(p, OWNER_WORKSPACE, most);
}

static void use_launcher(StubProgram *p, const StubGraph *half, const Node *node, Launcher *l) {
    if (!l->name) {
        l->name = c_suffix(&p->launcher_names, l->kernel->name);
        l->first_image = p->n_images;
        p->n_images += l->configs->count;
    }
    for (uint32_t i = 0; i < l->n_args; i++) {
        if (l->args[i].type[0] != '*' || l->args[i].multiple_of != KERNEL_ALIGNMENT)
            continue;
        const DeviceTensor *t =
            &half->tensors[node_operand(node, launch_argument(node, &l->args[i], 0))];
        DeviceBuffer *buffer = &p->buffers.items[t->buffer];
        if (buffer->owner == OWNER_SAVED)
            buffer = &p->buffers.items[buffer->saved_from];
        buffer->aligned |= is_multiple(p->ctx, buffer->origin, KERNEL_ALIGNMENT);
    }
}

bool plan_launch(StubProgram *p, StubGraph *half, StubStep *step) {
    const Node *node = &half->graph->nodes[step->node];
    const Kernel *kernel = node->detail->kernel;
    if (node->op->code != OP_TRITON_MUTATION || !kernel)
        return false;
    const char *reason = NULL;
    for (uint32_t i = p->first_launcher[kernel->index]; i < p->first_launcher[kernel->index + 1];
         i++) {
        Launcher *l = &p->launchers.items[i];
        if ((reason = refusal(p, half, node, l)))
            continue;
        step->kind = STEP_LAUNCH;
        step->index = i;
        use_launcher(p, half, node, l);
        plan_grids(p, half, step, l);
        return true;
    }
    if (reason)
        unsupported(p, half->graph, step->node,
                    "%s was compiled for launches where %s; run `python -m graphopt.aot` on this "
                    "graph, or with --generic",
                    kernel->name, reason);
    return false;
}

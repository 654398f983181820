#include "tools/graphopt/reduce/script.h"

#include "ir/call.h"
#include "write/fx/fx.h"

// For a symbolic size with no hint. The one that bytes are counted at would not fit in memory.
enum { EXAMPLE_SIZE = 16 };

static const char helpers[] =
    "def example(dtype, sizes, strides, where):\n"
    "    strides = strides or torch.empty(sizes, device=\"meta\").stride()\n"
    "    span = 0 if 0 in sizes else 1 + sum((n - 1) * step for n, step in zip(sizes, strides))\n"
    "    # Zero is the one index that every tensor has.\n"
    "    make = torch.randn if dtype.is_floating_point or dtype.is_complex else torch.zeros\n"
    "    return make(span).to(where, dtype).as_strided(sizes, strides)\n\n\n"
    "def traced(graph):\n"
    "    \"\"\"It needs no device and no kernel.\"\"\"\n"
    "    from torch._subclasses import FakeTensorMode\n"
    "    from torch.fx.experimental.proxy_tensor import make_fx\n"
    "    from torch.fx.experimental.symbolic_shapes import ShapeEnv\n\n"
    "    with FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv()):\n"
    "        given = inputs()\n"
    "        module = make_fx(graph)(*given.values())\n"
    "    for node, name in zip(module.graph.find_nodes(op=\"placeholder\"), given):\n"
    "        node.target = name  # which tells tangents from primals\n"
    "        node._rename(name)\n"
    "    module.recompile()\n"
    "    return module\n\n\n"
    "def partition(graph, num_fwd_outputs):\n"
    "    from torch._functorch.partitioners import min_cut_rematerialization_partition\n\n"
    "    min_cut_rematerialization_partition(traced(graph), None, "
    "num_fwd_outputs=num_fwd_outputs)\n\n\n"
    "def run(function):\n"
    "    torch.manual_seed(0)\n"
    "    given = list(inputs().values())\n"
    "    return function(*given), given\n\n\n"
    "def compile_and_run(graph):\n"
    "    from torch import _inductor\n\n"
    "    options = {\"fallback_random\": True}\n"
    "    return run(_inductor.compile(traced(graph), list(inputs().values()), options))\n";

static void write_dims(Buf *out, const Context *ctx, uint32_t count, const Dim *dims) {
    buf_putc(out, '[');
    for (uint32_t d = 0; dims && d < count; d++) {
        buf_puts(out, d ? ", " : "");
        buf_int(out, dim_hint(ctx, dims[d]));
    }
    buf_puts(out, "], ");
}

static void write_input(Buf *out, const Context *ctx, const Node *input) {
    const Type *type = input->type;
    buf_puts(out, "        ");
    buf_json_string(out, input->name, str_length(input->name));
    buf_puts(out, ": ");
    if (type_is_tensor(type)) {
        const char *device = type->device ? type->device : "cpu";
        buf_printf(out, "example(torch.%s, ", type->dtype->name);
        write_dims(out, ctx, type->rank, type->sizes);
        write_dims(out, ctx, type->rank, type->strides);
        buf_json_string(out, device, strlen(device));
        buf_putc(out, ')');
    } else if (type_is_scalar(type)) {
        buf_printf(out, "%s(%lld)",
                   type->kind == TYPE_INT    ? "int"
                   : type->kind == TYPE_BOOL ? "bool"
                                             : "float",
                   (long long)dim_hint(ctx, type->value));
    } else {
        buf_puts(out, "None");
    }
    buf_printf(out, ",%s\n",
               type->kind == TYPE_UNKNOWN ? "  # the dump does not give its type" : "");
}

static void write_inputs(Buf *out, const Graph *g) {
    SymbolVec symbols = symbols_all(g->ctx), lent = {0};
    for (uint32_t i = 0; i < symbols.count; i++)
        if (!symbols.items[i]->has_hint) {
            VEC_PUSH(out->arena, lent, symbols.items[i]);
            symbols.items[i]->has_hint = true;
            symbols.items[i]->hint = EXAMPLE_SIZE;
        }
    for (NodeId n = 0; n < g->n_inputs; n++)
        write_input(out, g->ctx, &g->nodes[n]);
    for (uint32_t i = 0; i < lent.count; i++) {
        lent.items[i]->has_hint = false;
        lent.items[i]->hint = DIM_DEFAULT_HINT;
    }
}

// How close Inductor must come to eager. NULL if their values may rightly differ.
static const char *tolerance(const Graph *g) {
    const char *found = "1e-3";
    for (const Node *node = g->nodes; node < g->nodes + g->count; node++) {
        if (op_has(node->op, OP_SEEDED | OP_UNINITIALIZED))
            return NULL;
        if (type_is_tensor(node->type) && node->type->dtype->kind == DTYPE_FLOAT &&
            node->type->dtype->bytes <= 2)
            found = "5e-2";
    }
    return found;
}

static void write_main(Buf *out, const Graph *g, const char *name) {
    buf_printf(out, "if __name__ == \"__main__\":\n    graph = %s()\n", name);
    if (g->kind == GRAPH_JOINT)
        buf_printf(out, "    partition(graph, num_fwd_outputs=%u)\n", g->num_fwd_outputs);
    NodeId launch = 0;
    while (launch < g->count &&
           !(node_is_launch(&g->nodes[launch]) && !g->nodes[launch].detail->kernel))
        launch++;
    if (launch < g->count)
        buf_puts(out,
                 "    if not "
                 "torch._higher_order_ops.triton_kernel_wrap.kernel_side_table.id_to_kernel:\n"
                 "        print(\"the graph is not run: its Triton kernels are not defined\")\n"
                 "        raise SystemExit\n");
    buf_puts(out, "    eager = run(graph)\n    print(eager[0])\n"
                  "    compiled = compile_and_run(graph)\n");
    const char *allowed = tolerance(g);
    if (allowed)
        buf_printf(out,
                   "    torch.testing.assert_close(compiled, eager, rtol=%s, atol=%s, "
                   "equal_nan=True)\n",
                   allowed, allowed);
}

void script_write(Buf *out, const Graph *g, const char *kernels) {
    size_t start = out->size;
    fx_write_file(out, g);
    const char *found = strstr(buf_text(out) + start, "\nclass ");
    if (!found)
        return;
    found += strlen("\nclass ");
    const char *name = arena_strndup(out->arena, found, strcspn(found, "("));
    if (out->data[out->size - 1] != '\n')
        buf_putc(out, '\n');
    if (kernels)
        buf_printf(out, "\n\nimport triton\nimport triton.language as tl\n\n%s\n", kernels);
    buf_puts(out, "\n\ndef inputs():\n    return {\n");
    write_inputs(out, g);
    buf_printf(out, "    }\n\n\n%s\n\n", helpers);
    write_main(out, g, name);
}

#define SIDE_TABLE "\ntorch._higher_order_ops.triton_kernel_wrap.kernel_side_table."

const char *script_find_kernels(Arena *arena, Bytes dump, uint32_t before_line) {
    const char *text = arena_strndup(arena, dump.data, dump.size), *start = NULL, *end = NULL;
    const char *at = strchr(text, '\n');
    for (uint32_t line = 2; at && line < before_line; at = strchr(at + 1, '\n'), line++) {
        if (text_starts(at, SIDE_TABLE "reset_table()")) {
            start = at + 1;
            end = NULL;
        } else if (start && text_starts(at, SIDE_TABLE)) {
            end = strchrnul(at + 1, '\n');
        }
    }
    return end ? arena_strndup(arena, start, (size_t)(end - start)) : NULL;
}

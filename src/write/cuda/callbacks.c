// A callback's arguments and results, as entries of the array `args`. The arguments come first,
// then the results, then the items of any lists.
#include "ir/effects.h"
#include "write/cuda/print.h"

typedef struct Filler {
    StubFunction *b;
    const Node *node;
    Buf lines;
    uint32_t used; // entries of `args`
} Filler;

typedef struct Argument {
    const char *name;
    const Value *value;
} Argument;

typedef VEC(Argument) ArgumentVec;

static void fill_value(Filler *f, uint32_t slot, const char *name, const Value *v);

// Adds go_KIND(args + slot, name, rest).
static void set(Filler *f, const char *kind, uint32_t slot, const char *name, const char *rest) {
    buf_printf(&f->lines, "        go_%s(%sargs + %u, %s%s%s);\n", kind,
               text_is(kind, "tensor") ? "ctx, " : "", slot, c_string(f->b->p->arena, name),
               *rest ? ", " : "", rest);
}

static void set_string(Filler *f, uint32_t slot, const char *name, const char *text) {
    set(f, "string", slot, name, c_string(f->b->p->arena, text));
}

static void set_tensor(Filler *f, uint32_t slot, const char *name, const DeviceTensor *t) {
    const char *pointer = pointer_text(f->b, t);
    const char *layout = layout_text(f->b, t->dtype, &t->layout);
    set(f, "tensor", slot, name, TEXT(f->b, "%s, &%s", pointer, layout));
}

static uint32_t set_list(Filler *f, uint32_t slot, const char *name, uint32_t count) {
    set(f, "list", slot, name, TEXT(f->b, "args + %u, %u", f->used, count));
    f->used += count;
    return f->used - count;
}

static void fill_operand(Filler *f, uint32_t slot, const char *name, const Value *v) {
    const StubGraph *half = f->b->half;
    NodeId id = node_operand(f->node, v);
    const Node *operand = &half->graph->nodes[id];
    TypeKind kind = operand->type->kind;
    if (half->tensors[id].buffer != NO_INDEX && half->first_item[id] == NO_NODE)
        set_tensor(f, slot, name, &half->tensors[id]);
    else if (type_is_scalar(operand->type))
        set(f,
            kind == TYPE_INT    ? "int"
            : kind == TYPE_BOOL ? "bool"
                                : "float",
            slot, name, scalar_text(f->b, v));
    else if (kind == TYPE_NONE || (operand->flags & NODE_TOKEN))
        set(f, "none", slot, name, "");
    else if (kind == TYPE_OPAQUE || operand->detail->subgraph)
        set_string(f, slot, name,
                   operand->detail->target ? operand->detail->target : operand->name);
    else
        unsupported(f->b->p, half->graph, id, "its dtype and sizes are not known");
}

static bool holds_integers(const Filler *f, const Value *list) {
    for (uint32_t i = 0; i < list->count; i++) {
        const Value *item = &list->items[i];
        NodeId operand = node_operand(f->node, item);
        if (item->kind != VALUE_INT && item->kind != VALUE_SYMBOLIC &&
            (operand == NO_NODE || f->b->half->graph->nodes[operand].type->kind != TYPE_INT))
            return false;
    }
    return list->count > 0;
}

static void fill_container(Filler *f, uint32_t slot, const char *name, const Value *v) {
    if (value_is_sequence(v) && holds_integers(f, v)) {
        buf_printf(&f->lines, "        const int64_t go_ints_%u[] = {", slot);
        for (uint32_t i = 0; i < v->count; i++) {
            const Value *item = &v->items[i];
            buf_puts(&f->lines, i ? ", " : "");
            buf_puts(&f->lines, item->kind == VALUE_INT
                                    ? scalar_text(f->b, item)
                                    : dim_text(f->b, node_dim(f->b->half->graph, f->node, item)));
        }
        buf_puts(&f->lines, "};\n");
        set(f, "ints", slot, name, TEXT(f->b, "go_ints_%u, %u", slot, v->count));
        return;
    }
    uint32_t first = set_list(f, slot, name, v->count);
    for (uint32_t i = 0; i < v->count; i++) {
        if (v->kind == VALUE_DICT)
            fill_value(f, first + i, value_text(&v->items[2 * i]), &v->items[2 * i + 1]);
        else
            fill_value(f, first + i, NULL, &v->items[i]);
    }
}

static void fill_value(Filler *f, uint32_t slot, const char *name, const Value *v) {
    switch (v ? (ValueKind)v->kind : VALUE_NONE) {
    case VALUE_NONE:
    case VALUE_NODE:
        set(f, "none", slot, name, "");
        break;
    case VALUE_BOOL:
        set(f, "bool", slot, name, scalar_text(f->b, v));
        break;
    case VALUE_INT:
    case VALUE_SYMBOLIC:
        set(f, "int", slot, name, scalar_text(f->b, v));
        break;
    case VALUE_FLOAT:
        set(f, "float", slot, name, scalar_text(f->b, v));
        break;
    case VALUE_OPERAND:
        fill_operand(f, slot, name, v);
        break;
    case VALUE_DTYPE:
        set(f, "dtype", slot, name,
            TEXT(f->b, "\"%s\", %d, %d", v->dtype->name, dlpack_code(v->dtype), v->dtype->bytes));
        break;
    case VALUE_STRING:
    case VALUE_DEVICE:
    case VALUE_ENUM:
    case VALUE_OPAQUE:
        set_string(f, slot, name, v->text);
        break;
    case VALUE_OP:
        set_string(f, slot, name, v->op->name);
        break;
    case VALUE_ELLIPSIS:
        set_string(f, slot, name, "...");
        break;
    case VALUE_LIST:
    case VALUE_TUPLE:
    case VALUE_SLICE:
    case VALUE_COMPLEX:
    case VALUE_DICT:
        fill_container(f, slot, name, v);
        break;
    }
}

// The schema's parameters in order, then whatever else the call holds.
static ArgumentVec list_arguments(Arena *arena, const Node *node) {
    const Op *wrapped = node->op->code == OP_WITH_EFFECTS ? node_wrapped_op(node) : NULL;
    const Op *op = wrapped ? wrapped : node->op;
    const Value *args = &node->call->args, *kwargs = &node->call->kwargs;
    uint32_t next = wrapped ? 2 : 0;
    ArgumentVec list = {0};
    for (uint32_t i = 0; i < op->n_params; i++) {
        const Param *param = &op->params[i];
        const Value *v = !param->keyword_only && next < args->count ? &args->items[next++]
                                                                    : dict_get(kwargs, param->name);
        VEC_PUSH(arena, list,
                 (Argument){param->name, v || !param->has_default ? v : &param->default_value});
    }
    for (; next < args->count; next++)
        VEC_PUSH(arena, list, (Argument){NULL, &args->items[next]});
    for (uint32_t i = 0; i < kwargs->count; i++) {
        Str name = value_text(&kwargs->items[2 * i]);
        if (name && op_param_index(op, name) < 0)
            VEC_PUSH(arena, list, (Argument){name, &kwargs->items[2 * i + 1]});
    }
    if (node->detail->kernel)
        VEC_PUSH(arena, list, (Argument){"constants", &node->detail->kernel->constants});
    return list;
}

// The position of a getitem's result, `skipped` leading ones aside. Keyed ones go in order of use.
static int64_t position(const Graph *g, NodeId item, uint32_t order, uint32_t skipped) {
    return item_index(g, item) < 0 ? order : item_index(g, item) - skipped;
}

static uint32_t count_items(const StubGraph *half, NodeId tuple, uint32_t skipped) {
    const Node *node = &half->graph->nodes[tuple];
    int64_t count = (int64_t)node->type->count - skipped;
    if (node->op->n_results > 1 && node->op->n_results > count)
        count = node->op->n_results;
    uint32_t order = 0;
    for (NodeId item = half->first_item[tuple]; item != NO_NODE; item = half->next_item[item]) {
        int64_t at = position(half->graph, item, order++, skipped);
        count = at < count ? count : at + 1;
    }
    return count < 0 ? 0 : (uint32_t)count;
}

static void fill_items(Filler *f, uint32_t first, uint32_t count, NodeId tuple, uint32_t skipped);

static void fill_result(Filler *f, uint32_t slot, const char *name, NodeId id) {
    const StubGraph *half = f->b->half;
    if (half->first_item[id] != NO_NODE) {
        uint32_t count = count_items(half, id, 0);
        fill_items(f, set_list(f, slot, name, count), count, id, 0);
    } else if (half->tensors[id].buffer != NO_INDEX) {
        set_tensor(f, slot, name, &half->tensors[id]);
    }
}

static void fill_items(Filler *f, uint32_t first, uint32_t count, NodeId tuple, uint32_t skipped) {
    const StubGraph *half = f->b->half;
    uint32_t order = 0;
    if (count)
        buf_printf(&f->lines, "        memset(args + %u, 0, %u * sizeof *args);\n", first, count);
    for (NodeId item = half->first_item[tuple]; item != NO_NODE; item = half->next_item[item]) {
        int64_t at = position(half->graph, item, order++, skipped);
        Str key = value_text(value_at(&half->graph->nodes[item].call->args, 1));
        if (at >= 0)
            fill_result(f, first + (uint32_t)at, key, item);
    }
}

// The start of the call, up to the op's name.
static const char *callee_text(StubFunction *b, const StubStep *step) {
    const StubProgram *p = b->p;
    if (step->kind == STEP_CALLBACK) {
        const Callback *callback = &p->callbacks.items[step->index];
        return TEXT(b, "go_call(ctx, ctx->callbacks.%s, %s", callback->member,
                    c_string(p->arena, callback->op));
    }
    return TEXT(b, "go_call_library(ctx, %s_%s_call, %s, %s, \"%s\"", p->prefix,
                stub_libraries[step->index].name, buffer_text(b, step->scratch),
                dim_text(b, p->buffers.items[step->scratch].bytes),
                b->half->graph->nodes[step->node].op->name);
}

void print_callback(StubFunction *b, const StubStep *step) {
    const StubGraph *half = b->half;
    Arena *arena = b->p->arena;
    const Node *node = &half->graph->nodes[step->node];
    ArgumentVec args = list_arguments(arena, node);
    uint32_t skipped = node->op->code == OP_WITH_EFFECTS; // the token
    bool single =
        half->tensors[step->node].buffer != NO_INDEX && half->first_item[step->node] == NO_NODE;
    uint32_t n_results = single ? 1 : count_items(half, step->node, skipped);
    Filler f = {b, node, {.arena = arena}, args.count + n_results};
    for (uint32_t i = 0; i < args.count; i++)
        fill_value(&f, i, args.items[i].name, args.items[i].value);
    if (single)
        fill_result(&f, args.count, NULL, step->node);
    else
        fill_items(&f, args.count, n_results, step->node, skipped);
    const char *callee = callee_text(b, step);
    buf_printf(&b->out, "    {\n%s        GO_TRY(%s, %s, args, %u, %u, stream));\n    }\n",
               buf_text(&f.lines), callee, c_string(arena, node->name), args.count, n_results);
    b->n_args = f.used >= b->n_args ? f.used + 1 : b->n_args;
}

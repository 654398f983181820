#include "read/names.h"

static const Op *op_joined(Context *ctx, const char *head, Line tail) {
    Arena *arena = arena_new(ctx->arena);
    const Op *op =
        op_get(ctx, arena_printf(arena, "%s%.*s", head, (int)line_length(tail), tail.text));
    arena_free(arena);
    return op;
}

const Op *op_from_name(Context *ctx, Line name) {
    if (line_starts(name, "torch.ops.") || line_starts(name, "torch._ops.")) {
        name = line_after(name, "ops.");
        // Before PyTorch 2.2 these were traced without their overload.
        if (line_is(name, "aten.sym_size") || line_is(name, "aten.sym_stride"))
            return op_get(ctx, name.end[-2] == 'z' ? "aten.sym_size.int" : "aten.sym_stride.int");
        return op_get_n(ctx, name.text, line_length(name));
    }
    if (line_starts(name, "torch._higher_order_ops.")) {
        const char *last = (const char *)memrchr(name.text, '.', line_length(name)) + 1;
        return op_joined(ctx, "higher_order.", (Line){last, name.end});
    }
    // Generated code reaches a module's function through a global with the dot replaced.
    static const char *const modules[][2] = {
        {"operator.", "operator."},  {"_operator.", "operator."}, {"operator_", "operator."},
        {"_operator_", "operator."}, {"math_", "py.math."},       {"builtins.", "py."},
    };
    for (size_t i = 0; i < COUNT_OF(modules); i++)
        if (line_starts(name, modules[i][0]))
            return op_joined(ctx, modules[i][1], line_after(name, modules[i][0]));
    return op_joined(ctx, "py.", name);
}

const Op *op_spelled(Context *ctx, const char *name) {
    return op_from_name(ctx, (Line){name, name + strlen(name)});
}

const Type *subgraph_type(Context *ctx) {
    return type_intern(ctx, &(Type){.kind = TYPE_OPAQUE, .label = intern(ctx, "GraphModule")});
}

bool is_dotted_name(const char *text, size_t length) {
    for (size_t i = 0; i < length; i++)
        if (!char_is_name(text[i]) && (!i || (text[i] != '.' && text[i] != ':')))
            return false;
    return length > 0;
}

bool unsigned_from_text(Context *ctx, const char *text, size_t length, Value *value) {
    uint64_t number = 0;
    for (size_t i = 0; i < length; i++)
        if (!char_is_digit(text[i]) || __builtin_mul_overflow(number, 10, &number) ||
            __builtin_add_overflow(number, text[i] - '0', &number))
            return false;
    if (number <= INT64_MAX || *text == '0')
        return false;
    *value = (Value){.kind = VALUE_OPAQUE, .text = intern_n(ctx, text, length)};
    return true;
}

#include "ir/type.h"

#include "support/arith.h"
#include "support/hash.h"

static bool same_array(const void *a, const void *b, size_t bytes) {
    return bytes == 0 || (a && b ? memcmp(a, b, bytes) == 0 : a == b);
}

static bool same_type(const void *member, const void *key) {
    const Type *a = member, *b = key;
    return a->kind == b->kind && a->dtype == b->dtype && a->rank == b->rank &&
           a->offset == b->offset && a->device == b->device && a->special == b->special &&
           a->value == b->value && a->count == b->count && a->label == b->label &&
           a->extra == b->extra && same_array(a->sizes, b->sizes, a->rank * sizeof(Dim)) &&
           same_array(a->strides, b->strides, a->rank * sizeof(Dim)) &&
           same_array(a->items, b->items, a->count * sizeof(Type *)) &&
           same_array(a->keys, b->keys, a->count * sizeof(Str));
}

static uint64_t hash_type(const Type *type) {
    uint64_t hash = hash_pointer(type->kind, type->dtype);
    hash = hash_mix(hash_mix(hash, (uint64_t)type->offset), (uint64_t)type->value);
    hash = hash_pointer(hash_pointer(hash, type->device), type->special);
    hash = hash_pointer(hash_pointer(hash, type->label), type->extra);
    for (uint32_t i = 0; i < type->rank; i++)
        hash = hash_mix(hash_mix(hash, (uint64_t)type->sizes[i]),
                        type->strides ? (uint64_t)type->strides[i] : 0);
    for (uint32_t i = 0; i < type->count; i++)
        hash = hash_pointer(hash_pointer(hash, type->items[i]), type->keys ? type->keys[i] : NULL);
    return hash;
}

const Type *type_intern(Context *ctx, const Type *type) {
    uint64_t hash = hash_type(type);
    const Type *found = set_find(&ctx->types, hash, same_type, type);
    if (found)
        return found;
    Arena *arena = ctx->arena;
    Type *made = NEW_COPY(arena, Type, type, 1);
    made->index = ctx->types.count;
    made->measured = NULL;
    made->sizes = NEW_COPY(arena, Dim, type->sizes, type->rank);
    if (type->strides || (type_is_tensor(type) && type->rank == 0))
        made->strides = NEW_COPY(arena, Dim, type->strides, type->rank);
    made->items = NEW_COPY(arena, const Type *, type->items, type->count);
    if (type->keys)
        made->keys = NEW_COPY(arena, Str, type->keys, type->count);
    set_add(arena, &ctx->types, hash, made);
    return made;
}

const Type *type_of_kind(Context *ctx, TypeKind kind) {
    return type_intern(ctx, &(Type){.kind = kind});
}

const Type *type_scalar(Context *ctx, TypeKind kind, Dim value) {
    return type_intern(ctx, &(Type){.kind = kind, .value = value});
}

const Type *type_tensor(Context *ctx, const Dtype *dtype, uint32_t rank, const Dim *sizes,
                        const Dim *strides, Dim offset, Str device) {
    return type_intern(ctx, &(Type){.kind = TYPE_TENSOR,
                                    .dtype = dtype,
                                    .rank = rank,
                                    .sizes = sizes,
                                    .strides = strides,
                                    .offset = offset,
                                    .device = device});
}

void contiguous_strides(Context *ctx, uint32_t rank, const Dim *sizes, Dim *strides) {
    Dim stride = 1;
    for (uint32_t i = rank; i-- > 0;) {
        strides[i] = stride;
        stride = sizes[i] == 0 ? stride : dim_mul(ctx, stride, sizes[i]);
    }
}

Dim strided_span(Context *ctx, uint32_t rank, const Dim *sizes, const Dim *strides) {
    Dim span = 1;
    for (uint32_t i = 0; i < rank; i++) {
        if (sizes[i] == 0)
            return 0;
        span = dim_add(ctx, span, dim_mul(ctx, dim_sub(ctx, sizes[i], 1), strides[i]));
    }
    return span;
}

Dim type_numel(Context *ctx, const Type *type) {
    Dim count = type_is_tensor(type) ? 1 : DIM_UNKNOWN;
    for (uint32_t i = 0; i < type->rank; i++)
        count = dim_mul(ctx, count, type->sizes[i]);
    return count;
}

Dim type_nbytes(Context *ctx, const Type *type) {
    return type_is_tensor(type) ? dim_mul(ctx, type_numel(ctx, type), type->dtype->bytes)
                                : DIM_UNKNOWN;
}

static Dim measure_span(Context *ctx, const Type *type) {
    if (!type_is_tensor(type) || !type->strides)
        return type_nbytes(ctx, type);
    Dim span = strided_span(ctx, type->rank, type->sizes, type->strides);
    return span == DIM_UNKNOWN ? type_nbytes(ctx, type) : dim_mul(ctx, span, type->dtype->bytes);
}

Dim type_span_bytes(Context *ctx, const Type *type) {
    if (type->measured != type) {
        ((Type *)type)->span_bytes = measure_span(ctx, type);
        ((Type *)type)->measured = type;
    }
    return type->span_bytes;
}

int64_t type_bytes_hint(const Context *ctx, const Type *type) {
    int64_t bytes = type_is_tensor(type) ? type->dtype->bytes : 0;
    for (uint32_t i = 0; i < type->rank; i++)
        bytes = sat_mul(bytes, max_i64(0, dim_hint(ctx, type->sizes[i])));
    for (uint32_t i = 0; i < type->count; i++)
        bytes = sat_add(bytes, type_bytes_hint(ctx, type->items[i]));
    return bytes;
}

bool type_same_sizes(const Type *a, const Type *b) {
    if (!type_is_tensor(a) || !type_is_tensor(b) || a->rank != b->rank)
        return false;
    for (uint32_t i = 0; i < a->rank; i++)
        if (!dim_same(a->sizes[i], b->sizes[i]))
            return false;
    return true;
}

bool type_same_layout(const Type *a, const Type *b) {
    if (!type_same_sizes(a, b) || a->dtype != b->dtype || a->device != b->device ||
        a->special != b->special || !a->strides || !b->strides)
        return false;
    for (uint32_t i = 0; i < a->rank; i++)
        if (a->sizes[i] != 1 && !dim_same(a->strides[i], b->strides[i]))
            return false;
    return true;
}

void type_collect_symbols(const Context *ctx, const Type *type, Arena *arena, SymbolVec *out) {
    for (uint32_t i = 0; i < type->rank; i++)
        dim_collect_symbols(ctx, type->sizes[i], arena, out);
    for (uint32_t i = 0; type->strides && i < type->rank; i++)
        dim_collect_symbols(ctx, type->strides[i], arena, out);
    dim_collect_symbols(ctx, type->offset, arena, out);
    dim_collect_symbols(ctx, type->value, arena, out);
    for (uint32_t i = 0; i < type->count; i++)
        type_collect_symbols(ctx, type->items[i], arena, out);
}

static void print_dims(Buf *out, const Context *ctx, const Dim *dims, uint32_t count) {
    buf_putc(out, '[');
    for (uint32_t i = 0; i < count; i++) {
        if (i)
            buf_puts(out, ", ");
        dim_print(out, ctx, dims[i]);
    }
    buf_putc(out, ']');
}

static void print(Buf *out, const Context *ctx, const Type *type, bool brief) {
    switch (type->kind) {
    case TYPE_TENSOR:
        buf_puts(out, type->dtype->short_name);
        print_dims(out, ctx, type->sizes, type->rank);
        if (type->strides && !brief)
            print_dims(out, ctx, type->strides, type->rank);
        if (type->device && !brief)
            buf_puts(out, type->device);
        break;
    case TYPE_INT:
    case TYPE_FLOAT:
    case TYPE_BOOL:
        buf_puts(out, "Sym(");
        dim_print(out, ctx, type->value);
        buf_putc(out, ')');
        break;
    case TYPE_TUPLE:
        buf_putc(out, '(');
        for (uint32_t i = 0; i < type->count; i++) {
            buf_puts(out, i ? ", " : "");
            print(out, ctx, type->items[i], brief);
        }
        buf_putc(out, ')');
        break;
    case TYPE_OPAQUE:
        buf_puts(out, type->label ? type->label : "object");
        break;
    case TYPE_NONE:
    case TYPE_UNKNOWN:
        buf_puts(out, type->kind == TYPE_NONE ? "None" : "?");
        break;
    }
}

void type_print(Buf *out, const Context *ctx, const Type *type) {
    print(out, ctx, type, false);
}

const char *type_brief(Arena *arena, const Context *ctx, const Type *type) {
    Buf out = {.arena = arena};
    print(&out, ctx, type, true);
    return buf_text(&out);
}

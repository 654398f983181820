#include "ir/type.h"

static const Dtype dtypes[] = {
    {"float32", "f32", 4, DTYPE_FLOAT},
    {"bfloat16", "bf16", 2, DTYPE_FLOAT},
    {"float16", "f16", 2, DTYPE_FLOAT},
    {"int64", "i64", 8, DTYPE_INT},
    {"bool", "b8", 1, DTYPE_BOOL},
    {"float64", "f64", 8, DTYPE_FLOAT},
    {"int32", "i32", 4, DTYPE_INT},
    {"int16", "i16", 2, DTYPE_INT},
    {"int8", "i8", 1, DTYPE_INT},
    {"uint8", "u8", 1, DTYPE_UINT},
    {"uint16", "u16", 2, DTYPE_UINT},
    {"uint32", "u32", 4, DTYPE_UINT},
    {"uint64", "u64", 8, DTYPE_UINT},
    {"complex32", "c32", 4, DTYPE_COMPLEX},
    {"bcomplex32", "bc32", 4, DTYPE_COMPLEX},
    {"complex64", "c64", 8, DTYPE_COMPLEX},
    {"complex128", "c128", 16, DTYPE_COMPLEX},
    {"float8_e4m3fn", "f8e4m3fn", 1, DTYPE_FLOAT},
    {"float8_e5m2", "f8e5m2", 1, DTYPE_FLOAT},
    {"float8_e4m3fnuz", "f8e4m3fnuz", 1, DTYPE_FLOAT},
    {"float8_e5m2fnuz", "f8e5m2fnuz", 1, DTYPE_FLOAT},
    {"float8_e8m0fnu", "f8e8m0fnu", 1, DTYPE_FLOAT},
    {"float4_e2m1fn_x2", "f4e2m1fnx2", 1, DTYPE_FLOAT},
    {"bits16", "b16", 2, DTYPE_OTHER},
    {"bits8", "b8x1", 1, DTYPE_OTHER},
    {"bits1x8", "b1x8", 1, DTYPE_OTHER},
    {"bits2x4", "b2x4", 1, DTYPE_OTHER},
    {"bits4x2", "b4x2", 1, DTYPE_OTHER},
    {"qint8", "qi8", 1, DTYPE_OTHER},
    {"quint8", "qu8", 1, DTYPE_OTHER},
    {"qint32", "qi32", 4, DTYPE_OTHER},
    {"quint4x2", "qu4x2", 1, DTYPE_OTHER},
    {"quint2x4", "qu2x4", 1, DTYPE_OTHER},
// Narrow integers take a byte each.
#define NARROW(bits)                                                                               \
    {"int" #bits, "i" #bits, 1, DTYPE_OTHER}, {                                                    \
        "uint" #bits, "u" #bits, 1, DTYPE_OTHER                                                    \
    }
    NARROW(1),
    NARROW(2),
    NARROW(3),
    NARROW(4),
    NARROW(5),
    NARROW(6),
    NARROW(7),
};

static const char *const aliases[][2] = {
    {"float", "float32"},   {"double", "float64"},   {"half", "float16"},
    {"long", "int64"},      {"int", "int32"},        {"short", "int16"},
    {"chalf", "complex32"}, {"cfloat", "complex64"}, {"cdouble", "complex128"},
};

static bool spells(const char *word, const char *text, size_t length) {
    return strlen(word) == length && memcmp(word, text, length) == 0;
}

const Dtype *dtype_find(const char *name, size_t length) {
    for (size_t i = 0; i < COUNT_OF(dtypes); i++)
        if (spells(dtypes[i].short_name, name, length) || spells(dtypes[i].name, name, length))
            return &dtypes[i];
    for (size_t i = 0; i < COUNT_OF(aliases); i++)
        if (spells(aliases[i][0], name, length))
            return dtype_named(aliases[i][1]);
    return NULL;
}

const Dtype *dtype_named(const char *name) {
    return dtype_find(name, strlen(name));
}

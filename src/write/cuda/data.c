// Values as the bytes that the device holds.
#include "write/cuda/program.h"

#include <math.h>

bool base64_decode(Arena *arena, Str text, const char **bytes, size_t *size) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    if (!text)
        return false;
    char *out = NEW_RAW(arena, char, str_length(text) / 4 * 3 + 3);
    uint32_t bits = 0, count = 0;
    *bytes = out;
    *size = 0;
    for (; *text && *text != '='; text++) {
        const char *digit = strchr(digits, *text);
        if (!digit)
            return false;
        bits = (bits & 0xffff) << 6 | (uint32_t)(digit - digits);
        if ((count += 6) >= 8)
            out[(*size)++] = (char)(bits >> (count -= 8));
    }
    return !text[strspn(text, "=")];
}

bool constant_bytes(Arena *arena, Context *ctx, const Node *attr, const DeviceTensor *t,
                    StubConstant *out) {
    const Layout *layout = &t->layout;
    const char *data;
    size_t size, width = layout->width;
    if (!base64_decode(arena, attr->detail->data, &data, &size) ||
        type_nbytes(ctx, attr->type) != (Dim)size)
        return false;
    for (uint32_t d = 0; d < layout->rank; d++)
        if (!dim_is_constant(layout->sizes[d]) || layout->strides[d] < 0)
            return false;
    Dim span = size ? layout_span(ctx, layout) : 0;
    if (span < 0 || span > 16 * (Dim)size + 4096) // mostly gaps
        return false;
    char *placed = NEW(arena, char, (size_t)span *width + 1);
    for (size_t element = 0; element < size / width; element++) {
        size_t at = 0, rest = element;
        for (uint32_t d = layout->rank; d--; rest /= (size_t)layout->sizes[d])
            at += rest % (size_t)layout->sizes[d] * (size_t)layout->strides[d];
        memcpy(placed + at * width, data + element * width, width);
    }
    out->bytes = placed;
    out->size = (size_t)span * width;
    return true;
}

// A 16-bit float with that many bits of fraction, rounded to the nearest and then to even.
static uint64_t narrow_float(float value, int fraction) {
    int bias = (1 << (14 - fraction)) - 1, exponent = 1 - bias;
    uint64_t sign = signbit(value) ? 0x8000 : 0, infinity = 0x7fffU >> fraction << fraction;
    if (!isfinite(value))
        return isnan(value) ? infinity | 1U << (fraction - 1) : sign | infinity;
    if (value != 0 && ilogbf(value) > exponent)
        exponent = ilogbf(value);
    uint64_t bits = (uint64_t)nearbyint(ldexp(fabsf(value), fraction - exponent)) +
                    ((uint64_t)(exponent + bias - 1) << fraction);
    return sign | (bits < infinity ? bits : infinity);
}

bool element_bits(const Dtype *dtype, const Value *number, uint64_t *bits) {
    bool is_float = number->kind == VALUE_FLOAT;
    if (!is_float && number->kind != VALUE_INT && number->kind != VALUE_BOOL)
        return false;
    double wide = is_float ? number->number : (double)number->integer;
    float single = (float)wide;
    uint32_t word;
    *bits = 0;
    if (dtype->kind == DTYPE_BOOL) {
        *bits = wide != 0;
    } else if (dtype->kind == DTYPE_INT || dtype->kind == DTYPE_UINT) {
        if (is_float && !(fabs(wide) < 0x1p63))
            return false;
        *bits = (uint64_t)(is_float ? (int64_t)wide : number->integer);
        *bits &= UINT64_MAX >> (64 - 8 * dtype->bytes);
    } else if (text_is(dtype->name, "float64")) {
        memcpy(bits, &wide, sizeof wide);
    } else if (text_is(dtype->name, "float32")) {
        memcpy(&word, &single, sizeof word);
        *bits = word;
    } else if (text_is(dtype->name, "float16") || text_is(dtype->name, "bfloat16")) {
        *bits = narrow_float(single, dtype->name[0] == 'b' ? 7 : 10);
    } else {
        return wide == 0 && !signbit(wide) && !text_is(dtype->name, "float8_e8m0fnu");
    }
    return true;
}

// The numbers that tensors are filled with or multiplied by.
#include "check/equiv/algebra.h"

#include <math.h>

const double *scale_of(Memory *mem, double number, bool snap) {
    enum { IGNORED_BITS = 52 - 22 }; // a few roundings of a float32
    uint64_t bits;
    memcpy(&bits, &number, sizeof bits);
    uint64_t bucket = bits >> IGNORED_BITS;
    if (number == 1 || (snap && fabs(number - 1) < 0x1p-22))
        return NULL;
    const double *known = memo_get(&mem->scales, bits);
    for (uint64_t near = bucket - 1; snap && !known && near != bucket + 2; near++)
        known = memo_get(&mem->scales, hash_pair(SALT_SCALE, near));
    if (known)
        return known;
    known = memo_put(mem->arena, &mem->scales, bits, NEW_COPY(mem->arena, double, &number, 1));
    return snap ? memo_put(mem->arena, &mem->scales, hash_pair(SALT_SCALE, bucket), known) : known;
}

static double rounded(double number, const Dtype *dtype) {
    if (dtype->kind != DTYPE_FLOAT)
        return dtype->kind == DTYPE_BOOL ? number != 0 : trunc(number) + 0.0;
    if (dtype->bytes != 2 || !isfinite(number))
        return dtype->bytes == 4 ? (float)number : number;
    bool half = text_is(dtype->name, "float16");
    int exponent, digits = half ? 11 : 8;
    double fraction = frexp(number, &exponent);
    number = ldexp(nearbyint(ldexp(fraction, digits)), exponent - digits);
    return fabs(number) > (half ? 65504 : 0x1.FEp127) ? number * INFINITY : number;
}

Elements elements_uniform(Memory *mem, double number, const TensorMeta *meta) {
    return (Elements){mem->ones, meta->row_major,
                      scale_of(mem, rounded(number, meta->dtype), false)};
}

bool fold_numbers(const Op *op, const double *operands, uint32_t count, double *result) {
    double a = operands[0], b = operands[count - 1];
    const struct {
        const char *brief;
        uint32_t count;
        double value;
    } table[] = {
        {"eq", 2, a == b},
        {"ne", 2, a != b},
        {"lt", 2, a < b},
        {"le", 2, a <= b},
        {"gt", 2, a > b},
        {"ge", 2, a >= b},
        {"abs", 1, fabs(a)},
        {"sqrt", 1, sqrt(a)},
        {"exp", 1, exp(a)},
        {"log", 1, log(a)},
        {"pow", 2, pow(a, b)},
        {"logical_not", 1, a == 0},
        {"logical_and", 2, a != 0 && b != 0},
        {"logical_or", 2, a != 0 || b != 0},
    };
    for (size_t i = 0; i < COUNT_OF(table); i++)
        if (table[i].count == count && text_is(op->brief, table[i].brief)) {
            *result = table[i].value;
            return true;
        }
    return false;
}

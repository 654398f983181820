#include "support/units.h"

#include "support/str.h"
#include "support/vec.h"

#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <time.h>

// One decimal of the largest unit that fits; none of the first unit.
static Figure format_scaled(double amount, double step, const char *const *units, size_t count) {
    Figure figure;
    double rest = isnan(amount) ? 0 : fabs(amount);
    size_t unit = 0;
    for (; rest >= step - 0.05 && unit + 1 < count; unit++)
        rest /= step;
    uint64_t tenths = (uint64_t)(fmin(rest, 1e9) * 10 + 0.5);
    const char *sign = amount < 0 ? "-" : "";
    if (unit == 0)
        snprintf(figure.text, sizeof figure.text, "%s%u %s", sign, (unsigned)(tenths / 10), *units);
    else
        snprintf(figure.text, sizeof figure.text, "%s%u.%u %s", sign, (unsigned)(tenths / 10),
                 (unsigned)(tenths % 10), units[unit]);
    return figure;
}

Figure format_bytes(int64_t bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    return format_scaled((double)bytes, 1024, units, COUNT_OF(units));
}

Figure format_flops(double flops) {
    static const char *const units[] = {"FLOP",  "kFLOP", "MFLOP", "GFLOP",
                                        "TFLOP", "PFLOP", "EFLOP"};
    return format_scaled(flops, 1000, units, COUNT_OF(units));
}

Figure format_limit(int64_t bytes) {
    int64_t read;
    for (int64_t shown = bytes; shown < INT64_MAX / 2; shown += 1 + shown / 16384)
        if (!parse_size(format_bytes(shown).text, &read) || read >= bytes)
            return format_bytes(shown);
    return format_bytes(bytes);
}

Figure format_count(int64_t count) {
    char digits[24];
    int length = snprintf(digits, sizeof digits, "%" PRId64, count);
    Figure figure = {{0}};
    for (int i = 0, at = 0; i < length; i++) {
        figure.text[at++] = digits[i];
        if (digits[i] != '-' && i + 1 < length && (length - i - 1) % 3 == 0)
            figure.text[at++] = ',';
    }
    return figure;
}

bool parse_int(const char *text, size_t length, int64_t *value) {
    bool negative = length && text[0] == '-';
    size_t i = length && (negative || text[0] == '+');
    if (i == length)
        return false;
    int64_t sum = 0; // negated, so that INT64_MIN fits
    for (; i < length; i++)
        if (!char_is_digit(text[i]) || __builtin_mul_overflow(sum, 10, &sum) ||
            __builtin_sub_overflow(sum, text[i] - '0', &sum))
            return false;
    if (!negative && sum == INT64_MIN)
        return false;
    *value = negative ? sum : -sum;
    return true;
}

bool parse_float(const char *text, size_t length, double *value) {
    char copy[400];
    if (length == 0 || length >= sizeof copy || text[0] <= ' ')
        return false;
    memcpy(copy, text, length);
    copy[length] = '\0';
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return false;
    char *end;
    *value = strtod_l(copy, &end, plain);
    freelocale(plain);
    return end == copy + length;
}

// The bytes in a unit: MiB, Mi and M are binary, MB is decimal. 0 if it is none.
static double unit_bytes(const char *unit) {
    static const char prefixes[] = "kmgtp";
    if (!*unit || strcasecmp(unit, "b") == 0)
        return 1;
    const char *prefix = strchr(prefixes, *unit | 0x20);
    if (!prefix)
        return 0;
    double power = (double)(prefix - prefixes + 1);
    if (strcasecmp(unit + 1, "b") == 0)
        return pow(1000, power);
    bool binary = !unit[1] || strcasecmp(unit + 1, "ib") == 0 || strcasecmp(unit + 1, "i") == 0;
    return binary ? pow(1024, power) : 0;
}

bool parse_size(const char *text, int64_t *bytes) {
    if (char_is_digit(*text) && parse_int(text, strlen(text), bytes))
        return true;
    size_t length = strspn(text, "0123456789.");
    if (length && (text[length] | 0x20) == 'e' && char_is_digit(text[length + 1]))
        length += 1 + strspn(text + length + 1, "0123456789");
    double number, unit = unit_bytes(text + length + strspn(text + length, " "));
    if (unit == 0 || !parse_float(text, length, &number) || number * unit >= 0x1p63)
        return false;
    *bytes = (int64_t)(number * unit);
    return true;
}

double clock_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

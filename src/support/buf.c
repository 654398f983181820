#include "support/buf.h"

#include "support/str.h"
#include "support/units.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

void buf_reserve(Buf *buf, size_t more) {
    if (buf->capacity - buf->size > more)
        return;
    if (more > SIZE_MAX / 4)
        arena_out_of_memory(buf->arena);
    size_t needed = buf->size + more + 1;
    size_t capacity = buf->capacity ? 2 * buf->capacity : 64;
    capacity = capacity < needed ? needed : capacity;
    buf->data = arena_grow(buf->arena, buf->data, buf->capacity, capacity);
    buf->capacity = capacity;
}

const char *buf_text(Buf *buf) {
    buf_reserve(buf, 0);
    buf->data[buf->size] = '\0';
    return buf->data;
}

void buf_vprintf(Buf *buf, const char *format, va_list args) {
    buf_reserve(buf, 32);
    va_list again;
    va_copy(again, args);
    size_t room = buf->capacity - buf->size;
    int length = vsnprintf(buf->data + buf->size, room, format, again);
    va_end(again);
    if (length < 0)
        return;
    if ((size_t)length >= room) {
        buf_reserve(buf, (size_t)length);
        vsnprintf(buf->data + buf->size, (size_t)length + 1, format, args);
    }
    buf->size += (size_t)length;
}

void buf_printf(Buf *buf, const char *format, ...) {
    va_list args;
    va_start(args, format);
    buf_vprintf(buf, format, args);
    va_end(args);
}

void buf_int(Buf *buf, int64_t value) {
    buf_reserve(buf, 21);
    uint64_t rest = value < 0 ? 0 - (uint64_t)value : (uint64_t)value;
    char *start = buf->data + buf->size, *end = start + 1 + (value < 0);
    *start = '-';
    for (uint64_t power = 10; power <= rest; power *= 10) // rest is below 10^19, which fits
        end++;
    buf->size = (size_t)(end - buf->data);
    do
        *--end = (char)('0' + rest % 10);
    while (rest /= 10);
}

// The fewest decimal digits that read back as `value`, and the power of ten of the first.
static int shortest_digits(double value, char digits[24], int *exponent) {
    int count = 0;
    for (int precision = isnormal(value) ? 14 : 0; precision <= 16; precision++) {
        char text[48];
        snprintf(text, sizeof text, "%.*e", precision, value);
        const char *c = text;
        for (count = 0; *c != 'e'; c++) // the decimal point is the locale's
            if (char_is_digit(*c))
                digits[count++] = *c;
        *exponent = (int)strtol(c + 1, NULL, 10);
        int length = snprintf(text, sizeof text, "%.*se%d", count, digits, *exponent - count + 1);
        double back;
        if (parse_float(text, (size_t)length, &back) && back == value)
            break;
    }
    while (count > 1 && digits[count - 1] == '0')
        count--;
    return count;
}

void buf_float(Buf *buf, double value) {
    if (signbit(value))
        buf_putc(buf, '-');
    if (!isfinite(value)) {
        buf_puts(buf, isnan(value) ? "nan" : "inf");
        return;
    }
    char digits[24];
    int exponent = 0;
    int count = shortest_digits(fabs(value), digits, &exponent);
    if (exponent < -4 || exponent >= 16) {
        buf_printf(buf, "%c%s%.*se%+03d", digits[0], count > 1 ? "." : "", count - 1, digits + 1,
                   exponent);
        return;
    }
    // One character per power of ten, from the first digit or the units to the last or the tenths.
    int last = exponent - count + 1;
    for (int power = exponent > 0 ? exponent : 0; power >= last || power >= -1; power--) {
        buf_putc(buf, power <= exponent && power >= last ? digits[exponent - power] : '0');
        if (power == 0)
            buf_putc(buf, '.');
    }
}

void buf_json_string(Buf *buf, const char *text, size_t length) {
    buf_putc(buf, '"');
    size_t plain = 0;
    for (size_t i = 0; i < length;) {
        unsigned char c = (unsigned char)text[i];
        size_t width =
            c < 0x80 ? c >= 0x20 && c != '"' && c != '\\' : utf8_length(text + i, length - i);
        if (width) {
            i += width;
            continue;
        }
        buf_add(buf, text + plain, i - plain);
        plain = ++i;
        if (c >= 0x80)
            buf_puts(buf, "\xEF\xBF\xBD");
        else if (c >= 0x20)
            buf_printf(buf, "\\%c", c);
        else if (c == '\n' || c == '\t' || c == '\r')
            buf_puts(buf, c == '\n' ? "\\n" : c == '\t' ? "\\t" : "\\r");
        else
            buf_printf(buf, "\\u%04x", c);
    }
    if (length > plain)
        buf_add(buf, text + plain, length - plain);
    buf_putc(buf, '"');
}

void buf_printable(Buf *buf, const char *text) {
    for (size_t i = 0, size = strlen(text); i < size;) {
        unsigned char c = (unsigned char)text[i];
        size_t width = utf8_length(text + i, size - i);
        bool control = (c < 0x20 && c != '\n' && c != '\t') || c == 0x7F ||
                       (c == 0xC2 && (unsigned char)text[i + 1] < 0xA0);
        if (width && !control)
            buf_add(buf, text + i, width);
        else
            buf_printf(buf, "\\x%02x", c);
        i += width && !control ? width : 1;
    }
}

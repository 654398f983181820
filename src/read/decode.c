#include "read/decode.h"

#include "read/bounds.h"
#include "support/limits.h"
#include "support/str.h"
#include "support/units.h"

#include <iconv.h>
#define ZLIB_CONST
#include <zlib.h>

enum { MOST_WRAPPINGS = 4 };

static bool has_magic(Bytes bytes, const char *magic, size_t length) {
    return bytes.size >= length && memcmp(bytes.data, magic, length) == 0;
}

static bool is_gzip(Bytes bytes) {
    return has_magic(bytes, "\x1f\x8b", 2);
}

bool is_zip(Bytes bytes) {
    return has_magic(bytes, "PK\3\4", 4) || has_magic(bytes, "PK\5\6", 4);
}

static voidpf zlib_allocate(voidpf arena, uInt count, uInt size) {
    return arena_raw(arena, count, size);
}

static void zlib_release(voidpf arena, voidpf memory) {
    (void)arena;
    (void)memory;
}

// The size in the trailer, as far as the compressed size makes it believable.
static size_t expected_size(Bytes bytes, size_t limit) {
    size_t size = 0;
    for (size_t i = 1; i <= 4 && i <= bytes.size; i++)
        size = size << 8 | (unsigned char)bytes.data[bytes.size - i];
    return size / 64 < bytes.size && size <= limit ? size : bytes.size;
}

Status refuse_inflation(Diags *diags, const char *path, size_t limit) {
    return diag_bad_input(diags, (Place){.file = path}, "input-too-large",
                          "it inflates to more than %s%s; if it is a dump, unpack it first",
                          format_bytes((int64_t)limit).text,
                          limit < LIMIT_INFLATED_BYTES ? ", far more than dumps of its size" : "");
}

size_t inflation_limit(size_t size) {
    if (size > LIMIT_INFLATED_BYTES / MOST_INFLATION)
        return LIMIT_INFLATED_BYTES;
    return size * MOST_INFLATION > FREE_INFLATION ? size * MOST_INFLATION : FREE_INFLATION;
}

static Status gunzip(Arena *arena, Diags *diags, const char *path, size_t limit, Bytes *bytes) {
    Place place = {.file = path};
    z_stream z = {.next_in = (const Bytef *)bytes->data,
                  .avail_in = (uInt)bytes->size,
                  .zalloc = zlib_allocate,
                  .zfree = zlib_release,
                  .opaque = arena};
    int result = inflateInit2(&z, MAX_WBITS + 16);
    Buf out = {.arena = arena};
    buf_reserve(&out, expected_size(*bytes, limit) + 64);
    while (result == Z_OK) {
        if (out.capacity - out.size < 2)
            buf_reserve(&out, 1 << 16);
        size_t room = out.capacity - out.size - 1, allowed = limit + 1 - out.size;
        z.next_out = (Bytef *)out.data + out.size;
        z.avail_out = (uInt)(room < allowed ? room : allowed);
        result = inflate(&z, Z_NO_FLUSH);
        out.size = (size_t)((char *)z.next_out - out.data);
        if (out.size > limit)
            return refuse_inflation(diags, path, limit);
        if (result == Z_STREAM_END && is_gzip((Bytes){(const char *)z.next_in, z.avail_in}))
            result = inflateReset(&z);
    }
    if (result == Z_BUF_ERROR)
        return diag_bad_input(diags, place, "cut-short",
                              "the gzip stream is cut short after %s of text",
                              format_bytes((int64_t)out.size).text);
    if (result != Z_STREAM_END)
        return diag_bad_input(diags, place, "bad-archive", "the gzip stream is damaged: %s",
                              z.msg ? z.msg : "zlib cannot read it");
    *bytes = (Bytes){buf_text(&out), out.size};
    return STATUS_OK;
}

// By the byte order mark, or else by where the NULs of an ASCII start fall. NULL for UTF-8.
static const char *wide_encoding(Bytes bytes) {
    const char *b = bytes.data;
    if (bytes.size < 4 || has_magic(bytes, "\0\0\0\0", 4)) // as a rotated log may start
        return NULL;
    if (b[0] && (!b[1] || has_magic(bytes, "\xFF\xFE", 2)))
        return b[2] || b[3] ? "UTF-16LE" : "UTF-32LE";
    return b[0] && !has_magic(bytes, "\xFE\xFF", 2) ? NULL : b[1] ? "UTF-16BE" : "UTF-32BE";
}

void put_utf8(Buf *out, uint32_t c) {
    if (c > 0x10FFFF || (c >= 0xD800 && c < 0xE000))
        c = 0xFFFD;
    int tail = (c >= 0x80) + (c >= 0x800) + (c >= 0x10000);
    static const unsigned char leads[] = {0, 0xC0, 0xE0, 0xF0};
    buf_putc(out, (char)(leads[tail] | c >> (6 * tail)));
    while (tail--)
        buf_putc(out, (char)(0x80 | (c >> (6 * tail) & 0x3F)));
}

// Malformed code units are dropped.
static Bytes transcode(Arena *arena, Bytes bytes, const char *encoding) {
    size_t room = bytes.size / 2 * 3;
    char *text = NEW_RAW(arena, char, room + 1), *end = text, *rest = (char *)bytes.data;
    iconv_t converter = iconv_open("UTF-8//IGNORE", encoding);
    if ((intptr_t)converter == -1)
        return bytes;
    // glibc returns after each stretch of input that had such a unit.
    for (size_t left = SIZE_MAX; bytes.size < left;) {
        left = bytes.size;
        iconv(converter, &rest, &bytes.size, &end, &room);
    }
    iconv_close(converter);
    *end = '\0';
    return (Bytes){text, (size_t)(end - text)};
}

bool mend_utf8(Arena *arena, Bytes *text) {
    static const uint32_t quotes[] = {0x2018, 0x2019, 0x201C, 0x201D}; // the rest is as in Latin-1
    if (utf8_valid_length(text->data, text->size) == text->size)
        return true;
    Buf out = {.arena = arena};
    for (size_t i = 0, strays = 0; i < text->size;) {
        size_t length = utf8_valid_length(text->data + i, text->size - i);
        uint32_t stray = (unsigned char)text->data[i];
        if (!length && ++strays > MOST_STRAY_BYTES)
            return false;
        if (length)
            buf_add(&out, text->data + i, length);
        else
            put_utf8(&out, stray >= 0x91 && stray <= 0x94 ? quotes[stray - 0x91] : stray);
        i += length ? length : 1;
    }
    *text = (Bytes){buf_text(&out), out.size};
    return true;
}

static const char *foreign_format(Bytes bytes) {
    static const struct {
        const char *magic, *advice;
    } formats[] = {
        {"\x28\xb5\x2f\xfd", "compressed with zstd: pipe it in with `zstd -dc`"},
        {"\xfd\x37zXZ", "compressed with xz: pipe it in with `xz -dc`"},
        {"BZh91AY", "compressed with bzip2: pipe it in with `bzip2 -dc`"},
        {"7z\xbc\xaf", "a 7-Zip archive: unpack it first"},
        {"\x89PNG", "a picture: ask for the graph as text"},
        {"\xff\xd8\xff", "a picture: ask for the graph as text"},
        {"%PDF-", "a PDF: ask for the graph as text"},
        {"{\\rtf", "rich text: save it as plain text"},
    };
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (has_magic(bytes, formats[i].magic, strlen(formats[i].magic)))
            return formats[i].advice;
    return NULL;
}

Status decode(Arena *arena, Diags *diags, const char *path, Bytes *bytes) {
    Place place = {.file = path};
    size_t allowance = inflation_limit(bytes->size); // for all layers together
    for (int depth = 0; is_gzip(*bytes) || is_zip(*bytes); depth++) {
        if (depth == MOST_WRAPPINGS)
            return diag_bad_input(diags, place, "bad-archive",
                                  "archives are nested more than %d deep", MOST_WRAPPINGS);
        Status status =
            (is_gzip(*bytes) ? gunzip : zip_extract)(arena, diags, path, allowance, bytes);
        if (status)
            return status;
        allowance -= bytes->size;
    }
    const char *advice = foreign_format(*bytes);
    if (advice)
        return diag_bad_input(diags, place, "unknown-format", "this file is %s", advice);
    if (wide_encoding(*bytes))
        *bytes = transcode(arena, *bytes, wide_encoding(*bytes));
    while (has_magic(*bytes, "\xEF\xBB\xBF", 3))
        *bytes = (Bytes){bytes->data + 3, bytes->size - 3};
    return STATUS_OK;
}

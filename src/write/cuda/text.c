#include "write/cuda/text.h"

#include <math.h>

enum { LONGEST_NAME = 96, LONGEST_COMMENT = 240 };

static bool is_reserved(const CNames *names, const char *name) {
    static const char words[] =
        // C and C++
        " alignas alignof and and_eq asm auto bitand bitor bool break case catch char class "
        "co_await"
        " co_return co_yield compl concept const const_cast consteval constexpr constinit continue"
        " decltype default delete do double dynamic_cast else enum explicit export extern false"
        " float for friend goto if inline int long mutable namespace new noexcept not not_eq "
        "nullptr"
        " operator or or_eq private protected public register reinterpret_cast requires restrict"
        " return short signed sizeof static static_assert static_cast struct switch template this"
        " thread_local throw true try typedef typeid typename typeof typeof_unqual union unsigned"
        " using virtual void volatile wchar_t while xor xor_eq"
        // Macros, and what the stubs call
        " assert complex dim3 errno i386 imaginary linux math_errhandling major minor noreturn"
        " offsetof stderr stdin stdout unix memset ceil floor fabs fmax fmin nearbyint pow sqrt"
        " trunc"
        // The stubs' own variables
        " args at base config ctx grid in none out params ready saved scratch sizes stream unused"
        " workspace workspace_bytes ";
    size_t length = strlen(name);
    if (name[0] < 'a' || name[0] > 'z')
        return length > 1 || name[0] < 'A' || name[0] > 'Z' || name[0] == 'I';
    if (text_starts(name, "go_") || text_starts(name, "graphopt_") || text_starts(name, "cuda") ||
        text_starts(name, "kDL") ||
        (text_starts(name, names->prefix) && name[strlen(names->prefix)] == '_') ||
        (text_ends(name, "_t") && (strstr(name, "int") || text_is(name, "size_t"))))
        return true;
    return text_listed(words, name, length);
}

static const char *identifier(Arena *arena, const char *wanted) {
    char *name = arena_strndup(arena, wanted, strnlen(wanted, LONGEST_NAME));
    for (char *c = name; *c; c++)
        if (!char_is_name(*c))
            *c = '_';
    return *name ? name : "x";
}

static const char *unique(CNames *names, const char *stem) {
    Str first = intern(names->ctx, stem), name = first;
    uint32_t number = map_get(&names->taken, MAP_KEY(first));
    if (number != MAP_NONE) {
        do
            name = intern(names->ctx, arena_printf(names->arena, "%s_%u", stem, ++number));
        while (map_get(&names->taken, MAP_KEY(name)) != MAP_NONE);
        map_put(names->arena, &names->taken, MAP_KEY(first), number);
    }
    map_put(names->arena, &names->taken, MAP_KEY(name), 1);
    return name;
}

const char *c_name(CNames *names, const char *wanted) {
    const char *name = identifier(names->arena, wanted);
    // A number may be added, so go_1 must not come of "go".
    bool reserved = is_reserved(names, name) || text_is(name, "go");
    return unique(names, reserved ? arena_printf(names->arena, "v_%s", name) : name);
}

const char *c_suffix(CNames *names, const char *wanted) {
    return unique(names, identifier(names->arena, wanted));
}

const char *c_string(Arena *arena, const char *text) {
    if (!text)
        return "NULL";
    Buf out = {.arena = arena};
    buf_putc(&out, '"');
    for (const char *c = text; *c; c++) {
        if (*c == '"' || *c == '\\' || *c == '?')
            buf_putc(&out, '\\');
        if (*c == '\n')
            buf_puts(&out, "\\n");
        else if (*c < ' ' || *c > '~')
            buf_printf(&out, "\\%03o", (unsigned char)*c);
        else
            buf_putc(&out, *c);
    }
    buf_putc(&out, '"');
    return buf_text(&out);
}

const char *c_comment(Arena *arena, const char *text) {
    Buf out = {.arena = arena};
    char last = ' ';
    for (; *text && out.size < LONGEST_COMMENT; text++) {
        char c = (char)(*text < ' ' || *text > '~' ? ' ' : *text);
        if ((last == '*' && c == '/') || (last == '/' && c == '*') || (last == '?' && c == '?'))
            buf_putc(&out, ' ');
        buf_putc(&out, last = c);
    }
    buf_puts(&out, *text ? "..." : "");
    return buf_text(&out);
}

const char *c_integer(Arena *arena, int64_t value) {
    if (value == INT64_MIN || value == INT64_MAX)
        return value < 0 ? "INT64_MIN" : "INT64_MAX";
    return arena_printf(arena, "%lld", (long long)value);
}

const char *c_double(Arena *arena, double value) {
    if (!isfinite(value))
        return isnan(value) ? "NAN" : value < 0 ? "-INFINITY" : "INFINITY";
    Buf out = {.arena = arena};
    buf_float(&out, value);
    return buf_text(&out);
}

void c_blob(Buf *out, const char *name, const char *bytes, size_t size) {
    buf_printf(out, "static const uint64_t %s[] = {", name);
    for (size_t at = 0; at <= size; at += 8) {
        uint64_t word = 0;
        for (size_t i = 0; i < 8 && at + i < size; i++)
            word |= (uint64_t)(unsigned char)bytes[at + i] << 8 * i;
        buf_printf(out, "%s%#llx,", at % 40 ? "" : "\n    ", (unsigned long long)word);
    }
    buf_puts(out, "\n};\n");
}

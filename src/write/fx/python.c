#include "write/fx/python.h"

#include "support/limits.h"
#include "support/str.h"

bool python_is_identifier(const char *text, size_t length) {
    static const char keywords[] =
        "False None True and as assert async await break class continue def del elif else except "
        "finally for from global if import in is lambda nonlocal not or pass raise return try "
        "while with yield ";
    for (size_t i = 0; i < length; i++)
        if (!char_is_name(text[i]))
            return false;
    return length && !char_is_digit(*text) && !text_listed(keywords, text, length);
}

// The length of the printable UTF-8 character at `text`; 0 for a control or a malformed one.
static size_t printable_length(const char *text, size_t left) {
    const unsigned char *p = (const unsigned char *)text;
    size_t length = utf8_length(text, left);
    return p[0] < ' ' || p[0] == 0x7F || (length == 2 && p[0] == 0xC2 && p[1] < 0xA0) ? 0 : length;
}

void python_string(Buf *out, const char *text, size_t length, char quote) {
    buf_putc(out, quote);
    for (size_t i = 0; i < length;) {
        size_t n = printable_length(text + i, length - i);
        if (text[i] == quote || text[i] == '\\')
            buf_putc(out, '\\');
        if (n)
            buf_add(out, text + i, n);
        else if (text[i] == '\n')
            buf_puts(out, "\\n");
        else
            buf_printf(out, "\\x%02x", (unsigned char)text[i]);
        i += n ? n : 1;
    }
    buf_putc(out, quote);
}

void python_comment(Buf *out, const char *text) {
    size_t length = strlen(text), clean = 0;
    for (size_t i = 0; i < length;) {
        size_t n = printable_length(text + i, length - i);
        if (!n) {
            buf_add(out, text + clean, i - clean);
            buf_putc(out, ' ');
            clean = i + 1;
        }
        i += n ? n : 1;
    }
    buf_add(out, text + clean, length - clean);
}

void python_attributes(Buf *out, size_t base, const char *path) {
    static const char opening[] = "getattr(";
    const size_t width = sizeof opening - 1;
    size_t calls = 0;
    for (const char *part = path;; part++) {
        size_t length = strcspn(part, ".");
        if (python_is_identifier(part, length)) {
            buf_putc(out, '.');
            buf_add(out, part, length);
        } else {
            buf_puts(out, ", ");
            python_string(out, part, length, '"');
            buf_putc(out, ')');
            calls++;
        }
        part += length;
        if (!*part)
            break;
    }
    if (!calls)
        return;
    size_t written = out->size - base;
    for (size_t i = 0; i < calls; i++)
        buf_add(out, opening, width);
    memmove(out->data + base + calls * width, out->data + base, written);
    for (size_t i = 0; i < calls; i++)
        memcpy(out->data + base + i * width, opening, width);
}

// The position of the quote that closes the string opened at `start`, or `length`.
static size_t string_end(const char *text, size_t length, size_t start) {
    if (start + 2 < length && text[start + 1] == text[start] && text[start + 2] == text[start])
        return length;
    for (size_t i = start + 1; i < length; i += text[i] == '\\' ? 2 : 1)
        if (text[i] == text[start])
            return i;
    return length;
}

bool python_is_enclosed(const char *text, size_t length) {
    for (size_t i = 0, n; i < length; i += n)
        if (!(n = printable_length(text + i, length - i)))
            return false;
    char closers[LIMIT_NESTING];
    size_t depth = 0;
    for (size_t i = 0; i < length; i++) {
        char c = text[i];
        if (c == '\'' || c == '"') {
            if ((i = string_end(text, length, i)) == length)
                return false;
        } else if (c == '(' || c == '[' || c == '{') {
            if (depth == LIMIT_NESTING)
                return false;
            closers[depth++] = (char)(c == '(' ? ')' : c == '[' ? ']' : '}');
        } else if (c == ')' || c == ']' || c == '}') {
            if (depth == 0 || closers[--depth] != c)
                return false;
        } else if (strchr(depth ? "#;\\" : "#;\\,=", c)) {
            return false;
        }
    }
    return length > 0 && depth == 0 && text[0] != '<' && text[0] != '*';
}

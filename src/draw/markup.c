#include "draw/markup.h"

#include "support/str.h"

#define REPLACEMENT "\xEF\xBF\xBD"
#define WORD_JOINER "\xE2\x81\xA0"

typedef enum Language { LABEL, TOOLTIP, HTML } Language;

// What stands for an ASCII character, or NULL if it stands for itself.
static const char *escape(char c, Language language) {
    switch (c) {
    case '&':
        // Graphviz decodes entities in a tooltip, and copies into the SVG whatever looks like one.
        return language == TOOLTIP ? "&" WORD_JOINER : "&amp;";
    case '<':
        return language == TOOLTIP ? NULL : "&lt;";
    case '>':
        return language == TOOLTIP ? NULL : "&gt;";
    case '"':
        return language == TOOLTIP ? NULL : "&quot;";
    case '\\':
        // It reads \N, \G and others as names, and unescapes a tooltip twice.
        return language == TOOLTIP ? "\\\\" WORD_JOINER : language == LABEL ? "\\\\" : NULL;
    case ']':
        return language == LABEL ? "&#93;" : NULL; // alone in an element, it is a syntax error
    case '\n':
        return language == TOOLTIP ? "\\n" : " ";
    case '\t':
        return " ";
    default:
        return c < ' ' || c == 0x7F ? REPLACEMENT : NULL;
    }
}

static bool is_noncharacter(const char *text, size_t length) {
    return length == 3 && text_starts(text, "\xEF\xBF") && (unsigned char)text[2] >= 0xBE;
}

static void write_text(Buf *out, const char *text, uint32_t widest, Language language) {
    for (size_t left = strlen(text); left; widest--) {
        size_t length = utf8_length(text, left);
        if (widest == 1 && (length ? length : 1) < left) {
            buf_puts(out, "…");
            return;
        }
        const char *escaped = length == 1 ? escape(*text, language) : NULL;
        if (!length || is_noncharacter(text, length))
            escaped = REPLACEMENT;
        if (escaped)
            buf_puts(out, escaped);
        else
            buf_add(out, text, length);
        text += length ? length : 1;
        left -= length ? length : 1;
    }
}

void markup_label(Buf *out, const char *text, uint32_t widest) {
    write_text(out, *text ? text : " ", widest, LABEL); // an empty element is a syntax error
}

void markup_tooltip(Buf *out, const char *text, uint32_t widest) {
    write_text(out, text, widest, TOOLTIP);
}

void markup_html(Buf *out, const char *text) {
    write_text(out, text, UINT32_MAX, HTML);
}

void markup_script_json(Buf *out, const char *json, size_t size) {
    for (const char *end = json + size; json < end;) {
        const char *bracket = memchr(json, '<', (size_t)(end - json));
        buf_add(out, json, (size_t)((bracket ? bracket : end) - json));
        buf_puts(out, bracket ? "\\u003c" : "");
        json = bracket ? bracket + 1 : end;
    }
}

// Keeps text from the input as text. Each language around it has escapes of its own.
#pragma once

#include "support/buf.h"

// Inside one of Graphviz's HTML-like labels. Longer text is cut to `widest` characters.
void markup_label(Buf *out, const char *text, uint32_t widest);
// As a tooltip attribute, in which newlines stay.
void markup_tooltip(Buf *out, const char *text, uint32_t widest);
// In an HTML element or a quoted attribute.
void markup_html(Buf *out, const char *text);
// Valid JSON, in a script element.
void markup_script_json(Buf *out, const char *json, size_t size);

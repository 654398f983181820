// Undoes two things that happen to a log as a whole: a terminal's line wrapping, and quoting as
// JSON.
#pragma once

#include "read/text/document.h"

// The width at which lines may have been wrapped or cut, if at least `fewest` have it; or 0.
uint32_t wrap_width(const Document *doc, uint32_t fewest);
// The text with wrapped lines joined. Blank lines take the place of their rest, which keeps
// numbers.
Bytes unwrap_lines(Arena *arena, const Document *doc, uint32_t width);
// The text inside the strings of a notebook, a JSON reply or a log of JSON lines; empty if it is
// none.
Bytes unquote_json(Arena *arena, Bytes text);

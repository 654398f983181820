// Undoes what happened to a file's bytes: compression, archiving and wide encodings.
#pragma once

#include "support/file.h"

#include <stdbool.h>

// Replaces `*bytes` with the UTF-8 text that they hold, without a byte order mark. For a .pt2
// archive that is the JSON of its model.
Status decode(Arena *arena, Diags *diags, const char *path, Bytes *bytes);

// Reads each byte that is not UTF-8 as a Western Windows editor would have meant it. Fails if
// there are too many.
bool mend_utf8(Arena *arena, Bytes *text);

bool is_zip(Bytes bytes);
Status zip_extract(Arena *arena, Diags *diags, const char *path, size_t limit, Bytes *bytes);
size_t inflation_limit(size_t size); // of a compressed file of that size
Status refuse_inflation(Diags *diags, const char *path, size_t limit);

// Appends a code point; U+FFFD for one that UTF-8 cannot hold.
void put_utf8(Buf *out, uint32_t c);

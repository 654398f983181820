// The report as one HTML file: the sources in page/, and the module's data as JSON.
#pragma once

#include "draw/pictures.h"

void page_write(Buf *out, Arena *scratch, const Module *module, const Pictures *pictures);
// page/data.js describes the object.
void page_write_data(Buf *out, const Module *module, const Pictures *pictures);
// Starts a page in the report's style that has no script, up to the content of its <main>.
void page_begin_plain(Buf *out, const char *title);

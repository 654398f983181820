#include "draw/page.h"

#include "draw/markup.h"
#include "draw/page_text.h"

// Copies the template up to a marker, and returns what follows that.
static const char *copy_until(Buf *out, const char *rest, const char *marker) {
    const char *at = strstr(rest, marker);
    buf_add(out, rest, (size_t)(at - rest));
    return at + strlen(marker);
}

void page_write(Buf *out, Arena *scratch, const Module *module, const Pictures *pictures) {
    Buf data = {.arena = scratch};
    page_write_data(&data, module, pictures);
    const char *slash = strrchr(module->path, '/');
    const char *rest = copy_until(out, PAGE_HTML, "{{title}}");
    markup_html(out, slash ? slash + 1 : module->path);
    rest = copy_until(out, rest, "/*{{style}}*/");
    buf_puts(out, PAGE_STYLE);
    rest = copy_until(out, rest, "{{data}}");
    markup_script_json(out, data.data, data.size);
    rest = copy_until(out, rest, "/*{{script}}*/");
    buf_puts(out, PAGE_SCRIPT);
    buf_puts(out, rest);
}

void page_begin_plain(Buf *out, const char *title) {
    buf_puts(
        out,
        "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\">"
        "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
        "style-src 'unsafe-inline'; img-src data:\"><link rel=\"icon\" href=\"data:,\"><title>");
    markup_html(out, title);
    buf_printf(out, " · graphopt</title>\n<style>%s</style>\n<header><h1>", PAGE_STYLE);
    markup_html(out, title);
    buf_puts(out, "</h1></header>\n<main class=\"view index\">\n");
}

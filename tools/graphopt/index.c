// index.html: a row for each graph of a run, with its main figures and a link to its page.
#include "tools/graphopt/index.h"

#include "draw/markup.h"
#include "draw/page.h"
#include "support/units.h"

static void write_cell(Buf *out, const char *class_name, const char *text) {
    buf_printf(out, "<td class=\"%s\">", class_name);
    markup_html(out, text ? text : "");
    buf_puts(out, "</td>");
}

static void write_bytes(Buf *out, const Module *module, const char *key) {
    const Value *bytes = module ? dict_get(dict_get(&module->figures, "partition"), key) : NULL;
    write_cell(out, "number", bytes ? format_bytes(value_int(bytes, 0)).text : NULL);
}

// The first error, or else the first warning.
static void write_problem(Buf *out, const Diags *diags) {
    const Diagnostic *worst = NULL;
    for (uint32_t i = 0; i < diags->list.count; i++)
        if (diags->list.items[i].severity > (worst ? worst->severity : SEVERITY_NOTE))
            worst = &diags->list.items[i];
    write_cell(out, worst && worst->severity == SEVERITY_ERROR ? "wide problem" : "wide faint",
               worst ? worst->message : NULL);
}

static void write_row(Buf *out, const Input *run, const GraphResult *result) {
    const Listing *listing = &run->graphs.items[result->index];
    const char *file = listing->file ? strrchr(listing->file, '/') + 1 : "line";
    bool has_page = result->module && result->status != STATUS_BAD_INPUT;
    buf_printf(out, "<tr><td class=\"number\">%u</td><td>", result->index + 1);
    if (has_page)
        buf_printf(out, "<a href=\"%u/report.html\">", result->index + 1);
    markup_html(out, listing->kind);
    buf_puts(out, has_page ? "</a></td>" : "</td>");
    write_cell(out, "code", listing->compile_id);
    write_cell(out, "number", listing->rank < 0 ? NULL : format_count(listing->rank).text);
    write_cell(out, "number", listing->nodes ? format_count(listing->nodes).text : NULL);
    write_bytes(out, result->module, "saved_bytes");
    write_bytes(out, result->module, "peak_bytes");
    write_cell(out, "code",
               arena_printf(out->arena, "%s%c%u", file, listing->file ? ':' : ' ', listing->line));
    write_problem(out, &result->diags);
    buf_puts(out, "</tr>\n");
}

void index_write(Buf *out, const Cli *cli) {
    const char *slash = strrchr(cli->run->path, '/'), *name = slash ? slash + 1 : cli->run->path;
    page_begin_plain(out, name);
    buf_puts(out, "<table>\n<thead><tr>"
                  "<th class=\"number\">Graph<th>Stage<th>Compile<th class=\"number\">Rank"
                  "<th class=\"number\">Nodes<th class=\"number\">Saved<th class=\"number\">Peak"
                  "<th>From<th>Problem</thead>\n");
    for (uint32_t i = 0; i < cli->modules.count; i++)
        write_row(out, cli->run, &cli->modules.items[i]);
    buf_puts(out, "</table></main></html>\n");
}

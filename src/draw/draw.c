#include "draw/draw.h"

#include "draw/page.h"

static Status add_pictures(const Module *module, OutputFiles *files, PictureForm form) {
    Arena *scratch = arena_new(module->ctx->arena);
    Pictures pictures = {0};
    Status status = pictures_make(scratch, module, form, &pictures);
    for (uint32_t i = 0; i < pictures.count; i++) {
        const Picture *picture = &pictures.items[i];
        const char *name =
            arena_printf(files->arena, "%s.%s", picture->name, form == PICTURE_DOT ? "dot" : "svg");
        buf_add(files_add(files, name), picture->text.data, picture->text.size);
    }
    arena_free(scratch);
    return status;
}

static Status add_dot(Module *module, OutputFiles *files) {
    return add_pictures(module, files, PICTURE_DOT);
}

static Status add_svg(Module *module, OutputFiles *files) {
    return add_pictures(module, files, PICTURE_SVG);
}

static Status add_page(Module *module, OutputFiles *files) {
    Arena *scratch = arena_new(module->ctx->arena);
    Pictures pictures = {0};
    Status status = pictures_make(scratch, module, PICTURE_IN_PAGE, &pictures);
    if (status == STATUS_OK)
        page_write(files_add(files, "report.html"), scratch, module, &pictures);
    arena_free(scratch);
    return status;
}

const Emitter emit_dot = {"dot", "the diagram, in Graphviz's language", picture_options, add_dot};
const Emitter emit_svg = {"svg", "the diagram, laid out", picture_options, add_svg};
const Emitter emit_html = {"html", "one page with the figures, the diagram and every decision",
                           picture_options, add_page};

#include "read/export/export.h"

bool export_detect(Bytes text) {
    return memmem(text.data, text.size < 64 ? text.size : 64, "\"graph_module\"", 14);
}

Status export_read(Module *module, Bytes text) {
    (void)text;
    return diag_bad_input(&module->ctx->diags, (Place){.file = module->path}, "unknown-format",
                          "torch.export's JSON cannot be read yet");
}

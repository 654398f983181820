// The JSON that torch.export.save writes, bare or taken out of its .pt2 archive.
#pragma once

#include "ir/module.h"
#include "support/file.h"

bool export_detect(Bytes text);
// Sets the module's graphs. They have not been verified.
Status export_read(Module *module, Bytes text);

#include "analysis/infer/infer.h"

void infer_module(Module *module, Place place) {
    (void)module;
    (void)place;
}

// What the tests of pictures share.
#pragma once

#include "draw/draw.h"
#include "tests/unit/harness.h"

void picture_option(const char *name, const char *value);
// The contents of one of the emitter's files; fails the test if there is none of that name.
const char *emitted(const Emitter *emitter, Module *module, const char *file);
uint32_t count_in(const char *text, const char *part);

// A joint graph of sin and mm layers, each on lines of its own unless `sources` is false. The first
// layer has one node more than the others.
Module *load_layers(uint32_t count, bool sources);
// Each node adds two earlier ones, chosen at random: nothing repeats, and edges are long.
Module *load_tangle(uint32_t count);

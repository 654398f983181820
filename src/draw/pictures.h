// From a module and the options to its pictures: one for each half, or one of everything.
#pragma once

#include "draw/diagram.h"

extern const OptionSpec picture_options[];

typedef enum PictureForm {
    PICTURE_DOT,
    PICTURE_SVG,
    PICTURE_IN_PAGE, // SVG without a heading
} PictureForm;

typedef struct Picture {
    const char *name; // "forward", "backward" or "graph"
    Buf text;
} Picture;

typedef struct Pictures {
    Diagrams diagrams;
    Picture items[MOST_PANELS];
    uint32_t count;
} Pictures;

// If Graphviz cannot lay out even the coarsest folding, that is an error; but a page does without,
// so it gets a warning and no pictures.
Status pictures_make(Arena *arena, const Module *module, PictureForm form, Pictures *pictures);

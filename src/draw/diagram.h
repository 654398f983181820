// A scene reduced to few enough boxes to read.
#pragma once

#include "draw/outline.h"
#include "draw/scene.h"

#define NO_BOX UINT32_MAX
#define NO_FRAME UINT32_MAX

typedef struct DiagramBox {
    U32Vec members; // items, in order; then those that only go with them, as inputs do
    uint32_t n_followers;
    uint32_t panel;
    uint32_t frame;             // or NO_FRAME
    uint32_t hidden_neighbours; // at the rim of a focus
    bool focused;
} DiagramBox;

// The boxes of a repeated layer, which stand for all its repetitions.
typedef struct RepeatFrame {
    uint32_t panel, repeat;
    uint32_t count;
} RepeatFrame;

typedef struct Diagram {
    const Scene *scene;
    const Outline *outline;
    VEC(DiagramBox) boxes;
    VEC(SceneEdge) links; // between boxes
    VEC(RepeatFrame) frames;
    uint32_t *box_of;     // by item, or NO_BOX
    uint32_t *repetition; // by item; 0 outside a frame
    bool grouped;         // a box may hold different nodes, rather than one or its repetitions
    const char *note;     // how it was reduced, or NULL

    // A picture has a diagram of the graph, then one of each subgraph that a box of it holds.
    uint32_t first_box; // its boxes' numbers in the picture start here
    uint32_t caller;    // of a subgraph: the number of the box that holds it,
    uint32_t panel;     // and the panel of the first diagram that it stands in
} Diagram;

typedef VEC(Diagram) Diagrams;

// The finest folding with at most `most_boxes` in each panel, or else the coarsest.
Diagram diagram_fold(Arena *arena, const Scene *scene, const Outline *outline, uint32_t most_boxes);
// The nodes within `radius` edges of those in `centres`, nearest first.
Diagram diagram_focus(Arena *arena, const Scene *scene, const U32Vec *centres, uint32_t radius,
                      uint32_t most_boxes);

// For the two above. Puts an item into a box, or a new one for NO_BOX; returns the box.
uint32_t diagram_place(Arena *arena, Diagram *d, ItemId item, uint32_t box);
// Adds a link, or strengthens the one that `index` knows between the same boxes.
void diagram_link(Arena *arena, Diagram *d, Map *index, SceneEdge link);

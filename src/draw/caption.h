// The words on a box. They are plain text, and may hold anything that the input did.
#pragma once

#include "draw/diagram.h"

enum { WIDEST_ROW = 46 }; // in characters; the rest is cut

typedef enum RowKind { ROW_TITLE, ROW_CODE, ROW_DETAIL, ROW_TAG } RowKind;

typedef struct CaptionRow {
    RowKind kind;
    NodeState state; // of a tag; STATES for one that tells of no decision
    const char *text;
} CaptionRow;

typedef struct Caption {
    VEC(CaptionRow) rows;
    NodeState state; // the one that shapes the box, or STATES
    bool is_input;
    double saved_share; // of all that is saved; negative if that is unknown
    const char *reason; // of a single node
    const char *tooltip;
} Caption;

Caption caption_box(Arena *arena, const Diagram *d, const DiagramBox *box);
// "× 32", after the modules that repeat if they are known.
const char *caption_frame(Arena *arena, const Diagram *d, uint32_t frame);
const char *state_name(NodeState state);

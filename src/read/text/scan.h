// Finds the graphs in a document and gathers the lines of each, without parsing them.
#pragma once

#include "ir/graph.h"
#include "read/text/document.h"

// What a file says about a graph, outside its statements.
typedef struct Heading {
    const char *label; // what `list` calls it; NULL to use its kind
    bool announces;    // it says that a graph follows
    bool has_kind;
    GraphKind kind;
    int64_t num_fwd_outputs; // or -1
    uint32_t n_gradients;    // by an exported program's signature
    Str compile_id, torch;
    int64_t rank; // or -1
    // PyTorch's warning, in the same compilation, that it could not analyse a Triton kernel.
    uint32_t analysis_line; // from 1; or 0
    Str analysis_error;     // the exception, or NULL
} Heading;

#define NO_HEADING ((Heading){.num_fwd_outputs = -1, .rank = -1})

typedef enum Syntax {
    SYNTAX_CODE,      // def forward(self, ...):
    SYNTAX_NODE_LIST, // graph():
    SYNTAX_FRAGMENT,  // statements of either, with no first line
} Syntax;

// One `forward` method or node list.
typedef struct Function {
    Syntax syntax;
    Str class_name;                 // or NULL
    uint32_t indent, depth, height; // how deep it is nested, and how deep others are in it
    TextBlock body;
    bool returns, complete; // its return statement has begun, and ended
    uint32_t stray_line;    // a statement among its lines that has no graph's prefix, from 1; or 0
    struct Function *parent;
    VEC(struct Function *) children; // the classes nested in its own
} Function;

typedef struct Dump {
    Function *root;
    Heading heading;
    uint32_t line;       // of its class or first line, from 1
    TextBlock set_up;    // a script's __init__
    TextBlock arguments; // a script's example inputs
} Dump;

typedef VEC(Dump *) DumpVec;

// Fails, with a diagnostic, only if too many lines look like the start of a graph.
Status scan_document(Arena *arena, const Document *doc, DumpVec *dumps);
// The statements of a graph whose first line is missing, or NULL.
Dump *scan_fragment(Arena *arena, const Document *doc);

// Whether the line bears marks that only a graph's statements do.
bool has_statement(Line line);

// Each adds what one line says, and returns whether it was of that sort.
bool heading_from_title(Heading *heading, Line line);                // ===== Joint graph 0 =====
bool heading_from_record(Context *ctx, Heading *heading, Line line); // TORCH_TRACE's JSON
bool heading_from_comment(Heading *heading, Line line);              // # graphopt: kind=joint
void heading_from_signature(Heading *heading, Line line); // a line after "Graph signature:"
void heading_from_prefix(Context *ctx, Heading *heading, Line prefix);
bool kind_from_name(Line name, GraphKind *kind);

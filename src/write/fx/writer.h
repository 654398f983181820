// What the parts of the FX writer share.
#pragma once

#include "ir/module.h"

// Where the text of an annotation lies in the output, for the next node of that type.
typedef struct FxSpan {
    size_t start, length;
} FxSpan;

// A graph that has been written, and the Python expression for its class.
typedef struct FxClass {
    const Graph *graph; // lowered
    const char *path;
} FxClass;

typedef struct FxWriter {
    Buf *out;
    Arena *arena;
    bool runnable; // with source comments, releases and symbol bindings
    Map annotations;
    VEC(FxSpan) spans;
    VEC(FxClass) classes;
    Map class_of_graph;
    Buf instances;   // statements that turn nested classes into modules
    Buf expressions; // the symbolic sizes that are written in place
} FxWriter;

// How one graph's nodes and symbols are spelled.
typedef struct FxScope {
    const Graph *graph;
    const char **names; // by node; NULL to use their own
    Map wanted;         // the names of the symbols that arguments mention
    Map bound;          // those that have been given a value
} FxScope;

static inline const char *fx_name(const FxScope *scope, NodeId id) {
    return scope->names ? scope->names[id] : scope->graph->nodes[id].name;
}

// statement.c
void fx_value(FxWriter *w, const FxScope *scope, const Node *node, const Value *v);
void fx_statement(FxWriter *w, const FxScope *scope, NodeId id);
const char *fx_attr_name(Arena *arena, const Node *attr);

// symbols.c
FxScope fx_scope(FxWriter *w, const Graph *g);
bool fx_is_reserved(const char *name);
// Appends `s0 = x.size(0)` to `lines` for each wanted symbol that this node is the first to give.
// Returns whether the node must keep its value for that.
bool fx_bind_symbols(FxWriter *w, FxScope *scope, NodeId id, Buf *lines, unsigned depth);
void fx_define_functions(FxWriter *w, Buf *out);

// class.c
FxWriter fx_writer(Buf *out, Arena *arena, bool runnable);
void fx_class(FxWriter *w, const Graph *g);
void fx_indent(Buf *out, unsigned depth);

// kernels.c
void fx_register_kernels(FxWriter *w);

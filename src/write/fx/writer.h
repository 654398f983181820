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

// Written in place of what a file may not run. No such operator exists, so reaching it raises.
#define FX_UNKNOWN "torch.ops.unknown.value"

typedef struct FxWriter {
    Buf *out;
    Arena *arena;
    bool runnable;  // with source comments, releases and symbol bindings
    bool in_kernel; // the text is for a kernel's scope, and the file checks it when it is loaded
    const char *first_unknown; // of the calls and values that are written as lookups
    uint32_t n_unknown;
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

// allowed.c
// Whether an op that is not of torch.ops may be called as Python. `call` is NULL for an argument.
bool fx_may_call(Arena *arena, const Op *op, const Node *call);
bool fx_may_look_up(const Op *op);       // whether torch.ops.NAME can only find a harmless operator
bool fx_is_plain_path(const char *path); // whether self.PATH stays out of a module's internals
bool fx_is_enum(const char *name);
// Whether source text, which must be python_is_enclosed, is only literals and arithmetic on sizes.
bool fx_is_inert(const FxScope *scope, const char *text);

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

// Writing a Program as C. Functions that return text return it in the program's arena.
#pragma once

#include "write/cuda/program.h"

// What the functions of graph.c share.
typedef struct Printer {
    StubProgram *p;
    Buf layouts; // the static ones, at file scope
    Map layout_of_text;
    CNames layout_names;
    VEC(const char *) names; // of layouts
    uint32_t rank;           // the highest
    Buf scratch;
    Map expression_of_dim;
    VEC(const char *) expressions;
} Printer;

// One function being written. Pointers and layouts are declared in `out` when first mentioned, so
// build a statement's parts before adding it.
typedef struct StubFunction {
    Printer *printer;
    StubProgram *p;
    const StubGraph *half;
    NodeId node; // for errors
    Buf out;
    CNames names;
    const char **pointers; // by node
    Map layout_of_text;    // those with symbolic sizes
    uint32_t n_args;       // the most that one callback needs
} StubFunction;

#define TEXT(b, ...) arena_printf((b)->p->arena, __VA_ARGS__)

// expressions.c
const char *dim_text(StubFunction *b, Dim d);
const char *dim_text_as_double(StubFunction *b, Dim d); // computed so that it cannot overflow
// A number that is an argument of the current node; NULL if it is something else.
const char *scalar_text(StubFunction *b, const Value *v);
const char *layout_text(StubFunction *b, const Dtype *dtype,
                        const Layout *layout); // the variable's name
const char *pointer_text(StubFunction *b, const DeviceTensor *t);
const char *buffer_text(StubFunction *b, uint32_t index);
int dlpack_code(const Dtype *dtype);
const char *element_type(const Dtype *dtype); // "float"; "void" if C has none

// body.c
StubFunction body_begin(Printer *printer, const StubGraph *half);
void print_half(Printer *printer, Buf *out, const StubGraph *half);
const char *node_comment(StubProgram *p, const Graph *g, NodeId id);

// callbacks.c. It prints a library call too.
void print_callback(StubFunction *b, const StubStep *step);

// libraries.c
void print_library_declarations(const StubProgram *p, Buf *out, uint32_t library);
void print_library(const StubProgram *p, Buf *out, uint32_t library);

// launchers.c
void print_launcher_signature(const StubProgram *p, Buf *out, const Launcher *l);
void print_launcher(const StubProgram *p, Buf *out, const Launcher *l);
void print_launch(StubFunction *b, const StubStep *step);
const char *config_member(const StubProgram *p, const Launcher *l);
void print_images(StubProgram *p, Buf *out);

// header.c
void print_half_signature(const StubProgram *p, Buf *out, const StubGraph *half);
const char *struct_name(const StubProgram *p, const StubGraph *half, bool inputs);
const char *field_type(const StubProgram *p, const StubGraph *half, const Field *field);
void print_header(StubProgram *p, Buf *out);

// source.c
void print_source(StubProgram *p, Buf *out);

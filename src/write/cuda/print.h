// Writing a Program as C. Functions that return text return it in the program's arena.
#pragma once

#include "write/cuda/program.h"

// What the functions of graph.c share.
typedef struct Printer {
    Program *p;
    Buf layouts; // the static ones, at file scope
    Map layout_of_text;
    Names layout_names;
    VEC(const char *) names; // of layouts
    uint32_t rank;           // the highest
    Buf scratch;
    Map expression_of_dim;
    VEC(const char *) expressions;
} Printer;

// One function being written. Pointers and layouts are declared in `out` when first mentioned, so
// build a statement's parts before adding it.
typedef struct Body {
    Printer *printer;
    Program *p;
    const Half *half;
    NodeId node; // for errors
    Buf out;
    Names names;
    const char **pointers; // by node
    Map layout_of_text;    // those with symbolic sizes
    uint32_t n_args;       // the most that one callback needs
} Body;

#define TEXT(b, ...) arena_printf((b)->p->arena, __VA_ARGS__)

// expressions.c
const char *dim_text(Body *b, Dim d);
const char *dim_text_as_double(Body *b, Dim d); // computed so that it cannot overflow
// A number that is an argument of the current node; NULL if it is something else.
const char *scalar_text(Body *b, const Value *v);
const char *layout_text(Body *b, const Dtype *dtype, const Layout *layout); // the variable's name
const char *pointer_text(Body *b, const Tensor *t);
const char *buffer_text(Body *b, uint32_t index);
int dlpack_code(const Dtype *dtype);
const char *element_type(const Dtype *dtype); // "float"; "void" if C has none

// body.c
Body body_begin(Printer *printer, const Half *half);
void print_half(Printer *printer, Buf *out, const Half *half);
const char *node_comment(Program *p, const Graph *g, NodeId id);

// callbacks.c
void print_callback(Body *b, const Step *step);

// launchers.c
void print_launcher_signature(const Program *p, Buf *out, const Launcher *l);
void print_launcher(const Program *p, Buf *out, const Launcher *l);
void print_launch(Body *b, const Step *step);
const char *config_member(const Program *p, const Launcher *l);
void print_images(Program *p, Buf *out);

// header.c
void print_half_signature(const Program *p, Buf *out, const Half *half);
const char *struct_name(const Program *p, const Half *half, bool inputs);
const char *field_type(const Program *p, const Half *half, const Field *field);
void print_header(Program *p, Buf *out);

// source.c
void print_source(Program *p, Buf *out);

// A module as a list of steps on buffers: what the stubs do, before any of it is C.
//
// tensors.c finds where each tensor lies, steps.c what each node does (kernels.c for launches),
// interface.c what the caller passes, and workspace.c where the rest lives. print.h is the way on.
#pragma once

#include "ir/module.h"
#include "shape/layout.h"
#include "solve/placement.h"
#include "write/cuda/text.h"

#define NO_INDEX UINT32_MAX

enum { WORKSPACE_ALIGNMENT = 256, KERNEL_ALIGNMENT = 16, N_LIBRARIES = 2 };

typedef enum BufferOwner { OWNER_WORKSPACE, OWNER_FIELD, OWNER_SAVED, OWNER_CONSTANT } BufferOwner;

// A piece of memory with one pointer.
typedef struct DeviceBuffer {
    BufferOwner owner;
    uint32_t index; // of its block, field, saved value or constant; NO_INDEX for no block
    Dim origin;     // how many bytes into its storage the pointer is
    Dim bytes;
    uint32_t saved_from;  // for OWNER_SAVED: the forward's buffer
    uint32_t first, last; // the times at which steps use it; first is NO_INDEX if none does
    bool written;
    bool is_output;  // the caller reads it in the workspace, after the last step
    bool own_layout; // the graph does not give its strides, so those of its views are ours too
    bool aligned;    // a kernel relies on KERNEL_ALIGNMENT
} DeviceBuffer;

typedef struct DeviceTensor {
    uint32_t buffer; // NO_INDEX if the node is not a tensor
    NodeId pointer;  // the first node that starts at the same address
    const Dtype *dtype;
    Layout layout;
} DeviceTensor;

typedef enum StubStepKind {
    STEP_COPY,
    STEP_FILL,
    STEP_LAUNCH,
    STEP_LIBRARY,
    STEP_CALLBACK,
    STEP_ASSERT
} StubStepKind;

typedef struct StubStep {
    StubStepKind kind;
    NodeId node;
    DeviceTensor to, from; // of a copy or fill; they have one shape
    const Value *value;    // what it fills with, or asserts
    uint32_t index;        // of its launcher, library or callback
    uint32_t scratch;      // a launch's or library's buffer, or NO_INDEX
} StubStep;

// A member of an inputs, outputs or saved struct.
typedef enum FieldKind { FIELD_INPUT, FIELD_OUTPUT, FIELD_VIEW, FIELD_SCALAR } FieldKind;

typedef struct Field {
    FieldKind kind;
    const char *name;
    NodeId node;
    int64_t position; // among the inputs or outputs; -1 for a constant
    bool copied;      // an output that is only part of a buffer, and is copied out at the end
} Field;

typedef VEC(Field) FieldVec;

typedef struct StubGraph {
    const char *name; // "run", "forward" or "backward"
    const Graph *graph;
    uint32_t start; // the time of its first node
    bool *live;
    DeviceTensor *tensors;
    NodeId *first_item, *next_item; // the distinct getitems of a node, as a linked list
    VEC(StubStep) steps;
    FieldVec fields;
    CNames inputs, outputs;
} StubGraph;

// A parameter of a compiled kernel, or one item of a tuple.
typedef struct KernelArg {
    Str name, type;
    const Value *path; // indices into the tuple
    const char *c_name, *c_type;
    int64_t multiple_of; // 0 if it may be anything
    const Value *equals; // if set, the value is compiled in, and the argument is not passed
} KernelArg;

// One kernel as compiled for one kind of arguments, at each of its configs.
typedef struct Launcher {
    const Kernel *kernel;
    const Value *compiled, *configs;
    const char *name; // NULL until a step uses it
    KernelArg *args;
    uint32_t n_args, first_image;
    int64_t arch, scratch_bytes; // the most that one program of any config needs
} Launcher;

typedef struct Callback {
    const char *op, *member;
    Str schema;
    bool used[2]; // by half
} Callback;

typedef struct StubLibrary {
    const char *name, *link, *tf32; // the last describes its member of the context
} StubLibrary;

typedef struct StubConstant {
    Str target;
    const char *bytes;
    size_t size;
} StubConstant;

typedef struct SizeSymbol {
    const Symbol *symbol;
    const char *name;
    bool is_float;
} SizeSymbol;

typedef struct StubProgram {
    Module *module;
    Context *ctx;
    Arena *arena;
    const char *prefix;
    bool retain_saved, workspace_outputs;
    uint32_t errors;
    const Node *last_refused;

    StubGraph halves[2];
    uint32_t n_halves;
    VEC(DeviceBuffer) buffers;
    FieldVec saved; // the nodes are the forward's
    VEC(SizeSymbol) sizes;
    Map size_of_symbol;
    VEC(StubConstant) constants;
    Map constant_of_target;
    VEC(Callback) callbacks;
    Map callback_of_op;
    CNames callback_names, launcher_names;
    bool uses_library[N_LIBRARIES];

    VEC(Launcher) launchers;
    uint32_t *first_launcher; // by kernel, and one more
    Str arch;
    uint32_t n_images;   // of the launchers that are used; the kernel that moves data follows them
    bool moves;          // there are copies or fills
    uint32_t assumed;    // tensors whose strides were assumed
    uint32_t uncompiled; // launches of kernels in the table that became callbacks

    VEC(Block) blocks;
    U32Vec block_buffers;
    Placement placement;
    bool dynamic; // the size of some block is symbolic
    Stacking stacking;
} StubProgram;

// emit.c. Reports that the stubs cannot express a node.
__attribute__((format(printf, 4, 5))) void unsupported(StubProgram *p, const Graph *g, NodeId id,
                                                       const char *format, ...);

// tensors.c
void find_tensors(StubProgram *p, StubGraph *half);
uint32_t add_buffer(StubProgram *p, BufferOwner owner, Dim bytes);
Dim tensor_offset(const StubProgram *p,
                  const DeviceTensor *t); // in bytes, from its buffer's pointer
Dim tensor_bytes(const StubProgram *p, const DeviceTensor *t);
int64_t item_index(const Graph *g, NodeId getitem); // -1 for a key, or if it is not known

// steps.c
void find_steps(StubProgram *p, StubGraph *half);
void use_buffer(StubProgram *p, uint32_t index, uint32_t time);

// kernels.c
void find_launchers(StubProgram *p);
// Makes `step` a launch, unless the node's kernel has not been compiled.
bool plan_launch(StubProgram *p, StubGraph *half, StubStep *step);
const Value *launch_argument(const Node *node, const KernelArg *arg, uint32_t config);
const Value *launch_grid(const Node *node, uint32_t config);

// libraries.c
extern const StubLibrary stub_libraries[N_LIBRARIES];
bool plan_library_call(StubProgram *p, const StubGraph *half, StubStep *step);

// interface.c
void find_sizes(StubProgram *p);
void bind_inputs(StubProgram *p, StubGraph *half); // needs the half's tensors
void bind_outputs(StubProgram *p, StubGraph *half);

// workspace.c
void plan_workspace(StubProgram *p);
void check_limit(StubProgram *p);
void report_workspace(StubProgram *p);

// data.c
bool base64_decode(Arena *arena, Str text, const char **bytes, size_t *size);
// A constant's elements at their strides. False if it has no data, or they do not fit its type.
bool constant_bytes(Arena *arena, Context *ctx, const Node *attr, const DeviceTensor *t,
                    StubConstant *out);
// One element of that dtype. False if the value or the dtype has no such form here.
bool element_bits(const Dtype *dtype, const Value *number, uint64_t *bits);

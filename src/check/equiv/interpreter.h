// The state of the abstract interpreter, which runs the original and then the rewrite.
#pragma once

#include "check/equiv/memory.h"
#include "shape/infer.h"
#include "triton/stated.h"

typedef struct CallRecord CallRecord;
typedef VEC(const CallRecord *) CallRecords;

// PARTS is the result of split, chunk or unbind. Scalars include None, subgraphs and objects.
typedef enum AbsKind { ABS_SCALAR, ABS_TENSOR, ABS_TUPLE, ABS_PARTS } AbsKind;

// What a node evaluates to.
typedef struct AbsValue {
    AbsKind kind;
    uint64_t hash;            // of a scalar or tuple
    const CallRecord *record; // the call that made a scalar or tuple; may be NULL
    union {
        AbsTensor tensor; // also what the PARTS are views of
        struct {
            uint32_t serial; // with a key, finds the items that have been made
            uint32_t first;  // the index at which the call's own results begin
            bool whole;      // that item is all of them
        } tuple;
    };
} AbsValue;

// What reading a value gave.
typedef struct ValueRead {
    uint64_t hash;
    Elements elements;        // no meta, unless it is a tensor whose elements were read
    const CallRecord *record; // that made a scalar
    bool sizes_unknown;       // only its sizes were read, and they are unknown
} ValueRead;

// A tensor that an attr holds.
typedef struct Constant {
    NodeRef site;
    uint64_t hash;
    AbsValue val;
    ValueRead initial;
} Constant;

// What the original, the rewrite or a subgraph has done so far, apart from its values.
typedef struct Program {
    uint64_t generator; // a hash of the random draws
    CallRecords effects, assertions, draws;
    Map repeats; // how often each effect has run, and which symbols are defined
    Memo attrs;  // the AbsValue of each attr, and the AbsStorage of each shared storage
    VEC(Constant) constants;
    VEC(AbsValue) escaped; // what the caller can reach, but not as a plain input or output
    uint32_t n_seeds;
} Program;

// What the original did, which the rewrite is measured against.
typedef struct OriginalRun {
    Map facts;           // see original_did
    VEC(uint64_t) calls; // their keys. The first `n_indexed` are among the facts too
    uint32_t n_indexed;
    Memo types, attrs, signatures;
} OriginalRun;

typedef struct CheckNote {
    Status status;
    NodeRef site;
    const char *message;
    const char *code; // of an assumption
} CheckNote;

// The graph that is running.
typedef struct GraphFrame {
    AbsValue *values; // by node
    bool *indexed;    // by node: a getitem uses it
    uint64_t scope;   // a hash that keeps a subgraph's attrs apart from others; else 0
} GraphFrame;

typedef enum AlgebraLevel {
    ALGEBRA_NONE,
    ALGEBRA_EXACT,    // x * 1 = x, folded constants, Inductor's random ops
    ALGEBRA_ROUNDING, // also what holds for real numbers, but not for floats
} AlgebraLevel;

// Two values at which the graphs part in a way that is not understood. The next run takes them for
// equal, so that it can see what lies behind them.
typedef struct CutPoint {
    uint64_t want, got; // the hashes of what was read; `got` is 0 if there is no such pair
    Str constant;       // if set, `want` is the fingerprint of that attr, and `number` its value
    double number;
} CutPoint;

typedef struct Interpreter {
    Context *ctx;
    Arena *arena;
    Memory *mem;
    Inference *inference;
    StatedWrites stated;
    bool two_files;       // the programs were read one by one
    bool by_kernel_table; // both have one; otherwise kernels go by index

    Program programs[2], *program; // the original and the rewrite; the one that is running
    NodeRef site;                  // the node that is running
    GraphFrame frame;
    struct PendingCall *call;
    OriginalRun original;
    Memo items, views, bodies; // of tuples; metas that views have given; subgraphs' summaries
    Memo numbers;              // see first_number
    uint32_t n_tuples;
    uint32_t this_case, n_cases; // see choose_case

    AlgebraLevel algebra;
    bool new_seeds, reseeded; // only the rewrite may have Inductor's random ops; it has
    Memo padded;
    const Memo *cuts; // by `got`, and by `want` too
    Memo cut_values;  // the original's Elements, by `want`
    CutPoint next_cut;

    CheckNote difference;       // the first thing that the rewrite does and may not
    CheckNote doubt;            // what is left open, though the results agree
    VEC(CheckNote) assumptions; // what the graphs were taken to mean
} Interpreter;

static inline bool in_original(const Interpreter *in) {
    return in->program == &in->programs[0];
}

static inline const Node *ref_node(NodeRef ref) {
    return &ref.graph->nodes[ref.node];
}

static inline AbsValue tensor_as_value(AbsTensor tensor) {
    return (AbsValue){ABS_TENSOR, .tensor = tensor};
}

// interpreter.c
// Whether the original did the thing with that hash. While it runs, this records it.
bool original_did(Interpreter *in, uint64_t hash);
bool original_ran(Interpreter *in, uint64_t key); // a call with that key
// The first number that was given for `key`, which may be this one.
uint64_t first_number(Interpreter *in, uint64_t key, uint64_t number);
// Where a call may return one of `count` storages, each case gets a run of its own. Says which.
uint32_t choose_case(Interpreter *in, uint64_t call, uint32_t count);
// Each takes a message about the running node.
#define PRINTF_LIKE(n) __attribute__((format(printf, n, (n) + 1)))
PRINTF_LIKE(3) void note_difference(Interpreter *in, Status status, const char *format, ...);
PRINTF_LIKE(2) void note_doubt(Interpreter *in, const char *format, ...);
PRINTF_LIKE(3) void note_assumption(Interpreter *in, const char *code, const char *format, ...);

uint64_t scalar_hash(Dim value);
uint64_t constant_hash(const Value *v);  // operands count as their slots
uint64_t container_hash(const Value *v); // without its items
ValueRead value_read(Interpreter *in, const AbsValue *val);
// An argument of a node of the running graph; a list counts as a constant.
AbsValue argument_value(Interpreter *in, const Node *node, const Value *v);
// The running node's operand at `slot`, taken for a tensor whatever it is.
AbsTensor operand_tensor(Interpreter *in, uint32_t slot);

// inputs.c
AbsValue *make_inputs(Interpreter *in, const Graph *g, Salt salt);
bool input_is_backward(const Node *input); // only the backward is given it
AbsValue load_attr(Interpreter *in);       // the running node, which holds no subgraph
AbsTensor subgraph_constant(Interpreter *in, uint64_t hash); // stands for one that a call returns

// types.c
// An annotation of the running node.
typedef struct Annotation {
    const Type *type;
    uint64_t result;  // a hash of all that decides the sizes, dtype and device
    uint64_t strides; // of what else decides the strides
    const Node *call; // with `index`, the result to infer; NULL if it cannot be
    uint32_t index;
    bool allocates; // it is no view
    bool stale;     // its strides were worked out for other operands
} Annotation;

const Type *checked_type(Interpreter *in, const Annotation *claim); // TYPE_UNKNOWN if none tells
bool types_conflict(const Type *a, const Type *b);                  // in what both state
// Notes a difference unless the running node, an integer, has its annotated value.
void check_annotated_int(Interpreter *in, const AbsValue *val);

// The abstract machine that runs both graphs. It has real storages, views and writes, but knows of
// an op's result only a name: a hash of the op, its constants and the fingerprints of what it read.
#pragma once

#include "check/equiv/contents.h"
#include "shape/infer.h"
#include "triton/stated.h"

enum { GRID_RANK = 14 }; // a tensor of more dimensions is taken as one of unknown sizes

// A layout with its dtype and device. Interned.
typedef struct Grid {
    Layout layout; // of one byte, if `blind`
    const Dtype *dtype;
    Str device, special;
    bool blind;          // its sizes are unknown
    bool empty;          // it has no elements
    bool nested;         // no two elements share an address, provably
    bool packed;         // contiguous, from address 0
    bool dense;          // contiguous once permuted, from address 0
    uint64_t exact;      // names all of it
    uint64_t name;       // the same, but for the strides of dimensions of size 1
    uint64_t shape;      // names the sizes, dtype and device
    uint64_t strides;    // names those, but for dimensions of size 1
    uint64_t order;      // names their order, which is all that decides those of an op's result
    const Mapping *read; // from its addresses to row-major positions
    Print weight;        // of `read`
    const struct Grid *row_major; // the packed grid of the same shape
} Grid;

// A value that lies somewhere.
typedef struct Held {
    const Contents *contents;
    const Grid *grid;
} Held;

typedef struct Buffer {
    const Contents *now;
    const Contents *early;      // without the writes of a joint graph's backward
    struct Buffer *root;        // itself, unless `derived`
    struct Derivation *derived; // set if it stands for a view whose addresses are unknown
    const Grid *allocated;      // what it was made to hold; NULL if its size is unknown
    const Grid *extent;         // the same, or the one input that lies in it
    uint64_t path;              // 0 if its addresses are real; else names how it came about
    uint32_t version;           // of a root: counts its writes
    uint32_t mark;              // scratch for one loop; 0 outside it
    const struct Step *pending; // the collective that is still writing it, or NULL
    bool *addressed;            // of a subgraph's input: set once its storage is addressed
    bool flipped;               // it may be read through a conjugate or negative bit
    bool constant;              // an attr lies in it
} Buffer;

typedef struct Tensor {
    Buffer *buffer;
    const Grid *grid;
    uint64_t strides, order; // the grid's if `real`; else they name how the strides came about
    bool real;               // the grid's strides are the tensor's, not stand-ins
    bool distinct;           // no two elements share an address
} Tensor;

typedef enum DatumKind { DATUM_SCALAR, DATUM_TENSOR, DATUM_TUPLE, DATUM_PARTS } DatumKind;

// What a node evaluates to.
typedef struct Datum {
    DatumKind kind;
    uint64_t name;           // of a scalar or tuple; scalars include None, subgraphs and objects
    const struct Step *step; // the call that made a scalar or tuple; may be NULL
    union {
        Tensor tensor; // also what the PARTS of split or unbind are views of
        struct {
            uint32_t serial; // with a key, finds the items that have been made
            uint32_t first;  // the index at which the call's own results begin
            bool whole;      // that item is all of them
        } tuple;
    };
} Datum;

// What reading a datum gave.
typedef struct Seen {
    uint64_t name;
    Held held;               // no grid, unless it is a tensor whose elements were read
    const struct Step *step; // that made a scalar
    bool vague;              // only its sizes were read, and they are unknown
} Seen;

// What a call can tell of an operand beyond its values.
typedef enum Shows { SHOWS_VALUES, SHOWS_STRIDES, SHOWS_STORAGE } Shows;

// An operand of a call, wherever in the arguments it stands.
typedef struct Operand {
    uint64_t label; // names its parameter and its place in that
    Str parameter;  // may be NULL
    uint32_t index; // in a list
    uint32_t slot;
    NodeId node;
    bool in_list;
    bool leading; // in the first parameter
    bool written;
    Datum datum;
    Shows shows; // at least
} Operand;

typedef struct Reading {
    uint64_t label;
    NodeId node;
    Seen seen;
} Reading;

// Where a result of a subgraph lies, if not in a storage of its own size.
typedef struct ResultPlace {
    Tensor within; // what it may be a view of; no buffer if nothing
    uint64_t path; // for Buffer.path, or 0
} ResultPlace;

// A call that has run.
typedef struct Step {
    Site site;
    const Op *op;
    uint64_t op_name; // the same for an op and its in-place twin
    uint64_t constants, generator, overlaps;
    uint64_t key;        // names all of those and the readings
    uint64_t order;      // names the order of its operands' strides
    uint64_t filling;    // names the number that it fills a tensor with, or 0
    const Operand *sent; // a collective's operands, by reading
    const Tensor *like;  // the first operand of an op with an in-place twin, if it lacks strides
    const Tensor *alias; // operands that the results may be views of
    uint32_t n_aliases, n_places;
    const ResultPlace *places; // by result
    const Reading *readings;
    uint32_t count;
    bool writes, counts_from_end; // the latter: it has a negative `dim`
    const char *hazard;           // says which operands overlap
    bool hazard_certain;
} Step;

// A call while it is put together.
typedef struct Invocation {
    const Op *op;
    uint64_t constants;
    uint64_t texts; // names its subgraphs node by node
    bool counts_from_end;
    VEC(Operand) operands;
} Invocation;

// A tensor that an attr holds.
typedef struct Constant {
    Site site;
    uint64_t name;
    Datum datum;
    Seen initial;
} Constant;

// One of the two programs: a graph, or a pair of halves.
typedef struct Program {
    uint64_t generator; // names the draws so far
    VEC(const Step *) effects, assertions, draws;
    Map repeats; // how often each effect has run, and which symbols are defined
    Map attrs;   // attrs and shared storages, to indices in Machine.items
    VEC(Constant) constants;
    VEC(Datum) escaped; // what the caller can reach, but not as a plain input or output
} Program;

typedef enum Filling { FILLING_NONE, FILLING_ZERO, FILLING_ONE, FILLING_GIVEN } Filling;

typedef struct OpFacts {
    uint64_t name; // the same for an op and its in-place twin; 0 until the op is met
    bool may_be_copy, is_assertion, commutes, ignores_order;
    uint8_t shows;      // a Shows, of every operand
    uint8_t filling;    // a Filling
    bool ignores_first; // it reads no element of its first argument
} OpFacts;

// How a result was annotated when it was first made, and from operands of what strides.
typedef struct FirstResult {
    const Type *type;
    uint64_t strides;
} FirstResult;

// An annotation of the running node.
typedef struct Claim {
    const Type *type;
    uint64_t result;  // names all that decides the sizes, dtype and device
    uint64_t strides; // names what else decides the strides
    const Node *call; // with `index`, the result to infer; NULL if it cannot be
    uint32_t index;
    bool allocates; // it is no view
    bool stale;     // its strides were worked out for other operands
} Claim;

// A subgraph's output.
typedef struct BodyOutput {
    uint32_t owner; // the first input or output in its storage, counting inputs first
    uint64_t place; // names where it lies and what surrounds it; 0 if it fills a new storage
    bool constant;  // it lies in a constant of the subgraph
} BodyOutput;

// What a run of a subgraph on inputs of its own has shown.
typedef struct Body {
    uint64_t name;             // the same for two that behave alike
    uint64_t text;             // the same for two with the same nodes
    bool *written, *addressed; // by input
    BodyOutput *outputs;
    uint32_t n_outputs;
    bool writes, addresses, returns_input;
    bool shares;     // an output has no storage of its own
    bool has_effect; // it does more than compute, draw and write its inputs
} Body;

// A symbol that the first program's annotations allow only one value.
typedef struct Pin {
    const Symbol *symbol;
    Dim value;
} Pin;

typedef struct Fault {
    Status status;
    Site site;
    const char *message;
    const char *code; // of an assumption's note
} Fault;

// The graph that is running.
typedef struct Frame {
    Datum *data;    // by node
    bool *indexed;  // by node: a getitem uses it
    bool late;      // the running node's writes belong to the backward of a joint graph
    uint64_t scope; // names a subgraph, whose attrs are its own; else 0
} Frame;

typedef struct Machine {
    Context *ctx;
    Arena *arena;
    Reader reader;
    StatedWrites stated;
    // Without it, most steps are made in `passing` and forgotten, and no difference is explained.
    bool explains;
    Step passing;
    VEC(Reading) passing_readings;
    bool two_files;       // the programs were read one by one
    bool by_kernel_table; // both programs have one; otherwise kernels go by index

    Program programs[2];
    Program *program; // the one that is running
    Site site;        // the node that is running
    Frame frame;
    Invocation call;

    Map grid_names, views; // to indices in `grids`
    VEC(const Grid *) grids;
    const Grid **type_grids; // by type
    uint32_t n_types;
    VEC(OpFacts) op_facts; // by op
    Map item_keys;         // items of tuples, to indices in `items`
    VEC(Datum) items;
    uint32_t n_tuples;
    Map fact_keys; // what a view of unknown addresses is known to hold, to indices in `facts`
    VEC(Held) facts;
    Map model_keys; // by pair of grids, to indices in `models`: see contents_rearrange
    VEC(const Contents *) models;
    VEC(Buffer *) stale;
    int64_t patience; // steps left for views of unknown addresses, and for pairs of operands

    // What the first program did, for the second to be measured against.
    Map result_keys; // to indices in `results`
    VEC(FirstResult) results;
    Inference *inference; // NULL until it is needed
    VEC(Pin) pins;
    VEC(const Body *) bodies;
    VEC(Site) attrs;
    // Where an op may return one of several storages, each case is checked in a run of its own.
    uint32_t this_case, n_cases;
    VEC(uint64_t) steps; // their keys
    Map step_keys;       // of the first `n_indexed` steps
    uint32_t n_indexed;
    Map precedents;
    Map signature_keys; // of ops without a schema and of kernels, to indices in `signatures`
    VEC(struct Signature *) signatures;
    Map names; // of subgraphs, constants, generators and symbols, to indices in `name_list`
    VEC(uint64_t) name_list;
    Fault fault;            // the first thing that the second program does and may not
    Fault doubt;            // what is left open, though the outcomes agree
    VEC(Fault) assumptions; // what it was taken to mean
} Machine;

static inline bool machine_is_first(const Machine *m) {
    return m->program == &m->programs[0];
}

static inline const Node *site_node(Site site) {
    return &site.graph->nodes[site.node];
}

// Seeds that keep names of different kinds apart.
typedef enum Salt {
    SALT_SHAPE = 1,
    SALT_STRIDES,
    SALT_ORDER,
    SALT_DENSE,
    SALT_DIM,
    SALT_CONSTANT,
    SALT_INPUT,
    SALT_ATTR,
    SALT_ITEM,
    SALT_VIEW,
    SALT_UNVIEW,
    SALT_MAYBE,
    SALT_CONVERT,
    SALT_BROADCAST,
    SALT_SMEAR,
    SALT_TOKEN,
    SALT_GENERATOR,
    SALT_SYMBOL,
    SALT_STEP,
    SALT_SUBGRAPH,
    SALT_KERNEL,
    SALT_LAUNCH,
    SALT_SIZE,
    SALT_OVERWRITTEN,
    SALT_FILLING,
    SALT_TYPE,
    SALT_CASE,
} Salt;

// grid.c
// NULL if the layout is unknown or absurd. `like` gives the device and `special`.
const Grid *grid_of_layout(Machine *m, const Layout *layout, const Dtype *dtype, const Grid *like);
// At offset 0, and row-major if the type has no strides. NULL unless it is a tensor of known sizes.
const Grid *grid_of_type(Machine *m, const Type *type);
const Grid *grid_placed(Machine *m, const Grid *grid, Dim offset); // itself if it cannot be
const Grid *grid_blind(Machine *m, uint64_t shape);
const Grid *grid_densified(Machine *m, const Grid *grid); // keeps the order of the strides
const Grid *grid_broadcast(Machine *m, const Grid *grid, const Grid *sizes); // NULL if it cannot be
bool grid_repeats(const Grid *grid);                                         // it has a stride of 0
bool grid_has_one_order(const Grid *grid); // at most one dimension has several elements
bool type_has_real_strides(const Type *type);
Dim size_pinned(Machine *m, Dim size); // with each pinned symbol replaced

// types.c
const Type *type_trusted(Machine *m, const Claim *claim); // of the unknown kind if nothing tells
bool types_conflict(const Type *a, const Type *b);        // in what both state
// By the op's rule, from what the operands really are. NULL if that cannot tell.
const Type *type_inferred(Machine *m, const Node *call, uint32_t index);
// Faults unless the running node, an integer, has the value with which it is annotated.
void vouch_for_number(Machine *m, const Datum *datum);

// tensor.c
// A tensor with no storage yet, as the type describes it. `origin` names what is not known.
Tensor tensor_outline(Machine *m, const Type *type, uint64_t shape_origin, uint64_t order_origin);
Tensor tensor_on_grid(const Grid *grid);
Buffer *buffer_new(Machine *m, const Contents *contents, const Grid *allocated);
// Gives an outline a new storage, holding `value`, which has its shape.
Tensor tensor_allocate(Machine *m, Tensor outline, Held value);
// A tensor of unknown sizes, such as a token or a generator's state.
Tensor tensor_opaque(Machine *m, uint64_t name, const Step *step);
// A copy of its whole storage, as clone_preserve_strides makes.
Tensor tensor_duplicate(Machine *m, const Tensor *tensor);
Held tensor_held(Machine *m, const Tensor *tensor);
void tensor_write(Machine *m, const Tensor *tensor, Held value, bool in_place);
Answer tensor_overlap(Machine *m, const Tensor *a, const Tensor *b);
// Whether PyTorch takes them for the same elements, so that an op may read one and write the other.
bool tensor_coincide(Machine *m, const Tensor *a, const Tensor *b);
// Notes that an op reaches the tensor's storage by address.
void tensor_addressed(const Tensor *tensor);
uint64_t held_name(Machine *m, Held held);
Held held_atom(Machine *m, uint64_t name, const Grid *shape, const Step *step);
Held held_reshaped(Machine *m, Held held, const Grid *shape);
// Broadcast and converted, as copy_ does it.
Held held_fitted(Machine *m, Held held, const Grid *shape);

typedef enum Derive {
    DERIVE_RESHAPE,   // the parent's elements in row-major order
    DERIVE_ELEMENTS,  // some of the parent's elements
    DERIVE_ADDRESSES, // anything in the parent's storage
} Derive;

// A view whose addresses are unknown. `maybe`: it could also be a copy.
Tensor tensor_derive(Machine *m, const Tensor *parent, Tensor outline, Derive how, uint64_t key,
                     bool maybe);

// views.c
// Learns how the original spells the sizes of its slices, before a view without a type needs one.
void views_learn_sizes(Machine *m, const Graph *g);
Datum run_view(Machine *m);
Datum run_part(Machine *m);     // a getitem of split, chunk or unbind
Datum run_indexing(Machine *m); // a getitem of a tensor
Datum run_scatter(Machine *m);
// The view of a base that auto_functionalized_v2 passes for the argument with that prefix.
Tensor view_for_v2(Machine *m, const Tensor *base, const char *prefix);

// copies.c
bool may_be_plain_copy(const Op *op);
Datum run_possible_copy(Machine *m);
Datum run_copy(Machine *m); // copy and copy_
// What a scatter or `copy` makes of its first operand before it writes.
Tensor copy_for_writing(Machine *m, const Tensor *tensor);
void copy_into(Machine *m, const Tensor *to, const Tensor *from, bool in_place);

// arguments.c
uint64_t scalar_name(Dim value);
uint64_t constant_name(Machine *m, const Value *v); // operands count as their slots
OpFacts op_facts(Machine *m, const Op *op);
void call_begin(Machine *m, const Op *op);
void call_add(Machine *m, Str parameter, uint32_t position, const Value *v);
// A written argument, or item of one, that the node only describes. No tensor means None.
void call_add_tensor(Machine *m, Str parameter, bool in_list, uint32_t index, NodeId node,
                     const Tensor *tensor);
void call_add_length(Machine *m, Str parameter, uint32_t length);
// The running node's arguments from position `first` on, and its keywords.
void call_add_node(Machine *m, uint32_t first);
Seen datum_see(Machine *m, const Datum *datum);

// hazards.c
void call_note_overlaps(Machine *m, Step *step);
const char *operand_words(Machine *m, const Operand *operand);

// calls.c
// Runs m->call: reads its operands and writes those marked. `generator` is 0 unless it draws.
Step *call_run(Machine *m, uint64_t generator, bool has_effect);
// A step that outlasts the next call.
const Step *step_keep(Machine *m, const Step *step);
void call_mark_writes(Machine *m); // those of the running node
uint64_t call_key(Machine *m);     // what call_run would name it, overlaps and draws aside
// The generator's state if the running node draws, else 0.
uint64_t call_generator(const Machine *m);
void call_advance(Machine *m, const Step *step); // moves the generator past a draw
bool call_has_effect(Machine *m, const Op *op);  // that the running node calls
Datum run_call(Machine *m);

// results.c
uint64_t item_name(Machine *m, uint64_t tuple, const Value *key);
// The running node's value, as the result that `name` names.
Datum call_result(Machine *m, const Step *step, uint64_t name);
// Gives the tuple of a wrapper the tensors that its in-place op returns.
void call_return_written(Machine *m, const Datum *tuple);
// A tuple that holds the call's results from index `first` on; `whole`: all in that one item.
Datum tuple_new(Machine *m, const Step *step, uint32_t first, bool whole);
void tuple_set(Machine *m, const Datum *tuple, const Value *key, Datum item);
Datum tuple_item(Machine *m, const Datum *tuple);

// scalars.c
Filling op_filling(const Op *op);
// The same for every way to write one number, or 0 if the running call's is not known.
uint64_t filling_name(Machine *m, Filling filling);

// subgraphs.c
const Body *subgraph_body(Machine *m, const Graph *g);
// Runs `g` in the middle of a node, on inputs of its own if `inputs` points to NULL.
const Datum *subgraph_run(Machine *m, const Graph *g, const Datum **inputs);

// wrappers.c
bool is_generator_wrapper(const Op *op);
Datum run_generator_wrapper(Machine *m);
Datum run_with_effects(Machine *m);
Datum run_auto_functionalized(Machine *m);
Datum run_kernel(Machine *m);

// signatures.c
// Learns what custom ops and kernels write from the graph's functional wrappers.
void signatures_learn(Machine *m, const Graph *g);
// Builds m->call for a direct call of an op that signatures_learn saw. False for any other op.
bool signatures_bind(Machine *m);
uint64_t kernel_name(const Machine *m, const Node *launch);
// Marks the operands of m->call that the running launch writes.
void signatures_mark_launch(Machine *m);

// An argument of the op that an auto_functionalized_v2 node calls.
typedef struct V2Argument {
    Str name;
    const Value *value; // NULL if it is written, and so described by keywords: _x_base_index
    bool is_list;
} V2Argument;

typedef VEC(V2Argument) V2Arguments;

V2Arguments v2_arguments(Machine *m, const Node *node);

// control.c
Datum run_higher_order(Machine *m);
// Runs m->call, which has these arguments, and gives its results and their number. False, with
// nothing run, unless it passes its operands to its subgraphs in a known way.
bool control_run(Machine *m, const V2Arguments *arguments, Datum *results, uint32_t *count);

// machine.c
typedef enum Effort {
    EFFORT_PROVE,    // which is all that a right rewrite takes
    EFFORT_EXPLAIN,  // also keep what it takes to trace a difference
    EFFORT_THOROUGH, // also work out the reads that take many steps
} Effort;

void machine_init(Machine *m, Context *ctx, Arena *arena, uint32_t nodes, Effort effort);
// Runs a graph on these inputs. Returns its outputs, or NULL if the machine's patience ran out.
Datum *machine_run(Machine *m, const Graph *g, const Datum *inputs);
Datum *machine_inputs(Machine *m, const Graph *g);
bool input_is_late(const Node *input);      // only the backward is given it
bool machine_ran(Machine *m, uint64_t key); // whether the first program ran a call with that key
// Whether the first program did the thing of that name. While it runs, this records it.
bool machine_precedent(Machine *m, uint64_t name);
__attribute__((format(printf, 3, 4))) void machine_fault(Machine *m, Status status,
                                                         const char *format, ...);
__attribute__((format(printf, 3, 4))) void machine_assume(Machine *m, const char *code,
                                                          const char *format, ...);
// Stands for a subgraph's constant, which outlasts the call.
Tensor machine_constant(Machine *m, uint64_t name);
// Which of `count` cases this run checks at the call of that name.
uint32_t machine_choose(Machine *m, uint64_t call, uint32_t count);
// The first value that was given for `key`, which may be this one.
uint64_t machine_first(Machine *m, uint64_t key, uint64_t value);
bool machine_recall(const Machine *m, uint64_t key, uint64_t *value);
Datum datum_of_tensor(Tensor tensor);
// An argument of a node of the running graph; a list counts as a constant.
Datum machine_argument(Machine *m, const Node *node, const Value *v);
// The running node's operand at `slot`, taken for a tensor whatever it is.
Tensor machine_tensor(Machine *m, uint32_t slot);

// blame.c
// Reports where and why `got` came to differ from `want`, under the headline "`subject` differs".
Status blame_value(Machine *m, Seen want, Seen got, Site place, const char *subject);
Status blame_step(Machine *m, const Step *want, const Step *got, const char *subject);
// Reports an error for a refutation or for an open question, and returns `status`.
__attribute__((format(printf, 4, 5))) Status blame_verdict(Machine *m, Status status, Site place,
                                                           const char *format, ...);

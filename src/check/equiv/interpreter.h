// The abstract machine that runs both graphs. It has real storages, views and writes, but knows of
// an op's result only a name: a hash of the op, its constants and the fingerprints of what it read.
#pragma once

#include "check/equiv/contents.h"
#include "shape/infer.h"
#include "triton/stated.h"

enum { META_RANK = 14 }; // a tensor of more dimensions is taken as one of unknown sizes

// A layout with its dtype and device. Interned.
typedef struct TensorMeta {
    Layout layout; // of one byte, if `sizes_unknown`
    const Dtype *dtype;
    Str device, special;
    bool sizes_unknown;  // its sizes are unknown
    bool empty;          // it has no elements
    bool injective;      // no two elements share an address, provably
    bool contiguous;     // contiguous, from address 0
    bool dense;          // contiguous once permuted, from address 0
    uint64_t exact;      // names all of it
    uint64_t hash;       // the same, but for the strides of dimensions of size 1
    uint64_t shape;      // names the sizes, dtype and device
    uint64_t strides;    // names those, but for dimensions of size 1
    uint64_t order;      // names their order, which is all that decides those of an op's result
    const Mapping *read; // from its addresses to row-major positions
    Fingerprint weight;  // of `read`
    const struct TensorMeta *row_major; // the packed grid of the same shape
} TensorMeta;

// A value that lies somewhere.
typedef struct Elements {
    const Contents *contents;
    const TensorMeta *meta;
} Elements;

typedef struct AbsStorage {
    const Contents *now;
    const Contents *forward_only;     // without the writes of a joint graph's backward
    struct AbsStorage *root;          // itself, unless `opaque`
    struct OpaqueView *opaque;        // set if it stands for a view whose addresses are unknown
    const TensorMeta *allocated;      // what it was made to hold; NULL if its size is unknown
    const TensorMeta *extent;         // the same, or the one input that lies in it
    uint64_t provenance;              // 0 if its addresses are real; else names how it came about
    uint32_t version;                 // of a root: counts its writes
    uint32_t mark;                    // scratch for one loop; 0 outside it
    const struct CallRecord *pending; // the collective that is still writing it, or NULL
    bool *addressed;                  // of a subgraph's input: set once its storage is addressed
    bool conj_or_neg;                 // it may be read through a conjugate or negative bit
    bool constant;                    // an attr lies in it
} AbsStorage;

typedef struct AbsTensor {
    AbsStorage *storage;
    const TensorMeta *meta;
    uint64_t strides,
        order;          // the grid's if `strides_known`; else they name how the strides came about
    bool strides_known; // the grid's strides are the tensor's, not stand-ins
    bool distinct;      // no two elements share an address
} AbsTensor;

typedef enum AbsKind { ABS_SCALAR, ABS_TENSOR, ABS_TUPLE, ABS_PARTS } AbsKind;

// What a node evaluates to.
typedef struct AbsValue {
    AbsKind kind;
    uint64_t hash; // of a scalar or tuple; scalars include None, subgraphs and objects
    const struct CallRecord *record; // the call that made a scalar or tuple; may be NULL
    union {
        AbsTensor tensor; // also what the PARTS of split or unbind are views of
        struct {
            uint32_t serial; // with a key, finds the items that have been made
            uint32_t first;  // the index at which the call's own results begin
            bool whole;      // that item is all of them
        } tuple;
    };
} AbsValue;

// What reading a datum gave.
typedef struct ValueRead {
    uint64_t hash;
    Elements elements;               // no grid, unless it is a tensor whose elements were read
    const struct CallRecord *record; // that made a scalar
    bool sizes_unknown;              // only its sizes were read, and they are unknown
} ValueRead;

// What a call can tell of an operand beyond its values.
typedef enum Visibility { VISIBLE_VALUES, VISIBLE_STRIDES, VISIBLE_STORAGE } Visibility;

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
    AbsValue val;
    Visibility visible; // at least
} Operand;

typedef struct OperandRead {
    uint64_t label;
    NodeId node;
    ValueRead seen;
} OperandRead;

// Where a result of a subgraph lies, if not in a storage of its own size.
typedef struct ResultPlace {
    AbsTensor within;    // what it may be a view of; no buffer if nothing
    uint64_t provenance; // for AbsStorage.path, or 0
} ResultPlace;

// A call that has run.
typedef struct CallRecord {
    NodeRef site;
    const Op *op;
    uint64_t op_hash; // the same for an op and its in-place twin
    uint64_t constants, generator, overlaps;
    uint64_t key;           // names all of those and the readings
    uint64_t order;         // names the order of its operands' strides
    uint64_t fill;          // names the number that it fills a tensor with, or 0
    const Operand *sent;    // a collective's operands, by reading
    const AbsTensor *like;  // the first operand of an op with an in-place twin, if it lacks strides
    const AbsTensor *alias; // operands that the results may be views of
    uint32_t n_aliases, n_places;
    const ResultPlace *places; // by result
    const OperandRead *reads;
    uint32_t count;
    bool writes, counts_from_end; // the latter: it has a negative `dim`
    const char *hazard;           // says which operands overlap
    bool hazard_certain;
} CallRecord;

// A call while it is put together.
typedef struct PendingCall {
    const Op *op;
    uint64_t constants;
    uint64_t texts; // names its subgraphs node by node
    bool counts_from_end;
    VEC(Operand) operands;
} PendingCall;

// A tensor that an attr holds.
typedef struct Constant {
    NodeRef site;
    uint64_t hash;
    AbsValue val;
    ValueRead initial;
} Constant;

// One of the two programs: a graph, or a pair of halves.
typedef struct Program {
    uint64_t generator; // names the draws so far
    VEC(const CallRecord *) effects, assertions, draws;
    Map repeats; // how often each effect has run, and which symbols are defined
    Map attrs;   // attrs and shared storages, to indices in Interpreter.items
    VEC(Constant) constants;
    VEC(AbsValue) escaped; // what the caller can reach, but not as a plain input or output
} Program;

typedef enum FillKind { FILL_NONE, FILL_ZERO, FILL_ONE, FILL_GIVEN } FillKind;

typedef struct OpFacts {
    uint64_t hash; // the same for an op and its in-place twin; 0 until the op is met
    bool may_be_copy, is_assertion, commutes, ignores_order;
    uint8_t visible;    // a Visibility, of every operand
    uint8_t fill;       // a FillKind
    bool ignores_first; // it reads no element of its first argument
} OpFacts;

// How a result was annotated when it was first made, and from operands of what strides.
typedef struct KnownResult {
    const Type *type;
    uint64_t strides;
} KnownResult;

// An annotation of the running node.
typedef struct Annotation {
    const Type *type;
    uint64_t result;  // names all that decides the sizes, dtype and device
    uint64_t strides; // names what else decides the strides
    const Node *call; // with `index`, the result to infer; NULL if it cannot be
    uint32_t index;
    bool allocates; // it is no view
    bool stale;     // its strides were worked out for other operands
} Annotation;

// A subgraph's output.
typedef struct BodyOutput {
    uint32_t owner; // the first input or output in its storage, counting inputs first
    uint64_t place; // names where it lies and what surrounds it; 0 if it fills a new storage
    bool constant;  // it lies in a constant of the subgraph
} BodyOutput;

// What a run of a subgraph on inputs of its own has shown.
typedef struct BodySummary {
    uint64_t hash;             // the same for two that behave alike
    uint64_t text;             // the same for two with the same nodes
    bool *written, *addressed; // by input
    BodyOutput *outputs;
    uint32_t n_outputs;
    bool writes, addresses, returns_input;
    bool shares;     // an output has no storage of its own
    bool has_effect; // it does more than compute, draw and write its inputs
} BodySummary;

// A symbol that the first program's annotations allow only one value.
typedef struct FixedSymbol {
    const Symbol *symbol;
    Dim value;
} FixedSymbol;

typedef struct CheckNote {
    Status status;
    NodeRef site;
    const char *message;
    const char *code; // of an assumption's note
} CheckNote;

// The graph that is running.
typedef struct GraphFrame {
    AbsValue *values; // by node
    bool *indexed;    // by node: a getitem uses it
    bool backward;    // the running node's writes belong to the backward of a joint graph
    uint64_t scope;   // names a subgraph, whose attrs are its own; else 0
} GraphFrame;

typedef struct Interpreter {
    Context *ctx;
    Arena *arena;
    ContentsReader reader;
    StatedWrites stated;
    // Without it, most steps are made in `scratch_record` and forgotten, and no difference is
    // explained.
    bool explains;
    CallRecord scratch_record;
    VEC(OperandRead) scratch_reads;
    bool two_files;       // the programs were read one by one
    bool by_kernel_table; // both programs have one; otherwise kernels go by index

    Program programs[2];
    Program *program; // the one that is running
    NodeRef site;     // the node that is running
    GraphFrame frame;
    PendingCall call;

    Map meta_index, views; // to indices in `metas`
    VEC(const TensorMeta *) metas;
    const TensorMeta **type_metas; // by type
    uint32_t n_types;
    VEC(OpFacts) op_facts; // by op
    Map item_keys;         // items of tuples, to indices in `items`
    VEC(AbsValue) items;
    uint32_t n_tuples;
    Map fact_keys; // what a view of unknown addresses is known to hold, to indices in `facts`
    VEC(Elements) facts;
    Map model_keys; // by pair of grids, to indices in `models`: see contents_rearrange
    VEC(const Contents *) models;
    VEC(AbsStorage *) stale;
    int64_t budget; // steps left for views of unknown addresses, and for pairs of operands

    // What the first program did, for the second to be measured against.
    Map result_keys; // to indices in `results`
    VEC(KnownResult) results;
    Inference *inference; // NULL until it is needed
    VEC(FixedSymbol) fixed;
    VEC(const BodySummary *) bodies;
    VEC(NodeRef) attrs;
    // Where an op may return one of several storages, each case is checked in a run of its own.
    uint32_t this_case, n_cases;
    VEC(uint64_t) records; // their keys
    Map record_keys;       // of the first `n_indexed` steps
    uint32_t n_indexed;
    Map precedents;
    Map signature_keys; // of ops without a schema and of kernels, to indices in `signatures`
    VEC(struct LearntSchema *) signatures;
    Map names; // of subgraphs, constants, generators and symbols, to indices in `name_list`
    VEC(uint64_t) name_list;
    CheckNote difference;       // the first thing that the second program does and may not
    CheckNote doubt;            // what is left open, though the outcomes agree
    VEC(CheckNote) assumptions; // what it was taken to mean
} Interpreter;

static inline bool in_original(const Interpreter *in) {
    return in->program == &in->programs[0];
}

static inline const Node *ref_node(NodeRef site) {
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
    SALT_AMBIGUOUS,
    SALT_TOKEN,
    SALT_GENERATOR,
    SALT_SYMBOL,
    SALT_CALL,
    SALT_SUBGRAPH,
    SALT_KERNEL,
    SALT_LAUNCH,
    SALT_SIZE,
    SALT_OVERWRITTEN,
    SALT_FILL,
    SALT_TYPE,
    SALT_CASE,
} Salt;

// grid.c
// NULL if the layout is unknown or absurd. `like` gives the device and `special`.
const TensorMeta *meta_of_layout(Interpreter *in, const Layout *layout, const Dtype *dtype,
                                 const TensorMeta *like);
// At offset 0, and row-major if the type has no strides. NULL unless it is a tensor of known sizes.
const TensorMeta *meta_of_type(Interpreter *in, const Type *type);
const TensorMeta *meta_at_offset(Interpreter *in, const TensorMeta *meta,
                                 Dim offset); // itself if it cannot be
const TensorMeta *meta_of_unknown_sizes(Interpreter *in, uint64_t shape);
const TensorMeta *meta_densified(Interpreter *in,
                                 const TensorMeta *meta); // keeps the order of the strides
const TensorMeta *meta_broadcast(Interpreter *in, const TensorMeta *meta,
                                 const TensorMeta *sizes); // NULL if it cannot be
bool meta_repeats(const TensorMeta *meta);                 // it has a stride of 0
bool meta_has_one_order(const TensorMeta *meta); // at most one dimension has several elements
bool type_has_real_strides(const Type *type);
Dim with_fixed_symbols(Interpreter *in, Dim size); // with each pinned symbol replaced

// types.c
const Type *checked_type(Interpreter *in,
                         const Annotation *claim); // of the unknown kind if nothing tells
bool types_conflict(const Type *a, const Type *b); // in what both state
// By the op's rule, from what the operands really are. NULL if that cannot tell.
const Type *type_inferred(Interpreter *in, const Node *call, uint32_t index);
// Faults unless the running node, an integer, has the value with which it is annotated.
void check_annotated_int(Interpreter *in, const AbsValue *val);

// tensor.c
// A tensor with no storage yet, as the type describes it. `origin` names what is not known.
AbsTensor tensor_unallocated(Interpreter *in, const Type *type, uint64_t shape_origin,
                             uint64_t order_origin);
AbsTensor tensor_on_meta(const TensorMeta *meta);
AbsStorage *storage_new(Interpreter *in, const Contents *contents, const TensorMeta *allocated);
// Gives an outline a new storage, holding `value`, which has its shape.
AbsTensor tensor_allocate(Interpreter *in, AbsTensor unallocated, Elements value);
// A tensor of unknown sizes, such as a token or a generator's state.
AbsTensor tensor_of_unknown_sizes(Interpreter *in, uint64_t hash, const CallRecord *record);
// A copy of its whole storage, as clone_preserve_strides makes.
AbsTensor tensor_duplicate(Interpreter *in, const AbsTensor *tensor);
Elements tensor_elements(Interpreter *in, const AbsTensor *tensor);
void tensor_write(Interpreter *in, const AbsTensor *tensor, Elements value, bool in_place);
Answer tensor_overlap(Interpreter *in, const AbsTensor *a, const AbsTensor *b);
// Whether PyTorch takes them for the same elements, so that an op may read one and write the other.
bool tensor_coincide(Interpreter *in, const AbsTensor *a, const AbsTensor *b);
// Notes that an op reaches the tensor's storage by address.
void tensor_addressed(const AbsTensor *tensor);
uint64_t elements_hash(Interpreter *in, Elements elements);
Elements elements_atom(Interpreter *in, uint64_t hash, const TensorMeta *shape,
                       const CallRecord *record);
Elements elements_reshaped(Interpreter *in, Elements elements, const TensorMeta *shape);
// Broadcast and converted, as copy_ does it.
Elements elements_fitted(Interpreter *in, Elements elements, const TensorMeta *shape);

typedef enum ViewReach {
    REACH_RESHAPE,   // the parent's elements in row-major order
    REACH_ELEMENTS,  // some of the parent's elements
    REACH_ADDRESSES, // anything in the parent's storage
} ViewReach;

// A view whose addresses are unknown. `maybe`: it could also be a copy.
AbsTensor opaque_view(Interpreter *in, const AbsTensor *parent, AbsTensor unallocated,
                      ViewReach how, uint64_t key, bool maybe);

// views.c
// Learns how the original spells the sizes of its slices, before a view without a type needs one.
void views_learn_sizes(Interpreter *in, const Graph *g);
AbsValue run_view(Interpreter *in);
AbsValue run_part(Interpreter *in);     // a getitem of split, chunk or unbind
AbsValue run_indexing(Interpreter *in); // a getitem of a tensor
AbsValue run_scatter(Interpreter *in);
// The view of a base that auto_functionalized_v2 passes for the argument with that prefix.
AbsTensor view_for_v2(Interpreter *in, const AbsTensor *base, const char *prefix);

// copies.c
bool may_be_plain_copy(const Op *op);
AbsValue run_possible_copy(Interpreter *in);
AbsValue run_copy(Interpreter *in); // copy and copy_
// What a scatter or `copy` makes of its first operand before it writes.
AbsTensor copy_for_writing(Interpreter *in, const AbsTensor *tensor);
void copy_into(Interpreter *in, const AbsTensor *to, const AbsTensor *from, bool in_place);

// arguments.c
uint64_t scalar_hash(Dim value);
uint64_t constant_hash(Interpreter *in, const Value *v); // operands count as their slots
OpFacts op_facts(Interpreter *in, const Op *op);
void call_begin(Interpreter *in, const Op *op);
void call_add(Interpreter *in, Str parameter, uint32_t position, const Value *v);
// A written argument, or item of one, that the node only describes. No tensor means None.
void call_add_tensor(Interpreter *in, Str parameter, bool in_list, uint32_t index, NodeId node,
                     const AbsTensor *tensor);
void call_add_length(Interpreter *in, Str parameter, uint32_t length);
// The running node's arguments from position `first` on, and its keywords.
void call_add_node(Interpreter *in, uint32_t first);
ValueRead value_read(Interpreter *in, const AbsValue *val);

// hazards.c
void call_note_overlaps(Interpreter *in, CallRecord *record);
const char *operand_words(Interpreter *in, const Operand *operand);

// calls.c
// Runs m->call: reads its operands and writes those marked. `generator` is 0 unless it draws.
CallRecord *call_run(Interpreter *in, uint64_t generator, bool has_effect);
// A step that outlasts the next call.
const CallRecord *record_keep(Interpreter *in, const CallRecord *record);
void call_mark_writes(Interpreter *in); // those of the running node
uint64_t call_key(Interpreter *in);     // what call_run would name it, overlaps and draws aside
// The generator's state if the running node draws, else 0.
uint64_t call_generator(const Interpreter *in);
void call_advance(Interpreter *in, const CallRecord *record); // moves the generator past a draw
bool call_has_effect(Interpreter *in, const Op *op);          // that the running node calls
AbsValue run_call(Interpreter *in);

// results.c
uint64_t item_hash(Interpreter *in, uint64_t tuple, const Value *key);
// The running node's value, as the result that `name` names.
AbsValue call_result(Interpreter *in, const CallRecord *record, uint64_t hash);
// Gives the tuple of a wrapper the tensors that its in-place op returns.
void call_return_written(Interpreter *in, const AbsValue *tuple);
// A tuple that holds the call's results from index `first` on; `whole`: all in that one item.
AbsValue tuple_new(Interpreter *in, const CallRecord *record, uint32_t first, bool whole);
void tuple_set(Interpreter *in, const AbsValue *tuple, const Value *key, AbsValue item);
AbsValue tuple_item(Interpreter *in, const AbsValue *tuple);

// scalars.c
FillKind op_fill(const Op *op);
// The same for every way to write one number, or 0 if the running call's is not known.
uint64_t fill_hash(Interpreter *in, FillKind fill);

// subgraphs.c
const BodySummary *subgraph_body(Interpreter *in, const Graph *g);
// Runs `g` in the middle of a node, on inputs of its own if `inputs` points to NULL.
const AbsValue *subgraph_run(Interpreter *in, const Graph *g, const AbsValue **inputs);

// wrappers.c
bool is_generator_wrapper(const Op *op);
AbsValue run_generator_wrapper(Interpreter *in);
AbsValue run_with_effects(Interpreter *in);
AbsValue run_auto_functionalized(Interpreter *in);
AbsValue run_kernel(Interpreter *in);

// signatures.c
// Learns what custom ops and kernels write from the graph's functional wrappers.
void signatures_learn(Interpreter *in, const Graph *g);
// Builds m->call for a direct call of an op that signatures_learn saw. False for any other op.
bool signatures_bind(Interpreter *in);
uint64_t kernel_hash(const Interpreter *in, const Node *launch);
// Marks the operands of m->call that the running launch writes.
void signatures_mark_launch(Interpreter *in);

// An argument of the op that an auto_functionalized_v2 node calls.
typedef struct V2Argument {
    Str name;
    const Value *value; // NULL if it is written, and so described by keywords: _x_base_index
    bool is_list;
} V2Argument;

typedef VEC(V2Argument) V2Arguments;

V2Arguments v2_arguments(Interpreter *in, const Node *node);

// control.c
AbsValue run_higher_order(Interpreter *in);
// Runs m->call, which has these arguments, and gives its results and their number. False, with
// nothing run, unless it passes its operands to its subgraphs in a known way.
bool control_run(Interpreter *in, const V2Arguments *arguments, AbsValue *results, uint32_t *count);

// machine.c
typedef enum Effort {
    EFFORT_PROVE,    // which is all that a right rewrite takes
    EFFORT_EXPLAIN,  // also keep what it takes to trace a difference
    EFFORT_THOROUGH, // also work out the reads that take many steps
} Effort;

void interpreter_init(Interpreter *in, Context *ctx, Arena *arena, uint32_t nodes, Effort effort);
// Runs a graph on these inputs. Returns its outputs, or NULL if the machine's patience ran out.
AbsValue *run_graph(Interpreter *in, const Graph *g, const AbsValue *inputs);
AbsValue *make_inputs(Interpreter *in, const Graph *g);
bool input_is_backward(const Node *input); // only the backward is given it
bool original_ran(Interpreter *in,
                  uint64_t key); // whether the first program ran a call with that key
// Whether the first program did the thing of that name. While it runs, this records it.
bool original_did(Interpreter *in, uint64_t hash);
__attribute__((format(printf, 3, 4))) void note_difference(Interpreter *in, Status status,
                                                           const char *format, ...);
__attribute__((format(printf, 3, 4))) void note_assumption(Interpreter *in, const char *code,
                                                           const char *format, ...);
// Stands for a subgraph's constant, which outlasts the call.
AbsTensor subgraph_constant(Interpreter *in, uint64_t hash);
// Which of `count` cases this run checks at the call of that name.
uint32_t choose_case(Interpreter *in, uint64_t call, uint32_t count);
// The first value that was given for `key`, which may be this one.
uint64_t memo_first(Interpreter *in, uint64_t key, uint64_t value);
bool memo_recall(const Interpreter *in, uint64_t key, uint64_t *value);
AbsValue tensor_as_value(AbsTensor tensor);
// An argument of a node of the running graph; a list counts as a constant.
AbsValue argument_value(Interpreter *in, const Node *node, const Value *v);
// The running node's operand at `slot`, taken for a tensor whatever it is.
AbsTensor operand_tensor(Interpreter *in, uint32_t slot);

// blame.c
// Reports where and why `got` came to differ from `want`, under the headline "`subject` differs".
Status explain_values(Interpreter *in, ValueRead want, ValueRead got, NodeRef place,
                      const char *subject);
Status explain_records(Interpreter *in, const CallRecord *want, const CallRecord *got,
                       const char *subject);
// Reports an error for a refutation or for an open question, and returns `status`.
__attribute__((format(printf, 4, 5))) Status report_verdict(Interpreter *in, Status status,
                                                            NodeRef place, const char *format, ...);

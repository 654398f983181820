// What a call is given, and the record that is kept of it once it has run.
#pragma once

#include "check/equiv/interpreter.h"
#include "ir/effects.h"

// What a call can tell of an operand.
typedef enum Visibility { VISIBLE_VALUES, VISIBLE_STRIDES, VISIBLE_STORAGE } Visibility;

// An operand of a call, wherever in the arguments it stands.
typedef struct Operand {
    uint64_t label; // a hash of its parameter and its place in that
    Str parameter;  // may be NULL
    uint32_t index; // in a list
    uint32_t slot;
    NodeId node;
    bool in_list, written;
    bool leading; // in the first parameter
    AbsValue val;
    Visibility visible; // at least
} Operand;

typedef struct OperandRead {
    uint64_t label;
    NodeId node;
    ValueRead seen;
} OperandRead;

// Where a result lies, if not in a new storage of its own size.
typedef struct ResultPlace {
    AbsTensor within;    // what it may be a view of; no storage if nothing
    uint64_t provenance; // for its storage, or 0
} ResultPlace;

// A call that has run.
struct CallRecord {
    NodeRef site;
    const Op *op;
    uint64_t op_hash, constants, generator, overlaps; // hashes
    uint64_t key;                                     // a hash of those and of the reads
    uint64_t order;                                   // of the order of its operands' strides
    uint64_t dtypes;       // of its operands, where `key` leaves out which floats those are
    uint64_t fill;         // of the number that it fills a tensor with, or 0
    const Operand *sent;   // a collective's operands, by read
    const AbsTensor *like; // the first operand of an op with an in-place twin, if it lacks strides
    ResultPlace *places;   // by result
    const OperandRead *reads;
    uint32_t n_places, count;
    bool writes, counts_from_end; // the latter: it has a negative `dim`
    const char *hazard;           // says which operands overlap
    bool hazard_certain;
};

typedef enum FillKind { FILL_NONE, FILL_ZERO, FILL_ONE, FILL_GIVEN } FillKind;

typedef struct OpFacts {
    uint64_t hash; // the same for an op and its in-place twin; 0 until the op is met
    bool is_assertion, commutes, ignores_order;
    bool ignores_first; // it reads no element of its first argument
    Visibility visible; // of every operand
    FillKind fill;
    int8_t may_be_copy; // a cache for copies.c: 1, -1, or 0 until it is asked
} OpFacts;

// The call that is being put together.
typedef struct PendingCall {
    const Op *op;
    uint64_t constants, subgraphs; // hashes; the latter of their nodes
    bool counts_from_end;
    VEC(Operand) operands;
    VEC(OpFacts) op_facts; // by op
    // Unless a difference is to be explained, most records are made here and forgotten.
    CallRecord scratch;
    VEC(OperandRead) scratch_reads;
} PendingCall;

// arguments.c
OpFacts *op_facts(Interpreter *in, const Op *op);
uint64_t parameter_label(Str parameter, uint32_t position); // by position if it has no name
void call_begin(Interpreter *in, const Op *op);
void call_add(Interpreter *in, Str parameter, uint32_t position, const Value *v);
// A written argument that auto_functionalized_v2 passes as `views`, which have no storage for None.
void call_add_views(Interpreter *in, const CallArgument *argument, uint32_t position,
                    const AbsTensor *views);
// The running node's arguments from position `first` on, and its keywords.
void call_add_node(Interpreter *in, uint32_t first);
void call_mark_writes(Interpreter *in); // those of the running node

// hazards.c
void call_note_overlaps(Interpreter *in, CallRecord *record);
const char *operand_words(Interpreter *in, const Operand *operand);

// fill.c
FillKind op_fill(const Op *op);
bool fill_number(const Node *node, FillKind fill, double *number); // if a double holds it
// The same for every way to write one number, or 0 if the running call's is not known.
uint64_t fill_hash(Interpreter *in, FillKind fill);

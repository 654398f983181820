// Triton IR, as far as memory accesses need it: ops, their operands and their control flow.
#pragma once

#include "support/arena.h"
#include "support/vec.h"

#include <stdbool.h>

// What an op does to addresses. ops.c assigns these by name.
typedef enum TtirKind {
    TTIR_UNKNOWN, // may do anything with its operands
    TTIR_PURE,    // computes something that we do not follow
    TTIR_FOREIGN, // inline assembly or a library call; UNKNOWN unless it is declared pure
    TTIR_CONSTANT,
    TTIR_POISON,
    TTIR_MOVE,   // its first operand in another shape or type
    TTIR_EXTEND, // a MOVE that keeps an integer's value
    TTIR_OFFSET, // its first operand, displaced or described by the others
    TTIR_MERGE,  // its elements are those of its operands
    TTIR_SELECT,
    TTIR_ADD,
    TTIR_SUB,
    TTIR_MUL,
    TTIR_DIV,
    TTIR_REM,
    TTIR_AND,
    TTIR_OR,
    TTIR_XOR,
    TTIR_COMPARE,
    TTIR_LOAD, // the three accesses have the address first
    TTIR_STORE,
    TTIR_UPDATE,
    TTIR_CALL,
    TTIR_RETURN,
    TTIR_FOR,
    TTIR_IF,
    TTIR_WHILE,
    TTIR_CONDITION,
    TTIR_YIELD,
    TTIR_COMBINE, // a reduction or scan, which runs a region on elements
    TTIR_BRANCH,
} TtirKind;

TtirKind ttir_kind(const char *name);

// A scalar that is known before the kernel runs.
typedef struct TtirConstant {
    enum { TTIR_NOT_CONSTANT, TTIR_INT, TTIR_FLOAT } kind;
    double value; // an integer fits 32 bits; a Boolean is 0 or 1
} TtirConstant;

// Values are numbered from 0 in each function.
typedef struct TtirBlock {
    uint32_t index; // in its function, in order of definition
    bool defined;
    U32Vec args;
    VEC(struct TtirOp *) ops;
} TtirBlock;

typedef struct TtirRegion {
    VEC(TtirBlock *) blocks; // never empty
} TtirRegion;

typedef struct TtirSuccessor {
    TtirBlock *block;
    uint32_t first_operand; // those from here up to the next successor's are its arguments
} TtirSuccessor;

typedef struct TtirOp {
    TtirKind kind;
    const char *name;
    uint32_t first_result, n_results;
    U32Vec operands;
    VEC(TtirRegion *) regions;
    VEC(TtirSuccessor) successors;
    const struct TtirFunction *callee;
    const char *word; // the first word after its name: a predicate or a literal; or ""
    const char *type; // the last word of its line, which is a scalar op's type; or ""
} TtirOp;

typedef struct TtirFunction {
    bool defined;
    uint32_t n_values, n_blocks;
    TtirRegion body;     // the first block's arguments are the function's
    VEC(bool) addresses; // by argument: whether it is a pointer or a descriptor
} TtirFunction;

typedef struct TtirModule {
    const TtirFunction *entry; // NULL if the text could not be read; then:
    const char *error;         // "line 12: %4 is not defined"
} TtirModule;

// Reads TTIR as Triton prints it, one op to a line. Accepts any bytes.
TtirModule ttir_parse(Arena *arena, const char *text, size_t size);

typedef enum AccessBits {
    ACCESS_READ = 1 << 0,
    ACCESS_WRITE = 1 << 1,   // a store's address was followed to this argument
    ACCESS_ASSUMED = 1 << 2, // it may be written in a way that could not be followed
} AccessBits;

typedef struct TtirAccess {
    const uint8_t *arguments; // AccessBits by argument of the entry function
    const char *doubt;        // why anything is ACCESS_ASSUMED; else NULL
} TtirAccess;

// Finds what the kernel reads and writes. `known` is NULL, or holds a constant for each argument;
// branches that those decide are not followed.
TtirAccess ttir_access(Arena *arena, const TtirFunction *entry, const TtirConstant *known);

// The result of a scalar op on two known operands; a unary op ignores `b`.
TtirConstant ttir_fold(const TtirOp *op, TtirConstant a, TtirConstant b);

// Python-like values: the arguments of calls, and also the trees of the report and kernel table.
#pragma once

#include "ir/type.h"

typedef uint32_t NodeId; // a position in a graph
#define NO_NODE UINT32_MAX

typedef enum ValueKind {
    VALUE_NONE,
    VALUE_BOOL,     // integer
    VALUE_INT,      // integer
    VALUE_FLOAT,    // number
    VALUE_STRING,   // text
    VALUE_NODE,     // node; only on the way into graph_add, or out of node_call_expand
    VALUE_OPERAND,  // slot: how a stored call refers to node->inputs[slot]
    VALUE_SYMBOLIC, // dim: a symbolic size written in place
    VALUE_DTYPE,    // dtype
    VALUE_DEVICE,   // text: "cuda:0"
    VALUE_ENUM,     // text: a layout or memory format, as after "torch.": "strided"
    VALUE_OP,       // op
    VALUE_ELLIPSIS,
    VALUE_OPAQUE, // text: Python source that we do not interpret
    VALUE_LIST,   // items[count], as are the three below
    VALUE_TUPLE,
    VALUE_SLICE,   // start, stop, step
    VALUE_COMPLEX, // two floats
    VALUE_DICT,    // `count` pairs: key at items[2 * i], value at items[2 * i + 1]
} ValueKind;

typedef struct Value {
    uint8_t kind;  // a ValueKind
    bool growable; // its items came from value_push or dict_put
    uint32_t count;
    union {
        int64_t integer;
        double number;
        Str text; // always interned
        NodeId node;
        uint32_t slot;
        Dim dim;
        const Dtype *dtype;
        const struct Op *op;
        const struct Value *items;
    };
} Value;

#define NONE_VALUE ((Value){.kind = VALUE_NONE})
#define EMPTY_LIST ((Value){.kind = VALUE_LIST})
#define EMPTY_DICT ((Value){.kind = VALUE_DICT})
#define BOOL_VALUE(b) ((Value){.kind = VALUE_BOOL, .integer = (b) ? 1 : 0})
#define INT_VALUE(i) ((Value){.kind = VALUE_INT, .integer = (i)})
#define FLOAT_VALUE(f) ((Value){.kind = VALUE_FLOAT, .number = (f)})
#define NODE_VALUE(id) ((Value){.kind = VALUE_NODE, .node = (id)})
#define ITEMS_VALUE(k, array, n) ((Value){.kind = (k), .count = (n), .items = (array)})
// A list on the stack, enough for graph_add: LIST_OF(NODE_VALUE(x), INT_VALUE(0)).
#define LIST_OF(...)                                                                               \
    ITEMS_VALUE(VALUE_LIST, ((const Value[]){__VA_ARGS__}),                                        \
                sizeof((const Value[]){__VA_ARGS__}) / sizeof(Value))

Value string_value(Context *ctx, const char *text); // None for NULL
Value dim_value(Dim d);                             // an INT or a SYMBOLIC

static inline bool value_is_sequence(const Value *v) {
    return v && (v->kind == VALUE_LIST || v->kind == VALUE_TUPLE);
}

// The length of v->items: twice the count for a dict, 0 for a leaf.
static inline uint32_t value_width(const Value *v) {
    return v->kind == VALUE_DICT ? 2 * v->count : v->kind >= VALUE_LIST ? v->count : 0;
}

// Building. The items go into the context's arena.
void value_push(Context *ctx, Value *list, Value item);
void dict_put(Context *ctx, Value *dict, const char *key, Value item); // replaces; linear time

// Reading. All accept NULL and values of another kind, so that lookups can be chained.
const Value *dict_get(const Value *dict, const char *key);
const Value *value_at(const Value *sequence, uint32_t index);
int64_t value_int(const Value *v, int64_t fallback); // an INT or a BOOL
double value_number(const Value *v, double fallback);
Str value_text(const Value *v); // of a STRING; else NULL

// Exact: 1, 1.0 and True differ, as do 0.0 and -0.0; NaNs of one sign are equal.
bool value_equal(const Value *a, const Value *b);
uint64_t value_hash(uint64_t seed, const Value *v); // for tables; differs between runs
Value value_copy(Arena *arena, const Value *v);     // deep

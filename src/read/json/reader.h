// What the parts of the JSON reader share. After an error, which the cursor remembers, each
// function returns something harmless, so callers check once per element.
#pragma once

#include "ir/module.h"
#include "read/json/cursor.h"

typedef enum TableKind {
    TABLE_SYMBOLS,
    TABLE_OPS,
    TABLE_TYPES,
    TABLE_SOURCES,
    TABLE_MODULES,
    TABLE_KERNELS,
    TABLE_COUNT,
} TableKind;

extern const char *const table_words[];

typedef struct JsonReader {
    Context *ctx;
    Module *module;
    JsonCursor *c;
    Arena *arena;
    bool table_read[TABLE_COUNT];
    VEC(const void *) tables[TABLE_COUNT];
    U32Vec type_weights; // how many types each one holds, nested ones included
    Map subgraphs;       // by name, to their place in the module
    U32Vec node_of_name; // by str_index, in the graph being read; stale entries remain
    Set patterns;        // see repeats.h
    const Graph *graph;  // being read; NULL within a table
    Value *values;       // a stack for the arguments of one element
    size_t values_left;
} JsonReader;

// Each checks the member's JSON type. `member` may be NULL, which gives NULL or the fallback.
Str json_text(JsonReader *r, const cJSON *member);
int64_t json_integer(JsonReader *r, const cJSON *member, int64_t least, int64_t most,
                     int64_t fallback);
bool json_flag(JsonReader *r, const cJSON *member);
int json_word(JsonReader *r, const cJSON *member, const char *const *words); // 0 for NULL
uint32_t json_word_set(JsonReader *r, const cJSON *member, const char *const *words);
const cJSON *json_items(JsonReader *r, const cJSON *member); // the first item of an array
bool json_is_object(JsonReader *r, const cJSON *element, const char *what);
uint32_t json_count(const cJSON *first);
Dim json_dim(JsonReader *r, const cJSON *member);

// Values last until the reader ends; those of nodes only until the next element.
Value json_arguments(JsonReader *r, const cJSON *array);
Value json_keywords(JsonReader *r, const cJSON *object);
Value json_plain(JsonReader *r, const cJSON *json, uint32_t depth);

void json_read_table(JsonReader *r, TableKind kind);
// The entry that `member` gives the index of. Reads the table now if it comes later in the file.
const void *json_entry(JsonReader *r, TableKind kind, const cJSON *member);

void json_read_node(JsonReader *r, Graph *g);
NodeId json_find_node(const JsonReader *r, Str name);

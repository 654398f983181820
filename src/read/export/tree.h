// What the files of the export reader share.
#pragma once

#include "ir/module.h"
#include "support/file.h"

#include <cjson/cJSON.h>

typedef struct Export {
    Context *ctx;
    Module *module;
    Arena *arena;
    Bytes text;
    Map subgraph_names;
    const char *subject; // what is being read, for errors
    bool failed;
} Export;

// One graph of the file.
typedef struct ExportGraph {
    Export *x;
    Graph *g;
    uint32_t depth;
    Map nodes; // by name
    Map type_index;
    VEC(const Type *) types;
} ExportGraph;

// tree.c
// Parses the text, keeping its large integers and non-finite floats. NULL after a diagnostic.
const cJSON *export_parse(Export *x);
__attribute__((format(printf, 3, 4))) void export_fail(Export *x, const char *code,
                                                       const char *format, ...);
// Each fails if the item is missing or of another kind.
int64_t export_int(Export *x, const cJSON *item);
Value export_integer(Export *x, const cJSON *item); // an argument, which may be unsigned
double export_float(Export *x, const cJSON *item);
Str export_string(Export *x, const cJSON *item);
// A union's one member, whose name says which case it is. Never NULL.
const cJSON *export_case(Export *x, const cJSON *item);

static inline const cJSON *export_member(const cJSON *object, const char *name) {
    return cJSON_IsObject(object) ? cJSON_GetObjectItemCaseSensitive(object, name) : NULL;
}

#define FOR_ITEMS(item, x, list)                                                                   \
    for (const cJSON *(item) = (list) ? (list)->child : NULL; (item) && !(x)->failed;              \
         (item) = (item)->next)

// values.c
void read_type_tables(ExportGraph *s, const cJSON *graph);
const Type *type_of_name(const ExportGraph *s, Str name); // NULL if the tables lack it
// The name in a tensor, symbolic scalar or object; NULL for a constant or a list.
Str argument_name(Export *x, const cJSON *chosen);
Value read_argument(ExportGraph *s, const cJSON *argument, uint32_t depth);

// export.c
// Reads a subgraph and adds the attr that holds it.
NodeId add_subgraph(ExportGraph *s, const cJSON *argument);

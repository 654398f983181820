// A model repeats its layers, so most nodes differ from an earlier one only in their name, their
// operands and their module. With those cut out, each kind of line is parsed once:
//
//     {"name":"mm_7","op":"aten.mm.default","args":["%view_9","%t_4"],"type":3,"module":41}
//     {"name":"","op":"aten.mm.default","args":["%","%"],"type":3,"module":0}
#pragma once

#include "read/json/reader.h"

enum { LONGEST_LINE = 512, MOST_NAMES = 16 };

typedef struct NodeLine {
    size_t end;                 // in the file
    size_t size;                // of `pattern`; 0 if the line is not as graphopt writes one
    char pattern[LONGEST_LINE]; // the line without its names and its module
    Bytes names[MOST_NAMES];    // its own, and then each string that starts with %
    uint32_t n_names;
    int64_t module; // -1 for none
    uint64_t hash;
} NodeLine;

// Adds the node on the cursor's line, and steps over it, if it repeats one that was remembered.
bool json_repeat_node(JsonReader *r, Graph *g, NodeLine *line);
// `node` is what that line was parsed into. Its operands must be in the order of the text.
void json_remember_node(JsonReader *r, const NodeLine *line, const Node *node);

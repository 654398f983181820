// Reading any supported input. The format is detected from the content.
#pragma once

#include "read/overrides.h"
#include "support/file.h"

// One graph that a file or a folder holds.
typedef struct Listing {
    const char *kind; // "joint", "forward", "backward", "inference", ...
    Str compile_id;   // or NULL
    int64_t rank;     // or -1
    uint32_t line;    // where it starts
    uint32_t nodes;   // 0 if it has errors
    Str file;         // which of a folder's files has it; NULL if the input is one file
    uint32_t index_in_file;
} Listing;

// A file that has been decoded and searched for graphs, or a folder of such files.
typedef struct Input {
    Context *ctx;
    Str path;
    VEC(Listing) graphs;
    struct InputState *state;
    struct Input *open_file; // of a folder: the one that a graph was last loaded from
} Input;

// Reads a file, or standard input for "-". Of a ZIP file it reads only the graph, so the weights
// in a .pt2 may have any size.
Status input_read(Context *ctx, const char *path, Bytes *bytes);
// `bytes` must outlive the input. Fails, with a diagnostic, if they hold no graph.
Status input_open(Context *ctx, const char *path, Bytes bytes, Input *input);
bool input_is_folder(const char *path);
// Lists the graphs of a run, in the order in which it made them.
Status input_open_folder(Context *ctx, const char *path, Input *input);
// Which graph to take when the user names none: the only one, or the only joint. Otherwise it
// lists them in a diagnostic and fails.
Status input_choose(const Input *input, uint32_t *index);
// The index of the graph that the user calls `number`, counting from 1.
Status input_number(const Input *input, const char *number, uint32_t *index);
// Loads graph `index`, counted from 0, with read_options applied. The module has been verified.
Status input_load(const Input *input, uint32_t index, Module **module);
// Appends the line that `graphopt list` shows for graph `index`, without a line break.
void listing_print(Buf *out, const Input *input, uint32_t index);
Place listing_place(const Input *input, uint32_t index); // where that graph starts

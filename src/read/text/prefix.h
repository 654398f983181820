// The prefix that loggers, launchers and editors put before each line of a graph.
//
// No format is known in advance: the prefix is learnt from the graph's first line. Its words
// without digits and its punctuation must recur. Words with digits are fields. Those that name the
// writer (a rank, a process) tell interleaved graphs apart; clocks and line numbers may change.
#pragma once

#include "read/text/document.h"

enum { PREFIX_TOKENS = 160, PREFIX_BYTES = 1024 };

// Work is counted in tokens. Searching this many bytes takes about as long as reading one.
enum { BYTES_PER_TOKEN = 16 };

typedef struct PrefixToken {
    Line text;
    bool is_field, names_writer;
} PrefixToken;

typedef struct Prefix {
    uint32_t count;
    PrefixToken tokens[PREFIX_TOKENS];
} Prefix;

// Learns from what precedes `start` in line `index`, and from the lines after it. Returns the
// work that took.
size_t prefix_learn(Prefix *prefix, const Document *doc, uint32_t index, const char *start);
// What follows the prefix in `line`, or NULL if it lacks it. `*writer` identifies who wrote it.
const char *prefix_match(const Prefix *prefix, Line line, uint64_t *writer);
size_t prefix_work(const Prefix *prefix, Line line); // the most that prefix_match takes
// Whether the two match the same lines and identify writers alike.
bool prefix_same(const Prefix *a, const Prefix *b);
// The rank that the line it was learnt from names, or -1.
int64_t prefix_rank(const Prefix *prefix);

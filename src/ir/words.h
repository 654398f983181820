// The words that stand for a node's enumerations in the JSON format. Each list ends with NULL and
// is indexed by the enumeration, or by the flag's bit; "" is a value that is never written.
#pragma once

#include <stdint.h>

enum { JSON_FORMAT_VERSION = 1 };

extern const char *const role_words[], *const tag_words[], *const policy_words[],
                                                               *const node_flag_words[],
                                                                   *const type_kind_words[],
                                                                       *const graph_kind_words[],
                                                                           *const op_tag_words[];
extern const uint32_t op_tag_flags[]; // the OpFlag of each of op_tag_words

int word_index(const char *const *words, const char *word); // -1 if it is not there, or NULL

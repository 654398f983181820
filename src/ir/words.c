#include "ir/words.h"

#include "ir/op.h"

const char *const role_words[] = {"primal",        "tangent",        "saved", "forward_seed",
                                  "backward_seed", "backward_state", NULL};
const char *const tag_words[] = {
    "", "is_forward", "is_backward", "must_be_in_forward", "must_be_in_backward", NULL};
const char *const policy_words[] = {"",
                                    "must_save",
                                    "prefer_save",
                                    "must_recompute",
                                    "prefer_recompute",
                                    "must_cpu_offload",
                                    "prefer_cpu_offload",
                                    NULL};
const char *const node_flag_words[] = {"static",        "token",       "donated",
                                       "backward_hook", "unchecked",   "was_in_place",
                                       "inferred",      "overwritten", NULL};
const char *const type_kind_words[] = {"unknown", "tensor", "int",    "float", "bool",
                                       "none",    "tuple",  "opaque", NULL};
const char *const graph_kind_words[] = {"plain", "joint", "forward", "backward", NULL};
const char *const op_tag_words[] = {"random",    "effect",         "collective",
                                    "pointwise", "data_dependent", NULL};
const uint32_t op_tag_flags[] = {OP_RANDOM, OP_EFFECT, OP_COLLECTIVE, OP_POINTWISE,
                                 OP_DATA_DEPENDENT};

int word_index(const char *const *words, const char *word) {
    // They are too short to be worth a call of strcmp.
    for (int i = 0; word && words[i]; i++)
        for (const char *a = words[i], *b = word; *a == *b; a++, b++)
            if (!*a)
                return i;
    return -1;
}

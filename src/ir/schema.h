// The parser of PyTorch's operator schemas.
#pragma once

#include "ir/value.h"

typedef struct Param {
    Str name;       // may be NULL on a result
    Str type;       // without its alias annotation: "Tensor?", "SymInt[]"
    bool is_tensor; // also optional tensors and lists of them
    bool is_list, keyword_only, written;
    char alias; // the letter of its alias set, or 0
    bool has_default;
    Value default_value;
} Param;

typedef VEC(Param) ParamVec;

// Reads "(Tensor(a!) x, float by=1.) -> ()" into two empty lists. False if the text is malformed.
bool schema_parse(Context *ctx, const char *signature, ParamVec *params, ParamVec *results);

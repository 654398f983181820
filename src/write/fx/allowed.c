// What a graph may name in a file that will be run. A graph can come from anyone, so it gets
// PyTorch's operators, arithmetic and literals, and no path to any other Python object.
#include "write/fx/python.h"
#include "write/fx/writer.h"

#include <stdlib.h>

static bool has_word(const char *list, const char *word) {
    return text_listed(list, word, strlen(word));
}

static int compare_prefix(const void *prefix, const void *row) {
    return strncmp(prefix, *(const char *const *)row, strlen(prefix));
}

// Operators that read or write files.
static bool touches_files(const Op *op) {
    return has_word("aten.save aten.from_file debugprims.load_tensor ", op->packet) ||
           has_word("aten.save aten.from_file debugprims.load_tensor ", op->name);
}

// Whether torch.NAME and Tensor.NAME are the Python face of an ATen operator.
static bool is_aten_function(Arena *arena, const char *name) {
    static const char *const names[] = {
#define ROW(name, ...) name,
#include "ir/op_table.def"
#undef ROW
    };
    return !strchr(name, '.') && !has_word("save load from_file type ", name) &&
           bsearch(arena_printf(arena, "aten.%s.", name), (const void *)names, COUNT_OF(names),
                   sizeof *names, compare_prefix);
}

static bool is_public_name(const char *name) {
    return python_is_identifier(name, strlen(name)) && !text_starts(name, "__");
}

static bool is_python_function(Arena *arena, const char *path) {
    static const char *const modules[] = {
        "math.",          "torch.nn.functional.", "torch.functional.", "torch.linalg.",
        "torch.fft.",     "torch.special.",       "torch._C._nn.",     "torch._C._linalg.",
        "torch._C._fft.", "torch._C._special.",
    };
    for (size_t i = 0; i < COUNT_OF(modules); i++)
        if (text_starts(path, modules[i]))
            return is_public_name(path + strlen(modules[i]));
    if (!text_starts(path, "torch."))
        return has_word("abs bool complex divmod float int len max min pow round slice sum ", path);
    const char *name = path + strlen("torch.");
    return is_aten_function(arena, name) ||
           has_word("Size _assert _check _check_is_size as_tensor numel tensor "
                    "_C._set_grad_enabled ",
                    name) ||
           (is_public_name(name) && (text_starts(name, "sym_") || text_starts(name, "_sym_")));
}

static bool reads_tensor_field(const Node *node) {
    Str field = node ? value_text(value_at(&node->call->args, 1)) : NULL;
    return field && has_word("H T data device dtype grad imag indices is_cuda layout mH mT ndim "
                             "real requires_grad shape values ",
                             field);
}

bool fx_may_call(Arena *arena, const Op *op, const Node *call) {
    const char *dot = strchr(op->name, '.'), *rest = dot ? dot + 1 : "";
    if (text_starts(op->name, "operator."))
        return has_word(
            "abs add and_ concat contains eq floordiv ge getitem gt iadd iand ifloordiv "
            "ilshift imatmul imod imul index inv invert ior ipow irshift is_ is_not "
            "isub itruediv ixor le lshift lt matmul mod mul ne neg not_ or_ pos pow "
            "rshift setitem sub truediv truth xor ",
            rest);
    if (text_starts(op->name, "method."))
        return is_aten_function(arena, rest) ||
               has_word("__getitem__ __setitem__ bfloat16 bool byte char contiguous cpu cuda dim "
                        "double element_size float half int long ndimension nelement new_tensor "
                        "numel requires_grad_ short size storage_offset stride to tolist ",
                        rest);
    if (text_starts(op->name, "module."))
        return fx_is_plain_path(rest);
    rest += text_starts(rest, "builtins.") ? strlen("builtins.") : 0;
    return text_is(rest, "getattr") ? reads_tensor_field(call) : is_python_function(arena, rest);
}

bool fx_may_look_up(const Op *op) {
    if (touches_files(op))
        return false;
    if (op_has(op, OP_KNOWN) && !op_has(op, OP_CUSTOM) && op->schema)
        return true;
    // These are functions of torch.ops itself.
    if (op->name[0] == '.' ||
        text_listed("load_library import_module ", op->name, strcspn(op->name, ".")))
        return false;
    for (const char *part = op->name; part; part = strchr(part + 1, '.'))
        if (text_starts(part + (*part == '.'), "__"))
            return false;
    return true;
}

bool fx_is_plain_path(const char *path) {
    for (;; path++) {
        size_t length = strcspn(path, ".");
        if (text_starts(path, "__") ||
            text_listed("_buffers _modules _parameters forward ", path, length))
            return false;
        path += length;
        if (!*path)
            return true;
    }
}

static bool is_torch_constant(const char *name, size_t length) {
    return dtype_find(name, length) ||
           text_listed(
               "_mkldnn channels_last channels_last_3d contiguous_format jagged "
               "legacy_contiguous_format per_channel_affine per_channel_affine_float_qparams "
               "per_channel_symmetric per_tensor_affine per_tensor_symmetric preserve_format "
               "sparse_bsc sparse_bsr sparse_coo sparse_csc sparse_csr strided ",
               name, length);
}

bool fx_is_enum(const char *name) {
    return is_torch_constant(name, strlen(name));
}

// A number, or a name with its attributes. No builtin that does harm starts with a capital or ends
// with a digit, as SymPy's functions and PyTorch's symbols do.
static bool is_inert_word(const FxScope *scope, const char *word, size_t length) {
    if (char_is_digit(word[0]) || word[0] == '.')
        return strspn(word, "0123456789.ej") >= length;
    if (text_starts(word, "torch.") &&
        is_torch_constant(word + strlen("torch."), length - strlen("torch.")))
        return true;
    if (text_listed("abs bool ceiling complex device float floor inf int math.e math.inf math.nan "
                    "math.pi max min nan oo range slice sqrt torch.Size torch.device " FX_UNKNOWN
                    " ",
                    word, length))
        return true;
    Str name = pool_find(&scope->graph->ctx->strings, word, length);
    return !memchr(word, '.', length) &&
           ((word[0] >= 'A' && word[0] <= 'Z') || char_is_digit(word[length - 1]) ||
            (name && map_get(&scope->bound, MAP_KEY(name)) != MAP_NONE));
}

bool fx_is_inert(const FxScope *scope, const char *text) {
    while (*text) {
        const char *start = text++;
        if (*start == '\'' || *start == '"') {
            while (*text != *start)
                text += *text == '\\' ? 2 : 1;
            text++;
        } else if (char_is_name(*start) || *start == '.') {
            while (char_is_name(*text) || *text == '.')
                text++;
            const char *next = text + strspn(text, " ");
            bool is_keyword = next[0] == '=' && next[1] != '=';
            if (*text == '\'' || *text == '"' || // a prefix, as of an f-string
                (!is_keyword && !is_inert_word(scope, start, (size_t)(text - start))))
                return false;
        } else if (!strchr(" ()[]{},:=+-*/%<>!&|~^", *start)) {
            return false;
        }
    }
    return true;
}

// The arguments of calls, as Python's repr prints them.
#include "read/text/parser.h"

#include "read/bounds.h"
#include "support/limits.h"

#include <math.h>

bool enter_brackets(FxParser *p) {
    if (p->depth >= LIMIT_NESTING)
        fail_at(p, p->at, "too-deep", "brackets are nested more than %d deep", LIMIT_NESTING);
    p->depth += !p->failed;
    return !p->failed;
}

Value pop_items(FxParser *p, ValueKind kind, uint32_t from) {
    uint32_t width = p->stack.count - from;
    p->stack.count = from;
    const Value *items = width ? NEW_COPY(p->arena, Value, p->stack.items + from, width) : NULL;
    return ITEMS_VALUE(kind, items, kind == VALUE_DICT ? width / 2 : width);
}

void push_item(FxParser *p, Value item) {
    if (p->stack.count == MOST_ARGUMENTS)
        fail_at(p, p->at, "input-too-large", "a statement may have %d arguments", MOST_ARGUMENTS);
    VEC_PUSH(p->arena, p->stack, item);
}

// After an item: whether another follows.
static bool more_items(FxParser *p, char close) {
    if (accept(p, ','))
        return peek(p) != close && !p->failed;
    if (*p->at != close) {
        char what[] = "`,` or `?`";
        what[8] = close;
        fail_expected(p, what);
    }
    return false;
}

static void leave_brackets(FxParser *p, char close) {
    p->depth--;
    p->at += *p->at == close;
}

Value parse_items(FxParser *p, ValueKind kind, char close) {
    uint32_t from = p->stack.count;
    if (!enter_brackets(p))
        return NONE_VALUE;
    bool counts_outputs = p->in_return && (p->depth == 1 || !p->n_outputs), comma = false;
    for (bool more = peek(p) != close; more; more = more_items(p, close)) {
        if (counts_outputs)
            p->n_outputs = p->stack.count - from + 1;
        push_item(p, parse_argument(p));
        if (kind == VALUE_DICT) {
            expect(p, ':');
            push_item(p, parse_argument(p));
        }
        comma |= peek(p) == ',';
    }
    leave_brackets(p, close);
    Value items = pop_items(p, kind, from);
    return kind == VALUE_TUPLE && items.count == 1 && !comma ? items.items[0] : items;
}

// Reads `name =`, if that is what follows.
static Str accept_keyword(FxParser *p) {
    const char *start = p->at;
    Line name = scan_name(p);
    if (line_length(name) && accept(p, '=') && *p->at != '=')
        return intern_line(p->ctx, name);
    p->at = start;
    return NULL;
}

// FX spells a keyword that Python reserves as **{'from': 0}.
static void push_unpacked(FxParser *p) {
    const char *start = p->at;
    Value dict = parse_operand(p);
    bool named = dict.kind == VALUE_DICT;
    for (uint32_t i = 0; named && i < dict.count; i++)
        named = dict.items[2 * i].kind == VALUE_STRING;
    if (!named)
        fail_at(p, start, "syntax", "expected a dict with string keys after `**`");
    for (uint32_t i = 0; named && i < 2 * dict.count; i++)
        push_item(p, dict.items[i]);
}

void parse_call_arguments(FxParser *p, const Value *receiver, Value *args, Value *kwargs) {
    *args = EMPTY_LIST;
    *kwargs = EMPTY_DICT;
    if (!enter_brackets(p))
        return;
    uint32_t from = p->stack.count, keywords = UINT32_MAX;
    if (receiver)
        push_item(p, *receiver);
    for (bool more = peek(p) != ')'; more; more = more_items(p, ')')) {
        Str keyword = accept_keyword(p);
        bool unpacked = !keyword && accept_text(p, "**");
        if ((keyword || unpacked) && keywords == UINT32_MAX)
            keywords = p->stack.count;
        if (keyword)
            push_item(p, (Value){.kind = VALUE_STRING, .text = keyword});
        else if (!unpacked && keywords != UINT32_MAX)
            fail_expected(p, "a keyword argument");
        if (unpacked)
            push_unpacked(p);
        else
            push_item(p, parse_argument(p));
    }
    leave_brackets(p, ')');
    if (keywords != UINT32_MAX)
        *kwargs = pop_items(p, VALUE_DICT, keywords);
    *args = pop_items(p, VALUE_LIST, from);
}

static bool torch_constant(Context *ctx, Line name, Value *value) {
    static const char *const enums[] = {
        "strided",           "contiguous_format", "preserve_format", "channels_last",
        "channels_last_3d",  "sparse_coo",        "sparse_csr",      "sparse_csc",
        "sparse_bsr",        "sparse_bsc",        "jagged",          "_mkldnn",
        "per_tensor_affine", "per_channel_affine"};
    for (size_t i = 0; i < COUNT_OF(enums); i++)
        if (line_is(name, enums[i])) {
            *value = (Value){.kind = VALUE_ENUM, .text = intern_line(ctx, name)};
            return true;
        }
    *value = (Value){.kind = VALUE_DTYPE, .dtype = dtype_find(name.text, line_length(name))};
    return value->dtype;
}

bool constant_from_name(Context *ctx, Line name, Value *value) {
    if (line_starts(name, "torch.ops.") || line_starts(name, "torch._ops.")) {
        *value = (Value){.kind = VALUE_OP, .op = op_from_name(ctx, name)};
        return is_dotted_name(value->op->name, str_length(value->op->name));
    }
    if (line_starts(name, "torch.") || line_starts(name, "math.")) {
        name = line_after(name, ".");
        if (torch_constant(ctx, name, value))
            return true;
    }
    if (line_is(name, "None"))
        *value = NONE_VALUE;
    else if (line_is(name, "True") || line_is(name, "False"))
        *value = BOOL_VALUE(*name.text == 'T');
    else if (line_is(name, "inf") || line_is(name, "nan"))
        *value = FLOAT_VALUE(*name.text == 'i' ? INFINITY : NAN);
    else if (line_is(name, "Ellipsis"))
        *value = (Value){.kind = VALUE_ELLIPSIS};
    else
        return false;
    return true;
}

// s0, u3 or zuf1: the names that PyTorch gives its symbols.
static bool is_symbol(Line name) {
    const char *digits = name.text;
    while (digits < name.end && !is_digit(*digits))
        digits++;
    for (const char *at = digits; at < name.end; at++)
        if (!is_digit(*at))
            return false;
    Line stem = {name.text, digits};
    return digits < name.end && (line_is(stem, "s") || line_is(stem, "u") || line_is(stem, "i") ||
                                 line_is(stem, "zf") || line_is(stem, "zuf"));
}

// The next name in source text that is not an attribute, a callee or a keyword; else empty.
static Line next_variable(Line *rest) {
    while (rest->text < rest->end) {
        const char *start = rest->text++;
        if (*start == '\'' || *start == '"') {
            while (rest->text < rest->end && *rest->text++ != *start)
                ;
        } else if (is_name_char(*start) || *start == '.') {
            while (rest->text < rest->end && is_name_char(*rest->text))
                rest->text++;
            Line next = line_trim(*rest);
            bool keyword = line_starts(next, "=") && !line_starts(next, "==");
            if (is_name_start(*start) && !keyword && !line_starts(next, "("))
                return (Line){start, rest->text};
        }
    }
    return *rest;
}

bool symbolic_from_text(Context *ctx, Line text, Value *value) {
    bool any = false;
    for (Line rest = text, name; line_length(name = next_variable(&rest)); any = true)
        if (!is_symbol(name))
            return false;
    Dim dim = any ? dim_parse(ctx, text.text, line_length(text)) : DIM_UNKNOWN;
    if (dim != DIM_UNKNOWN)
        *value = dim_value(dim);
    return dim != DIM_UNKNOWN;
}

// What is not a literal or a node: a symbolic size, or source that must not hide a node.
static Value parse_source(FxParser *p) {
    Line text = scan_source(p, ",:;#");
    Value value = NONE_VALUE;
    if (!line_length(text))
        fail_expected(p, "an argument");
    for (Line rest = text, name; *text.text != '<' && line_length(name = next_variable(&rest));)
        if (lookup(p, name) && !is_symbol(name))
            fail_at(p, text.text, "syntax",
                    "`%.*s` is used inside an expression; a graph has one call per statement",
                    (int)line_length(name), name.text);
    if (p->failed || symbolic_from_text(p->ctx, text, &value))
        return value;
    return (Value){.kind = VALUE_OPAQUE, .text = intern_line(p->ctx, text)};
}

static bool device_from_call(FxParser *p, Value args, Value kwargs, Value *device) {
    Str type = value_text(args.count ? value_at(&args, 0) : dict_get(&kwargs, "type"));
    int64_t index = value_int(args.count > 1 ? value_at(&args, 1) : dict_get(&kwargs, "index"), -1);
    if (type && index >= 0)
        type = intern(p->ctx, arena_printf(p->arena, "%s:%lld", type, (long long)index));
    *device = (Value){.kind = VALUE_DEVICE, .text = type};
    return type && is_dotted_name(type, str_length(type));
}

static Value complex_value(FxParser *p, double real, double imaginary) {
    Value parts[] = {FLOAT_VALUE(real), FLOAT_VALUE(imaginary)};
    return ITEMS_VALUE(VALUE_COMPLEX, NEW_COPY(p->arena, Value, parts, 2), 2);
}

static bool is_number(const Value *v) {
    return v && (v->kind == VALUE_INT || v->kind == VALUE_FLOAT);
}

// A constructor of a constant, from its opening bracket.
static bool parse_constructor(FxParser *p, Line name, Value *value) {
    bool device = line_is(name, "device") || line_is(name, "torch.device");
    if (!device && !line_is(name, "slice") && !line_is(name, "complex") &&
        !line_is(name, "float") && !line_is(name, "torch.Size"))
        return false;
    Value args, kwargs;
    p->at++;
    parse_call_arguments(p, NULL, &args, &kwargs);
    const Value *first = value_at(&args, 0), *second = value_at(&args, 1);
    if (device)
        return device_from_call(p, args, kwargs, value);
    if (line_is(name, "slice") && args.count >= 1 && args.count <= 3) {
        Value *parts = NEW(p->arena, Value, 3);
        memcpy(parts + (args.count == 1), args.items, args.count * sizeof(Value));
        *value = ITEMS_VALUE(VALUE_SLICE, parts, 3);
        return true;
    }
    if (line_is(name, "complex") && is_number(first) && is_number(second)) {
        *value = complex_value(p, value_number(first, 0), value_number(second, 0));
        return true;
    }
    Str text = value_text(first);
    if (line_is(name, "float") && text)
        return number_from_text((Line){text, text + str_length(text)}, value) &&
               value->kind == VALUE_FLOAT;
    *value = value_is_sequence(first) ? *first : NONE_VALUE;
    return line_is(name, "torch.Size") && value_is_sequence(first);
}

static Line scan_number(FxParser *p) {
    const char *start = p->at, *at = start + (*start == '-' || *start == '+');
    for (; is_name_char(*at) || *at == '.'; at++)
        at += (*at | 0x20) == 'e' && (at[1] == '-' || at[1] == '+');
    p->at = at;
    return (Line){start + (*start == '+'), at};
}

static bool parse_imaginary(Line text, double *imaginary) {
    Value number;
    if (text.end[-1] != 'j' || !number_from_text((Line){text.text, text.end - 1}, &number))
        return false;
    *imaginary = value_number(&number, 0);
    return true;
}

static bool parse_number(FxParser *p, Value *value) {
    const char *digits = p->at + (*p->at == '-'), *at = digits;
    int64_t small = 0;
    for (; is_digit(*at) && at - digits < 18; at++)
        small = small * 10 + (*at - '0');
    if (at > digits && (*at == ',' || *at == ']' || *at == ')')) {
        *value = INT_VALUE(digits > p->at ? -small : small);
        p->at = at;
        return true;
    }
    Line text = scan_number(p);
    double imaginary;
    if (parse_imaginary(text, &imaginary)) {
        *value = complex_value(p, 0, imaginary);
        return true;
    }
    if (!number_from_text(text, value))
        return unsigned_from_text(p->ctx, text.text, line_length(text), value);
    at = p->at;
    if ((*at == '+' || *at == '-') && parse_imaginary(scan_number(p), &imaginary))
        *value = complex_value(p, value_number(value, 0), imaginary);
    else
        p->at = at;
    return true;
}

// A named tuple that holds nodes, such as torch_return_types_max(a, b), reads as a plain one.
static bool holds_nodes(FxParser *p) {
    const char *open = p->at++;
    Line text = scan_source(p, ")");
    p->at = open;
    for (Line rest = text, name; line_length(name = next_variable(&rest));)
        if (lookup(p, name))
            return true;
    return false;
}

static bool parse_named(FxParser *p, Value *value) {
    Line name = scan_dotted(p);
    if (*p->at == '(') {
        if (line_starts(name, "torch.return_types.") && holds_nodes(p)) {
            p->at++;
            *value = parse_items(p, VALUE_TUPLE, ')');
            return true;
        }
        return parse_constructor(p, name, value);
    }
    const Value *bound = lookup(p, name);
    if (bound)
        *value = *bound;
    else if (constant_from_name(p->ctx, name, value))
        return true;
    else if (is_symbol(name) || line_find(name, ".") || *p->at == '\'')
        return false;
    else
        *value = resolve(p, name);
    return true;
}

static bool parse_simple(FxParser *p, Value *value) {
    char c = peek(p);
    if (is_name_start(c))
        return parse_named(p, value);
    if (accept_text(p, "...")) {
        *value = (Value){.kind = VALUE_ELLIPSIS};
        return true;
    }
    if (is_digit(c) || c == '-' || c == '.')
        return parse_number(p, value);
    if (c == '\'' || c == '"')
        *value = parse_string(p);
    else if (accept(p, '['))
        *value = parse_items(p, VALUE_LIST, ']');
    else if (accept(p, '('))
        *value = parse_items(p, VALUE_TUPLE, ')');
    else if (accept(p, '{'))
        *value = parse_items(p, VALUE_DICT, '}');
    else
        return false;
    return true;
}

Value parse_operand(FxParser *p) {
    peek(p);
    const char *start = p->at;
    Value value = NONE_VALUE;
    if (parse_simple(p, &value) || p->failed)
        return value;
    p->at = start;
    scan_number(p);
    if (*p->at == '(' || p->at == start) {
        p->at = start;
        return parse_source(p);
    }
    Line text = {start, p->at};
    if (!symbolic_from_text(p->ctx, text, &value))
        value = (Value){.kind = VALUE_OPAQUE, .text = intern_line(p->ctx, text)};
    return value;
}

Value parse_argument(FxParser *p) {
    peek(p);
    const char *start = p->at;
    Value value = NONE_VALUE;
    bool simple = parse_simple(p, &value);
    if (p->failed)
        return NONE_VALUE;
    const char *end = p->at;
    char c = peek(p);
    bool continues = c == '+' || c == '-' || c == '*' || c == '/' || c == '%' || c == '.' ||
                     c == '[' || (c == '<' && p->at[1] != '/') || c == '>' || c == '&' || c == '|';
    if (simple && (!continues || memchr(end, '\n', (size_t)(p->at - end))))
        return value;
    p->at = start;
    return parse_source(p);
}

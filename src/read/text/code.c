// FX's generated Python, as print_readable and gm.code give it. Each statement is one node:
//
//     mm: "f32[4, 8][8, 1]cpu" = torch.ops.aten.mm.default(x, w);  x = w = None
#include "read/text/parser.h"

#include "support/limits.h"

// Longer spellings come before their beginnings.
static const struct {
    const char *text, *name, *in_place;
} binary_operators[] = {
    {"**", "pow", "ipow"},       {"//", "floordiv", "ifloordiv"},
    {"<<", "lshift", "ilshift"}, {">>", "rshift", "irshift"},
    {"<=", "le", NULL},          {">=", "ge", NULL},
    {"==", "eq", NULL},          {"!=", "ne", NULL},
    {"<", "lt", NULL},           {">", "gt", NULL},
    {"+", "add", "iadd"},        {"-", "sub", "isub"},
    {"*", "mul", "imul"},        {"/", "truediv", "itruediv"},
    {"%", "mod", "imod"},        {"@", "matmul", "imatmul"},
    {"&", "and_", "iand"},       {"|", "or_", "ior"},
    {"^", "xor", "ixor"},
};

static const Op *named_op(FxParser *p, const char *family, const char *name) {
    return op_get(p->ctx, arena_printf(p->arena, "%s.%s", family, name));
}

static void add_operator(FxParser *p, Target target, const char *name, Value args) {
    add_call(p, target.name, target.type, named_op(p, "operator", name), args, EMPTY_DICT);
}

static int accept_operator(FxParser *p) {
    for (size_t i = 0; i < COUNT_OF(binary_operators); i++)
        if (accept_text(p, binary_operators[i].text))
            return (int)i;
    return -1;
}

static bool at_statement_end(FxParser *p) {
    char c = peek(p);
    return c == '\n' || c == ';' || c == '#' || !c;
}

static Value parse_subscript(FxParser *p) {
    Value keys = parse_items(p, VALUE_TUPLE, ']');
    if (keys.kind == VALUE_TUPLE && !keys.count && p->at[-2] == '[')
        fail_at(p, p->at - 1, "syntax", "expected an index");
    return keys;
}

static void parse_call(FxParser *p, Target target, const Op *op, const Value *receiver) {
    Value args, kwargs;
    parse_call_arguments(p, receiver, &args, &kwargs);
    add_call(p, target.name, target.type, op, args, kwargs);
}

// self.a.b, or getattr(self.a, "0").b where a part is no identifier. Appends the dotted path.
static bool parse_self_path(FxParser *p, Buf *path, uint32_t depth) {
    if (depth < LIMIT_NESTING && accept_text(p, "getattr(")) {
        if (!parse_self_path(p, path, depth + 1) || !accept(p, ',') ||
            (peek(p) != '"' && *p->at != '\''))
            return false;
        Line part = scan_quoted(p);
        buf_printf(path, ".%.*s", (int)line_length(part), part.text);
        expect(p, ')');
    } else if (!accept_text(p, "self")) {
        return false;
    }
    if (*p->at == '.') {
        p->at++;
        Line rest = scan_dotted(p);
        buf_printf(path, ".%.*s", (int)line_length(rest), rest.text);
    }
    return true;
}

static bool parse_member(FxParser *p, Target target) {
    const char *start = p->at;
    Buf path = {.arena = p->arena};
    if ((*start != 's' && *start != 'g') || !parse_self_path(p, &path, 0) || path.size < 2) {
        p->at = start;
        return false;
    }
    const char *name = buf_text(&path) + 1;
    if (accept(p, '('))
        parse_call(p, target, named_op(p, "module", name), NULL);
    else
        add_attr(p, target.name, target.type, intern(p->ctx, name));
    return true;
}

static bool parse_unary(FxParser *p, Target target) {
    const char *start = p->at;
    const char *name = accept(p, '-')          ? "neg"
                       : accept(p, '+')        ? "pos"
                       : accept(p, '~')        ? "invert"
                       : accept_text(p, "not") ? "not_"
                                               : NULL;
    if (name && (*start != '-' || (is_name_start(*p->at) && !text_starts(p->at, "inf ")))) {
        Value operand = parse_operand(p);
        add_operator(p, target, name, LIST_OF(operand));
        return true;
    }
    p->at = start;
    return false;
}

// What follows a first operand: .method(...), .attribute, [index], or an operator.
static void parse_suffix(FxParser *p, Target target, Value first) {
    if (accept(p, '[')) {
        Value key = parse_subscript(p);
        add_call(p, target.name, target.type, op_get(p->ctx, "operator.getitem"),
                 LIST_OF(first, key), EMPTY_DICT);
    } else if (accept(p, '.')) {
        Str member = intern_line(p->ctx, scan_name(p));
        if (!*member)
            fail_expected(p, "a name");
        else if (accept(p, '('))
            parse_call(p, target, named_op(p, "method", member), &first);
        else
            add_call(p, target.name, target.type, op_get(p->ctx, "py.getattr"),
                     LIST_OF(first, string_value(p->ctx, member)), EMPTY_DICT);
    } else if (at_statement_end(p)) {
        add_alias(p, target, first);
    } else {
        int found = accept_operator(p);
        if (found < 0) {
            fail_expected(p, "the end of the statement");
            return;
        }
        Value second = parse_operand(p);
        add_operator(p, target, binary_operators[found].name, LIST_OF(first, second));
    }
}

// getattr(torch.ops.aten.random, "from")(...): an overload whose name Python reserves.
static bool parse_reserved_overload(FxParser *p, Target target) {
    const char *start = p->at;
    if (accept_text(p, "getattr(") && text_starts(p->at, "torch.ops.")) {
        Line packet = scan_dotted(p);
        if (accept(p, ',') && (peek(p) == '"' || *p->at == '\'')) {
            Line overload = scan_quoted(p);
            const char *name = arena_printf(p->arena, "%.*s.%.*s", (int)line_length(packet),
                                            packet.text, (int)line_length(overload), overload.text);
            if (expect(p, ')') && expect(p, '('))
                parse_call(p, target, op_spelled(p->ctx, name), NULL);
            return true;
        }
    }
    p->at = start;
    return false;
}

// Our own output binds each symbol that it writes in place: `s0 = x.size(0)  # size symbol`.
static bool binds_symbol(const FxParser *p) {
    bool opens_line =
        p->statement == p->block->text.data + p->block->origins.items[p->origin].offset;
    return opens_line && line_find(rest_of_line(p), "# size symbol");
}

static void parse_right_side(FxParser *p, Target target) {
    peek(p);
    const char *start = p->at;
    if (!text_starts(start, "torch.ops.")) {
        if (parse_reserved_overload(p, target) || parse_member(p, target) || parse_unary(p, target))
            return;
        Line head = scan_name(p);
        const Value *bound = *p->at == '(' ? NULL : lookup(p, head);
        if (bound) {
            parse_suffix(p, target, *bound);
            return;
        }
        p->at = start;
    }
    Line callee = scan_dotted(p);
    if (line_length(callee) && accept(p, '(')) {
        p->hints.calls_operators |=
            line_starts(callee, "torch.ops.") || line_starts(callee, "torch._higher_order_ops.");
        parse_call(p, target, op_from_name(p->ctx, callee), NULL);
        return;
    }
    p->at = start;
    Value first = parse_operand(p);
    parse_suffix(p, target, first);
}

Target parse_target(FxParser *p) {
    Target target = {.name = scan_name(p)};
    if (line_length(target.name) && accept(p, ':'))
        target.type = parse_annotation(p);
    return target;
}

// `x += y;  iadd = x` and `x[i] = y;  setitem = x`: the node's name comes second.
static void finish_in_place(FxParser *p, const char *name, Value args) {
    const char *end = p->at;
    Target target = {0};
    if (accept(p, ';'))
        target = parse_target(p);
    bool named = line_length(target.name) && !lookup(p, target.name) && accept(p, '=') &&
                 line_length(scan_name(p));
    if (!named) {
        p->at = end;
        Str fresh = fresh_name(p->ctx, name);
        target = (Target){.name = {fresh, fresh + str_length(fresh)}};
    }
    add_operator(p, target, name, args);
}

static bool parse_in_place(FxParser *p, Value first) {
    if (accept(p, '[')) {
        Value key = parse_subscript(p);
        expect(p, '=');
        Value value = parse_operand(p);
        finish_in_place(p, "setitem", LIST_OF(first, key, value));
        return true;
    }
    int found = accept_operator(p);
    if (found < 0 || !binary_operators[found].in_place || !accept(p, '='))
        return false;
    Value second = parse_operand(p);
    finish_in_place(p, binary_operators[found].in_place, LIST_OF(first, second));
    return true;
}

// Skips `a = b = None`, also one that is cut off.
static bool skip_release(FxParser *p) {
    const char *at = p->at;
    for (bool first = true;; first = false) {
        const char *name = at;
        while (is_name_char(*at))
            at++;
        bool is_none = at - name == 4 && memcmp(name, "None", 4) == 0, is_empty = at == name;
        while (is_blank(*at))
            at++;
        if (!first && (*at == '\n' || *at == '#' || *at == ';') && (is_none || is_empty)) {
            p->at = at;
            p->hints.generated = true;
            return true;
        }
        if (is_empty || *at++ != '=')
            return false;
        while (is_blank(*at))
            at++;
    }
}

static void parse_return(FxParser *p) {
    p->in_return = true;
    bool wrapped = accept_text(p, "pytree.tree_unflatten(") ||
                   accept_text(p, "torch.utils._pytree.tree_unflatten(");
    p->depth = wrapped;
    Value result = at_statement_end(p) && !wrapped ? NONE_VALUE : parse_argument(p);
    if (wrapped) {
        expect(p, ',');
        scan_dotted(p);
        accept(p, ',');
        expect(p, ')');
        p->depth = 0;
    } else if (peek(p) == ',') {
        uint32_t from = p->stack.count;
        push_item(p, result);
        while (!p->failed && accept(p, ',') && !at_statement_end(p)) {
            Value item = parse_argument(p);
            push_item(p, item);
        }
        result = pop_items(p, VALUE_TUPLE, from);
    }
    if (result.kind == VALUE_OPAQUE || !p->function->complete)
        fail_at(p, p->statement, "syntax", "expected the graph's outputs after `return`");
    if (*p->at != '`' && !text_starts(p->at, "</") && !at_statement_end(p))
        fail_expected(p, "the end of the return statement");
    add_output(p, result);
}

// Parses one statement, and returns whether the line may hold another.
static bool parse_statement(FxParser *p) {
    begin_statement(p);
    if (skip_release(p))
        return true;
    if (accept_text(p, "return")) {
        parse_return(p);
        return false;
    }
    Target target = parse_target(p);
    char c = peek(p);
    bool named = line_length(target.name);
    if (named && c == '=' && p->at[1] != '=') {
        p->at++;
        if (!target.type && binds_symbol(p))
            return false;
        if (!parse_boxed_input(p, target))
            parse_right_side(p, target);
        return true;
    }
    if (named && target.type && at_statement_end(p)) {
        parse_declaration(p, target);
        return true;
    }
    if ((named ? c == ',' : c == '(') && parse_unpacking(p))
        return true;
    const Value *bound = named ? lookup(p, target.name) : NULL;
    if (bound && parse_in_place(p, *bound))
        return true;
    if (line_is(target.name, "del") || text_starts(p->statement, "args_list.clear()")) {
        scan_line(p);
    } else if (text_starts(p->statement, "torch.") || (bound && c == '.')) {
        // A call whose result has no name.
        p->at = p->statement;
        Str fresh = fresh_name(p->ctx, "call");
        parse_right_side(p, (Target){.name = {fresh, fresh + str_length(fresh)}});
        return true;
    } else {
        skip_stray_line(p);
    }
    return false;
}

// FX_GRAPH_SHOW_META puts a string in triple quotes before each statement.
static void skip_docstring(FxParser *p) {
    const char *end = strstr(p->at, "\"\"\"");
    p->at = end ? end + 3 : p->at + strlen(p->at);
}

// Whether the line starts as every statement does: with a name and then `=`, a type or an operator.
static bool opens_statement(FxParser *p) {
    const char *start = p->at;
    Line name = scan_name(p);
    bool spaced = *p->at == ' ', opens = line_length(name) ? peek(p) != ':' : *p->at == '(';
    if (line_length(name) && accept(p, ':')) {
        const char *type = p->at += *p->at == ' ';
        Line word = scan_dotted(p);
        opens = *type == '"' || *type == '\'' || line_starts(word, "torch.") ||
                ((spaced || *p->at == '[' || *p->at == '(') && line_length(word)) ||
                text_starts(p->at, " = ");
    }
    p->at = start;
    return opens;
}

void parse_code_line(FxParser *p) {
    if (peek(p) == '#') {
        read_comment(p, scan_line(p));
        return;
    }
    if (accept_text(p, "\"\"\"")) {
        skip_docstring(p);
        return;
    }
    if (!opens_statement(p)) {
        begin_statement(p);
        skip_stray_line(p);
        return;
    }
    while (parse_statement(p) && !p->failed) {
        if (!at_statement_end(p))
            fail_expected(p, "the end of the statement");
        if (!accept(p, ';') || at_statement_end(p))
            break;
    }
    if (!p->failed && !p->in_return)
        scan_line(p);
}

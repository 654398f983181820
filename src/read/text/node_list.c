// The node list that str(graph) prints:
//
//     %mm : [num_users=1] = call_function[target=torch.ops.aten.mm.default](args = (%x, %w), ...)
//
// Its arguments are printed with str(), so strings and devices have no quotes. The op's schema
// tells them from numbers and from each other.
#include "read/text/parser.h"

static Value parse_unquoted(FxParser *p, const char *type);

static bool is_device(Line text) {
    static const char *const types[] = {"cpu", "cuda", "meta", "mps", "xpu", "xla", "hpu", "mtia"};
    const char *colon = line_find(text, ":");
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (line_is((Line){text.text, colon ? colon : text.end}, types[i]))
            return true;
    return false;
}

static Value classify(FxParser *p, Line text, const char *type) {
    Value value;
    bool is_string = type && (text_starts(type, "str") || text_is(type, "Any"));
    if (line_is(text, "None"))
        return NONE_VALUE;
    if (!is_string && line_length(text)) {
        if (constant_from_name(p->ctx, text, &value) || number_from_text(text, &value) ||
            unsigned_from_text(p->ctx, text.text, line_length(text), &value) ||
            symbolic_from_text(p->ctx, text, &value))
            return value;
        bool is_name = is_dotted_name(text.text, line_length(text));
        if (is_name && (is_device(text) || (type && text_starts(type, "Device"))))
            return (Value){.kind = VALUE_DEVICE, .text = intern_line(p->ctx, text)};
        const char *dot = line_find(text, ".");
        if (is_name && dot && is_name_start(*text.text) &&
            line_find((Line){dot + 1, text.end}, "."))
            return (Value){.kind = VALUE_OP, .op = op_get_n(p->ctx, text.text, line_length(text))};
    }
    return (Value){.kind = VALUE_STRING, .text = intern_line(p->ctx, text)};
}

// Up to the ", " before the next item: an einsum equation has commas of its own.
static Line scan_unquoted(FxParser *p) {
    Line text = scan_source(p, ",");
    while (*p->at == ',' && p->at[1] != ' ' && p->at[1] != ')' && p->at[1] != '\n') {
        p->at++;
        text.end = scan_source(p, ",").end;
    }
    return text;
}

// The parameter that a call's own argument is for.
static const Param *param_for(const Op *op, uint32_t position, Str keyword) {
    if (!op)
        return NULL;
    int index = keyword ? op_param_index(op, keyword) : (int)position;
    return index >= 0 && (uint32_t)index < op->n_params ? &op->params[index] : NULL;
}

// A message that ends the arguments may hold anything.
static bool parse_message(FxParser *p, const Op *op, const Param *param, Value *message) {
    if (!param || !text_is(param->type, "str") || param + 1 != op->params + op->n_params)
        return false;
    const char *end = line_find(rest_of_line(p), "), kwargs = {");
    if (!end)
        return false;
    *message = classify(p, (Line){p->at, end - (end > p->at && end[-1] == ',')}, "str");
    p->at = end;
    return true;
}

// After the opening bracket. `op` is set for the call's own args and kwargs.
static Value parse_container(FxParser *p, ValueKind kind, char close, const Op *op) {
    uint32_t from = p->stack.count;
    if (!enter_brackets(p))
        return NONE_VALUE;
    for (uint32_t i = 0; !p->failed && peek(p) != close; i++) {
        Value key = {.kind = VALUE_STRING}, item;
        if (kind == VALUE_DICT) {
            key.text = intern_line(p->ctx, scan_source(p, ":"));
            expect(p, ':');
            push_item(p, key);
        }
        const Param *param = param_for(op, i, key.text);
        if (kind == VALUE_DICT || !parse_message(p, op, param, &item))
            item = parse_unquoted(p, param ? param->type : NULL);
        if (kind != VALUE_DICT && op && !param && i && item.kind == VALUE_STRING && !p->failed &&
            VEC_LAST(p->stack).kind == VALUE_STRING && !p->warned_of_strings) {
            p->warned_of_strings = true;
            report_at(p, p->at, SEVERITY_WARNING, "ambiguous-string",
                      "a node list does not quote strings: reading `%s, %s` as two. Ask for "
                      "print_readable's form if it is one",
                      VEC_LAST(p->stack).text, item.text);
        }
        push_item(p, item);
        if (!accept(p, ','))
            break;
    }
    expect(p, close);
    p->depth--;
    return pop_items(p, kind, from);
}

static bool at_complex(const char *at) {
    size_t length = strspn(at + (*at == '('), "0123456789.e+-");
    return length && at[(*at == '(') + length] == 'j';
}

static Value parse_unquoted(FxParser *p, const char *type) {
    while (*p->at == ' ')
        p->at++;
    if (*p->at == '%' && is_name_start(p->at[1])) {
        p->at++;
        return resolve(p, scan_name(p));
    }
    if (text_starts(p->at, "slice(") || at_complex(p->at)) { // printed with repr()
        p->unquoted = false;
        Value value = parse_operand(p);
        p->unquoted = true;
        return value;
    }
    if (accept(p, '['))
        return parse_container(p, VALUE_LIST, ']', NULL);
    if (accept(p, '{'))
        return parse_container(p, VALUE_DICT, '}', NULL);
    const char *start = p->at;
    Line text = scan_unquoted(p);
    Value value;
    if (*start != '(')
        return classify(p, text, type);
    if (!line_find(text, ", ") && !line_find(text, ",)") &&
        symbolic_from_text(p->ctx, text, &value))
        return value;
    p->at = start + 1;
    return parse_container(p, VALUE_TUPLE, ')', NULL);
}

static void parse_call(FxParser *p, Line name, const Type *type, const Op *op) {
    Value args = EMPTY_LIST, kwargs = EMPTY_DICT;
    p->unquoted = true;
    if (accept_text(p, "(args = ("))
        args = parse_container(p, VALUE_LIST, ')', op);
    else
        fail_expected(p, "`(args = (`");
    if (!p->failed && accept_text(p, ", kwargs = {"))
        kwargs = parse_container(p, VALUE_DICT, '}', op);
    expect(p, ')');
    p->unquoted = false;
    add_call(p, name, type, op, args, kwargs);
}

static const Op *member_op(FxParser *p, const char *family, Line name) {
    return op_get(p->ctx,
                  arena_printf(p->arena, "%s.%.*s", family, (int)line_length(name), name.text));
}

static void name_in_program(FxParser *p, Node *input, Line target) {
    NodeDetail detail = {.target = intern_line(p->ctx, target)};
    if (detail.target != input->name)
        input->detail = NEW_COPY(p->ctx->arena, NodeDetail, &detail, 1);
}

static void parse_node(FxParser *p) {
    Line name = scan_name(p);
    Line rest = rest_of_line(p);
    const char *equals = line_find(rest, "] = ");
    if (!line_length(name) || !equals) {
        fail_expected(p, "a node, as in `%name : [num_users=1] = placeholder[target=name]`");
        return;
    }
    const Type *type = NULL;
    const char *quote = line_find((Line){p->at, equals}, "\"");
    if (quote) {
        p->at = quote;
        type = parse_annotation(p);
    }
    p->at = equals + strlen("] = ");
    Line opcode = scan_name(p);
    if (!accept_text(p, "[target="))
        fail_expected(p, "`[target=`");
    Line target = scan_source(p, "]");
    if (!expect(p, ']') || p->failed)
        return;
    p->hints.generated = true;
    if (line_is(opcode, "placeholder"))
        name_in_program(p, declare_input(p, name, type), target);
    else if (line_is(opcode, "get_attr"))
        add_attr(p, name, type, intern_line(p->ctx, target));
    else if (line_is(opcode, "call_function"))
        parse_call(p, name, type, op_from_name(p->ctx, target));
    else if (line_is(opcode, "call_method"))
        parse_call(p, name, type, member_op(p, "method", target));
    else if (line_is(opcode, "call_module"))
        parse_call(p, name, type, member_op(p, "module", target));
    else
        fail_at(p, opcode.text, "syntax", "this is not one of FX's kinds of node");
}

static bool at_placeholder(const FxParser *p) {
    return *p->at == '%' && line_find(rest_of_line(p), "] = placeholder[");
}

void parse_placeholders(FxParser *p) {
    const char *start = p->at;
    uint32_t origin = p->origin;
    do {
        begin_statement(p);
        if (at_placeholder(p) && accept(p, '%'))
            parse_node(p);
        scan_line(p);
    } while (!p->failed && accept(p, '\n'));
    p->statement = p->at = start;
    p->origin = origin;
}

void parse_node_line(FxParser *p) {
    begin_statement(p);
    if (at_placeholder(p)) {
        scan_line(p);
    } else if (accept(p, '%')) {
        parse_node(p);
        scan_line(p);
    } else if (*p->at == '#' || text_starts(p->at, "return")) {
        parse_code_line(p);
    } else {
        skip_stray_line(p);
    }
}

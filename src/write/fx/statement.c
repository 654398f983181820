// One node as a Python statement.
#include "ir/call.h"
#include "write/fx/fx.h"
#include "write/fx/python.h"
#include "write/fx/writer.h"

#include <math.h>

static void count_unknown(FxWriter *w, const char *text) {
    w->first_unknown = w->n_unknown++ ? w->first_unknown : text;
}

static bool may_call(FxWriter *w, const Op *op, const Node *call) {
    return !w->runnable || fx_may_call(w->arena, op, call);
}

// torch.ops.NAME, which for a Python function finds nothing but reads back as the same op.
static void write_lookup(FxWriter *w, const Op *op) {
    size_t start = w->out->size;
    bool allowed = !w->runnable || fx_may_look_up(op);
    if (!allowed || op_has(op, OP_PYTHON))
        count_unknown(w, op->name);
    buf_puts(w->out, allowed ? "torch.ops" : "torch.ops.unknown.op_");
    if (allowed)
        python_attributes(w->out, start, op->name);
    for (const char *c = op->name; !allowed && *c; c++)
        buf_putc(w->out, char_is_name(*c) ? *c : '_');
}

static void write_op(FxWriter *w, const Op *op, const Node *call) {
    Buf *out = w->out;
    size_t start = out->size;
    const char *path = op->name;
    bool is_module = text_starts(path, "module.");
    if (!op_has(op, OP_PYTHON) || text_starts(path, "method.") || !may_call(w, op, call) ||
        (is_module && !call && w->runnable)) {
        write_lookup(w, op);
    } else if (is_module) {
        buf_puts(out, "self");
        python_attributes(out, start, path + strlen("module."));
    } else {
        path += text_starts(path, "py.builtins.") ? strlen("py.builtins.")
                : text_starts(path, "py.")        ? strlen("py.")
                                                  : 0;
        size_t root = strcspn(path, ".");
        bool named = python_is_identifier(path, root);
        buf_add(out, named ? path : "torch", named ? root : strlen("torch"));
        if (!named || path[root])
            python_attributes(out, start, named ? path + root + 1 : path);
    }
}

static void write_device(Buf *out, Str device) {
    size_t type = strcspn(device, ":");
    const char *index = device[type] ? device + type + 1 : "";
    bool numbered = *index && !index[strspn(index, "0123456789")] && (*index != '0' || !index[1]);
    buf_puts(out, "device(type=");
    python_string(out, device, numbered ? type : str_length(device), '\'');
    if (numbered) {
        buf_puts(out, ", index=");
        buf_puts(out, index);
    }
    buf_putc(out, ')');
}

static void write_unknown(FxWriter *w, const char *text) {
    count_unknown(w, text);
    buf_puts(w->out, FX_UNKNOWN "(");
    python_string(w->out, text, strlen(text), '\'');
    buf_putc(w->out, ')');
}

// Source that is not one expression could end the call around it, so it becomes a string.
static void write_source(FxWriter *w, const FxScope *scope, const char *text, size_t length) {
    if (!python_is_enclosed(text, length))
        python_string(w->out, text, length, '\'');
    else if (!w->runnable || w->in_kernel || fx_is_inert(scope, text))
        buf_add(w->out, text, length);
    else
        write_unknown(w, text);
}

static void write_items(FxWriter *w, const FxScope *scope, const Node *node, const Value *v,
                        const char *opening, const char *closing) {
    buf_puts(w->out, opening);
    for (uint32_t i = 0; i < value_width(v); i++) {
        if (i)
            buf_add(w->out, v->kind == VALUE_DICT && i % 2 ? ": " : ", ", 2);
        fx_value(w, scope, node, &v->items[i]);
    }
    buf_puts(w->out, closing);
}

void fx_value(FxWriter *w, const FxScope *scope, const Node *node, const Value *v) {
    Buf *out = w->out;
    size_t start = out->size;
    switch ((ValueKind)v->kind) {
    case VALUE_NONE:
        buf_puts(out, "None");
        break;
    case VALUE_BOOL:
        buf_puts(out, v->integer ? "True" : "False");
        break;
    case VALUE_INT:
        buf_int(out, v->integer);
        break;
    case VALUE_FLOAT:
        buf_float(out, v->number);
        break;
    case VALUE_STRING:
        python_string(out, v->text, str_length(v->text), '\'');
        break;
    case VALUE_NODE:
        buf_puts(out, fx_name(scope, v->node));
        break;
    case VALUE_OPERAND:
        buf_puts(out, node ? fx_name(scope, node->inputs[v->slot]) : "None");
        break;
    case VALUE_SYMBOLIC: {
        Buf text = {.arena = w->arena};
        dim_print(&text, scope->graph->ctx, v->dim);
        write_source(w, scope, buf_text(&text), text.size);
        break;
    }
    case VALUE_DTYPE:
        buf_puts(out, "torch.");
        buf_puts(out, v->dtype->name);
        break;
    case VALUE_DEVICE:
        write_device(out, v->text);
        break;
    case VALUE_ENUM:
        if (w->runnable && !fx_is_enum(v->text)) {
            write_unknown(w, arena_printf(w->arena, "torch.%s", v->text));
            break;
        }
        buf_puts(out, "torch");
        python_attributes(out, start, v->text);
        break;
    case VALUE_OP:
        write_op(w, v->op, NULL);
        break;
    case VALUE_ELLIPSIS:
        buf_puts(out, "Ellipsis");
        break;
    case VALUE_OPAQUE:
        write_source(w, scope, v->text, str_length(v->text));
        break;
    case VALUE_LIST:
        write_items(w, scope, node, v, "[", "]");
        break;
    case VALUE_TUPLE:
        write_items(w, scope, node, v, "(", v->count == 1 ? ",)" : ")");
        break;
    case VALUE_SLICE:
        write_items(w, scope, node, v, "slice(", ")");
        break;
    case VALUE_COMPLEX:
        write_items(w, scope, node, v, "complex(", ")");
        break;
    case VALUE_DICT:
        write_items(w, scope, node, v, "{", "}");
        break;
    }
}

static void write_annotation(FxWriter *w, const Context *ctx, const Type *type) {
    if (!type_is_tensor(type) && !type_is_scalar(type))
        return;
    Buf *out = w->out;
    uint32_t *known = map_slot(w->arena, &w->annotations, type->index);
    if (*known != MAP_NONE) {
        FxSpan span = w->spans.items[*known];
        if (out->capacity - out->size <= span.length)
            buf_reserve(out, span.length);
        buf_add(out, out->data + span.start, span.length);
        return;
    }
    size_t start = out->size;
    Buf text = {.arena = w->arena};
    bool wrapped = type->special && !text_is(type->special, "pinned") &&
                   python_is_identifier(type->special, str_length(type->special));
    if (wrapped) // as print_readable shows a tensor subclass
        buf_printf(&text, "%s(", type->special);
    type_print(&text, ctx, type);
    buf_puts(&text, wrapped ? ")" : "");
    buf_puts(out, ": ");
    python_string(out, buf_text(&text), text.size, '"');
    *known = w->spans.count;
    VEC_PUSH(w->arena, w->spans, (FxSpan){start, out->size - start});
}

static void write_arguments(FxWriter *w, const FxScope *scope, const Node *node, uint32_t first) {
    const Value *args = &node->call->args, *kwargs = &node->call->kwargs;
    const char *separator = "";
    buf_putc(w->out, '(');
    for (uint32_t i = first; i < args->count; i++, separator = ", ") {
        buf_puts(w->out, separator);
        fx_value(w, scope, node, &args->items[i]);
    }
    for (uint32_t i = 0; i < kwargs->count; i++) {
        const Value *key = &kwargs->items[2 * i];
        Str name = value_text(key);
        if (node->op->code == OP_TRITON_MUTATION && launch_field(name) == LAUNCH_WRITES)
            continue;
        buf_puts(w->out, separator);
        separator = ", ";
        if (name && python_is_identifier(name, str_length(name))) {
            buf_puts(w->out, name);
            buf_puts(w->out, " = ");
            fx_value(w, scope, node, key + 1);
        } else {
            write_items(w, scope, node, &ITEMS_VALUE(VALUE_DICT, key, 1), "**{", "}");
        }
    }
    buf_putc(w->out, ')');
}

// An operand of an operator, in brackets if it could bind more loosely than that.
static void write_operand(FxWriter *w, const FxScope *scope, const Node *node, uint32_t index,
                          bool tight) {
    const Value *v = &node->call->args.items[index];
    bool negative =
        (v->kind == VALUE_INT && v->integer < 0) || (v->kind == VALUE_FLOAT && signbit(v->number));
    bool brackets = (negative && tight) || v->kind == VALUE_OPAQUE ||
                    (v->kind == VALUE_SYMBOLIC && !dim_as_symbol(scope->graph->ctx, v->dim));
    buf_puts(w->out, brackets ? "(" : "");
    fx_value(w, scope, node, v);
    buf_puts(w->out, brackets ? ")" : "");
}

static bool write_operator(FxWriter *w, const FxScope *scope, const Node *node) {
    static const struct {
        const char *name, *before, *between, *after; // `between` is NULL if it is unary
    } operators[] = {
        {"getitem", "", "[", "]"},    {"add", "", " + ", ""},     {"sub", "", " - ", ""},
        {"mul", "", " * ", ""},       {"truediv", "", " / ", ""}, {"mod", "", " % ", ""},
        {"floordiv", "", " // ", ""}, {"pow", "", " ** ", ""},    {"lshift", "", " << ", ""},
        {"rshift", "", " >> ", ""},   {"and_", "", " & ", ""},    {"or_", "", " | ", ""},
        {"xor", "", " ^ ", ""},       {"matmul", "", " @ ", ""},  {"eq", "", " == ", ""},
        {"ne", "", " != ", ""},       {"lt", "", " < ", ""},      {"gt", "", " > ", ""},
        {"le", "", " <= ", ""},       {"ge", "", " >= ", ""},     {"pos", "+", NULL, ""},
        {"neg", "-", NULL, ""},       {"invert", "~", NULL, ""},
    };
    if (!text_starts(node->op->name, "operator.") || node->call->kwargs.count)
        return false;
    const char *name = node->op->name + strlen("operator.");
    const Value *args = &node->call->args;
    for (size_t i = 0; i < COUNT_OF(operators); i++) {
        const char *between = operators[i].between;
        if (!text_is(name, operators[i].name) || args->count != (between ? 2 : 1))
            continue;
        if (!between && args->items[0].kind != VALUE_OPERAND)
            return false; // -1 would read back as a constant
        buf_puts(w->out, operators[i].before);
        write_operand(w, scope, node, 0, text_is(name, "pow") || text_is(name, "getitem"));
        if (between) {
            buf_puts(w->out, between);
            write_operand(w, scope, node, 1, false);
        }
        buf_puts(w->out, operators[i].after);
        return true;
    }
    return false;
}

const char *fx_attr_name(Arena *arena, const Node *attr) {
    Str target = attr->detail->target ? attr->detail->target : attr->name;
    bool names_class = python_is_identifier(target, str_length(target)) && fx_is_plain_path(target);
    if (attr->detail->subgraph && !names_class)
        return arena_printf(arena, "subgraph_%s", attr->name);
    return fx_is_plain_path(target) ? target : arena_printf(arena, "attr_%s", attr->name);
}

static void write_expression(FxWriter *w, const FxScope *scope, const Node *node) {
    size_t start = w->out->size;
    if (node->op->code == OP_ATTR) {
        buf_puts(w->out, "self");
        python_attributes(w->out, start, fx_attr_name(w->arena, node));
    } else if (text_starts(node->op->name, "method.") && node_operand_at(node, 0) != NO_NODE &&
               may_call(w, node->op, node)) {
        buf_puts(w->out, fx_name(scope, node_operand_at(node, 0)));
        python_attributes(w->out, start, node->op->name + strlen("method."));
        write_arguments(w, scope, node, 1);
    } else if (!write_operator(w, scope, node)) {
        write_op(w, node->op, node);
        write_arguments(w, scope, node, 0);
    }
}

void fx_statement(FxWriter *w, const FxScope *scope, NodeId id) {
    const Graph *g = scope->graph;
    const Node *node = &g->nodes[id];
    if (node->op->code == OP_OUTPUT) {
        Value outputs = node->call->args;
        outputs.kind = VALUE_TUPLE;
        buf_puts(w->out, "return ");
        fx_value(w, scope, node, g->single_output && outputs.count == 1 ? outputs.items : &outputs);
        return;
    }
    buf_puts(w->out, fx_name(scope, id));
    write_annotation(w, g->ctx, node->type);
    if (node->op->code != OP_INPUT) {
        buf_puts(w->out, " = ");
        write_expression(w, scope, node);
    }
}

void fx_write_node(Buf *out, const Graph *g, NodeId id) {
    FxWriter w = {.out = out, .arena = arena_new(out->arena)};
    fx_statement(&w, &(FxScope){.graph = g}, id);
    arena_free(w.arena);
}

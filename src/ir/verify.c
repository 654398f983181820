#include "ir/verify.h"

#include "ir/effects.h"
#include "support/limits.h"

enum { MOST_ERRORS = 20 };

typedef struct Verifier {
    const Graph *g;
    Arena *scratch;
    uint32_t errors;
} Verifier;

// Reports "node 'name' ...".
__attribute__((format(printf, 4, 5))) static void fault(Verifier *v, NodeId id, const char *code,
                                                        const char *format, ...) {
    if (++v->errors > MOST_ERRORS)
        return;
    Buf text = {.arena = v->scratch};
    va_list args;
    va_start(args, format);
    buf_vprintf(&text, format, args);
    va_end(args);
    node_diag(v->g, id, SEVERITY_ERROR, code, "node '%s' %s", v->g->nodes[id].name,
              buf_text(&text));
}

static bool is_identifier(Str name) {
    // By bit: the digits, the letters and _, and the bytes of all other alphabets.
    static const uint64_t allowed[] = {0x03FF000000000000, 0x07FFFFFE87FFFFFE, UINT64_MAX,
                                       UINT64_MAX};
    const unsigned char *at = (const unsigned char *)name;
    while (allowed[*at / 64] >> *at % 64 & 1)
        at++;
    return *name && !char_is_digit(*name) && (const char *)at == name + str_length(name);
}

static void check_place(Verifier *v, NodeId id) {
    const Graph *g = v->g;
    const Node *node = &g->nodes[id];
    OpCode code = node->op->code;
    if (code == OP_INPUT && id >= g->n_inputs)
        fault(v, id, "malformed-graph", "is an input, but follows a node that is not");
    if (code == OP_OUTPUT && id + 1 != g->count)
        fault(v, id, "malformed-graph", "is an output, but is not last");
    if (code != OP_OUTPUT && id + 1 == g->count)
        fault(v, id, "malformed-graph", "is last, but is not the output");
    if ((code == OP_INPUT || code == OP_ATTR) && node->n_inputs)
        fault(v, id, "malformed-graph", "takes no operands");
    if (code == OP_OUTPUT && g->num_fwd_outputs > graph_n_outputs(g))
        fault(v, id, "bad-fwd-outputs", "returns %u values, fewer than the %u forward outputs",
              node->call->args.count, g->num_fwd_outputs);
    if (code == OP_OUTPUT && g->single_output && node->call->args.count != 1)
        fault(v, id, "malformed-graph", "must return one value");
}

static bool check_operands(Verifier *v, NodeId id) {
    const Node *node = &v->g->nodes[id];
    for (uint32_t slot = 0; slot < node->n_inputs; slot++) {
        NodeId operand = node->inputs[slot];
        if (operand >= id) {
            fault(v, id, "use-before-definition", "uses '%s' before it is defined",
                  operand < v->g->count ? v->g->nodes[operand].name : "a removed node");
            return false;
        }
    }
    return true;
}

// "cpu", "cuda:0"
static bool is_device(const char *text) {
    size_t name = strspn(text, "abcdefghijklmnopqrstuvwxyz_0123456789");
    size_t index = text[name] == ':' ? strspn(text + name + 1, "0123456789") : 0;
    return name && !char_is_digit(text[0]) && !text[name + (index ? index + 1 : 0)];
}

static const char *type_fault(Context *ctx, const Type *type) {
    bool constant = true;
    for (uint32_t i = 0; i < type->rank; i++) {
        if (dim_is_constant(type->sizes[i]) && type->sizes[i] < 0)
            return "has a negative size";
        if (type->strides && dim_is_constant(type->strides[i]) && type->strides[i] < 0)
            return "has a negative stride";
        constant &= dim_is_constant(type->sizes[i]);
        constant &= !type->strides || dim_is_constant(type->strides[i]);
    }
    if (!type_is_tensor(type))
        return NULL;
    if (type->device && !is_device(type->device))
        return "has a device that is not like cpu or cuda:0";
    if (dim_is_constant(type->offset) && (type->offset < 0 || type->offset > LIMIT_TENSOR_BYTES))
        return "has an impossible offset";
    Dim span = type->strides ? strided_span(ctx, type->rank, type->sizes, type->strides) : 0;
    Dim sizes[] = {type_nbytes(ctx, type), dim_mul(ctx, span, type->dtype->bytes)};
    for (size_t i = 0; constant && i < COUNT_OF(sizes); i++)
        if (sizes[i] == DIM_UNKNOWN || sizes[i] > LIMIT_TENSOR_BYTES)
            return "is larger than the limit of 2^56 bytes";
    return NULL;
}

static void check_getitem(Verifier *v, NodeId id) {
    const Node *node = &v->g->nodes[id];
    const Value *key = value_at(&node->call->args, 1);
    if (node_operand_at(node, 0) == NO_NODE || !key) {
        fault(v, id, "bad-arguments", "needs an operand and a key");
        return;
    }
    const Node *tuple = &v->g->nodes[node->inputs[0]];
    int64_t count = tuple->type->count;
    if (tuple->type->kind == TYPE_TUPLE && !tuple->type->keys && key->kind == VALUE_INT &&
        (key->integer >= count || key->integer < -count))
        fault(v, id, "bad-arguments", "takes an item beyond the %u results of '%s'",
              tuple->type->count, tuple->name);
}

static void check_arguments(Verifier *v, NodeId id) {
    const Node *node = &v->g->nodes[id];
    const Value *kernel_arguments = NULL;
    switch (node->op->code) {
    case OP_OTHER:
    case OP_INPUT:
    case OP_ATTR:
    case OP_OUTPUT:
        break;
    case OP_GETITEM:
        check_getitem(v, id);
        break;
    case OP_TRITON_FUNCTIONAL:
    case OP_TRITON_MUTATION:
        kernel_arguments = launch_get(node, LAUNCH_ARGUMENTS);
        if (!kernel_arguments || kernel_arguments->kind != VALUE_DICT)
            fault(v, id, "bad-arguments", "needs the kernel's arguments in a dict, kwargs");
        break;
    case OP_AUTO_FUNCTIONALIZED:
    case OP_AUTO_FUNCTIONALIZED_V2:
    case OP_WITH_EFFECTS:
        if (node->call->args.count <= (node->op->code == OP_WITH_EFFECTS))
            fault(v, id, "bad-arguments", "needs the op that it wraps");
        else if (node->op->code == OP_WITH_EFFECTS && node_operand_at(node, 0) == NO_NODE)
            fault(v, id, "bad-arguments", "needs a token first");
        break;
    case OP_CAT:
        if (node->n_inputs == 0)
            fault(v, id, "bad-arguments", "needs tensors to concatenate");
        break;
    default: {
        const Value *first = node_param(node, 0);
        if (!first || first->kind != VALUE_OPERAND || first->slot != 0)
            fault(v, id, "bad-arguments", "needs a tensor as the first argument of %s",
                  node->op->name);
    }
    }
}

static void check_marks(Verifier *v, NodeId id) {
    const Node *node = &v->g->nodes[id];
    Writes writes = node_functional_writes(v->scratch, v->g, id);
    bool *writable = NEW(v->scratch, bool, node->n_inputs);
    for (uint32_t i = 0; i < writes.count; i++)
        writable[writes.items[i].slot] = true;
    for (uint32_t slot = 0; slot < node->n_inputs; slot++)
        if (node->marks[slot] != MARK_NONE && !writable[slot])
            fault(v, id, "bad-mark", "marks operand %u, which %s does not write", slot,
                  node->op->name);
}

bool graph_verify(const Graph *g) {
    if (g->count == 0 || g->count > LIMIT_NODES) {
        node_diag(g, NO_NODE, SEVERITY_ERROR, g->count ? "too-large" : "malformed-graph",
                  "graph '%s' has %s", g->name, g->count ? "over 2^24 nodes" : "no output node");
        return false;
    }
    Verifier v = {g, arena_new(g->ctx->arena)};
    bool *name_taken = NEW(v.scratch, bool, g->ctx->strings.set.count);
    bool *type_checked = NEW(v.scratch, bool, g->ctx->types.count);
    for (NodeId id = 0; id < g->count && v.errors <= MOST_ERRORS; id++) {
        const Node *node = &g->nodes[id];
        if (!is_identifier(node->name))
            fault(&v, id, "bad-name", "has a name that is not an identifier");
        if (name_taken[str_index(node->name)])
            fault(&v, id, "duplicate-name", "is defined twice");
        name_taken[str_index(node->name)] = true;
        const char *problem =
            type_checked[node->type->index] ? NULL : type_fault(g->ctx, node->type);
        type_checked[node->type->index] = true;
        if (problem)
            fault(&v, id, "bad-type", "%s", problem);
        check_place(&v, id);
        if (!check_operands(&v, id))
            continue;
        check_arguments(&v, id);
        if (node->marks && !v.errors)
            check_marks(&v, id);
    }
    arena_free(v.scratch);
    return v.errors == 0;
}

// Records how deeply subgraphs nest in `g`. Those that it names must have been recorded.
static bool check_nesting(Arena *scratch, Map *depths, const Graph *g) {
    uint32_t depth = 0;
    for (NodeId n = 0; n < g->count; n++) {
        const Graph *body = g->nodes[n].detail->subgraph;
        uint32_t inner = body ? map_get(depths, MAP_KEY(body)) : 0;
        if (inner >= LIMIT_NESTING) {
            node_diag(g, n, SEVERITY_ERROR, "bad-subgraph", "node '%s' names a subgraph that %s",
                      g->nodes[n].name,
                      inner == MAP_NONE ? "is not defined before it" : "nests too deeply");
            return false;
        }
        depth = body && inner >= depth ? inner + 1 : depth;
    }
    map_put(scratch, depths, MAP_KEY(g), depth);
    return true;
}

bool halves_verify(const Module *module) {
    const Graph *forward = module->forward, *backward = module->backward;
    if (!forward && !backward)
        return true;
    if (!forward || !backward) {
        diag_bad_input(&module->ctx->diags, (Place){module->path}, "bad-halves",
                       "the module has one half without the other");
        return false;
    }
    uint32_t taken = 0, given = graph_n_outputs(forward) - forward->num_fwd_outputs;
    for (NodeId n = 0; n < backward->n_inputs; n++)
        taken += backward->nodes[n].role == ROLE_SAVED;
    if (taken != given)
        node_diag(forward, forward->count - 1, SEVERITY_ERROR, "bad-halves",
                  "the forward saves %u values, but the backward takes %u", given, taken);
    return taken == given;
}

bool module_verify(const Module *module) {
    Arena *scratch = arena_new(module->ctx->arena);
    Map depths = {0};
    const Graph *own[] = {module->main, module->forward, module->backward};
    bool sound = true;
    for (uint32_t i = 0, n = module->subgraphs.count; i < n + COUNT_OF(own) && sound; i++) {
        const Graph *g = i < n ? module->subgraphs.items[i] : own[i - n];
        sound = !g || (graph_verify(g) && check_nesting(scratch, &depths, g));
    }
    arena_free(scratch);
    return sound && halves_verify(module);
}

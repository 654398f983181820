// What the caller passes: the sizes, and the members of the inputs, outputs and saved structs.
#include "write/cuda/program.h"

static void add_sizes(StubProgram *p, CNames *names, const Type *type, bool backward) {
    SymbolVec symbols = {0};
    type_collect_symbols(p->ctx, type, p->arena, &symbols);
    for (uint32_t i = 0; i < symbols.count; i++) {
        const Symbol *symbol = symbols.items[i];
        if (backward && symbol->name[0] == 'u') // the forward finds it in its data
            continue;
        uint32_t *index = map_slot(p->arena, &p->size_of_symbol, symbol->index);
        if (*index == MAP_NONE) {
            *index = p->sizes.count;
            VEC_PUSH(p->arena, p->sizes, (SizeSymbol){symbol, c_name(names, symbol->name)});
        }
        if (type->kind == TYPE_FLOAT && dim_as_symbol(p->ctx, type->value) == symbol)
            p->sizes.items[*index].is_float = true;
    }
}

void find_sizes(StubProgram *p) {
    CNames names = {p->ctx, p->arena, p->prefix};
    for (uint32_t h = 0; h < p->n_halves; h++) {
        const Graph *g = p->halves[h].graph;
        for (NodeId n = 0; n < g->n_inputs; n++)
            if (h == 0 || g->nodes[n].role != ROLE_SAVED)
                add_sizes(p, &names, g->nodes[n].type, h > 0);
    }
}

static bool embed_constant(StubProgram *p, const Node *attr, const DeviceTensor *t) {
    StubConstant constant = {attr->detail->target ? attr->detail->target : attr->name};
    uint32_t index = map_get(&p->constant_of_target, MAP_KEY(constant.target));
    if (!constant_bytes(p->arena, p->ctx, attr, t, &constant))
        return false;
    if (index == MAP_NONE || p->constants.items[index].size != constant.size ||
        memcmp(p->constants.items[index].bytes, constant.bytes, constant.size) != 0) {
        index = p->constants.count;
        map_put(p->arena, &p->constant_of_target, MAP_KEY(constant.target), index);
        VEC_PUSH(p->arena, p->constants, constant);
    }
    p->buffers.items[t->buffer].owner = OWNER_CONSTANT;
    p->buffers.items[t->buffer].index = index;
    return true;
}

static Str program_name(const Node *input) {
    return input->detail->target ? input->detail->target : input->name;
}

void bind_inputs(StubProgram *p, StubGraph *half) {
    const Graph *g = half->graph;
    half->inputs = half->outputs = (CNames){p->ctx, p->arena, p->prefix};
    for (NodeId n = 0; n < g->count; n++) {
        const DeviceTensor *t = &half->tensors[n];
        DeviceBuffer *buffer = t->buffer == NO_INDEX ? NULL : &p->buffers.items[t->buffer];
        if (!buffer || buffer->owner != OWNER_FIELD || buffer->index != NO_INDEX ||
            (n >= g->n_inputs && embed_constant(p, &g->nodes[n], t)))
            continue;
        buffer->index = half->fields.count;
        const char *name = c_name(&half->inputs, program_name(&g->nodes[n]));
        VEC_PUSH(p->arena, half->fields,
                 (Field){FIELD_INPUT, name, n, n < g->n_inputs ? (int64_t)n : -1});
    }
}

// The node of an output that the caller gets something for, or NO_NODE.
static NodeId output_node(StubProgram *p, const StubGraph *half, uint32_t position) {
    const Graph *g = half->graph;
    NodeId id = graph_output_node(g, position);
    if (id == NO_NODE && value_width(&graph_output(g)->call->args.items[position]))
        unsupported(p, g, g->count - 1, "output %u is a container", position);
    if (id == NO_NODE || type_is_scalar(g->nodes[id].type))
        return id;
    TypeKind kind = g->nodes[id].type->kind;
    if (kind == TYPE_TUPLE || (kind == TYPE_UNKNOWN && half->tensors[id].buffer == NO_INDEX))
        unsupported(p, g, id, "it is an output whose dtype and sizes are not known");
    return half->tensors[id].buffer == NO_INDEX ? NO_NODE : id;
}

static void bind_saved(StubProgram *p, StubGraph *half, uint32_t from) {
    const Graph *g = half->graph;
    CNames names = {p->ctx, p->arena, p->prefix};
    for (uint32_t i = from; i < graph_n_outputs(g); i++) {
        NodeId id = output_node(p, half, i);
        if (id != NO_NODE && half->tensors[id].buffer != NO_INDEX)
            VEC_PUSH(p->arena, p->saved,
                     (Field){FIELD_VIEW, c_name(&names, g->nodes[id].name), id, i});
    }
}

// By output of the backward: the forward's input whose gradient it is, or NO_NODE.
static NodeId *differentiated(StubProgram *p, const StubGraph *half) {
    const Graph *forward = p->halves[0].graph, *g = half->graph;
    NodeId *inputs = node_table(p->arena, graph_n_outputs(g));
    uint32_t position = 0;
    for (NodeId n = 0; half != p->halves && n < forward->n_inputs; n++) {
        const Node *input = &forward->nodes[n];
        if (input->role != ROLE_PRIMAL || (input->flags & NODE_TOKEN) ||
            position == graph_n_outputs(g))
            continue;
        NodeId gradient = graph_output_node(g, position);
        if (gradient != NO_NODE && type_same_sizes(g->nodes[gradient].type, input->type))
            inputs[position] = n;
        position++;
    }
    return inputs;
}

// Node names change with the passes, so outputs are named by what they are.
static const char *output_name(StubProgram *p, StubGraph *half, uint32_t position, NodeId input) {
    const Node *inputs = p->halves[0].graph->nodes;
    return c_name(&half->outputs, input == NO_NODE ? arena_printf(p->arena, "output_%u", position)
                                                   : arena_printf(p->arena, "grad_%s",
                                                                  program_name(&inputs[input])));
}

// An output that spans its whole buffer is computed in the caller's memory. Another is a view of
// that, or of an input; what is left would lie in the workspace, and is copied out, unless outputs
// are to stay there.
void bind_outputs(StubProgram *p, StubGraph *half) {
    const Graph *g = half->graph;
    bool saves = p->n_halves == 2 && half == p->halves;
    uint32_t count = saves ? g->num_fwd_outputs : graph_n_outputs(g), first = half->fields.count;
    const NodeId *inputs = differentiated(p, half);
    for (uint32_t i = 0; i < count; i++) {
        NodeId id = output_node(p, half, i);
        if (id == NO_NODE)
            continue;
        const DeviceTensor *t = &half->tensors[id];
        Field field = {FIELD_SCALAR, output_name(p, half, i, inputs[i]), id, i};
        if (t->buffer != NO_INDEX) {
            DeviceBuffer *buffer = &p->buffers.items[t->buffer];
            bool whole = tensor_offset(p, t) == 0 && tensor_bytes(p, t) == buffer->bytes;
            bool callers = buffer->owner == OWNER_WORKSPACE && whole && !p->workspace_outputs;
            field.kind = callers ? FIELD_OUTPUT : FIELD_VIEW;
            if (field.kind == FIELD_OUTPUT) {
                buffer->owner = OWNER_FIELD;
                buffer->index = half->fields.count;
            }
        }
        VEC_PUSH(p->arena, half->fields, field);
    }
    for (uint32_t i = first; i < half->fields.count; i++) {
        Field *field = &half->fields.items[i];
        uint32_t buffer = half->tensors[field->node].buffer;
        if (field->kind != FIELD_VIEW || p->buffers.items[buffer].owner == OWNER_FIELD ||
            p->buffers.items[buffer].owner == OWNER_CONSTANT)
            continue;
        if (p->workspace_outputs) {
            p->buffers.items[buffer].is_output = true;
            continue;
        }
        field->kind = FIELD_OUTPUT;
        field->copied = p->moves = true;
        use_buffer(p, buffer, half->start + g->count - 1);
    }
    if (saves)
        bind_saved(p, half, count);
}

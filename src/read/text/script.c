// The types in fx_graph_runnable.py and minifier scripts. Their `forward` has no annotations, but
// the code around it describes its inputs and constants:
//
//     buf0 = reader.storage(None, 864, device=device(type='cuda', index=0))
//     reader.tensor(buf0, (8, 27), (1, 8), dtype=torch.float16)  # primals_1
#include "read/text/text.h"

#include "support/limits.h"

typedef struct ExampleStorage {
    Str device;
    NodeId first_user;
} ExampleStorage;

typedef struct Script {
    FxParser p;
    Graph *g;
    VEC(ExampleStorage) storages;
    Map names; // of the graph's nodes
    NodeId next_input;
    Dim *expressions; // by input: what a SymInt stands for, or DIM_UNKNOWN
    uint32_t n_shared;
} Script;

static Dim dim_of(const Value *v) {
    return !v                          ? DIM_UNKNOWN
           : v->kind == VALUE_INT      ? dim_from_int(v->integer)
           : v->kind == VALUE_SYMBOLIC ? v->dim
                                       : DIM_UNKNOWN;
}

static const Value *argument(const Value *args, uint32_t index, const Value *kwargs,
                             const char *name) {
    return index < args->count ? value_at(args, index) : dict_get(kwargs, name);
}

static Str device_of(Context *ctx, const Value *v) {
    bool named = v && (v->kind == VALUE_DEVICE || v->kind == VALUE_STRING);
    return intern(ctx, !named ? "cpu" : text_is(v->text, "cuda") ? "cuda:0" : v->text);
}

// Without strides it is contiguous; without a dtype, float32.
static const Type *tensor_of(Context *ctx, const Value *shape, const Value *stride,
                             const Value *dtype, Dim offset, Str device) {
    Dim sizes[LIMIT_RANK], strides[LIMIT_RANK];
    if (!value_is_sequence(shape) || shape->count > LIMIT_RANK)
        return type_of_kind(ctx, TYPE_UNKNOWN);
    for (uint32_t i = 0; i < shape->count; i++) {
        sizes[i] = dim_of(value_at(shape, i));
        strides[i] = dim_of(value_at(stride, i));
    }
    if (!value_is_sequence(stride))
        contiguous_strides(ctx, shape->count, sizes, strides);
    return type_tensor(ctx,
                       dtype && dtype->kind == VALUE_DTYPE ? dtype->dtype : dtype_named("float32"),
                       shape->count, sizes, strides, offset, device);
}

static void type_next_input(Script *s, const Type *type) {
    NodeId id = s->next_input++;
    if (id < s->g->n_inputs && s->g->nodes[id].type->kind == TYPE_UNKNOWN)
        s->g->nodes[id].type = type;
}

static void read_tensor(Script *s, const Value *args, const Value *kwargs) {
    Context *ctx = s->p.ctx;
    int64_t index = value_int(value_at(args, 0), -1);
    ExampleStorage *storage =
        index >= 0 && index < s->storages.count ? &s->storages.items[index] : NULL;
    NodeId id = s->next_input;
    if (storage && id < s->g->n_inputs) {
        if (storage->first_user == NO_NODE) {
            storage->first_user = id;
        } else {
            NodeDetail *first = graph_edit_detail(s->g, storage->first_user);
            uint32_t number = first->storage = first->storage ? first->storage : ++s->n_shared;
            graph_edit_detail(s->g, id)->storage = number;
        }
    }
    const Value *offset = dict_get(kwargs, "storage_offset");
    type_next_input(s, tensor_of(ctx, value_at(args, 1), argument(args, 2, kwargs, "stride"),
                                 dict_get(kwargs, "dtype"), offset ? dim_of(offset) : 0,
                                 storage ? storage->device : NULL));
}

// reader.symint(8), or with its expression: reader.symint(8, expr='s0').
static void read_symint(Script *s, const Value *args, const Value *kwargs) {
    Context *ctx = s->p.ctx;
    Str text = value_text(dict_get(kwargs, "expr"));
    Dim value = dim_of(value_at(args, 0));
    Dim expression = text ? dim_parse(ctx, text, str_length(text)) : DIM_UNKNOWN;
    Symbol *symbol = dim_as_symbol(ctx, expression);
    if (symbol && dim_is_constant(value)) {
        symbol->has_hint = true;
        symbol->hint = value;
    }
    if (s->next_input < s->g->n_inputs)
        s->expressions[s->next_input] = expression;
    type_next_input(s, type_scalar(ctx, TYPE_INT, value == DIM_UNKNOWN ? expression : value));
}

// Some versions write a script's tensors with symbols, and others with their values. The SymInts
// must be written the same way.
static void restore_symbols(Script *s) {
    Node *inputs = s->g->nodes;
    bool symbolic = false;
    for (NodeId n = 0; n < s->g->n_inputs; n++)
        for (uint32_t d = 0; d < inputs[n].type->rank; d++)
            symbolic |= dim_is_symbolic(inputs[n].type->sizes[d]);
    for (NodeId n = 0; symbolic && n < s->g->n_inputs; n++)
        if (s->expressions[n] != DIM_UNKNOWN)
            inputs[n].type = type_scalar(s->p.ctx, TYPE_INT, s->expressions[n]);
}

// A comment after the call names its input, which outranks the count so far.
static void follow_comment(Script *s) {
    FxParser *p = &s->p;
    NodeId named =
        accept(p, '#') ? map_get(&s->names, MAP_KEY(intern_line(p->ctx, scan_name(p)))) : MAP_NONE;
    if (named < s->g->n_inputs)
        s->next_input = named;
}

// Before PyTorch 2.1: args = [((8, 27), (27, 1), torch.float32, 'cpu'), ...]
static void read_tuples(Script *s) {
    Value list = parse_argument(&s->p);
    for (uint32_t i = 0; value_is_sequence(&list) && i < list.count; i++) {
        const Value *item = &list.items[i];
        type_next_input(s, tensor_of(s->p.ctx, value_at(item, 0), value_at(item, 1),
                                     value_at(item, 2), 0, device_of(s->p.ctx, value_at(item, 3))));
    }
}

static void read_argument_line(Script *s) {
    FxParser *p = &s->p;
    if (accept_text(p, "args = ")) {
        read_tuples(s);
        return;
    }
    if (peek(p) == '#' && line_find(rest_of_line(p), " was unsupported type")) {
        s->next_input++;
        return;
    }
    Line name = scan_dotted(p), callee = accept(p, '=') ? scan_dotted(p) : name;
    if (!line_starts(callee, "reader.") || !accept(p, '('))
        return;
    Value args, kwargs;
    parse_call_arguments(p, NULL, &args, &kwargs);
    follow_comment(s);
    if (line_is(callee, "reader.storage")) {
        bind(p, name, INT_VALUE(s->storages.count));
        ExampleStorage storage = {device_of(p->ctx, dict_get(&kwargs, "device")), NO_NODE};
        VEC_PUSH(p->arena, s->storages, storage);
    } else if (line_is(callee, "reader.tensor")) {
        read_tensor(s, &args, &kwargs);
    } else if (line_is(callee, "reader.symint")) {
        read_symint(s, &args, &kwargs);
    } else {
        s->next_input++;
    }
}

// self.register_buffer('name', torch.randn([2, 3], dtype=torch.float32).cuda())
static void read_constant_line(Script *s, const Map *attrs) {
    FxParser *p = &s->p;
    Line line = rest_of_line(p), name;
    if (accept_text(p, "self.register_buffer(") && (peek(p) == '\'' || *p->at == '"'))
        name = scan_quoted(p);
    else if (accept_text(p, "self") && accept(p, '.'))
        name = scan_name(p);
    else
        return;
    NodeId id = map_get(attrs, MAP_KEY(intern_line(p->ctx, name)));
    Line call = line_after(line, "torch.rand");
    if (id == MAP_NONE || !call.text || !(call = line_after(call, "(")).text)
        return;
    Value args, kwargs;
    p->at = call.text;
    parse_call_arguments(p, NULL, &args, &kwargs);
    Str device = line_find(line, ".cuda()") ? intern(p->ctx, "cuda:0")
                                            : device_of(p->ctx, dict_get(&kwargs, "device"));
    const Value *shape = dict_get(&kwargs, "size");
    s->g->nodes[id].type = tensor_of(p->ctx, shape ? shape : value_at(&args, 0), NULL,
                                     dict_get(&kwargs, "dtype"), 0, device);
}

static void start(Script *s, TextReader *reader, const Dump *dump, const TextBlock *block) {
    s->p = (FxParser){.reader = reader,
                      .ctx = reader->ctx,
                      .function = dump->root,
                      .block = block,
                      .at = block->origins.count ? block->text.data : "",
                      .arena = reader->arena};
}

static bool next_line(FxParser *p) {
    scan_line(p);
    return accept(p, '\n') && *p->at;
}

static void read_constants(Script *s, TextReader *reader, const Dump *dump) {
    Map attrs = {0};
    Node *nodes = s->g->nodes;
    for (NodeId n = s->g->count; n-- > 0;)
        if (nodes[n].op->code == OP_ATTR && nodes[n].type->kind == TYPE_UNKNOWN)
            map_put(reader->arena, &attrs, MAP_KEY(nodes[n].detail->target), n);
    start(s, reader, dump, &dump->set_up);
    do
        read_constant_line(s, &attrs);
    while (!s->p.failed && next_line(&s->p));
    for (NodeId n = 0; n < s->g->count; n++)
        if (nodes[n].op->code == OP_ATTR && nodes[n].type->kind == TYPE_UNKNOWN)
            nodes[n].type = nodes[map_get(&attrs, MAP_KEY(nodes[n].detail->target))].type;
}

void script_read_types(TextReader *reader, const Dump *dump, Graph *g) {
    Diags *diags = &reader->ctx->diags;
    uint32_t reported = diags->list.count;
    Script s = {.g = g};
    if (dump->set_up.origins.count)
        read_constants(&s, reader, dump);
    diags->list.count = reported; // this is arbitrary Python, and the graph stands without it
    if (!dump->arguments.origins.count)
        return;
    s.names = graph_names(reader->arena, g);
    s.expressions = NEW_RAW(reader->arena, Dim, g->n_inputs);
    for (NodeId n = 0; n < g->n_inputs; n++)
        s.expressions[n] = DIM_UNKNOWN;
    start(&s, reader, dump, &dump->arguments);
    do {
        begin_statement(&s.p);
        read_argument_line(&s);
    } while (!s.p.failed && next_line(&s.p));
    restore_symbols(&s);
    diags->list.count = reported;
    if (s.p.failed || s.next_input != g->n_inputs)
        report_at(&s.p, s.p.statement, SEVERITY_WARNING, "script-inputs",
                  "the script describes %u inputs up to here, and its graph has %u", s.next_input,
                  g->n_inputs);
}

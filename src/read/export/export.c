// An exported program folds each getitem into its op's list of outputs, and each subgraph into the
// argument that uses it. Both become nodes again, as in the FX graph that was saved.
#include "read/export/export.h"

#include "read/export/tree.h"
#include "read/names.h"
#include "support/limits.h"

enum { SCHEMA_MAJOR = 8 };

bool export_detect(Bytes text) {
    // Only the top level counts: one of our own files may hold the word as a name.
    int64_t depth = 0;
    for (const char *at = text.data; *at; at++) {
        depth += (*at == '{' || *at == '[') - (*at == '}' || *at == ']');
        if (*at != '"')
            continue;
        if (depth == 1 && text_starts(at, "\"graph_module\""))
            return true;
        if (depth == 1 && (text_starts(at, "\"graphs\"") || text_starts(at, "\"format\"")))
            return false;
        for (at++; *at && *at != '"'; at++)
            at += *at == '\\' && at[1];
        if (!*at)
            break;
    }
    return false;
}

static bool is_taken(const ExportGraph *s, Str name) {
    return map_get(&s->nodes, MAP_KEY(name)) != MAP_NONE || type_of_name(s, name);
}

// For a node that the file does not name.
static Str invent_name(const ExportGraph *s, const char *stem) {
    Str name = intern(s->x->ctx, stem);
    return is_taken(s, name) ? fresh_name(s->x->ctx, stem) : name;
}

static NodeId add(ExportGraph *s, const Node *node, Value args, Value kwargs) {
    if (s->x->failed)
        return 0;
    NodeId id = graph_add(s->g, node, args, kwargs);
    map_put(s->x->arena, &s->nodes, MAP_KEY(node->name), id);
    return id;
}

// The innermost frame of a traceback that is in a real file:
//   File "model.py", line 12, in forward
//     y = x @ w
static const Source *read_source(Context *ctx, const char *trace) {
    Line all = {trace, trace ? trace + strlen(trace) : NULL}, frame = {0};
    for (Line rest = all; rest.text && (rest = line_after(rest, "File \"")).text;)
        if (*rest.text != '<')
            frame = rest;
    const char *quote = frame.text ? line_find(frame, "\", line ") : NULL;
    if (!quote)
        return NULL;
    Line place = {quote, strchrnul(quote, '\n')}, function = line_after(place, ", in ");
    int64_t number = line_number_after(place, "line");
    Source source = {.file = intern_line(ctx, (Line){frame.text, quote}),
                     .function = function.text ? intern_line(ctx, function) : NULL,
                     .line = number > 0 && number <= UINT32_MAX ? (uint32_t)number : 0};
    if (*place.end) {
        Line code = line_trim((Line){place.end + 1, strchrnul(place.end + 1, '\n')});
        if (line_length(code) && !line_starts(code, "File \""))
            source.code = intern_line(ctx, code);
    }
    return source_intern(ctx, &source);
}

// The stack is "key,path,class;key,path,class".
static Str read_module_path(Context *ctx, const char *stack) {
    const char *last = stack ? strrchr(stack, ';') : NULL;
    const char *path = stack ? strchr(last ? last : stack, ',') : NULL;
    if (!path || *++path == ',' || text_starts(path, "_empty_nn_module_stack"))
        return NULL;
    return intern_line(ctx, (Line){path, strchrnul(path, ',')});
}

// Files older than `kind` pass by position whatever has no default.
static bool is_positional(const Op *op, const cJSON *input, Str name, uint32_t position) {
    const cJSON *kind = export_member(input, "kind");
    if (cJSON_IsNumber(kind) && kind->valueint)
        return kind->valueint == 1;
    if (!*name || (!op->schema && !op_has(op, OP_HIGHER_ORDER)))
        return true;
    return position < op->n_params && op->params[position].name == name &&
           !op->params[position].keyword_only && !op->params[position].has_default;
}

static void read_call(ExportGraph *s, const Op *op, const cJSON *inputs, Value *args,
                      Value *kwargs) {
    Export *x = s->x;
    Value pairs = EMPTY_LIST;
    *args = EMPTY_LIST;
    FOR_ITEMS(input, x, inputs) {
        Str name = export_string(x, export_member(input, "name"));
        Value value = read_argument(s, export_member(input, "arg"), 0);
        if (is_positional(op, input, name, args->count)) {
            // The file does not tell them apart, and control flow passes its operands in a tuple.
            if (value.kind == VALUE_LIST && op_has(op, OP_HIGHER_ORDER) && op->code == OP_OTHER)
                value.kind = VALUE_TUPLE;

            value_push(x->ctx, args, value);
        } else {
            value_push(x->ctx, &pairs, string_value(x->ctx, name));
            value_push(x->ctx, &pairs, value);
        }
    }
    *kwargs = ITEMS_VALUE(VALUE_DICT, pairs.items, pairs.count / 2);
}

// An entry of `outputs` is a union; one of a list within it is a bare tensor.
static const cJSON *output_case(Export *x, const cJSON *output) {
    return export_member(output, "name") ? output : export_case(x, output);
}

static const Type *tuple_type(ExportGraph *s, const cJSON *outputs, bool nested) {
    Export *x = s->x;
    VEC(const Type *) items = {0};
    FOR_ITEMS(output, x, outputs) {
        const cJSON *chosen = output_case(x, output);
        const Type *type = cJSON_IsArray(chosen) && !nested
                               ? tuple_type(s, chosen, true)
                               : type_of_name(s, argument_name(x, chosen));
        TypeKind otherwise = text_is(chosen->string, "as_none") ? TYPE_NONE : TYPE_UNKNOWN;
        VEC_PUSH(x->arena, items, type ? type : type_of_kind(x->ctx, otherwise));
    }
    return type_intern(x->ctx,
                       &(Type){.kind = TYPE_TUPLE, .count = items.count, .items = items.items});
}

static void add_getitems(ExportGraph *s, NodeId tuple, const cJSON *outputs, bool nested) {
    Export *x = s->x;
    uint32_t index = 0;
    FOR_ITEMS(output, x, outputs) {
        const cJSON *chosen = output_case(x, output);
        const Node *parent = &s->g->nodes[tuple];
        bool is_list = cJSON_IsArray(chosen) && !nested;
        Node node = {.name = is_list ? invent_name(s, "getitem") : argument_name(x, chosen),
                     .op = op_get(x->ctx, "operator.getitem"),
                     .type = parent->type->items[index],
                     .source = parent->source,
                     .module = parent->module};
        NodeId id =
            node.name ? add(s, &node, LIST_OF(NODE_VALUE(tuple), INT_VALUE(index)), EMPTY_DICT) : 0;
        if (is_list)
            add_getitems(s, id, chosen, true);
        index++;
    }
}

static void read_node(ExportGraph *s, const cJSON *item) {
    Export *x = s->x;
    const cJSON *metadata = export_member(item, "metadata");
    const cJSON *outputs = export_member(item, "outputs");
    const char *name = cJSON_GetStringValue(export_member(item, "name"));
    x->subject = name;
    Str target = export_string(x, export_member(item, "target"));
    x->subject = name ? name : target;
    if (!cJSON_IsArray(outputs))
        export_fail(x, "bad-export", "a node needs a list of outputs");
    if (x->failed)
        return;
    Node node = {
        .op = op_spelled(x->ctx, target),
        .source = read_source(x->ctx, cJSON_GetStringValue(export_member(metadata, "stack_trace"))),
        .module = read_module_path(
            x->ctx, cJSON_GetStringValue(export_member(metadata, "nn_module_stack")))};
    Value args, kwargs;
    read_call(s, node.op, export_member(item, "inputs"), &args, &kwargs);
    const cJSON *only =
        outputs->child && !outputs->child->next ? export_case(x, outputs->child) : NULL;
    if (cJSON_IsFalse(export_member(item, "is_hop_single_tensor_return")))
        only = cJSON_IsArray(only) ? only : NULL;
    const cJSON *several = cJSON_IsArray(only) ? only : only || !outputs->child ? NULL : outputs;
    node.name = several ? NULL : argument_name(x, only);
    node.type = several     ? tuple_type(s, several, false)
                : node.name ? type_of_name(s, node.name)
                            : type_of_kind(x->ctx, TYPE_NONE);
    if (!node.name)
        node.name = invent_name(s, name && *name ? name : node.op->brief);
    NodeId id = add(s, &node, args, kwargs);
    add_getitems(s, id, several, false);
}

static void read_input(ExportGraph *s, const cJSON *input, const cJSON *spec) {
    static const char *const targets[] = {"parameter_name", "buffer_name", "tensor_constant_name",
                                          "custom_obj_name"};
    Export *x = s->x;
    Node node = {.name = argument_name(x, export_case(x, input)), .op = op_get(x->ctx, "input")};
    spec = spec ? export_case(x, spec) : NULL;
    if (!node.name) { // a constant that tracing has specialised on
        const char *given = cJSON_GetStringValue(export_member(spec, "name"));
        node.name = invent_name(s, given && *given ? given : "arg");
    }
    node.type = type_of_name(s, node.name);
    if (spec && text_is(spec->string, "token"))
        node.flags = NODE_TOKEN;
    NodeId id = add(s, &node, EMPTY_LIST, EMPTY_DICT);
    for (size_t i = 0; i < COUNT_OF(targets) && !x->failed; i++)
        if (export_member(spec, targets[i])) {
            graph_edit_detail(s->g, id)->target = export_string(x, export_member(spec, targets[i]));
            s->g->nodes[id].flags |= NODE_STATIC;
        }
}

static const cJSON *list_member(Export *x, const cJSON *graph, const char *name) {
    const cJSON *list = export_member(graph, name);
    x->subject = NULL;
    if (!cJSON_IsArray(list))
        export_fail(x, "bad-export", "a graph needs a list of %s", name);
    return list;
}

static Graph *read_graph(Export *x, const cJSON *graph, const cJSON *signature, Str name,
                         uint32_t depth) {
    ExportGraph s = {.x = x, .g = graph_new(x->module, GRAPH_PLAIN, name), .depth = depth};
    read_type_tables(&s, graph);
    const cJSON *specs = export_member(signature, "input_specs"),
                *spec = specs ? specs->child : NULL;
    const cJSON *list = list_member(x, graph, "inputs");
    FOR_ITEMS(input, x, list) {
        read_input(&s, input, spec);
        spec = spec ? spec->next : NULL;
    }
    list = list_member(x, graph, "nodes");
    FOR_ITEMS(node, x, list) {
        read_node(&s, node);
    }
    Value outputs = EMPTY_LIST;
    list = list_member(x, graph, "outputs");
    FOR_ITEMS(output, x, list) {
        value_push(x->ctx, &outputs, read_argument(&s, output, 0));
    }
    s.g->single_output = cJSON_IsTrue(export_member(graph, "is_single_tensor_return"));
    if (!x->failed)
        graph_finish(s.g, outputs);
    return s.g;
}

NodeId add_subgraph(ExportGraph *s, const cJSON *argument) {
    Export *x = s->x;
    Str target = export_string(x, export_member(argument, "name")), name = target;
    if (s->depth + 1 >= LIMIT_NESTING)
        export_fail(x, "too-deep", "subgraphs are nested more than %d deep", LIMIT_NESTING);
    if (x->failed)
        return 0;
    if (map_get(&x->subgraph_names, MAP_KEY(name)) != MAP_NONE)
        name = fresh_name(x->ctx, name);
    map_put(x->arena, &x->subgraph_names, MAP_KEY(name), 0);
    const char *subject = x->subject;
    NodeDetail detail = {.target = target};
    detail.subgraph = read_graph(x, export_member(argument, "graph"), NULL, name, s->depth + 1);
    x->subject = subject;
    VEC_PUSH(x->ctx->arena, x->module->subgraphs, detail.subgraph);
    Node node = {.name = invent_name(s, target),
                 .op = op_get(x->ctx, "attr"),
                 .type = subgraph_type(x->ctx),
                 .detail = NEW_COPY(x->ctx->arena, NodeDetail, &detail, 1)};
    return add(s, &node, EMPTY_LIST, EMPTY_DICT);
}

// The signature says which outputs are gradients. They come last.
static void find_gradients(Export *x, Graph *g, const cJSON *signature) {
    uint32_t index = 0;
    FOR_ITEMS(spec, x, export_member(signature, "output_specs")) {
        if (text_starts(export_case(x, spec)->string, "gradient_to_") &&
            index < graph_n_outputs(g)) {
            g->kind = GRAPH_JOINT;
            g->num_fwd_outputs = index;
            return;
        }
        index++;
    }
}

// The archive's configs name the file in which each parameter, buffer and constant is saved.
// Tensors in one file are views of one storage.
static void find_shared_storages(Export *x, Graph *g, const cJSON *program) {
    static const char *const configs[] = {"weights_config", "constants_config"};
    Map inputs = {0};
    for (NodeId id = 0; id < g->n_inputs; id++)
        if (g->nodes[id].detail->target && type_is_tensor(g->nodes[id].type))
            map_put(x->arena, &inputs, MAP_KEY(g->nodes[id].detail->target), id);
    for (size_t i = 0; i < COUNT_OF(configs); i++) {
        const cJSON *config = export_member(export_member(program, configs[i]), "config");
        Map firsts = {0};
        FOR_ITEMS(entry, x, cJSON_IsObject(config) ? config : NULL) {
            NodeId id = map_get(&inputs, MAP_KEY(intern(x->ctx, entry->string)));
            const char *file = cJSON_GetStringValue(export_member(entry, "path_name"));
            if (id == MAP_NONE || !file)
                continue;
            uint32_t *first = map_slot(x->arena, &firsts, MAP_KEY(intern(x->ctx, file)));
            if (*first == MAP_NONE) {
                *first = id;
                continue;
            }
            graph_edit_detail(g, *first)->storage = *first + 1;
            graph_edit_detail(g, id)->storage = *first + 1;
        }
    }
}

Status export_read(Module *module, Bytes text) {
    Context *ctx = module->ctx;
    Export x = {.ctx = ctx, .module = module, .arena = arena_new(ctx->arena), .text = text};
    const cJSON *program = export_parse(&x), *root = export_member(program, "graph_module");
    const cJSON *major = export_member(export_member(program, "schema_version"), "major");
    if (cJSON_IsNumber(major) && major->valueint > SCHEMA_MAJOR)
        diag(&ctx->diags, SEVERITY_WARNING, (Place){.file = module->path}, "newer-export",
             "the exported program has schema version %d; graphopt knows up to %d", major->valueint,
             SCHEMA_MAJOR);
    module->torch = intern(ctx, cJSON_GetStringValue(export_member(program, "torch_version")));
    const cJSON *signature = export_member(root, "signature");
    Graph *g =
        read_graph(&x, export_member(root, "graph"), signature, intern(ctx, "GraphModule"), 0);
    find_gradients(&x, g, signature);
    find_shared_storages(&x, g, program);
    module->main = g;
    arena_free(x.arena);
    return x.failed ? STATUS_BAD_INPUT : STATUS_OK;
}

// Turns parsed statements into nodes, whichever syntax they came in.
#include "read/text/parser.h"

#include "ir/call.h"
#include "support/limits.h"

static void add_inputs(FxParser *p);

const Value *lookup(const FxParser *p, Line name) {
    Str interned = pool_find(&p->ctx->strings, name.text, line_length(name));
    uint32_t index = interned ? map_get(&p->names, MAP_KEY(interned)) : MAP_NONE;
    return index == MAP_NONE ? NULL : &p->bound.items[index];
}

static void bind_interned(FxParser *p, Str interned, Value value) {
    uint32_t *slot = map_slot(p->arena, &p->names, MAP_KEY(interned));
    if (*slot != MAP_NONE) {
        fail_at(p, p->statement, "duplicate-name",
                "`%s` is defined twice; if two processes wrote to this file, its lines need a "
                "prefix that tells them apart",
                interned);
        return;
    }
    *slot = p->bound.count;
    VEC_PUSH(p->arena, p->bound, value);
}

void bind(FxParser *p, Line name, Value value) {
    bind_interned(p, intern_line(p->ctx, name), value);
}

Value resolve(FxParser *p, Line name) {
    const Value *bound = lookup(p, name);
    if (bound)
        return *bound;
    if (p->outside.count && !p->inputs_added) {
        add_inputs(p);
        return resolve(p, name);
    }
    if (p->reader->fragment) { // the function is read again, with these as inputs
        Str interned = intern_line(p->ctx, name);
        VEC_PUSH(p->arena, p->missing, interned);
        bind(p, name, NONE_VALUE);
        return NONE_VALUE;
    }
    bool first = !p->failed;
    fail_at(p, name.text, "undefined-name", "`%.*s` is used before it is defined",
            (int)line_length(name), name.text);
    if (first && p->first_skipped)
        report_at(p, p->first_skipped, SEVERITY_NOTE, NULL,
                  "this line is no statement; if the dump was cut here, --fragment reads the rest");
    return NONE_VALUE;
}

void begin_statement(FxParser *p) {
    peek(p);
    p->statement = p->at;
    size_t offset = (size_t)(p->at - p->block->text.data);
    while (p->origin + 1 < p->block->origins.count &&
           p->block->origins.items[p->origin + 1].offset <= offset)
        p->origin++;
}

static Node new_node(const FxParser *p, Str name, const Op *op, const Type *type) {
    Origin origin = p->block->origins.items[p->origin];
    uint32_t offset = (uint32_t)(p->statement - p->block->text.data);
    return (Node){.name = name,
                  .op = op,
                  .type = type,
                  .line = origin.line + 1,
                  .column = origin.column + offset - origin.offset + 1};
}

// Inputs wait until the first other node, since later lines may annotate, rename or replace them.
Node *declare_input(FxParser *p, Line name, const Type *type) {
    if (p->inputs_added)
        fail_at(p, name.text, "syntax", "an input is declared after the first operation");
    Node node = new_node(p, intern_line(p->ctx, name), op_get(p->ctx, "input"), type);
    node.role = role_from_name(node.name);
    bind(p, name, NODE_VALUE(p->inputs.count));
    VEC_PUSH(p->arena, p->inputs, node);
    return &VEC_LAST(p->inputs);
}

static void add_inputs(FxParser *p) {
    for (uint32_t i = 0; i < p->outside.count; i++) {
        Str name = p->outside.items[i];
        if (map_get(&p->names, MAP_KEY(name)) == MAP_NONE)
            declare_input(p, (Line){name, name + str_length(name)}, NULL);
    }
    for (uint32_t i = 0; i < p->inputs.count; i++)
        graph_add(p->g, &p->inputs.items[i], EMPTY_LIST, EMPTY_DICT);
    p->inputs_added = true;
}

static bool make_room(FxParser *p) {
    if (p->g->count + p->inputs.count >= LIMIT_NODES)
        fail_at(p, p->statement, "input-too-large", "a graph may have %d nodes", LIMIT_NODES);
    if (++p->reader->nodes > document_most_nodes(p->reader->doc))
        fail_at(p, p->statement, "input-too-large", "too many nodes for a text of this size");
    if (!p->failed && !p->inputs_added)
        add_inputs(p);
    return !p->failed;
}

static void add_node(FxParser *p, Node *node, NodeDetail detail, Value args, Value kwargs) {
    if (!make_room(p))
        return;
    node->source = p->provenance.source;
    node->policy = (uint8_t)p->provenance.policy;
    NodeId id = graph_add(p->g, node, args, kwargs);
    detail.region = p->provenance.region;
    if (detail.region || detail.target)
        *graph_edit_detail(p->g, id) = detail;
    bind_interned(p, node->name, NODE_VALUE(id));
}

static bool is_tensor_operand(const FxParser *p, const Value *v) {
    if (v->kind != VALUE_NODE)
        return false;
    const Type *type =
        v->node < p->inputs.count ? p->inputs.items[v->node].type : p->g->nodes[v->node].type;
    return !type || !type_is_scalar(type);
}

// The first Triton wrapper had one bare grid, and cloned every tensor without listing them.
static Value modernize_triton(FxParser *p, const Op *op, Value kwargs) {
    Context *ctx = p->ctx;
    const char *grid_key = launch_keyword(LAUNCH_GRIDS), *clones = launch_keyword(LAUNCH_CLONES);
    const Value *grid = dict_get(&kwargs, grid_key);
    const Value *operands = dict_get(&kwargs, launch_keyword(LAUNCH_ARGUMENTS));
    if (value_is_sequence(grid) && grid->count && grid->count <= 3 &&
        !value_is_sequence(&grid->items[0])) {
        Value triple = {.kind = VALUE_TUPLE}, grids = EMPTY_LIST;
        for (uint32_t i = 0; i < 3; i++)
            value_push(ctx, &triple, i < grid->count ? grid->items[i] : INT_VALUE(1));
        value_push(ctx, &grids, triple);
        dict_put(ctx, &kwargs, grid_key, grids);
    }
    if (op->code == OP_TRITON_FUNCTIONAL && !dict_get(&kwargs, clones) && operands &&
        operands->kind == VALUE_DICT) {
        Value cloned = EMPTY_LIST;
        for (uint32_t i = 0; i < operands->count; i++)
            if (is_tensor_operand(p, &operands->items[2 * i + 1]))
                value_push(ctx, &cloned, operands->items[2 * i]);
        dict_put(ctx, &kwargs, clones, cloned);
    }
    return kwargs;
}

// That wrapper also returned its scalar arguments. Such a result is just another name for one.
static bool bind_passed_through(FxParser *p, Line name, Value args) {
    Str key = value_text(value_at(&args, 1));
    if (!key || args.items[0].kind != VALUE_NODE || args.items[0].node >= p->g->count)
        return false;
    const Node *launch = &p->g->nodes[args.items[0].node];
    if (launch->op->code != OP_TRITON_FUNCTIONAL)
        return false;
    enum { MOST_SEARCHED = 256 }; // more than kernels had parameters then; the search is linear
    if (launch->call->kwargs.count > MOST_SEARCHED)
        return false;
    const Value *arguments = launch_get(launch, LAUNCH_ARGUMENTS);
    const Value *passed =
        arguments && arguments->count <= MOST_SEARCHED ? dict_get(arguments, key) : NULL;
    if (!passed)
        return false;
    Value value = node_call_expand(p->arena, launch, passed, NULL);
    if (is_tensor_operand(p, &value))
        return false;
    bind(p, name, value);
    return true;
}

void add_call(FxParser *p, Line name, const Type *type, const Op *op, Value args, Value kwargs) {
    if (p->failed || (op->code == OP_GETITEM && bind_passed_through(p, name, args)))
        return;
    if (op->code == OP_TRITON_FUNCTIONAL || op->code == OP_TRITON_MUTATION)
        kwargs = modernize_triton(p, op, kwargs);
    Node node = new_node(p, intern_line(p->ctx, name), op, type);
    add_node(p, &node, (NodeDetail){0}, args, kwargs);
}

void add_attr(FxParser *p, Line name, const Type *type, Str target) {
    NodeDetail detail = {.target = target};
    uint32_t index = map_get(&p->subgraphs, MAP_KEY(target));
    if (index != MAP_NONE) {
        detail.subgraph = p->reader->module->subgraphs.items[index];
        type = subgraph_type(p->ctx);
    }
    Node node = new_node(p, intern_line(p->ctx, name), op_get(p->ctx, "attr"), type);
    add_node(p, &node, detail, EMPTY_LIST, EMPTY_DICT);
}

void add_output(FxParser *p, Value result) {
    if (!make_room(p))
        return;
    p->g->single_output = !value_is_sequence(&result);
    graph_finish(p->g, p->g->single_output ? LIST_OF(result)
                                           : ITEMS_VALUE(VALUE_LIST, result.items, result.count));
    Node place = new_node(p, NULL, NULL, NULL), *output = &p->g->nodes[p->g->count - 1];
    output->line = place.line;
    output->column = place.column;
}

static bool marks_a_cut(Line line) {
    static const char *const words[] = {"truncated", "omitted", "snip>", "snip]", "more lines"};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (line_find(line, words[i]) && !line_find(line, "arning"))
            return true;
    if (line_starts(line, "[") || line_starts(line, "(") || line_starts(line, "<"))
        line.text++;
    return line_starts(line, "...") || line_starts(line, "\xE2\x80\xA6");
}

// Other output lands between a graph's lines. One that may hold part of the graph is an error,
// since leaving out a statement would change its meaning.
void skip_stray_line(FxParser *p) {
    p->at = p->statement;
    Line line = scan_line(p);
    if (has_statement(line))
        fail_at(p, line.text, "syntax",
                "cannot read this statement; was its line wrapped, or mixed with other output?");
    else if (marks_a_cut(line) && !p->reader->fragment)
        fail_at(p, line.text, "cut-short",
                "the dump is cut short here: lines were left out. Ask for all of it, or read what "
                "there is with --fragment");
    if (!p->skipped++)
        p->first_skipped = line.text;
}

// Tables list their entries in order of first use, so the bytes depend on the module alone.
#include "write/json.h"

#include "ir/words.h"
#include "rewrite/lower.h"
#include "write/emit.h"
#include "write/json_value.h"
#include "write/unchanged.h"

enum { USUAL_LINE = 144 };

// Numbers the objects that get written, by their dense index.
typedef struct JsonTable {
    uint32_t *number; // plus 1; 0 while unused
    VEC(const void *) entries;
} JsonTable;

typedef struct Slotted {
    const char *slot;
    const Graph *graph;
    const NodeId *positions; // under --delta, by node: what stands for it, or NO_NODE
} Slotted;

static NodeId position_of(const Slotted *s, NodeId n) {
    return s->positions ? s->positions[n] : NO_NODE;
}

typedef struct JsonWriter {
    Buf *out;
    const Context *ctx;
    Arena *arena;
    JsonTable ops, types, sources, modules;
    bool *call_seen;
    Buf *op_members; // by op: its "op" member, once written
    Buf calls;       // the "args" and "kwargs" members of each call that has been written
    size_t *call_at; // by call: where they start in that, plus 1; they end in a NUL
} JsonWriter;

static void enter(JsonWriter *w, JsonTable *table, uint32_t index, const void *entry) {
    if (!table->number[index]) {
        VEC_PUSH(w->arena, table->entries, entry);
        table->number[index] = table->entries.count;
    }
}

static void enter_type(JsonWriter *w, const Type *type) {
    for (uint32_t i = 0; i < type->count && !w->types.number[type->index]; i++)
        enter_type(w, type->items[i]);
    enter(w, &w->types, type->index, type);
}

static void enter_op(JsonWriter *w, const Op *op) {
    if (op_has(op, OP_CUSTOM) && op->schema)
        enter(w, &w->ops, op->index, op);
}

static void enter_ops_within(JsonWriter *w, const Value *v) {
    if (v->kind == VALUE_OP)
        enter_op(w, v->op);
    for (uint32_t i = 0; i < value_width(v); i++)
        enter_ops_within(w, &v->items[i]);
}

static bool has_type(const Node *node) {
    return node->type->kind != TYPE_UNKNOWN || node->type->extra;
}

static void enter_graph(JsonWriter *w, const Slotted *s) {
    for (NodeId n = 0; n < s->graph->count; n++) {
        const Node *node = &s->graph->nodes[n];
        if (position_of(s, n) != NO_NODE)
            continue;
        enter_op(w, node->op);
        if (!w->call_seen[node->call->index]) {
            w->call_seen[node->call->index] = true;
            enter_ops_within(w, &node->call->args);
            enter_ops_within(w, &node->call->kwargs);
        }
        if (has_type(node))
            enter_type(w, node->type);
        if (node->source)
            enter(w, &w->sources, node->source->index, node->source);
        if (node->module)
            enter(w, &w->modules, str_index(node->module), node->module);
    }
}

// Starts a member of the object that `out` ends in.
static inline void key(Buf *out, const char *name) {
    if (out->data[out->size - 1] != '{')
        buf_putc(out, ',');
    buf_putc(out, '"');
    buf_puts(out, name);
    buf_puts(out, "\":");
}

static inline void text_member(Buf *out, const char *name, const char *text) {
    if (text) {
        key(out, name);
        json_write_text(out, text);
    }
}

// One of the format's own words, which need no escapes.
static inline void word_member(Buf *out, const char *name, const char *word) {
    if (*word) {
        key(out, name);
        buf_putc(out, '"');
        buf_puts(out, word);
        buf_putc(out, '"');
    }
}

static inline void int_member(Buf *out, const char *name, int64_t value) {
    key(out, name);
    buf_int(out, value);
}

static void true_member(Buf *out, const char *name, bool value) {
    if (value) {
        key(out, name);
        buf_puts(out, "true");
    }
}

// Starts the next item of the array that is member `name`, opening it if `index` is 0.
static void item(Buf *out, const char *name, uint32_t index) {
    if (!index)
        key(out, name);
    buf_putc(out, index ? ',' : '[');
}

static void texts_member(Buf *out, const char *name, const char *const *texts, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) {
        item(out, name, i);
        json_write_text(out, texts[i]);
    }
    buf_add(out, "]", count != 0);
}

static void words_member(Buf *out, const char *name, const char *const *words, uint32_t bits) {
    const char *chosen[32];
    uint32_t count = 0;
    for (uint32_t i = 0; words[i]; i++)
        if (bits >> i & 1)
            chosen[count++] = words[i];
    texts_member(out, name, chosen, count);
}

static void end_object(Buf *out, Str extra) {
    if (extra)
        buf_puts(out, extra + (out->data[out->size - 1] == '{'));
    buf_putc(out, '}');
}

static void dims_member(JsonWriter *w, const char *name, const Dim *dims, uint32_t count) {
    key(w->out, name);
    buf_putc(w->out, '[');
    for (uint32_t i = 0; i < count; i++) {
        buf_add(w->out, ",", i != 0);
        json_write_dim(w->out, w->ctx, dims[i]);
    }
    buf_putc(w->out, ']');
}

static void dim_member(JsonWriter *w, const char *name, Dim d) {
    if (d != DIM_UNKNOWN) {
        key(w->out, name);
        json_write_dim(w->out, w->ctx, d);
    }
}

static void write_symbol(JsonWriter *w, const void *entry) {
    const Symbol *symbol = entry;
    buf_putc(w->out, '{');
    text_member(w->out, "name", symbol->name);
    if (symbol->has_hint)
        dim_member(w, "hint", dim_from_int(symbol->hint));
    end_object(w->out, symbol->extra);
}

static void write_op(JsonWriter *w, const void *entry) {
    const Op *op = entry;
    uint32_t tags = 0;
    for (uint32_t i = 0; op_tag_words[i]; i++)
        tags |= (uint32_t)op_has(op, op_tag_flags[i]) << i;
    buf_putc(w->out, '{');
    text_member(w->out, "schema", op->schema);
    words_member(w->out, "tags", op_tag_words, tags);
    end_object(w->out, op->extra);
}

static void write_type(JsonWriter *w, const void *entry) {
    const Type *type = entry;
    Buf *out = w->out;
    buf_putc(out, '{');
    if (type_is_tensor(type)) {
        text_member(out, "dtype", type->dtype->name);
        dims_member(w, "sizes", type->sizes, type->rank);
        if (type->strides)
            dims_member(w, "strides", type->strides, type->rank);
        dim_member(w, "offset", type->offset);
        text_member(out, "device", type->device);
        text_member(out, "special", type->special);
    } else {
        text_member(out, "kind", type_kind_words[type->kind]);
        text_member(out, "label", type->label);
    }
    if (type_is_scalar(type))
        dim_member(w, "value", type->value);
    if (type->kind == TYPE_TUPLE) {
        Dim *items = NEW(w->arena, Dim, type->count);
        for (uint32_t i = 0; i < type->count; i++)
            items[i] = w->types.number[type->items[i]->index] - 1;
        dims_member(w, "items", items, type->count);
        texts_member(out, "keys", type->keys, type->keys ? type->count : 0);
    }
    end_object(out, type->extra);
}

static void write_source(JsonWriter *w, const void *entry) {
    const Source *source = entry;
    buf_putc(w->out, '{');
    text_member(w->out, "file", source->file);
    if (source->line)
        int_member(w->out, "line", source->line);
    text_member(w->out, "function", source->function);
    text_member(w->out, "code", source->code);
    true_member(w->out, "backward", source->backward);
    end_object(w->out, source->extra);
}

static void write_module_path(JsonWriter *w, const void *entry) {
    json_write_text(w->out, entry);
}

static void plain_member(JsonWriter *w, const char *name, const Value *value) {
    if (value->kind != VALUE_NONE) {
        key(w->out, name);
        json_write_plain(w->out, w->ctx, value, false);
    }
}

static void write_kernel(JsonWriter *w, const void *entry) {
    const Kernel *kernel = entry;
    buf_putc(w->out, '{');
    text_member(w->out, "key", kernel->key);
    text_member(w->out, "name", kernel->name);
    text_member(w->out, "source", kernel->source);
    plain_member(w, "params", &kernel->params);
    key(w->out, "constants");
    json_write_keywords(w->out, w->ctx, &kernel->constants);
    plain_member(w, "configs", &kernel->configs);
    plain_member(w, "compiled", &kernel->compiled);
    end_object(w->out, kernel->extra);
}

static void write_table(JsonWriter *w, const char *name, const JsonTable *table,
                        void (*write_entry)(JsonWriter *, const void *)) {
    if (!table->entries.count)
        return;
    buf_printf(w->out, ",\n\"%s\":[\n", name);
    for (uint32_t i = 0; i < table->entries.count; i++) {
        buf_add(w->out, ",\n", i ? 2 : 0);
        write_entry(w, table->entries.items[i]);
    }
    buf_puts(w->out, "\n]");
}

static void marks_member(Buf *out, const char *name, const Node *node, Mark mark) {
    uint32_t count = 0;
    for (uint32_t slot = 0; slot < node->n_inputs; slot++)
        if (node->marks[slot] == mark) {
            item(out, name, count++);
            buf_int(out, slot);
        }
    buf_add(out, "]", count != 0);
}

static bool holds_operand(const Value *v) {
    bool found = v->kind == VALUE_OPERAND;
    for (uint32_t i = 0; !found && i < value_width(v); i++)
        found = holds_operand(&v->items[i]);
    return found;
}

// Marks count operands through the keywords, whose order a JSON object does not keep.
static void write_kwargs_order(Buf *out, const Value *kwargs) {
    uint32_t holders = 0;
    for (uint32_t i = 0; i < kwargs->count; i++)
        holders += holds_operand(&kwargs->items[2 * i + 1]);
    if (holders < 2)
        return;
    Str *names = NEW_RAW(out->arena, Str, kwargs->count);
    for (uint32_t i = 0; i < kwargs->count; i++)
        names[i] = kwargs->items[2 * i].text;
    texts_member(out, "kwargs_order", names, kwargs->count);
}

static void write_annotations(Buf *out, const Node *node) {
    const NodeDetail *detail = node->detail;
    if (detail->kernel)
        int_member(out, "kernel", detail->kernel->index);
    if (node->op->code == OP_INPUT && node->role != role_from_name(node->name))
        word_member(out, "role", role_words[node->role]);
    word_member(out, "tag", tag_words[node->tag]);
    word_member(out, "policy", policy_words[node->policy]);
    if (detail->region)
        int_member(out, "region", detail->region - 1);
    if (node->flags)
        words_member(out, "flags", node_flag_words, node->flags);
    if (detail->storage)
        int_member(out, "storage", detail->storage);
    text_member(out, "target", detail->target);
    text_member(out, "subgraph", detail->subgraph ? detail->subgraph->name : NULL);
    text_member(out, "data", detail->data);
    text_member(out, "digest", detail->digest);
    texts_member(out, "binds", detail->binds, detail->n_binds);
    text_member(out, "origin", detail->origin);
    if (node->marks) {
        marks_member(out, "in_place", node, MARK_IN_PLACE);
        marks_member(out, "fresh", node, MARK_FRESH);
        write_kwargs_order(out, &node->call->kwargs);
    }
}

// Many nodes share a call, and differ only in their operands' names.
static void write_arguments(JsonWriter *w, const Graph *g, const Node *node) {
    const Call *call = node->call;
    if (!w->call_at[call->index]) {
        w->call_at[call->index] = w->calls.size + 1;
        if (call->args.count) {
            buf_puts(&w->calls, ",\"args\":");
            json_write_argument(&w->calls, w->ctx, &call->args);
        }
        if (call->kwargs.count) {
            buf_puts(&w->calls, ",\"kwargs\":");
            json_write_keywords(&w->calls, w->ctx, &call->kwargs);
        }
        buf_putc(&w->calls, '\0');
    }
    const char *text = w->calls.data + w->call_at[call->index] - 1;
    for (uint32_t slot = 0;; slot++) {
        const char *stop = strchrnul(text, JSON_OPERAND);
        buf_add(w->out, text, (size_t)(stop - text));
        if (!*stop)
            return;
        Str name = g->nodes[node->inputs[slot]].name;
        buf_add(w->out, name, str_length(name));
        text = stop + 1;
    }
}

static void write_node(JsonWriter *w, const Graph *g, const Node *node) {
    Buf *out = w->out;
    buf_puts(out, "{\"name\":\"");
    buf_add(out, node->name, str_length(node->name));
    Buf *op = &w->op_members[node->op->index];
    if (!op->size) {
        op->arena = w->arena;
        buf_putc(op, '"'); // which ends the name
        text_member(op, "op", node->op->name);
    }
    buf_add(out, op->data, op->size);
    write_arguments(w, g, node);
    if (has_type(node))
        int_member(out, "type", w->types.number[node->type->index] - 1);
    if (node->source)
        int_member(out, "source", w->sources.number[node->source->index] - 1);
    if (node->module)
        int_member(out, "module", w->modules.number[str_index(node->module)] - 1);
    write_annotations(out, node);
    end_object(out, node->detail->extra);
}

static void write_graph(JsonWriter *w, const void *entry) {
    const Graph *g = ((const Slotted *)entry)->graph;
    Buf *out = w->out;
    buf_putc(out, '{');
    text_member(out, "slot", ((const Slotted *)entry)->slot);
    text_member(out, "kind", graph_kind_name(g->kind));
    text_member(out, "name", g->name);
    if (g->kind == GRAPH_JOINT || g->kind == GRAPH_FORWARD)
        int_member(out, "num_fwd_outputs", g->num_fwd_outputs);
    true_member(out, "single_output", g->single_output);
    buf_puts(out, g->extra ? g->extra : "");
    buf_puts(out, ",\"nodes\":[\n");
    for (NodeId n = 0; n < g->count; n++) {
        if (position_of(entry, n) != NO_NODE)
            buf_int(out, position_of(entry, n));
        else
            write_node(w, g, &g->nodes[n]);
        buf_puts(out, n + 1 < g->count ? ",\n" : "\n");
    }
    buf_puts(out, "]}");
}

static void add_graph(Arena *arena, JsonTable *graphs, const char *slot, const Graph *g,
                      bool lowered) {
    if (g)
        VEC_PUSH(arena, graphs->entries,
                 NEW_COPY(arena, Slotted, (&(Slotted){slot, lowered ? graph_lower(g) : g}), 1));
}

static void write_header(Buf *out, const Module *module, bool lowered) {
    buf_printf(out, "{\n\"format\":\"graphopt\",\n\"version\":%d", JSON_FORMAT_VERSION);
    const char *const texts[][2] = {{"torch", module->torch}, {"compile_id", module->compile_id}};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        if (texts[i][1]) {
            buf_printf(out, ",\n\"%s\":", texts[i][0]);
            json_write_text(out, texts[i][1]);
        }
    if (module->rank >= 0) {
        buf_puts(out, ",\n\"rank\":");
        buf_int(out, module->rank);
    }
    if (module->fused)
        buf_puts(out, ",\n\"fused\":true");
    if (module->reinplaced && !lowered)
        buf_puts(out, ",\n\"reinplaced\":true");
    if (module->extra)
        buf_printf(out, ",\n%s", module->extra + 1);
}

static void write_module(Buf *out, const Module *module, bool lowered, bool delta) {
    const Context *ctx = module->ctx;
    Arena *arena = arena_new(ctx->arena);
    JsonTable graphs = {0}, symbols = {0}, kernels = {0};
    for (uint32_t i = 0; i < module->subgraphs.count; i++)
        add_graph(arena, &graphs, "subgraph", module->subgraphs.items[i], lowered);
    add_graph(arena, &graphs, "main", delta && module->forward ? NULL : module->main, lowered);
    add_graph(arena, &graphs, "forward", module->forward, lowered);
    add_graph(arena, &graphs, "backward", module->backward, lowered);

    JsonWriter w = {out, ctx, arena, .call_seen = NEW(arena, bool, ctx->calls.count)};
    w.op_members = NEW(arena, Buf, ctx->ops.count);
    w.calls.arena = arena;
    w.call_at = NEW(arena, size_t, ctx->calls.count);
    w.ops.number = NEW(arena, uint32_t, ctx->ops.count);
    w.types.number = NEW(arena, uint32_t, ctx->types.count);
    w.sources.number = NEW(arena, uint32_t, ctx->sources.count);
    w.modules.number = NEW(arena, uint32_t, ctx->strings.set.count);
    Unchanged unchanged = delta ? unchanged_begin(arena, module) : (Unchanged){0};
    size_t nodes = 0;
    for (uint32_t i = 0; i < graphs.entries.count; i++) {
        Slotted *s = (Slotted *)graphs.entries.items[i];
        if (delta)
            s->positions = unchanged_nodes(&unchanged, s->graph, i < module->subgraphs.count);
        else
            nodes += s->graph->count;
        enter_graph(&w, s);
    }
    buf_reserve(out, nodes * USUAL_LINE); // growing would copy it into fresh pages
    SymbolVec all = symbols_all(ctx);
    for (uint32_t i = 0; i < all.count; i++)
        if (all.items[i]->has_hint || all.items[i]->extra)
            VEC_PUSH(arena, symbols.entries, all.items[i]);
    for (uint32_t i = 0; i < module->kernels.count; i++)
        VEC_PUSH(arena, kernels.entries, module->kernels.items[i]);

    write_header(out, module, lowered);
    write_table(&w, "symbols", &symbols, write_symbol);
    write_table(&w, "ops", &w.ops, write_op);
    write_table(&w, "types", &w.types, write_type);
    write_table(&w, "sources", &w.sources, write_source);
    write_table(&w, "modules", &w.modules, write_module_path);
    write_table(&w, "kernels", &kernels, write_kernel);
    write_table(&w, "graphs", &graphs, write_graph);
    buf_puts(out, "\n}\n");
    arena_free(arena);
}

void json_write_module(Buf *out, const Module *module) {
    write_module(out, module, false, false);
}

static Status emit(Module *module, OutputFiles *files) {
    const Options *options = &module->ctx->options;
    write_module(files_add(files, "graph.json"), module, option_flag(options, "lower", false),
                 option_flag(options, "delta", false));
    return STATUS_OK;
}

const Emitter emit_json = {
    "json",
    "the whole module, losslessly",
    (const OptionSpec[]){
        {"lower", OPTION_FLAG, NULL, "write mutating ops in place of marks"},
        {"delta", OPTION_FLAG, NULL, "write an unchanged node as its position in the input"},
        {0}},
    emit,
};

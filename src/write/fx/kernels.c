// Python that puts the kernel table where the Triton wrappers look for it.
#include "ir/call.h"
#include "write/fx/python.h"
#include "write/fx/writer.h"
#include "write/runtime_text.h"

// Runs the kernel's source, unless that has been done. Returns its index in _scopes.
static uint32_t write_definition(FxWriter *w, Map *defined, const Kernel *kernel) {
    uint32_t *index = map_slot(w->arena, defined, MAP_KEY(kernel->source));
    if (*index != MAP_NONE)
        return *index;
    *index = defined->count - 1;
    buf_printf(w->out, "_scopes[%u] = _define('%s', (\n", *index, kernel->key);
    const char *line = kernel->source;
    do {
        size_t length = strcspn(line, "\n");
        length += line[length] == '\n';
        fx_indent(w->out, 1);
        python_string(w->out, line, length, '\'');
        buf_putc(w->out, '\n');
        line += length;
    } while (*line);
    buf_puts(w->out, "))\n");
    return *index;
}

// Constants may name what the kernel's source defines, so they are evaluated beside it.
static void write_in_scope(FxWriter *w, const FxScope *scope, const Value *v, uint32_t index) {
    size_t start = w->out->size;
    w->in_kernel = true;
    fx_value(w, scope, NULL, v);
    w->in_kernel = false;
    size_t length = w->out->size - start;
    const char *text = arena_strndup(w->arena, w->out->data + start, length);
    w->out->size = start;
    buf_puts(w->out, "_evaluate(");
    python_string(w->out, text, length, '"');
    buf_printf(w->out, ", _scopes[%u])", index);
}

static void write_kernel(FxWriter *w, const FxScope *scope, const Kernel *kernel, uint32_t index) {
    static const char *const options[] = {"kwargs", "num_warps", "num_stages", "num_ctas",
                                          "maxnreg"};
    Context *ctx = scope->graph->ctx;
    Value configs = EMPTY_LIST, pointers = EMPTY_LIST;
    const Value *item;
    for (uint32_t c = 0; (item = value_at(&kernel->configs, c)); c++) {
        Value config = EMPTY_DICT;
        for (size_t i = 0; i < COUNT_OF(options); i++)
            if (dict_get(item, options[i]))
                dict_put(ctx, &config, options[i], *dict_get(item, options[i]));
        value_push(ctx, &configs, config);
    }
    for (uint32_t i = 0; (item = value_at(&kernel->params, i)); i++) {
        Str type = value_text(dict_get(item, "type"));
        if (type && type[0] == '*' && dict_get(item, "name"))
            value_push(ctx, &pointers, *dict_get(item, "name"));
    }
    buf_printf(w->out, "_tuned(_scopes[%u][", index);
    python_string(w->out, kernel->name, str_length(kernel->name), '\'');
    buf_puts(w->out, "], ");
    write_in_scope(w, scope, &configs, index);
    buf_puts(w->out, ", ");
    fx_value(w, scope, NULL, &pointers);
    buf_puts(w->out, ")\n");
}

// Starts `table[index] = `, unless the launch's index has an entry already.
static bool start_entry(FxWriter *w, Map *written, const Node *launch, LaunchField field,
                        const char *table) {
    int64_t index = value_int(launch_get(launch, field), -1);
    if (index < 0 || map_get(written, (uint64_t)index) != MAP_NONE)
        return false;
    map_put(w->arena, written, (uint64_t)index, 0);
    buf_printf(w->out, "%s[%lld] = ", table, (long long)index);
    return true;
}

void fx_register_kernels(FxWriter *w) {
    Map defined = {0}, kernels = {0}, constants = {0};
    bool any = false;
    for (uint32_t c = 0; c < w->classes.count; c++) {
        const FxScope scope = {.graph = w->classes.items[c].graph};
        for (NodeId n = 0; n < scope.graph->count; n++) {
            const Node *node = &scope.graph->nodes[n];
            const Kernel *kernel = node->detail->kernel;
            if (!kernel || !kernel->name || !kernel->source)
                continue;
            buf_puts(w->out, any ? "" : "\n\n" RUNTIME_KERNELS_PY);
            any = true;
            uint32_t index = write_definition(w, &defined, kernel);
            if (start_entry(w, &kernels, node, LAUNCH_KERNEL, "_kernels"))
                write_kernel(w, &scope, kernel, index);
            if (start_entry(w, &constants, node, LAUNCH_CONSTANTS, "_constant_args")) {
                bool given = kernel->constants.kind == VALUE_DICT;
                write_in_scope(w, &scope, given ? &kernel->constants : &EMPTY_DICT, index);
                buf_putc(w->out, '\n');
            }
        }
    }
    const char *name = w->classes.items[0].path;
    if (any)
        buf_printf(w->out, "%s.forward = _with_kernels(%s.forward)\n", name, name);
}

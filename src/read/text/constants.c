// The elements of constants, which our own FX output has in lines after its class:
//   _constant(GraphModule.true_graph_0, 'table', torch.float32, [2], [1], 'cpu', 'AABAQAAAoEA=')
#include "read/text/text.h"

typedef struct Owners {
    Arena *arena;
    Map elements; // by ".subgraph:target", to indices in `texts`
    VEC(Str) texts;
    Map visited;
} Owners;

static void read_line(Context *ctx, Owners *o, Line line) {
    Line owner = line_after(line, "_constant("), target = line_after(owner, ", '");
    const char *end = target.text ? line_find(target, "', torch.") : NULL;
    if (!end || line.end[-1] != ')' || line.end[-2] != '\'')
        return;
    Line data = {line.end - 2, line.end - 2};
    while (data.text > end && data.text[-1] != '\'')
        data.text--;
    owner.end = target.text - strlen(", '");
    const char *dot = line_find(owner, ".");
    owner.text = dot ? dot : owner.end;
    Str key = intern(ctx, arena_printf(o->arena, "%.*s:%.*s", (int)line_length(owner), owner.text,
                                       (int)(end - target.text), target.text));
    map_put(o->arena, &o->elements, MAP_KEY(key), o->texts.count);
    VEC_PUSH(o->arena, o->texts, intern_line(ctx, data));
}

// The parser bounds the nesting.
static void fill(Owners *o, Graph *g, const char *path) {
    if (map_get(&o->visited, MAP_KEY(g)) != MAP_NONE)
        return;
    map_put(o->arena, &o->visited, MAP_KEY(g), 0);
    for (NodeId n = 0; n < g->count; n++) {
        const NodeDetail *detail = g->nodes[n].detail;
        if (g->nodes[n].op->code != OP_ATTR || !detail->target)
            continue;
        const char *key =
            arena_printf(o->arena, "%s%c%s", path, detail->subgraph ? '.' : ':', detail->target);
        uint32_t index = map_get(&o->elements, MAP_KEY(intern(g->ctx, key)));
        if (detail->subgraph)
            fill(o, (Graph *)detail->subgraph, key);
        else if (index != MAP_NONE)
            graph_edit_detail(g, n)->data = o->texts.items[index];
    }
}

void text_read_constants(const Document *doc, const Dump *dump, Graph *g) {
    Owners o = {arena_new(g->ctx->arena)};
    // Lines such as `GraphModule.true_graph_0 = GraphModule.true_graph_0()` come first.
    const char *instances = arena_printf(o.arena, "%s.", g->name ? g->name : "GraphModule");
    for (uint32_t i = dump->line; i < doc->lines.count; i++) {
        Line line = doc->lines.items[i];
        if (line.text == line.end || *line.text == ' ' || *line.text == '\t' || *line.text == '\r')
            continue;
        if (line_starts(line, "_constant("))
            read_line(g->ctx, &o, line_trim(line));
        else if (!line_starts(line, "def _constant(") && !line_starts(line, instances))
            break;
    }
    if (o.texts.count)
        fill(&o, g, "");
    arena_free(o.arena);
}

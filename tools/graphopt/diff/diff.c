// `graphopt diff`: shows how two graphs differ, in the names of the first.
#include "check/diff.h"

#include "ir/rewrite.h"
#include "rewrite/lower.h"
#include "support/arith.h"
#include "support/units.h"
#include "tools/graphopt/equiv/notes.h"
#include "write/fx/fx.h"

enum { DEFAULT_CONTEXT = 2 };

// A line of the diff: a node, or one output if the node is the output node.
typedef struct Row {
    char sign;
    uint8_t side;
    NodeId node;
    uint32_t output;
} Row;

typedef struct Table {
    Arena *arena;
    const GraphDiff *diff;
    const Graph *shown[2]; // the second has the first's names
    VEC(Row) rows;
} Table;

typedef struct GraphPair {
    const Graph *a, *b;
} GraphPair;

typedef struct Comparison {
    Cli *cli;
    uint32_t context;
    GraphDiff total;
    bool differs;
    VEC(GraphPair) queue;
    Map queued;
} Comparison;

static const Graph *with_partners_names(Arena *arena, const GraphDiff *diff) {
    const Graph *a = diff->graphs[0];
    Graph *b = graph_clone(diff->graphs[1]);
    Map taken = graph_names(arena, a);
    for (NodeId n = 0; n < b->count; n++) {
        Node *node = &b->nodes[n];
        if (diff->partner[1][n] != NO_NODE)
            node->name = a->nodes[diff->partner[1][n]].name;
        else if (map_get(&taken, MAP_KEY(node->name)) != MAP_NONE)
            node->name = fresh_name(a->ctx, arena_printf(arena, "%s_new", node->name));
    }
    return b;
}

static bool same_output(const GraphDiff *diff, uint32_t in_a, uint32_t in_b) {
    NodeId a = graph_output_node(diff->graphs[0], in_a),
           b = graph_output_node(diff->graphs[1], in_b);
    if (a != NO_NODE || b != NO_NODE)
        return a != NO_NODE && diff->partner[0][a] == b && b != NO_NODE;
    const Value *x = &graph_output(diff->graphs[0])->call->args.items[in_a];
    return x->kind < VALUE_LIST &&
           value_equal(x, &graph_output(diff->graphs[1])->call->args.items[in_b]);
}

static void add_row(Table *t, char sign, uint8_t side, NodeId node, uint32_t output) {
    VEC_PUSH(t->arena, t->rows, (Row){sign, side, node, output});
}

// Outputs are compared in place, but for a run of extra ones in the middle.
static void add_outputs(Table *t) {
    const GraphDiff *diff = t->diff;
    NodeId nodes[2] = {diff->graphs[0]->count - 1, diff->graphs[1]->count - 1};
    uint32_t counts[2] = {graph_n_outputs(diff->graphs[0]), graph_n_outputs(diff->graphs[1])};
    uint32_t shorter = (uint32_t)min_i64(counts[0], counts[1]), tail = 0;
    while (tail < shorter && same_output(diff, counts[0] - 1 - tail, counts[1] - 1 - tail))
        tail++;
    bool edited = diff->change[1][nodes[1]] == CHANGE_EDITED;
    for (uint32_t i = 0; i + tail < counts[0] || i + tail < counts[1]; i++) {
        bool same = !edited || (i + tail < shorter && same_output(diff, i, i));
        if (!same && i + tail < counts[0])
            add_row(t, '-', 0, nodes[0], i);
        if (i + tail < counts[1])
            add_row(t, same ? ' ' : '+', 1, nodes[1], i);
    }
    for (uint32_t i = counts[1] - tail; i < counts[1]; i++)
        add_row(t, ' ', 1, nodes[1], i);
}

// Adds the first graph's nodes from `a` on that have gone from there.
static void add_departed(Table *t, NodeId a) {
    const uint8_t *change = t->diff->change[0];
    for (; change[a] == CHANGE_UNPAIRED || change[a] == CHANGE_MOVED; a++)
        add_row(t, change[a] == CHANGE_MOVED ? '<' : '-', 0, a, 0);
}

// In the second graph's order.
static void add_rows(Table *t) {
    const GraphDiff *diff = t->diff;
    add_departed(t, 0);
    for (NodeId b = 0; b + 1 < diff->graphs[1]->count; b++) {
        Change change = diff->change[1][b];
        if (change == CHANGE_EDITED)
            add_row(t, '-', 0, diff->partner[1][b], 0);
        add_row(t, change == CHANGE_NONE ? ' ' : change == CHANGE_MOVED ? '>' : '+', 1, b, 0);
        if (change == CHANGE_NONE || change == CHANGE_EDITED)
            add_departed(t, diff->partner[1][b] + 1);
    }
    add_outputs(t);
}

static void write_output(Buf *out, const Graph *g, uint32_t index) {
    NodeId node = graph_output_node(g, index);
    const Value *v = &graph_output(g)->call->args.items[index];
    buf_printf(out, "output %u = ", index);
    if (node != NO_NODE || v->kind == VALUE_NONE)
        buf_puts(out, node == NO_NODE ? "None" : g->nodes[node].name);
    else if (v->kind == VALUE_INT)
        buf_int(out, v->integer);
    else
        fx_write_node(out, g, g->count - 1);
}

static void write_row(Buf *out, const Table *t, const Row *row) {
    const Graph *g = t->shown[row->side];
    const Node *node = &g->nodes[row->node];
    Buf line = {.arena = t->arena};
    if (node->op->code == OP_OUTPUT) {
        write_output(&line, g, row->output);
    } else if (node->op->code == OP_INPUT) {
        buf_printf(&line, "input %s", node->name);
        if (node->type->kind != TYPE_UNKNOWN) {
            buf_puts(&line, ": ");
            type_print(&line, g->ctx, node->type);
        }
    } else {
        fx_write_node(&line, g, row->node);
    }
    if (row->sign != ' ' && node->detail->kernel)
        buf_printf(&line, "  # %s %.8s", node->detail->kernel->name, node->detail->kernel->key);
    if (row->sign != ' ' && node->detail->data)
        buf_printf(&line, "  # data %.24s%s", node->detail->data,
                   str_length(node->detail->data) > 24 ? "..." : "");
    buf_printf(out, "%c ", row->sign);
    buf_printable(out, buf_text(&line));
    buf_putc(out, '\n');
}

// Says where the first change of a hunk lies in each file, and in the user's program.
static void write_heading(Buf *out, const Table *t, const Row *row) {
    Buf line = {.arena = t->arena};
    buf_puts(&line, "@@");
    for (uint8_t side = 0; side < 2; side++) {
        NodeId id = side == row->side ? row->node : t->diff->partner[row->side][row->node];
        if (id != NO_NODE && t->shown[side]->nodes[id].line)
            buf_printf(&line, " %c%u", side ? '+' : '-', t->shown[side]->nodes[id].line);
    }
    const Source *source = t->shown[row->side]->nodes[row->node].source;
    buf_printf(&line, " @@%s%s", source ? " " : "", source_brief(t->arena, source));
    buf_printable(out, buf_text(&line));
    buf_putc(out, '\n');
}

static void write_hunks(Buf *out, const Table *t, uint32_t context) {
    const Row *rows = t->rows.items;
    int64_t written = 0; // the rows before this one are dealt with
    bool first = true;
    for (int64_t i = 0; i < t->rows.count; i++) {
        if (rows[i].sign == ' ')
            continue;
        if (first || i - context > written)
            write_heading(out, t, &rows[i]);
        first = false;
        for (written = max_i64(written, i - context); written <= i; written++)
            write_row(out, t, &rows[written]);
        for (; written < t->rows.count && written <= i + context && rows[written].sign == ' ';
             written++)
            write_row(out, t, &rows[written]);
    }
}

static void enqueue(Comparison *c, const Graph *a, const Graph *b) {
    Arena *arena = c->cli->ctx->arena;
    uint32_t *seen = map_slot(arena, &c->queued, MAP_KEY(b));
    if (*seen == MAP_NONE)
        VEC_PUSH(arena, c->queue, (GraphPair){a, b});
    *seen = 0;
}

static void write_title(Buf *out, const char *signs, const Graph *g, const char *operand) {
    const Module *module = g->module;
    buf_printf(out, "%s ", signs);
    buf_printable(out, operand);
    if (g != module->main)
        buf_printf(out, " (%s)",
                   g == module->forward || g == module->backward ? graph_kind_name(g->kind)
                                                                 : g->name);
    buf_putc(out, '\n');
}

static void write_devices(Buf *out, const GraphDiff *diff) {
    for (uint32_t side = 0; side < 2 && diff->devices[0]; side++) {
        buf_puts(out, side ? "+ on device " : "@@ everywhere @@\n- on device ");
        buf_printable(out, diff->devices[side]);
        buf_putc(out, '\n');
    }
}

static void compare(Comparison *c, const Graph *a, const Graph *b) {
    Cli *cli = c->cli;
    Arena *arena = arena_new(cli->ctx->arena);
    GraphDiff diff = graph_diff(arena, graph_lower(a), graph_lower(b));
    c->total.added += diff.added;
    c->total.removed += diff.removed;
    c->total.edited += diff.edited;
    c->total.moved += diff.moved;
    c->total.same += diff.same;
    if (diff_found(&diff)) {
        c->differs = true;
        Table table = {arena, &diff, {diff.graphs[0], with_partners_names(arena, &diff)}};
        add_rows(&table);
        write_title(&cli->out, "---", a, cli->operands.items[0]);
        write_title(&cli->out, "+++", b, cli->operands.items[1]);
        write_devices(&cli->out, &diff);
        write_hunks(&cli->out, &table, c->context);
    }
    for (NodeId n = 0; n < diff.graphs[1]->count; n++) {
        const Graph *body = diff.graphs[1]->nodes[n].detail->subgraph;
        const Graph *other = body && diff.change[1][n] == CHANGE_EDITED
                                 ? diff.graphs[0]->nodes[diff.partner[1][n]].detail->subgraph
                                 : NULL;
        if (other)
            enqueue(c, other, body);
    }
    arena_free(arena);
}

static void report_totals(Cli *cli, const GraphDiff *total) {
    const struct {
        const char *name;
        uint32_t count;
    } figures[] = {{"changed", total->edited},
                   {"added", total->added},
                   {"removed", total->removed},
                   {"moved", total->moved},
                   {"same", total->same}};
    Value section = EMPTY_DICT;
    for (size_t i = 0; i < COUNT_OF(figures); i++) {
        dict_put(cli->ctx, &section, figures[i].name, INT_VALUE(figures[i].count));
        buf_printf(&cli->summary, "%s%s %s",
                   i ? ", " : "nodes: ", format_count(figures[i].count).text, figures[i].name);
    }
    buf_putc(&cli->summary, '\n');
    dict_put(cli->ctx, &cli->module->figures, "diff", section);
}

static Status run(Cli *cli) {
    Module *modules[2];
    for (uint32_t side = 0; side < 2; side++) {
        Status status = load_for_comparison(cli, side, false, &modules[side]);
        if (status == STATUS_OK && cli->pipeline->steps.count)
            status = pipeline_run(cli->pipeline, modules[side]);
        if (status != STATUS_OK)
            return status;
    }
    int64_t context = option_int(&cli->ctx->options, "context", DEFAULT_CONTEXT);
    Comparison c = {cli, (uint32_t)min_i64(context, INT32_MAX)};
    if (modules[0]->forward && modules[1]->forward) {
        enqueue(&c, modules[0]->forward, modules[1]->forward);
        enqueue(&c, modules[0]->backward, modules[1]->backward);
    } else {
        // A half that stands alone goes with the same half of a partitioned module.
        const Graph *graphs[2];
        for (uint32_t side = 0; side < 2; side++) {
            const Module *own = modules[side];
            GraphKind wanted = own->forward ? modules[!side]->main->kind : GRAPH_PLAIN;
            graphs[side] = wanted == GRAPH_FORWARD    ? own->forward
                           : wanted == GRAPH_BACKWARD ? own->backward
                                                      : own->main;
        }
        enqueue(&c, graphs[0], graphs[1]);
    }
    for (uint32_t i = 0; i < c.queue.count; i++)
        compare(&c, c.queue.items[i].a, c.queue.items[i].b);
    report_totals(cli, &c.total);
    return c.differs ? STATUS_FINDING : STATUS_OK;
}

static const OptionSpec options[] = {
    {"context", OPTION_INT, "N", "how many unchanged nodes to show around a change (default: 2)"},
    {0},
};

const Command command_diff = {
    .name = "diff",
    .usage = "A B",
    .summary = "show how two graphs differ, ignoring names",
    .options = options,
    .least_operands = 2,
    .most_operands = 2,
    .run = run,
};

// Shows how two modules differ, in the names of the first.
#include "write/diff.h"

#include "ir/rewrite.h"
#include "rewrite/lower.h"
#include "support/arith.h"
#include "support/hash.h"
#include "write/fx/fx.h"

// A line of the diff: a node, or one output if the node is the output node.
typedef struct DiffRow {
    char sign;
    uint8_t side;
    NodeId node;
    uint32_t output;
} DiffRow;

typedef struct DiffTable {
    Arena *arena;
    const GraphDiff *diff;
    const Graph *shown[2]; // the second has the first's names
    VEC(DiffRow) rows;
} DiffTable;

typedef struct GraphPair {
    const Graph *a, *b;
} GraphPair;

typedef struct DiffWriter {
    Buf *out;
    Arena *arena;
    const char *const *titles;
    uint32_t context;
    GraphDiff total;
    VEC(GraphPair) queue;
    Map queued;
} DiffWriter;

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

static void add_row(DiffTable *t, char sign, uint8_t side, NodeId node, uint32_t output) {
    VEC_PUSH(t->arena, t->rows, (DiffRow){sign, side, node, output});
}

// Outputs are compared in place, but for a run of extra ones in the middle.
static void add_outputs(DiffTable *t) {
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
static void add_departed(DiffTable *t, NodeId a) {
    const uint8_t *change = t->diff->change[0];
    for (; change[a] == CHANGE_UNPAIRED || change[a] == CHANGE_MOVED; a++)
        add_row(t, change[a] == CHANGE_MOVED ? '<' : '-', 0, a, 0);
}

// In the second graph's order.
static void add_rows(DiffTable *t) {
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

static void write_row(Buf *out, const DiffTable *t, const DiffRow *row) {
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
static void write_heading(Buf *out, const DiffTable *t, const DiffRow *row) {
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

static void write_hunks(Buf *out, const DiffTable *t, uint32_t context) {
    const DiffRow *rows = t->rows.items;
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

static void enqueue(DiffWriter *c, const Graph *a, const Graph *b) {
    uint32_t *seen = map_slot(c->arena, &c->queued, hash_pointer(hash_pointer(0, a), b));
    if (*seen == MAP_NONE)
        VEC_PUSH(c->arena, c->queue, (GraphPair){a, b});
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

static void compare(DiffWriter *c, const Graph *a, const Graph *b) {
    Arena *arena = arena_new(c->arena);
    GraphDiff diff = graph_diff(arena, graph_lower(a), graph_lower(b));
    c->total.added += diff.added;
    c->total.removed += diff.removed;
    c->total.edited += diff.edited;
    c->total.moved += diff.moved;
    c->total.same += diff.same;
    if (diff_found(&diff)) {
        DiffTable table = {arena, &diff, {diff.graphs[0], with_partners_names(arena, &diff)}};
        add_rows(&table);
        write_title(c->out, "---", a, c->titles[0]);
        write_title(c->out, "+++", b, c->titles[1]);
        write_devices(c->out, &diff);
        write_hunks(c->out, &table, c->context);
    }
    for (NodeId n = 0; n < diff.graphs[1]->count; n++) {
        const Graph *body = diff.graphs[1]->nodes[n].detail->subgraph;
        const Graph *other = body && diff.partner[1][n] != NO_NODE
                                 ? diff.graphs[0]->nodes[diff.partner[1][n]].detail->subgraph
                                 : NULL;
        if (other)
            enqueue(c, other, body);
    }
    arena_free(arena);
}

GraphDiff diff_write(Buf *out, const Module *const modules[2], const char *const titles[2],
                     uint32_t context) {
    DiffWriter c = {out, modules[0]->ctx->arena, titles, context};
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
    return c.total;
}

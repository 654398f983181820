// Highest-label push-relabel, with the gap rule and periodic exact labels. Only its first phase
// runs: a maximum preflow already tells which vertices still reach the sink.
//
// Vertices that infinite arcs tie to a terminal are merged into it first. In a partitioner's
// network that is most of them, and it leaves only finite capacities out of the source.
#include "solve/flow.h"

#include "support/arith.h"

#include <string.h>

#define NONE UINT32_MAX
#define DEAD (UINT32_MAX - 1)
#define TIED_TO_SOURCE (UINT32_MAX - 1)
#define TIED_TO_SINK (UINT32_MAX - 2)
#define MOST_SUPPLY ((int64_t)1 << 61) // from the network, and as much again from later calls
#define UNBOUNDED ((int64_t)1 << 62)   // more than can ever flow

typedef struct Edge {
    int64_t residual;
    uint32_t head, twin;
} Edge;

typedef struct Vertex {
    int64_t excess; // negative: what it can still pass straight to the sink
    uint32_t label; // a lower bound on its distance to the sink; DEAD if it has no path
    uint32_t current;
    uint32_t next_active, next, previous; // in the lists of its label
} Vertex;

struct FlowSolver {
    const FlowNetwork *net;
    FlowCut cut;
    bool *sink_side;
    uint32_t *inner; // by network vertex: its index here, or TIED_TO_*
    int64_t *supply; // by network vertex; NULL until there is any
    int64_t supplied;
    unsigned shift; // the low bits that capacities lose
    Arena *arena;

    uint32_t count;
    Vertex *vertices;
    uint32_t *first; // a vertex's edges are first[v] to first[v + 1] - 1
    Edge *edges;
    uint32_t *active, *level; // by label: the vertices with excess, and all of them
    uint32_t highest_active, highest;
    uint32_t *queue;
    uint64_t work;  // since the labels were last exact
    bool labelled;  // there has been a cut, from whose labels the next one goes on
    bool saturated; // since that cut, an edge or a vertex's way to the sink has filled up
};

// Marks what `start` reaches over infinite arcs, or what reaches it. Returns each vertex's
// predecessor in the search, NONE if it was not found.
static uint32_t *search_infinite(Arena *arena, const FlowNetwork *net, uint32_t start,
                                 bool backward) {
    uint32_t *parent = NEW_RAW(arena, uint32_t, net->n_vertices);
    Arena *scratch = arena_new(arena);
    uint32_t *head = NEW_RAW(scratch, uint32_t, net->n_vertices);
    uint32_t *next = NEW_RAW(scratch, uint32_t, net->arcs.count);
    uint32_t *queue = NEW_RAW(scratch, uint32_t, net->n_vertices);
    memset(parent, 0xff, net->n_vertices * sizeof *parent);
    memset(head, 0xff, net->n_vertices * sizeof *head);
    for (uint32_t a = net->arcs.count; a-- > 0;) {
        const FlowArc *arc = &net->arcs.items[a];
        if (arc->capacity == FLOW_INFINITE) {
            uint32_t tail = backward ? arc->to : arc->from;
            next[a] = head[tail];
            head[tail] = a;
        }
    }
    uint32_t size = 0;
    parent[start] = start;
    queue[size++] = start;
    for (uint32_t i = 0; i < size; i++)
        for (uint32_t a = head[queue[i]]; a != NONE; a = next[a]) {
            uint32_t v = backward ? net->arcs.items[a].from : net->arcs.items[a].to;
            if (parent[v] == NONE) {
                parent[v] = queue[i];
                queue[size++] = v;
            }
        }
    arena_free(scratch);
    return parent;
}

// Numbers the vertices that are tied to neither terminal. False if the terminals are tied together.
static bool merge_terminals(FlowSolver *s) {
    const FlowNetwork *net = s->net;
    s->inner = search_infinite(s->arena, net, net->source, false);
    if (s->inner[net->sink] != NONE) {
        s->cut = (FlowCut){.value = FLOW_INFINITE};
        return false;
    }
    Arena *scratch = arena_new(s->arena);
    const uint32_t *to_sink = search_infinite(scratch, net, net->sink, true);
    for (uint32_t v = 0; v < net->n_vertices; v++)
        s->inner[v] = s->inner[v] != NONE  ? TIED_TO_SOURCE
                      : to_sink[v] != NONE ? TIED_TO_SINK
                                           : s->count++;
    arena_free(scratch);
    return true;
}

static unsigned bits_to_drop(const FlowSolver *s) {
    __extension__ unsigned __int128 total = 0;
    for (uint32_t a = 0; a < s->net->arcs.count; a++) {
        const FlowArc *arc = &s->net->arcs.items[a];
        if (s->inner[arc->from] == TIED_TO_SOURCE && s->inner[arc->to] < s->count)
            total += (uint64_t)arc->capacity;
    }
    unsigned shift = 0;
    while (total >> shift >= MOST_SUPPLY)
        shift++;
    return shift;
}

static void build_edges(FlowSolver *s) {
    const FlowArc *arcs = s->net->arcs.items;
    uint32_t n_arcs = s->net->arcs.count;
    s->first = NEW(s->arena, uint32_t, (size_t)s->count + 1);
    for (uint32_t a = 0; a < n_arcs; a++) {
        uint32_t from = s->inner[arcs[a].from], to = s->inner[arcs[a].to];
        if (from < s->count && to < s->count && from != to) {
            s->first[from + 1]++;
            s->first[to + 1]++;
        }
    }
    for (uint32_t v = 0; v < s->count; v++) {
        s->vertices[v].current = s->first[v];
        s->first[v + 1] += s->first[v];
    }
    s->edges = NEW_RAW(s->arena, Edge, s->first[s->count]);
    for (uint32_t a = 0; a < n_arcs; a++) {
        uint32_t from = s->inner[arcs[a].from], to = s->inner[arcs[a].to];
        int64_t capacity = arcs[a].capacity == FLOW_INFINITE
                               ? UNBOUNDED
                               : min_i64(arcs[a].capacity >> s->shift, UNBOUNDED);
        if (from < s->count && to < s->count && from != to) {
            uint32_t out = s->vertices[from].current++, back = s->vertices[to].current++;
            s->edges[out] = (Edge){capacity, to, back};
            s->edges[back] = (Edge){0, from, out};
        } else if (from == TIED_TO_SOURCE && to < s->count) {
            s->vertices[to].excess += capacity;
        } else if (from < s->count && to == TIED_TO_SINK) {
            Vertex *v = &s->vertices[from];
            v->excess = max_i64(v->excess - capacity, -UNBOUNDED);
        }
    }
}

FlowSolver *flow_solver_new(Arena *arena, const FlowNetwork *net) {
    FlowSolver *s = NEW(arena, FlowSolver, 1);
    s->net = net;
    s->arena = arena;
    if (!merge_terminals(s))
        return s;
    s->sink_side = NEW_RAW(arena, bool, net->n_vertices);
    s->cut = (FlowCut){.finite = true, .sink_side = s->sink_side};
    s->shift = bits_to_drop(s);
    s->vertices = NEW(arena, Vertex, s->count);
    s->active = NEW_RAW(arena, uint32_t, (size_t)s->count + 2);
    s->level = NEW_RAW(arena, uint32_t, (size_t)s->count + 2);
    s->queue = NEW_RAW(arena, uint32_t, s->count);
    build_edges(s);
    return s;
}

static void activate(FlowSolver *s, uint32_t v) {
    uint32_t label = s->vertices[v].label;
    s->vertices[v].next_active = s->active[label];
    s->active[label] = v;
    if (label > s->highest_active)
        s->highest_active = label;
}

static void add_excess(FlowSolver *s, uint32_t v, int64_t amount) {
    int64_t before = s->vertices[v].excess, after = s->vertices[v].excess += amount;
    s->saturated |= before < 0 && after >= 0;
    if (s->labelled && before <= 0 && after > 0)
        activate(s, v);
}

void flow_solver_supply(FlowSolver *s, uint32_t vertex, int64_t capacity) {
    if (!s->cut.finite)
        return;
    if (!s->supply)
        s->supply = NEW(s->arena, int64_t, s->net->n_vertices);
    s->supply[vertex] = sat_add(s->supply[vertex], capacity);
    if (s->labelled && s->sink_side[vertex])
        s->cut.value = min_i64(sat_add(s->cut.value, capacity), FLOW_INFINITE - 1);
    uint32_t v = s->inner[vertex];
    if (v >= s->count || s->vertices[v].label == DEAD)
        return;
    int64_t amount = min_i64(capacity >> s->shift, MOST_SUPPLY - s->supplied);
    s->supplied += amount;
    add_excess(s, v, amount);
}

static void join_level(FlowSolver *s, uint32_t v, uint32_t label) {
    Vertex *vertex = &s->vertices[v];
    vertex->label = label;
    vertex->current = s->first[v];
    vertex->previous = NONE;
    vertex->next = s->level[label];
    if (vertex->next != NONE)
        s->vertices[vertex->next].previous = v;
    s->level[label] = v;
    if (label > s->highest)
        s->highest = label;
}

static void leave_level(FlowSolver *s, uint32_t v) {
    const Vertex *vertex = &s->vertices[v];
    if (vertex->previous == NONE)
        s->level[vertex->label] = vertex->next;
    else
        s->vertices[vertex->previous].next = vertex->next;
    if (vertex->next != NONE)
        s->vertices[vertex->next].previous = vertex->previous;
}

// Makes every label the exact distance to the sink.
static void relabel_all(FlowSolver *s) {
    size_t labels = (size_t)(s->labelled ? s->highest : s->count) + 2; // the rest are empty
    memset(s->active, 0xff, labels * sizeof *s->active);
    memset(s->level, 0xff, labels * sizeof *s->level);
    s->highest = s->highest_active = 0;
    s->labelled = true;
    s->work = 0;
    uint32_t size = 0;
    for (uint32_t v = 0; v < s->count; v++) {
        s->vertices[v].label = DEAD;
        if (s->vertices[v].excess < 0) {
            join_level(s, v, 1);
            s->queue[size++] = v;
        }
    }
    for (uint32_t i = 0; i < size; i++) {
        uint32_t v = s->queue[i], label = s->vertices[v].label + 1;
        for (uint32_t e = s->first[v]; e < s->first[v + 1]; e++) {
            uint32_t u = s->edges[e].head;
            if (s->vertices[u].label != DEAD || s->edges[s->edges[e].twin].residual == 0)
                continue;
            join_level(s, u, label);
            s->queue[size++] = u;
            if (s->vertices[u].excess > 0)
                activate(s, u);
        }
    }
}

// No vertex has this label any more, so none above it reaches the sink.
static void close_gap(FlowSolver *s, uint32_t label) {
    for (; s->highest > label; s->highest--) {
        for (uint32_t v = s->level[s->highest]; v != NONE; v = s->vertices[v].next)
            s->vertices[v].label = DEAD;
        s->level[s->highest] = s->active[s->highest] = NONE;
    }
}

static void relabel(FlowSolver *s, uint32_t v) {
    Vertex *vertex = &s->vertices[v];
    leave_level(s, v);
    uint32_t lowest = DEAD;
    if (s->level[vertex->label] == NONE) {
        close_gap(s, vertex->label);
    } else {
        for (uint32_t e = s->first[v]; e < s->first[v + 1]; e++)
            if (s->edges[e].residual > 0 && s->vertices[s->edges[e].head].label < lowest)
                lowest = s->vertices[s->edges[e].head].label;
        s->work += 8 + s->first[v + 1] - s->first[v];
    }
    if (lowest >= s->count)
        vertex->label = DEAD;
    else
        join_level(s, v, lowest + 1);
}

static void discharge(FlowSolver *s, uint32_t v) {
    Vertex *vertex = &s->vertices[v];
    while (vertex->label != DEAD) {
        for (uint32_t e = vertex->current; e < s->first[v + 1]; e++) {
            Edge *edge = &s->edges[e];
            Vertex *head = &s->vertices[edge->head];
            if (edge->residual == 0 || head->label + 1 != vertex->label)
                continue;
            int64_t amount = min_i64(vertex->excess, edge->residual);
            edge->residual -= amount;
            s->edges[edge->twin].residual += amount;
            s->saturated |= edge->residual == 0;
            add_excess(s, edge->head, amount);
            vertex->excess -= amount;
            if (vertex->excess == 0) {
                vertex->current = e;
                return;
            }
        }
        relabel(s, v);
    }
}

// Returns whether the sink's side may have changed. The labels then tell it exactly.
static bool push_all(FlowSolver *s) {
    uint64_t relabel_cost = 4 * (uint64_t)s->count + s->first[s->count];
    bool first = !s->labelled;
    if (first) {
        relabel_all(s);
        s->saturated = false;
    }
    while (s->highest_active > 0) {
        uint32_t v = s->active[s->highest_active];
        if (v == NONE) {
            s->highest_active--;
            continue;
        }
        s->active[s->highest_active] = s->vertices[v].next_active;
        discharge(s, v);
        if (s->work > 3 * relabel_cost)
            relabel_all(s);
    }
    bool changed = first || s->saturated;
    if (s->saturated)
        relabel_all(s);
    s->saturated = false;
    return changed;
}

FlowCut flow_solver_cut(FlowSolver *s) {
    if (!s->cut.finite || !push_all(s))
        return s->cut;
    const FlowNetwork *net = s->net;
    int64_t value = 0;
    for (uint32_t v = 0; v < net->n_vertices; v++) {
        uint32_t inner = s->inner[v];
        s->sink_side[v] =
            inner < s->count ? s->vertices[inner].label != DEAD : inner == TIED_TO_SINK;
        if (s->supply && s->sink_side[v])
            value = sat_add(value, s->supply[v]);
    }
    for (uint32_t a = 0; a < net->arcs.count; a++) {
        const FlowArc *arc = &net->arcs.items[a];
        if (!s->sink_side[arc->from] && s->sink_side[arc->to])
            value = sat_add(value, arc->capacity);
    }
    s->cut.value = min_i64(value, FLOW_INFINITE - 1);
    return s->cut;
}

FlowCut flow_min_cut(Arena *arena, const FlowNetwork *net) {
    Arena *scratch = arena_new(arena);
    FlowCut cut = flow_solver_cut(flow_solver_new(scratch, net));
    if (cut.finite)
        cut.sink_side = NEW_COPY(arena, bool, cut.sink_side, net->n_vertices);
    arena_free(scratch);
    return cut;
}

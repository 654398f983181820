// Decides which nodes only repeat another once a write is known to be false: the getitem of the
// unwritten clone, the scatters that put it back where it came from, and the final copy_.
#include "ir/effects.h"
#include "passes/narrow_writes/narrow.h"

// A storage that repeats part of another.
typedef struct Echo {
    StorageId home; // the one that it repeats, or itself
    NodeId since;   // when it was copied
} Echo;

typedef struct Tracker {
    const Graph *g;
    Arena *arena;
    StorageMap storage;
    Outcome *outcomes;
    Layout *place;                    // by node: where its elements lie in its storage's home
    Echo *echoes;                     // by storage
    NodeId *first_write, *last_write; // by storage, without the write-backs that go; 0 if none
} Tracker;

NodeId narrow_unwritten(const Graph *g, FalseWrites *const *launches, NodeId id) {
    const Node *node = &g->nodes[id];
    if (node->op->code != OP_GETITEM || !launches[node->inputs[0]])
        return NO_NODE;
    Str key = value_text(value_at(&node->call->args, 1));
    return map_get(&launches[node->inputs[0]]->arguments, MAP_KEY(key));
}

static bool is_echo(const Tracker *t, NodeId id) {
    StorageId s = t->storage.of[id];
    return s != NO_STORAGE && t->echoes[s].home != s;
}

// Whether the node's elements are, at this point of the graph, those of its home.
static bool is_current(const Tracker *t, NodeId id) {
    StorageId s = t->storage.of[id];
    return s != NO_STORAGE &&
           (!is_echo(t, id) || t->last_write[t->echoes[s].home] < t->echoes[s].since);
}

static NodeId original(const Tracker *t, NodeId id) {
    NodeId source = t->outcomes[id].source;
    return source == NO_NODE ? id : source;
}

// Whether a scatter or a copy puts elements where they already are.
static bool puts_back(const Tracker *t, NodeId id) {
    const Node *node = &t->g->nodes[id];
    if (!op_is_scatter(node->op) && node->op->code != OP_COPY && node->op->code != OP_COPY_)
        return false;
    NodeId to = node_operand_at(node, 0), from = node_operand_at(node, 1);
    if (to == NO_NODE || from == NO_NODE || !is_echo(t, from) || !is_current(t, from) ||
        !is_current(t, to) ||
        t->echoes[t->storage.of[from]].home != t->echoes[t->storage.of[to]].home)
        return false;
    if (!op_is_scatter(node->op) && original(t, from) == original(t, to))
        return true;
    Layout part = op_is_scatter(node->op) ? layout_of_scatter(t->arena, t->g, id, &t->place[to])
                                          : t->place[to];
    return layout_same(&part, &t->place[from]) &&
           t->g->nodes[from].type->dtype == t->g->nodes[to].type->dtype;
}

static void repeat(Tracker *t, NodeId id, NodeId source, NodeId since) {
    StorageId own = t->storage.of[id], other = t->storage.of[source];
    t->outcomes[id] = (Outcome){FATE_REPLACED, source, NULL};
    if (own == NO_STORAGE || other == NO_STORAGE || own == other)
        return;
    if (t->storage.storages[own].first_write != NO_NODE) {
        t->outcomes[id].copy = "the graph writes it later";
        return;
    }
    t->echoes[own] = is_echo(t, source) ? t->echoes[other] : (Echo){other, since};
    t->place[id] = t->place[source];
}

static void place_view(Tracker *t, NodeId id) {
    const Node *node = &t->g->nodes[id];
    OpCode code = node->op->code;
    if (node->n_inputs == 0 || t->storage.of[node->inputs[0]] != t->storage.of[id])
        t->place[id] = UNKNOWN_LAYOUT;
    else if (code == OP_SPLIT || code == OP_CHUNK || code == OP_UNBIND)
        t->place[id] = t->place[node->inputs[0]];
    else
        t->place[id] = layout_of_view(t->arena, t->g, id, &t->place[node->inputs[0]]);
}

static void note_writes(Tracker *t, NodeId id, const FalseWrites *launch) {
    Writes writes = node_writes(t->arena, t->g, id);
    for (uint32_t i = 0; i < writes.count; i++) {
        StorageId s = t->storage.of[t->g->nodes[id].inputs[writes.items[i].slot]];
        if (s == NO_STORAGE ||
            (launch && map_get(&launch->arguments, MAP_KEY(writes.items[i].argument)) != MAP_NONE))
            continue;
        t->first_write[s] = t->first_write[s] ? t->first_write[s] : id;
        t->last_write[s] = id;
    }
}

static void track(Tracker *t, FalseWrites *const *launches, NodeId id) {
    const Node *node = &t->g->nodes[id];
    NodeId unwritten = narrow_unwritten(t->g, launches, id);
    t->outcomes[id] = (Outcome){FATE_KEPT, NO_NODE, NULL};
    if (unwritten != NO_NODE)
        repeat(t, id, unwritten, node->inputs[0]);
    else if (puts_back(t, id))
        repeat(t, id, node->inputs[0], id);
    else if (is_echo(t, id))
        place_view(t, id);
    else
        note_writes(t, id, launches[id]);
}

// Why the storage may not become part of `into`; NULL if it may.
static const char *why_apart(const Tracker *t, StorageId s, StorageId into, const bool *returned) {
    const Storage *own = &t->storage.storages[s];
    if (t->last_write[into] >= t->echoes[s].since && t->first_write[into] <= own->last_use)
        return "the original is overwritten while it is in use";
    if (own->returned && t->storage.storages[into].kind != STORAGE_FRESH)
        return "it is returned, and the original is the caller's";
    return own->returned && returned[into] ? "it and the original are both returned" : NULL;
}

// Whether a clone in the getitem's place equals the one that the launch made.
static bool can_clone(const Tracker *t, NodeId id, NodeId source) {
    StorageId s = t->storage.of[source];
    if (t->g->nodes[id].op->code != OP_GETITEM || s == NO_STORAGE)
        return false;
    StorageId home = t->echoes[s].home;
    bool written = t->last_write[home] > t->g->nodes[id].inputs[0] && t->first_write[home] < id;
    return !written && layout_is_dense(t->g->ctx, &t->storage.layout[source]) &&
           t->storage.layout[source].offset == 0;
}

// Lets each repeat share its source's memory, unless that would show.
static void settle(Tracker *t) {
    StorageId *merged = NEW_RAW(t->arena, StorageId, t->storage.count);
    bool *returned = NEW_RAW(t->arena, bool, t->storage.count);
    for (StorageId s = 0; s < t->storage.count; s++) {
        merged[s] = s;
        returned[s] = t->storage.storages[s].returned;
    }
    for (NodeId n = 0; n < t->g->count; n++) {
        Outcome *outcome = &t->outcomes[n];
        StorageId s = t->storage.of[n];
        if (outcome->source == NO_NODE || s == NO_STORAGE ||
            t->storage.of[outcome->source] == NO_STORAGE || t->storage.of[outcome->source] == s)
            continue;
        NodeId owner = t->storage.storages[s].owner;
        if (owner != n) { // a second getitem of one result
            *outcome = (Outcome){FATE_REPLACED, owner, NULL};
            continue;
        }
        StorageId into = merged[t->storage.of[outcome->source]];
        const Node *node = &t->g->nodes[n];
        const Type *source_type = t->g->nodes[outcome->source].type;
        if (!outcome->copy)
            outcome->copy = why_apart(t, s, into, returned);
        if (!outcome->copy && node->op->code != OP_GETITEM && node->type != source_type &&
            !type_same_layout(node->type, source_type))
            outcome->copy = "its strides differ from the original's";
        if (outcome->copy) {
            outcome->fate = can_clone(t, n, outcome->source) ? FATE_CLONED : FATE_KEPT;
        } else {
            merged[s] = into;
            returned[into] |= returned[s];
        }
    }
}

Outcome *narrow_outcomes(Arena *arena, const Graph *g, FalseWrites *const *launches) {
    Tracker t = {.g = g, .arena = arena, .storage = storage_analyse(arena, g)};
    t.outcomes = NEW(arena, Outcome, g->count);
    t.place = NEW_COPY(arena, Layout, t.storage.layout, g->count);
    t.echoes = NEW(arena, Echo, t.storage.count);
    t.first_write = NEW(arena, NodeId, t.storage.count);
    t.last_write = NEW(arena, NodeId, t.storage.count);
    for (StorageId s = 0; s < t.storage.count; s++)
        t.echoes[s].home = s;
    for (NodeId n = 0; n < g->count; n++)
        track(&t, launches, n);
    settle(&t);
    return t.outcomes;
}

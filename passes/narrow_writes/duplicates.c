// Decides which nodes only repeat another once a write is known to be false: the getitem of the
// unwritten clone, the scatters that put it back where it came from, and the final copy_.
#include "ir/effects.h"
#include "passes/narrow_writes/narrow.h"

// A storage that repeats part of another.
typedef struct Duplicate {
    StorageId original; // the one that it repeats, or itself
    NodeId since;       // when it was copied
} Duplicate;

typedef struct Tracker {
    const Graph *g;
    Arena *arena;
    StorageMap storage;
    NodeEdit *edits;
    Layout *place;                    // by node: where its elements lie in its storage's original
    Duplicate *duplicates;            // by storage
    NodeId *first_write, *last_write; // by storage, without the write-backs that go; 0 if none
} Tracker;

NodeId narrow_unwritten(const Graph *g, FalseWrites *const *launches, NodeId id) {
    const Node *node = &g->nodes[id];
    if (node->op->code != OP_GETITEM || !launches[node->inputs[0]])
        return NO_NODE;
    Str key = value_text(value_at(&node->call->args, 1));
    return map_get(&launches[node->inputs[0]]->arguments, MAP_KEY(key));
}

static bool is_duplicate(const Tracker *t, NodeId id) {
    StorageId s = t->storage.of[id];
    return s != NO_STORAGE && t->duplicates[s].original != s;
}

// Whether the node's elements are, at this point of the graph, those of its original.
static bool is_current(const Tracker *t, NodeId id) {
    StorageId s = t->storage.of[id];
    return s != NO_STORAGE && (!is_duplicate(t, id) ||
                               t->last_write[t->duplicates[s].original] < t->duplicates[s].since);
}

static NodeId source_of(const Tracker *t, NodeId id) {
    NodeId source = t->edits[id].source;
    return source == NO_NODE ? id : source;
}

// Whether a scatter or a copy puts elements where they already are.
static bool puts_back(const Tracker *t, NodeId id) {
    const Node *node = &t->g->nodes[id];
    if (!op_is_scatter(node->op) && node->op->code != OP_COPY && node->op->code != OP_COPY_)
        return false;
    NodeId to = node_operand_at(node, 0), from = node_operand_at(node, 1);
    if (to == NO_NODE || from == NO_NODE || !is_duplicate(t, from) || !is_current(t, from) ||
        !is_current(t, to) ||
        t->duplicates[t->storage.of[from]].original != t->duplicates[t->storage.of[to]].original)
        return false;
    if (!op_is_scatter(node->op) && source_of(t, from) == source_of(t, to))
        return true;
    Layout part = op_is_scatter(node->op) ? layout_of_scatter(t->arena, t->g, id, &t->place[to])
                                          : t->place[to];
    return layout_same(&part, &t->place[from]) &&
           t->g->nodes[from].type->dtype == t->g->nodes[to].type->dtype;
}

static void repeat(Tracker *t, NodeId id, NodeId source, NodeId since) {
    StorageId own = t->storage.of[id], other = t->storage.of[source];
    t->edits[id] = (NodeEdit){ACTION_REPLACE, source, NULL};
    if (own == NO_STORAGE || other == NO_STORAGE || own == other)
        return;
    if (t->storage.storages[own].first_write != NO_NODE) {
        t->edits[id].copy = "the graph writes it later";
        return;
    }
    t->duplicates[own] = is_duplicate(t, source) ? t->duplicates[other] : (Duplicate){other, since};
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
    t->edits[id] = (NodeEdit){ACTION_KEEP, NO_NODE, NULL};
    if (unwritten != NO_NODE)
        repeat(t, id, unwritten, node->inputs[0]);
    else if (puts_back(t, id))
        repeat(t, id, node->inputs[0], id);
    else if (is_duplicate(t, id))
        place_view(t, id);
    else
        note_writes(t, id, launches[id]);
}

// Why the storage may not become part of `into`; NULL if it may.
static const char *why_apart(const Tracker *t, StorageId s, StorageId into, const bool *returned) {
    const Storage *own = &t->storage.storages[s];
    if (t->last_write[into] >= t->duplicates[s].since && t->first_write[into] <= own->last_use)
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
    StorageId original = t->duplicates[s].original;
    bool written =
        t->last_write[original] > t->g->nodes[id].inputs[0] && t->first_write[original] < id;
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
        NodeEdit *edit = &t->edits[n];
        StorageId s = t->storage.of[n];
        if (edit->source == NO_NODE || s == NO_STORAGE ||
            t->storage.of[edit->source] == NO_STORAGE || t->storage.of[edit->source] == s)
            continue;
        NodeId owner = t->storage.storages[s].owner;
        if (owner != n) { // a second getitem of one result
            *edit = (NodeEdit){ACTION_REPLACE, owner, NULL};
            continue;
        }
        StorageId into = merged[t->storage.of[edit->source]];
        const Node *node = &t->g->nodes[n];
        const Type *source_type = t->g->nodes[edit->source].type;
        if (!edit->copy)
            edit->copy = why_apart(t, s, into, returned);
        if (!edit->copy && node->op->code != OP_GETITEM && node->type != source_type &&
            !type_same_layout(node->type, source_type))
            edit->copy = "its strides differ from the original's";
        if (edit->copy) {
            edit->action = can_clone(t, n, edit->source) ? ACTION_CLONE : ACTION_KEEP;
        } else {
            merged[s] = into;
            returned[into] |= returned[s];
        }
    }
}

NodeEdit *narrow_edits(Arena *arena, const Graph *g, FalseWrites *const *launches) {
    Tracker t = {.g = g, .arena = arena, .storage = storage_analyse(arena, g)};
    t.edits = NEW(arena, NodeEdit, g->count);
    t.place = NEW_COPY(arena, Layout, t.storage.layout, g->count);
    t.duplicates = NEW(arena, Duplicate, t.storage.count);
    t.first_write = NEW(arena, NodeId, t.storage.count);
    t.last_write = NEW(arena, NodeId, t.storage.count);
    for (StorageId s = 0; s < t.storage.count; s++)
        t.duplicates[s].original = s;
    for (NodeId n = 0; n < g->count; n++)
        track(&t, launches, n);
    settle(&t);
    return t.edits;
}

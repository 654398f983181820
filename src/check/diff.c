// Pairs the nodes of two graphs, the surest first: those whose whole derivation is the same, then
// those that have the same place next to nodes already paired. One changed node thus shows as one
// change, although all that follows it computes something else.
#include "check/diff.h"

#include "analysis/storage.h"
#include "check/labels.h"
#include "ir/effects.h"
#include "support/hash.h"
#include "support/linediff.h"

#include <stdlib.h>

enum {
    DETOUR = 3,       // how many added or removed nodes in a row an operand is followed through
    SLOTS_TO_TRY = 3, // how many of a node's operands may place it
};

typedef struct DiffSide {
    const Graph *g;
    uint64_t *call;       // by node: see label_call
    uint64_t *derivation; // the same of the node and all that it depends on
    uint64_t (*type)[TYPE_LABELS];
    NodeId *partner;
} DiffSide;

typedef struct Matcher {
    Arena *arena;
    DiffSide a, b;
} Matcher;

typedef struct IndexLink {
    NodeId node;
    uint32_t next;
} IndexLink;

// Nodes of the first graph by key, each list in their order.
typedef struct NodeIndex {
    Map heads;
    VEC(IndexLink) links;
} NodeIndex;

// Add nodes from last to first.
static void index_add(Arena *arena, NodeIndex *index, uint64_t key, NodeId node) {
    uint32_t *head = map_slot(arena, &index->heads, key);
    VEC_PUSH(arena, index->links, (IndexLink){node, *head});
    *head = index->links.count - 1;
}

// The first node with that key that has no partner.
static NodeId index_find(Matcher *m, NodeIndex *index, uint64_t key) {
    uint32_t first = map_get(&index->heads, key), at = first;
    while (at != MAP_NONE && m->a.partner[index->links.items[at].node] != NO_NODE)
        at = index->links.items[at].next;
    if (at != first)
        map_put(m->arena, &index->heads, key, at);
    return at == MAP_NONE ? NO_NODE : index->links.items[at].node;
}

static bool pair(Matcher *m, NodeId a, NodeId b) {
    if (a == NO_NODE || m->a.partner[a] != NO_NODE || m->b.partner[b] != NO_NODE)
        return false;
    m->a.partner[a] = b;
    m->b.partner[b] = a;
    return true;
}

static bool run_elsewhere(const Graph *a, const Graph *b) {
    Str here = main_device(a), there = main_device(b);
    return here && there && here != there;
}

static DiffSide side_new(Arena *arena, const Graph *g, const Graph *other) {
    DiffSide side = {g, NEW_RAW(arena, uint64_t, g->count), NEW_RAW(arena, uint64_t, g->count),
                     arena_raw(arena, g->count, sizeof *side.type), node_table(arena, g->count)};
    Labeller labeller = {
        arena, g->ctx, .by_kernel_table = g->module->kernels.count && other->module->kernels.count,

        .by_devices = !run_elsewhere(g, other)};
    for (NodeId n = 0; n < g->count; n++) {
        label_type(&labeller, g->nodes[n].type, side.type[n]);
        side.call[n] = label_call(&labeller, &g->nodes[n]);
    }
    return side;
}

static const char *input_lines(Arena *arena, const DiffSide *side) {
    Buf lines = {.arena = arena};
    for (NodeId n = 0; n < side->g->n_inputs; n++)
        buf_printf(&lines, "%d %llx\n", side->g->nodes[n].role == ROLE_TANGENT,
                   (unsigned long long)side->type[n][0]);
    return buf_text(&lines);
}

// By position if there are as many; else as a line diff of their types would have it.
static void pair_inputs(Matcher *m) {
    if (m->a.g->n_inputs == m->b.g->n_inputs) {
        for (NodeId n = 0; n < m->a.g->n_inputs; n++)
            pair(m, n, n);
        return;
    }
    DiffLines lines =
        linediff(m->arena, input_lines(m->arena, &m->a), input_lines(m->arena, &m->b));
    NodeId a = 0, b = 0;
    for (uint32_t i = 0; i < lines.count; i++) {
        if (lines.items[i].kind == ' ')
            pair(m, a, b);
        a += lines.items[i].kind != '+';
        b += lines.items[i].kind != '-';
    }
}

static void derive(DiffSide *side, bool first) {
    for (NodeId n = 0; n < side->g->count; n++) {
        const Node *node = &side->g->nodes[n];
        uint64_t label = side->call[n];
        if (n < side->g->n_inputs)
            label = hash_mix(first || side->partner[n] != NO_NODE,
                             first || side->partner[n] == NO_NODE ? n : side->partner[n]);
        for (uint32_t slot = 0; slot < node->n_inputs; slot++)
            label = hash_mix(hash_mix(label, slot), side->derivation[node->inputs[slot]]);
        side->derivation[n] = label;
    }
}

static Map count_derivations(Arena *arena, const DiffSide *side) {
    Map counts = {0};
    for (NodeId n = side->g->n_inputs; n < side->g->count; n++)
        ++*map_slot(arena, &counts, side->derivation[n]); // 0 for one
    return counts;
}

static void pair_derivations(Matcher *m, bool only_unique) {
    NodeIndex index = {0};
    Map in_a = {0}, in_b = {0};
    if (only_unique) {
        in_a = count_derivations(m->arena, &m->a);
        in_b = count_derivations(m->arena, &m->b);
    }
    for (NodeId a = m->a.g->count; a-- > m->a.g->n_inputs;)
        if (m->a.partner[a] == NO_NODE)
            index_add(m->arena, &index, m->a.derivation[a], a);
    for (NodeId b = m->b.g->n_inputs; b < m->b.g->count; b++) {
        uint64_t key = m->b.derivation[b];
        if (!only_unique || (map_get(&in_a, key) == 0 && map_get(&in_b, key) == 0))
            pair(m, index_find(m, &index, key), b);
    }
}

// How alike two nodes must be, from the strictest.
typedef enum Likeness { SAME_DERIVATION, SAME_CALL, SAME_OP, ANY_OP } Likeness;

static uint64_t likeness_key(const DiffSide *side, NodeId n, Likeness likeness) {
    const Node *node = &side->g->nodes[n];
    return likeness == SAME_DERIVATION ? side->derivation[n]
           : likeness == SAME_CALL     ? side->call[n]
           : likeness == SAME_OP       ? node->op->index
                                       : node->op->code == OP_INPUT;
}

// Pairs the operands of nodes that are paired, from the output back.
static void pair_operands(Matcher *m, Likeness likeness) {
    for (NodeId b = m->b.g->count; b-- > 0;) {
        if (m->b.partner[b] == NO_NODE)
            continue;
        const Node *x = &m->a.g->nodes[m->b.partner[b]], *y = &m->b.g->nodes[b];
        for (uint32_t slot = 0; x->n_inputs == y->n_inputs && slot < x->n_inputs; slot++)
            if (likeness_key(&m->a, x->inputs[slot], likeness) ==
                likeness_key(&m->b, y->inputs[slot], likeness))
                pair(m, x->inputs[slot], y->inputs[slot]);
    }
}

static NodeId first_operand(const DiffSide *side, NodeId n) {
    return side->g->nodes[n].n_inputs ? side->g->nodes[n].inputs[0] : NO_NODE;
}

// An operand, or what it is made from if it has no partner: the node that places its user.
static NodeId anchor(const Matcher *m, NodeId b, uint32_t detours) {
    for (; b != NO_NODE && m->b.partner[b] == NO_NODE && detours; detours--)
        b = first_operand(&m->b, b);
    return b == NO_NODE ? NO_NODE : m->b.partner[b];
}

static uint64_t place_key(uint64_t likeness, uint32_t slot, NodeId operand, uint32_t detours) {
    return hash_mix(hash_mix(hash_mix(1, likeness), MAP_PAIR(slot, operand)), detours);
}

// Keyed by all of a node's operands, so it is tried before any one of them. 0 if one is unpaired.
static uint64_t whole_key(const DiffSide *side, NodeId n, Likeness likeness,
                          const NodeId *partner) {
    const Node *node = &side->g->nodes[n];
    uint64_t key = hash_mix(2, likeness_key(side, n, likeness));
    for (uint32_t slot = 0; slot < node->n_inputs; slot++) {
        NodeId operand = partner ? partner[node->inputs[slot]] : node->inputs[slot];
        if (operand == NO_NODE)
            return 0;
        key = hash_mix(key, operand);
    }
    return key;
}

static NodeIndex index_users(Matcher *m, Likeness likeness, bool loosely) {
    NodeIndex index = {0};
    for (NodeId a = m->a.g->count; a-- > m->a.g->n_inputs;) {
        const Node *node = &m->a.g->nodes[a];
        if (m->a.partner[a] != NO_NODE)
            continue;
        index_add(m->arena, &index, whole_key(&m->a, a, likeness, NULL), a);
        for (uint32_t slot = 0; loosely && slot < node->n_inputs && slot < SLOTS_TO_TRY; slot++) {
            NodeId operand = node->inputs[slot];
            for (uint32_t detours = 0; detours <= DETOUR && operand != NO_NODE; detours++) {
                index_add(m->arena, &index,
                          place_key(likeness_key(&m->a, a, likeness), slot, operand, detours), a);
                operand =
                    m->a.partner[operand] == NO_NODE ? first_operand(&m->a, operand) : NO_NODE;
            }
        }
    }
    return index;
}

static bool pair_loosely(Matcher *m, NodeIndex *index, NodeId b, Likeness likeness) {
    const Node *node = &m->b.g->nodes[b];
    for (uint32_t detours = 0; detours <= DETOUR; detours++)
        for (uint32_t slot = 0; slot < node->n_inputs && slot < SLOTS_TO_TRY; slot++) {
            NodeId operand = anchor(m, node->inputs[slot], DETOUR);
            uint64_t key = place_key(likeness_key(&m->b, b, likeness), slot, operand, detours);
            if (operand != NO_NODE && pair(m, index_find(m, index, key), b))
                return true;
        }
    return false;
}

// Pairs the users of nodes that are paired, from the inputs on.
static void pair_users(Matcher *m, Likeness likeness, bool loosely) {
    NodeIndex index = index_users(m, likeness, loosely);
    for (NodeId b = m->b.g->n_inputs; b < m->b.g->count && index.links.count; b++) {
        if (m->b.partner[b] != NO_NODE || (likeness == ANY_OP && !m->b.g->nodes[b].n_inputs))
            continue;
        uint64_t key = whole_key(&m->b, b, likeness, m->b.partner);
        if (!(key && pair(m, index_find(m, &index, key), b)) && loosely)
            pair_loosely(m, &index, b, likeness);
    }
}

static void pair_namesakes(Matcher *m) {
    Map names = graph_names(m->arena, m->a.g);
    for (NodeId b = m->b.g->n_inputs; b < m->b.g->count; b++) {
        NodeId a = map_get(&names, MAP_KEY(m->b.g->nodes[b].name));
        if (a != MAP_NONE && m->a.derivation[a] == m->b.derivation[b])
            pair(m, a, b);
    }
}

static void pair_all(Matcher *m, bool by_name) {
    pair_inputs(m);
    pair(m, m->a.g->count - 1, m->b.g->count - 1);
    derive(&m->a, true);
    derive(&m->b, false);
    pair_derivations(m, true);
    if (by_name)
        pair_namesakes(m);
    pair_operands(m, SAME_DERIVATION);
    pair_derivations(m, false);
    pair_operands(m, SAME_CALL);
    pair_users(m, SAME_CALL, false);
    pair_users(m, SAME_OP, false);
    pair_users(m, SAME_CALL, true);
    pair_operands(m, SAME_CALL);
    pair_operands(m, SAME_OP);
    pair_users(m, SAME_OP, true);
    pair_users(m, ANY_OP, false);
}

static bool is_edited(const Matcher *m, NodeId a, NodeId b) {
    const Node *x = &m->a.g->nodes[a], *y = &m->b.g->nodes[b];
    bool edited =
        m->a.call[a] != m->b.call[b] || x->n_inputs != y->n_inputs ||
        (x->role == ROLE_TANGENT) != (y->role == ROLE_TANGENT) ||
        (x->detail->data && y->detail->data && x->detail->data != y->detail->data) ||
        (x->detail->digest && y->detail->digest && x->detail->digest != y->detail->digest);
    for (uint32_t slot = 0; !edited && slot < x->n_inputs; slot++)
        edited = m->a.partner[x->inputs[slot]] != y->inputs[slot];
    for (uint32_t i = 0; i < TYPE_LABELS; i++)
        edited |= m->a.type[a][i] && m->b.type[b][i] && m->a.type[a][i] != m->b.type[b][i];
    return edited;
}

static bool keeps_its_place(const Graph *g, NodeId n) {
    return node_has_effect(g, n) || node_is_random(g, n);
}

// Of the nodes whose order matters, those outside a longest run that both graphs have in one order.
static void find_moved_effects(Matcher *m, bool *moved) {
    const Graph *g = m->b.g;
    NodeId *previous = node_table(m->arena, g->count);
    U32Vec tails = {0};
    for (NodeId b = g->n_inputs; b + 1 < g->count; b++) {
        if (m->b.partner[b] == NO_NODE || !keeps_its_place(g, b) || g->nodes[b].op->code == OP_WAIT)
            continue;
        moved[b] = true;
        uint32_t low = 0, high = tails.count;
        while (low < high) {
            uint32_t middle = low + (high - low) / 2;
            if (m->b.partner[tails.items[middle]] < m->b.partner[b])
                low = middle + 1;
            else
                high = middle;
        }
        previous[b] = low ? tails.items[low - 1] : NO_NODE;
        if (low == tails.count)
            VEC_PUSH(m->arena, tails, b);
        tails.items[low] = b;
    }
    for (NodeId b = tails.count ? VEC_LAST(tails) : NO_NODE; b != NO_NODE; b = previous[b])
        moved[b] = false;
}

// By node: how many paired writes have gone before it to the storages that it reads.
static uint32_t *count_writes_seen(Arena *arena, const DiffSide *side) {
    const Graph *g = side->g;
    StorageMap map = storage_analyse(arena, g);
    uint32_t *writes = NEW(arena, uint32_t, map.count), *seen = NEW(arena, uint32_t, g->count);
    for (NodeId n = g->n_inputs; n + 1 < g->count; n++) {
        const Node *node = &g->nodes[n];
        for (uint32_t slot = 0; slot < node->n_inputs; slot++)
            if (map.of[node->inputs[slot]] != NO_STORAGE && node_reads(g, n, slot))
                seen[n] += writes[map.of[node->inputs[slot]]];
        Writes made = side->partner[n] == NO_NODE ? (Writes){0} : node_writes(arena, g, n);
        for (uint32_t i = 0; i < made.count; i++)
            if (map.of[node->inputs[made.items[i].slot]] != NO_STORAGE)
                writes[map.of[node->inputs[made.items[i].slot]]]++;
    }
    return seen;
}

// A reader has moved if it is now on the other side of a write. With other changes about, that
// could be their doing, so it is looked for only when there are none.
static void find_moved_readers(Matcher *m, bool *moved) {
    const uint32_t *in_a = count_writes_seen(m->arena, &m->a),
                   *in_b = count_writes_seen(m->arena, &m->b);
    for (NodeId b = 0; b < m->b.g->count; b++)
        moved[b] |= in_a[m->b.partner[b]] != in_b[b];
}

// Types and bodies decide what may alias or be written, so a dump without them seems to have more
// writes.
static bool equally_known(const Matcher *m) {
    for (NodeId b = 0; b < m->b.g->count; b++) {
        const Node *x = &m->a.g->nodes[m->b.partner[b]], *y = &m->b.g->nodes[b];
        if ((x->type->kind == TYPE_UNKNOWN) != (y->type->kind == TYPE_UNKNOWN))
            return false;
    }
    return true;
}

static GraphDiff compare(Arena *arena, const Graph *a, const Graph *b, bool by_name) {
    Matcher m = {arena, side_new(arena, a, b), side_new(arena, b, a)};
    pair_all(&m, by_name);
    GraphDiff diff = {{a, b},
                      {m.a.partner, m.b.partner},
                      {NEW_RAW(arena, uint8_t, a->count), NEW_RAW(arena, uint8_t, b->count)}};
    memset(diff.change[0], CHANGE_UNPAIRED, a->count);
    for (NodeId n = 0; n < b->count; n++) {
        NodeId other = m.b.partner[n];
        diff.change[1][n] = other == NO_NODE          ? CHANGE_UNPAIRED
                            : is_edited(&m, other, n) ? CHANGE_EDITED
                                                      : CHANGE_NONE;
        diff.added += diff.change[1][n] == CHANGE_UNPAIRED;
        diff.edited += diff.change[1][n] == CHANGE_EDITED;
    }
    diff.removed = a->count - (b->count - diff.added);
    bool *moved = NEW(arena, bool, b->count);
    find_moved_effects(&m, moved);
    if (!diff_found(&diff) && equally_known(&m))
        find_moved_readers(&m, moved);
    for (NodeId n = 0; n < b->count; n++) {
        if (moved[n] && diff.change[1][n] == CHANGE_NONE)
            diff.change[1][n] = CHANGE_MOVED;
        diff.moved += diff.change[1][n] == CHANGE_MOVED;
        diff.same += diff.change[1][n] == CHANGE_NONE;
        if (m.b.partner[n] != NO_NODE)
            diff.change[0][m.b.partner[n]] = diff.change[1][n];
    }
    return diff;
}

static int compare_keys(const void *a, const void *b) {
    Str x = value_text(a), y = value_text(b);
    return strcmp(x ? x : "", y ? y : "");
}

// Sorts a dict, and the dicts that it holds, such as a kernel's arguments.
static void sort_keys(const Value *dict) {
    if (dict->kind != VALUE_DICT || !dict->count)
        return;
    qsort((void *)dict->items, dict->count, 2 * sizeof(Value), compare_keys);
    for (uint32_t i = 0; i < dict->count; i++)
        sort_keys(&dict->items[2 * i + 1]);
}

// The same nodes, with their keywords, and so their operands, in one order.
static Graph *with_sorted_keywords(Arena *arena, const Graph *g) {
    Graph *sorted = graph_new(g->module, g->kind, g->name);
    for (const Node *node = g->nodes; node < g->nodes + g->count; node++) {
        if (!node->call->kwargs.count) {
            graph_add_like(sorted, node, node->inputs);
            continue;
        }
        Value kwargs = node_call_expand(arena, node, &node->call->kwargs, NULL);
        sort_keys(&kwargs);
        graph_add(sorted, node, node_call_expand(arena, node, &node->call->args, NULL), kwargs);
    }
    return sorted;
}

// Where nodes repeat one computation, names are a good guide to which is which, or else a bad one.
GraphDiff graph_diff(Arena *arena, const Graph *a, const Graph *b) {
    Graph *x = with_sorted_keywords(arena, a), *y = with_sorted_keywords(arena, b);
    GraphDiff plain = compare(arena, x, y, false);
    GraphDiff named = diff_found(&plain) ? compare(arena, x, y, true) : plain;
    GraphDiff best = named.same > plain.same ? named : plain;
    best.graphs[0] = a;
    best.graphs[1] = b;
    graph_free(x);
    graph_free(y);
    if (run_elsewhere(a, b)) {
        best.devices[0] = main_device(a);
        best.devices[1] = main_device(b);
    }
    return best;
}

// Folding. Every item gets a key, and items with one key share a box. Keys come from an item's
// place in the graph as it was read, where layers are still alike whatever the passes did to each.
#include "draw/diagram.h"

#include "support/hash.h"

enum {
    LINKS_PER_BOX = 3,
    MOST_TANGENTS = 4, // that get a box of their own in a folded picture
    PINNED_STEPS = 6,  // of the path from an invalid output
};

typedef struct Folding {
    const NodeId *group; // by place; NULL for a box per node
    bool repeats;
    bool coarse;      // recomputed nodes join the box that needs them
    const char *unit; // what a box holds
} Folding;

typedef struct BoxKey {
    uint64_t key;
    uint32_t repeat, repetition;
    bool absorbed; // it sits in its first user's box, and is no part of what that box computes
} BoxKey;

typedef struct FoldContext {
    Arena *arena;
    const Scene *scene;
    const Outline *outline;
    uint32_t most_boxes;
    bool *pinned; // by item: it keeps a box of its own
} FoldContext;

static void pin_path(const FoldContext *f, ItemId id, uint32_t *room) {
    const Scene *s = f->scene;
    for (uint32_t step = 0; id != NO_ITEM && *room && step < PINNED_STEPS; step++) {
        *room -= !f->pinned[id];
        f->pinned[id] = true;
        id = scene_find(s, s->items.items[id].panel, s->items.items[id].next_on_path);
    }
}

static void pin(const FoldContext *f) {
    const Scene *s = f->scene;
    uint32_t room = f->most_boxes / 3, tangents = 0;
    for (ItemId id = 0; id < s->items.count; id++) {
        const SceneItem *item = &s->items.items[id];
        tangents += item->node->role == ROLE_TANGENT;
        if (item_is(item, STATE_INVALID) || item_is(item, STATE_REPAIRED) ||
            (item_is(item, STATE_PATH) && !item->next_on_path))
            pin_path(f, id, &room);
    }
    for (ItemId id = 0; id < s->items.count && tangents <= MOST_TANGENTS; id++)
        if (s->items.items[id].node->role == ROLE_TANGENT)
            pin_path(f, id, &room);
}

static BoxKey alone(ItemId id) {
    return (BoxKey){.key = hash_mix(1, id), .repeat = NO_REPEAT};
}

// An input, or whatever else has no line of its own, goes with its first user.
static BoxKey key_of_follower(const FoldContext *f, const Folding *how, const BoxKey *keys,
                              ItemId id) {
    const SceneItem *item = &f->scene->items.items[id];
    if (item->first_user == NO_ITEM || f->pinned[item->first_user])
        return how->group
                   ? (BoxKey){hash_mix(2, MAP_PAIR(item->panel, item->first_user)), NO_REPEAT}
                   : alone(id);
    BoxKey key = keys[item->first_user];
    const BoxKey *last = &keys[item->last_user];
    key.absorbed = how->group != NULL;
    if (how->group)
        return key;
    if (key.repeat == NO_REPEAT || key.repeat != last->repeat || key.repetition != last->repetition)
        return alone(id);
    key.key = hash_mix(key.key, item->slot + 1);
    return key;
}

// As inductor_seeds does.
static bool comes_from_nowhere(const Outline *o, const SceneItem *item) {
    return o->has_sources && !item->node->source && !item->node->n_inputs &&
           item->first_user != NO_ITEM;
}

// The backward runs it for one of its own nodes.
static bool runs_late(const SceneItem *item) {
    return item->panel && item->first_user != NO_ITEM &&
           (item->moved || item_is(item, STATE_RECOMPUTED));
}

static bool follows_its_user(const FoldContext *f, const Folding *how, const SceneItem *item) {
    return item_is_source(item) || comes_from_nowhere(f->outline, item) || item->place == NO_NODE ||
           item->place < f->outline->graph->n_inputs ||
           (how->group && runs_late(item) && (how->coarse || op_has(item->node->op, OP_IS_VIEW)));
}

// In the repetition of `host`, or else in its own.
static BoxKey key_by_place(const FoldContext *f, const Folding *how, ItemId id,
                           const BoxKey *host) {
    const Outline *o = f->outline;
    const SceneItem *item = &f->scene->items.items[id];
    BoxKey key = {.repeat = NO_REPEAT};
    if (how->repeats && o->repeat_of[item->place] != NO_REPEAT) {
        key.repeat = host ? host->repeat : o->repeat_of[item->place];
        key.repetition = host ? host->repetition : o->repetition[item->place];
    }
    if (!how->group && key.repeat == NO_REPEAT)
        return alone(id);
    NodeId place = key.repeat == NO_REPEAT ? item->place : o->twin[item->place];
    key.key = hash_mix(hash_mix(3, MAP_PAIR(key.repeat, item->panel)),
                       how->group ? how->group[place] : MAP_PAIR(item->node->op->index, place));
    return key;
}

static bool views_input(const SceneItem *items, ItemId id) {
    while (items[id].saved_view)
        id = items[id].first_operand;
    return item_is_source(&items[id]);
}

// What the partitioner moved to the other half belongs to the layer that it works for there: a
// node computed early to its operand's, and a recomputed one to its user's. A write-back to an
// input goes with the value that it writes, and a saved view with the node that allocates it.
static BoxKey *assign_keys(const FoldContext *f, Arena *arena, const Folding *how) {
    const SceneItem *items = f->scene->items.items;
    uint32_t count = f->scene->items.count;
    BoxKey *keys = NEW(arena, BoxKey, count);
    for (ItemId id = 0; id < count; id++) {
        bool writes_back = items[id].node->op->code == OP_COPY_ && !items[id].node->source;
        ItemId operand = writes_back ? items[id].last_operand : items[id].first_operand;
        bool hosted = ((items[id].moved && !items[id].panel) || writes_back) &&
                      operand != NO_ITEM && !f->pinned[operand] &&
                      !follows_its_user(f, how, &items[operand]);
        if (f->pinned[id] || follows_its_user(f, how, &items[id]))
            keys[id] = alone(id);
        else if (hosted && how->group)
            keys[id] = keys[operand];
        else
            keys[id] = key_by_place(f, how, id, hosted ? &keys[operand] : NULL);
    }
    for (ItemId id = count; id-- > 0;) {
        if (f->pinned[id])
            continue;
        if (follows_its_user(f, how, &items[id]))
            keys[id] = key_of_follower(f, how, keys, id);
        else if (runs_late(&items[id]))
            keys[id] = key_by_place(f, how, id, &keys[items[id].first_user]);
    }
    for (ItemId id = 0; how->group && id < count; id++) {
        ItemId base = items[id].first_operand;
        if (items[id].saved_view && !f->pinned[id] && !views_input(items, base) &&
            keys[id].key != keys[base].key) {
            keys[id] = keys[base];
            keys[id].absorbed = true;
        }
    }
    return keys;
}

static uint32_t frame_of(Arena *arena, Diagram *d, uint32_t panel, uint32_t repeat) {
    for (uint32_t i = 0; i < d->frames.count; i++)
        if (d->frames.items[i].panel == panel && d->frames.items[i].repeat == repeat)
            return i;
    VEC_PUSH(arena, d->frames,
             (RepeatFrame){panel, repeat, d->outline->repeats.items[repeat].count});
    return d->frames.count - 1;
}

// A constant or a size that every layer uses would tie the picture in knots.
static bool is_shared_constant(const Scene *s, SceneEdge edge) {
    const SceneItem *item = &s->items.items[edge.from];
    return edge.to != item->first_user &&
           (type_is_scalar(item->node->type) || op_has(item->node->op, OP_FACTORY));
}

static void add_links(Arena *arena, Diagram *d, const BoxKey *keys) {
    const Scene *s = d->scene;
    bool *runs = NEW(arena, bool, d->boxes.count);
    // By item: what stands for it at the tail of a link. An absorbed input has no links.
    ItemId *tail = NEW(arena, ItemId, s->items.count);
    for (ItemId id = 0; id < s->items.count; id++) {
        const SceneItem *item = &s->items.items[id];
        runs[d->box_of[id]] |= item->kind != ITEM_REMOVED;
        tail[id] = id;
        if (keys[id].absorbed &&
            (!item->node->n_inputs || item_is_source(item) || op_has(item->node->op, OP_IS_VIEW)))
            tail[id] = item->first_operand == NO_ITEM ? NO_ITEM : tail[item->first_operand];
    }
    Map index = {0};
    bool *loops = NEW(arena, bool, d->boxes.count); // one link back is enough to show it
    for (uint32_t i = 0; i < s->edges.count; i++) {
        SceneEdge edge = s->edges.items[i];
        ItemId from = edge.kind == EDGE_PATH ? edge.from : tail[edge.from];
        if (from == NO_ITEM ||
            (edge.kind == EDGE_DATA && d->grouped && is_shared_constant(s, edge)))
            continue;
        SceneEdge link = {d->box_of[from], d->box_of[edge.to], edge.kind};
        uint32_t frame = d->boxes.items[link.from].frame;
        if (edge.kind == EDGE_GONE && runs[link.from] && runs[link.to])
            continue;
        if (edge.kind != EDGE_PATH && frame != NO_FRAME && frame == d->boxes.items[link.to].frame &&
            d->repetition[from] != d->repetition[edge.to]) {
            // A value that all repetitions share is made in the first, and flows down from there.
            bool back = link.from >= link.to;
            if (back && (loops[link.from] || d->repetition[from] + 1 != d->repetition[edge.to]))
                continue;
            loops[link.from] |= back;
            link.kind = back ? EDGE_NEXT : edge.kind;
        }
        diagram_link(arena, d, &index, link);
    }
}

static Diagram apply(const FoldContext *f, Arena *arena, const Folding *how) {
    const Scene *s = f->scene;
    Diagram d = {.scene = s,
                 .outline = f->outline,
                 .box_of = node_table(arena, s->items.count),
                 .repetition = NEW(arena, uint32_t, s->items.count),
                 .grouped = how->group != NULL};
    const BoxKey *keys = assign_keys(f, arena, how);
    // Absorbed items open no box, so boxes are numbered in the order in which they run.
    Map boxes = {0};
    for (int absorbed = 0; absorbed < 2; absorbed++) {
        for (ItemId id = 0; id < s->items.count; id++) {
            if (keys[id].absorbed != absorbed)
                continue;
            uint32_t *box = map_slot(arena, &boxes, keys[id].key);
            *box = diagram_place(arena, &d, id, *box);
            d.repetition[id] = keys[id].repetition;
            DiagramBox *made = &d.boxes.items[*box];
            made->n_followers += keys[id].absorbed;
            if (keys[id].repeat != NO_REPEAT && made->frame == NO_FRAME)
                made->frame = frame_of(arena, &d, made->panel, keys[id].repeat);
        }
    }
    add_links(arena, &d, keys);
    const char *once = d.frames.count ? "repeated layers are drawn once" : NULL;
    if (how->unit)
        d.note =
            arena_printf(arena, "Folded by %s%s%s", how->unit, once ? "; " : "", once ? once : "");
    else if (once)
        d.note = "Repeated layers are drawn once";
    return d;
}

// Of the fuller panel.
static uint32_t count_boxes(const Diagram *d) {
    uint32_t count[MOST_PANELS] = {0};
    for (uint32_t b = 0; b < d->boxes.count; b++)
        count[d->boxes.items[b].panel]++;
    return count[0] > count[1] ? count[0] : count[1];
}

// A folding that leaves fewer than `least` boxes shows too little, and does not fit either.
static bool fits(const FoldContext *f, Folding how, uint32_t least, uint32_t most,
                 Diagram *result) {
    Arena *arena = arena_new(f->arena);
    *result = apply(f, arena, &how);
    uint32_t count = count_boxes(result);
    if (count >= least && count <= most &&
        result->links.count <= (uint64_t)LINKS_PER_BOX * f->most_boxes * f->scene->n_panels)
        return true;
    arena_free(arena);
    return false;
}

static bool fits_by_program(const FoldContext *f, Diagram *d) {
    const Outline *o = f->outline;
    uint32_t least = f->most_boxes < 48 ? f->most_boxes / 8 : 6;
    // The box of a group is larger than that of a node, so a picture of them is full sooner.
    uint32_t most = f->most_boxes * 2 / 3;
    uint32_t widest = o->has_modules ? GAP_WIDEST - 1 : GAP_LINE;
    bool occurs[GAP_WIDEST + 1] = {[GAP_NONE] = o->has_sources || o->has_modules};
    for (NodeId n = 0; n < o->graph->count; n++)
        occurs[o->gap[n]] |= o->gap[n] != GAP_NONE;
    for (uint32_t gap = GAP_NONE; gap <= widest; gap++) {
        const char *unit = gap == GAP_NONE ? "source line" : o->has_modules ? "module" : "function";

        if (!occurs[gap])
            continue;
        Folding how = {outline_by_gap(f->arena, o, gap, true), true, false, unit};
        if (fits(f, how, least, most, d))
            return true;
        how.coarse = true;
        if ((gap != GAP_NONE || !occurs[GAP_LINE]) && fits(f, how, least, f->most_boxes, d))
            return true;
    }
    return false;
}

// Smaller groups cannot fit.
static uint32_t least_size(const FoldContext *f, bool repeats) {
    const Outline *o = f->outline;
    uint32_t drawn = 0;
    for (NodeId n = o->graph->n_inputs; n < o->graph->count; n++)
        drawn += !repeats || !o->repetition[n];
    return 2 + drawn / f->most_boxes / (2 * MOST_PANELS);
}

Diagram diagram_fold(Arena *arena, const Scene *s, const Outline *o, uint32_t most_boxes) {
    FoldContext f = {arena, s, o, most_boxes, NEW(arena, bool, s->items.count)};
    pin(&f);
    Diagram d;
    if (fits(&f, (Folding){0}, 0, most_boxes, &d) ||
        fits(&f, (Folding){.repeats = true}, 0, most_boxes, &d) || fits_by_program(&f, &d))
        return d;
    Folding how = {.coarse = true, .unit = "runs of consecutive nodes"};
    for (int repeats = 1; repeats >= 0; repeats--) {
        how.repeats = repeats;
        for (uint32_t size = least_size(&f, repeats); size / 2 <= o->graph->count;
             size += (size + 2) / 3) {
            how.group = outline_by_size(arena, o, size, repeats);
            if (fits(&f, how, 0, most_boxes * 2 / 3, &d))
                return d;
        }
    }
    return apply(&f, arena, &how);
}

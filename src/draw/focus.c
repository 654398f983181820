// The neighbourhood of some nodes, one box each.
#include "draw/diagram.h"

#include "support/units.h"

static U32Vec *list_neighbours(Arena *arena, const Scene *s) {
    U32Vec *neighbours = NEW(arena, U32Vec, s->items.count);
    for (uint32_t i = 0; i < s->edges.count; i++) {
        SceneEdge edge = s->edges.items[i];
        VEC_PUSH(arena, neighbours[edge.from], edge.to);
        VEC_PUSH(arena, neighbours[edge.to], edge.from);
    }
    return neighbours;
}

// A saved value leads to its namesake in the other half, though no edge is drawn.
static void join_halves(Arena *arena, const Scene *s, U32Vec *neighbours) {
    for (ItemId id = 0; id < s->items.count; id++) {
        const SceneItem *item = &s->items.items[id];
        ItemId maker =
            item->panel && item_is_source(item) ? scene_find(s, 0, item->node->name) : NO_ITEM;
        if (maker != NO_ITEM) {
            VEC_PUSH(arena, neighbours[id], maker);
            VEC_PUSH(arena, neighbours[maker], id);
        }
    }
}

static void count_hidden(Arena *arena, Diagram *d, const U32Vec *neighbours) {
    uint32_t *counted_for = node_table(arena, d->scene->items.count);
    for (uint32_t b = 0; b < d->boxes.count; b++) {
        const U32Vec *near = &neighbours[d->boxes.items[b].members.items[0]];
        for (uint32_t i = 0; i < near->count; i++) {
            ItemId other = near->items[i];
            d->boxes.items[b].hidden_neighbours +=
                d->box_of[other] == NO_BOX && counted_for[other] != b;
            counted_for[other] = b;
        }
    }
}

Diagram diagram_focus(Arena *arena, const Scene *s, const U32Vec *centres, uint32_t radius,
                      uint32_t most_boxes) {
    Diagram d = {.scene = s,
                 .box_of = node_table(arena, s->items.count),
                 .repetition = NEW(arena, uint32_t, s->items.count)};
    U32Vec *neighbours = list_neighbours(arena, s);
    join_halves(arena, s, neighbours);
    uint32_t *distance = NEW(arena, uint32_t, s->items.count), in_panel[MOST_PANELS] = {0};
    for (uint32_t i = 0; i < centres->count; i++) {
        if (d.box_of[centres->items[i]] != NO_BOX)
            continue;
        diagram_place(arena, &d, centres->items[i], NO_BOX);
        VEC_LAST(d.boxes).focused = true;
        in_panel[VEC_LAST(d.boxes).panel]++;
    }
    bool cut_short = false;
    for (uint32_t b = 0; b < d.boxes.count; b++) {
        ItemId id = d.boxes.items[b].members.items[0];
        for (uint32_t i = 0; distance[id] < radius && i < neighbours[id].count; i++) {
            ItemId other = neighbours[id].items[i];
            uint32_t *count = &in_panel[s->items.items[other].panel];
            if (d.box_of[other] != NO_BOX)
                continue;
            cut_short |= *count >= most_boxes;
            if (*count >= most_boxes)
                continue;
            ++*count;
            distance[other] = distance[id] + 1;
            diagram_place(arena, &d, other, NO_BOX);
        }
    }
    Map index = {0};
    for (uint32_t i = 0; i < s->edges.count; i++) {
        SceneEdge edge = s->edges.items[i];
        SceneEdge link = {d.box_of[edge.from], d.box_of[edge.to], edge.kind};
        if (link.from != NO_BOX && link.to != NO_BOX)
            diagram_link(arena, &d, &index, link);
    }
    count_hidden(arena, &d, neighbours);
    const char *which =
        cut_short ? arena_printf(arena, "The nearest %s", format_count(most_boxes).text) : "The";
    Str first = s->items.items[centres->items[0]].node->name;
    bool several = s->items.items[VEC_LAST(*centres)].node->name != first;
    d.note = arena_printf(arena, "%s nodes within %u edge%s of %s%s", which, radius,
                          radius == 1 ? "" : "s", first, several ? " and others" : "");
    return d;
}

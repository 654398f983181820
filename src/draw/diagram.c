#include "draw/diagram.h"

uint32_t diagram_place(Arena *arena, Diagram *d, ItemId item, uint32_t box) {
    if (box == NO_BOX) {
        box = d->boxes.count;
        VEC_PUSH(arena, d->boxes,
                 (DiagramBox){.panel = d->scene->items.items[item].panel, .frame = NO_FRAME});
    }
    VEC_PUSH(arena, d->boxes.items[box].members, item);
    d->box_of[item] = box;
    return box;
}

void diagram_link(Arena *arena, Diagram *d, Map *index, SceneEdge link) {
    if (link.from == link.to && (link.kind != EDGE_NEXT || d->grouped))
        return;
    uint32_t *slot = map_slot(arena, index, MAP_PAIR(link.from, link.to));
    if (*slot == MAP_NONE) {
        *slot = d->links.count;
        VEC_PUSH(arena, d->links, link);
    } else if (link.kind > d->links.items[*slot].kind) {
        d->links.items[*slot].kind = link.kind;
    }
}

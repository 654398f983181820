#include "passes/partition/limits/profile.h"

#include "support/arith.h"
#include "support/hash.h"

#define NO_PEAK (INT64_MIN / 2)

static int64_t level_during(const ProfileEntry *steps, const ProfileEntry *step) {
    return steps[step->child[0]].sum + step->allocated;
}

static void refresh(ProfileEntry *steps, EntryId id) {
    ProfileEntry *step = &steps[id];
    for (int side = 0; side < 2; side++)
        if (steps[step->child[side]].stale)
            refresh(steps, step->child[side]);
    const ProfileEntry *left = &steps[step->child[0]], *right = &steps[step->child[1]];
    int64_t during = level_during(steps, step), after = during - step->freed;
    step->sum = after + right->sum;
    step->highest = max_i64(left->highest, step->measured ? during : NO_PEAK);
    if (right->highest != NO_PEAK)
        step->highest = max_i64(step->highest, after + right->highest);
    step->stale = false;
}

static EntryId *link_to(Profile *p, EntryId id) {
    EntryId parent = p->steps.items[id].parent;
    if (!parent)
        return &p->root;
    EntryId *children = p->steps.items[parent].child;
    return &children[children[1] == id];
}

// Lifts a step above its parent, which must be stale.
static void rotate_up(Profile *p, EntryId id) {
    ProfileEntry *steps = p->steps.items;
    EntryId parent = steps[id].parent;
    int side = steps[parent].child[1] == id;
    EntryId inner = steps[id].child[!side];
    *link_to(p, parent) = id;
    steps[id].parent = steps[parent].parent;
    steps[id].child[!side] = parent;
    steps[id].stale = true;
    steps[parent].parent = id;
    steps[parent].child[side] = inner;
    if (inner)
        steps[inner].parent = parent;
}

void profile_clear(Profile *p) {
    p->steps.count = p->unused.count = p->root = p->last = 0;
    VEC_PUSH(p->arena, p->steps, (ProfileEntry){.highest = NO_PEAK});
}

EntryId profile_insert(Profile *p, uint64_t key, int64_t allocated, bool measured) {
    EntryId id = p->unused.count ? VEC_POP(p->unused) : p->steps.count;
    if (id == p->steps.count)
        VEC_PUSH(p->arena, p->steps, (ProfileEntry){0});
    ProfileEntry *steps = p->steps.items;
    EntryId parent = 0, *link = &p->root;
    if (!p->root || (p->last && key > steps[p->last].key)) { // a schedule is loaded in order
        parent = p->last;
        link = parent ? &steps[parent].child[1] : link;
        profile_mark_stale(steps, parent);
        p->last = id;
    }
    while (*link) {
        parent = *link;
        steps[parent].stale = true;
        link = &steps[parent].child[key > steps[parent].key];
    }
    *link = id;
    uint32_t priority = (uint32_t)(hash_mix(hash_mix(1, key), 0) >> 32);
    steps[id] = (ProfileEntry){
        key,          allocated, .parent = parent, .priority = priority, .measured = measured,
        .stale = true};
    while (steps[id].parent && priority > steps[steps[id].parent].priority)
        rotate_up(p, id);
    return id;
}

void profile_remove(Profile *p, EntryId id) {
    ProfileEntry *steps = p->steps.items;
    const EntryId *child = steps[id].child;
    profile_mark_stale(steps, id);
    p->last = p->last == id ? 0 : p->last;
    while (child[0] && child[1])
        rotate_up(p, child[steps[child[1]].priority > steps[child[0]].priority]);
    EntryId successor = child[0] ? child[0] : child[1];
    *link_to(p, id) = successor;
    if (successor)
        steps[successor].parent = steps[id].parent;
    VEC_PUSH(p->arena, p->unused, id);
}

int64_t profile_peak(Profile *p) {
    if (p->steps.items[p->root].stale)
        refresh(p->steps.items, p->root);
    return p->steps.items[p->root].highest;
}

uint64_t profile_peak_key(Profile *p) {
    int64_t wanted = profile_peak(p);
    const ProfileEntry *steps = p->steps.items, *step = &steps[p->root];
    for (;;) {
        int64_t during = level_during(steps, step);
        if (steps[step->child[0]].highest == wanted) {
            step = &steps[step->child[0]];
        } else if (step->measured && during == wanted) {
            return step->key;
        } else {
            wanted -= during - step->freed;
            step = &steps[step->child[1]];
        }
    }
}

int64_t profile_at(Profile *p, uint64_t key) {
    profile_peak(p);
    const ProfileEntry *steps = p->steps.items;
    int64_t level = 0;
    for (EntryId id = p->root; id; id = steps[id].child[key > steps[id].key]) {
        if (key == steps[id].key)
            return level + level_during(steps, &steps[id]);
        if (key > steps[id].key)
            level += level_during(steps, &steps[id]) - steps[id].freed;
    }
    return level;
}

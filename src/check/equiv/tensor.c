// Tensors in storages. A view whose addresses cannot be worked out gets a storage of its own that
// is derived from its parent's: it is refreshed when the parent changes, and written back into it.
#include "check/equiv/machine.h"

typedef struct Derivation {
    Tensor parent;
    const Grid *grid; // of the whole view, in the derived storage
    Derive how;
    bool maybe;
    uint64_t key;
    uint64_t source;  // names what the parent held when the two last agreed
    uint32_t version; // of the root, then
} Derivation;

Tensor tensor_on_grid(const Grid *grid) {
    // Symbolic strides that PyTorch chose do not overlap, even where that cannot be proved.
    bool distinct = grid->nested || (!grid_repeats(grid) && !mapping_is_static(grid->read));
    return (Tensor){NULL, grid, grid->strides, grid->order, .real = true, .distinct = distinct};
}

Tensor tensor_outline(Machine *m, const Type *type, uint64_t shape_origin, uint64_t order_origin) {
    const Grid *grid = grid_of_type(m, type);
    if (grid && type_has_real_strides(type))
        return tensor_on_grid(grid);
    if (!grid)
        grid = grid_blind(m, name_pair(SALT_SHAPE, shape_origin));
    return (Tensor){NULL, grid, name_pair(SALT_DENSE, order_origin), order_origin,
                    .distinct = true};
}

Buffer *buffer_new(Machine *m, const Contents *contents, const Grid *allocated) {
    Buffer *buffer = NEW_RAW(m->arena, Buffer, 1);
    *buffer = (Buffer){.now = contents,
                       .early = contents,
                       .root = buffer,
                       .allocated = allocated,
                       .extent = allocated};
    return buffer;
}

uint64_t held_name(Machine *m, Held held) {
    Print print = 0;
    if (held.contents && !held.grid->empty)
        print = held.contents->patch ? contents_read_named(&m->reader, held.contents,
                                                           held.grid->read, held.grid->name)
                                     : print_mul(held.contents->print, held.grid->weight);
    return name_pair(held.grid->shape, print);
}

Held held_atom(Machine *m, uint64_t name, const Grid *shape, const Step *step) {
    name = name_pair(name, shape->shape);
    return (Held){contents_atom(m->arena, name, step, m->site), shape->row_major};
}

// Contents that hold `value` on a grid whose elements are distinct, or repeat with a stride of 0.
static const Contents *overwrite(Machine *m, const Contents *before, const Grid *grid, Held value,
                                 bool in_place) {
    Mapping map;
    mapping_of_layouts(m->ctx, &grid->layout, &value.grid->layout, &map);
    while (map.rank && map.axes[map.rank - 1].from == 0)
        map.rank--;
    return contents_write(&m->reader, before, &map, value.contents, m->site, in_place);
}

// Where elements share addresses, which of them wins is not known.
static const Contents *smear(Machine *m, const Contents *before, const Grid *grid, Held value) {
    m->reader.inexact = true;
    uint64_t name = name_triple(SALT_SMEAR, before ? before->print : 0, grid->name);
    return contents_atom(m->arena, name_pair(name, held_name(m, value)), NULL, m->site);
}

static const Contents *rearrange(Machine *m, const Grid *grid, Held atom) {
    static const Contents unit = {.print = 1};
    uint64_t key = name_pair(grid->name, atom.grid->name);
    uint32_t index = map_get(&m->model_keys, key);
    if (index == MAP_NONE) {
        const Contents *model = overwrite(m, NULL, grid, (Held){&unit, atom.grid}, false);
        map_put(m->arena, &m->model_keys, key, index = m->models.count);
        VEC_PUSH(m->arena, m->models, model);
    }
    const Contents *model = m->models.items[index];
    return model ? contents_rearrange(m->arena, model, atom.contents, m->site) : NULL;
}

static const Contents *fill(Machine *m, const Tensor *outline, Held value) {
    const Grid *grid = outline->grid;
    if (!value.contents || grid->empty)
        return NULL;
    if (value.grid->name == grid->name || (grid->packed && value.grid->packed))
        return value.contents;
    if (!outline->distinct && !grid_repeats(grid))
        return smear(m, NULL, grid, value);
    return value.contents->patch ? overwrite(m, NULL, grid, value, false)
                                 : rearrange(m, grid, value);
}

Tensor tensor_allocate(Machine *m, Tensor outline, Held value) {
    // The gaps in a new tensor hold nothing, so they cannot be shared with the source's.
    bool has_gaps =
        value.grid->name == outline.grid->name && !outline.grid->dense && outline.grid->nested;
    const Contents *contents = has_gaps && !outline.grid->empty
                                   ? overwrite(m, NULL, outline.grid, value, false)
                                   : fill(m, &outline, value);
    outline.buffer = buffer_new(m, contents, outline.grid);
    outline.buffer->path = outline.real ? 0 : outline.strides;
    return outline;
}

Tensor tensor_opaque(Machine *m, uint64_t name, const Step *step) {
    Tensor outline = {NULL, grid_blind(m, SALT_TOKEN), SALT_TOKEN, SALT_TOKEN, .distinct = true};
    return tensor_allocate(m, outline, held_atom(m, name, outline.grid, step));
}

Held held_reshaped(Machine *m, Held held, const Grid *shape) {
    Tensor packed = tensor_on_grid(held.grid->row_major);
    return (Held){fill(m, &packed, held), shape->row_major};
}

Held held_fitted(Machine *m, Held held, const Grid *shape) {
    if (held.grid->shape == shape->shape)
        return held;
    const Grid *wide = grid_broadcast(m, held.grid, shape);
    if (wide && wide->shape == shape->shape)
        return (Held){held.contents, wide};
    if (wide)
        return held_atom(m, name_pair(SALT_CONVERT, held_name(m, (Held){held.contents, wide})),
                         shape, NULL);
    m->reader.inexact = true;
    return held_atom(m, name_pair(SALT_BROADCAST, held_name(m, held)), shape, NULL);
}

// Names what a derived storage depends on. The parent must be fresh.
static uint64_t source_name(Machine *m, const Derivation *d) {
    const Contents *contents = d->parent.buffer->now;
    if (d->how == DERIVE_ADDRESSES)
        return contents ? contents->print : 0;
    return held_name(m, (Held){contents, d->parent.grid});
}

static Held derived_value(Machine *m, const Derivation *d) {
    if (d->how == DERIVE_RESHAPE)
        return held_reshaped(m, (Held){d->parent.buffer->now, d->parent.grid}, d->grid);
    uint64_t name = name_triple(SALT_VIEW, d->key, d->source);
    uint32_t fact = map_get(&m->fact_keys, name);
    if (fact != MAP_NONE && m->facts.items[fact].grid->shape == d->grid->shape)
        return m->facts.items[fact];
    m->reader.inexact = true;
    return held_atom(m, name, d->grid, NULL);
}

static void refresh_one(Machine *m, Buffer *buffer) {
    Derivation *d = buffer->derived;
    uint64_t source = source_name(m, d);
    d->version = buffer->root->version;
    if (source == d->source)
        return;
    d->source = source;
    Held value = derived_value(m, d);
    if (d->maybe) {
        uint64_t both = name_pair(held_name(m, (Held){buffer->now, d->grid}), held_name(m, value));
        value = held_atom(m, name_triple(SALT_MAYBE, both, d->parent.strides), d->grid, NULL);
        m->reader.inexact = true;
    }
    Tensor outline = tensor_on_grid(d->grid);
    buffer->now = buffer->early = fill(m, &outline, value);
}

static void refresh(Machine *m, Buffer *buffer) {
    for (Buffer *b = buffer; b->derived && b->derived->version != b->root->version;
         b = b->derived->parent.buffer)
        VEC_PUSH(m->arena, m->stale, b);
    m->patience -= m->stale.count;
    while (m->stale.count)
        refresh_one(m, VEC_POP(m->stale));
}

Held tensor_held(Machine *m, const Tensor *tensor) {
    if (tensor->buffer->derived)
        refresh(m, tensor->buffer);
    return (Held){tensor->buffer->now, tensor->grid};
}

Tensor tensor_derive(Machine *m, const Tensor *parent, Tensor outline, Derive how, uint64_t key,
                     bool maybe) {
    Derivation *d = NEW(m->arena, Derivation, 1);
    *d = (Derivation){*parent, outline.grid, how, maybe, key};
    if (how == DERIVE_ADDRESSES) {
        d->key =
            name_triple(name_pair(key, parent->strides), parent->grid->name, parent->buffer->path);
        d->parent.buffer = parent->buffer->root;
        tensor_addressed(parent);
    }
    refresh(m, d->parent.buffer);
    d->source = source_name(m, d);
    d->version = parent->buffer->root->version;
    outline.buffer = buffer_new(m, fill(m, &outline, derived_value(m, d)), NULL);
    outline.buffer->root = parent->buffer->root;
    outline.buffer->derived = d;
    outline.buffer->flipped = parent->buffer->flipped;
    outline.buffer->path = name_triple(key, parent->grid->name, parent->buffer->path);
    return outline;
}

Tensor tensor_duplicate(Machine *m, const Tensor *tensor) {
    Tensor copy = *tensor;
    copy.buffer = buffer_new(m, tensor_held(m, tensor).contents, tensor->buffer->allocated);
    copy.buffer->extent = tensor->buffer->extent;
    copy.buffer->path = tensor->buffer->path;
    copy.buffer->addressed = tensor->buffer->root->addressed;
    return copy;
}

static bool is_symbolic_whole(Machine *m, const Tensor *tensor) {
    const Grid *grid = tensor->grid, *extent = tensor->buffer->extent;
    return extent && grid->dense && extent->dense && !mapping_is_static(grid->read) &&
           dim_same(mapping_footprint(m->ctx, grid->read).high,
                    mapping_footprint(m->ctx, extent->read).high);
}

static const Contents *written(Machine *m, const Contents *before, const Tensor *tensor, Held value,
                               bool in_place) {
    if (tensor->distinct) {
        const Contents *after = overwrite(m, before, tensor->grid, value, in_place);
        bool changed = after && after->print != (before ? before->print : 0);
        const Contents *whole =
            changed && is_symbolic_whole(m, tensor) ? fill(m, tensor, value) : NULL;
        return whole ? contents_replaced(m->arena, after, whole) : after;
    }
    if (held_name(m, value) == held_name(m, (Held){before, tensor->grid}))
        return before;
    return smear(m, before, tensor->grid, value);
}

// Applies a write, or with no tensor replaces all the contents.
static bool update(Machine *m, Buffer *buffer, const Tensor *tensor, Held value, bool in_place) {
    const Contents *before = buffer->now;
    buffer->now = tensor ? written(m, before, tensor, value, in_place) : value.contents;
    if (!m->frame.late || !in_place)
        buffer->early = buffer->early == before || !tensor
                            ? buffer->now
                            : written(m, buffer->early, tensor, value, in_place);
    return (buffer->now ? buffer->now->print : 0) != (before ? before->print : 0);
}

// What a derived storage's parent holds once the view has been written.
static Held parent_value(Machine *m, const Buffer *buffer) {
    const Derivation *d = buffer->derived;
    Held view = {buffer->now, d->grid};
    if (d->how == DERIVE_RESHAPE && !d->maybe)
        return held_reshaped(m, view, d->parent.grid);
    m->reader.inexact = true;
    uint64_t name = name_triple(SALT_UNVIEW, d->key, d->source);
    name = name_triple(name, held_name(m, view), d->maybe ? d->parent.strides : 0);
    return held_atom(m, name, d->parent.grid, NULL);
}

void tensor_write(Machine *m, const Tensor *tensor, Held value, bool in_place) {
    if (tensor->grid->empty)
        return;
    Buffer *buffer = tensor->buffer;
    refresh(m, buffer);
    if (!update(m, buffer, tensor, value, in_place))
        return;
    uint32_t version = ++buffer->root->version;
    for (; buffer->derived; buffer = buffer->derived->parent.buffer) {
        Derivation *d = buffer->derived;
        update(m, d->parent.buffer, d->how == DERIVE_ADDRESSES ? NULL : &d->parent,
               parent_value(m, buffer), in_place);
        d->source = source_name(m, d);
        d->version = version;
        m->patience--;
        if (d->maybe || d->how == DERIVE_RESHAPE)
            continue;
        map_put(m->arena, &m->fact_keys, name_triple(SALT_VIEW, d->key, d->source), m->facts.count);
        VEC_PUSH(m->arena, m->facts, (Held){buffer->now, d->grid});
    }
}

Answer tensor_overlap(Machine *m, const Tensor *a, const Tensor *b) {
    if (a->buffer->root != b->buffer->root || a->grid->empty || b->grid->empty)
        return ANSWER_NO;
    if (a->buffer != b->buffer)
        return ANSWER_UNSURE;
    if (bounds_disjoint(&m->reader.bounds, &a->grid->layout, &b->grid->layout))
        return ANSWER_NO;
    return contents_overlap(&m->reader, a->grid->read, b->grid->read);
}

// It compares all the strides of dense tensors, also those of dimensions of size 1.
bool tensor_coincide(Machine *m, const Tensor *a, const Tensor *b) {
    return a->buffer == b->buffer && a->grid->name == b->grid->name &&
           (a->grid == b->grid || !layout_is_dense(m->ctx, &a->grid->layout));
}

void tensor_addressed(const Tensor *tensor) {
    if (tensor->buffer->root->addressed)
        *tensor->buffer->root->addressed = true;
}

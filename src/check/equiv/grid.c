#include "check/equiv/machine.h"

#include "support/hash.h"

// Keeps addresses far from overflow, and below the period of the fingerprints' powers.
#define LARGEST_EXTENT (INT64_C(1) << 56)

static uint64_t text_name(Str text) {
    return text ? str_index(text) + UINT64_C(1) : 0;
}

static bool is_sane(Dim d) {
    return dim_is_symbolic(d) || (d >= 0 && d <= LARGEST_EXTENT);
}

static bool layout_is_sane(Context *ctx, const Layout *layout) {
    if (!layout_known(layout) || layout->rank > GRID_RANK || !is_sane(layout->offset))
        return false;
    Dim bytes = layout->width, end = layout->offset;
    for (uint32_t d = layout->rank; d-- > 0;) {
        Dim size = layout->sizes[d], stride = layout->strides[d];
        bytes = dim_mul(ctx, bytes, size ? size : 1);
        end = dim_add(ctx, end, dim_mul(ctx, size ? size : 1, stride));
        if (!is_sane(size) || !is_sane(stride) || !is_sane(bytes))
            return false;
    }
    return is_sane(dim_mul(ctx, end, layout->width));
}

static uint64_t dims_name(uint64_t name, const Layout *layout, const Dim *dims) {
    for (uint32_t d = 0; d < layout->rank; d++)
        name = name_pair(name, dims == layout->strides && layout->sizes[d] == 1 ? 0 : dims[d]);
    return name;
}

// The dimensions of more than one element, widest stride first. Returns how many.
static uint32_t sort_dimensions(Context *ctx, const Layout *layout, uint32_t *order) {
    uint32_t count = 0;
    for (uint32_t d = 0; d < layout->rank; d++) {
        if (layout->sizes[d] == 1)
            continue;
        int64_t stride = dim_hint(ctx, layout->strides[d]);
        uint32_t at = count++;
        for (; at > 0 && dim_hint(ctx, layout->strides[order[at - 1]]) < stride; at--)
            order[at] = order[at - 1];
        order[at] = d;
    }
    return count;
}

static uint64_t order_name(Context *ctx, const Layout *layout) {
    uint32_t order[GRID_RANK], count = sort_dimensions(ctx, layout, order);
    uint64_t name = SALT_ORDER;
    for (uint32_t i = 0; i < count; i++)
        name = name_pair(name, 2 * order[i] + (layout->strides[order[i]] == 0));
    return name;
}

static bool is_one_run(const Mapping *map) {
    return map->from == 0 && (map->rank == 0 || (map->rank == 1 && map->axes[0].from == 1));
}

static void describe_addresses(Machine *m, Grid *grid) {
    const Layout *layout = &grid->layout;
    Dim strides[GRID_RANK];
    Dim step = 1;
    for (uint32_t d = layout->rank; d-- > 0;) {
        strides[d] = step;
        step = dim_mul(m->ctx, step, layout->sizes[d] ? layout->sizes[d] : 1);
        grid->empty |= layout->sizes[d] == 0;
    }
    Layout row_major = {layout->rank, layout->width, layout->sizes, strides, 0};
    Mapping map;
    mapping_of_layouts(m->ctx, layout, &row_major, &map);
    grid->read = mapping_save(m->arena, &map);
    grid->weight = grid->empty ? 0 : contents_weight(&m->reader, &map);
    grid->packed = is_one_run(&map);
    grid->nested = grid->empty || grid->packed || mapping_is_nested(&m->reader.bounds, &map);
    mapping_identity(&map, &map);
    mapping_tidy(m->ctx, &map);
    grid->dense = is_one_run(&map);
    const Grid *packed = grid->packed ? grid : grid_of_layout(m, &row_major, grid->dtype, grid);
    grid->row_major = packed ? packed : grid;
}

static Grid *add_grid(Machine *m, const Grid *like) {
    Grid *grid = NEW_COPY(m->arena, Grid, like, 1);
    map_put(m->arena, &m->grid_names, grid->exact, m->grids.count);
    VEC_PUSH(m->arena, m->grids, grid);
    return grid;
}

Dim size_pinned(Machine *m, Dim size) {
    for (uint32_t i = 0; i < m->pins.count; i++)
        size = dim_substitute(m->ctx, size, m->pins.items[i].symbol, m->pins.items[i].value);
    return size;
}

static const Layout *layout_pinned(Machine *m, const Layout *layout) {
    if (!m->pins.count || !layout_known(layout))
        return layout;
    Dim *dims = NEW_RAW(m->arena, Dim, 2 * (size_t)layout->rank + 1);
    for (uint32_t d = 0; d < layout->rank; d++) {
        dims[d] = size_pinned(m, layout->sizes[d]);
        dims[layout->rank + d] = size_pinned(m, layout->strides[d]);
    }
    Layout pinned = {layout->rank, layout->width, dims, dims + layout->rank,
                     size_pinned(m, layout->offset)};
    return NEW_COPY(m->arena, Layout, &pinned, 1);
}

const Grid *grid_of_layout(Machine *m, const Layout *layout, const Dtype *dtype, const Grid *like) {
    layout = layout_pinned(m, layout);
    if (!dtype || layout->width != dtype->bytes || !layout_is_sane(m->ctx, layout))
        return NULL;
    Grid key = {
        .layout = *layout, .dtype = dtype, .device = like->device, .special = like->special};
    uint64_t kind = hash_bytes(dtype->name, strlen(dtype->name));
    kind = name_triple(kind, text_name(key.device), text_name(key.special));
    key.shape = dims_name(name_pair(SALT_SHAPE, kind), &(Layout){layout->rank}, layout->sizes);
    key.strides = dims_name(SALT_STRIDES, layout, layout->strides);
    key.name = name_triple(key.shape, key.strides, layout->offset);
    key.exact = dims_name(key.name, &(Layout){layout->rank}, layout->strides);
    uint32_t index = map_get(&m->grid_names, key.exact);
    if (index != MAP_NONE)
        return m->grids.items[index];
    Grid *grid = add_grid(m, &key);
    grid->layout.sizes = NEW_COPY(m->arena, Dim, layout->sizes, layout->rank);
    grid->layout.strides = NEW_COPY(m->arena, Dim, layout->strides, layout->rank);
    grid->order = order_name(m->ctx, layout);
    describe_addresses(m, grid);
    return grid;
}

bool type_has_real_strides(const Type *type) {
    return type_is_tensor(type) && (type->strides || !type->rank) &&
           (!type->special || text_is(type->special, "pinned"));
}

static const Grid *make_type_grid(Machine *m, const Type *type) {
    if (!type->dtype || type->rank > GRID_RANK)
        return NULL;
    Dim strides[GRID_RANK];
    Layout layout = {type->rank, type->dtype->bytes, type->sizes, type->strides, 0};
    if (!type_has_real_strides(type)) {
        contiguous_strides(m->ctx, type->rank, type->sizes, strides);
        layout.strides = strides;
    }
    Grid like = {.device = type->device, .special = type->special};
    return grid_of_layout(m, &layout, type->dtype, &like);
}

const Grid *grid_of_type(Machine *m, const Type *type) {
    if (!type_is_tensor(type))
        return NULL;
    if (type->index >= m->n_types)
        return make_type_grid(m, type);
    if (!m->type_grids[type->index])
        m->type_grids[type->index] = make_type_grid(m, type);
    return m->type_grids[type->index];
}

const Grid *grid_placed(Machine *m, const Grid *grid, Dim offset) {
    if (!offset || offset == DIM_UNKNOWN)
        return grid;
    Layout layout = grid->layout;
    layout.offset = offset;
    const Grid *placed = grid_of_layout(m, &layout, grid->dtype, grid);
    return placed ? placed : grid;
}

const Grid *grid_blind(Machine *m, uint64_t shape) {
    uint32_t index = map_get(&m->grid_names, shape);
    if (index != MAP_NONE)
        return m->grids.items[index];
    Grid *grid = add_grid(
        m,
        &(Grid){
            .layout = {.width = 1}, .blind = true, .exact = shape, .name = shape, .shape = shape});
    describe_addresses(m, grid);
    return grid;
}

const Grid *grid_densified(Machine *m, const Grid *grid) {
    if (grid->dense)
        return grid;
    Layout layout = grid->layout;
    uint32_t order[GRID_RANK], count = sort_dimensions(m->ctx, &layout, order);
    Dim strides[GRID_RANK], step = 1;
    for (uint32_t d = 0; d < layout.rank; d++)
        strides[d] = 1;
    while (count-- > 0) {
        strides[order[count]] = step;
        step = dim_mul(m->ctx, step, layout.sizes[order[count]]);
    }
    layout.strides = strides;
    layout.offset = 0;
    const Grid *dense = grid_of_layout(m, &layout, grid->dtype, grid);
    return dense ? dense : grid->row_major;
}

const Grid *grid_broadcast(Machine *m, const Grid *grid, const Grid *sizes) {
    if (grid->blind || sizes->blind)
        return NULL;
    const Layout *from = &grid->layout;
    Layout layout = sizes->layout;
    Dim strides[GRID_RANK] = {0};
    for (uint32_t back = 1; back <= from->rank; back++) {
        Dim size = from->sizes[from->rank - back];
        if (size == 1)
            continue;
        if (back > layout.rank || size != layout.sizes[layout.rank - back])
            return NULL;
        strides[layout.rank - back] = from->strides[from->rank - back];
    }
    layout.width = from->width;
    layout.strides = strides;
    layout.offset = from->offset;
    Grid like = {.device = sizes->device, .special = grid->special};
    return grid_of_layout(m, &layout, grid->dtype, &like);
}

bool grid_repeats(const Grid *grid) {
    const Mapping *read = grid->read;
    return !grid->empty && read->rank && read->axes[read->rank - 1].from == 0;
}

bool grid_has_one_order(const Grid *grid) {
    uint32_t wide = 0;
    for (uint32_t d = 0; d < grid->layout.rank; d++)
        wide += grid->layout.sizes[d] != 1;
    return wide < 2 && !grid->blind;
}

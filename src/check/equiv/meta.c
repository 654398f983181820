#include "check/equiv/interpreter.h"

#include "support/hash.h"

// Keeps addresses far from overflow, and below the period of the fingerprints' powers.
#define LARGEST_EXTENT (INT64_C(1) << 56)

static uint64_t text_hash(Str text) {
    return text ? str_index(text) + UINT64_C(1) : 0;
}

static bool is_sane(Dim d) {
    return dim_is_symbolic(d) || (d >= 0 && d <= LARGEST_EXTENT);
}

static bool layout_is_sane(Context *ctx, const Layout *layout) {
    if (!layout_known(layout) || layout->rank > META_RANK || !is_sane(layout->offset))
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

static uint64_t dims_hash(uint64_t hash, const Layout *layout, const Dim *dims) {
    for (uint32_t d = 0; d < layout->rank; d++)
        hash = hash_pair(hash, dims == layout->strides && layout->sizes[d] == 1 ? 0 : dims[d]);
    return hash;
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

static uint64_t order_hash(Context *ctx, const Layout *layout) {
    uint32_t order[META_RANK], count = sort_dimensions(ctx, layout, order);
    uint64_t hash = SALT_ORDER;
    for (uint32_t i = 0; i < count; i++)
        hash = hash_pair(hash, 2 * order[i] + (layout->strides[order[i]] == 0));
    return hash;
}

static bool is_one_run(const Mapping *map) {
    return map->from == 0 && (map->rank == 0 || (map->rank == 1 && map->axes[0].from == 1));
}

static void describe_addresses(Interpreter *in, TensorMeta *meta) {
    const Layout *layout = &meta->layout;
    Dim strides[META_RANK];
    Dim step = 1;
    for (uint32_t d = layout->rank; d-- > 0;) {
        strides[d] = step;
        step = dim_mul(in->ctx, step, layout->sizes[d] ? layout->sizes[d] : 1);
        meta->empty |= layout->sizes[d] == 0;
    }
    Layout row_major = {layout->rank, layout->width, layout->sizes, strides, 0};
    Mapping map;
    mapping_of_layouts(in->ctx, layout, &row_major, &map);
    meta->read = mapping_save(in->arena, &map);
    meta->weight = meta->empty ? 0 : contents_weight(&in->reader, &map);
    meta->contiguous = is_one_run(&map);
    meta->injective =
        meta->empty || meta->contiguous || mapping_is_nested(&in->reader.bounds, &map);
    mapping_identity(&map, &map);
    mapping_tidy(in->ctx, &map);
    meta->dense = is_one_run(&map);
    const TensorMeta *contiguous =
        meta->contiguous ? meta : meta_of_layout(in, &row_major, meta->dtype, meta);
    meta->row_major = contiguous ? contiguous : meta;
}

static TensorMeta *add_meta(Interpreter *in, const TensorMeta *like) {
    TensorMeta *meta = NEW_COPY(in->arena, TensorMeta, like, 1);
    map_put(in->arena, &in->meta_index, meta->exact, in->metas.count);
    VEC_PUSH(in->arena, in->metas, meta);
    return meta;
}

Dim with_fixed_symbols(Interpreter *in, Dim size) {
    for (uint32_t i = 0; i < in->fixed.count; i++)
        size = dim_substitute(in->ctx, size, in->fixed.items[i].symbol, in->fixed.items[i].value);
    return size;
}

static const Layout *layout_with_fixed_symbols(Interpreter *in, const Layout *layout) {
    if (!in->fixed.count || !layout_known(layout))
        return layout;
    Dim *dims = NEW_RAW(in->arena, Dim, 2 * (size_t)layout->rank + 1);
    for (uint32_t d = 0; d < layout->rank; d++) {
        dims[d] = with_fixed_symbols(in, layout->sizes[d]);
        dims[layout->rank + d] = with_fixed_symbols(in, layout->strides[d]);
    }
    Layout fixed = {layout->rank, layout->width, dims, dims + layout->rank,
                    with_fixed_symbols(in, layout->offset)};
    return NEW_COPY(in->arena, Layout, &fixed, 1);
}

const TensorMeta *meta_of_layout(Interpreter *in, const Layout *layout, const Dtype *dtype,
                                 const TensorMeta *like) {
    layout = layout_with_fixed_symbols(in, layout);
    if (!dtype || layout->width != dtype->bytes || !layout_is_sane(in->ctx, layout))
        return NULL;
    TensorMeta key = {
        .layout = *layout, .dtype = dtype, .device = like->device, .special = like->special};
    uint64_t kind = hash_bytes(dtype->name, strlen(dtype->name));
    kind = hash_triple(kind, text_hash(key.device), text_hash(key.special));
    key.shape = dims_hash(hash_pair(SALT_SHAPE, kind), &(Layout){layout->rank}, layout->sizes);
    key.strides = dims_hash(SALT_STRIDES, layout, layout->strides);
    key.hash = hash_triple(key.shape, key.strides, layout->offset);
    key.exact = dims_hash(key.hash, &(Layout){layout->rank}, layout->strides);
    uint32_t index = map_get(&in->meta_index, key.exact);
    if (index != MAP_NONE)
        return in->metas.items[index];
    TensorMeta *meta = add_meta(in, &key);
    meta->layout.sizes = NEW_COPY(in->arena, Dim, layout->sizes, layout->rank);
    meta->layout.strides = NEW_COPY(in->arena, Dim, layout->strides, layout->rank);
    meta->order = order_hash(in->ctx, layout);
    describe_addresses(in, meta);
    return meta;
}

bool type_has_real_strides(const Type *type) {
    return type_is_tensor(type) && (type->strides || !type->rank) &&
           (!type->special || text_is(type->special, "pinned"));
}

static const TensorMeta *make_type_meta(Interpreter *in, const Type *type) {
    if (!type->dtype || type->rank > META_RANK)
        return NULL;
    Dim strides[META_RANK];
    Layout layout = {type->rank, type->dtype->bytes, type->sizes, type->strides, 0};
    if (!type_has_real_strides(type)) {
        contiguous_strides(in->ctx, type->rank, type->sizes, strides);
        layout.strides = strides;
    }
    TensorMeta like = {.device = type->device, .special = type->special};
    return meta_of_layout(in, &layout, type->dtype, &like);
}

const TensorMeta *meta_of_type(Interpreter *in, const Type *type) {
    if (!type_is_tensor(type))
        return NULL;
    if (type->index >= in->n_types)
        return make_type_meta(in, type);
    if (!in->type_metas[type->index])
        in->type_metas[type->index] = make_type_meta(in, type);
    return in->type_metas[type->index];
}

const TensorMeta *meta_at_offset(Interpreter *in, const TensorMeta *meta, Dim offset) {
    if (!offset || offset == DIM_UNKNOWN)
        return meta;
    Layout layout = meta->layout;
    layout.offset = offset;
    const TensorMeta *placed = meta_of_layout(in, &layout, meta->dtype, meta);
    return placed ? placed : meta;
}

const TensorMeta *meta_of_unknown_sizes(Interpreter *in, uint64_t shape) {
    uint32_t index = map_get(&in->meta_index, shape);
    if (index != MAP_NONE)
        return in->metas.items[index];
    TensorMeta *meta = add_meta(in, &(TensorMeta){.layout = {.width = 1},
                                                  .sizes_unknown = true,
                                                  .exact = shape,
                                                  .hash = shape,
                                                  .shape = shape});
    describe_addresses(in, meta);
    return meta;
}

const TensorMeta *meta_densified(Interpreter *in, const TensorMeta *meta) {
    if (meta->dense)
        return meta;
    Layout layout = meta->layout;
    uint32_t order[META_RANK], count = sort_dimensions(in->ctx, &layout, order);
    Dim strides[META_RANK], step = 1;
    for (uint32_t d = 0; d < layout.rank; d++)
        strides[d] = 1;
    while (count-- > 0) {
        strides[order[count]] = step;
        step = dim_mul(in->ctx, step, layout.sizes[order[count]]);
    }
    layout.strides = strides;
    layout.offset = 0;
    const TensorMeta *dense = meta_of_layout(in, &layout, meta->dtype, meta);
    return dense ? dense : meta->row_major;
}

const TensorMeta *meta_broadcast(Interpreter *in, const TensorMeta *meta, const TensorMeta *sizes) {
    if (meta->sizes_unknown || sizes->sizes_unknown)
        return NULL;
    const Layout *from = &meta->layout;
    Layout layout = sizes->layout;
    Dim strides[META_RANK] = {0};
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
    TensorMeta like = {.device = sizes->device, .special = meta->special};
    return meta_of_layout(in, &layout, meta->dtype, &like);
}

bool meta_repeats(const TensorMeta *meta) {
    const Mapping *read = meta->read;
    return !meta->empty && read->rank && read->axes[read->rank - 1].from == 0;
}

bool meta_has_one_order(const TensorMeta *meta) {
    uint32_t wide = 0;
    for (uint32_t d = 0; d < meta->layout.rank; d++)
        wide += meta->layout.sizes[d] != 1;
    return wide < 2 && !meta->sizes_unknown;
}

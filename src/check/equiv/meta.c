// Interns layouts, with all that the interpreter asks of them.
#include "check/equiv/memory.h"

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

// Of the dimensions of more than one element, widest stride first.
static uint64_t order_hash(Context *ctx, const Layout *layout) {
    uint32_t order[META_RANK], count = 0;
    for (uint32_t d = 0; d < layout->rank; d++) {
        if (layout->sizes[d] == 1)
            continue;
        int64_t stride = dim_hint(ctx, layout->strides[d]);
        uint32_t at = count++;
        for (; at > 0 && dim_hint(ctx, layout->strides[order[at - 1]]) < stride; at--)
            order[at] = order[at - 1];
        order[at] = d;
    }
    uint64_t hash = SALT_ORDER;
    for (uint32_t i = 0; i < count; i++)
        hash = hash_pair(hash, 2 * order[i] + (layout->strides[order[i]] == 0));
    return hash;
}

static bool is_one_run(const Mapping *map) {
    return map->from == 0 && (map->rank == 0 || (map->rank == 1 && map->axes[0].from == 1));
}

static void describe_addresses(Memory *mem, TensorMeta *meta) {
    const Layout *layout = &meta->layout;
    Dim strides[META_RANK];
    Dim step = 1;
    for (uint32_t d = layout->rank; d-- > 0;) {
        strides[d] = step;
        step = dim_mul(mem->ctx, step, layout->sizes[d] ? layout->sizes[d] : 1);
        meta->empty |= layout->sizes[d] == 0;
    }
    Layout row_major = {layout->rank, layout->width, layout->sizes, strides, 0};
    Mapping map;
    mapping_of_layouts(mem->ctx, layout, &row_major, &map);
    meta->read = mapping_save(mem->arena, &map);
    meta->weight = meta->empty ? 0 : contents_weight(&mem->reader, &map);
    meta->contiguous = is_one_run(&map);
    meta->injective =
        meta->empty || meta->contiguous || mapping_is_nested(&mem->reader.bounds, &map);
    mapping_identity(&map, &map);
    mapping_tidy(mem->ctx, &map);
    meta->dense = is_one_run(&map);
    const TensorMeta *contiguous =
        meta->contiguous ? meta : meta_of_layout(mem, &row_major, meta->dtype, meta);
    meta->row_major = contiguous ? contiguous : meta;
}

Dim with_fixed_symbols(Memory *mem, Dim size) {
    for (uint32_t i = 0; i < mem->fixed.count; i++)
        size =
            dim_substitute(mem->ctx, size, mem->fixed.items[i].symbol, mem->fixed.items[i].value);
    return size;
}

static const Layout *layout_with_fixed_symbols(Memory *mem, const Layout *layout) {
    if (!mem->fixed.count || !layout_known(layout))
        return layout;
    Dim *dims = NEW_RAW(mem->arena, Dim, 2 * (size_t)layout->rank + 1);
    for (uint32_t d = 0; d < layout->rank; d++) {
        dims[d] = with_fixed_symbols(mem, layout->sizes[d]);
        dims[layout->rank + d] = with_fixed_symbols(mem, layout->strides[d]);
    }
    Layout fixed = {layout->rank, layout->width, dims, dims + layout->rank,
                    with_fixed_symbols(mem, layout->offset)};
    return NEW_COPY(mem->arena, Layout, &fixed, 1);
}

const TensorMeta *meta_of_layout(Memory *mem, const Layout *layout, const Dtype *dtype,
                                 const TensorMeta *like) {
    layout = layout_with_fixed_symbols(mem, layout);
    bool any_float = mem->one_float && dtype && dtype->kind == DTYPE_FLOAT && dtype->bytes > 1;
    if (!dtype || (layout->width != dtype->bytes && !any_float) ||
        !layout_is_sane(mem->ctx, layout))
        return NULL;
    TensorMeta key = {
        .layout = *layout, .dtype = dtype, .device = like->device, .special = like->special};
    key.layout.width = any_float ? sizeof(float) : layout->width;
    uint64_t kind = any_float ? 0 : hash_bytes(dtype->name, strlen(dtype->name));
    kind = hash_triple(kind, text_hash(key.device), text_hash(key.special));
    key.shape = dims_hash(hash_pair(SALT_SHAPE, kind), &(Layout){layout->rank}, layout->sizes);
    key.strides = dims_hash(SALT_STRIDES, layout, layout->strides);
    key.hash = hash_triple(key.shape, key.strides, layout->offset);
    key.exact = dims_hash(key.hash + MAP_KEY(dtype), &(Layout){layout->rank}, layout->strides);
    TensorMeta *meta = memo_get(&mem->metas, key.exact);
    if (meta)
        return meta;
    meta = memo_put(mem->arena, &mem->metas, key.exact, NEW_COPY(mem->arena, TensorMeta, &key, 1));
    meta->layout.sizes = NEW_COPY(mem->arena, Dim, layout->sizes, layout->rank);
    meta->layout.strides = NEW_COPY(mem->arena, Dim, layout->strides, layout->rank);
    meta->order = order_hash(mem->ctx, layout);
    describe_addresses(mem, meta);
    return meta;
}

bool type_has_real_strides(const Type *type) {
    return type_is_tensor(type) && (type->strides || !type->rank) &&
           (!type->special || text_is(type->special, "pinned"));
}

static const TensorMeta *make_type_meta(Memory *mem, const Type *type) {
    if (!type->dtype || type->rank > META_RANK)
        return NULL;
    Dim strides[META_RANK];
    Layout layout = {type->rank, type->dtype->bytes, type->sizes, type->strides, 0};
    if (!type_has_real_strides(type)) {
        contiguous_strides(mem->ctx, type->rank, type->sizes, strides);
        layout.strides = strides;
    }
    TensorMeta like = {.device = type->device, .special = type->special};
    return meta_of_layout(mem, &layout, type->dtype, &like);
}

const TensorMeta *meta_of_type(Memory *mem, const Type *type) {
    while (mem->of_type.count <= type->index)
        VEC_PUSH(mem->arena, mem->of_type, NULL);
    if (!mem->of_type.items[type->index] && type_is_tensor(type))
        mem->of_type.items[type->index] = make_type_meta(mem, type);
    return mem->of_type.items[type->index];
}

const TensorMeta *meta_at_offset(Memory *mem, const TensorMeta *meta, Dim offset) {
    Layout layout = meta->layout;
    layout.offset = offset;
    return offset ? meta_of_layout(mem, &layout, meta->dtype, meta) : meta;
}

const TensorMeta *meta_of_unknown_sizes(Memory *mem, uint64_t shape) {
    TensorMeta *meta = memo_get(&mem->metas, shape);
    if (meta)
        return meta;
    meta = memo_put(mem->arena, &mem->metas, shape, NEW(mem->arena, TensorMeta, 1));
    *meta = (TensorMeta){{.width = 1}, .sizes_unknown = true, .exact = shape, shape, shape};
    describe_addresses(mem, meta);
    return meta;
}

const TensorMeta *meta_broadcast(Memory *mem, const TensorMeta *meta, const TensorMeta *sizes) {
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
    return meta_of_layout(mem, &layout, meta->dtype, &like);
}

bool meta_repeats(const TensorMeta *meta) {
    const Mapping *read = meta->read;
    return !meta->empty && read->rank && read->axes[read->rank - 1].from == 0;
}

bool meta_fills(Memory *mem, const TensorMeta *meta, const TensorMeta *whole) {
    return whole && meta->dense && whole->dense &&
           dim_same(mapping_footprint(mem->ctx, meta->read).high,
                    mapping_footprint(mem->ctx, whole->read).high);
}

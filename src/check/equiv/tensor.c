// Tensors in storages. A view whose addresses cannot be worked out gets a storage of its own that
// is derived from its parent's: it is refreshed when the parent changes, and written back into it.
#include "check/equiv/interpreter.h"

typedef struct OpaqueView {
    AbsTensor parent;
    const TensorMeta *meta; // of the whole view, in the derived storage
    ViewReach how;
    bool maybe;
    uint64_t key;
    uint64_t source;  // names what the parent held when the two last agreed
    uint32_t version; // of the root, then
} OpaqueView;

AbsTensor tensor_on_meta(const TensorMeta *meta) {
    // Symbolic strides that PyTorch chose do not overlap, even where that cannot be proved.
    bool distinct = meta->injective || (!meta_repeats(meta) && !mapping_is_static(meta->read));
    return (AbsTensor){
        NULL, meta, meta->strides, meta->order, .strides_known = true, .distinct = distinct};
}

AbsTensor tensor_unallocated(Interpreter *in, const Type *type, uint64_t shape_origin,
                             uint64_t order_origin) {
    const TensorMeta *meta = meta_of_type(in, type);
    if (meta && type_has_real_strides(type))
        return tensor_on_meta(meta);
    if (!meta)
        meta = meta_of_unknown_sizes(in, hash_pair(SALT_SHAPE, shape_origin));
    return (AbsTensor){NULL, meta, hash_pair(SALT_DENSE, order_origin), order_origin,
                       .distinct = true};
}

AbsStorage *storage_new(Interpreter *in, const Contents *contents, const TensorMeta *allocated) {
    AbsStorage *storage = NEW_RAW(in->arena, AbsStorage, 1);
    *storage = (AbsStorage){.now = contents,
                            .forward_only = contents,
                            .root = storage,
                            .allocated = allocated,
                            .extent = allocated};
    return storage;
}

uint64_t elements_hash(Interpreter *in, Elements elements) {
    Fingerprint sum = 0;
    if (elements.contents && !elements.meta->empty)
        sum = elements.contents->patch
                  ? contents_read_named(&in->reader, elements.contents, elements.meta->read,
                                        elements.meta->hash)
                  : mod_mul(elements.contents->fingerprint, elements.meta->weight);
    return hash_pair(elements.meta->shape, sum);
}

Elements elements_atom(Interpreter *in, uint64_t hash, const TensorMeta *shape,
                       const CallRecord *record) {
    hash = hash_pair(hash, shape->shape);
    return (Elements){contents_atom(in->arena, hash, record, in->site), shape->row_major};
}

// Contents that hold `value` on a grid whose elements are distinct, or repeat with a stride of 0.
static const Contents *overwrite(Interpreter *in, const Contents *before, const TensorMeta *meta,
                                 Elements value, bool in_place) {
    Mapping map;
    mapping_of_layouts(in->ctx, &meta->layout, &value.meta->layout, &map);
    while (map.rank && map.axes[map.rank - 1].from == 0)
        map.rank--;
    return contents_write(&in->reader, before, &map, value.contents, in->site, in_place);
}

// Where elements share addresses, which of them wins is not known.
static const Contents *write_ambiguously(Interpreter *in, const Contents *before,
                                         const TensorMeta *meta, Elements value) {
    in->reader.inexact = true;
    uint64_t hash = hash_triple(SALT_AMBIGUOUS, before ? before->fingerprint : 0, meta->hash);
    return contents_atom(in->arena, hash_pair(hash, elements_hash(in, value)), NULL, in->site);
}

static const Contents *rearrange(Interpreter *in, const TensorMeta *meta, Elements atom) {
    static const Contents unit = {.fingerprint = 1};
    uint64_t key = hash_pair(meta->hash, atom.meta->hash);
    uint32_t index = map_get(&in->model_keys, key);
    if (index == MAP_NONE) {
        const Contents *model = overwrite(in, NULL, meta, (Elements){&unit, atom.meta}, false);
        map_put(in->arena, &in->model_keys, key, index = in->models.count);
        VEC_PUSH(in->arena, in->models, model);
    }
    const Contents *model = in->models.items[index];
    return model ? contents_rearrange(in->arena, model, atom.contents, in->site) : NULL;
}

static const Contents *lay_out(Interpreter *in, const AbsTensor *result, Elements value) {
    const TensorMeta *meta = result->meta;
    if (!value.contents || meta->empty)
        return NULL;
    if (value.meta->hash == meta->hash || (meta->contiguous && value.meta->contiguous))
        return value.contents;
    if (!result->distinct && !meta_repeats(meta))
        return write_ambiguously(in, NULL, meta, value);
    return value.contents->patch ? overwrite(in, NULL, meta, value, false)
                                 : rearrange(in, meta, value);
}

AbsTensor tensor_allocate(Interpreter *in, AbsTensor result, Elements value) {
    // The gaps in a new tensor hold nothing, so they cannot be shared with the source's.
    bool has_gaps =
        value.meta->hash == result.meta->hash && !result.meta->dense && result.meta->injective;
    const Contents *contents = has_gaps && !result.meta->empty
                                   ? overwrite(in, NULL, result.meta, value, false)
                                   : lay_out(in, &result, value);
    result.storage = storage_new(in, contents, result.meta);
    result.storage->provenance = result.strides_known ? 0 : result.strides;
    return result;
}

AbsTensor tensor_of_unknown_sizes(Interpreter *in, uint64_t hash, const CallRecord *record) {
    AbsTensor result = {NULL, meta_of_unknown_sizes(in, SALT_TOKEN), SALT_TOKEN, SALT_TOKEN,
                        .distinct = true};
    return tensor_allocate(in, result, elements_atom(in, hash, result.meta, record));
}

Elements elements_reshaped(Interpreter *in, Elements elements, const TensorMeta *shape) {
    AbsTensor contiguous = tensor_on_meta(elements.meta->row_major);
    return (Elements){lay_out(in, &contiguous, elements), shape->row_major};
}

Elements elements_fitted(Interpreter *in, Elements elements, const TensorMeta *shape) {
    if (elements.meta->shape == shape->shape)
        return elements;
    const TensorMeta *wide = meta_broadcast(in, elements.meta, shape);
    if (wide && wide->shape == shape->shape)
        return (Elements){elements.contents, wide};
    if (wide)
        return elements_atom(
            in, hash_pair(SALT_CONVERT, elements_hash(in, (Elements){elements.contents, wide})),
            shape, NULL);
    in->reader.inexact = true;
    return elements_atom(in, hash_pair(SALT_BROADCAST, elements_hash(in, elements)), shape, NULL);
}

// Names what a derived storage depends on. The parent must be fresh.
static uint64_t source_hash(Interpreter *in, const OpaqueView *d) {
    const Contents *contents = d->parent.storage->now;
    if (d->how == REACH_ADDRESSES)
        return contents ? contents->fingerprint : 0;
    return elements_hash(in, (Elements){contents, d->parent.meta});
}

static Elements opaque_value(Interpreter *in, const OpaqueView *d) {
    if (d->how == REACH_RESHAPE)
        return elements_reshaped(in, (Elements){d->parent.storage->now, d->parent.meta}, d->meta);
    uint64_t hash = hash_triple(SALT_VIEW, d->key, d->source);
    uint32_t fact = map_get(&in->fact_keys, hash);
    if (fact != MAP_NONE && in->facts.items[fact].meta->shape == d->meta->shape)
        return in->facts.items[fact];
    in->reader.inexact = true;
    return elements_atom(in, hash, d->meta, NULL);
}

static void refresh_one(Interpreter *in, AbsStorage *storage) {
    OpaqueView *d = storage->opaque;
    uint64_t source = source_hash(in, d);
    d->version = storage->root->version;
    if (source == d->source)
        return;
    d->source = source;
    Elements value = opaque_value(in, d);
    if (d->maybe) {
        uint64_t both = hash_pair(elements_hash(in, (Elements){storage->now, d->meta}),
                                  elements_hash(in, value));
        value = elements_atom(in, hash_triple(SALT_MAYBE, both, d->parent.strides), d->meta, NULL);
        in->reader.inexact = true;
    }
    AbsTensor result = tensor_on_meta(d->meta);
    storage->now = storage->forward_only = lay_out(in, &result, value);
}

static void refresh(Interpreter *in, AbsStorage *storage) {
    for (AbsStorage *b = storage; b->opaque && b->opaque->version != b->root->version;
         b = b->opaque->parent.storage)
        VEC_PUSH(in->arena, in->stale, b);
    in->budget -= in->stale.count;
    while (in->stale.count)
        refresh_one(in, VEC_POP(in->stale));
}

Elements tensor_elements(Interpreter *in, const AbsTensor *tensor) {
    if (tensor->storage->opaque)
        refresh(in, tensor->storage);
    return (Elements){tensor->storage->now, tensor->meta};
}

AbsTensor opaque_view(Interpreter *in, const AbsTensor *parent, AbsTensor result, ViewReach how,
                      uint64_t key, bool maybe) {
    OpaqueView *d = NEW(in->arena, OpaqueView, 1);
    *d = (OpaqueView){*parent, result.meta, how, maybe, key};
    if (how == REACH_ADDRESSES) {
        d->key = hash_triple(hash_pair(key, parent->strides), parent->meta->hash,
                             parent->storage->provenance);
        d->parent.storage = parent->storage->root;
        tensor_addressed(parent);
    }
    refresh(in, d->parent.storage);
    d->source = source_hash(in, d);
    d->version = parent->storage->root->version;
    result.storage = storage_new(in, lay_out(in, &result, opaque_value(in, d)), NULL);
    result.storage->root = parent->storage->root;
    result.storage->opaque = d;
    result.storage->conj_or_neg = parent->storage->conj_or_neg;
    result.storage->provenance = hash_triple(key, parent->meta->hash, parent->storage->provenance);
    return result;
}

AbsTensor tensor_duplicate(Interpreter *in, const AbsTensor *tensor) {
    AbsTensor copy = *tensor;
    copy.storage =
        storage_new(in, tensor_elements(in, tensor).contents, tensor->storage->allocated);
    copy.storage->extent = tensor->storage->extent;
    copy.storage->provenance = tensor->storage->provenance;
    copy.storage->addressed = tensor->storage->root->addressed;
    return copy;
}

static bool is_symbolic_whole(Interpreter *in, const AbsTensor *tensor) {
    const TensorMeta *meta = tensor->meta, *extent = tensor->storage->extent;
    return extent && meta->dense && extent->dense && !mapping_is_static(meta->read) &&
           dim_same(mapping_footprint(in->ctx, meta->read).high,
                    mapping_footprint(in->ctx, extent->read).high);
}

static const Contents *written(Interpreter *in, const Contents *before, const AbsTensor *tensor,
                               Elements value, bool in_place) {
    if (tensor->distinct) {
        const Contents *after = overwrite(in, before, tensor->meta, value, in_place);
        bool changed = after && after->fingerprint != (before ? before->fingerprint : 0);
        const Contents *whole =
            changed && is_symbolic_whole(in, tensor) ? lay_out(in, tensor, value) : NULL;
        return whole ? contents_replaced(in->arena, after, whole) : after;
    }
    if (elements_hash(in, value) == elements_hash(in, (Elements){before, tensor->meta}))
        return before;
    return write_ambiguously(in, before, tensor->meta, value);
}

// Applies a write, or with no tensor replaces all the contents.
static bool update(Interpreter *in, AbsStorage *storage, const AbsTensor *tensor, Elements value,
                   bool in_place) {
    const Contents *before = storage->now;
    storage->now = tensor ? written(in, before, tensor, value, in_place) : value.contents;
    if (!in->frame.backward || !in_place)
        storage->forward_only = storage->forward_only == before || !tensor
                                    ? storage->now
                                    : written(in, storage->forward_only, tensor, value, in_place);
    return (storage->now ? storage->now->fingerprint : 0) != (before ? before->fingerprint : 0);
}

// What a derived storage's parent holds once the view has been written.
static Elements parent_value(Interpreter *in, const AbsStorage *storage) {
    const OpaqueView *d = storage->opaque;
    Elements view = {storage->now, d->meta};
    if (d->how == REACH_RESHAPE && !d->maybe)
        return elements_reshaped(in, view, d->parent.meta);
    in->reader.inexact = true;
    uint64_t hash = hash_triple(SALT_UNVIEW, d->key, d->source);
    hash = hash_triple(hash, elements_hash(in, view), d->maybe ? d->parent.strides : 0);
    return elements_atom(in, hash, d->parent.meta, NULL);
}

void tensor_write(Interpreter *in, const AbsTensor *tensor, Elements value, bool in_place) {
    if (tensor->meta->empty)
        return;
    AbsStorage *storage = tensor->storage;
    refresh(in, storage);
    if (!update(in, storage, tensor, value, in_place))
        return;
    uint32_t version = ++storage->root->version;
    for (; storage->opaque; storage = storage->opaque->parent.storage) {
        OpaqueView *d = storage->opaque;
        update(in, d->parent.storage, d->how == REACH_ADDRESSES ? NULL : &d->parent,
               parent_value(in, storage), in_place);
        d->source = source_hash(in, d);
        d->version = version;
        in->budget--;
        if (d->maybe || d->how == REACH_RESHAPE)
            continue;
        map_put(in->arena, &in->fact_keys, hash_triple(SALT_VIEW, d->key, d->source),
                in->facts.count);
        VEC_PUSH(in->arena, in->facts, (Elements){storage->now, d->meta});
    }
}

Answer tensor_overlap(Interpreter *in, const AbsTensor *a, const AbsTensor *b) {
    if (a->storage->root != b->storage->root || a->meta->empty || b->meta->empty)
        return ANSWER_NO;
    if (a->storage != b->storage)
        return ANSWER_UNSURE;
    if (bounds_disjoint(&in->reader.bounds, &a->meta->layout, &b->meta->layout))
        return ANSWER_NO;
    return contents_overlap(&in->reader, a->meta->read, b->meta->read);
}

// It compares all the strides of dense tensors, also those of dimensions of size 1.
bool tensor_coincide(Interpreter *in, const AbsTensor *a, const AbsTensor *b) {
    return a->storage == b->storage && a->meta->hash == b->meta->hash &&
           (a->meta == b->meta || !layout_is_dense(in->ctx, &a->meta->layout));
}

void tensor_addressed(const AbsTensor *tensor) {
    if (tensor->storage->root->addressed)
        *tensor->storage->root->addressed = true;
}

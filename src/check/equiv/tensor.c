// A view whose addresses cannot be worked out is opaque: it gets a storage of its own, which is
// refreshed when its parent changes, and written back into the parent.
#include "check/equiv/memory.h"

typedef struct OpaqueView {
    AbsTensor parent;
    const TensorMeta *meta; // of the whole view, in its own storage
    ViewReach how;
    bool maybe;
    uint64_t key;
    uint64_t source;  // a hash of what the parent held when the two last agreed
    uint32_t version; // of the root, then
} OpaqueView;

AbsTensor tensor_on_meta(const TensorMeta *meta) {
    // Symbolic strides that PyTorch chose do not overlap, even where that cannot be proved.
    bool distinct = meta->injective || (!meta_repeats(meta) && !mapping_is_static(meta->read));
    return (AbsTensor){
        NULL, meta, meta->strides, meta->order, .strides_known = true, .distinct = distinct};
}

AbsTensor tensor_without_strides(const TensorMeta *shape, uint64_t origin) {
    return (AbsTensor){NULL, shape->row_major, hash_pair(SALT_DENSE, origin), origin,
                       .distinct = true};
}

AbsTensor tensor_of_type(Memory *mem, const Type *type, uint64_t sizes, uint64_t strides) {
    const TensorMeta *meta = meta_of_type(mem, type);
    if (meta && type_has_real_strides(type))
        return tensor_on_meta(meta);
    meta = meta ? meta : meta_of_unknown_sizes(mem, hash_pair(SALT_SHAPE, sizes));
    return tensor_without_strides(meta, strides);
}

AbsStorage *storage_new(Memory *mem, const Contents *contents, const TensorMeta *allocated) {
    AbsStorage *storage = NEW_RAW(mem->arena, AbsStorage, 1);
    *storage = (AbsStorage){.now = contents,
                            .forward_only = contents,
                            .root = storage,
                            .allocated = allocated,
                            .extent = allocated};
    return storage;
}

static bool is_uniform(const Memory *mem, const Contents *contents) {
    return contents && contents == mem->ones;
}

uint64_t elements_hash(Memory *mem, Elements elements) {
    Fingerprint sum = is_uniform(mem, elements.contents);
    if (!sum && elements.contents && !elements.meta->empty)
        sum = elements.contents->patch
                  ? contents_read_named(&mem->reader, elements.contents, elements.meta->read,
                                        elements.meta->hash)
                  : mod_mul(elements.contents->fingerprint, elements.meta->weight);
    return hash_pair(elements.meta->shape, sum + scale_hash(elements.scale));
}

Elements elements_atom(Memory *mem, uint64_t hash, const TensorMeta *shape,
                       const struct CallRecord *record) {
    hash = hash_pair(hash, shape->shape);
    return (Elements){contents_atom(mem->arena, hash, record, *mem->site), shape->row_major};
}

// Contents that hold `value` on a layout whose elements are distinct, or repeat with a stride of 0.
static const Contents *overwrite(Memory *mem, const Contents *before, const TensorMeta *meta,
                                 Elements value, bool in_place) {
    Mapping map;
    mapping_of_layouts(mem->ctx, &meta->layout, &value.meta->layout, &map);
    while (map.rank && map.axes[map.rank - 1].from == 0)
        map.rank--;
    return contents_write(&mem->reader, before, &map, value.contents, *mem->site, in_place);
}

// Where elements share addresses, which of them wins is not known.
static const Contents *write_ambiguously(Memory *mem, const Contents *before,
                                         const TensorMeta *meta, Elements value) {
    mem->reader.inexact = true;
    uint64_t hash = hash_triple(SALT_AMBIGUOUS, fingerprint_or_0(before), meta->hash);
    return contents_atom(mem->arena, hash_pair(hash, elements_hash(mem, value)), NULL, *mem->site);
}

static const Contents *rearrange(Memory *mem, const TensorMeta *meta, Elements atom) {
    static const Contents unit = {.fingerprint = 1};
    uint64_t key = hash_pair(meta->hash, atom.meta->hash);
    const Contents *model = memo_get(&mem->rearranged, key);
    if (!model)
        model = memo_put(mem->arena, &mem->rearranged, key,
                         overwrite(mem, NULL, meta, (Elements){&unit, atom.meta}, false));
    return model ? contents_rearrange(mem->arena, model, atom.contents, *mem->site) : NULL;
}

static const Contents *lay_out(Memory *mem, const AbsTensor *result, Elements value) {
    const TensorMeta *meta = result->meta;
    if (!value.contents || meta->empty)
        return NULL;
    if (value.meta->hash == meta->hash || is_uniform(mem, value.contents) ||
        (meta->contiguous && value.meta->contiguous))
        return value.contents;
    if (!result->distinct && !meta_repeats(meta))
        return write_ambiguously(mem, NULL, meta, value);
    return value.contents->patch ? overwrite(mem, NULL, meta, value, false)
                                 : rearrange(mem, meta, value);
}

AbsTensor tensor_allocate(Memory *mem, AbsTensor result, Elements value) {
    // The gaps in a new tensor hold nothing, so they cannot be shared with the source's.
    bool has_gaps = value.meta->hash == result.meta->hash && !is_uniform(mem, value.contents) &&
                    !result.meta->dense && result.meta->injective;
    const Contents *contents = has_gaps && !result.meta->empty
                                   ? overwrite(mem, NULL, result.meta, value, false)
                                   : lay_out(mem, &result, value);
    result.storage = storage_new(mem, contents, result.meta);
    result.storage->scale = value.scale;
    result.storage->provenance = result.strides_known ? 0 : result.strides;
    return result;
}

AbsTensor tensor_token(Memory *mem, uint64_t hash, const struct CallRecord *record) {
    AbsTensor result = tensor_without_strides(meta_of_unknown_sizes(mem, SALT_TOKEN), SALT_TOKEN);
    return tensor_allocate(mem, result, elements_atom(mem, hash, result.meta, record));
}

Elements elements_reshaped(Memory *mem, Elements elements, const TensorMeta *shape) {
    AbsTensor contiguous = tensor_on_meta(elements.meta->row_major);
    return (Elements){lay_out(mem, &contiguous, elements), shape->row_major, elements.scale};
}

static Elements atom_for(Memory *mem, Salt salt, Elements source, const TensorMeta *shape) {
    Elements atom = elements_atom(mem, hash_pair(salt, elements_hash(mem, source)), shape, NULL);
    ((Contents *)atom.contents)->stands_for =
        mem->ones ? NEW_COPY(mem->arena, Elements, &source, 1) : NULL;
    return atom;
}

Elements elements_fitted(Memory *mem, Elements elements, const TensorMeta *shape) {
    if (elements.meta->shape == shape->shape)
        return elements;
    const TensorMeta *wide = meta_broadcast(mem, elements.meta, shape);
    Elements broadcast = {elements.contents, wide, elements.scale};
    if (wide)
        return wide->shape == shape->shape ? broadcast
                                           : atom_for(mem, SALT_CONVERT, broadcast, shape);
    mem->reader.inexact = true;
    return elements_atom(mem, hash_pair(SALT_BROADCAST, elements_hash(mem, elements)), shape, NULL);
}

// A hash of what the view depends on. Its parent must be up to date.
static uint64_t source_hash(Memory *mem, const OpaqueView *d) {
    const Contents *contents = d->parent.storage->now;
    if (d->how == REACH_ADDRESSES)
        return fingerprint_or_0(contents);
    return elements_hash(mem, (Elements){contents, d->parent.meta});
}

static Elements opaque_value(Memory *mem, const OpaqueView *d) {
    if (d->how == REACH_RESHAPE)
        return elements_reshaped(mem, (Elements){d->parent.storage->now, d->parent.meta}, d->meta);
    uint64_t hash = hash_triple(SALT_VIEW, d->key, d->source);

    mem->reader.inexact = true;
    return elements_atom(mem, hash, d->meta, NULL);
}

static void refresh_one(Memory *mem, AbsStorage *storage) {
    OpaqueView *d = storage->opaque;
    uint64_t source = source_hash(mem, d);
    d->version = storage->root->version;
    if (source == d->source)
        return;
    d->source = source;
    Elements value = opaque_value(mem, d);
    if (d->maybe) {
        uint64_t both = hash_pair(elements_hash(mem, (Elements){storage->now, d->meta}),
                                  elements_hash(mem, value));
        value = elements_atom(mem, hash_triple(SALT_MAYBE, both, d->parent.strides), d->meta, NULL);
        mem->reader.inexact = true;
    }
    AbsTensor result = tensor_on_meta(d->meta);
    storage->now = storage->forward_only = lay_out(mem, &result, value);
}

static void refresh(Memory *mem, AbsStorage *storage) {
    for (AbsStorage *b = storage; b->opaque && b->opaque->version != b->root->version;
         b = b->opaque->parent.storage)
        VEC_PUSH(mem->arena, mem->stale, b);
    mem->budget -= mem->stale.count;
    while (mem->stale.count)
        refresh_one(mem, VEC_POP(mem->stale));
}

Elements tensor_elements(Memory *mem, const AbsTensor *tensor) {
    if (tensor->storage->opaque)
        refresh(mem, tensor->storage);
    return (Elements){tensor->storage->now, tensor->meta, tensor->storage->scale};
}

uint64_t tensor_hash(Memory *mem, const AbsTensor *tensor) {
    return elements_hash(mem, tensor_elements(mem, tensor));
}

uint64_t tensor_storage_hash(const AbsTensor *tensor) {
    const AbsStorage *storage = tensor->storage;
    return hash_triple(tensor->meta->hash, storage->provenance,
                       fingerprint_or_0(storage->root->now) + scale_hash(storage->scale));
}

// Replaces scaled or uniform contents by an atom, which can be written in part or read as bytes.
static void drop_scale(Memory *mem, AbsStorage *storage) {
    bool uniform = is_uniform(mem, storage->now);
    if (!storage->scale && !uniform)
        return;
    mem->lost_a_scale |= !uniform;
    uint64_t hash = hash_pair(fingerprint_or_0(storage->now), scale_hash(storage->scale));
    storage->now = storage->forward_only = contents_atom(mem->arena, hash, NULL, *mem->site);
    storage->scale = NULL;
}

void tensor_fix_scale(Memory *mem, const AbsTensor *tensor) {
    drop_scale(mem, tensor->storage->root);
    tensor->storage->root->unscalable = true;
}

AbsTensor opaque_view(Memory *mem, const AbsTensor *parent, AbsTensor result, ViewReach how,
                      uint64_t key, bool maybe) {
    if (!result.distinct && !meta_repeats(result.meta))
        result = tensor_without_strides(result.meta, key);
    tensor_fix_scale(mem, parent);
    OpaqueView *d = NEW(mem->arena, OpaqueView, 1);
    *d = (OpaqueView){*parent, result.meta, how, maybe, key};
    if (how == REACH_ADDRESSES) {
        d->key = hash_triple(hash_pair(key, parent->strides), parent->meta->hash,
                             parent->storage->provenance);
        d->parent.storage = parent->storage->root;
        tensor_addressed(parent);
    }
    refresh(mem, d->parent.storage);
    d->source = source_hash(mem, d);
    d->version = parent->storage->root->version;
    result.storage = storage_new(mem, lay_out(mem, &result, opaque_value(mem, d)), NULL);
    result.storage->root = parent->storage->root;
    result.storage->opaque = d;
    result.storage->conj_or_neg = parent->storage->conj_or_neg;
    result.storage->provenance = hash_triple(key, parent->meta->hash, parent->storage->provenance);
    return result;
}

AbsTensor tensor_duplicate(Memory *mem, const AbsTensor *tensor) {
    AbsTensor copy = *tensor;
    copy.storage =
        storage_new(mem, tensor_elements(mem, tensor).contents, tensor->storage->allocated);
    copy.storage->scale = tensor->storage->scale;
    copy.storage->extent = tensor->storage->extent;
    copy.storage->provenance = tensor->storage->provenance;
    copy.storage->addressed = tensor->storage->root->addressed;
    return copy;
}

static const Contents *written(Memory *mem, const Contents *before, const AbsTensor *tensor,
                               Elements value, bool in_place) {
    if (tensor->distinct) {
        const Contents *after = overwrite(mem, before, tensor->meta, value, in_place);
        bool changed = after && after->fingerprint != fingerprint_or_0(before);
        bool replaces_all = changed && !mapping_is_static(tensor->meta->read) &&
                            meta_fills(mem, tensor->meta, tensor->storage->extent);
        const Contents *whole = replaces_all ? lay_out(mem, tensor, value) : NULL;
        return whole ? contents_replaced(mem->arena, after, whole) : after;
    }
    if (elements_hash(mem, value) == elements_hash(mem, (Elements){before, tensor->meta}))
        return before;
    return write_ambiguously(mem, before, tensor->meta, value);
}

// Applies a write, or with no tensor replaces all the contents.
static bool update(Memory *mem, AbsStorage *storage, const AbsTensor *tensor, Elements value,
                   bool in_place) {
    const Contents *before = storage->now;
    storage->now = tensor ? written(mem, before, tensor, value, in_place) : value.contents;
    if (!mem->in_backward || !in_place)
        storage->forward_only = storage->forward_only == before || !tensor
                                    ? storage->now
                                    : written(mem, storage->forward_only, tensor, value, in_place);
    return fingerprint_or_0(storage->now) != fingerprint_or_0(before);
}

// What an opaque view's parent holds once the view has been written.
static Elements parent_value(Memory *mem, const AbsStorage *storage) {
    const OpaqueView *d = storage->opaque;
    Elements view = {storage->now, d->meta};
    if (d->how == REACH_RESHAPE && !d->maybe)
        return elements_reshaped(mem, view, d->parent.meta);
    mem->reader.inexact = true;
    uint64_t hash = hash_triple(SALT_UNVIEW, d->key, d->source);
    hash = hash_triple(hash, elements_hash(mem, view), d->maybe ? d->parent.strides : 0);
    return elements_atom(mem, hash, d->parent.meta, NULL);
}

// A scale belongs to a whole storage, so only a write of all of it can keep one. False, after
// taking the scales out of both sides, for any other.
static bool write_scaled(Memory *mem, const AbsTensor *tensor, Elements *value, bool in_place) {
    AbsStorage *storage = tensor->storage;
    bool scaled = value->scale || is_uniform(mem, value->contents);
    if (!scaled && !storage->scale && !is_uniform(mem, storage->now))
        return false;
    if (storage->root->unscalable || storage->now != storage->forward_only ||
        (mem->in_backward && in_place) || !meta_fills(mem, tensor->meta, storage->extent)) {
        drop_scale(mem, storage);
        *value = scaled ? atom_for(mem, SALT_SCALE, *value, value->meta) : *value;
        return false;
    }
    storage->now = storage->forward_only =
        is_uniform(mem, value->contents) ? value->contents
                                         : written(mem, storage->now, tensor, *value, in_place);
    storage->scale = value->scale;
    storage->version++;
    return true;
}

void tensor_write(Memory *mem, const AbsTensor *tensor, Elements value, bool in_place) {
    if (tensor->meta->empty)
        return;
    AbsStorage *storage = tensor->storage;
    refresh(mem, storage);
    if (mem->ones && write_scaled(mem, tensor, &value, in_place))
        return;
    if (!update(mem, storage, tensor, value, in_place))
        return;
    uint32_t version = ++storage->root->version;
    for (; storage->opaque; storage = storage->opaque->parent.storage) {
        OpaqueView *d = storage->opaque;
        update(mem, d->parent.storage, d->how == REACH_ADDRESSES ? NULL : &d->parent,
               parent_value(mem, storage), in_place);
        d->source = source_hash(mem, d);
        d->version = version;
        mem->budget--;
    }
}

Answer tensor_overlap(Memory *mem, const AbsTensor *a, const AbsTensor *b) {
    if (a->storage->root != b->storage->root || a->meta->empty || b->meta->empty)
        return ANSWER_NO;
    if (a->storage != b->storage)
        return ANSWER_UNSURE;
    if (bounds_disjoint(&mem->reader.bounds, &a->meta->layout, &b->meta->layout))
        return ANSWER_NO;
    return contents_overlap(&mem->reader, a->meta->read, b->meta->read);
}

// It compares all the strides of dense tensors, also those of dimensions of size 1.
bool tensor_coincide(Memory *mem, const AbsTensor *a, const AbsTensor *b) {
    return a->storage == b->storage && a->meta->hash == b->meta->hash &&
           (a->meta == b->meta || !layout_is_dense(mem->ctx, &a->meta->layout));
}

void tensor_addressed(const AbsTensor *tensor) {
    if (tensor->storage->root->addressed)
        *tensor->storage->root->addressed = true;
}

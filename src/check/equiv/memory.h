// Tensors and their storages. Views and writes are real here, but of an op's result only a hash is
// known. A field that is a hash is equal for two things exactly when those are provably the same.
#pragma once

#include "check/equiv/contents.h"

enum { META_RANK = 14 }; // a tensor of more dimensions is taken as one of unknown sizes

// A layout with its dtype and device. Interned.
typedef struct TensorMeta {
    Layout layout; // a one-byte stand-in when `sizes_unknown`
    const Dtype *dtype;
    Str device, special;
    bool sizes_unknown;
    bool empty;                         // it has no elements
    bool injective;                     // no two elements share an address, provably
    bool contiguous;                    // from address 0
    bool dense;                         // contiguous once permuted, from address 0
    uint64_t exact;                     // a hash of all of it
    uint64_t hash;                      // the same without the strides of dimensions of size 1
    uint64_t shape;                     // a hash of the sizes, dtype and device
    uint64_t strides;                   // of the strides, without those of dimensions of size 1
    uint64_t order;                     // of their order, which decides those of an op's result
    const Mapping *read;                // from its addresses to row-major positions
    Fingerprint weight;                 // contents_weight of `read`
    const struct TensorMeta *row_major; // the contiguous one of the same shape
} TensorMeta;

// A tensor's elements at one moment.
typedef struct Elements {
    const Contents *contents;
    const TensorMeta *meta;
    const double *scale; // what the contents are multiplied by, or NULL: see algebra.c
} Elements;

static inline double elements_scale(Elements elements) {
    return elements.scale ? *elements.scale : 1;
}

static inline uint64_t scale_hash(const double *scale) {
    uint64_t bits = 0;
    return scale ? scramble(*(uint64_t *)memcpy(&bits, scale, sizeof bits) + SALT_SCALE) : 0;
}

typedef struct AbsStorage {
    const Contents *now;
    const Contents *forward_only;     // without the writes of a joint graph's backward
    const double *scale;              // of both
    struct AbsStorage *root;          // itself, unless `opaque`
    struct OpaqueView *opaque;        // set if it stands for a view whose addresses are unknown
    const TensorMeta *allocated;      // what it was made to hold; NULL if its size is unknown
    const TensorMeta *extent;         // the same, or the one input that lies in it
    uint64_t provenance;              // 0 if its addresses are known; else a hash of how it arose
    uint32_t version;                 // of a root: counts its writes
    uint32_t mark;                    // scratch for one loop; 0 outside it
    const struct CallRecord *pending; // the collective that is still writing it, or NULL
    bool *addressed;                  // of a subgraph's input: set by as_strided and the like
    bool conj_or_neg;                 // it may be read through a conjugate or negative bit
    bool constant;                    // an attr lies in it
    bool unscalable;                  // it is seen through an opaque view, or as another dtype
} AbsStorage;

typedef struct AbsTensor {
    AbsStorage *storage; // NULL until it is allocated
    const TensorMeta *meta;
    uint64_t strides, order; // those of `meta` if `strides_known`; else hashes of how they arose
    bool strides_known;      // if not, `meta` has stand-ins
    bool distinct;           // no two elements share an address
} AbsTensor;

// A symbol that the original's annotations allow only one value.
typedef struct FixedSymbol {
    const Symbol *symbol;
    Dim value;
} FixedSymbol;

typedef struct Memory {
    Context *ctx;
    Arena *arena;
    const NodeRef *site; // the node that is running
    ContentsReader reader;
    int64_t budget;   // the work left for opaque views, subgraphs and pairs of operands
    bool in_backward; // writes belong to the backward of a joint graph
    VEC(FixedSymbol) fixed;
    Memo metas;                      // by `exact`
    VEC(const TensorMeta *) of_type; // by type; NULL until it is asked for
    Memo rearranged;                 // by pair of metas: see contents_rearrange
    VEC(AbsStorage *) stale;
    const Contents *ones; // NULL without algebra
    Memo scales;
    bool one_float;    // floats of 16 to 64 bits are one dtype, but for `dtype` and `exact`
    bool lost_a_scale; // so two values may be equal though their hashes are not
} Memory;

// meta.c
// NULL if the layout is unknown or absurd. `like` gives the device and `special`.
const TensorMeta *meta_of_layout(Memory *mem, const Layout *layout, const Dtype *dtype,
                                 const TensorMeta *like);
// At offset 0, and row-major if the type has no strides. NULL unless it is a tensor of known sizes.
const TensorMeta *meta_of_type(Memory *mem, const Type *type);
const TensorMeta *meta_at_offset(Memory *mem, const TensorMeta *meta, Dim offset); // or NULL
const TensorMeta *meta_of_unknown_sizes(Memory *mem, uint64_t shape);
// NULL if it does not broadcast to those sizes.
const TensorMeta *meta_broadcast(Memory *mem, const TensorMeta *meta, const TensorMeta *sizes);
bool meta_repeats(const TensorMeta *meta); // it has a stride of 0
// Whether both are dense and cover the same addresses.
bool meta_fills(Memory *mem, const TensorMeta *meta, const TensorMeta *whole);
bool type_has_real_strides(const Type *type);
Dim with_fixed_symbols(Memory *mem, Dim size);

// tensor.c. The first three make a tensor that has no storage yet.
AbsTensor tensor_on_meta(const TensorMeta *meta);
// Of that shape, with strides of which only the hash `origin` of their order is known.
AbsTensor tensor_without_strides(const TensorMeta *shape, uint64_t origin);
// The two hashes stand for the sizes and the strides, if the type lacks them.
AbsTensor tensor_of_type(Memory *mem, const Type *type, uint64_t sizes, uint64_t strides);
AbsStorage *storage_new(Memory *mem, const Contents *contents, const TensorMeta *allocated);
// Gives it a new storage that holds `value`, which has its shape.
AbsTensor tensor_allocate(Memory *mem, AbsTensor result, Elements value);
// A new tensor of unknown sizes, such as a token or a generator's state.
AbsTensor tensor_token(Memory *mem, uint64_t hash, const struct CallRecord *record);
// A copy of its whole storage, as clone_preserve_strides makes.
AbsTensor tensor_duplicate(Memory *mem, const AbsTensor *tensor);
Elements tensor_elements(Memory *mem, const AbsTensor *tensor);
uint64_t tensor_hash(Memory *mem, const AbsTensor *tensor); // of its elements
// A hash of where it lies in its storage and of all that the storage holds.
uint64_t tensor_storage_hash(const AbsTensor *tensor);
void tensor_write(Memory *mem, const AbsTensor *tensor, Elements value, bool in_place);
Answer tensor_overlap(Memory *mem, const AbsTensor *a, const AbsTensor *b);
// Whether PyTorch takes them for the same elements, so that an op may read one and write the other.
bool tensor_coincide(Memory *mem, const AbsTensor *a, const AbsTensor *b);
void tensor_fix_scale(Memory *mem,
                      const AbsTensor *tensor); // makes it part of the contents for good
void tensor_addressed(const AbsTensor *tensor); // notes that an op reaches its storage by address
uint64_t elements_hash(Memory *mem, Elements elements);
// Elements of that shape of which only the hash is known.
Elements elements_atom(Memory *mem, uint64_t hash, const TensorMeta *shape,
                       const struct CallRecord *record);
Elements elements_reshaped(Memory *mem, Elements elements, const TensorMeta *shape);
// Broadcast and converted, as copy_ does it.
Elements elements_fitted(Memory *mem, Elements elements, const TensorMeta *shape);

typedef enum ViewReach {
    REACH_RESHAPE,   // the parent's elements in row-major order
    REACH_ELEMENTS,  // some of the parent's elements
    REACH_ADDRESSES, // anything in the parent's storage
} ViewReach;

// Makes `result` a view whose addresses are unknown. `maybe`: it could also be a copy.
AbsTensor opaque_view(Memory *mem, const AbsTensor *parent, AbsTensor result, ViewReach how,
                      uint64_t key, bool maybe);

// What a storage holds, and the fingerprint of a read from it.
//
// Contents never change: a write makes new ones, which refer to the old. At the bottom lie atoms,
// the inputs and the results of ops, of which only a hash is known. A read that puts byte `a` of
// atom `c` at position `p` has the fingerprint sum(c * A^a * P^p), for fixed residues A and P. That
// depends only on which bytes end up where, not on the views, copies and writes that took them
// there, and over a strided region it is a product of geometric series, whatever its size. Symbolic
// sizes enter the exponents as arbitrary numbers.
#pragma once

#include "check/equiv/fingerprint.h"
#include "check/equiv/mapping.h"

typedef struct NodeRef {
    const Graph *graph; // may be NULL
    NodeId node;
} NodeRef;

// A NULL Contents is uninitialized memory.
typedef struct Contents {
    Fingerprint fingerprint;         // an atom's coefficient; equal only for equal contents
    const struct Patch *patch;       // NULL for an atom
    const struct CallRecord *record; // the call that made an atom; else NULL
    NodeRef site;                    // the node that made or wrote it
    const struct Patch *noop_write; // a later write that changed nothing, for explanations; or NULL
    const struct Elements *stands_for; // of an atom that is another value, scaled or converted
} Contents;

static inline Fingerprint fingerprint_or_0(const Contents *contents) {
    return contents ? contents->fingerprint : 0;
}

// A write.
typedef struct Patch {
    const Contents *before;
    const Mapping *map; // from the bytes that were written, to `source`
    const Contents *source;
    uint64_t rearranges; // a hash of `map`, if this is all there is and `source` is an atom; else 0
    bool in_place;       // it overwrote a tensor, and did not fill a new one
    // Set if the write replaced everything: what a new storage would hold after it. Reads go on
    // from there, which spares proving that they lie within a symbolic extent.
    const Contents *whole;
    // The same write before it was traced through earlier copies, for explanations.
    const Mapping *given_map;
    const Contents *given_source;
    // A skip list: `hull` bounds this patch and those before it, back to `jump`.
    uint32_t depth;
    const Contents *jump;
    Footprint footprint, hull;
} Patch;

// The reader of contents. A quick one gives each read a few steps, and a thorough one shares a
// large budget among them. A read that runs out, or meets a symbolic overlap that it cannot work
// out, takes the contents for an atom of their own: equal fingerprints still mean equal bytes, but
// different ones no longer prove a difference.
typedef struct ContentsReader {
    Context *ctx;
    Arena *arena;
    bool thorough;
    bool explains;  // every write leaves a patch
    int64_t budget; // steps left in all
    int64_t fuel;   // steps left for this read
    bool ran_out;   // a thorough reader might have done better
    bool inexact;   // some read was not worked out
    Map known;      // hashes of series and of reads, to their index in `fingerprints`
    VEC(Fingerprint) fingerprints;
    VEC(const Contents *) chain;
    VEC(Mapping) pieces;
    Bounds bounds;
} ContentsReader;

const Contents *contents_atom(Arena *arena, uint64_t hash, const struct CallRecord *record,
                              NodeRef site);
// The fingerprint of reading an atom whose coefficient is 1.
Fingerprint contents_weight(ContentsReader *reader, const Mapping *read);
Fingerprint contents_read(ContentsReader *reader, const Contents *contents, const Mapping *given);
// The same for a read that `name` names. Quick if the contents are only a rearranged atom, as a
// model's are: each of its layers reads other atoms in the same ways.
Fingerprint contents_read_named(ContentsReader *reader, const Contents *contents,
                                const Mapping *read, uint64_t key);
// What `model`, a rearranged atom whose coefficient is 1, would be with `atom` in that one's place.
const Contents *contents_rearrange(Arena *arena, const Contents *model, const Contents *atom,
                                   NodeRef site);
// `map` goes from the bytes to write, which must be distinct, to `source`. The result has the
// fingerprint of `before` if that already holds them.
const Contents *contents_write(ContentsReader *reader, const Contents *before, const Mapping *map,
                               const Contents *source, NodeRef site, bool in_place);

// `after`, whose latest write left the storage holding just `whole`.
const Contents *contents_replaced(Arena *arena, const Contents *after, const Contents *whole);

typedef enum Containment {
    READ_MISSES,
    READ_WITHIN,  // the read lies in the write
    READ_CROSSES, // in part, or it cannot be told
} Containment;

// For READ_WITHIN, *onward is the read in terms of the write's source.
Containment contents_meet(const Bounds *bounds, const Mapping *read, const Mapping *write,
                          Mapping *onward);

typedef enum Answer { ANSWER_NO, ANSWER_YES, ANSWER_UNSURE } Answer;

// Whether two mappings have a `from` address in common.
Answer contents_overlap(ContentsReader *reader, const Mapping *a, const Mapping *b);

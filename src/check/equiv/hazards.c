// Operands of one call that overlap, of which one is written. What an op makes of those is part of
// its hash.
#include "check/equiv/call.h"

#include <stdlib.h>

// An elementwise op may write the very tensor that it reads.
static bool may_share(Interpreter *in, const Operand *written, const Operand *other) {
    const Op *op = in->call->op;
    bool elementwise = op_has(op, OP_POINTWISE) ||
                       (text_starts(op->brief, "_foreach_") && written->index == other->index &&
                        written->in_list == other->in_list);
    return elementwise && !op_has(op, OP_CUSTOM) && !other->written &&
           tensor_coincide(in->mem, &written->val.tensor, &other->val.tensor);
}

const char *operand_words(Interpreter *in, const Operand *operand) {
    Str node = in->site.graph->nodes[operand->node].name;
    return operand->parameter ? arena_printf(in->arena, "%s (its %s)", node, operand->parameter)
                              : node;
}

static void note_overlap(Interpreter *in, CallRecord *record, const Operand *written,
                         const Operand *other) {
    const AbsTensor *a = &written->val.tensor, *b = &other->val.tensor;
    Answer overlap = !written->written || may_share(in, written, other)
                         ? ANSWER_NO
                         : tensor_overlap(in->mem, a, b);
    if (overlap == ANSWER_NO)
        return;
    uint64_t place = hash_triple(dim_sub(in->ctx, a->meta->read->from, b->meta->read->from),
                                 a->strides, b->strides);
    record->overlaps += hash_triple(written->label, other->label, place);
    if (record->hazard && (record->hazard_certain || overlap != ANSWER_YES))
        return;
    record->hazard_certain = overlap == ANSWER_YES;
    record->hazard =
        arena_printf(in->arena, "writes %s while it %s %s, which %s it", operand_words(in, written),
                     other->written ? "writes" : "reads", operand_words(in, other),
                     record->hazard_certain ? "overlaps" : "may overlap");
}

// The addresses that an operand may touch: all of them, or their remainders by a common period.
typedef struct Extent {
    const Operand *operand;
    Dim low, high;
    int64_t start;         // `low` at the hints
    uint32_t next_written; // the index of the next extent that is written
} Extent;

static int compare_extents(const void *a, const void *b) {
    const Extent *x = a, *y = b;
    if (x->start != y->start)
        return x->start < y->start ? -1 : 1;
    return (x->operand > y->operand) - (x->operand < y->operand);
}

// Rows lie apart by address, and columns by remainder. Takes the measure by which fewer meet.
static void measure(Interpreter *in, Extent *extents, uint32_t count) {
    Footprint *prints = NEW_RAW(in->arena, Footprint, count), all = {0};
    double lengths = 0, widths = 0;
    for (uint32_t i = 0; i < count; i++) {
        prints[i] = mapping_footprint(in->ctx, extents[i].operand->val.tensor.meta->read);
        all = i ? footprint_union(in->ctx, &all, &prints[i]) : prints[i];
        lengths += (double)dim_hint(in->ctx, dim_sub(in->ctx, prints[i].high, prints[i].low));
        widths += (double)(prints[i].last - prints[i].first);
    }
    double length = (double)dim_hint(in->ctx, dim_sub(in->ctx, all.high, all.low));
    bool periodic = all.period && widths * length < lengths * (double)(all.last - all.first);
    for (uint32_t i = 0; i < count; i++) {
        extents[i].low = periodic ? prints[i].first : prints[i].low;
        extents[i].high = periodic ? prints[i].last : prints[i].high;
        extents[i].start = dim_hint(in->ctx, extents[i].low);
    }
}

// Compares the operands in one storage, each with those that begin before it ends.
static void sweep(Interpreter *in, CallRecord *record, Extent *extents, uint32_t count) {
    measure(in, extents, count);
    qsort(extents, count, sizeof *extents, compare_extents);
    bool ascending = true;
    extents[count - 1].next_written = count;
    for (uint32_t i = count - 1; i-- > 0;) {
        const Extent *next = &extents[i + 1];
        extents[i].next_written = next->operand->written ? i + 1 : next->next_written;
        ascending &= dim_le(in->ctx, extents[i].low, next->low) &&
                     extents[i].operand->val.tensor.storage == next->operand->val.tensor.storage;
    }
    for (uint32_t i = 0; i < count; i++)
        for (uint32_t j = i; --in->mem->budget > 0;) {
            j = extents[i].operand->written ? j + 1 : extents[j].next_written;
            if (j == count || (ascending && dim_le(in->ctx, extents[i].high, extents[j].low)))
                break;
            note_overlap(in, record, extents[i].operand, extents[j].operand);
            note_overlap(in, record, extents[j].operand, extents[i].operand);
        }
}

void call_note_overlaps(Interpreter *in, CallRecord *record) {
    const Operand *operands = in->call->operands.items;
    uint32_t count = in->call->operands.count;
    uint32_t *next = NEW(in->arena, uint32_t, count); // in the same storage, plus 1
    for (uint32_t i = 0; i < count; i++)
        if (operands[i].val.kind == ABS_TENSOR) {
            next[i] = operands[i].val.tensor.storage->root->mark;
            operands[i].val.tensor.storage->root->mark = i + 1;
        }
    for (uint32_t i = 0; i < count; i++) {
        if (operands[i].val.kind != ABS_TENSOR)
            continue;
        uint32_t *mark = &operands[i].val.tensor.storage->root->mark, last = *mark;
        *mark = 0;
        if (!last || !next[last - 1])
            continue;
        VEC(Extent) extents = {0};
        for (; last; last = next[last - 1])
            VEC_PUSH(in->arena, extents, (Extent){&operands[last - 1]});
        sweep(in, record, extents.items, extents.count);
    }
}

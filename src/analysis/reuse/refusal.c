// Puts refusals into words.
#include "analysis/reuse/buffers.h"
#include "ir/module.h"

// Each takes the name of the other node, and then may take the subject's.
static const char *const reasons[] = {
    [REFUSE_UNKNOWN] = "the layout of %s is not known well enough",
    [REFUSE_OPAQUE] = "%s meets an op that may alias or reshape it",
    [REFUSE_SELF_OVERLAP] = "elements of %s may share memory",
    [REFUSE_LAYOUT] = "it has another dtype, device or layout than %s",
    [REFUSE_STRIDES] = "%s depends on the copy's strides",
    [REFUSE_ADDRESS] = "%s depends on the copy's storage offset",
    [REFUSE_ALIGNMENT] = "%s depends on the copy's alignment",
    [REFUSE_RETURNED_INPUT] = "it is returned, and must not alias %s, which the caller owns",
    [REFUSE_RETURNED_TWICE] = "it is returned, and must not alias the output %s",
    [REFUSE_RETURNED_PART] = "it is returned, and would keep all of %s alive",
    [REFUSE_LATER_WRITE] = "%s overwrites %s while the copy is still needed",
    [REFUSE_READER] = "%s reads %s later",
    [REFUSE_OWN_OPERAND] = "the same call also uses %s, which overlaps what it writes in %s",
    [REFUSE_CALLER] = "%s belongs to the caller, and no copy_ overwrites it afterwards",
    [REFUSE_DONATED] = "a second backward would need the saved %s; see --overwrite-saved",
    [REFUSE_OUTPUT] = "%s is returned with its old contents",
    [REFUSE_BUSY] = "too many later nodes use the storage of %s to check them all",
};

void refusal_remark(const Graph *g, NodeId id, int64_t bytes, const Refusal *refusal) {
    const char *other = g->nodes[refusal->other].name;
    if (refusal->other == g->count - 1)
        other = "the caller";
    remark(g, id, VERDICT_COPY_KEPT, bytes, refusal->other,
           arena_printf(g->ctx->arena, reasons[refusal->kind], other,
                        g->nodes[refusal->subject].name));
}

#include "check/equiv/outcome.h"

#define ESCAPED UINT32_MAX // the number of what is neither an input nor a plain output

static const char *subject(Interpreter *in, const Observable *o) {
    if (o->is_input)
        return arena_printf(in->arena, "input %s", ref_node(o->site)->name);
    if (o->number == ESCAPED)
        return "a tensor that the caller is left with";
    if (o->node == NO_NODE)
        return arena_printf(in->arena, "output %u", o->number);
    return arena_printf(in->arena, "output %u (%s)", o->number, o->site.graph->nodes[o->node].name);
}

static bool is_tensor(const Observable *o) {
    return o->val.kind == ABS_TENSOR;
}

// Marks the storages that nobody looks at afterwards: those of which every input is donated, or is
// overwritten by the caller.
static void mark_unobserved(const Observables *want, bool halves, uint32_t mark) {
    unsigned flags = NODE_DONATED | (halves ? NODE_OVERWRITTEN : 0);
    for (int unobserved = 1; unobserved >= 0; unobserved--)
        for (const Observable *o = want->items; o < want->items + want->original->n_inputs; o++)
            if (is_tensor(o) && ((ref_node(o->site)->flags & flags) != 0) == unobserved)
                o->val.tensor.storage->root->mark = unobserved ? mark : 0;
}

static bool is_unobserved(const Observable *o) {
    // Of the outputs, only the forward's, which have been compared when it ended.
    return is_tensor(o) && o->val.tensor.storage->root->mark && (o->is_input || o->has_halfway);
}

static Status compare_halfway(Interpreter *in, const Observable *want, const Observable *got) {
    if (!got->has_halfway || !want->has_halfway || want->halfway.hash == got->halfway.hash)
        return STATUS_OK;
    return explain_values(in, want->halfway, got->halfway, got->site,
                          arena_printf(in->arena, "when the forward ends, %s", subject(in, got)));
}

static Status compare_final(Interpreter *in, const Observable *want, const Observable *got) {
    ValueRead wanted = value_read(in, &want->val), seen = value_read(in, &got->val);
    if (wanted.hash == seen.hash)
        return STATUS_OK;
    return explain_values(in, wanted, seen, got->site, subject(in, got));
}

static Status compare_values(Interpreter *in, const Observables *want, const Observables *got,
                             bool halves) {
    bool *skip = NEW(in->arena, bool, want->count);
    mark_unobserved(want, halves, 1);
    for (uint32_t i = 0; i < want->count; i++)
        skip[i] = is_unobserved(&want->items[i]);
    mark_unobserved(want, halves, 0);
    Status status = STATUS_OK;
    // Outputs first: they are what a user would notice.
    for (uint32_t k = 0; k < want->count && status == STATUS_OK; k++) {
        uint32_t i = (k + want->original->n_inputs) % want->count;
        status = compare_halfway(in, &want->items[i], &got->items[i]);
        if (status == STATUS_OK && !skip[i])
            status = compare_final(in, &want->items[i], &got->items[i]);
    }
    return status;
}

static const char *stride_words(Interpreter *in, const AbsTensor *tensor) {
    Buf text = {.arena = in->arena};
    const Layout *layout = &tensor->meta->layout;
    for (uint32_t d = 0; d < layout->rank; d++) {
        buf_puts(&text, d ? ", " : "");
        dim_print(&text, in->ctx, layout->strides[d]);
    }
    return buf_text(&text);
}

static bool has_no_strides(const TensorMeta *meta) {
    bool single = !meta->sizes_unknown;
    for (uint32_t d = 0; d < meta->layout.rank; d++)
        single &= meta->layout.sizes[d] == 1;
    return single || meta->empty;
}

static Status compare_strides(Interpreter *in, const Observable *want, const Observable *got) {
    if (!is_tensor(want) || !is_tensor(got))
        return STATUS_OK;
    const AbsTensor *a = &want->val.tensor, *b = &got->val.tensor;
    if (in->mem->one_float && a->meta->dtype && b->meta->dtype && a->meta->dtype != b->meta->dtype)
        return report_verdict(STATUS_FINDING, got->site, "%s is %s, but %s in the original",
                              subject(in, got), b->meta->dtype->name, a->meta->dtype->name);
    if (a->strides == b->strides || has_no_strides(a->meta))
        return STATUS_OK;
    if (a->strides_known && b->strides_known)
        return report_verdict(STATUS_FINDING, got->site,
                              "%s has strides [%s], but [%s] in the original", subject(in, got),
                              stride_words(in, b), stride_words(in, a));
    return report_verdict(STATUS_UNDECIDED, got->site,
                          "%s may have other strides than in the original: %s", subject(in, got),
                          a->strides_known ? "those of what it is made from have changed"
                                           : "they are not known, and come about in another way");
}

// By item: the first item that lies in the same storage. A donated input's storage is up for reuse.
static uint32_t *find_sharers(Interpreter *in, const Observables *outcome) {
    uint32_t *first = NEW_RAW(in->arena, uint32_t, outcome->count);
    for (uint32_t i = 0; i < outcome->count; i++) {
        const Observable *o = &outcome->items[i];
        first[i] = i;
        if (!is_tensor(o) || (o->is_input && (outcome->original->nodes[i].flags & NODE_DONATED)))
            continue;
        uint32_t *mark = &o->val.tensor.storage->root->mark;
        *mark = *mark ? *mark : i + 1;
        first[i] = *mark - 1;
    }
    for (uint32_t i = 0; i < outcome->count; i++)
        if (is_tensor(&outcome->items[i]))
            outcome->items[i].val.tensor.storage->root->mark = 0;
    return first;
}

// A hash of where one tensor lies from another in the same storage.
static uint64_t distance_hash(Interpreter *in, const Observable *from, const Observable *to) {
    const AbsTensor *a = &from->val.tensor, *b = &to->val.tensor;
    if (a->storage == b->storage)
        return dim_sub(in->ctx, b->meta->read->from, a->meta->read->from);
    return hash_pair(hash_pair(a->storage->provenance, a->meta->hash),
                     hash_pair(b->storage->provenance, b->meta->hash));
}

static Status compare_sharing(Interpreter *in, const Observables *want, const Observables *got) {
    const uint32_t *wanted = find_sharers(in, want), *found = find_sharers(in, got);
    for (uint32_t i = want->original->n_inputs; i < want->count; i++) {
        const Observable *o = &got->items[i];
        if (!is_tensor(o) || !is_tensor(&want->items[i]))
            continue;
        bool plain = !o->val.tensor.storage->opaque && !want->items[i].val.tensor.storage->opaque;
        Status status = plain ? STATUS_FINDING : STATUS_UNDECIDED;
        const char *shares = plain ? "shares" : "may share";
        bool constant = o->val.tensor.storage->root->constant;
        if (constant != want->items[i].val.tensor.storage->root->constant)
            return report_verdict(status, o->site, "%s %s its storage with a constant %s",
                                  subject(in, o), shares,
                                  constant ? "only here" : "only in the original");
        if (wanted[i] != found[i] && found[i] != i)
            return report_verdict(status, o->site,
                                  "%s %s its storage with %s, which it does not in the original",
                                  subject(in, o), shares, subject(in, &got->items[found[i]]));
        if (wanted[i] != found[i])
            return report_verdict(status, o->site,
                                  "%s has a storage of its own, but in the original %s that of %s",
                                  subject(in, o), shares, subject(in, &got->items[wanted[i]]));
        if (distance_hash(in, &want->items[wanted[i]], &want->items[i]) !=
                distance_hash(in, &got->items[found[i]], o) &&
            found[i] != i && !o->val.tensor.meta->empty)
            return report_verdict(status, o->site,
                                  "%s lies elsewhere in the storage that it shares with %s",
                                  subject(in, o), subject(in, &got->items[found[i]]));
    }
    return STATUS_OK;
}

static Status compare_constants(Interpreter *in, NodeRef end) {
    for (uint32_t side = 0; side < 2; side++) {
        const Program *own = &in->programs[side], *other = &in->programs[!side];
        for (uint32_t i = 0; i < own->constants.count; i++) {
            const Constant *constant = &own->constants.items[i];
            const AbsValue *same = memo_get(&other->attrs, constant->hash);
            ValueRead seen[2];
            seen[side] = value_read(in, &constant->val);
            seen[!side] = same ? value_read(in, same) : constant->initial;
            if (seen[0].hash != seen[1].hash)
                return explain_values(
                    in, seen[0], seen[1], end,
                    arena_printf(in->arena, "constant %s", ref_node(constant->site)->name));
        }
    }
    return STATUS_OK;
}

static Observables with_escaped(Interpreter *in, const Observables *outcome,
                                const Program *program) {
    Observables all = *outcome;
    if (program->escaped.count) {
        all.items = NEW_RAW(in->arena, Observable, all.count + program->escaped.count);
        memcpy(all.items, outcome->items, all.count * sizeof(Observable));
    }
    for (uint32_t i = 0; i < program->escaped.count; i++)
        all.items[all.count++] =
            (Observable){all.end, ESCAPED, NO_NODE, false, program->escaped.items[i]};
    return all;
}

// An op without a schema only might have an effect.
static Status weight_of(const CallRecord *record) {
    return op_has(record->op, OP_KNOWN | OP_COLLECTIVE) ? STATUS_FINDING : STATUS_UNDECIDED;
}

static Status explain_sequence(Interpreter *in, const CallRecord *want, const CallRecord *got,
                               const char *kind, NodeRef end) {
    if (want && got && want->op_hash == got->op_hash && !original_ran(in, got->key))
        return explain_records(
            in, want, got,
            arena_printf(in->arena, "the %s of %s", kind, ref_node(got->site)->name));
    Status status = weight_of(got ? got : want);
    if (!got)
        report_verdict(status, end, "the %s of the original's %s is missing", kind,
                       ref_node(want->site)->name);
    else if (!want)
        report_verdict(status, got->site, "%s is one %s more than the original has",
                       ref_node(got->site)->name, kind);
    else
        report_verdict(status, got->site, "%s comes where the original has the %s of %s",
                       ref_node(got->site)->name, kind, ref_node(want->site)->name);
    if (want)
        node_diag(want->site.graph, want->site.node, SEVERITY_NOTE, NULL, "the original %s is here",
                  kind);
    return status;
}

// A backward may repeat an all-gather, and any other collective if the user asks for that.
static bool may_repeat(const CallRecord *original, const CallRecord *again) {
    const Graph *half = again->site.graph;
    uint8_t policy = ref_node(original->site)->policy;
    if (!op_has(original->op, OP_COLLECTIVE))
        return false;
    return policy == POLICY_MUST_RECOMPUTE || policy == POLICY_PREFER_RECOMPUTE ||
           (half->kind == GRAPH_BACKWARD && !op_has(original->op, OP_MUTATES | OP_EFFECT) &&
            (text_starts(original->op->brief, "all_gather") ||
             option_given(&half->ctx->options, "recompute")));
}

static Status compare_sequence(Interpreter *in, const CallRecords *want, const CallRecords *got,
                               const char *kind, NodeRef end) {
    Map done = {0}; // by key: its place in `want`
    uint32_t next = 0;
    for (uint32_t i = 0; i < got->count; i++) {
        const CallRecord *record = got->items[i],
                         *due = next < want->count ? want->items[next] : NULL;
        uint32_t earlier = map_get(&done, record->key);
        if (due && due->key == record->key)
            map_put(in->arena, &done, due->key, next++);
        else if (earlier == MAP_NONE || !may_repeat(want->items[earlier], record))
            return explain_sequence(in, due, record, kind, end);
    }
    return next < want->count ? explain_sequence(in, want->items[next], NULL, kind, end)
                              : STATUS_OK;
}

// Assertions may move and repeat, but none may go or come.
static Status compare_assertions(Interpreter *in, NodeRef end) {
    for (uint32_t side = 2; side-- > 0;) {
        const Program *own = &in->programs[side], *other = &in->programs[!side];
        Map keys = {0};
        for (uint32_t i = 0; i < other->assertions.count; i++)
            map_put(in->arena, &keys, other->assertions.items[i]->key, 0);
        for (uint32_t i = 0; i < own->assertions.count; i++) {
            const CallRecord *record = own->assertions.items[i];
            if (map_get(&keys, record->key) == MAP_NONE)
                return explain_sequence(in, side ? NULL : record, side ? record : NULL, "assertion",
                                        end);
        }
    }
    return STATUS_OK;
}

static Status compare_all_strides(Interpreter *in, const Observables *want,
                                  const Observables *got) {
    Status status = STATUS_OK;
    for (uint32_t i = want->original->n_inputs; i < want->count && status == STATUS_OK; i++)
        status = compare_strides(in, &want->items[i], &got->items[i]);
    return status;
}

static Status compare_tensors(Interpreter *in, const Observables *want, const Observables *got,
                              bool halves) {
    Diags *diags = &in->ctx->diags;
    uint32_t start = diags->list.count;
    Status values = compare_values(in, want, got, halves);
    if (values == STATUS_FINDING)
        return values;
    uint32_t middle = diags->list.count;
    Status layout = compare_sharing(in, want, got);
    if (layout == STATUS_OK)
        layout = compare_all_strides(in, want, got);
    if (values == STATUS_OK)
        return layout;
    // A refutation outranks the doubt about the values.
    uint32_t count = layout == STATUS_FINDING ? diags->list.count - middle : middle - start;
    if (layout == STATUS_FINDING)
        memmove(diags->list.items + start, diags->list.items + middle, count * sizeof(Diagnostic));
    diags->list.count = start + count;
    return layout == STATUS_FINDING ? layout : values;
}

Status observables_compare(Interpreter *in, const Observables *want, const Observables *got,
                           bool halves) {
    const Program *original = &in->programs[0], *rewrite = &in->programs[1];
    Observables wanted = with_escaped(in, want, &in->programs[0]),
                found = with_escaped(in, got, &in->programs[1]);
    if (wanted.count != found.count)
        return report_verdict(STATUS_FINDING, got->end, "the caller is left with other tensors");
    Status status = compare_tensors(in, &wanted, &found, halves);
    if (status || (status = compare_constants(in, got->end)) ||
        (status =
             compare_sequence(in, &original->effects, &rewrite->effects, "effect", got->end)) ||
        (status = compare_sequence(in, &original->draws, &rewrite->draws, "random draw", got->end)))
        return status;
    return compare_assertions(in, got->end);
}

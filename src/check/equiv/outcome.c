#include "check/equiv/outcome.h"

#define ESCAPED UINT32_MAX // the number of what is neither an input nor a plain output

static const char *subject(Machine *m, const Observed *o) {
    if (o->is_input)
        return arena_printf(m->arena, "input %s", site_node(o->site)->name);
    if (o->number == ESCAPED)
        return "a tensor that the caller is left with";
    if (o->node == NO_NODE)
        return arena_printf(m->arena, "output %u", o->number);
    return arena_printf(m->arena, "output %u (%s)", o->number, o->site.graph->nodes[o->node].name);
}

static bool is_tensor(const Observed *o) {
    return o->datum.kind == DATUM_TENSOR;
}

// Marks the storages that nobody looks at afterwards: those of which every input is donated, or is
// overwritten by the caller.
static void mark_forfeited(const Outcome *want, bool halves, uint32_t mark) {
    unsigned flags = NODE_DONATED | (halves ? NODE_OVERWRITTEN : 0);
    for (int forfeited = 1; forfeited >= 0; forfeited--)
        for (const Observed *o = want->items; o < want->items + want->original->n_inputs; o++)
            if (is_tensor(o) && ((site_node(o->site)->flags & flags) != 0) == forfeited)
                o->datum.tensor.buffer->root->mark = forfeited ? mark : 0;
}

static bool is_forfeited(const Observed *o) {
    // Of the outputs, only the forward's, which have been compared when it ended.
    return is_tensor(o) && o->datum.tensor.buffer->root->mark && (o->is_input || o->has_halfway);
}

static Status compare_halfway(Machine *m, const Observed *want, const Observed *got) {
    if (!got->has_halfway || !want->has_halfway || want->halfway.name == got->halfway.name)
        return STATUS_OK;
    return blame_value(m, want->halfway, got->halfway, got->site,
                       arena_printf(m->arena, "when the forward ends, %s", subject(m, got)));
}

static Status compare_final(Machine *m, const Observed *want, const Observed *got) {
    Seen wanted = datum_see(m, &want->datum), seen = datum_see(m, &got->datum);
    if (wanted.name == seen.name)
        return STATUS_OK;
    return blame_value(m, wanted, seen, got->site, subject(m, got));
}

static Status compare_values(Machine *m, const Outcome *want, const Outcome *got, bool halves) {
    bool *skip = NEW(m->arena, bool, want->count);
    mark_forfeited(want, halves, 1);
    for (uint32_t i = 0; i < want->count; i++)
        skip[i] = is_forfeited(&want->items[i]);
    mark_forfeited(want, halves, 0);
    Status status = STATUS_OK;
    // Outputs first: they are what a user would notice.
    for (uint32_t k = 0; k < want->count && status == STATUS_OK; k++) {
        uint32_t i = (k + want->original->n_inputs) % want->count;
        status = compare_halfway(m, &want->items[i], &got->items[i]);
        if (status == STATUS_OK && !skip[i])
            status = compare_final(m, &want->items[i], &got->items[i]);
    }
    return status;
}

static const char *stride_words(Machine *m, const Tensor *tensor) {
    Buf text = {.arena = m->arena};
    const Layout *layout = &tensor->grid->layout;
    for (uint32_t d = 0; d < layout->rank; d++) {
        buf_puts(&text, d ? ", " : "");
        dim_print(&text, m->ctx, layout->strides[d]);
    }
    return buf_text(&text);
}

static bool has_no_strides(const Grid *grid) {
    bool single = !grid->blind;
    for (uint32_t d = 0; d < grid->layout.rank; d++)
        single &= grid->layout.sizes[d] == 1;
    return single || grid->empty;
}

static Status compare_strides(Machine *m, const Observed *want, const Observed *got) {
    if (!is_tensor(want) || !is_tensor(got))
        return STATUS_OK;
    const Tensor *a = &want->datum.tensor, *b = &got->datum.tensor;
    if (a->strides == b->strides || has_no_strides(a->grid))
        return STATUS_OK;
    if (a->real && b->real)
        return blame_verdict(m, STATUS_FINDING, got->site,
                             "%s has strides [%s], but [%s] in the original", subject(m, got),
                             stride_words(m, b), stride_words(m, a));
    return blame_verdict(m, STATUS_UNDECIDED, got->site,
                         "%s may have other strides than in the original: %s", subject(m, got),
                         a->real ? "those of what it is made from have changed"
                                 : "they are not known, and come about in another way");
}

// By item: the first item that lies in the same storage. A donated input's storage is up for reuse.
static uint32_t *find_sharers(Machine *m, const Outcome *outcome) {
    uint32_t *first = NEW_RAW(m->arena, uint32_t, outcome->count);
    for (uint32_t i = 0; i < outcome->count; i++) {
        const Observed *o = &outcome->items[i];
        first[i] = i;
        if (!is_tensor(o) || (o->is_input && (outcome->original->nodes[i].flags & NODE_DONATED)))
            continue;
        uint32_t *mark = &o->datum.tensor.buffer->root->mark;
        *mark = *mark ? *mark : i + 1;
        first[i] = *mark - 1;
    }
    for (uint32_t i = 0; i < outcome->count; i++)
        if (is_tensor(&outcome->items[i]))
            outcome->items[i].datum.tensor.buffer->root->mark = 0;
    return first;
}

// Names where one tensor lies from another in the same storage.
static uint64_t distance_name(Machine *m, const Observed *from, const Observed *to) {
    const Tensor *a = &from->datum.tensor, *b = &to->datum.tensor;
    if (a->buffer == b->buffer)
        return dim_sub(m->ctx, b->grid->read->from, a->grid->read->from);
    return name_pair(name_pair(a->buffer->path, a->grid->name),
                     name_pair(b->buffer->path, b->grid->name));
}

static Status compare_sharing(Machine *m, const Outcome *want, const Outcome *got) {
    const uint32_t *wanted = find_sharers(m, want), *found = find_sharers(m, got);
    for (uint32_t i = want->original->n_inputs; i < want->count; i++) {
        const Observed *o = &got->items[i];
        if (!is_tensor(o) || !is_tensor(&want->items[i]))
            continue;
        bool plain =
            !o->datum.tensor.buffer->derived && !want->items[i].datum.tensor.buffer->derived;
        Status status = plain ? STATUS_FINDING : STATUS_UNDECIDED;
        const char *shares = plain ? "shares" : "may share";
        bool constant = o->datum.tensor.buffer->root->constant;
        if (constant != want->items[i].datum.tensor.buffer->root->constant)
            return blame_verdict(m, status, o->site, "%s %s its storage with a constant %s",
                                 subject(m, o), shares,
                                 constant ? "only here" : "only in the original");
        if (wanted[i] != found[i] && found[i] != i)
            return blame_verdict(m, status, o->site,
                                 "%s %s its storage with %s, which it does not in the original",
                                 subject(m, o), shares, subject(m, &got->items[found[i]]));
        if (wanted[i] != found[i])
            return blame_verdict(m, status, o->site,
                                 "%s has a storage of its own, but in the original %s that of %s",
                                 subject(m, o), shares, subject(m, &got->items[wanted[i]]));
        if (distance_name(m, &want->items[wanted[i]], &want->items[i]) !=
                distance_name(m, &got->items[found[i]], o) &&
            found[i] != i && !o->datum.tensor.grid->empty)
            return blame_verdict(m, status, o->site,
                                 "%s lies elsewhere in the storage that it shares with %s",
                                 subject(m, o), subject(m, &got->items[found[i]]));
    }
    return STATUS_OK;
}

static Status compare_constants(Machine *m, Site end) {
    for (uint32_t side = 0; side < 2; side++) {
        const Program *own = &m->programs[side], *other = &m->programs[!side];
        for (uint32_t i = 0; i < own->constants.count; i++) {
            const Constant *constant = &own->constants.items[i];
            uint32_t index = map_get(&other->attrs, constant->name);
            Seen seen[2];
            seen[side] = datum_see(m, &constant->datum);
            seen[!side] =
                index == MAP_NONE ? constant->initial : datum_see(m, &m->items.items[index]);
            if (seen[0].name != seen[1].name)
                return blame_value(
                    m, seen[0], seen[1], end,
                    arena_printf(m->arena, "constant %s", site_node(constant->site)->name));
        }
    }
    return STATUS_OK;
}

static Outcome with_escaped(Machine *m, const Outcome *outcome, const Program *program) {
    Outcome all = *outcome;
    if (program->escaped.count) {
        all.items = NEW_RAW(m->arena, Observed, all.count + program->escaped.count);
        memcpy(all.items, outcome->items, all.count * sizeof(Observed));
    }
    for (uint32_t i = 0; i < program->escaped.count; i++)
        all.items[all.count++] =
            (Observed){all.end, ESCAPED, NO_NODE, false, program->escaped.items[i]};
    return all;
}

// An op without a schema only might have an effect.
static Status weight_of(const Step *step) {
    return op_has(step->op, OP_KNOWN | OP_COLLECTIVE) ? STATUS_FINDING : STATUS_UNDECIDED;
}

static Status blame_sequence(Machine *m, const Step *want, const Step *got, const char *kind,
                             Site end) {
    if (want && got && want->op_name == got->op_name && !machine_ran(m, got->key))
        return blame_step(m, want, got,
                          arena_printf(m->arena, "the %s of %s", kind, site_node(got->site)->name));
    Status status = weight_of(got ? got : want);
    if (!got)
        blame_verdict(m, status, end, "the %s of the original's %s is missing", kind,
                      site_node(want->site)->name);
    else if (!want)
        blame_verdict(m, status, got->site, "%s is one %s more than the original has",
                      site_node(got->site)->name, kind);
    else
        blame_verdict(m, status, got->site, "%s comes where the original has the %s of %s",
                      site_node(got->site)->name, kind, site_node(want->site)->name);
    if (want)
        node_diag(want->site.graph, want->site.node, SEVERITY_NOTE, NULL, "the original %s is here",
                  kind);
    return status;
}

static bool is_recomputed_collective(const Step *step) {
    uint8_t policy = site_node(step->site)->policy;
    return op_has(step->op, OP_COLLECTIVE) &&
           (policy == POLICY_MUST_RECOMPUTE || policy == POLICY_PREFER_RECOMPUTE);
}

static Status compare_effects(Machine *m, Site end) {
    const Program *want = &m->programs[0], *got = &m->programs[1];
    Map repeatable = {0};
    uint32_t next = 0;
    for (uint32_t i = 0; i < got->effects.count; i++) {
        const Step *step = got->effects.items[i];
        const Step *due = next < want->effects.count ? want->effects.items[next] : NULL;
        if (due && due->key == step->key) {
            next++;
            if (is_recomputed_collective(due))
                map_put(m->arena, &repeatable, due->key, 0);
        } else if (map_get(&repeatable, step->key) == MAP_NONE) {
            return blame_sequence(m, due, step, "effect", end);
        }
    }
    return next < want->effects.count
               ? blame_sequence(m, want->effects.items[next], NULL, "effect", end)
               : STATUS_OK;
}

static Status compare_draws(Machine *m, Site end) {
    const Program *want = &m->programs[0], *got = &m->programs[1];
    for (uint32_t i = 0; i < want->draws.count || i < got->draws.count; i++) {
        const Step *due = i < want->draws.count ? want->draws.items[i] : NULL;
        const Step *step = i < got->draws.count ? got->draws.items[i] : NULL;
        if (!due || !step || due->key != step->key)
            return blame_sequence(m, due, step, "random draw", end);
    }
    return STATUS_OK;
}

// Assertions may move and repeat, but none may go or come.
static Status compare_assertions(Machine *m, Site end) {
    for (uint32_t side = 2; side-- > 0;) {
        const Program *own = &m->programs[side], *other = &m->programs[!side];
        Map keys = {0};
        for (uint32_t i = 0; i < other->assertions.count; i++)
            map_put(m->arena, &keys, other->assertions.items[i]->key, 0);
        for (uint32_t i = 0; i < own->assertions.count; i++) {
            const Step *step = own->assertions.items[i];
            if (map_get(&keys, step->key) == MAP_NONE)
                return blame_sequence(m, side ? NULL : step, side ? step : NULL, "assertion", end);
        }
    }
    return STATUS_OK;
}

static Status compare_all_strides(Machine *m, const Outcome *want, const Outcome *got) {
    Status status = STATUS_OK;
    for (uint32_t i = want->original->n_inputs; i < want->count && status == STATUS_OK; i++)
        status = compare_strides(m, &want->items[i], &got->items[i]);
    return status;
}

static Status compare_tensors(Machine *m, const Outcome *want, const Outcome *got, bool halves) {
    Diags *diags = &m->ctx->diags;
    uint32_t start = diags->list.count;
    Status values = compare_values(m, want, got, halves);
    if (values == STATUS_FINDING)
        return values;
    uint32_t middle = diags->list.count;
    Status layout = compare_sharing(m, want, got);
    if (layout == STATUS_OK)
        layout = compare_all_strides(m, want, got);
    if (values == STATUS_OK)
        return layout;
    // A refutation outranks the doubt about the values.
    uint32_t count = layout == STATUS_FINDING ? diags->list.count - middle : middle - start;
    if (layout == STATUS_FINDING)
        memmove(diags->list.items + start, diags->list.items + middle, count * sizeof(Diagnostic));
    diags->list.count = start + count;
    return layout == STATUS_FINDING ? layout : values;
}

Status outcomes_compare(Machine *m, const Outcome *want, const Outcome *got, bool halves) {
    static Status (*const checks[])(Machine *, Site) = {compare_constants, compare_effects,
                                                        compare_draws, compare_assertions};
    Outcome wanted = with_escaped(m, want, &m->programs[0]),
            found = with_escaped(m, got, &m->programs[1]);
    if (wanted.count != found.count)
        return blame_verdict(m, STATUS_FINDING, got->end, "the caller is left with other tensors");
    Status status = compare_tensors(m, &wanted, &found, halves);
    for (uint32_t i = 0; i < COUNT_OF(checks) && status == STATUS_OK; i++)
        status = checks[i](m, got->end);
    return status;
}

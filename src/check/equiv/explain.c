// Explains a difference. It follows both values back, op by op, to the first thing that differs:
// a write that spoilt an operand, operands that overlap, a draw, a constant or the op itself.
#include "check/equiv/equiv.h"
#include "check/equiv/outcome.h"

#include <math.h>

enum { WRITES_TO_TRY = 256, STEPS_PER_READ = 16, STEPS_TO_TRACE = 1 << 22 };

Status report_verdict(Status status, NodeRef place, const char *format, ...) {
    Buf message = {.arena = place.graph->ctx->arena};
    if (status == STATUS_UNDECIDED)
        buf_puts(&message, "cannot decide: ");
    va_list args;
    va_start(args, format);
    buf_vprintf(&message, format, args);
    va_end(args);
    node_diag(place.graph, place.node, SEVERITY_ERROR,
              status == STATUS_FINDING ? "not-equivalent" : "undecided", "%s", buf_text(&message));
    return status;
}

// A value, narrowed down to one element where its sizes allow.
typedef struct ElementTrace {
    const Contents *contents;
    Mapping read;
    const Contents *origin; // where the bytes come from; NULL if they were never written
    bool traced;            // that is an atom, or NULL
} ElementTrace;

typedef struct Diagnosis {
    Interpreter *in;
    const char *subject;
    NodeRef place;            // where the subject is
    const CallRecord *reader; // the call in the rewrite that was given the wrong value, or NULL
    NodeId operand;           // as which operand
    const char *element;
    int64_t work;
} Diagnosis;

static Fingerprint box_fingerprint(Interpreter *in, Elements elements, const Layout *layout) {
    Mapping read;
    mapping_of_layouts(in->ctx, layout, &elements.meta->row_major->layout, &read);
    return contents_read(&in->mem->reader, elements.contents, &read);
}

// The same box in two tensors that differ.
typedef struct DiffBox {
    const Elements *elements;
    Layout parts[2];
    Dim sizes[META_RANK];
} DiffBox;

static bool box_differs(Diagnosis *q, const DiffBox *box) {
    q->work += STEPS_PER_READ;
    return box_fingerprint(q->in, box->elements[0], &box->parts[0]) !=
           box_fingerprint(q->in, box->elements[1], &box->parts[1]);
}

static void box_advance(Context *ctx, DiffBox *box, uint32_t d, Dim count) {
    for (Layout *part = box->parts; part < box->parts + 2; part++)
        part->offset = dim_add(ctx, part->offset, dim_mul(ctx, count, part->strides[d]));
}

// Shrinks a dimension to one index at which the tensors differ. A symbolic size cannot be halved,
// so only its ends are tried; DIM_UNKNOWN if they will not do.
static Dim find_index(Diagnosis *q, DiffBox *box, uint32_t d) {
    Context *ctx = q->in->ctx;
    Dim index = 0;
    if (dim_is_symbolic(box->sizes[d])) {
        Dim last = dim_sub(ctx, box->sizes[d], 1);
        box->sizes[d] = 1;
        if (box_differs(q, box))
            return 0;
        box_advance(ctx, box, d, last);
        return box_differs(q, box) ? last : DIM_UNKNOWN;
    }
    while (box->sizes[d] > 1) {
        int64_t whole = box->sizes[d];
        box->sizes[d] = whole / 2;
        if (box_differs(q, box))
            continue;
        box_advance(ctx, box, d, whole / 2);
        index += whole / 2;
        box->sizes[d] = whole - whole / 2;
    }
    return index;
}

// Points the trails at one element that differs, if it can find one.
static void narrow_down(Diagnosis *q, const Elements elements[2], ElementTrace trails[2]) {
    Interpreter *in = q->in;
    DiffBox box = {elements, {elements[0].meta->layout, elements[1].meta->layout}};
    uint32_t rank = box.parts[0].rank;
    Buf words = {.arena = in->arena};
    for (uint32_t d = 0; d < rank; d++)
        box.sizes[d] = box.parts[0].sizes[d];
    box.parts[0].sizes = box.parts[1].sizes = box.sizes;
    for (uint32_t d = 0; d < rank; d++) {
        Dim index = find_index(q, &box, d);
        if (index == DIM_UNKNOWN)
            return;
        buf_puts(&words, d ? ", " : " at [");
        dim_print(&words, in->ctx, index);
    }
    if (!box_differs(q, &box))
        return;
    q->element = rank ? arena_printf(in->arena, "%s]", buf_text(&words)) : "";
    for (uint32_t side = 0; side < 2; side++)
        mapping_of_layouts(in->ctx, &box.parts[side], &elements[side].meta->row_major->layout,
                           &trails[side].read);
}

// Follows a trail to its origin. Returns the write on the way, if any, before which the trail read
// as `wanted`.
static const Contents *trace(Diagnosis *q, ElementTrace *trail, Fingerprint wanted,
                             bool only_in_place) {
    Interpreter *in = q->in;
    Mapping read, onward;
    mapping_copy(&read, &trail->read);
    const Contents *at = trail->contents;
    uint32_t tried = 0;
    while (at && at->patch && ++q->work < STEPS_TO_TRACE) {
        Containment containment =
            contents_meet(&in->mem->reader.bounds, &read, at->patch->given_map, &onward);
        if (containment == READ_MISSES) {
            at = at->patch->before;
            continue;
        }
        const Contents *write = at;
        for (; write && write->patch && tried < WRITES_TO_TRY; write = write->patch->before) {
            tried++;
            if ((write->patch->in_place || (!only_in_place && write->patch->before)) &&
                contents_read(&in->mem->reader, write->patch->before, &read) == wanted &&
                contents_read(&in->mem->reader, write, &read) != wanted)
                return write;
        }
        if (containment != READ_WITHIN)
            break;
        at = at->patch->given_source;
        mapping_copy(&read, &onward);
    }
    trail->origin = at;
    trail->traced = !at || !at->patch;
    return NULL;
}

// The same through a write that changed nothing, perhaps because its source was spoilt.
static const Contents *trace_noop_write(Diagnosis *q, const ElementTrace *trail,
                                        Fingerprint wanted) {
    const Patch *noop_write = trail->contents ? trail->contents->noop_write : NULL;
    ElementTrace source = {noop_write ? noop_write->source : NULL};
    if (!noop_write ||
        !mapping_through(&q->in->mem->reader.bounds, &trail->read, noop_write->map, &source.read))
        return NULL;
    return trace(q, &source, wanted, true);
}

static Str ref_name(NodeRef site) {
    return ref_node(site)->name;
}

// Reports the difference. `cause` is a clause about the value that the inquiry has reached.
static Status conclude(const Diagnosis *q, Status status, NodeRef site, const char *cause) {
    report_verdict(status, site.graph ? site : q->place, "%s %s: %s", q->subject,
                   status == STATUS_FINDING ? "differs" : "may differ", cause);
    if (q->reader && (q->reader->site.graph != site.graph || q->reader->site.node != site.node))
        node_diag(q->reader->site.graph, q->reader->site.node, SEVERITY_NOTE, NULL,
                  "%s is the first to go wrong: it reads %s", ref_name(q->reader->site),
                  q->reader->site.graph->nodes[q->operand].name);
    return status;
}

static void note_original(NodeRef site, const char *what) {
    if (site.graph)
        node_diag(site.graph, site.node, SEVERITY_NOTE, NULL, "%s %s", what, ref_name(site));
}

// "x at [0, 2]", or "it": the value that the inquiry has reached.
static const char *value_words(const Diagnosis *q) {
    const char *name = q->reader     ? q->reader->site.graph->nodes[q->operand].name
                       : *q->element ? "its value"
                                     : "it";
    return arena_printf(q->in->arena, "%s%s", name, q->element);
}

static Status explain_overwrite(Diagnosis *q, const Contents *write, bool certain) {
    Interpreter *in = q->in;
    const char *cause;
    if (write->site.node < write->site.graph->n_inputs)
        cause = arena_printf(in->arena,
                             "the backward reads %s, which the caller overwrites once "
                             "the forward has returned",
                             ref_name(write->site));
    else if (q->reader)
        cause = arena_printf(in->arena, "%s %s %s before %s reads it", ref_name(write->site),
                             certain ? "overwrites" : "may overwrite", value_words(q),
                             ref_name(q->reader->site));
    else
        cause =
            arena_printf(in->arena, "%s %s the value that it should have%s", ref_name(write->site),
                         certain ? "overwrites" : "may overwrite", q->element);
    return conclude(q, certain ? STATUS_FINDING : STATUS_UNDECIDED, write->site, cause);
}

static const char *origin_words(Interpreter *in, const ElementTrace *trail) {
    const Contents *origin = trail->origin;
    if (!trail->traced)
        return "several writes";
    if (!origin)
        return "uninitialized memory";
    bool given = origin->site.node < origin->site.graph->n_inputs;
    return arena_printf(in->arena, given ? "input %s" : "%s", ref_name(origin->site));
}

static const OperandRead *find_read(const CallRecord *record, uint64_t label, uint32_t hint) {
    if (hint < record->count && record->reads[hint].label == label)
        return &record->reads[hint];
    for (uint32_t i = 0; i < record->count; i++)
        if (record->reads[i].label == label)
            return &record->reads[i];
    return NULL;
}

static uint64_t unscaled_hash(Interpreter *in, ValueRead read) {
    return read.elements.scale
               ? elements_hash(in->mem, (Elements){read.elements.contents, read.elements.meta})
               : read.hash;
}

static const CallRecord *maker_of(ValueRead read) {
    const Contents *origin = read.elements.contents;
    while (origin && origin->patch && !origin->patch->before)
        origin = origin->patch->source;
    return origin ? origin->record : NULL;
}

static int likeness(Interpreter *in, const OperandRead *a, const OperandRead *b) {
    const CallRecord *x = maker_of(a->seen), *y = maker_of(b->seen);
    return unscaled_hash(in, a->seen) == unscaled_hash(in, b->seen) ? 3
           : x && y                                                 ? x->op_hash == y->op_hash
                                                                    : x == y;
}

// The first operand of `got` that differs from its counterpart, which goes in *wanted. One that is
// only scaled otherwise comes last, since another may make up for that.
static const OperandRead *first_difference(Interpreter *in, const CallRecord *want,
                                           const CallRecord *got, const OperandRead **wanted) {
    const OperandRead *a = want->reads, *b = got->reads;
    bool swapped = want->count == 2 && got->count == 2 && op_facts(in, got->op)->commutes &&
                   op_facts(in, want->op)->commutes && !got->constants &&
                   likeness(in, &a[0], &b[1]) + likeness(in, &a[1], &b[0]) >
                       likeness(in, &a[0], &b[0]) + likeness(in, &a[1], &b[1]);
    for (int with_scale = 0; with_scale < 2; with_scale++)
        for (uint32_t i = 0; i < got->count; i++) {
            *wanted = swapped ? &a[!i] : find_read(want, b[i].label, i);
            if (*wanted &&
                (with_scale ? (*wanted)->seen.hash != b[i].seen.hash
                            : unscaled_hash(in, (*wanted)->seen) != unscaled_hash(in, b[i].seen)))
                return &b[i];
        }
    return NULL;
}

static bool has_unit_constant(const Value *args) {
    for (uint32_t i = 0; i < args->count; i++)
        if (value_number(&args->items[i], 2) == 0 || value_number(&args->items[i], 2) == 1)
            return true;
    return false;
}

// Whether algebra, which the interpreter does not know, might make a call return its operand.
static bool may_be_identity(const CallRecord *record) {
    if (!record || record->writes)
        return false;
    if (!op_has(record->op, OP_POINTWISE))
        return !record->op->inplace_twin && !op_has(record->op, OP_FACTORY | OP_RANDOM) &&
               record->op->cost == COST_NONE;
    for (uint32_t i = 0; i < record->count; i++) {
        const Contents *operand = record->reads[i].seen.elements.contents;
        const CallRecord *maker = operand ? operand->record : NULL;
        if (maker && (op_has(maker->op, OP_FACTORY) || maker->op == record->op))
            return true;
    }
    return has_unit_constant(&ref_node(record->site)->call->args);
}

static const char *callee(const CallRecord *record) {
    return record->op->code == OP_TRITON_MUTATION ? "a kernel" : record->op->name;
}

// Compares the first pair of subgraphs that differ between two calls.
static Status explain_subgraphs(Diagnosis *q, const CallRecord *want, const CallRecord *got) {
    const Node *a = ref_node(want->site), *b = ref_node(got->site);
    for (uint32_t slot = 0; slot < a->n_inputs && slot < b->n_inputs; slot++) {
        const Node *attr = &got->site.graph->nodes[b->inputs[slot]];
        const Graph *before = want->site.graph->nodes[a->inputs[slot]].detail->subgraph,
                    *after = attr->detail->subgraph;
        if (!before || !after ||
            subgraph_body(q->in, before)->hash == subgraph_body(q->in, after)->hash)
            continue;
        Status status = equiv_check(before, after, NULL);
        if (status == STATUS_OK)
            return report_verdict(STATUS_UNDECIDED, got->site,
                                  "%s may differ: the subgraph %s has changed", q->subject,
                                  attr->name);
        node_diag(got->site.graph, got->site.node, SEVERITY_NOTE, NULL,
                  "that is in the subgraph %s, on which %s depends", attr->name, q->subject);
        return status;
    }
    return STATUS_OK;
}

// No two of these are names of one function, as div and true_divide are.
static bool is_elementary(const Op *op) {
    return text_starts(op->name, "aten.") &&
           text_listed("add sub mul div neg exp log sin cos tanh sigmoid erf relu sqrt rsqrt ",
                       op->brief, str_length(op->brief));
}

// Two calls of which the operands explain nothing.
static Status explain_calls(Diagnosis *q, const CallRecord *want, const CallRecord *got) {
    Interpreter *in = q->in;
    Str name = ref_name(got->site);
    Status status = want->op_hash == got->op_hash ? explain_subgraphs(q, want, got) : STATUS_OK;
    if (status != STATUS_OK)
        return status;
    status = STATUS_FINDING;
    const char *cause;
    const OperandRead *wanted;
    if (want->fill && got->fill && want->fill != got->fill) {
        cause = arena_printf(in->arena, "%s fills with another number", name);
    } else if (want->op_hash != got->op_hash) {
        bool alike = is_elementary(want->op) && is_elementary(got->op) &&
                     want->count == got->count && want->constants == got->constants &&
                     want->op->brief != got->op->brief && !first_difference(in, want, got, &wanted);
        status = alike ? STATUS_FINDING : STATUS_UNDECIDED;
        cause = arena_printf(in->arena, "%s calls %s where the original calls %s", name,
                             callee(got), callee(want));
    } else if (want->overlaps != got->overlaps) {
        const CallRecord *overlapping = got->hazard ? got : want;
        status = overlapping->hazard_certain ? STATUS_FINDING : STATUS_UNDECIDED;
        cause = arena_printf(in->arena, "%s%s %s", got->hazard ? "" : "only in the original, ",
                             ref_name(overlapping->site), overlapping->hazard);
    } else if (want->constants != got->constants || want->count != got->count) {
        status = want->counts_from_end == got->counts_from_end ? STATUS_FINDING : STATUS_UNDECIDED;
        cause = arena_printf(in->arena, "%s calls %s with other arguments", name, callee(got));
    } else if (want->generator != got->generator) {
        cause = arena_printf(in->arena,
                             "%s draws other random numbers, as the generator is in "
                             "another state",
                             name);
    } else {
        status = op_has(got->op, OP_KNOWN) ? STATUS_FINDING : STATUS_UNDECIDED;
        cause = arena_printf(in->arena, "%s is not the same call of %s as in the original", name,
                             callee(got));
    }
    q->reader = NULL;
    conclude(q, status, got->site, cause);
    note_original(want->site, "the original is");
    return status;
}

static Status explain_origins(Diagnosis *q, const ElementTrace *want, const ElementTrace *got) {
    Interpreter *in = q->in;
    const Contents *a = want->origin, *b = got->origin;
    const CallRecord *wanted = a ? a->record : NULL, *made = b ? b->record : NULL;
    if (a && b && !a->stands_for != !b->stands_for)
        return conclude(q, STATUS_UNDECIDED, (NodeRef){0},
                        arena_printf(in->arena, "%s comes about in another way", value_words(q)));
    bool plain = want->traced && got->traced,
         same = plain && a && b && a->fingerprint == b->fingerprint;
    for (const Contents *const *o = (const Contents *[]){a, b, NULL}; plain && *o; o++)
        if (!(*o)->record && (*o)->site.node >= (*o)->site.graph->n_inputs &&
            ref_node((*o)->site)->op->code != OP_ATTR)
            plain = !in->mem->reader.inexact; // a view or a copy that was not worked out
    bool in_both = !made || original_ran(in, made->key);
    bool refuted = plain && (same || !b || (in_both && !may_be_identity(wanted)));
    if (!refuted && wanted && made && plain)
        return explain_calls(q, wanted, made);
    const char *cause =
        same ? arena_printf(in->arena, "%s holds other elements of %s", value_words(q),
                            origin_words(in, got))
             : arena_printf(in->arena, "%s comes from %s, but in the original from %s",
                            value_words(q), origin_words(in, got), origin_words(in, want));
    NodeRef site = q->reader ? q->reader->site : (NodeRef){0};
    Status status = conclude(q, refuted ? STATUS_FINDING : STATUS_UNDECIDED, site, cause);
    if (a && !same)
        note_original(a->site, "the original value comes from");
    return status;
}

// With symbolic sizes, a write that could not be told apart from a read may still miss it.
static bool surely_hits(Interpreter *in, const Contents *write, const ElementTrace *trail) {
    Mapping onward;
    return !in->mem->reader.inexact ||
           mapping_through(&in->mem->reader.bounds, &trail->read, write->patch->map, &onward);
}

static Status examine_scaled(Diagnosis *q, const Elements elements[2],
                             const CallRecord *records[2]);

// Looks at two tensors that differ. STATUS_OK means that they are the results of two calls, which
// should be compared next.
static Status examine(Diagnosis *q, const Elements elements[2], const CallRecord *records[2]) {
    Interpreter *in = q->in;
    NodeRef here = q->reader ? q->reader->site : (NodeRef){0};
    q->element = "";
    ElementTrace trails[2] = {{elements[0].contents}, {elements[1].contents}};
    for (uint32_t side = 0; side < 2; side++)
        mapping_copy(&trails[side].read, elements[side].meta->read);
    bool alike = elements[0].meta->shape == elements[1].meta->shape;
    bool sizes_unknown = elements[0].meta->sizes_unknown || elements[1].meta->sizes_unknown;
    if (!alike && !sizes_unknown)
        return conclude(q, STATUS_FINDING, here,
                        arena_printf(in->arena, "%s has other sizes, or another dtype or device",
                                     value_words(q)));
    bool patched = (elements[0].contents && elements[0].contents->patch) ||
                   (elements[1].contents && elements[1].contents->patch);
    bool exact = !sizes_unknown && mapping_is_static(elements[0].meta->read) &&
                 mapping_is_static(elements[1].meta->read);
    if (!sizes_unknown && patched)
        narrow_down(q, elements, trails);
    Fingerprint fingerprints[2];
    for (uint32_t side = 0; side < 2; side++)
        fingerprints[side] =
            contents_read(&in->mem->reader, trails[side].contents, &trails[side].read);
    const Contents *write = trace_noop_write(q, &trails[1], fingerprints[0]);
    write = write ? write : trace(q, &trails[1], fingerprints[0], true);
    if (write)
        return explain_overwrite(q, write, exact || surely_hits(in, write, &trails[1]));
    write = trace(q, &trails[0], fingerprints[1], false);
    if (write) {
        Status status = conclude(
            q, exact || surely_hits(in, write, &trails[0]) ? STATUS_FINDING : STATUS_UNDECIDED,
            here,
            arena_printf(in->arena, "%s lacks what the original's %s writes", value_words(q),
                         ref_name(write->site)));
        note_original(write->site, "that write is");
        return status;
    }
    const Contents *a = trails[0].origin, *b = trails[1].origin;
    if (a && b && a->stands_for && b->stands_for && a->fingerprint != b->fingerprint)
        return examine_scaled(q, (Elements[]){*a->stands_for, *b->stands_for}, records);
    for (uint32_t side = 0; side < 2; side++)
        records[side] =
            trails[side].traced && trails[side].origin ? trails[side].origin->record : NULL;
    if (records[0] && records[1] && records[0]->op_hash == records[1]->op_hash &&
        !original_ran(in, records[1]->key))
        return STATUS_OK;
    return explain_origins(q, &trails[0], &trails[1]);
}

// The attr of one element that `elements` come from, if the graph lacks that element.
static const Node *unknown_number(const Interpreter *in, Elements elements) {
    const Contents *origin = elements.contents;
    const Node *attr = origin && !origin->patch && !origin->record && origin != in->mem->ones
                           ? ref_node(origin->site)
                           : NULL;
    return attr && attr->op->code == OP_ATTR && !attr->detail->data &&
                   type_numel(in->ctx, attr->type) == 1
               ? attr
               : NULL;
}

// The same for two that may be scaled, or filled with a number.
static Status examine_scaled(Diagnosis *q, const Elements elements[2],
                             const CallRecord *records[2]) {
    Interpreter *in = q->in;
    NodeRef here = q->reader ? q->reader->site : (NodeRef){0};
    Elements want = elements[0], got = elements[1],
             bases[2] = {{want.contents, want.meta}, {got.contents, got.meta}};
    bool uniform[2] = {in->algebra && want.contents == in->mem->ones,
                       in->algebra && got.contents == in->mem->ones};
    double wanted = elements_scale(want), found = elements_scale(got);
    q->element = "";
    const Node *constant = uniform[1] ? unknown_number(in, want) : NULL;
    if (constant)
        in->next_cut = (CutPoint){want.contents->fingerprint, want.contents->fingerprint,
                                  constant->name, found / wanted};
    if (uniform[0] != uniform[1])
        return conclude(q, STATUS_UNDECIDED, here,
                        arena_printf(in->arena, "%s is %g throughout only in the %s",
                                     value_words(q), uniform[0] ? wanted : found,
                                     uniform[0] ? "original" : "rewrite"));
    if (elements_hash(in->mem, bases[0]) != elements_hash(in->mem, bases[1]) && !uniform[0])
        return examine(q, bases, records);
    // Floats of 16 bits round a folded number by that much.
    Status status = fabs(found / wanted - 1) < 0x1p-7 && want.meta->dtype &&
                            want.meta->dtype->kind == DTYPE_FLOAT && want.meta->dtype->bytes == 2
                        ? STATUS_UNDECIDED
                        : STATUS_FINDING;
    return conclude(
        q, status, here,
        wanted == found ? arena_printf(in->arena, "%s has other sizes, or another dtype or device",
                                       value_words(q))
        : uniform[0]    ? arena_printf(in->arena, "%s is %.9g, but %.9g in the original",
                                       value_words(q), found, wanted)
                        : arena_printf(in->arena, "%s is %.9g times what it is in the original",
                                       value_words(q), found / wanted));
}

// Moves on to two values. Returns a verdict, or STATUS_OK and the calls that made them.
static Status look_at(Diagnosis *q, ValueRead want, ValueRead got, const CallRecord *records[2]) {
    Interpreter *in = q->in;
    NodeRef here = q->reader ? q->reader->site : (NodeRef){0};
    q->element = "";
    in->next_cut = (CutPoint){0};
    if (want.elements.meta && got.elements.meta) {
        if (want.elements.meta->shape == got.elements.meta->shape)
            in->next_cut = (CutPoint){elements_hash(in->mem, want.elements),
                                      elements_hash(in->mem, got.elements)};
        if (elements_hash(in->mem, want.elements) != elements_hash(in->mem, got.elements))
            return examine_scaled(q, (Elements[]){want.elements, got.elements}, records);
        return conclude(q, STATUS_FINDING, here,
                        arena_printf(in->arena,
                                     "%s has the right values in another layout, which "
                                     "its user can tell",
                                     value_words(q)));
    }
    records[0] = want.record;
    records[1] = got.record;
    if (want.record && got.record && want.record->key != got.record->key)
        return STATUS_OK;
    bool certain = !want.record == !got.record && !want.sizes_unknown && !got.sizes_unknown;
    return conclude(
        q, certain ? STATUS_FINDING : STATUS_UNDECIDED, here,
        arena_printf(in->arena, "%s is not what it is in the original", value_words(q)));
}

static Status compare_records(Diagnosis *q, const CallRecord *records[2]) {
    for (;;) {
        const CallRecord *want = records[0], *got = records[1];
        const OperandRead *wanted = NULL, *read = NULL;
        if (want->op_hash == got->op_hash && want->overlaps == got->overlaps)
            read = first_difference(q->in, want, got, &wanted);
        if (!read)
            return explain_calls(q, want, got);
        q->reader = got;
        q->operand = read->node;
        if (q->work > STEPS_TO_TRACE)
            return conclude(q, STATUS_UNDECIDED, got->site, "the difference lies too far back");
        Status status = look_at(q, wanted->seen, read->seen, records);
        if (status != STATUS_OK)
            return status;
    }
}

Status explain_values(Interpreter *in, ValueRead want, ValueRead got, NodeRef place,
                      const char *subject) {
    if (!in->mem->reader.explains)
        return STATUS_FINDING;
    Diagnosis q = {in, subject, place};
    const CallRecord *records[2];
    Status status = look_at(&q, want, got, records);
    return status == STATUS_OK ? compare_records(&q, records) : status;
}

Status explain_records(Interpreter *in, const CallRecord *want, const CallRecord *got,
                       const char *subject) {
    if (!in->mem->reader.explains)
        return STATUS_FINDING;
    Diagnosis q = {in, subject, got->site};
    return compare_records(&q, (const CallRecord *[]){want, got});
}

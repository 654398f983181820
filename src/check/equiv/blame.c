// Explains a difference. It follows both values back, op by op, to the first thing that differs:
// a write that spoilt an operand, operands that overlap, a draw, a constant or the op itself.
#include "check/equiv/equiv.h"
#include "check/equiv/machine.h"

enum { WRITES_TO_TRY = 256, STEPS_PER_READ = 16, STEPS_TO_TRACE = 1 << 22 };

Status blame_verdict(Machine *m, Status status, Site place, const char *format, ...) {
    Buf message = {.arena = m->arena};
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
typedef struct Trail {
    const Contents *contents;
    Mapping read;
    const Contents *origin; // where the bytes come from; NULL if they were never written
    bool traced;            // that is an atom, or NULL
} Trail;

typedef struct Inquiry {
    Machine *m;
    const char *subject;
    Site place;         // where the subject is
    const Step *reader; // the step of the second program that was given the wrong value, or NULL
    NodeId operand;     // as which operand
    const char *element;
    int64_t steps;
} Inquiry;

static Print print_of(Machine *m, Held held, const Layout *layout) {
    Mapping read;
    mapping_of_layouts(m->ctx, layout, &held.grid->row_major->layout, &read);
    return contents_read(&m->reader, held.contents, &read);
}

// The same box in two tensors that differ.
typedef struct Box {
    const Held *held;
    Layout parts[2];
    Dim sizes[GRID_RANK];
} Box;

static bool box_differs(Inquiry *q, const Box *box) {
    q->steps += STEPS_PER_READ;
    return print_of(q->m, box->held[0], &box->parts[0]) !=
           print_of(q->m, box->held[1], &box->parts[1]);
}

static void box_advance(Context *ctx, Box *box, uint32_t d, Dim steps) {
    for (Layout *part = box->parts; part < box->parts + 2; part++)
        part->offset = dim_add(ctx, part->offset, dim_mul(ctx, steps, part->strides[d]));
}

// Shrinks a dimension to one index at which the tensors differ. A symbolic size cannot be halved,
// so only its ends are tried; DIM_UNKNOWN if they will not do.
static Dim find_index(Inquiry *q, Box *box, uint32_t d) {
    Context *ctx = q->m->ctx;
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
static void narrow_down(Inquiry *q, const Held held[2], Trail trails[2]) {
    Machine *m = q->m;
    Box box = {held, {held[0].grid->layout, held[1].grid->layout}};
    uint32_t rank = box.parts[0].rank;
    Buf words = {.arena = m->arena};
    for (uint32_t d = 0; d < rank; d++)
        box.sizes[d] = box.parts[0].sizes[d];
    box.parts[0].sizes = box.parts[1].sizes = box.sizes;
    for (uint32_t d = 0; d < rank; d++) {
        Dim index = find_index(q, &box, d);
        if (index == DIM_UNKNOWN)
            return;
        buf_puts(&words, d ? ", " : " at [");
        dim_print(&words, m->ctx, index);
    }
    if (!box_differs(q, &box))
        return;
    q->element = rank ? arena_printf(m->arena, "%s]", buf_text(&words)) : "";
    for (uint32_t side = 0; side < 2; side++)
        mapping_of_layouts(m->ctx, &box.parts[side], &held[side].grid->row_major->layout,
                           &trails[side].read);
}

// Follows a trail to its origin. Returns the write on the way, if any, before which the trail read
// as `wanted`.
static const Contents *trace(Inquiry *q, Trail *trail, Print wanted, bool only_in_place) {
    Machine *m = q->m;
    Mapping read, onward;
    mapping_copy(&read, &trail->read);
    const Contents *at = trail->contents;
    uint32_t tried = 0;
    while (at && at->patch && ++q->steps < STEPS_TO_TRACE) {
        Meeting meeting = contents_meet(&m->reader.bounds, &read, at->patch->given_map, &onward);
        if (meeting == MEETING_NONE) {
            at = at->patch->before;
            continue;
        }
        const Contents *write = at;
        for (; write && write->patch && tried < WRITES_TO_TRY; write = write->patch->before) {
            tried++;
            if ((write->patch->in_place || (!only_in_place && write->patch->before)) &&
                contents_read(&m->reader, write->patch->before, &read) == wanted &&
                contents_read(&m->reader, write, &read) != wanted)
                return write;
        }
        if (meeting != MEETING_WITHIN)
            break;
        at = at->patch->given_source;
        mapping_copy(&read, &onward);
    }
    trail->origin = at;
    trail->traced = !at || !at->patch;
    return NULL;
}

// The same through a write that changed nothing, perhaps because its source was spoilt.
static const Contents *trace_echo(Inquiry *q, const Trail *trail, Print wanted) {
    const Patch *echo = trail->contents ? trail->contents->echo : NULL;
    Trail source = {echo ? echo->source : NULL};
    if (!echo || !mapping_through(&q->m->reader.bounds, &trail->read, echo->map, &source.read))
        return NULL;
    return trace(q, &source, wanted, true);
}

static Str site_name(Site site) {
    return site_node(site)->name;
}

// Reports the difference. `cause` is a clause about the value that the inquiry has reached.
static Status conclude(const Inquiry *q, Status status, Site site, const char *cause) {
    Machine *m = q->m;
    blame_verdict(m, status, site.graph ? site : q->place, "%s %s: %s", q->subject,
                  status == STATUS_FINDING ? "differs" : "may differ", cause);
    if (q->reader && (q->reader->site.graph != site.graph || q->reader->site.node != site.node))
        node_diag(q->reader->site.graph, q->reader->site.node, SEVERITY_NOTE, NULL,
                  "%s is the first to go wrong: it reads %s", site_name(q->reader->site),
                  q->reader->site.graph->nodes[q->operand].name);
    return status;
}

static void note_original(Site site, const char *what) {
    if (site.graph)
        node_diag(site.graph, site.node, SEVERITY_NOTE, NULL, "%s %s", what, site_name(site));
}

// "x at [0, 2]", or "it": the value that the inquiry has reached.
static const char *value_words(const Inquiry *q) {
    const char *name = q->reader     ? q->reader->site.graph->nodes[q->operand].name
                       : *q->element ? "its value"
                                     : "it";
    return arena_printf(q->m->arena, "%s%s", name, q->element);
}

static Status blame_overwrite(Inquiry *q, const Contents *write, bool certain) {
    Machine *m = q->m;
    const char *cause;
    if (write->site.node < write->site.graph->n_inputs)
        cause = arena_printf(m->arena,
                             "the backward reads %s, which the caller overwrites once "
                             "the forward has returned",
                             site_name(write->site));
    else if (q->reader)
        cause = arena_printf(m->arena, "%s %s %s before %s reads it", site_name(write->site),
                             certain ? "overwrites" : "may overwrite", value_words(q),
                             site_name(q->reader->site));
    else
        cause =
            arena_printf(m->arena, "%s %s the value that it should have%s", site_name(write->site),
                         certain ? "overwrites" : "may overwrite", q->element);
    return conclude(q, certain ? STATUS_FINDING : STATUS_UNDECIDED, write->site, cause);
}

static const char *origin_words(Machine *m, const Trail *trail) {
    const Contents *origin = trail->origin;
    if (!trail->traced)
        return "several writes";
    if (!origin)
        return "uninitialized memory";
    bool given = origin->site.node < origin->site.graph->n_inputs;
    return arena_printf(m->arena, given ? "input %s" : "%s", site_name(origin->site));
}

static const Reading *find_reading(const Step *step, uint64_t label, uint32_t hint) {
    if (hint < step->count && step->readings[hint].label == label)
        return &step->readings[hint];
    for (uint32_t i = 0; i < step->count; i++)
        if (step->readings[i].label == label)
            return &step->readings[i];
    return NULL;
}

// The first operand of `got` that differs from its counterpart, which goes in *wanted.
static const Reading *first_difference(const Step *want, const Step *got, const Reading **wanted) {
    for (uint32_t i = 0; i < got->count; i++) {
        *wanted = find_reading(want, got->readings[i].label, i);
        if (*wanted && (*wanted)->seen.name != got->readings[i].seen.name)
            return &got->readings[i];
    }
    return NULL;
}

static bool has_unit_constant(const Value *args) {
    for (uint32_t i = 0; i < args->count; i++)
        if (value_number(&args->items[i], 2) == 0 || value_number(&args->items[i], 2) == 1)
            return true;
    return false;
}

// Whether algebra, which the machine does not know, might make a step return its operand.
static bool may_be_identity(const Step *step) {
    if (!step || step->writes)
        return false;
    if (!op_has(step->op, OP_POINTWISE))
        return !step->op->inplace_twin && !op_has(step->op, OP_FACTORY | OP_RANDOM) &&
               step->op->cost == COST_NONE;
    for (uint32_t i = 0; i < step->count; i++) {
        const Contents *operand = step->readings[i].seen.held.contents;
        const Step *maker = operand ? operand->step : NULL;
        if (maker && (op_has(maker->op, OP_FACTORY) || maker->op == step->op))
            return true;
    }
    return has_unit_constant(&site_node(step->site)->call->args);
}

static const char *callee(const Step *step) {
    return step->op->code == OP_TRITON_MUTATION ? "a kernel" : step->op->name;
}

// Compares the first pair of subgraphs of two calls that are named differently.
static Status blame_subgraphs(Inquiry *q, const Step *want, const Step *got) {
    const Node *a = site_node(want->site), *b = site_node(got->site);
    for (uint32_t slot = 0; slot < a->n_inputs && slot < b->n_inputs; slot++) {
        const Node *attr = &got->site.graph->nodes[b->inputs[slot]];
        const Graph *before = want->site.graph->nodes[a->inputs[slot]].detail->subgraph,
                    *after = attr->detail->subgraph;
        if (!before || !after ||
            subgraph_body(q->m, before)->name == subgraph_body(q->m, after)->name)
            continue;
        Status status = equiv_check(before, after, NULL);
        if (status == STATUS_OK)
            return blame_verdict(q->m, STATUS_UNDECIDED, got->site,
                                 "%s may differ: the subgraph %s has changed", q->subject,
                                 attr->name);
        node_diag(got->site.graph, got->site.node, SEVERITY_NOTE, NULL,
                  "that is in the subgraph %s, on which %s depends", attr->name, q->subject);
        return status;
    }
    return STATUS_OK;
}

// Two calls of which the operands explain nothing.
static Status blame_calls(Inquiry *q, const Step *want, const Step *got) {
    Machine *m = q->m;
    Str name = site_name(got->site);
    Status status = want->op_name == got->op_name ? blame_subgraphs(q, want, got) : STATUS_OK;
    if (status != STATUS_OK)
        return status;
    status = STATUS_FINDING;
    const char *cause;
    const Reading *wanted;
    if (want->filling && got->filling && want->filling != got->filling) {
        cause = arena_printf(m->arena, "%s fills with another number", name);
    } else if (want->op_name != got->op_name) {
        bool alike = op_has(want->op, OP_POINTWISE) && op_has(got->op, OP_POINTWISE) &&
                     want->count == got->count && want->constants == got->constants &&
                     want->op->brief != got->op->brief && !first_difference(want, got, &wanted);
        status = alike ? STATUS_FINDING : STATUS_UNDECIDED;
        cause = arena_printf(m->arena, "%s calls %s where the original calls %s", name, callee(got),
                             callee(want));
    } else if (want->overlaps != got->overlaps) {
        const Step *tangled = got->hazard ? got : want;
        status = tangled->hazard_certain ? STATUS_FINDING : STATUS_UNDECIDED;
        cause = arena_printf(m->arena, "%s%s %s", got->hazard ? "" : "only in the original, ",
                             site_name(tangled->site), tangled->hazard);
    } else if (want->constants != got->constants || want->count != got->count) {
        status = want->counts_from_end == got->counts_from_end ? STATUS_FINDING : STATUS_UNDECIDED;
        cause = arena_printf(m->arena, "%s calls %s with other arguments", name, callee(got));
    } else if (want->generator != got->generator) {
        cause = arena_printf(m->arena,
                             "%s draws other random numbers, as the generator is in "
                             "another state",
                             name);
    } else {
        status = op_has(got->op, OP_KNOWN) ? STATUS_FINDING : STATUS_UNDECIDED;
        cause = arena_printf(m->arena, "%s is not the same call of %s as in the original", name,
                             callee(got));
    }
    q->reader = NULL;
    conclude(q, status, got->site, cause);
    note_original(want->site, "the original is");
    return status;
}

static Status blame_origins(Inquiry *q, const Trail *want, const Trail *got) {
    Machine *m = q->m;
    const Contents *a = want->origin, *b = got->origin;
    const Step *wanted = a ? a->step : NULL, *made = b ? b->step : NULL;
    bool plain = want->traced && got->traced, same = plain && a && b && a->print == b->print;
    for (const Contents *const *o = (const Contents *[]){a, b, NULL}; plain && *o; o++)
        if (!(*o)->step && (*o)->site.node >= (*o)->site.graph->n_inputs &&
            site_node((*o)->site)->op->code != OP_ATTR)
            plain = !m->reader.inexact; // a view or a copy that was not worked out
    bool familiar = !made || machine_ran(m, made->key);
    bool refuted = plain && (same || !b || (familiar && !may_be_identity(wanted)));
    if (!refuted && wanted && made && plain)
        return blame_calls(q, wanted, made);
    const char *cause =
        same ? arena_printf(m->arena, "%s holds other elements of %s", value_words(q),
                            origin_words(m, got))
             : arena_printf(m->arena, "%s comes from %s, but in the original from %s",
                            value_words(q), origin_words(m, got), origin_words(m, want));
    Site site = q->reader ? q->reader->site : (Site){0};
    Status status = conclude(q, refuted ? STATUS_FINDING : STATUS_UNDECIDED, site, cause);
    if (a && !same)
        note_original(a->site, "the original value comes from");
    return status;
}

// With symbolic sizes, a write that could not be told apart from a read may still miss it.
static bool surely_hits(Machine *m, const Contents *write, const Trail *trail) {
    Mapping onward;
    return !m->reader.inexact ||
           mapping_through(&m->reader.bounds, &trail->read, write->patch->map, &onward);
}

// Looks at two tensors that differ. STATUS_OK means that they are the results of two steps, which
// should be compared next.
static Status examine(Inquiry *q, const Held held[2], const Step *steps[2]) {
    Machine *m = q->m;
    Site here = q->reader ? q->reader->site : (Site){0};
    q->element = "";
    Trail trails[2] = {{held[0].contents}, {held[1].contents}};
    for (uint32_t side = 0; side < 2; side++)
        mapping_copy(&trails[side].read, held[side].grid->read);
    bool alike = held[0].grid->shape == held[1].grid->shape;
    bool blind = held[0].grid->blind || held[1].grid->blind;
    if (!alike && !blind)
        return conclude(q, STATUS_FINDING, here,
                        arena_printf(m->arena, "%s has other sizes, or another dtype or device",
                                     value_words(q)));
    bool patched = (held[0].contents && held[0].contents->patch) ||
                   (held[1].contents && held[1].contents->patch);
    bool exact =
        !blind && mapping_is_static(held[0].grid->read) && mapping_is_static(held[1].grid->read);
    if (!blind && patched)
        narrow_down(q, held, trails);
    Print prints[2];
    for (uint32_t side = 0; side < 2; side++)
        prints[side] = contents_read(&m->reader, trails[side].contents, &trails[side].read);
    const Contents *write = trace_echo(q, &trails[1], prints[0]);
    write = write ? write : trace(q, &trails[1], prints[0], true);
    if (write)
        return blame_overwrite(q, write, exact || surely_hits(m, write, &trails[1]));
    write = trace(q, &trails[0], prints[1], false);
    if (write) {
        Status status = conclude(
            q, exact || surely_hits(m, write, &trails[0]) ? STATUS_FINDING : STATUS_UNDECIDED, here,
            arena_printf(m->arena, "%s lacks what the original's %s writes", value_words(q),
                         site_name(write->site)));
        note_original(write->site, "that write is");
        return status;
    }
    for (uint32_t side = 0; side < 2; side++)
        steps[side] = trails[side].traced && trails[side].origin ? trails[side].origin->step : NULL;
    if (steps[0] && steps[1] && steps[0]->op_name == steps[1]->op_name &&
        !machine_ran(m, steps[1]->key))
        return STATUS_OK;
    return blame_origins(q, &trails[0], &trails[1]);
}

// Moves on to two values. Returns a verdict, or STATUS_OK and the steps that made them.
static Status look_at(Inquiry *q, Seen want, Seen got, const Step *steps[2]) {
    Machine *m = q->m;
    Site here = q->reader ? q->reader->site : (Site){0};
    q->element = "";
    if (want.held.grid && got.held.grid) {
        if (held_name(m, want.held) != held_name(m, got.held))
            return examine(q, (Held[]){want.held, got.held}, steps);
        return conclude(q, STATUS_FINDING, here,
                        arena_printf(m->arena,
                                     "%s has the right values in another layout, which "
                                     "its user can tell",
                                     value_words(q)));
    }
    steps[0] = want.step;
    steps[1] = got.step;
    if (want.step && got.step && want.step->key != got.step->key)
        return STATUS_OK;
    bool certain = !want.step == !got.step && !want.vague && !got.vague;
    return conclude(q, certain ? STATUS_FINDING : STATUS_UNDECIDED, here,
                    arena_printf(m->arena, "%s is not what it is in the original", value_words(q)));
}

static Status compare_steps(Inquiry *q, const Step *steps[2]) {
    for (;;) {
        const Step *want = steps[0], *got = steps[1];
        const Reading *wanted = NULL, *reading = NULL;
        if (want->op_name == got->op_name && want->overlaps == got->overlaps)
            reading = first_difference(want, got, &wanted);
        if (!reading)
            return blame_calls(q, want, got);
        q->reader = got;
        q->operand = reading->node;
        if (q->steps > STEPS_TO_TRACE)
            return conclude(q, STATUS_UNDECIDED, got->site, "the difference lies too far back");
        Status status = look_at(q, wanted->seen, reading->seen, steps);
        if (status != STATUS_OK)
            return status;
    }
}

Status blame_value(Machine *m, Seen want, Seen got, Site place, const char *subject) {
    if (!m->explains)
        return STATUS_FINDING;
    Inquiry q = {m, subject, place};
    const Step *steps[2];
    Status status = look_at(&q, want, got, steps);
    return status == STATUS_OK ? compare_steps(&q, steps) : status;
}

Status blame_step(Machine *m, const Step *want, const Step *got, const char *subject) {
    if (!m->explains)
        return STATUS_FINDING;
    Inquiry q = {m, subject, got->site};
    return compare_steps(&q, (const Step *[]){want, got});
}

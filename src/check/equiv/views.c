// Views and view scatters. Layouts are worked out from the arguments, since a node's own type may
// date from before a rewrite moved its base.
#include "check/equiv/machine.h"

#include "rewrite/moved.h"

typedef enum ViewForm { VIEW_NODE, VIEW_OF_SCATTER, VIEW_OF_V2 } ViewForm;

typedef struct View {
    ViewForm form;
    OpCode code;
    const Node *describer; // has the arguments: for a part, the split
    const Type *type;      // of the view, as annotated
    const Type *base_type;
    const char *prefix; // of a v2 argument's keywords
} View;

static const Value *v2_keyword(Machine *m, const View *view, const char *field) {
    return dict_get(&view->describer->call->kwargs,
                    arena_printf(m->arena, "%s_%s", view->prefix, field));
}

static uint64_t argument_name(Machine *m, const Node *node, const Value *v) {
    NodeId operand = node_operand(node, v);
    if (operand != NO_NODE)
        return datum_see(m, &m->frame.data[operand]).name;
    if (!v || v->kind < VALUE_LIST)
        return constant_name(m, v ? v : &NONE_VALUE);
    uint64_t name = name_pair(value_is_sequence(v) ? VALUE_LIST : v->kind, v->count);
    for (uint32_t i = 0; i < value_width(v); i++)
        name = name_pair(name, argument_name(m, node, &v->items[i]));
    return name;
}

// The same for a view, its scatter and a v2 argument that describes it.
static uint64_t view_key(Machine *m, const View *view) {
    const Node *node = view->describer;
    uint64_t key = view->code == OP_OTHER ? op_facts(m, node->op).name : view->code;
    if (view->form == VIEW_OF_V2) {
        static const char *const fields[2][3] = {{"size", "stride", "storage_offset"},
                                                 {"slice_dim", "slice_start", "slice_end"}};
        bool is_slice = view->code == OP_SLICE;
        for (uint32_t i = 0; i < 3; i++)
            key = name_pair(key, argument_name(m, node, v2_keyword(m, view, fields[is_slice][i])));
        return is_slice ? name_pair(key, scalar_name(1)) : key;
    }
    uint32_t count = node->op->n_params ? node->op->n_params : node->call->args.count;
    for (uint32_t i = view->form == VIEW_OF_SCATTER ? 2 : 1; i < count; i++)
        key = name_pair(key, argument_name(m, node, node_param(node, i)));
    const Node *running = site_node(m->site);
    if (running != node)
        key = name_pair(key, argument_name(m, running, value_at(&running->call->args, 1)));
    return key;
}

static const Dtype *view_dtype(const View *view, const Grid *base) {
    if (view->code == OP_VIEW_DTYPE) {
        const Value *dtype = node_param(view->describer, 1);
        return dtype && dtype->kind == VALUE_DTYPE ? dtype->dtype : NULL;
    }
    static const char *const pairs[][2] = {
        {"float16", "complex32"}, {"float32", "complex64"}, {"float64", "complex128"}};
    bool to_real = view->code == OP_VIEW_AS_REAL;
    if (!to_real && view->code != OP_VIEW_AS_COMPLEX)
        return base->dtype;
    for (uint32_t i = 0; i < COUNT_OF(pairs); i++)
        if (base->dtype == dtype_named(pairs[i][to_real]))
            return dtype_named(pairs[i][!to_real]);
    return NULL;
}

// The tracer's guards may have simplified a size, Min(s0, 1024) to s0. Both programs then use the
// spelling that the first one gave.
static void respell_sizes(Machine *m, const Type *type, Layout *layout, Dim *sizes) {
    bool annotated = machine_is_first(m) && type_is_tensor(type) && type->rank == layout->rank;
    for (uint32_t d = 0; d < layout->rank; d++) {
        uint64_t size = size_pinned(m, layout->sizes[d]), key = name_pair(SALT_SIZE, size);
        bool compound = dim_is_symbolic((Dim)size) && !dim_as_symbol(m->ctx, (Dim)size);
        bool respelled = annotated && type->sizes[d] != DIM_UNKNOWN;
        if (compound)
            size = machine_first(m, key, respelled ? (uint64_t)type->sizes[d] : size);
        sizes[d] = (Dim)size;
    }
    layout->sizes = sizes;
}

// Two spellings of one size may leave a symbol a single value: s0 - 2 and 2.
static void pin_symbol(Machine *m, Dim a, Dim b) {
    enum { MOST_PINS = 8 };
    Dim difference = size_pinned(m, dim_sub(m->ctx, a, b));
    if (!dim_is_symbolic(difference) || m->pins.count == MOST_PINS)
        return;
    uint32_t count;
    const DimTerm *terms = dim_terms(m->ctx, difference, &count);
    for (const DimTerm *term = terms; term < terms + count; term++) {
        const Symbol *symbol = term->count == 1 ? term->atoms[0]->symbol : NULL;
        if (!symbol || (term->coefficient != 1 && term->coefficient != -1))
            continue;
        Dim value = dim_sub(m->ctx, dim_symbol(m->ctx, symbol->name),
                            dim_mul(m->ctx, term->coefficient, difference));
        if (value > 0) {
            VEC_PUSH(m->arena, m->pins, (Pin){symbol, value});
            return;
        }
    }
}

static void learn_sizes(Machine *m, const Graph *g) {
    for (NodeId id = g->n_inputs; symbols_all(m->ctx).count && id < g->count; id++) {
        const Node *node = &g->nodes[id];
        bool scatters = node->op->code == OP_SLICE_SCATTER;
        bool cuts = node->op->code == OP_SLICE || node->op->code == OP_GETITEM;
        NodeId base = scatters ? node_operand_at(node, 0) : cuts ? node_viewed(g, id) : NO_NODE;
        NodeId part = scatters ? node_operand_at(node, 1) : id;
        if (base == NO_NODE || part == NO_NODE || !type_is_tensor(g->nodes[part].type))
            continue;
        Layout layout = layout_of_type(g->nodes[base].type, 0);
        layout = (scatters ? layout_of_scatter : layout_of_view)(m->arena, g, id, &layout);
        Dim sizes[GRID_RANK];
        const Type *type = g->nodes[part].type;
        if (!layout_known(&layout) || layout.rank > GRID_RANK || layout.rank != type->rank)
            continue;
        respell_sizes(m, type, &layout, sizes);
        for (uint32_t d = 0; d < layout.rank; d++)
            pin_symbol(m, sizes[d], type->sizes[d]);
    }
}

void views_learn_sizes(Machine *m, const Graph *g) {
    learn_sizes(m, g);
    if (m->pins.count) // the sizes are spelled otherwise now
        learn_sizes(m, g);
}

static const Grid *work_out_grid(Machine *m, const View *view, const Grid *base) {
    const Graph *g = m->site.graph;
    NodeId id = m->site.node;
    Layout layout = view->form == VIEW_NODE ? layout_of_view(m->arena, g, id, &base->layout)
                    : view->form == VIEW_OF_SCATTER
                        ? layout_of_scatter(m->arena, g, id, &base->layout)
                        : layout_of_v2_argument(m->arena, g, id, view->prefix, &base->layout);
    if (!layout_known(&layout) || layout.rank > GRID_RANK)
        return NULL;
    Dim sizes[GRID_RANK];
    respell_sizes(m, view->type, &layout, sizes);
    layout.offset = bounds_simplify(&m->reader.bounds, layout.offset);
    return grid_of_layout(m, &layout, view_dtype(view, base), base);
}

// The layers of a model take the same views of the same layouts.
static const Grid *view_grid(Machine *m, const View *view, const Grid *base) {
    if (view->form == VIEW_OF_V2)
        return work_out_grid(m, view, base);
    const Node *node = view->describer, *running = site_node(m->site);
    uint64_t key = name_pair(base->exact, MAP_PAIR(node->op->index, node->call->index));
    key = name_pair(key, MAP_PAIR(view->type->index, running->call->index));
    for (uint32_t slot = 1; slot < node->n_inputs; slot++)
        key = name_pair(key, m->site.graph->nodes[node->inputs[slot]].type->index);
    uint32_t index = map_get(&m->views, key);
    if (index != MAP_NONE)
        return m->grids.items[index];
    const Grid *grid = work_out_grid(m, view, base);
    map_put(m->arena, &m->views, key, m->grids.count);
    VEC_PUSH(m->arena, m->grids, grid);
    return grid;
}

static bool is_full_slice(Machine *m, const View *view) {
    if (view->code != OP_SLICE)
        return false;
    const Node *node = view->describer;
    uint32_t first = view->form == VIEW_OF_SCATTER ? 3 : 2;
    bool v2 = view->form == VIEW_OF_V2;
    const Value *start = v2 ? v2_keyword(m, view, "slice_start") : node_param(node, first);
    const Value *end = v2 ? v2_keyword(m, view, "slice_end") : node_param(node, first + 1);
    return (!start || start->kind == VALUE_NONE || value_int(start, 1) == 0) &&
           (!end || end->kind == VALUE_NONE || value_int(end, 0) == INT64_MAX) &&
           (v2 || value_int(node_param(node, first + 2), 0) == 1);
}

// `view` raises on strides that do not allow it. What cannot be proved must have been done before.
static void vouch_for_view(Machine *m, const Tensor *base, uint64_t shape, bool impossible) {
    if (machine_precedent(
            m, name_triple(SALT_VIEW, name_pair(base->strides, base->grid->shape), shape)))
        return;
    const char *name = site_node(m->site)->name;
    if (impossible)
        machine_fault(m, STATUS_FINDING, "%s would raise: its operand's strides allow no such view",
                      name);
    else
        machine_fault(m, STATUS_UNDECIDED, "the strides of %s's operand may allow no such view",
                      name);
}

static void vouch_for_bounds(Machine *m, const Tensor *view) {
    const Grid *allocated = view->buffer->allocated;
    if (!allocated || view->grid->empty)
        return;
    Dim end = mapping_footprint(m->ctx, view->grid->read).high;
    Dim size = mapping_footprint(m->ctx, allocated->read).high;
    if (dim_lt(m->ctx, size, end) && !machine_precedent(m, name_triple(SALT_SIZE, end, size)))
        machine_fault(m, STATUS_FINDING, "%s would raise: it reaches beyond its storage",
                      site_node(m->site)->name);
}

static Tensor place_view(Machine *m, const View *view, const Tensor *base, const Grid *grid) {
    bool may_repeat = view->code == OP_AS_STRIDED || view->code == OP_UNFOLD ||
                      (view->code == OP_EXPAND && grid->shape != base->grid->shape);
    Tensor tensor = {base->buffer, grid,       grid->strides,
                     grid->order,  base->real, grid->nested || (base->distinct && !may_repeat)};
    if (view->code == OP_AS_STRIDED) {
        vouch_for_bounds(m, &tensor);
        tensor_addressed(base);
    }
    if (base->real)
        return tensor;
    if (grid->name == base->grid->name)
        return (Tensor){base->buffer, grid, base->strides, base->order, .distinct = base->distinct};
    if (view->code == OP_VIEW)
        vouch_for_view(m, base, grid->shape, false);
    tensor.order = tensor.strides = name_triple(base->strides, base->grid->strides, grid->strides);
    return tensor;
}

// The type of a view whose layout could not be worked out. Its annotated strides hold only if its
// base still has those that it was annotated with.
static const Type *view_type(Machine *m, const View *view, const Tensor *base, uint64_t key) {
    const Grid *annotated = grid_of_type(m, view->base_type);
    bool current = view->form == VIEW_NODE && base->real && annotated &&
                   type_has_real_strides(view->base_type) && annotated->strides == base->strides;
    const Node *running = site_node(m->site);
    int64_t index =
        running == view->describer ? 0 : value_int(value_at(&running->call->args, 1), -1);
    return type_trusted(m, &(Claim){view->type, name_triple(SALT_VIEW, key, base->grid->shape),
                                    base->strides, view->form == VIEW_NODE ? view->describer : NULL,
                                    (uint32_t)index, .stale = !current});
}

static Tensor view_outline(Machine *m, const Type *type, const Tensor *base, uint64_t key) {
    uint64_t origin = name_triple(key, base->strides, base->grid->shape);
    Tensor outline = tensor_outline(m, type, name_pair(key, base->grid->shape), origin);
    if (outline.real && base->real && (outline.distinct || grid_repeats(outline.grid)))
        return outline;
    return (Tensor){NULL, outline.grid->row_major, origin, origin, .distinct = true};
}

static Tensor derive_view(Machine *m, const View *view, const Tensor *base) {
    bool reshapes = view->code == OP_VIEW || view->code == OP_RESHAPE;
    uint64_t key = view_key(m, &(View){view->form, reshapes ? OP_VIEW : view->code, view->describer,
                                       .prefix = view->prefix});
    const Op *op = view->describer->op;
    bool addresses =
        view->code == OP_AS_STRIDED || (view->code == OP_OTHER && op_has(op, OP_READS_STORAGE));
    const Type *type = view_type(m, view, base, key);
    const Grid *annotated = base->grid->blind ? NULL : grid_of_type(m, type);
    if (annotated && annotated->dtype != base->grid->dtype)
        annotated = NULL;
    Tensor outline = view_outline(m, type, base, key);
    bool settled = reshapes && annotated && base->real && mapping_is_static(base->grid->read) &&
                   mapping_is_static(annotated->read);
    if (view->code == OP_RESHAPE && settled)
        return tensor_allocate(m, tensor_on_grid(annotated->row_major),
                               held_reshaped(m, tensor_held(m, base), annotated));
    if (view->code == OP_VIEW)
        vouch_for_view(m, base, outline.grid->shape, settled);
    Derive how = addresses               ? DERIVE_ADDRESSES
                 : reshapes && annotated ? DERIVE_RESHAPE
                                         : DERIVE_ELEMENTS;
    Tensor tensor = tensor_derive(m, base, outline, how, key, view->code == OP_RESHAPE);
    // `imag` negates only what is conjugated.
    tensor.buffer->flipped |= op_has(op, OP_FLIPS_BIT) && !text_is(op->brief, "imag");
    return tensor;
}

static Tensor take_view(Machine *m, const View *view, const Tensor *base) {
    if (view->code == OP_ALIAS || (base->grid->blind && is_full_slice(m, view)))
        return *base;
    bool needs_real = view->code == OP_AS_STRIDED || view->code == OP_RESHAPE;
    bool possible = !base->grid->blind && view->code != OP_OTHER && (base->real || !needs_real) &&
                    (view->code != OP_AS_STRIDED || !base->buffer->path);
    const Grid *grid = possible ? view_grid(m, view, base->grid) : NULL;
    return grid ? place_view(m, view, base, grid) : derive_view(m, view, base);
}

static const Type *operand_type(const Machine *m, const Node *node, uint32_t slot) {
    return m->site.graph->nodes[node->inputs[slot]].type;
}

static bool has_parts(const Machine *m, const Node *node) {
    OpCode code = node->op->code;
    if (code == OP_SPLIT || code == OP_CHUNK || code == OP_UNBIND)
        return true;
    return code == OP_OTHER && !type_is_tensor(node->type) && m->frame.indexed[m->site.node];
}

static void vouch_for_dtype_view(Machine *m, const View *view, const Tensor *base) {
    const Layout *layout = &base->grid->layout;
    const Dtype *dtype = view_dtype(view, base->grid);
    const char *name = site_node(m->site)->name;
    if (base->buffer->flipped &&
        !machine_precedent(m, name_triple(SALT_CONVERT, base->buffer->path, view->code)))
        machine_fault(m, STATUS_UNDECIDED, "%s may raise: its operand may be conjugated or negated",
                      name);
    if (!dtype || !layout->rank || dtype->bytes == layout->width || view->code == OP_VIEW_AS_REAL)
        return;
    Dim last = layout->strides[layout->rank - 1];
    if (!base->real)
        vouch_for_view(m, base, dtype->bytes, false);
    else if (last != 1 && !machine_precedent(m, name_triple(SALT_CONVERT, layout->rank, last)))
        machine_fault(m, STATUS_FINDING, "%s would raise: its operand's last stride is not 1",
                      name);
}

Datum run_view(Machine *m) {
    const Node *node = site_node(m->site);
    Tensor base = machine_tensor(m, 0);
    View view = {VIEW_NODE, node->op->code, node, node->type, operand_type(m, node, 0)};
    if (view.code == OP_VIEW_DTYPE || view.code == OP_VIEW_AS_COMPLEX ||
        view.code == OP_VIEW_AS_REAL)
        vouch_for_dtype_view(m, &view, &base);
    if (has_parts(m, node))
        return (Datum){DATUM_PARTS, .name = view_key(m, &view), .tensor = base};
    return datum_of_tensor(take_view(m, &view, &base));
}

// Python's indexing gives a view or a copy, depending on the index.
Datum run_indexing(Machine *m) {
    const Node *node = site_node(m->site);
    Tensor base = machine_tensor(m, 0);
    View view = {VIEW_NODE, OP_OTHER, node, node->type, operand_type(m, node, 0)};
    uint64_t key = view_key(m, &view);
    return datum_of_tensor(
        tensor_derive(m, &base, view_outline(m, view_type(m, &view, &base, key), &base, key),
                      DERIVE_ELEMENTS, key, true));
}

Datum run_part(Machine *m) {
    const Node *node = site_node(m->site);
    const Datum *parts = &m->frame.data[node->inputs[0]];
    const Node *split = &m->site.graph->nodes[node->inputs[0]];
    // A forward could return the parts whole; then their arguments are out of reach.
    if (!op_has(split->op, OP_IS_VIEW) || !split->n_inputs) {
        uint64_t key = item_name(m, parts->name, &node->call->args.items[1]);
        Tensor outline = tensor_outline(m, type_of_kind(m->ctx, TYPE_UNKNOWN), key, key);
        return datum_of_tensor(
            tensor_derive(m, &parts->tensor, outline, DERIVE_ELEMENTS, key, false));
    }
    View view = {VIEW_NODE, split->op->code, split, node->type, operand_type(m, split, 0)};
    return datum_of_tensor(take_view(m, &view, &parts->tensor));
}

static OpCode view_of_scatter(OpCode code) {
    return code == OP_SLICE_SCATTER      ? OP_SLICE
           : code == OP_SELECT_SCATTER   ? OP_SELECT
           : code == OP_DIAGONAL_SCATTER ? OP_DIAGONAL
                                         : OP_AS_STRIDED;
}

Datum run_scatter(Machine *m) {
    const Node *node = site_node(m->site);
    const Value *source = node_param(node, 1);
    if (node_operand(node, source) == NO_NODE)
        return run_call(m);
    Tensor base = machine_tensor(m, 0), from = machine_tensor(m, source->slot);
    Tensor copy = copy_for_writing(m, &base);
    View view = {VIEW_OF_SCATTER, view_of_scatter(node->op->code), node,
                 operand_type(m, node, source->slot), operand_type(m, node, 0)};
    Tensor to = take_view(m, &view, &copy);
    copy_into(m, &to, &from, false);
    return datum_of_tensor(copy);
}

Tensor view_for_v2(Machine *m, const Tensor *base, const char *prefix) {
    const Type *unknown = type_of_kind(m->ctx, TYPE_UNKNOWN);
    View view = {VIEW_OF_V2, OP_ALIAS, site_node(m->site), unknown, unknown, prefix};
    if (v2_keyword(m, &view, "size"))
        view.code = OP_AS_STRIDED;
    else if (v2_keyword(m, &view, "slice_dim"))
        view.code = OP_SLICE;
    return take_view(m, &view, base);
}

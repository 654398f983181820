// Views and view scatters. Layouts are worked out from the arguments, since a node's own type may
// date from before a rewrite moved its base.
#include "check/equiv/run.h"

#include "shape/replay.h"

typedef enum ViewForm { VIEW_NODE, VIEW_OF_SCATTER, VIEW_OF_V2 } ViewForm;

typedef struct View {
    ViewForm form;
    OpCode code;
    const Node *describer; // has the arguments: for a part, the split
    const Type *type;      // of the view, as annotated
    const Type *base_type;
    const BaseView *of_v2; // an argument of auto_functionalized_v2
} View;

static uint64_t argument_hash(Interpreter *in, const Node *node, const Value *v) {
    NodeId operand = node_operand(node, v);
    if (operand != NO_NODE)
        return value_read(in, &in->frame.values[operand]).hash;
    if (!v || v->kind < VALUE_LIST)
        return constant_hash(v ? v : &NONE_VALUE);
    uint64_t hash = container_hash(v);
    for (uint32_t i = 0; i < value_width(v); i++)
        hash = hash_pair(hash, argument_hash(in, node, &v->items[i]));
    return hash;
}

// The same for a view, its scatter and a v2 argument that describes it.
static uint64_t view_key(Interpreter *in, const View *view) {
    const Node *node = view->describer;
    uint64_t key = view->code == OP_OTHER ? op_facts(in, node->op)->hash : view->code;
    if (view->form == VIEW_OF_V2) {
        for (uint32_t i = 0; i < COUNT_OF(view->of_v2->args); i++)
            key = hash_pair(key, argument_hash(in, node, view->of_v2->args[i]));
        return view->code == OP_SLICE ? hash_pair(key, scalar_hash(1)) : key;
    }
    uint32_t count = node->op->n_params ? node->op->n_params : node->call->args.count;
    for (uint32_t i = view->form == VIEW_OF_SCATTER ? 2 : 1; i < count; i++)
        key = hash_pair(key, argument_hash(in, node, node_param(node, i)));
    const Node *running = ref_node(in->site);
    if (running != node)
        key = hash_pair(key, argument_hash(in, running, value_at(&running->call->args, 1)));
    return key;
}

static const Dtype *view_dtype(const View *view, const TensorMeta *base) {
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
// spelling that the original gave.
static void respell_sizes(Interpreter *in, const Type *type, Layout *layout, Dim *sizes) {
    bool annotated = in_original(in) && type_is_tensor(type) && type->rank == layout->rank;
    for (uint32_t d = 0; d < layout->rank; d++) {
        uint64_t size = with_fixed_symbols(in->mem, layout->sizes[d]),
                 key = hash_pair(SALT_SIZE, size);
        bool compound = dim_is_symbolic((Dim)size) && !dim_as_symbol(in->ctx, (Dim)size);
        bool respelled = annotated && type->sizes[d] != DIM_UNKNOWN;
        if (compound)
            size = first_number(in, key, respelled ? (uint64_t)type->sizes[d] : size);
        sizes[d] = (Dim)size;
    }
    layout->sizes = sizes;
}

// Two spellings of one size may leave a symbol a single value: s0 - 2 and 2.
static void fix_symbol(Interpreter *in, Dim a, Dim b) {
    enum { MOST_FIXED = 8 };
    Dim difference = with_fixed_symbols(in->mem, dim_sub(in->ctx, a, b));
    if (!dim_is_symbolic(difference) || in->mem->fixed.count == MOST_FIXED)
        return;
    uint32_t count;
    const DimTerm *terms = dim_terms(in->ctx, difference, &count);
    for (const DimTerm *term = terms; term < terms + count; term++) {
        const Symbol *symbol = term->count == 1 ? term->atoms[0]->symbol : NULL;
        if (!symbol || (term->coefficient != 1 && term->coefficient != -1))
            continue;
        Dim value = dim_sub(in->ctx, dim_symbol(in->ctx, symbol->name),
                            dim_mul(in->ctx, term->coefficient, difference));
        if (value > 0) {
            VEC_PUSH(in->arena, in->mem->fixed, (FixedSymbol){symbol, value});
            return;
        }
    }
}

static void learn_sizes(Interpreter *in, const Graph *g) {
    for (NodeId id = g->n_inputs; symbols_all(in->ctx).count && id < g->count; id++) {
        const Node *node = &g->nodes[id];
        bool scatters = node->op->code == OP_SLICE_SCATTER;
        bool cuts = node->op->code == OP_SLICE || node->op->code == OP_GETITEM;
        NodeId base = scatters ? node_operand_at(node, 0) : cuts ? node_viewed(g, id) : NO_NODE;
        NodeId part = scatters ? node_operand_at(node, 1) : id;
        if (base == NO_NODE || part == NO_NODE || !type_is_tensor(g->nodes[part].type))
            continue;
        Layout layout = layout_of_type(g->nodes[base].type, 0);
        layout = (scatters ? layout_of_scatter : layout_of_view)(in->arena, g, id, &layout);
        Dim sizes[META_RANK];
        const Type *type = g->nodes[part].type;
        if (!layout_known(&layout) || layout.rank > META_RANK || layout.rank != type->rank)
            continue;
        respell_sizes(in, type, &layout, sizes);
        for (uint32_t d = 0; d < layout.rank; d++)
            fix_symbol(in, sizes[d], type->sizes[d]);
    }
}

void views_learn_sizes(Interpreter *in, const Graph *g) {
    learn_sizes(in, g);
    if (in->mem->fixed.count) // the sizes are spelled otherwise now
        learn_sizes(in, g);
}

static const TensorMeta *work_out_meta(Interpreter *in, const View *view, const TensorMeta *base) {
    const Graph *g = in->site.graph;
    NodeId id = in->site.node;
    Layout layout = view->form == VIEW_NODE ? layout_of_view(in->arena, g, id, &base->layout)
                    : view->form == VIEW_OF_SCATTER
                        ? layout_of_scatter(in->arena, g, id, &base->layout)
                        : layout_of_base_view(in->arena, g, id, view->of_v2, &base->layout);
    if (!layout_known(&layout) || layout.rank > META_RANK)
        return NULL;
    Dim sizes[META_RANK];
    respell_sizes(in, view->type, &layout, sizes);
    layout.offset = bounds_simplify(&in->mem->reader.bounds, layout.offset);
    return meta_of_layout(in->mem, &layout, view_dtype(view, base), base);
}

// The layers of a model take the same views of the same layouts.
static const TensorMeta *view_meta(Interpreter *in, const View *view, const TensorMeta *base) {
    if (view->form == VIEW_OF_V2)
        return work_out_meta(in, view, base);
    const Node *node = view->describer, *running = ref_node(in->site);
    uint64_t key = hash_pair(base->exact, MAP_PAIR(node->op->index, node->call->index));
    key = hash_pair(key, MAP_PAIR(view->type->index, running->call->index));
    if (running != node) // a split may have thousands of operands, and as many parts
        key = hash_pair(key, in->frame.values[running->inputs[0]].hash);
    for (uint32_t slot = 1; running == node && slot < node->n_inputs; slot++)
        key = hash_pair(key, in->site.graph->nodes[node->inputs[slot]].type->index);
    const TensorMeta *meta = memo_get(&in->views, key);
    return meta ? meta : memo_put(in->arena, &in->views, key, work_out_meta(in, view, base));
}

static bool is_full_slice(const View *view) {
    if (view->code != OP_SLICE)
        return false;
    const Node *node = view->describer;
    uint32_t first = view->form == VIEW_OF_SCATTER ? 3 : 2;
    bool v2 = view->form == VIEW_OF_V2;
    const Value *start = v2 ? view->of_v2->args[1] : node_param(node, first);
    const Value *end = v2 ? view->of_v2->args[2] : node_param(node, first + 1);
    return (!start || start->kind == VALUE_NONE || value_int(start, 1) == 0) &&
           (!end || end->kind == VALUE_NONE || value_int(end, 0) == INT64_MAX) &&
           (v2 || value_int(node_param(node, first + 2), 0) == 1);
}

// `view` raises on strides that do not allow it. If unsure, the original must have done the same.
static void check_view_possible(Interpreter *in, const AbsTensor *base, uint64_t shape,
                                bool impossible) {
    if (original_did(in,
                     hash_triple(SALT_VIEW, hash_pair(base->strides, base->meta->shape), shape)))
        return;
    const char *name = ref_node(in->site)->name;
    if (impossible)
        note_difference(in, STATUS_FINDING,
                        "%s would raise: its operand's strides allow no such view", name);
    else
        note_difference(in, STATUS_UNDECIDED, "the strides of %s's operand may allow no such view",
                        name);
}

static void check_in_bounds(Interpreter *in, const AbsTensor *view) {
    const TensorMeta *allocated = view->storage->allocated;
    if (!allocated || view->meta->empty)
        return;
    Dim end = mapping_footprint(in->ctx, view->meta->read).high;
    Dim size = mapping_footprint(in->ctx, allocated->read).high;
    if (dim_lt(in->ctx, size, end) && !original_did(in, hash_triple(SALT_SIZE, end, size)))
        note_difference(in, STATUS_FINDING, "%s would raise: it reaches beyond its storage",
                        ref_node(in->site)->name);
}

static AbsTensor place_view(Interpreter *in, const View *view, const AbsTensor *base,
                            const TensorMeta *meta) {
    bool may_repeat = view->code == OP_AS_STRIDED || view->code == OP_UNFOLD ||
                      (view->code == OP_EXPAND && meta->shape != base->meta->shape);
    AbsTensor tensor = {base->storage,       meta,
                        meta->strides,       meta->order,
                        base->strides_known, meta->injective || (base->distinct && !may_repeat)};
    if (view->code == OP_AS_STRIDED) {
        check_in_bounds(in, &tensor);
        tensor_addressed(base);
    }
    if (base->strides_known)
        return tensor;
    if (meta->hash == base->meta->hash)
        return (AbsTensor){base->storage, meta, base->strides, base->order,
                           .distinct = base->distinct};
    if (view->code == OP_VIEW)
        check_view_possible(in, base, meta->shape, false);
    tensor.order = tensor.strides = hash_triple(base->strides, base->meta->strides, meta->strides);
    return tensor;
}

// The type of a view whose layout could not be worked out. Its annotated strides hold only if its
// base still has those that it was annotated with.
static const Type *view_type(Interpreter *in, const View *view, const AbsTensor *base,
                             uint64_t key) {
    const TensorMeta *annotated = meta_of_type(in->mem, view->base_type);
    bool current = view->form == VIEW_NODE && base->strides_known && annotated &&
                   type_has_real_strides(view->base_type) && annotated->strides == base->strides;
    const Node *running = ref_node(in->site);
    int64_t index =
        running == view->describer ? 0 : value_int(value_at(&running->call->args, 1), -1);
    return checked_type(
        in,
        &(Annotation){view->type,
                      hash_triple(SALT_VIEW, key + MAP_KEY(base->meta->dtype), base->meta->shape),
                      base->strides, view->form == VIEW_NODE ? view->describer : NULL,
                      (uint32_t)index, .stale = !current});
}

static AbsTensor unplaced_view(Interpreter *in, const Type *type, const AbsTensor *base,
                               uint64_t key) {
    uint64_t origin = hash_triple(key, base->strides, base->meta->shape);
    AbsTensor unallocated =
        tensor_of_type(in->mem, type, hash_pair(key, base->meta->shape), origin);
    return base->strides_known ? unallocated : tensor_without_strides(unallocated.meta, origin);
}

static AbsTensor take_opaque_view(Interpreter *in, const View *view, const AbsTensor *base) {
    bool reshapes = view->code == OP_VIEW || view->code == OP_RESHAPE;
    uint64_t key = view_key(in, &(View){view->form, reshapes ? OP_VIEW : view->code,
                                        view->describer, .of_v2 = view->of_v2});
    const Op *op = view->describer->op;
    bool addresses =
        view->code == OP_AS_STRIDED || (view->code == OP_OTHER && op_has(op, OP_READS_STORAGE));
    const Type *type = view_type(in, view, base, key);
    const TensorMeta *annotated = base->meta->sizes_unknown ? NULL : meta_of_type(in->mem, type);
    if (annotated && annotated->dtype != base->meta->dtype)
        annotated = NULL;
    AbsTensor unallocated = unplaced_view(in, type, base, key);
    bool settled = reshapes && annotated && base->strides_known &&
                   mapping_is_static(base->meta->read) && mapping_is_static(annotated->read);
    if (view->code == OP_RESHAPE && settled)
        return tensor_allocate(
            in->mem, tensor_on_meta(annotated->row_major),
            elements_reshaped(in->mem, tensor_elements(in->mem, base), annotated));
    if (view->code == OP_VIEW)
        check_view_possible(in, base, unallocated.meta->shape, settled);
    ViewReach how = addresses               ? REACH_ADDRESSES
                    : reshapes && annotated ? REACH_RESHAPE
                                            : REACH_ELEMENTS;
    AbsTensor tensor = opaque_view(in->mem, base, unallocated, how, key, view->code == OP_RESHAPE);
    // `imag` negates only what is conjugated.
    tensor.storage->conj_or_neg |= op_has(op, OP_FLIPS_BIT) && !text_is(op->brief, "imag");
    return tensor;
}

static AbsTensor take_view(Interpreter *in, const View *view, const AbsTensor *base) {
    if (view->code == OP_ALIAS || (base->meta->sizes_unknown && is_full_slice(view)))
        return *base;
    bool needs_real = view->code == OP_AS_STRIDED || view->code == OP_RESHAPE;
    bool possible = !base->meta->sizes_unknown && view->code != OP_OTHER &&
                    (base->strides_known || !needs_real) &&
                    (view->code != OP_AS_STRIDED || !base->storage->provenance);
    const TensorMeta *meta = possible ? view_meta(in, view, base->meta) : NULL;
    return meta ? place_view(in, view, base, meta) : take_opaque_view(in, view, base);
}

static const Type *operand_type(const Interpreter *in, const Node *node, uint32_t slot) {
    return in->site.graph->nodes[node->inputs[slot]].type;
}

static bool has_parts(const Interpreter *in, const Node *node) {
    OpCode code = node->op->code;
    if (code == OP_SPLIT || code == OP_CHUNK || code == OP_UNBIND)
        return true;
    return code == OP_OTHER && !type_is_tensor(node->type) && in->frame.indexed[in->site.node];
}

static void check_dtype_view(Interpreter *in, const View *view, const AbsTensor *base) {
    const Layout *layout = &base->meta->layout;
    const Dtype *dtype = view_dtype(view, base->meta);
    const char *name = ref_node(in->site)->name;
    tensor_fix_scale(in->mem, base);
    if (base->storage->conj_or_neg &&
        !original_did(in, hash_triple(SALT_CONVERT, base->storage->provenance, view->code)))
        note_difference(in, STATUS_UNDECIDED,
                        "%s may raise: its operand may be conjugated or negated", name);
    if (!dtype || !layout->rank || dtype->bytes == layout->width || view->code == OP_VIEW_AS_REAL)
        return;
    Dim last = layout->strides[layout->rank - 1];
    if (!base->strides_known)
        check_view_possible(in, base, dtype->bytes, false);
    else if (last != 1 && !original_did(in, hash_triple(SALT_CONVERT, layout->rank, last)))
        note_difference(in, STATUS_FINDING, "%s would raise: its operand's last stride is not 1",
                        name);
}

AbsValue run_view(Interpreter *in) {
    const Node *node = ref_node(in->site);
    AbsTensor base = operand_tensor(in, 0);
    View view = {VIEW_NODE, node->op->code, node, node->type, operand_type(in, node, 0)};
    if (view.code == OP_VIEW_DTYPE || view.code == OP_VIEW_AS_COMPLEX ||
        view.code == OP_VIEW_AS_REAL)
        check_dtype_view(in, &view, &base);
    if (has_parts(in, node))
        return (AbsValue){ABS_PARTS, .hash = view_key(in, &view), .tensor = base};
    return tensor_as_value(take_view(in, &view, &base));
}

// Python's indexing gives a view or a copy, depending on the index.
AbsValue run_indexing(Interpreter *in) {
    const Node *node = ref_node(in->site);
    AbsTensor base = operand_tensor(in, 0);
    View view = {VIEW_NODE, OP_OTHER, node, node->type, operand_type(in, node, 0)};
    uint64_t key = view_key(in, &view);
    return tensor_as_value(
        opaque_view(in->mem, &base, unplaced_view(in, view_type(in, &view, &base, key), &base, key),
                    REACH_ELEMENTS, key, true));
}

AbsValue run_part(Interpreter *in) {
    const Node *node = ref_node(in->site);
    const AbsValue *parts = &in->frame.values[node->inputs[0]];
    const Node *split = &in->site.graph->nodes[node->inputs[0]];
    // A forward could return the parts whole; then their arguments are out of reach.
    if (!op_has(split->op, OP_IS_VIEW) || !split->n_inputs) {
        uint64_t key = item_hash(parts->hash, &node->call->args.items[1]);
        AbsTensor unallocated =
            tensor_of_type(in->mem, type_of_kind(in->ctx, TYPE_UNKNOWN), key, key);
        return tensor_as_value(
            opaque_view(in->mem, &parts->tensor, unallocated, REACH_ELEMENTS, key, false));
    }
    View view = {VIEW_NODE, split->op->code, split, node->type, operand_type(in, split, 0)};
    return tensor_as_value(take_view(in, &view, &parts->tensor));
}

static OpCode view_of_scatter(OpCode code) {
    return code == OP_SLICE_SCATTER      ? OP_SLICE
           : code == OP_SELECT_SCATTER   ? OP_SELECT
           : code == OP_DIAGONAL_SCATTER ? OP_DIAGONAL
                                         : OP_AS_STRIDED;
}

AbsValue run_scatter(Interpreter *in) {
    const Node *node = ref_node(in->site);
    const Value *source = node_param(node, 1);
    if (node_operand(node, source) == NO_NODE)
        return run_call(in);
    AbsTensor base = operand_tensor(in, 0), from = operand_tensor(in, source->slot);
    AbsTensor copy = copy_for_writing(in, &base);
    View view = {VIEW_OF_SCATTER, view_of_scatter(node->op->code), node,
                 operand_type(in, node, source->slot), operand_type(in, node, 0)};
    AbsTensor to = take_view(in, &view, &copy);
    copy_into(in, &to, &from, false);
    return tensor_as_value(copy);
}

AbsTensor view_of_base(Interpreter *in, const AbsTensor *base, const BaseView *view) {
    const Type *unknown = type_of_kind(in->ctx, TYPE_UNKNOWN);
    return take_view(
        in, &(View){VIEW_OF_V2, view->code, ref_node(in->site), unknown, unknown, view}, base);
}

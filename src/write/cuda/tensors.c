// Where each tensor lies. The storage analysis says which nodes share memory; here each input and
// each fresh storage gets a buffer, and every other tensor is an offset into one.
#include "analysis/live.h"
#include "analysis/storage.h"
#include "write/cuda/program.h"

typedef struct TensorFinder {
    StubProgram *p;
    StubGraph *half;
    StorageMap map;
    Map items;      // (tuple, index or key) to its first getitem
    NodeId *same;   // by getitem: that first one
    Map attrs;      // target to its first attr
    uint32_t saved; // how many saved tensors the backward has taken
} TensorFinder;

uint32_t add_buffer(StubProgram *p, BufferOwner owner, Dim bytes) {
    VEC_PUSH(p->arena, p->buffers,
             (DeviceBuffer){.owner = owner, .index = NO_INDEX, .bytes = bytes, .first = NO_INDEX});
    return p->buffers.count - 1;
}

Dim tensor_offset(const StubProgram *p, const DeviceTensor *t) {
    Dim start = dim_mul(p->ctx, t->layout.offset, t->layout.width);
    return dim_sub(p->ctx, start, p->buffers.items[t->buffer].origin);
}

Dim tensor_bytes(const StubProgram *p, const DeviceTensor *t) {
    for (uint32_t d = 0; d < t->layout.rank; d++)
        if (t->layout.sizes[d] == 0)
            return 0;
    return dim_mul(p->ctx, layout_span(p->ctx, &t->layout), t->layout.width);
}

int64_t item_index(const Graph *g, NodeId getitem) {
    const Node *node = &g->nodes[getitem];
    const Value *key = value_at(&node->call->args, 1);
    if (!key || key->kind != VALUE_INT)
        return -1;
    int64_t index = key->integer + (key->integer < 0 ? g->nodes[node->inputs[0]].type->count : 0);
    return index < 0 || index > UINT16_MAX ? -1 : index;
}

static bool is_complete(const Layout *layout) {
    for (uint32_t d = 0; layout_known(layout) && d < layout->rank; d++)
        if (layout->sizes[d] == DIM_UNKNOWN || layout->strides[d] == DIM_UNKNOWN)
            return false;
    return layout_known(layout) && layout->offset != DIM_UNKNOWN;
}

// A tensor with a buffer of its own. Without strides it is contiguous: we allocate it, or say how.
static void add_root(TensorFinder *f, NodeId id, BufferOwner owner, bool use_map) {
    StubProgram *p = f->p;
    const Type *type = f->half->graph->nodes[id].type;
    Layout layout = use_map ? f->map.layout[id] : UNKNOWN_LAYOUT;
    if (layout.offset == DIM_UNKNOWN)
        layout.offset = 0;
    bool assumed = !is_complete(&layout);
    if (assumed) {
        Dim *strides = NEW(p->arena, Dim, type->rank);
        contiguous_strides(p->ctx, type->rank, type->sizes, strides);
        layout = (Layout){type->rank, type->dtype->bytes, type->sizes, strides, 0};
        p->assumed++;
    }
    DeviceTensor *t = &f->half->tensors[id];
    *t = (DeviceTensor){add_buffer(p, owner, 0), id, type->dtype, layout};
    DeviceBuffer *buffer = &p->buffers.items[t->buffer];
    buffer->own_layout = assumed;
    if (owner != OWNER_WORKSPACE)
        buffer->origin = dim_mul(p->ctx, layout.offset, layout.width);
    buffer->bytes = dim_add(p->ctx, tensor_offset(p, t), tensor_bytes(p, t));
    if (buffer->bytes == DIM_UNKNOWN)
        unsupported(p, f->half->graph, id, "its size is unknown or too large");
}

// The backward sees a saved tensor as the forward left it, whatever its own type says.
static void add_saved(TensorFinder *f, NodeId id) {
    StubProgram *p = f->p;
    if (f->saved == p->saved.count) {
        unsupported(p, f->half->graph, id, "the forward does not save it");
        return;
    }
    const DeviceTensor *given = &p->halves[0].tensors[p->saved.items[f->saved].node];
    Layout mine = f->map.layout[id], moved = mine;
    moved.offset = given->layout.offset;
    bool agree = is_complete(&mine) && layout_same(&moved, &given->layout);
    DeviceTensor *t = &f->half->tensors[id];
    *t = (DeviceTensor){add_buffer(p, OWNER_SAVED, 0), id, given->dtype,
                        agree ? mine : given->layout};
    DeviceBuffer *buffer = &p->buffers.items[t->buffer];
    buffer->index = f->saved++;
    buffer->saved_from = given->buffer;
    buffer->origin = dim_mul(p->ctx, t->layout.offset, t->layout.width);
    buffer->own_layout = !agree;
}

// The earlier node through which `id` reaches its storage, or NO_NODE if that is fresh.
static NodeId base_of(const TensorFinder *f, NodeId id) {
    const Graph *g = f->half->graph;
    StorageId storage = f->map.of[id];
    if (storage == NO_STORAGE || f->map.storages[storage].owner == id)
        return NO_NODE;
    const Node *node = &g->nodes[id];
    for (int hops = 0; hops < 2; hops++, node = &g->nodes[node->inputs[0]]) {
        for (uint32_t i = 0; i < node->n_inputs; i++)
            if (f->map.of[node->inputs[i]] == storage)
                return node->inputs[i];
        if (node->op->code != OP_GETITEM)
            break;
    }
    NodeId owner = f->map.storages[storage].owner;
    return owner < id && f->half->live[owner] ? owner : NO_NODE;
}

static Layout view_layout(TensorFinder *f, NodeId id, NodeId base) {
    const Graph *g = f->half->graph;
    const DeviceTensor *from = &f->half->tensors[base];
    const Node *node = &g->nodes[id];
    const Op *op = node->op->code == OP_GETITEM ? g->nodes[node->inputs[0]].op : node->op;
    if (f->half->first_item[id] != NO_NODE)
        return from->layout;
    if (!f->p->buffers.items[from->buffer].own_layout && is_complete(&f->map.layout[id]))
        return f->map.layout[id];
    if (!op_has(op, OP_IS_VIEW | OP_MAY_ALIAS) ||
        (op->code == OP_OTHER && !op_has(op, OP_IS_VIEW) &&
         type_same_sizes(node->type, g->nodes[base].type)))
        return from->layout;
    return layout_of_view(f->p->arena, g, id, &from->layout);
}

static void add_view(TensorFinder *f, NodeId id, NodeId base) {
    StubProgram *p = f->p;
    const Graph *g = f->half->graph;
    const Node *node = &g->nodes[id];
    DeviceTensor t = f->half->tensors[base];
    Dim base_offset = tensor_offset(p, &t);
    t.layout = view_layout(f, id, base);
    t.dtype = type_is_tensor(node->type) ? node->type->dtype : t.dtype;
    DeviceBuffer *buffer = &p->buffers.items[t.buffer];
    if (!is_complete(&t.layout) || t.layout.width != t.dtype->bytes) {
        bool reshapes = node->op->code == OP_VIEW || node->op->code == OP_RESHAPE;
        bool only_read = f->map.storages[f->map.of[id]].last_write == NO_NODE;
        if (reshapes && only_read && buffer->own_layout && type_is_tensor(node->type))
            add_root(f, id, OWNER_WORKSPACE, false); // our strides allow no view: it is copied
        else
            unsupported(p, g, id, "where this view lies in its base is not known");
        return;
    }
    Dim offset = tensor_offset(p, &t), end = dim_add(p->ctx, offset, tensor_bytes(p, &t));
    if (end == DIM_UNKNOWN || (buffer->owner == OWNER_WORKSPACE && dim_lt(p->ctx, offset, 0))) {
        unsupported(p, g, id, "this view lies outside its base");
        return;
    }
    if (offset != base_offset)
        t.pointer = id;
    if (node->op->code == OP_AS_STRIDED || (dim_is_constant(end) && dim_is_constant(buffer->bytes)))
        buffer->bytes = dim_max(p->ctx, buffer->bytes, end);
    f->half->tensors[id] = t;
}

// Links each getitem into its tuple's list, unless an earlier one takes the same item.
static void link_items(TensorFinder *f) {
    StubGraph *half = f->half;
    const Graph *g = half->graph;
    NodeId *last = node_table(f->p->arena, g->count);
    for (NodeId n = 0; n < g->count; n++) {
        const Node *node = &g->nodes[n];
        f->same[n] = n;
        if (node->op->code != OP_GETITEM || !half->live[n] ||
            type_is_tensor(g->nodes[node->inputs[0]].type))
            continue;
        NodeId tuple = f->same[node->inputs[0]];
        Str key = value_text(value_at(&node->call->args, 1));
        int64_t index = key ? (int64_t)str_index(key) + UINT16_MAX + 1 : item_index(g, n);
        if (index < 0) {
            unsupported(f->p, g, n, "which result it takes is not known");
            continue;
        }
        uint32_t *first = map_slot(f->p->arena, &f->items, MAP_PAIR(tuple, index));
        if (*first == MAP_NONE) {
            *(last[tuple] == NO_NODE ? &half->first_item[tuple] : &half->next_item[last[tuple]]) =
                n;
            last[tuple] = *first = n;
        }
        f->same[n] = *first;
    }
}

static void find_tensor(TensorFinder *f, NodeId id) {
    StubProgram *p = f->p;
    StubGraph *half = f->half;
    const Node *node = &half->graph->nodes[id];
    bool is_tensor = type_is_tensor(node->type);
    if (node->op->code == OP_ATTR && is_tensor && node->detail->target) {
        uint32_t *first = map_slot(p->arena, &f->attrs, MAP_KEY(node->detail->target));
        f->same[id] = *first = *first == MAP_NONE ? id : *first;
    }
    NodeId base = base_of(f, id);
    if (is_tensor && node->type->special && !text_is(node->type->special, "pinned"))
        unsupported(p, half->graph, id, "it is a %s tensor", node->type->special);
    else if (f->same[id] != id)
        half->tensors[id] = half->tensors[f->same[id]];
    else if (is_tensor && half != p->halves && node->op->code == OP_INPUT &&
             node->role == ROLE_SAVED)
        add_saved(f, id);
    else if (is_tensor && (node->op->code == OP_INPUT || node->op->code == OP_ATTR))
        add_root(f, id, OWNER_FIELD, true);
    else if (base != NO_NODE && half->tensors[base].buffer != NO_INDEX)
        add_view(f, id, base);
    else if (is_tensor)
        add_root(f, id, OWNER_WORKSPACE, true);
}

void find_tensors(StubProgram *p, StubGraph *half) {
    const Graph *g = half->graph;
    TensorFinder f = {p, half, storage_analyse(p->arena, g),
                      .same = node_table(p->arena, g->count)};
    half->live = graph_live_nodes(p->arena, g);
    half->tensors = NEW(p->arena, DeviceTensor, g->count);
    half->first_item = node_table(p->arena, g->count);
    half->next_item = node_table(p->arena, g->count);
    link_items(&f);
    for (NodeId n = 0; n < g->count; n++) {
        half->tensors[n].buffer = NO_INDEX;
        if (half->live[n] && n + 1 < g->count && !p->errors)
            find_tensor(&f, n);
    }
}

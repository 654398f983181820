// What custom ops and kernels write, where no schema says so: learnt from the functional wrappers,
// which name the written arguments, and applied to direct calls.
#include "check/equiv/machine.h"

#include "ir/effects.h"

enum { MOST_TRIALS = 512, MOST_PARAMETERS = 64 };

typedef struct Signature {
    V2Arguments arguments; // of a kernel, only those that it writes
    Site site;             // the wrapper that it was learnt from
    const uint32_t *order; // the argument at each position, once a direct call has shown it
    uint32_t n_ordered;
} Signature;

static Signature *find_signature(const Machine *m, uint64_t key) {
    uint32_t index = map_get(&m->signature_keys, key);
    return index == MAP_NONE ? NULL : m->signatures.items[index];
}

static Signature *add_signature(Machine *m, uint64_t key, Site site) {
    Signature *signature = NEW(m->arena, Signature, 1);
    signature->site = site;
    map_put(m->arena, &m->signature_keys, key, m->signatures.count);
    VEC_PUSH(m->arena, m->signatures, signature);
    return signature;
}

static const V2Argument *find_argument(const Signature *signature, Str name) {
    for (uint32_t i = 0; i < signature->arguments.count; i++)
        if (signature->arguments.items[i].name == name)
            return &signature->arguments.items[i];
    return NULL;
}

static Str stem(Machine *m, Str keyword, const char *suffix) {
    size_t length = str_length(keyword), cut = strlen(suffix);
    if (keyword[0] != '_' || length <= cut + 1 || !text_ends(keyword, suffix))
        return NULL;
    return intern_n(m->ctx, keyword + 1, length - cut - 1);
}

// Whether `name` is "xs_3", for a list "xs" among `lists`.
static bool names_item(Machine *m, const Map *lists, Str name) {
    const char *last = strrchr(name, '_');
    if (!last || !last[1] || last[1 + strspn(last + 1, "0123456789")])
        return false;
    return map_get(lists, MAP_KEY(intern_n(m->ctx, name, (size_t)(last - name)))) != MAP_NONE;
}

static bool describes_view(Machine *m, const Map *written, Str keyword) {
    static const char *const fields[] = {"_size",      "_stride",      "_storage_offset", "_alias",
                                         "_slice_dim", "_slice_start", "_slice_end"};
    for (uint32_t i = 0; i < COUNT_OF(fields); i++) {
        Str name = stem(m, keyword, fields[i]);
        if (name && map_get(written, MAP_KEY(name)) != MAP_NONE)
            return true;
    }
    return text_is(keyword, "_all_bases") || text_is(keyword, "_op_schema");
}

V2Arguments v2_arguments(Machine *m, const Node *node) {
    const Value *kwargs = &node->call->kwargs;
    Map lists = {0}, written = {0};
    for (uint32_t i = 0; i < kwargs->count; i++) {
        Str keyword = value_text(&kwargs->items[2 * i]), name;
        if (keyword && (name = stem(m, keyword, "_length")))
            map_put(m->arena, &lists, MAP_KEY(name), 0);
        if (keyword && (name = stem(m, keyword, "_base_index")))
            map_put(m->arena, &written, MAP_KEY(name), 0);
    }
    V2Arguments arguments = {0};
    for (uint32_t i = 0; i < kwargs->count; i++) {
        Str keyword = value_text(&kwargs->items[2 * i]);
        if (!keyword || describes_view(m, &written, keyword))
            continue;
        Str list = stem(m, keyword, "_length"), single = stem(m, keyword, "_base_index");
        if (list)
            VEC_PUSH(m->arena, arguments, (V2Argument){list, NULL, true});
        else if (!single)
            VEC_PUSH(m->arena, arguments, (V2Argument){keyword, &kwargs->items[2 * i + 1]});
        else if (!names_item(m, &lists, single))
            VEC_PUSH(m->arena, arguments, (V2Argument){single});
    }
    return arguments;
}

// Names the code alone, where kernel_name includes the constants.
static uint64_t kernel_code_name(const Machine *m, const Node *launch) {
    if (m->by_kernel_table && launch->detail->kernel)
        return name_pair(SALT_KERNEL, str_index(launch->detail->kernel->key));
    return name_triple(SALT_KERNEL, 0,
                       value_int(dict_get(&launch->call->kwargs, "kernel_idx"), -1));
}

uint64_t kernel_name(const Machine *m, const Node *launch) {
    int64_t constants = value_int(dict_get(&launch->call->kwargs, "constant_args_idx"), -1);
    bool in_table = m->by_kernel_table && launch->detail->kernel;
    return name_pair(kernel_code_name(m, launch), in_table ? -1 : constants);
}

static void learn_write(Machine *m, uint64_t key, Site site, Str argument) {
    Signature *signature = find_signature(m, key);
    signature = signature ? signature : add_signature(m, key, site);
    if (argument && !find_argument(signature, argument))
        VEC_PUSH(m->arena, signature->arguments, (V2Argument){argument});
}

void signatures_learn(Machine *m, const Graph *g) {
    for (NodeId id = g->n_inputs; id < g->count; id++) {
        const Node *node = &g->nodes[id];
        if (node->op->code == OP_TRITON_FUNCTIONAL) {
            Writes writes = node_functional_writes(m->arena, g, id);
            learn_write(m, kernel_code_name(m, node), (Site){g, id}, NULL);
            for (uint32_t i = 0; i < writes.count; i++)
                learn_write(m, kernel_code_name(m, node), (Site){g, id}, writes.items[i].argument);
        }
        const Op *op = node->op->code == OP_AUTO_FUNCTIONALIZED_V2 ? node_wrapped_op(node) : NULL;
        if (op && !op_has(op, OP_KNOWN) && !find_signature(m, op->index))
            add_signature(m, op->index, (Site){g, id})->arguments = v2_arguments(m, node);
    }
}

// The first program's launches write what they say. The second's write what the same launch did in
// the first, whatever they say themselves.
void signatures_mark_launch(Machine *m) {
    const Node *node = site_node(m->site);
    bool stated = stated_writes_cover(&m->stated, node);
    bool says = node->op->code == OP_TRITON_FUNCTIONAL || dict_get(&node->call->kwargs, "writes");
    uint64_t launch = name_pair(SALT_LAUNCH, call_key(m));
    const Signature *known = machine_is_first(m) ? NULL : find_signature(m, launch);
    if (!known && !(says && machine_is_first(m)))
        known = find_signature(m, kernel_code_name(m, node));
    if (node->op->code == OP_TRITON_MUTATION)
        call_mark_writes(m);
    for (uint32_t i = 0; i < m->call.operands.count; i++) {
        Operand *operand = &m->call.operands.items[i];
        if (stated && operand->parameter)
            operand->written = stated_writes_include(&m->stated, node, operand->parameter);
        else if (known)
            operand->written = find_argument(known, operand->parameter) != NULL;
        if (machine_is_first(m))
            learn_write(m, launch, m->site, operand->written ? operand->parameter : NULL);
    }
}

static bool has_operand(const Value *v) {
    for (uint32_t i = 0; i < value_width(v); i++)
        if (has_operand(&v->items[i]))
            return true;
    return v->kind == VALUE_OPERAND;
}

static void add_learnt(Machine *m, const V2Argument *argument, Str name, const Value *v) {
    uint32_t first = m->call.operands.count;
    call_add(m, name, 0, v);
    for (uint32_t i = first; i < m->call.operands.count; i++)
        m->call.operands.items[i].written = !argument || !argument->value;
}

// Binds the running call with its positional arguments in this order. Constants that it leaves out
// are taken for defaults, which the wrapper spells out.
static void bind_in_order(Machine *m, const Signature *signature, const uint32_t *order) {
    const Node *node = site_node(m->site);
    const Value *args = &node->call->args, *kwargs = &node->call->kwargs;
    const V2Argument *arguments = signature->arguments.items;
    call_begin(m, node->op);
    uint64_t given = 0;
    for (uint32_t i = 0; i < args->count; i++) {
        add_learnt(m, &arguments[order[i]], arguments[order[i]].name, &args->items[i]);
        given |= UINT64_C(1) << order[i];
    }
    for (uint32_t i = 0; i < kwargs->count; i++) {
        Str name = value_text(&kwargs->items[2 * i]);
        const V2Argument *argument = find_argument(signature, name);
        add_learnt(m, argument, name, &kwargs->items[2 * i + 1]);
        given |= argument ? UINT64_C(1) << (argument - arguments) : 0;
    }
    for (uint32_t i = 0; i < signature->arguments.count && args->count; i++)
        if (!(given >> i & 1) && arguments[i].value && !has_operand(arguments[i].value))
            call_add(m, arguments[i].name, 0, arguments[i].value);
}

// The wrapper lists the arguments that are read in the schema's order, and those that are written
// too, but not how the two interleave.
typedef struct Search {
    const Signature *signature;
    const Value *args;
    uint32_t order[MOST_PARAMETERS], fallback[MOST_PARAMETERS];
    uint32_t trials, steps;
} Search;

static uint32_t next_of_kind(const Machine *m, const Search *s, uint32_t from, bool written) {
    const V2Arguments *arguments = &s->signature->arguments;
    const Value *kwargs = &site_node(m->site)->call->kwargs;
    while (from < arguments->count && ((arguments->items[from].value == NULL) != written ||
                                       dict_get(kwargs, arguments->items[from].name)))
        from++;
    return from;
}

static bool could_be(const Machine *m, const V2Argument *argument, const Value *v) {
    if (argument->value || v->kind == VALUE_NONE)
        return true;
    NodeId operand = node_operand(site_node(m->site), v);
    return argument->is_list ? value_is_sequence(v)
                             : operand != NO_NODE && m->frame.data[operand].kind == DATUM_TENSOR;
}

static bool search_order(Machine *m, Search *s, uint32_t position, uint32_t read,
                         uint32_t written) {
    uint32_t count = s->signature->arguments.count;
    if (s->trials == MOST_TRIALS || ++s->steps > MOST_TRIALS * MOST_PARAMETERS)
        return false;
    if (position == s->args->count) {
        if (s->trials++ == 0)
            memcpy(s->fallback, s->order, sizeof s->order);
        bind_in_order(m, s->signature, s->order);
        return machine_ran(m, call_key(m));
    }
    for (int kind = 1; kind >= 0; kind--) {
        uint32_t next = next_of_kind(m, s, kind ? written : read, kind);
        if (next >= count ||
            !could_be(m, &s->signature->arguments.items[next], &s->args->items[position]))
            continue;
        s->order[position] = next;
        if (search_order(m, s, position + 1, kind ? read : next + 1, kind ? next + 1 : written))
            return true;
    }
    return false;
}

static void state_order(Machine *m, const Signature *signature) {
    Buf list = {.arena = m->arena};
    for (uint32_t i = 0; i < signature->n_ordered; i++) {
        const V2Argument *argument = &signature->arguments.items[signature->order[i]];
        buf_printf(&list, "%s%s%s", i ? ", " : "", argument->name, argument->value ? "" : "!");
    }
    machine_assume(m, "assumed-schema",
                   "%s has no schema: its arguments are taken to be (%s), and those with a ! "
                   "written; give --schema if that is wrong",
                   site_node(m->site)->op->name, buf_text(&list));
}

static bool settle_order(Machine *m, Signature *signature, const Value *args) {
    Search s = {signature, args};
    uint32_t read = 0, written = 0;
    for (uint32_t i = 0; i < signature->n_ordered; i++) {
        s.order[i] = signature->order[i];
        *(signature->arguments.items[s.order[i]].value ? &read : &written) = s.order[i] + 1;
    }
    bool found = search_order(m, &s, signature->n_ordered, read, written);
    if (!s.trials)
        return false;
    signature->order = NEW_COPY(m->arena, uint32_t, found ? s.order : s.fallback, args->count);
    signature->n_ordered = args->count;
    state_order(m, signature);
    return true;
}

bool signatures_bind(Machine *m) {
    const Node *node = site_node(m->site);
    Signature *signature = find_signature(m, node->op->index);
    if (!signature || signature->arguments.count > MOST_PARAMETERS ||
        node->call->args.count > signature->arguments.count)
        return false;
    if (node->call->args.count > signature->n_ordered &&
        !settle_order(m, signature, &node->call->args))
        return false;
    bind_in_order(m, signature, signature->order);
    return true;
}

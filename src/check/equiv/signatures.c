// What custom ops and kernels write, where no schema says so: learnt from the functional wrappers,
// which name the written arguments, and applied to direct calls.
#include "check/equiv/call.h"

enum { MOST_TRIALS = 512, MOST_PARAMETERS = 64 };

typedef struct LearntSchema {
    CallArguments arguments; // of a kernel, only those that it writes

    const uint32_t *order; // the argument at each position, once a direct call has shown it
    uint32_t n_ordered;
} LearntSchema;

static const CallArgument *find_argument(const LearntSchema *signature, Str name) {
    for (uint32_t i = 0; i < signature->arguments.count; i++)
        if (signature->arguments.items[i].name == name)
            return &signature->arguments.items[i];
    return NULL;
}

static LearntSchema *signature_at(Interpreter *in, uint64_t key) {
    LearntSchema *found = memo_get(&in->original.signatures, key);
    return found ? found
                 : memo_put(in->arena, &in->original.signatures, key,
                            NEW(in->arena, LearntSchema, 1));
}

static void learn_write(Interpreter *in, LearntSchema *signature, Str argument) {
    if (argument && !find_argument(signature, argument))
        VEC_PUSH(in->arena, signature->arguments, (CallArgument){argument});
}

// Of the code alone, where kernel_hash includes the constants.
static uint64_t kernel_code_hash(const Interpreter *in, const Node *launch) {
    if (in->by_kernel_table && launch->detail->kernel)
        return hash_pair(SALT_KERNEL, str_index(launch->detail->kernel->key));
    return hash_triple(SALT_KERNEL, 0, launch_index(launch));
}

uint64_t kernel_hash(const Interpreter *in, const Node *launch) {
    int64_t constants = value_int(launch_get(launch, LAUNCH_CONSTANTS), -1);
    bool in_table = in->by_kernel_table && launch->detail->kernel;
    return hash_pair(kernel_code_hash(in, launch), in_table ? -1 : constants);
}

void signatures_learn(Interpreter *in, const Graph *g) {
    for (NodeId id = g->n_inputs; id < g->count; id++) {
        const Node *node = &g->nodes[id];
        if (node->op->code == OP_TRITON_FUNCTIONAL) {
            Writes writes = node_functional_writes(in->arena, g, id);
            LearntSchema *signature = signature_at(in, kernel_code_hash(in, node));
            for (uint32_t i = 0; i < writes.count; i++)
                learn_write(in, signature, writes.items[i].argument);
        }
        const Op *op = node->op->code == OP_AUTO_FUNCTIONALIZED_V2 ? node_wrapped_op(node) : NULL;
        if (op && !op_has(op, OP_KNOWN) && !signature_at(in, op->index)->arguments.count)
            signature_at(in, op->index)->arguments =
                call_decode(in->arena, in->ctx, node).arguments;
    }
}

// The original's launches write what they say. The rewrite's write what the same launch did in the
// original, whatever they say themselves.
void signatures_mark_launch(Interpreter *in) {
    const Node *node = ref_node(in->site);
    bool stated = stated_writes_cover(&in->stated, node);
    bool says = node->op->code == OP_TRITON_FUNCTIONAL || launch_get(node, LAUNCH_WRITES);
    uint64_t launch = hash_pair(SALT_LAUNCH, call_key(in));
    const LearntSchema *known = in_original(in) ? NULL : memo_get(&in->original.signatures, launch);
    if (!known && !(says && in_original(in)))
        known = memo_get(&in->original.signatures, kernel_code_hash(in, node));
    if (node->op->code == OP_TRITON_MUTATION)
        call_mark_writes(in);
    for (uint32_t i = 0; i < in->call->operands.count; i++) {
        Operand *operand = &in->call->operands.items[i];
        if (stated && operand->parameter)
            operand->written = stated_writes_include(&in->stated, node, operand->parameter);
        else if (known)
            operand->written = find_argument(known, operand->parameter) != NULL;
        if (in_original(in))
            learn_write(in, signature_at(in, launch), operand->written ? operand->parameter : NULL);
    }
}

static bool has_operand(const Value *v) {
    for (uint32_t i = 0; i < value_width(v); i++)
        if (has_operand(&v->items[i]))
            return true;
    return v->kind == VALUE_OPERAND;
}

static void add_learnt(Interpreter *in, const CallArgument *argument, Str name, const Value *v) {
    uint32_t first = in->call->operands.count;
    call_add(in, name, 0, v);
    for (uint32_t i = first; i < in->call->operands.count; i++)
        in->call->operands.items[i].written = !argument || !argument->value;
}

// Binds the running call with its positional arguments in this order. Constants that it leaves out
// are taken for defaults, which the wrapper spells out.
static void bind_in_order(Interpreter *in, const LearntSchema *signature, const uint32_t *order) {
    const Node *node = ref_node(in->site);
    const Value *args = &node->call->args, *kwargs = &node->call->kwargs;
    const CallArgument *arguments = signature->arguments.items;
    call_begin(in, node->op);
    uint64_t given = 0;
    for (uint32_t i = 0; i < args->count; i++) {
        add_learnt(in, &arguments[order[i]], arguments[order[i]].name, &args->items[i]);
        given |= UINT64_C(1) << order[i];
    }
    for (uint32_t i = 0; i < kwargs->count; i++) {
        Str name = value_text(&kwargs->items[2 * i]);
        const CallArgument *argument = find_argument(signature, name);
        add_learnt(in, argument, name, &kwargs->items[2 * i + 1]);
        given |= argument ? UINT64_C(1) << (argument - arguments) : 0;
    }
    for (uint32_t i = 0; i < signature->arguments.count && args->count; i++)
        if (!(given >> i & 1) && arguments[i].value && !has_operand(arguments[i].value))
            call_add(in, arguments[i].name, 0, arguments[i].value);
}

// The wrapper lists the arguments that are read in the schema's order, and those that are written
// too, but not how the two interleave.
typedef struct OrderSearch {
    const LearntSchema *signature;
    const Value *args;
    uint32_t order[MOST_PARAMETERS], fallback[MOST_PARAMETERS];
    uint32_t trials, work;
} OrderSearch;

static uint32_t next_of_kind(const Interpreter *in, const OrderSearch *s, uint32_t from,
                             bool written) {
    const CallArguments *arguments = &s->signature->arguments;
    const Value *kwargs = &ref_node(in->site)->call->kwargs;
    while (from < arguments->count && ((arguments->items[from].value == NULL) != written ||
                                       dict_get(kwargs, arguments->items[from].name)))
        from++;
    return from;
}

static bool could_be(const Interpreter *in, const CallArgument *argument, const Value *v) {
    if (argument->value || v->kind == VALUE_NONE)
        return true;
    NodeId operand = node_operand(ref_node(in->site), v);
    return argument->is_list ? value_is_sequence(v)
                             : operand != NO_NODE && in->frame.values[operand].kind == ABS_TENSOR;
}

static bool search_order(Interpreter *in, OrderSearch *s, uint32_t position, uint32_t read,
                         uint32_t written) {
    uint32_t count = s->signature->arguments.count;
    if (s->trials == MOST_TRIALS || ++s->work > MOST_TRIALS * MOST_PARAMETERS)
        return false;
    if (position == s->args->count) {
        if (s->trials++ == 0)
            memcpy(s->fallback, s->order, sizeof s->order);
        bind_in_order(in, s->signature, s->order);
        return original_ran(in, call_key(in));
    }
    for (int kind = 1; kind >= 0; kind--) {
        uint32_t next = next_of_kind(in, s, kind ? written : read, kind);
        if (next >= count ||
            !could_be(in, &s->signature->arguments.items[next], &s->args->items[position]))
            continue;
        s->order[position] = next;
        if (search_order(in, s, position + 1, kind ? read : next + 1, kind ? next + 1 : written))
            return true;
    }
    return false;
}

static void state_order(Interpreter *in, const LearntSchema *signature) {
    Buf list = {.arena = in->arena};
    for (uint32_t i = 0; i < signature->n_ordered; i++) {
        const CallArgument *argument = &signature->arguments.items[signature->order[i]];
        buf_printf(&list, "%s%s%s", i ? ", " : "", argument->name, argument->value ? "" : "!");
    }
    note_assumption(in, "assumed-schema",
                    "%s has no schema: its arguments are taken to be (%s), and those with a ! "
                    "written; give --schema if that is wrong",
                    ref_node(in->site)->op->name, buf_text(&list));
}

static bool settle_order(Interpreter *in, LearntSchema *signature, const Value *args) {
    OrderSearch s = {signature, args};
    uint32_t read = 0, written = 0;
    for (uint32_t i = 0; i < signature->n_ordered; i++) {
        s.order[i] = signature->order[i];
        *(signature->arguments.items[s.order[i]].value ? &read : &written) = s.order[i] + 1;
    }
    bool found = search_order(in, &s, signature->n_ordered, read, written);
    if (!s.trials)
        return false;
    signature->order = NEW_COPY(in->arena, uint32_t, found ? s.order : s.fallback, args->count);
    signature->n_ordered = args->count;
    state_order(in, signature);
    return true;
}

bool signatures_bind(Interpreter *in) {
    const Node *node = ref_node(in->site);
    LearntSchema *signature = memo_get(&in->original.signatures, node->op->index);
    if (!signature || signature->arguments.count > MOST_PARAMETERS ||
        node->call->args.count > signature->arguments.count)
        return false;
    if (node->call->args.count > signature->n_ordered &&
        !settle_order(in, signature, &node->call->args))
        return false;
    bind_in_order(in, signature, signature->order);
    return true;
}

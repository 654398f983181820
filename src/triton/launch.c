#include "triton/launch.h"

NodeId launch_tensor(const Graph *g, NodeId launch, const char *argument) {
    const Node *node = &g->nodes[launch];
    NodeId operand = node_operand(node, dict_get(launch_arguments(node), argument));
    return operand == NO_NODE || type_is_scalar(g->nodes[operand].type) ? NO_NODE : operand;
}

const char *launch_label(Arena *arena, const Node *launch) {
    const Kernel *kernel = launch->detail->kernel;
    return kernel && kernel->name
               ? arena_printf(arena, "kernel %s", kernel->name)
               : arena_printf(arena, "kernel %lld", (long long)launch_index(launch));
}

unsigned access_to(const KernelAccess *access, Str argument) {
    uint32_t bits = access->known ? map_get(&access->arguments, MAP_KEY(argument)) : MAP_NONE;
    return bits == MAP_NONE ? ACCESS_READ | ACCESS_ASSUMED : bits;
}

// How many of the TTIR function's arguments stand for a parameter of this type. A descriptor comes
// with its sizes and strides, and a tuple is flattened.
static uint32_t argument_count(const char *type) {
    uint32_t parts = 1;
    for (const char *at = type; *at; at++)
        parts += *at == ',';
    if (text_starts(type, "tensordesc"))
        return 1 + 2 * parts;
    for (const char *at = type; (at = strstr(at, "constexpr")) != NULL && parts; at++)
        parts--;
    return text_is(type, "()") ? 0 : parts;
}

static TtirConstant constant_of(const Value *v, const char *type) {
    if (v && v->kind == VALUE_FLOAT && text_is(type, "fp32"))
        return (TtirConstant){TTIR_FLOAT, v->number};
    int64_t value = value_int(v, INT64_MAX);
    bool fits = text_is(type, "i32") || text_is(type, "i64")
                    ? value >= INT32_MIN && value <= INT32_MAX
                    : (text_is(type, "u1") || text_is(type, "i1")) && (value == 0 || value == 1);
    return fits ? (TtirConstant){TTIR_INT, (double)value} : (TtirConstant){0};
}

static const Value *argument_value(const Node *launch, const Value *config, Str name) {
    const Value *v = dict_get(dict_get(config, "kwargs"), name);
    v = v ? v : dict_get(launch_arguments(launch), name);
    return v ? v : dict_get(&launch->detail->kernel->constants, name);
}

// Fills in the parameter and the known value of each of the function's arguments.
static bool bind_arguments(const Node *launch, const Value *config, const TtirFunction *function,
                           Str *names, TtirConstant *known) {
    uint32_t next = 0, count = function->addresses.count;
    const Value *param;
    for (uint32_t i = 0; (param = value_at(&launch->detail->kernel->params, i)) != NULL; i++) {
        Str name = value_text(dict_get(param, "name")), type = value_text(dict_get(param, "type"));
        uint32_t width = type ? argument_count(type) : 0;
        if (!name || !type || width > count - next)
            return false;
        bool address = type[0] == '*' || text_starts(type, "tensordesc");
        if (width && type[0] != '(' && address != function->addresses.items[next])
            return false;
        if (width == 1 && !address)
            known[next] = constant_of(argument_value(launch, config, name), type);
        for (; width; width--)
            names[next++] = name;
    }
    return next == count;
}

static TtirModule parsed(AccessCache *cache, Str text) {
    uint32_t index = map_get(&cache->module_of, MAP_KEY(text));
    if (index != MAP_NONE)
        return cache->modules.items[index];
    TtirModule module = ttir_parse(cache->arena, text, str_length(text));
    map_put(cache->arena, &cache->module_of, MAP_KEY(text), cache->modules.count);
    VEC_PUSH(cache->arena, cache->modules, module);
    return module;
}

static void add_access(Arena *arena, KernelAccess *access, Str name, unsigned bits) {
    uint32_t *slot = map_slot(arena, &access->arguments, MAP_KEY(name));
    *slot = (*slot == MAP_NONE ? 0 : *slot) | bits;
}

// Returns why the config cannot be analysed, or NULL.
static const char *add_config(AccessCache *cache, const Node *launch, const Value *config,
                              KernelAccess *access) {
    Arena *arena = cache->arena;
    Str text = value_text(dict_get(config, "ttir"));
    if (!text)
        return "it has no TTIR";
    TtirModule module = parsed(cache, text);
    if (!module.entry)
        return arena_printf(arena, "its TTIR cannot be read (%s)", module.error);
    uint32_t count = module.entry->addresses.count;
    Str *names = NEW(arena, Str, count);
    TtirConstant *known = NEW(arena, TtirConstant, count);
    if (!bind_arguments(launch, config, module.entry, names, known))
        return "its TTIR does not fit its parameters";
    TtirAccess found = ttir_access(arena, module.entry, known);
    for (uint32_t i = 0; i < count; i++)
        if (module.entry->addresses.items[i])
            add_access(arena, access, names[i], found.arguments[i]);
    access->doubt = access->doubt ? access->doubt : found.doubt;
    Str zeroed;
    for (uint32_t i = 0; (zeroed = value_text(value_at(dict_get(config, "reset_to_zero"), i)));
         i++) {
        add_access(arena, access, zeroed, ACCESS_ASSUMED);
        access->doubt = access->doubt ? access->doubt : "its autotuner zeroes an argument";
    }
    return NULL;
}

// Launches that pass no literals are all alike; others are alike if their calls are.
static uint64_t cache_key(const Node *launch) {
    const Value *arguments = launch_arguments(launch);
    bool literals = false;
    for (uint32_t i = 0; i < arguments->count; i++)
        literals |= arguments->items[2 * i + 1].kind != VALUE_OPERAND;
    return MAP_PAIR(launch->detail->kernel->index, literals ? launch->call->index + 1 : 0);
}

const KernelAccess *launch_access(AccessCache *cache, const Graph *g, NodeId launch) {
    static const KernelAccess absent = {.doubt = "it has no TTIR"};
    const Node *node = &g->nodes[launch];
    const Kernel *kernel = node->detail->kernel;
    if (!kernel || !value_at(&kernel->configs, 0))
        return &absent;
    uint32_t index = map_get(&cache->result_of, cache_key(node));
    if (index != MAP_NONE)
        return cache->results.items[index];
    KernelAccess *access = NEW(cache->arena, KernelAccess, 1);
    const char *failure = NULL;
    for (uint32_t i = 0; i < kernel->configs.count && !failure; i++)
        failure = add_config(cache, node, value_at(&kernel->configs, i), access);
    access->known = !failure;
    access->doubt = failure ? failure : access->doubt;
    map_put(cache->arena, &cache->result_of, cache_key(node), cache->results.count);
    VEC_PUSH(cache->arena, cache->results, access);
    return access;
}

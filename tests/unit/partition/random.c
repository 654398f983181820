// Random joints with views, writes, draws and checkpoints. A small interpreter, in which a tensor's
// contents are a hash of how they were made, runs each joint and then its halves.
#include "ir/rewrite.h"
#include "support/hash.h"
#include "tests/unit/harness.h"

enum { PRIMALS = 3, PROGRAMS = 600, MOST_STEPS = 14, MOST_VALUES = 512 };

typedef struct Program {
    Buf text;
    uint64_t random;
    uint32_t count;
} Program;

static uint32_t below(Program *p, uint32_t n) {
    p->random = hash_mix(p->random, 1);
    return (uint32_t)((p->random >> 8) % n);
}

static const char *name_of(Program *p, uint32_t index) {
    return index < PRIMALS ? arena_printf(p->text.arena, "primals_%u", index + 1)
                           : arena_printf(p->text.arena, "v%u", index);
}

static const char *any_value(Program *p) {
    return name_of(p, below(p, p->count));
}

static void add_call(Program *p, const char *op, const char *first, const char *second) {
    buf_printf(&p->text, "    v%u: \"f32[8][1]cpu\" = torch.ops.aten.%s(%s%s%s)\n", p->count++, op,
               first, second ? ", " : "", second ? second : "");
}

static void add_steps(Program *p) {
    static const char *const unary[] = {"sin.default", "alias.default", "clone.default",
                                        "rand_like.default"};
    static const char *const binary[] = {"mul.Tensor", "add.Tensor", "add_.Tensor",
                                         "copy_.default"};
    for (uint32_t steps = 1 + below(p, MOST_STEPS); steps--;) {
        uint32_t kind = below(p, 11);
        const char *first = any_value(p), *second = any_value(p);
        if (kind < 4)
            add_call(p, unary[kind], first, NULL);
        else if (kind < 10)
            add_call(p, binary[(kind - 4) % 4], first, second);
        else
            add_call(p, "cumsum.default", first, "0");
    }
}

static const char *random_joint(uint64_t seed) {
    Program p = {.text = {.arena = test_context()->arena}, .random = seed, .count = PRIMALS};
    buf_puts(&p.text, "def forward(self");
    for (uint32_t i = 0; i < PRIMALS; i++)
        buf_printf(&p.text, ", primals_%u: \"f32[8][1]cpu\"", i + 1);
    buf_puts(&p.text, ", tangents_1: \"f32[8][1]cpu\"):\n");
    add_steps(&p);
    uint32_t n_forward = p.count;
    add_call(&p, "mul.Tensor", "tangents_1", any_value(&p));
    for (uint32_t steps = below(&p, 4); steps--;)
        add_call(&p, "mul.Tensor", name_of(&p, p.count - 1), any_value(&p));
    add_steps(&p);
    buf_printf(&p.text, "    return [v%u", n_forward - 1);
    for (uint32_t i = 0; i < PRIMALS; i++)
        buf_printf(&p.text, ", v%u", n_forward + below(&p, p.count - n_forward));
    buf_puts(&p.text, "]\n");
    return buf_text(&p.text);
}

typedef struct Machine {
    uint64_t memory[MOST_VALUES], draws;
    uint32_t used;
} Machine;

static uint32_t allocate(Machine *m, uint64_t contents) {
    cr_assert_lt(m->used, MOST_VALUES);
    m->memory[m->used] = contents;
    return m->used++;
}

// Returns the address of the node's result. A recorded draw's state lies just before it.
static uint32_t step(Machine *m, const Node *node, const uint32_t *address) {
    const char *op = node->op->brief;
    uint32_t first = address[node->inputs[0]];
    if (text_is(op, "alias"))
        return first;
    if (text_is(op, "getitem"))
        return first - (value_int(value_at(&node->call->args, 1), 0) == 0);
    if (text_is(op, "run_with_rng_state"))
        return allocate(m, hash_mix(7, m->memory[first]));
    if (text_is(op, "run_and_save_rng_state"))
        allocate(m, m->draws);
    if (text_is(op, "rand_like") || text_is(op, "run_and_save_rng_state"))
        return allocate(m, hash_mix(7, m->draws++));
    uint64_t contents = hash_bytes(op, strlen(op));
    for (uint32_t slot = text_is(op, "copy_"); slot < node->n_inputs; slot++)
        contents = hash_mix(contents, m->memory[address[node->inputs[slot]]]);
    if (!text_ends(op, "_"))
        return allocate(m, text_is(op, "clone") ? m->memory[first] : contents);
    m->memory[first] = contents;
    return first;
}

static void run(Machine *m, const Graph *g, const uint32_t *inputs, uint32_t *outputs) {
    uint32_t address[MOST_VALUES];
    for (NodeId n = 0; n + 1 < g->count; n++)
        address[n] = n < g->n_inputs ? inputs[n] : step(m, &g->nodes[n], address);
    for (uint32_t i = 0; i < graph_n_outputs(g); i++)
        outputs[i] = address[graph_output_node(g, i)];
}

// The inputs, then the outputs.
enum { TANGENT = PRIMALS, FIRST_OUTPUT, OBSERVED = FIRST_OUTPUT + 1 + PRIMALS };

static Machine start(uint32_t *observed) {
    Machine m = {0};
    for (uint32_t i = 0; i < FIRST_OUTPUT; i++)
        observed[i] = allocate(&m, 1000 + i);
    return m;
}

static bool halves_behave_as(const Graph *joint, const Module *module) {
    uint32_t want[OBSERVED], got[OBSERVED], passed[MOST_VALUES];
    Machine whole = start(want), split = start(got);
    run(&whole, joint, want, want + FIRST_OUTPUT);
    run(&split, module->forward, got, passed);
    got[FIRST_OUTPUT] = passed[0];
    passed[graph_n_outputs(module->forward)] = got[TANGENT];
    run(&split, module->backward, passed + 1, got + FIRST_OUTPUT + 1);
    bool same = whole.draws == split.draws;
    for (uint32_t i = 0; i < OBSERVED; i++) {
        same &= whole.memory[want[i]] == split.memory[got[i]];
        for (uint32_t k = 0; k < i; k++)
            same &= (want[i] == want[k]) == (got[i] == got[k]);
    }
    return same;
}

static const char *at_lowest_peak(const char *text) {
    Module *module = test_load(text);
    cr_assert_eq(test_run(module, "partition{frontier=true}"), STATUS_OK, "%s", text);
    const Value *points = dict_get(dict_get(&module->figures, "frontier"), "peak");
    int64_t bytes = value_int(dict_get(&points->items[points->count - 1], "peak_bytes"), -1);
    return arena_printf(module->ctx->arena, "partition{max-peak=%lld}", (long long)bytes);
}

static void check_random_joints(bool checkpointed, bool lowest_peak) {
    test_option("num-fwd-outputs", "1");
    test_option("check", "false"); // this file has an oracle of its own
    for (uint64_t seed = 1; seed <= PROGRAMS; seed++) {
        const char *text = random_joint(seed);
        Module *module = test_load(text);
        Graph *joint = graph_clone(module->main);
        NodeId last = graph_output_node(joint, 0);
        for (NodeId n = joint->n_inputs; checkpointed && n <= last; n++)
            if (hash_mix(seed, n) % 4)
                joint->nodes[n].policy = POLICY_PREFER_RECOMPUTE;
        module->main = joint;
        Status status = test_run(module, lowest_peak ? at_lowest_peak(text) : "partition");
        cr_assert_eq(status, STATUS_OK, "%s\n%s", text, test_diagnostics());
        if (!halves_behave_as(joint, module))
            cr_assert_fail("%s\n%s\n%s", text, test_listing(module->forward),
                           test_listing(module->backward));
    }
}

Test(random_joints, by_default) {
    check_random_joints(false, false);
}

Test(random_joints, checkpointed) {
    check_random_joints(true, false);
}

Test(random_joints, with_everything_recomputed) {
    test_option("recompute", "op:*");
    check_random_joints(false, false);
}

Test(random_joints, at_budget_zero) {
    test_option("memory-budget", "0");
    check_random_joints(false, false);
}

Test(random_joints, at_the_lowest_peak) {
    check_random_joints(false, true);
}

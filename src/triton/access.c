// Follows addresses from a kernel's arguments to its loads and stores, by abstract interpretation.
//
// Each call is interpreted with its own arguments, so its results are told apart, and a helper that
// stores through one pointer here and another there blames neither for the other. A function is
// interpreted again until what its loops carry stops growing.
#include "triton/ttir.h"

#include <string.h>

enum {
    WORDS = 4,
    MOST_ADDRESSES = 64 * WORDS, // among the kernel's arguments
    MOST_DEPTH = 200,            // of regions and calls together
    MOST_STEPS = 1 << 21,
};

typedef struct Origins {
    uint64_t words[WORDS];
} Origins;

// What is known of a value. Joining only ever adds to it.
typedef struct Fact {
    Origins base;  // the arguments that it may point into
    Origins mixed; // those whose addresses went into it in some other way
    bool loose;    // it may be a number that points into none of `base`
    bool set;      // some path has given it a value
    TtirConstant constant;
} Fact;

typedef struct AccessAnalysis {
    Arena *arena;
    Origins read, written, assumed;
    const char *doubt;
    uint32_t depth;
    int64_t steps;
} AccessAnalysis;

// One activation of a function.
typedef struct TtirFrame {
    AccessAnalysis *analysis;
    Fact *facts;   // by value
    bool *reached; // by block
    bool again;    // something changed that was already used
    Fact *results; // the caller's
    uint32_t n_results;
} TtirFrame;

static const Origins no_origin, every_origin = {{~0ULL, ~0ULL, ~0ULL, ~0ULL}};
static const Fact any_number = {.loose = true, .set = true};

static Origins unite(Origins a, Origins b) {
    for (int i = 0; i < WORDS; i++)
        a.words[i] |= b.words[i];
    return a;
}

static bool same_origins(Origins a, Origins b) {
    return memcmp(a.words, b.words, sizeof a.words) == 0;
}

static Origins origins(Fact fact) {
    return unite(fact.base, fact.mixed);
}

static bool join(Fact *into, Fact from) {
    if (!from.set)
        return false;
    Fact old = *into;
    bool agree = !old.set || (old.constant.kind == from.constant.kind &&
                              old.constant.value == from.constant.value);
    *into = (Fact){unite(old.base, from.base), unite(old.mixed, from.mixed),
                   old.loose || from.loose, true, agree ? from.constant : (TtirConstant){0}};
    return !old.set || old.loose != into->loose || old.constant.kind != into->constant.kind ||
           !same_origins(old.base, into->base) || !same_origins(old.mixed, into->mixed);
}

static void assume(AccessAnalysis *a, Origins which, const char *doubt) {
    if (same_origins(which, no_origin))
        return;
    a->assumed = unite(a->assumed, which);
    a->read = unite(a->read, which);
    if (!a->doubt)
        a->doubt = doubt;
}

static void not_understood(AccessAnalysis *a, const TtirOp *op) {
    const char *doubt = a->doubt;
    assume(a, every_origin, doubt ? doubt : arena_printf(a->arena, "it runs %.60s", op->name));
}

// Charges for work. False once the analysis has given up.
static bool spend(AccessAnalysis *a, int64_t steps) {
    a->steps += steps;
    if (a->steps <= MOST_STEPS && a->depth <= MOST_DEPTH)
        return true;
    a->steps = MOST_STEPS + 1;
    assume(a, every_origin, "it is too large to analyse");
    return false;
}

static Fact operand(const TtirFrame *f, const TtirOp *op, uint32_t index) {
    return index < op->operands.count ? f->facts[op->operands.items[index]] : any_number;
}

static Origins operand_origins(const TtirFrame *f, const TtirOp *op, uint32_t first) {
    Origins all = no_origin;
    for (uint32_t i = first; i < op->operands.count; i++)
        all = unite(all, origins(operand(f, op, i)));
    return all;
}

static void set_results(TtirFrame *f, const TtirOp *op, Fact fact) {
    for (uint32_t i = 0; i < op->n_results; i++)
        join(&f->facts[op->first_result + i], fact);
}

// A number made from the operands in a way that is not followed.
static Fact scrambled(const TtirFrame *f, const TtirOp *op) {
    return (Fact){.mixed = operand_origins(f, op, 0), .loose = true, .set = true};
}

static bool is_negative(Fact fact) {
    return fact.constant.kind == TTIR_INT && fact.constant.value < 0;
}

// An address plus a number, or aligned by a mask, stays in its tensor.
static Fact arithmetic(const TtirFrame *f, const TtirOp *op) {
    Fact a = operand(f, op, 0), b = operand(f, op, 1), result = scrambled(f, op);
    bool keeps_a = !a.loose && (op->kind == TTIR_ADD || (op->kind == TTIR_AND && is_negative(b)) ||
                                (op->kind == TTIR_SUB && same_origins(origins(b), no_origin)));
    bool keeps_b = !b.loose && (op->kind == TTIR_ADD || (op->kind == TTIR_AND && is_negative(a)));
    if (keeps_a != keeps_b) {
        result = keeps_a ? a : b;
        result.mixed = unite(result.mixed, origins(keeps_a ? b : a));
    }
    if (op->kind == TTIR_COMPARE)
        result = any_number;
    result.constant = ttir_fold(op, a.constant, b.constant);
    return result;
}

// Whether a condition may have that outcome.
static bool may_be(Fact condition, bool outcome) {
    return condition.constant.kind != TTIR_INT || (condition.constant.value != 0) == outcome;
}

static Fact compute(TtirFrame *f, const TtirOp *op) {
    Fact first = operand(f, op, 0), result = {0};
    switch (op->kind) {
    case TTIR_POISON:
        return (Fact){.set = true};
    case TTIR_OFFSET:
        first.mixed = unite(first.mixed, operand_origins(f, op, 1));
        first.constant = (TtirConstant){0};
        return first;
    case TTIR_MOVE:
    case TTIR_EXTEND:
        first.constant = ttir_fold(op, first.constant, (TtirConstant){0});
        return first;
    case TTIR_MERGE:
        for (uint32_t i = 0; i < op->operands.count; i++)
            join(&result, operand(f, op, i));
        return result;
    case TTIR_SELECT:
        if (may_be(first, true))
            join(&result, operand(f, op, 1));
        if (may_be(first, false))
            join(&result, operand(f, op, 2));
        return result;
    case TTIR_FOREIGN:
        assume(f->analysis, operand_origins(f, op, 0), "it passes an address to foreign code");
        return scrambled(f, op);
    case TTIR_PURE:
        return scrambled(f, op);
    default:
        return arithmetic(f, op);
    }
}

static void run_access(TtirFrame *f, const TtirOp *op) {
    AccessAnalysis *a = f->analysis;
    Fact address = operand(f, op, 0);
    // An offset that is made from an address can cancel the base, and so lead anywhere.
    bool strays = !same_origins(address.mixed, no_origin);
    if (op->kind != TTIR_STORE)
        a->read = unite(a->read, address.loose || strays ? every_origin : address.base);
    if (op->kind != TTIR_LOAD) {
        if (address.loose)
            assume(a, every_origin, "it stores at an address that no argument surely gives");
        else if (strays)
            assume(a, every_origin, "it stores at an offset that is made from an address");
        else
            a->written = unite(a->written, address.base);
        assume(a, operand_origins(f, op, 1), "it stores an address in memory");
    }
    // A masked load returns its last operand.
    set_results(f, op, (Fact){.mixed = operand_origins(f, op, 1), .loose = true, .set = true});
}

// Joins operands `first` to `end` into the block's arguments from `skip` on.
static bool pass_to_block(TtirFrame *f, const TtirOp *op, uint32_t first, uint32_t end,
                          const TtirBlock *block, uint32_t skip) {
    if (first > end || skip > block->args.count || end - first != block->args.count - skip) {
        not_understood(f->analysis, op);
        return false;
    }
    bool changed = !f->reached[block->index];
    f->reached[block->index] = true;
    for (uint32_t i = first; i < end; i++)
        changed |= join(&f->facts[block->args.items[skip + i - first]], operand(f, op, i));
    return changed;
}

static void pass_to_results(TtirFrame *f, const TtirOp *op, uint32_t first, Fact *results,
                            uint32_t count) {
    if (op->operands.count != first + count) {
        not_understood(f->analysis, op);
        return;
    }
    for (uint32_t i = 0; i < count; i++)
        join(&results[i], operand(f, op, first + i));
}

static const TtirBlock *entry_of(const TtirOp *op, uint32_t region) {
    return op->regions.items[region]->blocks.items[0];
}

// A yield or a condition, at the end of a region of `owner`.
static void run_yield(TtirFrame *f, const TtirOp *op, const TtirOp *owner) {
    uint32_t end = op->operands.count;
    Fact *results = &f->facts[owner->first_result];
    if (owner->kind == TTIR_WHILE && op->kind == TTIR_CONDITION) {
        f->again |= pass_to_block(f, op, 1, end, entry_of(owner, 1), 0);
        pass_to_results(f, op, 1, results, owner->n_results);
    } else if (owner->kind == TTIR_WHILE) {
        f->again |= pass_to_block(f, op, 0, end, entry_of(owner, 0), 0);
    } else if (owner->kind == TTIR_COMBINE) {
        set_results(f, owner, scrambled(f, op));
        spend(f->analysis, owner->n_results);
    } else {
        if (owner->kind == TTIR_FOR)
            f->again |= pass_to_block(f, op, 0, end, entry_of(owner, 0), 1);
        pass_to_results(f, op, 0, results, owner->n_results);
    }
}

static void run_branch(TtirFrame *f, const TtirOp *op, const TtirBlock *from) {
    uint32_t count = op->successors.count;
    for (uint32_t i = 0; i < count; i++) {
        TtirSuccessor to = op->successors.items[i];
        if (count == 2 && !may_be(operand(f, op, 0), i == 0))
            continue;
        uint32_t end =
            i + 1 < count ? op->successors.items[i + 1].first_operand : op->operands.count;
        if (pass_to_block(f, op, to.first_operand, end, to.block, 0))
            f->again |= to.block->index <= from->index;
    }
}

static void run_region(TtirFrame *f, const TtirRegion *region, const TtirOp *owner);

static void run_structured(TtirFrame *f, const TtirOp *op) {
    uint32_t count = op->regions.count, end = op->operands.count;
    if (count == 0 || (op->kind == TTIR_WHILE && count != 2) ||
        (op->kind == TTIR_IF && count > 2)) {
        not_understood(f->analysis, op);
        return;
    }
    const TtirBlock *entry = entry_of(op, 0);
    if (op->kind == TTIR_FOR && entry->args.count) {
        Fact counter = any_number;
        for (uint32_t i = 0; i < 3; i++)
            counter.mixed = unite(counter.mixed, origins(operand(f, op, i)));
        join(&f->facts[entry->args.items[0]], counter);
        pass_to_block(f, op, 3, end, entry, 1);
        pass_to_results(f, op, 3, &f->facts[op->first_result], op->n_results);
    } else if (op->kind == TTIR_WHILE) {
        pass_to_block(f, op, 0, end, entry, 0);
    } else if (op->kind == TTIR_COMBINE) {
        Fact element = scrambled(f, op);
        set_results(f, op, element);
        for (uint32_t i = 0; i < entry->args.count; i++)
            join(&f->facts[entry->args.items[i]], element);
        spend(f->analysis, entry->args.count);
    } else if (op->kind != TTIR_IF) {
        not_understood(f->analysis, op);
    }
    for (uint32_t i = 0; i < count; i++)
        if (op->kind != TTIR_IF || may_be(operand(f, op, 0), i == 0))
            run_region(f, op->regions.items[i], op);
}

// The caller gives the frame its arguments, and frees `arena`.
static TtirFrame new_frame(AccessAnalysis *a, Arena *arena, const TtirFunction *function) {
    return (TtirFrame){.analysis = a,
                       .facts = NEW(arena, Fact, function->n_values + 1),
                       .reached = NEW(arena, bool, function->n_blocks)};
}

static void run_function(TtirFrame *f, const TtirFunction *function) {
    do {
        f->again = false;
        run_region(f, &function->body, NULL);
    } while (f->again && spend(f->analysis, 1));
}

static void run_call(TtirFrame *f, const TtirOp *op) {
    const U32Vec *params = &op->callee->body.blocks.items[0]->args;
    if (params->count != op->operands.count) {
        not_understood(f->analysis, op);
        return;
    }
    if (!spend(f->analysis, 8 + (int64_t)op->callee->n_values + op->callee->n_blocks))
        return;
    Arena *arena = arena_new(f->analysis->arena);
    TtirFrame callee = new_frame(f->analysis, arena, op->callee);
    callee.results = &f->facts[op->first_result];
    callee.n_results = op->n_results;
    for (uint32_t i = 0; i < params->count; i++)
        callee.facts[params->items[i]] = operand(f, op, i);
    run_function(&callee, op->callee);
    arena_free(arena);
}

static void run_op(TtirFrame *f, const TtirOp *op, const TtirBlock *block, const TtirOp *owner) {
    bool structured = op->kind == TTIR_FOR || op->kind == TTIR_IF || op->kind == TTIR_WHILE ||
                      op->kind == TTIR_COMBINE;
    bool yields = op->kind == TTIR_YIELD || op->kind == TTIR_CONDITION;
    if (structured) {
        run_structured(f, op);
    } else if (op->kind == TTIR_BRANCH) {
        run_branch(f, op, block);
    } else if (op->regions.count || op->successors.count || (yields && !owner)) {
        not_understood(f->analysis, op);
    } else if (yields) {
        run_yield(f, op, owner);
    } else if (op->kind == TTIR_UNKNOWN) {
        if (op->operands.count) // without any, it has no address to use
            not_understood(f->analysis, op);
        set_results(f, op, any_number);
    } else if (op->kind == TTIR_CALL) {
        run_call(f, op);
    } else if (op->kind == TTIR_RETURN) {
        pass_to_results(f, op, 0, f->results, f->n_results);
    } else if (op->kind == TTIR_LOAD || op->kind == TTIR_STORE || op->kind == TTIR_UPDATE) {
        run_access(f, op);
    } else {
        set_results(f, op, compute(f, op));
    }
}

static void run_region(TtirFrame *f, const TtirRegion *region, const TtirOp *owner) {
    AccessAnalysis *a = f->analysis;
    a->depth++;
    for (uint32_t b = 0; b < region->blocks.count && spend(a, 1); b++) {
        const TtirBlock *block = region->blocks.items[b];
        for (uint32_t i = 0; (b == 0 || f->reached[block->index]) && i < block->ops.count; i++) {
            const TtirOp *op = block->ops.items[i];
            if (!spend(a, 1 + (int64_t)op->operands.count + op->n_results + op->successors.count +
                              op->regions.count))
                break;
            run_op(f, op, block, owner);
        }
    }
    a->depth--;
}

static bool has_origin(const Origins *set, uint32_t bit) {
    return set->words[bit % MOST_ADDRESSES / 64] >> bit % 64 & 1;
}

TtirAccess ttir_access(Arena *arena, const TtirFunction *entry, const TtirConstant *known) {
    AccessAnalysis a = {.arena = arena};
    const U32Vec *params = &entry->body.blocks.items[0]->args;
    if (spend(&a, entry->n_values)) {
        Arena *scratch = arena_new(arena);
        TtirFrame f = new_frame(&a, scratch, entry);
        for (uint32_t i = 0, bit = 0; i < params->count; i++) {
            Fact *fact = &f.facts[params->items[i]];
            *fact = (Fact){.loose = !entry->addresses.items[i], .set = true};
            if (fact->loose) {
                fact->constant = known ? known[i] : fact->constant;
            } else if (bit < MOST_ADDRESSES) {
                fact->base.words[bit / 64] = 1ULL << bit % 64;
                bit++;
            } else {
                spend(&a, MOST_STEPS + 1);
            }
        }
        run_function(&f, entry);
        arena_free(scratch);
    }
    uint8_t *arguments = NEW(arena, uint8_t, params->count);
    for (uint32_t i = 0, bit = 0; i < params->count; i++) {
        if (!entry->addresses.items[i])
            continue;
        arguments[i] = (has_origin(&a.read, bit) ? ACCESS_READ : 0) |
                       (has_origin(&a.written, bit) ? ACCESS_WRITE : 0) |
                       (has_origin(&a.assumed, bit) ? ACCESS_ASSUMED : 0);
        bit++;
    }
    return (TtirAccess){arguments, a.doubt};
}

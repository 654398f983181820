// What each TTIR op does to addresses, and the arithmetic that decides branches on constants.
#include "support/str.h"
#include "support/units.h"
#include "triton/ttir.h"

#include <float.h>
#include <math.h>

// Each row's names are surrounded by spaces.
static const struct {
    TtirKind kind;
    const char *names;
} kinds[] = {
    {TTIR_MOVE, " tt.splat tt.unsplat tt.broadcast tt.expand_dims tt.reshape tt.trans tt.bitcast "
                "tt.ptr_to_int tt.int_to_ptr tt.split tt.gather arith.bitcast "},
    {TTIR_EXTEND, " arith.extsi arith.extui "},
    {TTIR_OFFSET, " tt.addptr tt.advance tt.make_tensor_ptr tt.make_tensor_descriptor "},
    {TTIR_MERGE, " tt.join tt.cat "},
    {TTIR_CONSTANT, " arith.constant "},
    {TTIR_POISON, " ub.poison "},
    {TTIR_SELECT, " arith.select "},
    {TTIR_ADD, " arith.addi "},
    {TTIR_SUB, " arith.subi "},
    {TTIR_MUL, " arith.muli "},
    {TTIR_DIV, " arith.divsi "},
    {TTIR_REM, " arith.remsi "},
    {TTIR_AND, " arith.andi "},
    {TTIR_OR, " arith.ori "},
    {TTIR_XOR, " arith.xori "},
    {TTIR_COMPARE, " arith.cmpi arith.cmpf "},
    {TTIR_LOAD, " tt.load tt.descriptor_load tt.descriptor_gather tt.atomic_load tt.atomic_poll "},
    {TTIR_STORE, " tt.store tt.descriptor_store tt.descriptor_scatter tt.atomic_store "},
    {TTIR_UPDATE, " tt.atomic_rmw tt.atomic_cas tt.descriptor_reduce "},
    {TTIR_CALL, " tt.call "},
    {TTIR_RETURN, " tt.return "},
    {TTIR_FOR, " scf.for "},
    {TTIR_IF, " scf.if "},
    {TTIR_WHILE, " scf.while "},
    {TTIR_CONDITION, " scf.condition "},
    {TTIR_YIELD, " scf.yield tt.reduce.return tt.scan.return tt.map_elementwise.return "},
    {TTIR_COMBINE, " tt.reduce tt.scan tt.map_elementwise "},
    {TTIR_BRANCH, " cf.br cf.cond_br "},
    {TTIR_FOREIGN, " tt.elementwise_inline_asm tt.extern_elementwise "},
    {TTIR_PURE, " tt.get_program_id tt.get_num_programs tt.make_range tt.dot tt.dot_scaled "
                "tt.fp_to_fp tt.clampf tt.precise_sqrt tt.precise_divf tt.approx_divf tt.mulhiui "
                "tt.grid_dependency_wait tt.grid_dependency_launch_dependents "
                "tt.histogram tt.print tt.assert gpu.barrier ttg.barrier llvm.intr.assume "},
};

TtirKind ttir_kind(const char *name) {
    size_t length = strlen(name);
    for (size_t i = 0; length && i < COUNT_OF(kinds); i++)
        for (const char *at = kinds[i].names; (at = strstr(at, name)) != NULL; at++)
            if (at > kinds[i].names && at[-1] == ' ' && at[length] == ' ')
                return kinds[i].kind;
    return text_starts(name, "arith.") || text_starts(name, "math.") ? TTIR_PURE : TTIR_UNKNOWN;
}

static const TtirConstant not_constant = {TTIR_NOT_CONSTANT, 0};

static TtirConstant integer(int64_t value) {
    return value < INT32_MIN || value > INT32_MAX ? not_constant
                                                  : (TtirConstant){TTIR_INT, (double)value};
}

static TtirConstant literal(const TtirOp *op) {
    int64_t whole;
    double real;
    if (text_is(op->word, "true") || text_is(op->word, "false"))
        return integer(op->word[0] == 't');
    if (op->type[0] == 'i' && parse_int(op->word, strlen(op->word), &whole))
        return integer(whole);
    // Floats that need their bits are printed in hexadecimal, with no point.
    if (text_is(op->type, "f32") && strchr(op->word, '.') &&
        parse_float(op->word, strlen(op->word), &real))
        return (TtirConstant){TTIR_FLOAT, real};
    return not_constant;
}

static TtirConstant compare(const TtirOp *op, TtirConstant a, TtirConstant b) {
    const char *relation = strlen(op->word) == 3 ? op->word + 1 : op->word;
    double x = a.value, y = b.value;
    if (a.kind == TTIR_FLOAT) {
        if (!text_is(op->type, "f32") || !(fabs(x) <= FLT_MAX && fabs(y) <= FLT_MAX))
            return not_constant;
        x = (float)x;
        y = (float)y;
    } else if (op->word[0] == 'u' ? x < 0 || y < 0
                                  : op->word[0] == 's' && text_is(op->type, "i1")) {
        return not_constant;
    }
    const char *names[] = {"eq", "ne", "lt", "le", "gt", "ge"};
    const bool results[] = {x == y, x != y, (x < y), x <= y, (x > y), x >= y};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (text_is(relation, names[i]))
            return integer(results[i]);
    return not_constant;
}

static TtirConstant arithmetic(const TtirOp *op, int64_t x, int64_t y) {
    switch (op->kind) {
    case TTIR_AND:
        return integer(x & y);
    case TTIR_OR:
        return integer(x | y);
    case TTIR_XOR:
        return integer(x ^ y);
    default:
        break;
    }
    if (!text_is(op->type, "i32") && !text_is(op->type, "i64"))
        return not_constant; // narrower types wrap
    switch (op->kind) {
    case TTIR_ADD:
        return integer(x + y);
    case TTIR_SUB:
        return integer(x - y);
    case TTIR_MUL:
        return integer(x * y);
    case TTIR_DIV:
        return y ? integer(x / y) : not_constant;
    case TTIR_REM:
        return y ? integer(x % y) : not_constant;
    default:
        return not_constant;
    }
}

TtirConstant ttir_fold(const TtirOp *op, TtirConstant a, TtirConstant b) {
    if (op->kind == TTIR_CONSTANT)
        return literal(op);
    if (op->kind == TTIR_EXTEND) {
        // Extending changes a negative number without its sign, and a Boolean's 1 with it.
        bool changes = text_is(op->name, "arith.extui") ? a.value < 0 : a.value == 1;
        return a.kind == TTIR_INT && !changes ? a : not_constant;
    }
    if (a.kind == TTIR_NOT_CONSTANT || a.kind != b.kind)
        return not_constant;
    if (op->kind == TTIR_COMPARE)
        return compare(op, a, b);
    return a.kind == TTIR_INT ? arithmetic(op, (int64_t)a.value, (int64_t)b.value) : not_constant;
}

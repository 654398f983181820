#include "analysis/sides.h"

#include "tests/unit/harness.h"

static const char joint[] = "def forward(self, primals_1, primals_2, tangents_1):\n"
                            "    sin = torch.ops.aten.sin.default(primals_1)\n"
                            "    cos = torch.ops.aten.cos.default(primals_1)\n"
                            "    exp = torch.ops.aten.exp.default(primals_1)\n"
                            "    neg = torch.ops.aten.neg.default(tangents_1)\n"
                            "    far = torch.ops.aten.neg.default(neg)\n"
                            "    near = torch.ops.aten.mul.Tensor(far, tangents_1)\n"
                            "    before = torch.ops.aten.abs.default(exp)\n"
                            "    write = torch.ops.aten.mul_.Tensor(exp, near)\n"
                            "    after = torch.ops.aten.add.Tensor(exp, cos)\n"
                            "    sum_1 = torch.ops.aten.add.Tensor(before, after)\n"
                            "    copy_ = torch.ops.aten.copy_.default(primals_2, sin)\n"
                            "    return [sin, sum_1, None]\n";

static void expect(const Sides *sides, const char *name, Side side, SideReason why,
                   const char *via) {
    const Graph *g = sides->graph;
    const NodeSide *of = &sides->of[test_node(g, name)];
    cr_expect_eq(of->side, side, "%s is %s", name, side_name(of->side));
    cr_expect_eq(of->why, why, "%s has reason %d", name, of->why);
    cr_expect_eq(of->via, via ? test_node(g, via) : NO_NODE, "%s", name);
}

static Sides analyse(uint32_t num_fwd_outputs) {
    return sides_analyse(test_context()->arena, test_load(joint)->main, num_fwd_outputs);
}

Test(sides, outputs_and_write_backs_claim_the_forward) {
    Sides sides = analyse(1);
    expect(&sides, "sin", SIDE_FORWARD, WHY_OUTPUT, NULL);
    expect(&sides, "copy_", SIDE_FORWARD, WHY_EFFECT, NULL);
    expect(&sides, "cos", SIDE_UNCLAIMED, WHY_UNCLAIMED, NULL);
}

Test(sides, the_path_to_a_tangent_is_shortest) {
    Sides sides = analyse(1);
    expect(&sides, "tangents_1", SIDE_BACKWARD, WHY_INPUT, NULL);
    expect(&sides, "far", SIDE_BACKWARD, WHY_OPERAND, "neg");
    expect(&sides, "near", SIDE_BACKWARD, WHY_OPERAND, "tangents_1");
}

Test(sides, the_backward_spreads_through_memory) {
    Sides sides = analyse(1);
    expect(&sides, "exp", SIDE_BACKWARD, WHY_BEFORE_WRITE, "write");
    expect(&sides, "before", SIDE_BACKWARD, WHY_OPERAND, "exp");
    expect(&sides, "after", SIDE_BACKWARD, WHY_AFTER_WRITE, "write");
}

Test(sides, an_invalid_output_stays_in_the_backward) {
    Sides sides = analyse(2);
    cr_expect_eq(side_of(&sides, test_node(sides.graph, "sum_1")), SIDE_BACKWARD);
}

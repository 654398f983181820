// Marks in a file are claims to be checked, wherever they stand.
#include "../harness.h"

#define HEAD                                                                                       \
    "{\"format\":\"graphopt\",\"version\":1,\"types\":[{\"dtype\":\"float32\",\"sizes\":[4],"      \
    "\"strides\":[1],\"device\":\"cpu\"}],\"graphs\":["
#define NODES(mark, returned)                                                                      \
    "\"nodes\":[{\"name\":\"x\",\"op\":\"input\",\"type\":0},"                                     \
    "{\"name\":\"y\",\"op\":\"aten.exp.default\",\"args\":[\"%x\"],\"type\":0},"                   \
    "{\"name\":\"z\",\"op\":\"aten.sin.default\",\"args\":[\"%y\"],\"type\":0" mark "},"           \
    "{\"name\":\"output\",\"op\":\"output\",\"args\":[" returned "]}]}"
#define MAIN(mark, returned) "{\"slot\":\"main\"," NODES(mark, returned) "]}"

Test(marks, a_right_one_is_accepted) {
    Module *module = test_load(HEAD MAIN(",\"in_place\":[0]", "\"%z\""));
    cr_assert_eq(test_run(module, "dce"), STATUS_OK, "%s", test_diagnostics());
    assert_contains(test_listing(module->main), "aten.sin_.default(y)");
}

Test(marks, one_that_spoils_an_output_is_refuted) {
    Module *module = test_load(HEAD MAIN(",\"in_place\":[0]", "\"%z\",\"%y\""));
    cr_assert_eq(test_run(module, "dce"), STATUS_FINDING);
    assert_contains(test_diagnostics(), "z overwrites");
}

Test(marks, an_operand_that_holds_values_is_not_fresh) {
    Module *module = test_load(HEAD MAIN(",\"fresh\":[0]", "\"%z\""));
    cr_assert_eq(test_run(module, "dce"), STATUS_FINDING);
    assert_contains(test_diagnostics(), "uninitialized memory");
}

Test(marks, one_in_a_subgraph_is_checked_too) {
    Module *module = test_load(HEAD "{\"slot\":\"subgraph\",\"name\":\"body\"," NODES(
        ",\"in_place\":[0]",
        "\"%z\",\"%y\"") ",{\"slot\":\"main\",\"nodes\":["
                         "{\"name\":\"x\",\"op\":\"input\",\"type\":0},"
                         "{\"name\":\"f\",\"op\":\"attr\",\"target\":\"f\",\"subgraph\":\"body\"},"
                         "{\"name\":\"call\",\"op\":\"higher_order.invoke_subgraph\",\"args\":[\"%"
                         "f\",\"f\",\"%x\"]},"
                         "{\"name\":\"y\",\"op\":\"operator.getitem\",\"args\":[\"%call\",1],"
                         "\"type\":0},"
                         "{\"name\":\"output\",\"op\":\"output\",\"args\":[\"%y\"]}]}]}");
    cr_assert_eq(test_run(module, "dce"), STATUS_FINDING);
    assert_contains(test_diagnostics(), "bad-mark");
}

// A pass plugin that turns x / c into x * (1 / c), for a constant c:
//
//     cc -shared -fPIC reciprocal.c $(pkg-config --cflags --libs graphopt) -o reciprocal.so
//     graphopt --load-pass-plugin=reciprocal.so --passes=reciprocal --emit=fx graph.json
//
// graphopt calls it on subgraphs too, such as the branches of cond.
#include <graphopt/pass.h>

#include <math.h>
#include <string.h>

static int is_division(const graphopt_graph *graph, graphopt_node node) {
    const char *op = graphopt_node_op(graph, node);
    return strcmp(op, "aten.div.Tensor") == 0 || strcmp(op, "aten.div.Scalar") == 0;
}

static graphopt_status reciprocal(void *user, const graphopt_graph *graph,
                                  graphopt_editor *editor) {
    (void)user;
    for (graphopt_node n = 0; n < graphopt_node_count(graph); n++) {
        double c;
        // 1 / c must neither overflow nor lose bits in float32.
        if (!is_division(graph, n) || !graphopt_number_argument(graph, n, "other", &c) ||
            !isnormal((float)(1 / c)))
            continue;
        graphopt_value arguments[] = {graphopt_argument(editor, n, "self"), graphopt_float(1 / c)};
        graphopt_node product = graphopt_add_node(editor, n, "aten.mul.Tensor", arguments, 2);
        graphopt_status status = graphopt_replace(editor, n, product, "x / c is x * (1 / c)");
        if (status != GRAPHOPT_OK)
            return status;
    }
    return GRAPHOPT_OK;
}

graphopt_status graphopt_plugin_init(graphopt_module *module) {
    // The product may round differently, so graphopt's check could not prove it equal.
    return graphopt_add_pass(module, "reciprocal", GRAPHOPT_PASS_TRUSTED, reciprocal, NULL);
}

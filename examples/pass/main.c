// A program with a pass of its own, built against an installed graphopt:
//
//     cc main.c $(pkg-config --cflags --libs graphopt) -o fold
//     ./fold graph.json
//
// The pass turns -(-x) into x, and x + (-y) into x - y.
#include <graphopt/graphopt.h>
#include <graphopt/pass.h>

#include <stdio.h>
#include <string.h>

static int calls(const graphopt_graph *graph, graphopt_node node, const char *op) {
    const char *name = graphopt_node_op(graph, node);
    return name && strcmp(name, op) == 0;
}

// A node that is returned must stay a tensor of its own.
static int is_returned(const graphopt_graph *graph, graphopt_node node) {
    graphopt_node output = graphopt_node_count(graph) - 1;
    for (uint32_t i = 0; i < graphopt_operand_count(graph, output); i++)
        if (graphopt_operand(graph, output, i) == node)
            return 1;
    return 0;
}

static int is_functional(const graphopt_graph *graph) {
    for (graphopt_node n = 0; n < graphopt_node_count(graph); n++)
        if (strstr(graphopt_node_op(graph, n), "_."))
            return 0;
    return 1;
}

static graphopt_status fold_negations(void *user, const graphopt_graph *graph,
                                      graphopt_editor *editor) {
    int *folded = user;
    if (!is_functional(graph))
        return graphopt_warn(editor, 0, "this graph writes in place, so it is left alone");
    graphopt_status status = GRAPHOPT_OK;
    for (graphopt_node n = 0; n < graphopt_node_count(graph) && status == GRAPHOPT_OK; n++) {
        graphopt_node first = graphopt_operand(graph, n, 0), second = graphopt_operand(graph, n, 1);
        double alpha;
        if (calls(graph, n, "aten.neg.default") && calls(graph, first, "aten.neg.default") &&
            !is_returned(graph, n)) {
            status = graphopt_replace(editor, n, graphopt_operand(graph, first, 0), "-(-x) is x");
            ++*folded;
        } else if (calls(graph, n, "aten.add.Tensor") && calls(graph, second, "aten.neg.default") &&
                   graphopt_number_argument(graph, n, "alpha", &alpha) && alpha == 1) {
            graphopt_node operands[] = {first, graphopt_operand(graph, second, 0)};
            status =
                graphopt_set_call(editor, n, "aten.sub.Tensor", operands, 2, "x + -y is x - y");
            ++*folded;
        }
    }
    return status;
}

static int print(void *stream, const char *name, const char *text, size_t size) {
    (void)name;
    return fwrite(text, 1, size, stream) != size;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fputs("usage: fold INPUT\n", stderr);
        return GRAPHOPT_BAD_INPUT;
    }
    int folded = 0;
    graphopt_module *module = graphopt_new();
    // graphopt's check knows no algebra, so this pass answers for itself. `dce` is still checked.
    graphopt_status status =
        graphopt_add_pass(module, "fold-negations", GRAPHOPT_PASS_TRUSTED, fold_negations, &folded);
    if (status == GRAPHOPT_OK)
        status = graphopt_read_file(module, argv[1]);
    if (status == GRAPHOPT_OK)
        status = graphopt_run(module, "fold-negations,dce");
    if (status == GRAPHOPT_OK)
        status = graphopt_emit(module, "fx", print, stdout);
    graphopt_diagnostics(module, print, stderr);
    fprintf(stderr, "folded %d negations\n", folded);
    graphopt_free(module);
    return (int)status;
}

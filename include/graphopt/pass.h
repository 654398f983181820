/* Looking at graphs, and passes of your own. examples/pass/ is a whole program.
 *
 * A graph is an array of nodes in the order they run: inputs first, one "output" node last. A node
 * is its position. Strings last as long as the module. Given a node that does not exist, a function
 * returns NULL, 0 or GRAPHOPT_NO_NODE.
 */
#ifndef GRAPHOPT_PASS_H
#define GRAPHOPT_PASS_H

#include "graphopt.h"

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct graphopt_graph graphopt_graph;
typedef uint32_t graphopt_node;
#define GRAPHOPT_NO_NODE UINT32_MAX

/* "main", or after partitioning also "forward" and "backward"; NULL if there is none. */
GRAPHOPT_API const graphopt_graph *graphopt_get_graph(const graphopt_module *module,
                                                      const char *slot);
/* "plain", "joint", "forward" or "backward". */
GRAPHOPT_API const char *graphopt_graph_kind(const graphopt_graph *graph);
GRAPHOPT_API uint32_t graphopt_node_count(const graphopt_graph *graph);

GRAPHOPT_API const char *graphopt_node_name(const graphopt_graph *graph, graphopt_node node);
/* As in the JSON format: "aten.mm.default", "input", "output". */
GRAPHOPT_API const char *graphopt_node_op(const graphopt_graph *graph, graphopt_node node);
/* The nodes among its arguments, in order of appearance. */
GRAPHOPT_API uint32_t graphopt_operand_count(const graphopt_graph *graph, graphopt_node node);
GRAPHOPT_API graphopt_node graphopt_operand(const graphopt_graph *graph, graphopt_node node,
                                            uint32_t index);
/* Whether the argument of that name in the op's schema is a constant number; if so, its value. */
GRAPHOPT_API int graphopt_number_argument(const graphopt_graph *graph, graphopt_node node,
                                          const char *name, double *value);
/* "float32"; NULL if the node is not known to be a tensor. Symbolic sizes count at their hints. */
GRAPHOPT_API const char *graphopt_node_dtype(const graphopt_graph *graph, graphopt_node node);
GRAPHOPT_API uint32_t graphopt_node_rank(const graphopt_graph *graph, graphopt_node node);
GRAPHOPT_API int64_t graphopt_node_size(const graphopt_graph *graph, graphopt_node node,
                                        uint32_t dimension);
GRAPHOPT_API int64_t graphopt_node_bytes(const graphopt_graph *graph, graphopt_node node);
/* The user's source file, or NULL; `line` may be NULL. */
GRAPHOPT_API const char *graphopt_node_source(const graphopt_graph *graph, graphopt_node node,
                                              uint32_t *line);

/* Collects a pass's changes. They take effect together when the pass returns GRAPHOPT_OK, so the
 * graph stays as it is meanwhile. */
typedef struct graphopt_editor graphopt_editor;

typedef graphopt_status (*graphopt_pass)(void *user, const graphopt_graph *graph,
                                         graphopt_editor *editor);

/* The pass rests on facts that graphopt's check does not know, such as algebra. Its result is
 * verified as well formed, but not compared with its input; later passes are compared with it. */
#define GRAPHOPT_PASS_TRUSTED 1U

/* Makes `name` available to graphopt_run. The pass is called on each graph that would run. */
GRAPHOPT_API graphopt_status graphopt_add_pass(graphopt_module *module, const char *name,
                                               unsigned flags, graphopt_pass pass, void *user);

/* Removes `node`; its users take `with`, an earlier node, instead. `reason` goes into the remarks.
 */
GRAPHOPT_API graphopt_status graphopt_replace(graphopt_editor *editor, graphopt_node node,
                                              graphopt_node with, const char *reason);
/* Has `node` call `op` on these earlier nodes instead. It keeps its name and type. */
GRAPHOPT_API graphopt_status graphopt_set_call(graphopt_editor *editor, graphopt_node node,
                                               const char *op, const graphopt_node *operands,
                                               uint32_t count, const char *reason);
/* Adds a warning at the node's place in the input, with the pass's name as its code. */
GRAPHOPT_API graphopt_status graphopt_warn(graphopt_editor *editor, graphopt_node node,
                                           const char *message);

#ifdef __cplusplus
}
#endif

#endif

/* Looking at graphs, and passes of your own. examples/plugin/ is a plugin for the command, and
 * examples/pass/ a whole program.
 *
 * A graph is an array of nodes in the order they run: inputs first, one "output" node last. A node
 * is its position. A graph lasts until the module's next read, and strings as long as the module.
 * Given a node that does not exist, a function returns NULL, 0 or GRAPHOPT_NO_NODE.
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
/* The graph that an "attr" node names, such as a branch of cond; else NULL. */
GRAPHOPT_API const graphopt_graph *graphopt_node_subgraph(const graphopt_graph *graph,
                                                          graphopt_node node);
/* The user's source file, or NULL; `line` may be NULL. */
GRAPHOPT_API const char *graphopt_node_source(const graphopt_graph *graph, graphopt_node node,
                                              uint32_t *line);

/* An argument of a call. */
typedef enum graphopt_value_kind {
    GRAPHOPT_NONE,
    GRAPHOPT_NODE,
    GRAPHOPT_BOOL, /* in `integer` */
    GRAPHOPT_INT,
    GRAPHOPT_FLOAT,
    GRAPHOPT_STRING, /* in `text`, as are the next three */
    GRAPHOPT_DTYPE,  /* "float32" */
    GRAPHOPT_DEVICE, /* "cuda:0" */
    GRAPHOPT_ENUM,   /* a layout or memory format: "channels_last" */
    GRAPHOPT_LIST,
    GRAPHOPT_OTHER, /* such as a symbolic size; it can only be passed on */
    GRAPHOPT_MISSING
} graphopt_value_kind;

typedef struct graphopt_value {
    graphopt_value_kind kind;
    uint32_t count; /* of a list's items */
    union {
        graphopt_node node;
        int64_t integer;
        double number;
        const char *text;
        const struct graphopt_value *items;
        const void *other;
    } as;
    const char *keyword; /* NULL for a positional argument */
} graphopt_value;

GRAPHOPT_API graphopt_value graphopt_none(void);
GRAPHOPT_API graphopt_value graphopt_result(graphopt_node node);
GRAPHOPT_API graphopt_value graphopt_bool(int truth);
GRAPHOPT_API graphopt_value graphopt_int(int64_t integer);
GRAPHOPT_API graphopt_value graphopt_float(double number);
GRAPHOPT_API graphopt_value graphopt_text(graphopt_value_kind kind, const char *text);
GRAPHOPT_API graphopt_value graphopt_list(const graphopt_value *items, uint32_t count);
GRAPHOPT_API graphopt_value graphopt_keyword(const char *name, graphopt_value value);

/* Collects a pass's changes. They take effect together when the pass returns GRAPHOPT_OK, so the
 * graph stays as it is meanwhile. */
typedef struct graphopt_editor graphopt_editor;

typedef graphopt_status (*graphopt_pass)(void *user, const graphopt_graph *graph,
                                         graphopt_editor *editor);

/* The pass rests on facts that graphopt's check does not know, such as algebra. Its result is
 * verified as well formed, but not compared with its input; later passes are compared with it. */
#define GRAPHOPT_PASS_TRUSTED 1U

/* Makes `name` available to graphopt_run. The pass is called on each graph that would run, and
 * before that on each of its subgraphs. */
GRAPHOPT_API graphopt_status graphopt_add_pass(graphopt_module *module, const char *name,
                                               unsigned flags, graphopt_pass pass, void *user);

/* A plugin is a shared library that defines graphopt_plugin_init, and adds its passes there. The
 * command loads one with --load-pass-plugin. */
GRAPHOPT_API graphopt_status graphopt_plugin_init(graphopt_module *module);
GRAPHOPT_API graphopt_status graphopt_load_plugin(graphopt_module *module, const char *path);

/* The argument of that name in the op's schema, or its default; else GRAPHOPT_MISSING. It lasts
 * until the pass returns. */
GRAPHOPT_API graphopt_value graphopt_argument(graphopt_editor *editor, graphopt_node node,
                                              const char *name);

/* Adds a call of `op` just before the graph's node `before`, from which it takes its source line
 * and annotations. Its type is inferred. The result may be an operand there and later; a node that
 * ends up unused and has no effect is dropped. A call that does not fit the op's schema gives
 * GRAPHOPT_NO_NODE and a diagnostic, and makes the pass fail. */
GRAPHOPT_API graphopt_node graphopt_add_node(graphopt_editor *editor, graphopt_node before,
                                             const char *op, const graphopt_value *arguments,
                                             uint32_t count);
/* The graph with the nodes added so far after its output, for looking at their types. It lasts
 * until the pass returns. */
GRAPHOPT_API const graphopt_graph *graphopt_draft(const graphopt_editor *editor);

/* Removes `node`; its users take `with`, an earlier or added node, instead. `reason` goes into the
 * remarks. */
GRAPHOPT_API graphopt_status graphopt_replace(graphopt_editor *editor, graphopt_node node,
                                              graphopt_node with, const char *reason);
/* Has `node` call `op` on these earlier or added nodes instead. It keeps its name and type. */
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

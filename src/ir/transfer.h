// The ops that park a saved tensor in host memory. A copy runs beside the graph from the first op
// of a pair to the second, which waits for it and gives its result:
//
//     forward:   out = offload(x)              backward:  back = fetch(x_host, device)
//                x_host = offload_wait(out, x)            x = fetch_wait(back, x_host, device)
//
// A wait names the copy's source, which keeps it alive and unwritten until then.
#pragma once

#include "ir/graph.h"

#define OFFLOAD_OP "graphopt.offload.default"
#define OFFLOAD_WAIT_OP "graphopt.offload_wait.default"
#define FETCH_OP "graphopt.fetch.default"
#define FETCH_WAIT_OP "graphopt.fetch_wait.default"

static inline bool node_calls(const Node *node, const char *transfer_op) {
    return op_has(node->op, OP_CUSTOM) && text_is(node->op->name, transfer_op);
}

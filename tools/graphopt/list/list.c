// graphopt list: one line per graph in a file.
#include "tools/graphopt/command.h"

static Status run_list(Cli *cli) {
    Input input;
    uint32_t chosen;
    Status status = cli_open(cli, cli->operands.items[0], &input, &chosen);
    for (uint32_t i = 0; !status && i < input.graphs.count; i++) {
        listing_print(&cli->out, &input, i);
        buf_putc(&cli->out, '\n');
    }
    return status;
}

const Command command_list = {
    .name = "list",
    .usage = "INPUT",
    .summary = "show a file's graphs, with kind, compile id, rank and size",
    .least_operands = 1,
    .most_operands = 1,
    .run = run_list,
};

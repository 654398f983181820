// What the command offers.
#include "tools/graphopt/command.h"

#include "draw/draw.h"

const Command *const command_table[] = {
    &command_optimize, &command_list, &command_explain, &command_equiv, &command_frontier,
    &command_diff,     &command_hash, &command_reduce,  &command_test,  NULL,
};

const Emitter *const command_emitters[] = {
    &emit_json, &emit_fx,
#ifdef GRAPHOPT_DRAW
    &emit_dot,  &emit_svg, &emit_html,
#endif
    &emit_cuda, NULL,
};

const OptionSpec general_options[] = {
    {"passes", OPTION_TEXT, "LIST",
     "the passes to run, in order: dce,partition{memory-budget=0.5}"},
    {"load-pass-plugin", OPTION_TEXT, "FILE",
     "add the passes of a shared library; may be repeated"},
    {"emit", OPTION_TEXT, "LIST", "the formats to write (default: json)"},
    {"report", OPTION_TEXT, "FILE", "write the figures and findings there, as JSON"},
    {"quiet", OPTION_FLAG, NULL, "print no summary"},
    {"list-passes", OPTION_FLAG, NULL, "list the passes and their options"},
    {"help", OPTION_FLAG, NULL, "show the usage and the options"},
    {"version", OPTION_FLAG, NULL, "show the version"},
    {0},
};

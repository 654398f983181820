// A subcommand, and what the command line gives it.
#pragma once

#include "pipeline/pipeline.h"
#include "read/read.h"
#include "write/emit.h"

typedef struct GraphResult {
    Module *module; // NULL if it could not be read
    Status status;
    uint32_t index; // in the run
    Diags diags;    // its own
} GraphResult;

typedef struct Cli {
    Context *ctx;       // its options hold every --name=value, already checked
    Pipeline *pipeline; // parsed from --passes; it has no steps if that was not given
    const char *program;
    VEC(const char *) operands; // the words that are not options
    const char *output;         // -o, or NULL
    Buf out;                    // printed on stdout when the command returns
    OutputFiles files;          // written then too, under their own names, unless its status is 2
    Module *module;             // what --report describes: the last one loaded
    VEC(GraphResult) modules;   // with --graph=all, each of them
    const Input *run;           // and what they were loaded from
    Buf summary;                // printed on stderr, after the diagnostics
    bool out_is_terminal;
    bool in_case; // the words come from a case file, which may run nothing and write nothing
    bool started; // the command line made sense, and the command ran
    bool partial; // `files` are worth writing although some graph of the run failed
    bool emitted; // `files` holds a graph in some --emit format
    Bytes input;  // the last file opened, for a reproducer
    const char *input_operand, *input_path;
} Cli;

typedef struct Command {
    const char *name;
    const char *usage; // what follows the name
    const char *summary;
    const OptionSpec *options; // its own; those of readers, passes and emitters always apply
    uint32_t least_operands, most_operands;
    Status (*run)(Cli *cli);
} Command;

extern const Command command_optimize, command_list, command_explain, command_equiv,
    command_frontier, command_diff, command_hash, command_reduce, command_test;

// Each ends with NULL, or a zeroed row.
extern const Command *const command_table[];
extern const Emitter *const command_emitters[];
extern const OptionSpec general_options[];

// Parses the words after the program's name and runs the command, leaving its output in `cli`.
// `graphopt test` uses this to run cases.
Cli *cli_new(Context *ctx, const char *program);
Status cli_run(Cli *cli, int argc, const char *const *argv);

// The values of an option that may be given several times, joined by commas.
const char *cli_list(const Cli *cli, const char *option, const char *fallback);

// Opens FILE, FILE:N or "-". *index is N - 1, from the suffix or --graph, or else UINT32_MAX.
Status cli_open(Cli *cli, const char *operand, Input *input, uint32_t *index);
// Opens it and loads the graph that the user chose.
Status cli_load(Cli *cli, const char *operand, Module **module);
// Writes the module in the formats of --emit (`fallback` if not given): into cli->files under -o,
// or else into cli->out.
Status cli_emit(Cli *cli, Module *module, const char *fallback);
// With --emit=html, adds the page of a comparison: compare.html under -o, or in place of cli->out.
typedef struct ComparedModules ComparedModules;
Status cli_emit_comparison(Cli *cli, const ComparedModules *compared);

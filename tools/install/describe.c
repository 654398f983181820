// Writes the man page or a shell's completions from the command's tables. The build runs this.
#include "tools/graphopt/help.h"

#include "support/hash.h"

#include <stdio.h>

typedef void (*OptionWriter)(Buf *, const OptionSpec *);

static void each_option(Buf *out, OptionWriter write) {
    OptionGroups groups = option_groups(out->arena, NULL);
    Map seen = {0};
    for (uint32_t i = 0; i < groups.count; i++)
        for (const OptionSpec *o = groups.items[i].options; o->name; o++) {
            uint32_t *slot = map_slot(out->arena, &seen, hash_bytes(o->name, strlen(o->name)));
            if (*slot == MAP_NONE)
                write(out, o);
            *slot = 0;
        }
}

// The values that an option can be completed with, separated by spaces; "" if any will do.
static const char *choices(Arena *arena, const OptionSpec *o) {
    Buf words = {.arena = arena};
    if (text_is(o->name, "passes") || text_is(o->name, "print-after"))
        for (const Pass *const *pass = pass_table; *pass; pass++)
            buf_printf(&words, "%s%s", words.size ? " " : "", (*pass)->name);
    else if (text_is(o->name, "emit"))
        for (const Emitter *const *emitter = command_emitters; *emitter; emitter++)
            buf_printf(&words, "%s%s", words.size ? " " : "", (*emitter)->name);
    for (const char *c = o->value; o->kind == OPTION_CHOICE && *c; c++)
        buf_putc(&words, *c == '|' ? ' ' : *c);
    return buf_text(&words);
}

static void write_commands(Buf *out) {
    for (const Command *const *command = command_table + 1; *command; command++)
        buf_printf(out, "%s%s", command == command_table + 1 ? "" : " ", (*command)->name);
}

// `text` without the characters that a shell's quoting or zsh's brackets would trip on.
static const char *plain(Arena *arena, const char *text) {
    Buf out = {.arena = arena};
    for (; *text; text++)
        if (!strchr("'\\[]", *text))
            buf_putc(&out, *text);
    return buf_text(&out);
}

static void bash_name(Buf *out, const OptionSpec *o) {
    buf_printf(out, " --%s%s", o->name, o->kind == OPTION_FLAG ? "" : "=");
}

static void bash_case(Buf *out, const OptionSpec *o) {
    if (*choices(out->arena, o))
        buf_printf(out, "    --%s) words='%s' ;;\n", o->name, choices(out->arena, o));
}

static void write_bash(Buf *out) {
    buf_puts(out,
             "_graphopt() {\n"
             "    local word=${COMP_WORDS[COMP_CWORD]} option=${COMP_WORDS[COMP_CWORD-1]} words=\n"
             "    [[ $word == = ]] && word=\n"
             "    [[ $option == = ]] && option=${COMP_WORDS[COMP_CWORD-2]}\n"
             "    case $option in\n");
    each_option(out, bash_case);
    buf_puts(out, "    esac\n"
                  "    if [[ $words ]]; then\n"
                  "        COMPREPLY=($(compgen -P \"${word%\"${word##*,}\"}\" -W \"$words\" -- "
                  "\"${word##*,}\"))\n"
                  "    elif [[ $word == -* ]]; then\n"
                  "        COMPREPLY=($(compgen -W '-o");
    each_option(out, bash_name);
    buf_puts(out, "' -- \"$word\"))\n"
                  "        [[ ${COMPREPLY[0]} == *= ]] && compopt -o nospace 2>/dev/null\n"
                  "    elif ((COMP_CWORD == 1)); then\n"
                  "        COMPREPLY=($(compgen -f -W '");
    write_commands(out);
    buf_puts(out, "' -- \"$word\"))\n    fi\n    return 0\n}\n"
                  "complete -o default -o filenames -F _graphopt graphopt\n");
}

static void zsh_option(Buf *out, const OptionSpec *o) {
    const char *words = choices(out->arena, o);
    buf_printf(out, "    '*--%s%s[%s]", o->name, o->kind == OPTION_FLAG ? "" : "=",
               plain(out->arena, o->help));
    if (*words)
        buf_printf(out, ":value:_sequence compadd - %s", words);
    else if (o->kind != OPTION_FLAG)
        buf_puts(out, ":value:_files");
    buf_puts(out, "' \\\n");
}

static void write_zsh(Buf *out) {
    buf_puts(
        out,
        "#compdef graphopt\n_arguments \\\n    '-o[write files there]:directory:_files -/' \\\n");
    each_option(out, zsh_option);
    buf_puts(out, "    '1:command or input:_alternative \"commands:command:(");
    write_commands(out);
    buf_puts(out, ")\" files:input:_files' \\\n    '*:input:_files'\n");
}

static void fish_option(Buf *out, const OptionSpec *o) {
    const char *words = choices(out->arena, o);
    buf_printf(out, "complete -c graphopt -l %s -d '%s'", o->name, plain(out->arena, o->help));
    if (*words)
        buf_printf(out, " -x -a '%s'", words);
    buf_puts(out, *words || o->kind == OPTION_FLAG ? "\n" : " -r\n");
}

static void write_fish(Buf *out) {
    buf_puts(out, "complete -c graphopt -s o -r -d 'write files there'\n"
                  "complete -c graphopt -n __fish_is_first_arg -a '");
    write_commands(out);
    buf_puts(out, "'\n");
    each_option(out, fish_option);
}

static void roff_line(Buf *out, const char *text) {
    buf_puts(out, "\\&");
    for (; *text; text++)
        if (*text == '-' || *text == '\\')
            buf_puts(out, *text == '-' ? "\\-" : "\\e");
        else
            buf_putc(out, *text);
    buf_putc(out, '\n');
}

static void roff_item(Buf *out, const char *term, const char *text) {
    buf_puts(out, ".TP\n.B\n");
    roff_line(out, term);
    roff_line(out, text);
}

static void write_man(Buf *out) {
    Arena *arena = out->arena;
    buf_puts(out, ".TH GRAPHOPT 1 \"\" \"graphopt " GRAPHOPT_VERSION "\"\n.SH NAME\n"
                  "graphopt \\- optimize, check and partition PyTorch's training graphs\n"
                  ".SH SYNOPSIS\n.nf\n");
    for (const Command *const *c = command_table; *c; c++)
        roff_line(out, arena_printf(arena, "graphopt %s%s%s", (*c)->name, *(*c)->name ? " " : "",
                                    (*c)->usage));
    buf_puts(out,
             ".fi\n.SH DESCRIPTION\n"
             "graphopt reads a graph, runs passes on it, proves that the result behaves as the\n"
             "input does, and writes it. INPUT is a file or \\-: graphopt's JSON, an FX dump, a\n"
             "log, or a torch.export archive. FILE:N names one of several graphs in a file.\n"
             "Diagnostics and a summary go to standard error.\n.SH COMMANDS\n");
    for (const Command *const *command = command_table + 1; *command; command++)
        roff_item(out, (*command)->name, (*command)->summary);
    buf_puts(out, ".SH PASSES\n");
    for (const Pass *const *pass = pass_table; *pass; pass++)
        roff_item(out, (*pass)->name, (*pass)->summary);
    buf_puts(out, ".SH FORMATS\n");
    for (const Emitter *const *emitter = command_emitters; *emitter; emitter++)
        roff_item(out, (*emitter)->name, (*emitter)->summary);
    buf_puts(out, ".SH OPTIONS\n");
    roff_item(out, "-o DIR", "write files there, not to standard output (- forces that)");
    OptionGroups groups = option_groups(arena, NULL);
    for (uint32_t i = 0; i < groups.count; i++) {
        buf_printf(out, ".SS %s\n", groups.items[i].title);
        for (const OptionSpec *o = groups.items[i].options; o->name; o++)
            roff_item(out, option_usage(arena, "--", o), o->help);
    }
    buf_puts(out, ".SH EXIT STATUS\n");
    roff_item(out, "0", "success");
    roff_item(out, "1", "a finding: invalid, not equivalent, a limit out of reach, a test failed");
    roff_item(out, "2", "bad usage or unreadable input");
    roff_item(out, "3", "equivalence could be neither proved nor refuted");
    buf_puts(out, ".SH EXAMPLES\n.nf\n");
    roff_line(out, "python -m graphopt.capture -o graphs train.py");
    roff_line(out, "graphopt --passes=reinplace,partition --emit=json,html -o out graph.json");
    roff_line(out, "graphopt --passes=check-invalid bug-report.log");
    buf_puts(out, ".fi\n.SH SEE ALSO\nThe manual in share/doc/graphopt.\n");
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*write)(Buf *);
    } texts[] = {
        {"man", write_man}, {"bash", write_bash}, {"zsh", write_zsh}, {"fish", write_fish}};
    for (size_t i = 0; argc == 2 && i < COUNT_OF(texts); i++)
        if (text_is(argv[1], texts[i].name)) {
            Buf out = {.arena = arena_root()};
            texts[i].write(&out);
            bool failed = fputs(buf_text(&out), stdout) == EOF;
            arena_free(out.arena);
            return failed;
        }
    fputs("usage: describe man|bash|zsh|fish\n", stderr);
    return 2;
}

// Detects a file's format, lists its graphs, and completes the one that is loaded.
#include "read/read.h"

#include "ir/verify.h"
#include "read/decode.h"
#include "read/export/export.h"
#include "read/json.h"
#include "read/kind.h"
#include "read/strip.h"
#include "read/text/repair.h"
#include "read/text/text.h"
#include "shape/infer.h"
#include "support/units.h"

typedef enum InputFormat { FORMAT_TEXT, FORMAT_JSON, FORMAT_EXPORT } InputFormat;

// Listing a graph takes parsing it, so the result waits here for the first load.
typedef struct ParsedGraph {
    const Dump *dump; // of a text
    KindHints hints;
    bool parsed;
    Module *module; // NULL if it has errors
    const Diagnostic *diagnostics;
    uint32_t n_diagnostics;
    GraphKind kind;
    int64_t forward_outputs, saved_inputs; // of a joint graph and a backward half; else -1
} ParsedGraph;

typedef struct InputState {
    Arena *arena;
    InputFormat format;
    Bytes text;
    const Document *doc;
    uint32_t wrap_width;
    VEC(ParsedGraph) entries;
} InputState;

static Module *parse(const Input *input, ParsedGraph *entry) {
    const InputState *state = input->state;
    Module *module = NULL;
    if (state->format == FORMAT_JSON)
        return json_read_module(input->ctx, input->path, state->text, &module) ? NULL : module;
    module = module_new(input->ctx, input->path);
    if (state->format == FORMAT_EXPORT)
        return export_read(module, state->text) ? NULL : module;
    module->compile_id = entry->dump->heading.compile_id;
    module->torch = entry->dump->heading.torch;
    module->rank = entry->dump->heading.rank;
    module->analysis_line = entry->dump->heading.analysis_line;
    module->analysis_error = entry->dump->heading.analysis_error;
    if (text_parse(state->doc, entry->dump, module, &entry->hints))
        return NULL;
    mark_tokens((Graph *)module->main);
    text_read_constants(state->doc, entry->dump, (Graph *)module->main);
    return module;
}

// Parses, and keeps the diagnostics back until the graph is loaded.
static ParsedGraph parse_quietly(const Input *input, const Dump *dump) {
    Diags *diags = &input->ctx->diags;
    uint32_t reported = diags->list.count;
    ParsedGraph entry = {.dump = dump, .parsed = true, .forward_outputs = -1, .saved_inputs = -1};
    entry.module = parse(input, &entry);
    entry.n_diagnostics = diags->list.count - reported;
    if (entry.n_diagnostics)
        entry.diagnostics = NEW_COPY(input->state->arena, Diagnostic, diags->list.items + reported,
                                     entry.n_diagnostics);
    diags->list.count = reported;
    return entry;
}

static void note_wrapping(const Input *input) {
    if (input->state->wrap_width)
        diag(&input->ctx->diags, SEVERITY_NOTE, NOWHERE, NULL,
             "many lines end at column %u, so a terminal may have wrapped or cut them; ask for "
             "the log as a file, as TORCH_LOGS_OUT=FILE writes it",
             input->state->wrap_width);
}

static void release_diagnostics(const Input *input, const ParsedGraph *entry) {
    Diags *diags = &input->ctx->diags;
    for (uint32_t i = 0; i < entry->n_diagnostics; i++)
        VEC_PUSH(diags->arena, diags->list, entry->diagnostics[i]);
    if (!entry->module)
        note_wrapping(input);
}

static void add_entry(Input *input, ParsedGraph entry, Listing listing) {
    listing.nodes = entry.module ? entry.module->main->count : 0;
    VEC_PUSH(input->state->arena, input->state->entries, entry);
    VEC_PUSH(input->state->arena, input->graphs, listing);
}

static void list_dump(Input *input, ParsedGraph entry) {
    const Heading *heading = &entry.dump->heading;
    const Graph *g = entry.module ? entry.module->main : NULL;
    entry.kind = g                             ? kind_guess(g, heading, &entry.hints)
                 : entry.hints.joint_signature ? GRAPH_JOINT
                                               : heading->kind;
    if (g && entry.kind == GRAPH_JOINT)
        entry.forward_outputs = joint_forward_outputs(g);
    if (g && entry.kind == GRAPH_BACKWARD)
        entry.saved_inputs = backward_saved_inputs(g);
    const char *label = heading->label ? heading->label : graph_kind_name(entry.kind);
    if (g && text_is(label, "forward") && entry.kind == GRAPH_PLAIN)
        label = "inference";
    add_entry(input, entry, (Listing){label, heading->compile_id, heading->rank, entry.dump->line});
}

// Whether nothing but comments and imports precedes the dump, as in a file written by hand.
static bool opens_the_file(const Document *doc, const Dump *dump) {
    for (uint32_t i = 0; i + 1 < dump->line; i++) {
        Line line = line_trim(doc->lines.items[i]);
        if (line_length(line) && *line.text != '#')
            return false;
    }
    return true;
}

// A report also quotes its author's model, whose `forward` is no graph.
static bool is_graph(const Document *doc, const ParsedGraph *entry, bool alone) {
    if (entry->dump->heading.announces || entry->hints.generated || entry->hints.joint_signature)
        return true;
    if (entry->hints.calls_operators && entry->module && !entry->hints.skipped_lines)
        return true;
    return alone && opens_the_file(doc, entry->dump) &&
           (entry->hints.calls_operators || !entry->dump->root->class_name);
}

static Status report_no_graph(const Input *input) {
    Diags *diags = &input->ctx->diags;
    Place place = {.file = input->path};
    Line all = {input->state->text.data, input->state->text.data + input->state->text.size};
    if (strspn(all.text, " \t\r\n") == line_length(all))
        return diag_bad_input(diags, place, "no-graph", "the file is empty");
    const char *escaped = line_find(all, "):\\n");
    if (escaped && (line_find(all, "def forward(self") || line_find(all, "graph():")))
        return diag_bad_input(diags, place_at(input->path, all.text, (size_t)(escaped - all.text)),
                              "no-graph",
                              "this text is inside a string, with \\n for its line breaks; print "
                              "the string, or unquote it with `printf %%b`");
    const char *json = line_find(all, "\"graphs\"");
    json = json ? json : line_find(all, "\"graph_module\"");
    if (json)
        return diag_bad_input(diags, (Place){input->path, 1, 1}, "no-graph",
                              "this looks like a graph in JSON, but other text precedes its "
                              "opening brace; remove that text, and any prefix on its lines");
    diag_bad_input(diags, place, "no-graph", "found no graph in this file");
    diag(diags, SEVERITY_NOTE, NOWHERE, NULL,
         "ask its author for the log of a run with TORCH_LOGS=\"aot_joint_graph,aot_graphs\" "
         "TORCHINDUCTOR_FORCE_DISABLE_CACHES=1");
    return STATUS_BAD_INPUT;
}

static Status open_text(Input *input) {
    InputState *state = input->state;
    state->doc = document_new(state->arena, input->ctx, input->path, state->text);
    DumpVec dumps;
    if (!state->doc || scan_document(state->arena, state->doc, &dumps))
        return STATUS_BAD_INPUT;
    state->wrap_width = wrap_width(state->doc, 4 + state->doc->lines.count / 16);
    size_t nodes = 0;
    for (uint32_t i = 0; i < dumps.count; i++) {
        ParsedGraph entry = parse_quietly(input, dumps.items[i]);
        if ((nodes += entry.hints.nodes) > document_most_nodes(state->doc))
            return diag_bad_input(&input->ctx->diags, (Place){input->path, entry.dump->line, 0},
                                  "input-too-large", "a text of this size may hold %zu nodes",
                                  document_most_nodes(state->doc));
        if (is_graph(state->doc, &entry, dumps.count == 1))
            list_dump(input, entry);
    }
    if (input->graphs.count)
        return STATUS_OK;
    const Dump *fragment = scan_fragment(state->arena, state->doc);
    if (fragment && option_flag(&input->ctx->options, "fragment", false)) {
        list_dump(input, parse_quietly(input, fragment));
        return STATUS_OK;
    }
    Status status = report_no_graph(input);
    if (line_find((Line){state->text.data, state->text.data + state->text.size}, "torch.ops"))
        note_wrapping(input);
    if (fragment)
        diag(&input->ctx->diags, SEVERITY_NOTE, (Place){input->path, fragment->line, 0}, NULL,
             "these statements have no `def forward` or `graph():` before them; if the dump is cut "
             "short at its start, --fragment reads what there is");
    return status;
}

// How many graphs were read with no line passed over.
static uint32_t count_whole(const Input *input) {
    uint32_t count = 0;
    for (uint32_t i = 0; i < input->graphs.count; i++) {
        const ParsedGraph *entry = &input->state->entries.items[i];
        count += entry->module && !entry->hints.skipped_lines && !entry->dump->root->stray_line;
    }
    return count;
}

// Reads `text` in place of the input's own, if that gives more whole graphs.
static bool read_instead(Input *input, Bytes text, uint32_t first_diagnostic) {
    Diags *diags = &input->ctx->diags;
    Input other = {input->ctx, input->path, .state = NEW(input->ctx->arena, InputState, 1)};
    *other.state = (InputState){.arena = input->state->arena, .text = text};
    uint32_t reported = diags->list.count;
    bool better = text.size && mend_utf8(other.state->arena, &other.state->text) &&
                  open_text(&other) == STATUS_OK &&
                  (count_whole(&other) > count_whole(input) || !input->graphs.count);
    diags->list.count = better ? first_diagnostic : reported;
    if (better)
        *input = other;
    return better;
}

// The text as it is comes first: a repair is tried only if some graph is missing or damaged.
static Status open_repaired(Input *input) {
    Diags *diags = &input->ctx->diags;
    Arena *arena = input->state->arena;
    Place place = {input->path};
    uint32_t first = diags->list.count;
    Status status = open_text(input);
    if (status && !text_is(diags->list.items[first].code, "no-graph"))
        return status;
    bool damaged = status || count_whole(input) < input->graphs.count;
    uint32_t width = damaged ? wrap_width(input->state->doc, 1) : 0;
    if (damaged && read_instead(input, unquote_json(arena, input->state->text), first)) {
        diag(diags, SEVERITY_NOTE, place, "unquoted-json",
             "reading the text in its JSON strings; line numbers count the lines of that text");
        status = STATUS_OK;
    } else if (width && read_instead(input, unwrap_lines(arena, input->state->doc, width), first)) {
        input->state->wrap_width = width;
        diag(diags, SEVERITY_NOTE, place, "wrapped-lines",
             "joining lines that a terminal wrapped at column %u", width);
        status = STATUS_OK;
    }
    if (input->state->doc->ray_line)
        diag(diags, SEVERITY_WARNING, (Place){input->path, input->state->doc->ray_line},
             "deduplicated-log",
             "Ray drops lines that several workers print alike, so a graph may lack statements; "
             "ask for a log made with RAY_DEDUP_LOGS=0");
    return status;
}

static void open_json(Input *input) {
    ParsedGraph entry = parse_quietly(input, NULL);
    Listing listing = {.kind = "plain", .rank = -1, .line = 1};
    if (entry.module) {
        listing.kind = graph_kind_name(entry.module->main->kind);
        listing.compile_id = entry.module->compile_id;
        listing.rank = entry.module->rank;
    }
    add_entry(input, entry, listing);
}

// JSON that was pasted into a report has a fence around it. Blanking the rest keeps its places.
static void unfence_json(Arena *arena, Bytes *text) {
    Line all = {text->data, text->data + text->size}, body = all;
    while ((body = line_after(body, "```")).text && (body = line_after(body, "\n")).text) {
        body.text += strspn(body.text, " \t\r\n");
        const char *fence = line_find(body, "\n```");
        Line json = {body.text, fence ? fence : all.end};
        if (*json.text == '{' &&
            (line_find(json, "\"graphs\"") || line_find(json, "\"graph_module\""))) {
            size_t size = (size_t)(json.end - all.text);
            char *copy = NEW_COPY(arena, char, all.text, size + 1);
            copy[size] = 0;
            for (char *at = copy; at < copy + (json.text - all.text); at++)
                *at = *at == '\n' ? '\n' : ' ';
            *text = (Bytes){copy, size};
            return;
        }
        body.text = fence ? fence + strlen("\n```") : all.end;
    }
}

// Web pages indent with no-break spaces. Two blanks for each keep the places.
static void unbreak_json(Arena *arena, Bytes *text) {
    if (!memchr(text->data, '\xC2', text->size))
        return;
    char *copy = NEW_COPY(arena, char, text->data, text->size + 1);
    bool quoted = false;
    for (size_t i = 0; i + 1 < text->size; i++)
        if (!quoted && copy[i] == '\xC2' && copy[i + 1] == '\xA0')
            copy[i] = copy[i + 1] = ' ';
        else if (quoted && copy[i] == '\\')
            i++;
        else
            quoted ^= copy[i] == '"';
    text->data = copy;
}

static InputFormat detect_format(Bytes text) {
    const char *at = text.data + strspn(text.data, " \t\r\n");
    if (*at != '{')
        return FORMAT_TEXT;
    if (export_detect(text))
        return FORMAT_EXPORT;
    // A log may open with a brace too.
    bool is_log = !memmem(text.data, text.size < 4096 ? text.size : 4096, "\"graphopt\"", 10) &&
                  !strstr(at, "\"graphs\"") &&
                  (strstr(at, "def forward(") || strstr(at, "graph():"));
    return is_log ? FORMAT_TEXT : FORMAT_JSON;
}

Status input_open(Context *ctx, const char *path, Bytes bytes, Input *input) {
    InputState *state = NEW(ctx->arena, InputState, 1);
    *input = (Input){.ctx = ctx, .path = intern(ctx, path), .state = state};
    *state = (InputState){.arena = arena_new(ctx->arena), .text = bytes};
    Status status = apply_schemas(ctx);
    if (status || (status = decode(state->arena, &ctx->diags, input->path, &state->text)))
        return status;
    state->format = detect_format(state->text);
    if (state->format == FORMAT_TEXT) {
        unfence_json(state->arena, &state->text);
        state->format = detect_format(state->text);
    }
    if (state->format != FORMAT_JSON && !mend_utf8(state->arena, &state->text))
        return diag_bad_input(&ctx->diags, (Place){.file = input->path}, "unknown-format",
                              "this file is not text: over a million of its bytes are not UTF-8");
    if (state->format != FORMAT_TEXT) {
        unbreak_json(state->arena, &state->text);
        open_json(input);
    } else if ((status = open_repaired(input))) {
        return status;
    }
    if (state->entries.count == 1 && !state->entries.items[0].module) {
        release_diagnostics(input, &state->entries.items[0]);
        return STATUS_BAD_INPUT;
    }
    return STATUS_OK;
}

void listing_print(Buf *out, const Input *input, uint32_t index) {
    const Listing *listing = &input->graphs.items[index];
    int width = 0;
    for (uint32_t i = 0; i < input->graphs.count && i < 256; i++)
        if ((int)strlen(input->graphs.items[i].kind) > width)
            width = (int)strlen(input->graphs.items[i].kind);
    int digits = 1 + (input->graphs.count > 9) + (input->graphs.count > 99);
    buf_printf(out, "%-*u  %-*s  compile %-5s  rank ", digits, index + 1, width, listing->kind,
               listing->compile_id ? listing->compile_id : "-");
    if (listing->rank >= 0)
        buf_printf(out, "%-3lld", (long long)listing->rank);
    else
        buf_puts(out, "-  ");
    if (listing->nodes)
        buf_printf(out, " %6u nodes", listing->nodes);
    else
        buf_printf(out, " %12s", "unreadable");
    if (listing->file)
        buf_printf(out, "  %s:%u", listing->file + str_length(input->path) + 1, listing->line);
    else
        buf_printf(out, "  line %u", listing->line);
}

Status input_number(const Input *input, const char *number, uint32_t *index) {
    int64_t value;
    uint32_t count = input->graphs.count;
    if (!parse_int(number, strlen(number), &value) || value < 1 || value > count)
        return diag_bad_input(&input->ctx->diags, (Place){input->path}, "no-such-graph",
                              "there is no graph '%s': the file holds %u, counted from 1; "
                              "`graphopt list` shows them",
                              number, count);
    *index = (uint32_t)(value - 1);
    return STATUS_OK;
}

Place listing_place(const Input *input, uint32_t index) {
    const Listing *listing = &input->graphs.items[index];
    return (Place){listing->file ? listing->file : input->path, listing->line};
}

Status input_choose(const Input *input, uint32_t *index) {
    enum { MOST_LISTED = 40 };
    Diags *diags = &input->ctx->diags;
    uint32_t joints = 0;
    *index = 0;
    if (input->graphs.count == 1)
        return STATUS_OK;
    for (uint32_t i = 0; i < input->graphs.count; i++)
        if (text_is(input->graphs.items[i].kind, "joint") && !joints++)
            *index = i;
    if (joints == 1) {
        diag(diags, SEVERITY_NOTE, listing_place(input, *index), "chosen-graph",
             "taking graph %u of %u, the only joint graph; override with --graph=N", *index + 1,
             input->graphs.count);
        return STATUS_OK;
    }
    diag_bad_input(diags, (Place){.file = input->path}, "several-graphs",
                   "the %s holds %u graphs; choose one with --graph=N, or all with --graph=all",
                   input->open_file ? "folder" : "file", input->graphs.count);
    for (uint32_t i = 0; i < input->graphs.count && i < MOST_LISTED; i++) {
        Buf line = {.arena = input->ctx->arena};
        listing_print(&line, input, i);
        diag(diags, SEVERITY_NOTE, NOWHERE, NULL, "%s", buf_text(&line));
    }
    if (input->graphs.count > MOST_LISTED)
        diag(diags, SEVERITY_NOTE, NOWHERE, NULL, "`graphopt list` shows the other %u",
             input->graphs.count - MOST_LISTED);
    return STATUS_BAD_INPUT;
}

static bool same_compilation(const Listing *a, const Listing *b) {
    return a->rank == b->rank && a->compile_id == b->compile_id;
}

// A forward half's own outputs, from the joint graph before it or the backward half after it.
static int64_t outputs_from_siblings(const Input *input, uint32_t index, const Graph *g) {
    const ParsedGraph *entries = input->state->entries.items;
    const Listing *listings = input->graphs.items;
    bool passed_forward = false;
    for (uint32_t i = index; i-- > 0 && !passed_forward;) {
        if (!same_compilation(&listings[i], &listings[index]))
            continue;
        if (entries[i].kind == GRAPH_JOINT)
            return entries[i].forward_outputs;
        passed_forward = listings[i].kind == listings[index].kind;
    }
    for (uint32_t i = index + 1; i < input->graphs.count; i++) {
        if (!same_compilation(&listings[i], &listings[index]))
            continue;
        if (entries[i].saved_inputs >= 0)
            return graph_n_outputs(g) - entries[i].saved_inputs;
        if (entries[i].kind == GRAPH_JOINT || listings[i].kind == listings[index].kind)
            break;
    }
    return -1;
}

// JSON states the kind and count; only the user's options change them.
static Heading stated_heading(const Graph *g) {
    Heading heading = NO_HEADING;
    heading.has_kind = true;
    heading.kind = g->kind;
    if (g->kind == GRAPH_JOINT || g->kind == GRAPH_FORWARD)
        heading.num_fwd_outputs = g->num_fwd_outputs;
    return heading;
}

// The graphs are still the reader's own, so they are completed in place.
static Status complete(const Input *input, uint32_t index, Module *module) {
    const ParsedGraph *entry = &input->state->entries.items[index];
    const Options *options = &input->ctx->options;
    Place place = {input->path, entry->dump ? entry->dump->line : 0, 0};
    Graph *g = (Graph *)module->main;
    Status status = apply_hints(input->ctx);
    if (status || (status = apply_types(g)) || (status = apply_sides(g)))
        return status;
    bool is_ours = input->state->format == FORMAT_JSON;
    if (!module_verify(module))
        return STATUS_BAD_INPUT;
    if (!is_ours || option_given(options, "input-type"))
        infer_module(module, place);
    if (entry->dump) {
        status = kind_settle(g, &entry->dump->heading, &entry->hints,
                             outputs_from_siblings(input, index, g), place);
    } else if (!is_ours || option_given(options, "num-fwd-outputs") ||
               option_given(options, "graph-kind")) {
        Heading heading = stated_heading(g);
        status = kind_settle(g, &heading, &(KindHints){.first_saved = -1}, -1, place);
    }
    if (!status && !is_ours) {
        note_assumed_sides(g);
        note_unknowns(module, place);
    }
    if (!status)
        check_sizes(module);
    if (!status && option_flag(options, "strip", false))
        module_strip(module);
    return status;
}

static Status load_from_folder(const Input *folder, const Listing *listing, Module **module) {
    Input *file = folder->open_file;
    Status status = STATUS_OK;
    if (file->path != listing->file) {
        Bytes bytes;
        status = input_read(folder->ctx, listing->file, &bytes);
        status = status ? status : input_open(folder->ctx, listing->file, bytes, file);
        file->path = status ? NULL : file->path;
    }
    return status ? status : input_load(file, listing->index_in_file, module);
}

Status input_load(const Input *input, uint32_t index, Module **module) {
    Diags *diags = &input->ctx->diags;
    *module = NULL;
    if (index >= input->graphs.count)
        return diag_bad_input(diags, (Place){.file = input->path}, "no-graph",
                              "there is no graph %u: the file holds %u", index + 1,
                              input->graphs.count);
    if (input->open_file)
        return load_from_folder(input, &input->graphs.items[index], module);
    ParsedGraph *entry = &input->state->entries.items[index];
    if (entry->parsed)
        release_diagnostics(input, entry);
    Module *loaded = entry->parsed ? entry->module : parse(input, entry);
    entry->parsed = false;
    Status status = loaded ? complete(input, index, loaded) : STATUS_BAD_INPUT;
    if (!status)
        *module = loaded;
    return status;
}

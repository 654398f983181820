// A graph opens at `def forward(` or `graph():`. From there on, each line with the same prefix and
// writer belongs to it, up to the end of its return statement. Its class and title are found by
// looking back.
#include "read/text/scan.h"

#include "read/bounds.h"
#include "read/text/prefix.h"
#include "support/hash.h"
#include "support/limits.h"

enum { LIVE_PREFIXES = 16, LOOKBACK_LINES = 512, MOST_UNINDENTED = 256 };

// The lines around each opening are read again. That may take this much work, and this much
// more for each byte of the document.
enum { FREE_WORK = 1 << 27, WORK_FACTOR = 4 };

typedef enum Phase {
    PHASE_BODY,
    PHASE_RETURN,
    PHASE_AFTER,
    PHASE_ARGUMENTS,
    PHASE_SIGNATURE
} Phase;

// The lines of one writer, and the graph that they are adding to.
typedef struct Stream {
    Dump *dump;
    Function *function;
    Phase phase;
    int64_t brackets; // open in the return statement
} Stream;

typedef struct LivePrefix {
    Prefix prefix;
    uint32_t id, last_used;
} LivePrefix;

typedef struct Scanner {
    Arena *arena;
    const Document *doc;
    LivePrefix *live;
    uint32_t n_live, n_prefixes;
    Map stream_index; // by prefix id and writer
    VEC(Stream) streams;
    DumpVec dumps;
    Heading record; // from the latest trace record or comment of ours
    bool in_record;
    Str torch;
    VEC(Heading) failures; // of PyTorch's analysis of kernels: the first of each compilation
    Map classes;           // the latest dump of each stream and class name
    uint32_t latest;       // the stream of the last opening
    uint32_t n_functions;
    size_t work;
    bool reads_comments; // as the prefix of a graph that is commented out
} Scanner;

// What precedes a function's first line.
typedef struct Preamble {
    Heading heading;
    bool titled;
    Str class_name;
    uint32_t first_line;
    U32Vec set_up; // lines, last first
} Preamble;

static uint32_t indent_of(Line line) {
    uint32_t width = 0;
    for (; line.text < line.end && is_blank(*line.text); line.text++)
        width += *line.text == '\t' ? 8 : 1;
    return width;
}

// `before` is what precedes a word in its line.
static bool in_comment(const Scanner *s, Line before) {
    before = line_trim(before);
    if (!line_starts(before, "# "))
        return line_find(before, ", code: ");
    return !s->reads_comments || line_length(line_trim((Line){before.text + 1, before.end}));
}

static const char *find_opening(const Scanner *s, Line line, Syntax *syntax) {
    const char *at = line_find(line, "def forward(");
    *syntax = at ? SYNTAX_CODE : SYNTAX_NODE_LIST;
    if (at) {
        Line rest = line_trim((Line){at + strlen("def forward("), line.end});
        bool is_method = !line_length(rest) || line_starts(rest, "self");
        if (!is_method || line_find(rest, ":\\n"))
            return NULL;
    } else if (line_length(line) >= 8 && line.end[-1] == ':' && line.end[-2] == ')') {
        at = line_find(line, "graph():");
        if (at &&
            ((at > line.text && is_name_char(at[-1])) || line_find((Line){line.text, at}, "def ")))
            return NULL;
    }
    return at && !in_comment(s, (Line){line.text, at}) ? at : NULL;
}

static Str class_in(const Scanner *s, Line line) {
    Line rest = line_after(line, "class ");
    if (!rest.text || line.end[-1] != ':' || in_comment(s, (Line){line.text, rest.text}))
        return NULL;
    const char *end = rest.text;
    while (end < rest.end && *end != '(' && *end != ':')
        end++;
    return intern_n(s->doc->ctx, rest.text, (size_t)(end - rest.text));
}

static bool is_return(Line line) {
    return line_starts(line, "return") && (line_length(line) == 6 || !is_name_char(line.text[6]));
}

static Preamble look_back(Scanner *s, const Prefix *prefix, uint64_t writer, uint32_t index) {
    Context *ctx = s->doc->ctx;
    Preamble found = {.heading = NO_HEADING, .first_line = index};
    uint32_t above_class = 0;
    for (uint32_t i = index; i-- > 0 && index - i <= LOOKBACK_LINES;) {
        Line whole = s->doc->lines.items[i];
        uint64_t other;
        const char *rest = prefix_match(prefix, whole, &other);
        bool is_own = rest && other == writer;
        s->work += prefix_work(prefix, whole) + (is_own ? line_length(whole) / BYTES_PER_TOKEN : 0);
        if (!is_own)
            continue;
        Line line = line_trim((Line){rest, whole.end});
        Syntax syntax;
        if (!line_length(line) || heading_from_comment(&found.heading, line))
            continue;
        if (is_return(line) || find_opening(s, line, &syntax) || line_starts(line, "```"))
            break;
        if (found.titled) { // only the first line of the record has a prefix
            if (!prefix->count && line_find(line, "TRACED GRAPH"))
                heading_from_prefix(ctx, &found.heading, line);
            break;
        }
        found.titled = heading_from_title(&found.heading, line);
        if (found.titled)
            continue;
        if (found.class_name) {
            if (*line.text != '#' && ++above_class > 2)
                break;
        } else if ((found.class_name = class_in(s, line))) {
            found.first_line = i;
        } else if (line_starts(line, "self.")) {
            VEC_PUSH(s->arena, found.set_up, i);
        }
    }
    return found;
}

static LivePrefix *keep_prefix(Scanner *s, const Prefix *prefix, uint32_t index) {
    LivePrefix *oldest = s->live;
    for (LivePrefix *live = s->live; live < s->live + s->n_live; live++) {
        if (prefix_same(&live->prefix, prefix))
            return live;
        oldest = live->last_used < oldest->last_used ? live : oldest;
    }
    LivePrefix *slot = s->n_live < LIVE_PREFIXES ? &s->live[s->n_live++] : oldest;
    *slot = (LivePrefix){*prefix, s->n_prefixes++, index};
    return slot;
}

static Function *function_new(Arena *arena, Syntax syntax) {
    Function *function = NEW(arena, Function, 1);
    *function = (Function){.syntax = syntax, .body.text.arena = arena};
    return function;
}

static Dump *dump_new(Arena *arena, Function *root, uint32_t index) {
    Dump *dump = NEW(arena, Dump, 1);
    *dump = (Dump){.root = root,
                   .heading = NO_HEADING,
                   .line = index + 1,
                   .set_up.text.arena = arena,
                   .arguments.text.arena = arena};
    return dump;
}

static bool uses_class(Scanner *s, const Function *outer, const Function *inner) {
    s->work += outer->body.text.size / BYTES_PER_TOKEN;
    return strstr(outer->body.text.data, arena_printf(s->arena, "= self.%s", inner->class_name));
}

// By their indents or, if pasting has removed those, because it names the other's class.
static bool encloses(Scanner *s, const Function *outer, const Function *inner) {
    if (outer->indent > 1 || inner->indent > 1 || outer->children.count >= MOST_UNINDENTED)
        return outer->indent < inner->indent;
    return uses_class(s, outer, inner);
}

// Makes `function` a subgraph if its class is nested in one that the stream has just read.
static bool adopt(Scanner *s, const Stream *stream, Function *function, const Preamble *preamble) {
    if (!stream->dump || !function->class_name || preamble->titled)
        return false;
    Function *parent = stream->function;
    while (parent && !encloses(s, parent, function))
        parent = parent->parent;
    if (!parent || parent->depth + 1 >= LIMIT_NESTING)
        return false;
    // A paste may begin below the line of its class.
    if (!parent->class_name && !parent->children.count && !uses_class(s, parent, function))
        return false;
    if (!parent->parent && (text_is(function->class_name, "GraphModule") ||
                            function->class_name == parent->class_name))
        return false; // the next dump, pasted with a deeper indent
    function->parent = parent;
    function->depth = parent->depth + 1;
    VEC_PUSH(s->arena, parent->children, function);
    for (Function *inner = function; inner->parent; inner = inner->parent)
        if (inner->parent->height <= inner->height)
            inner->parent->height = inner->height + 1;
    return true;
}

// A script defines each subgraph's class before the class that uses it, and that one says
// `self.true_graph_0 = true_graph_0_1()`. Their dumps become subgraphs of `dump`.
static void adopt_members(Scanner *s, uint64_t stream, Dump *dump) {
    Function *root = dump->root;
    const TextBlock *set_up = &dump->set_up;
    for (uint32_t i = 0; i < set_up->origins.count; i++) {
        const char *name = set_up->text.data + set_up->origins.items[i].offset + strlen("self.");
        Line line = {name, strchrnul(name, '\n')}, call = line_after(line, " = ");
        const char *open = call.text ? line_find(call, "()") : NULL;
        if (!open)
            continue;
        Str class_name = intern_line(s->doc->ctx, (Line){call.text, open});
        uint32_t index = map_get(&s->classes, hash_mix(stream, MAP_KEY(class_name)));
        Dump *member = index == MAP_NONE ? NULL : s->dumps.items[index];
        // PyTorch numbers those classes, which tells them from earlier dumps in a log.
        if (!member || member->root->parent || !is_digit(open[-1]) ||
            member->root->height + 1 >= LIMIT_NESTING)
            continue;
        member->root->parent = root;
        member->root->class_name =
            intern_line(s->doc->ctx, (Line){name, call.text - strlen(" = ")});
        VEC_PUSH(s->arena, root->children, member->root);
        if (root->height <= member->root->height)
            root->height = member->root->height + 1;
        if (member->heading.announces && !dump->heading.announces)
            dump->heading = member->heading;
    }
    map_put(s->arena, &s->classes, hash_mix(stream, MAP_KEY(root->class_name)), s->dumps.count - 1);
}

// Two attempts at one compilation differ after the underscore: 0/0 and 0/0_1.
static bool same_frame(Str a, Str b) {
    return strcspn(a, "_") == strcspn(b, "_") && strncmp(a, b, strcspn(a, "_")) == 0;
}

static Dump *start_dump(Scanner *s, Function *root, const Preamble *preamble, const Prefix *prefix,
                        Line before) {
    Dump *dump = dump_new(s->arena, root, preamble->first_line);
    dump->heading = s->in_record && !preamble->heading.announces ? s->record : preamble->heading;
    dump->heading.torch = s->torch;
    if (dump->heading.rank < 0)
        dump->heading.rank = prefix_rank(prefix);
    heading_from_prefix(s->doc->ctx, &dump->heading, before);
    for (uint32_t i = 0; i < s->failures.count; i++) {
        const Heading *failure = &s->failures.items[i];
        Str own = dump->heading.compile_id;
        if (!own || !failure->compile_id || same_frame(own, failure->compile_id)) {
            dump->heading.analysis_line = failure->analysis_line;
            dump->heading.analysis_error = failure->analysis_error;
        }
    }
    for (uint32_t i = preamble->set_up.count; root->class_name && i-- > 0;) {
        uint32_t index = preamble->set_up.items[i];
        block_add(&dump->set_up, s->doc, index, line_find(s->doc->lines.items[index], "self."));
    }
    VEC_PUSH(s->arena, s->dumps, dump);
    s->in_record = false;
    return dump;
}

static void open_function(Scanner *s, uint32_t index, const char *start, Syntax syntax) {
    Line line = s->doc->lines.items[index];
    Prefix prefix;
    s->n_functions++;
    s->work += prefix_learn(&prefix, s->doc, index, start);
    uint64_t writer;
    const char *rest = prefix_match(&prefix, line, &writer);
    if (!rest)
        return;
    uint64_t key = hash_mix(writer, keep_prefix(s, &prefix, index)->id);
    uint32_t *slot = map_slot(s->arena, &s->stream_index, key);
    if (*slot == MAP_NONE) {
        *slot = s->streams.count;
        VEC_PUSH(s->arena, s->streams, (Stream){0});
    }
    Stream *stream = &s->streams.items[s->latest = *slot];
    Preamble preamble = look_back(s, &prefix, writer, index);
    Function *function = function_new(s->arena, syntax);
    function->class_name = syntax == SYNTAX_CODE ? preamble.class_name : NULL;
    function->indent = indent_of((Line){rest, line.end});
    block_add(&function->body, s->doc, index, start);
    if (!adopt(s, stream, function, &preamble)) {
        stream->dump = start_dump(s, function, &preamble, &prefix, (Line){line.text, start});
        adopt_members(s, key, stream->dump);
    }
    stream->function = function;
    stream->phase = PHASE_BODY;
}

// The stream with the longest prefix that the line has. Trims the line to what follows it.
static Stream *find_stream(Scanner *s, uint32_t index, Line *line) {
    LivePrefix *best = NULL;
    uint32_t found = MAP_NONE;
    Line whole = *line;
    for (LivePrefix *live = s->live; live < s->live + s->n_live; live++) {
        uint64_t writer;
        if (best && live->prefix.count < best->prefix.count)
            continue;
        const char *rest = prefix_match(&live->prefix, whole, &writer);
        uint32_t stream = rest ? map_get(&s->stream_index, hash_mix(writer, live->id)) : MAP_NONE;
        if (stream == MAP_NONE)
            continue;
        if (best && s->streams.items[stream].phase > s->streams.items[found].phase &&
            s->streams.items[found].phase <= PHASE_RETURN)
            continue;
        best = live;
        found = stream;
        *line = line_trim((Line){rest, whole.end});
    }
    if (!best)
        return NULL;
    best->last_used = index;
    return &s->streams.items[found];
}

static int64_t bracket_balance(Line line) {
    int64_t balance = 0;
    char quote = 0;
    for (const char *at = line.text; at < line.end && (quote || *at != '#'); at++) {
        if (quote)
            quote = *at == quote && at[-1] != '\\' ? 0 : quote;
        else if (*at == '"' || *at == '\'')
            quote = *at;
        else
            balance += (*at == '(' || *at == '[') - (*at == ')' || *at == ']');
    }
    return balance;
}

// Whether the line shows that the graph before it has ended without its return statement.
static bool interrupts(Line line) {
    return line_starts(line, "```") || line_starts(line, "~~~") || line_starts(line, "class ") ||
           line_starts(line, "def ") || line_starts(line, "===== ") ||
           line_starts(line, "Traceback (most") || line_starts(line, "TRACED GRAPH") ||
           line_starts(line, "</");
}

// Whether it is `return pytree.tree_unflatten(` cut before its bracket.
static bool begins_return(Line line) {
    static const char whole[] = "return pytree.tree_unflatten";
    size_t length = line_length(line);
    return (length == strlen("return") || length >= strlen("return pyt")) &&
           length < sizeof whole && memcmp(line.text, whole, length) == 0;
}

static void add_line(Scanner *s, Stream *stream, uint32_t index, Line line) {
    if (stream->phase <= PHASE_RETURN && interrupts(line))
        stream->phase = PHASE_AFTER;
    if (stream->phase == PHASE_BODY && is_return(line)) {
        stream->phase = PHASE_RETURN;
        stream->brackets = 0;
        stream->function->returns = true;
    }
    if (stream->phase <= PHASE_RETURN) {
        if (line_length(line))
            block_add(&stream->function->body, s->doc, index, line.text);
        if (stream->phase == PHASE_RETURN && (stream->brackets += bracket_balance(line)) <= 0) {
            stream->phase = PHASE_AFTER;
            stream->function->complete = !begins_return(line);
        }
    } else if (stream->phase == PHASE_ARGUMENTS) {
        if (line_starts(line, "load_args.") || line_starts(line, "mod = ") || interrupts(line))
            stream->phase = PHASE_AFTER;
        else
            block_add(&stream->dump->arguments, s->doc, index, line.text);
    } else if (stream->phase == PHASE_SIGNATURE || line_starts(line, "Graph signature:")) {
        bool ends = line_starts(line, "Range constraints") || interrupts(line);
        stream->phase = ends ? PHASE_AFTER : PHASE_SIGNATURE;
        heading_from_signature(&stream->dump->heading, line);
    } else if (!stream->dump->arguments.origins.count) {
        if (line_starts(line, "def load_args("))
            stream->phase = PHASE_ARGUMENTS;
        else if (line_starts(line, "args = [(("))
            block_add(&stream->dump->arguments, s->doc, index, line.text);
    }
}

// "Encountered an exception in identify_mutated_tensors, assuming every input is mutated", and the
// last line of the traceback after it.
static void read_failed_analysis(Scanner *s, uint32_t index, Line line) {
    enum { MOST_FAILURES = 256, LONGEST_TRACEBACK = 200, LONGEST_ERROR = 160 };
    Heading *last = s->failures.count ? &VEC_LAST(s->failures) : NULL;
    if (line_find(line, "assuming every input is mutated") && s->failures.count < MOST_FAILURES) {
        Heading failure = {.analysis_line = index + 1};
        heading_from_prefix(s->doc->ctx, &failure, line);
        if (!last || last->compile_id != failure.compile_id)
            VEC_PUSH(s->arena, s->failures, failure);
    }
    if (!last || last->analysis_error || index > last->analysis_line + LONGEST_TRACEBACK)
        return;
    const char *at = line_find(line, "Error: ");
    while (at && at > line.text && is_name_char(at[-1]))
        at--;
    if (at)
        last->analysis_error = intern_line(
            s->doc->ctx, (Line){at, line.end - at > LONGEST_ERROR ? at + LONGEST_ERROR : line.end});
}

// Notes what a line outside any graph says about those that follow.
static void read_surroundings(Scanner *s, uint32_t index, Line line) {
    read_failed_analysis(s, index, line);
    Heading record = NO_HEADING;
    if (heading_from_record(s->doc->ctx, &record, line) || heading_from_comment(&record, line)) {
        s->record = record;
        s->in_record = true;
    }
    Line version = line_after(line, "# torch version: ");
    if (version.text)
        s->torch = intern_n(s->doc->ctx, version.text, line_length(version));
}

bool has_statement(Line line) {
    return line_find(line, "= torch.ops.") || line_find(line, "= call_function[") ||
           (line_find(line, "= None") && line_find(line, ";"));
}

// A graph that never returns has gathered whatever followed it. It ends with its last statement.
static void trim_unfinished(Function *function) {
    TextBlock *body = &function->body;
    const char *end = body->text.data + body->text.size;
    for (uint32_t i = body->origins.count; !function->returns && i-- > 0;) {
        Line line = {body->text.data + body->origins.items[i].offset, end};
        if (has_statement(line) || line_starts(line, "%") ||
            text_starts(line.text + strcspn(line.text, ": \n"), ": \"")) {
            body->origins.count = i + 1;
            body->text.size = (size_t)(end - body->text.data);
            body->text.data[body->text.size] = 0;
            break;
        }
        end = line.text;
    }
    for (uint32_t i = 0; i < function->children.count; i++)
        trim_unfinished(function->children.items[i]);
}

// Leaving out a statement of a graph changes its meaning, so the parser warns of such a line.
static void note_unclaimed(Scanner *s, uint32_t index, Line line) {
    const Stream *latest = s->streams.count ? &s->streams.items[s->latest] : NULL;
    if (latest && latest->phase == PHASE_BODY && !latest->function->stray_line &&
        has_statement(line))
        latest->function->stray_line = index + 1;
}

static Status scan(Arena *arena, const Document *doc, bool reads_comments, DumpVec *dumps) {
    Scanner s = {.arena = arena,
                 .doc = doc,
                 .reads_comments = reads_comments,
                 .live = NEW_RAW(arena, LivePrefix, LIVE_PREFIXES)};
    for (uint32_t i = 0; i < doc->lines.count; i++) {
        Line whole = doc->lines.items[i], line = whole;
        Stream *stream = find_stream(&s, i, &line);
        bool inside = stream && stream->phase <= PHASE_RETURN;
        // A statement or comment of an open graph needs no searching.
        bool plain = inside && line_length(line) &&
                     (*line.text == '#' || (line.end[-1] != ':' && line.end[-1] != '(' &&
                                            line.end[-1] != '}' && !line_starts(line, "def ")));
        Syntax syntax;
        const char *opening = plain ? NULL : find_opening(&s, whole, &syntax);
        if (opening) {
            if (s.n_functions == MOST_FUNCTIONS || s.work > FREE_WORK + WORK_FACTOR * doc->raw.size)
                return diag_bad_input(
                    &doc->ctx->diags, (Place){doc->path, i + 1, 0}, "input-too-large",
                    "%u graphs start before this one, which is too many; split the file",
                    s.n_functions);
            open_function(&s, i, opening, syntax);
            continue;
        }
        if (!plain)
            read_surroundings(&s, i, whole);
        if (stream)
            add_line(&s, stream, i, line);
        else
            note_unclaimed(&s, i, whole);
    }
    for (uint32_t i = 0; i < s.dumps.count; i++)
        if (!s.dumps.items[i]->root->parent) {
            trim_unfinished(s.dumps.items[i]->root);
            VEC_PUSH(arena, *dumps, s.dumps.items[i]);
        }
    return STATUS_OK;
}

Status scan_document(Arena *arena, const Document *doc, DumpVec *dumps) {
    *dumps = (DumpVec){0};
    Status status = scan(arena, doc, false, dumps);
    return status || dumps->count ? status : scan(arena, doc, true, dumps);
}

// Where the statement starts in a line that calls an operator, or NULL.
static const char *statement_start(const Scanner *s, Line line) {
    const char *at = line_find(line, " = torch.ops.");
    if (!at && (line_find(line, "] = call_function[") || line_find(line, "] = placeholder[")))
        at = line_find(line, " : ");
    if (!at || in_comment(s, (Line){line.text, at}))
        return NULL;
    const char *annotation = line_find((Line){line.text, at}, ": \"");
    const char *end = annotation ? annotation : at;
    for (at = end; at > line.text && (is_name_char(at[-1]) || at[-1] == '%');)
        at--;
    return at < end ? at : NULL;
}

Dump *scan_fragment(Arena *arena, const Document *doc) {
    Scanner s = {.arena = arena, .doc = doc};
    uint32_t first = 0;
    const char *start = NULL;
    while (first < doc->lines.count && !(start = statement_start(&s, doc->lines.items[first])))
        first++;
    if (!start)
        return NULL;
    Stream stream = {.function = function_new(arena, SYNTAX_FRAGMENT)};
    stream.dump = dump_new(arena, stream.function, first);
    Prefix prefix;
    prefix_learn(&prefix, doc, first, start);
    uint64_t writer, other;
    prefix_match(&prefix, doc->lines.items[first], &writer);
    block_add(&stream.function->body, doc, first, start);
    for (uint32_t i = first + 1; i < doc->lines.count && stream.phase <= PHASE_RETURN; i++) {
        Line line = doc->lines.items[i];
        if ((line.text = prefix_match(&prefix, line, &other)) && other == writer)
            add_line(&s, &stream, i, line_trim(line));
    }
    trim_unfinished(stream.function);
    return stream.dump;
}

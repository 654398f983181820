// The parser of one function's text. It reads characters directly; its block ends in a NUL.
// After the first error `failed` is set, later errors are dropped, and every loop stops.
#pragma once

#include "ir/module.h"
#include "read/names.h"
#include "read/text/scan.h"

// What a comment says about the statements below it.
typedef struct Provenance {
    const Source *source;
    Policy policy;
    int64_t region;
} Provenance;

// What the functions of one dump share. Dumps repeat their annotations and comments, so each text
// is parsed once.
typedef struct TextReader {
    Context *ctx;
    const Document *doc;
    Module *module;
    Arena *arena;
    StrPool annotations, comments;
    VEC(const Type *) types;     // by annotation
    VEC(Provenance) provenances; // by comment
    Map subgraph_names;
    size_t nodes;  // made so far
    bool fragment; // --fragment
} TextReader;

// What the statements themselves say about the graph's kind.
typedef struct KindHints {
    bool joint_signature;   // forward(self, primals, tangents)
    int64_t first_saved;    // the first output described as saved for the backward, or -1
    int64_t first_gradient; // likewise as a gradient
    bool generated;         // it has marks that only FX's code generator leaves
    bool calls_operators;   // through torch.ops
    uint32_t skipped_lines;
    size_t nodes;    // made, also by a parse that failed
    bool half_class; // its class has a name that PyTorch gives to halves, never to joints
} KindHints;

typedef VEC(Str) StrVec;

typedef struct FxParser {
    TextReader *reader;
    Context *ctx;
    const Function *function;
    const TextBlock *block;
    const char *at;
    Arena *arena;
    Graph *g;
    bool failed;
    bool unquoted; // in a node list's arguments, where strings have no quotes
    bool warned_of_strings;
    bool in_return; // comments describe outputs
    uint32_t depth; // of brackets: inside any, line breaks are blanks
    VEC(Value) stack;
    size_t scanned; // bytes, by scan_source, which nested brackets make go over them again

    Map names; // to an index in `bound`
    VEC(Value) bound;
    Map subgraphs; // a nested class's name, to its index in module->subgraphs
    VEC(Node) inputs;
    bool inputs_added, unpacked;
    VEC(Node) declared; // annotations that precede the unpacking of the inputs
    Map declared_index;
    StrVec missing; // names that a fragment uses without defining them
    StrVec outside; // on its second reading, those names: they follow its own inputs

    const char *statement; // where the current one starts
    uint32_t origin;       // the block's line that holds it
    Provenance provenance;
    uint32_t skipped;          // lines that were no statements
    const char *first_skipped; // and that may have been parts of the graph
    uint32_t n_outputs;        // read so far
    KindHints hints;
} FxParser;

// The name and type that a statement assigns.
typedef struct Target {
    Line name;
    const Type *type;
} Target;

// lexer.c
__attribute__((format(printf, 4, 5))) void fail_at(FxParser *p, const char *at, const char *code,
                                                   const char *format, ...);
__attribute__((format(printf, 5, 6))) void report_at(FxParser *p, const char *at, Severity severity,
                                                     const char *code, const char *format, ...);
void fail_expected(FxParser *p, const char *what);
void fail_cut_short(FxParser *p);
void skip_layout(FxParser *p);
bool accept_text(FxParser *p, const char *text);
bool expect(FxParser *p, char c);
Line scan_name(FxParser *p);   // empty if there is none
Line scan_dotted(FxParser *p); // a.b.c
Line scan_line(FxParser *p);   // the rest of the line, leaving its break
Line scan_quoted(FxParser *p); // between the quotes, with escapes as they are
// Source text up to a character of `stops` that is outside brackets and quotes.
Line scan_source(FxParser *p, const char *stops);
Value parse_string(FxParser *p);
bool number_from_text(Line text, Value *number);

// The next character that is not a blank, or in brackets a comment or line break.
static inline char peek(FxParser *p) {
    while (*p->at == ' ')
        p->at++;
    if (*p->at == '\t' || *p->at == '\\' || (p->depth && (*p->at == '\n' || *p->at == '#')))
        skip_layout(p);
    return *p->at;
}

static inline Line rest_of_line(const FxParser *p) {
    return (Line){p->at, strchrnul(p->at, '\n')};
}

static inline bool accept(FxParser *p, char c) {
    if (peek(p) != c)
        return false;
    p->at++;
    return true;
}

// argument.c
Value parse_operand(FxParser *p);  // one literal or name
Value parse_argument(FxParser *p); // the same, or a symbolic size, or source that is kept opaque
// After the opening bracket, through the closing one.
Value parse_items(FxParser *p, ValueKind kind, char close);
// The same for a call. The receiver of a method, if not NULL, becomes the first argument.
void parse_call_arguments(FxParser *p, const Value *receiver, Value *args, Value *kwargs);
bool constant_from_name(Context *ctx, Line name, Value *value); // None, inf, torch.float32
bool symbolic_from_text(Context *ctx, Line text, Value *value); // 2*s0
Value pop_items(FxParser *p, ValueKind kind, uint32_t from);    // of p->stack
void push_item(FxParser *p, Value item);
bool enter_brackets(FxParser *p);

// annotation.c
// "f32[4, 8][8, 1]cpu" or "Sym(s0)", without the quotes. NULL if it is malformed.
const Type *type_from_annotation(Context *ctx, Line text);
const Type *parse_annotation(FxParser *p); // after the colon
void read_comment(FxParser *p, Line comment);

// build.c
const Value *lookup(const FxParser *p, Line name);
Value resolve(FxParser *p, Line name); // fails if it is not defined
void bind(FxParser *p, Line name, Value value);
void begin_statement(FxParser *p);
Node *declare_input(FxParser *p, Line name, const Type *type);
void add_call(FxParser *p, Line name, const Type *type, const Op *op, Value args, Value kwargs);
void add_attr(FxParser *p, Line name, const Type *type, Str target);
void add_output(FxParser *p, Value result);
void skip_stray_line(FxParser *p);

// inputs.c. Those that return a bool read nothing unless the statement is theirs.
void parse_signature(FxParser *p);
void parse_declaration(FxParser *p, Target target);
bool parse_unpacking(FxParser *p);
bool parse_boxed_input(FxParser *p, Target target);
void add_alias(FxParser *p, Target target, Value value);

// code.c, node_list.c
Target parse_target(FxParser *p);
void parse_code_line(FxParser *p);
void parse_node_line(FxParser *p);
// Comes first, since a list may place an input after other nodes.
void parse_placeholders(FxParser *p);

// Reads TTIR a line at a time. Each op has its own syntax, but all share what is needed here:
// `%name` is an operand unless `=` follows it, `^name` is a block, `@name` a function, and a line
// that ends in `{` opens a region. Types and attributes are skipped.
#include "support/limits.h"
#include "support/str.h"
#include "support/units.h"
#include "triton/ttir.h"

enum { MOST_VALUES = 1 << 22 }; // in one function

// `kind` is the sigil of a name (%, ^, @), '"' for a string, 'w' for a word, or the punctuation.
typedef struct Token {
    char kind;
    Str text;
} Token;

typedef struct Scope {
    uint32_t id;
    TtirOp *owner;      // NULL for a function's body
    TtirRegion *region; // NULL for the module
} Scope;

typedef struct Definition {
    uint32_t first, count; // of its values
    uint32_t depth, scope;
} Definition;

typedef struct TtirParser {
    Arena *arena;
    StrPool names;
    uint32_t line;
    const char *error;
    VEC(Token) tokens; // of the line

    Scope scopes[LIMIT_NESTING];
    uint32_t depth, n_scopes;
    VEC(Definition) definitions;
    VEC(TtirBlock *) labels;
    VEC(TtirFunction *) functions;
    Map definition_of, label_of, function_of, kind_of;
    TtirFunction *function, *entry;
} TtirParser;

static bool fail(TtirParser *p, const char *what, const char *name) {
    p->error = arena_printf(p->arena, "line %u: %s%.60s", p->line, what, name);
    return false;
}

static bool is_word_byte(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
           (c != '\0' && strchr("_.$-+", c) != NULL);
}

// Reads a word or a string into the token, and returns where it ends.
static const char *scan_text(TtirParser *p, const char *at, const char *end, Token *token) {
    bool quoted = at < end && *at == '"';
    const char *start = at + quoted;
    for (at = start; at < end && (quoted ? *at != '"' : is_word_byte(*at)); at++)
        if (*at == '\\' && at + 1 < end)
            at++;
    token->text = pool_intern(&p->names, start, (size_t)(at - start));
    return at + (quoted && at < end);
}

static void scan_line(TtirParser *p, const char *at, const char *end) {
    p->tokens.count = 0;
    while (at < end && !(at[0] == '/' && at + 1 < end && at[1] == '/')) {
        Token token = {*at, ""};
        if (*at == ' ' || *at == '\t' || *at == '\r') {
            at++;
            continue;
        }
        if (*at == '%' || *at == '^' || *at == '@') {
            at = scan_text(p, at + 1, end, &token);
        } else if (*at == '"' || is_word_byte(*at)) {
            token.kind = *at == '"' ? '"' : 'w';
            at = scan_text(p, at, end, &token);
        } else {
            at++;
        }
        VEC_PUSH(p->arena, p->tokens, token);
    }
}

static Token token_at(const TtirParser *p, uint32_t i) {
    return i < p->tokens.count ? p->tokens.items[i] : (Token){'\n', ""};
}

static bool is_word(const TtirParser *p, uint32_t i, const char *word) {
    return token_at(p, i).kind == 'w' && text_is(token_at(p, i).text, word);
}

static bool opens_region(const TtirParser *p) {
    return VEC_LAST(p->tokens).kind == '{';
}

// The number in `%x:2` or `%x#1` after token `i`, or `fallback`. UINT32_MAX if it is malformed.
static uint32_t suffix(const TtirParser *p, uint32_t i, char mark, uint32_t fallback) {
    if (token_at(p, i + 1).kind != mark)
        return fallback;
    const char *text = token_at(p, i + 2).text;
    int64_t number;
    bool valid = parse_int(text, strlen(text), &number) && number >= 0 && number < MOST_VALUES;
    return valid ? (uint32_t)number : UINT32_MAX;
}

static bool define(TtirParser *p, Str name, uint32_t count) {
    if (count > MOST_VALUES - p->function->n_values)
        return fail(p, "too many values at %", name);
    map_put(p->arena, &p->definition_of, MAP_KEY(name), p->definitions.count);
    VEC_PUSH(p->arena, p->definitions,
             (Definition){p->function->n_values, count, p->depth, p->scopes[p->depth - 1].id});
    p->function->n_values += count;
    return true;
}

static bool define_argument(TtirParser *p, TtirBlock *block, Str name) {
    VEC_PUSH(p->arena, block->args, p->function->n_values);
    return define(p, name, 1);
}

static bool add_operand(TtirParser *p, TtirOp *op, uint32_t i) {
    Str name = token_at(p, i).text;
    uint32_t found = map_get(&p->definition_of, MAP_KEY(name)), index = suffix(p, i, '#', 0);
    const Definition *d = found == MAP_NONE ? NULL : &p->definitions.items[found];
    if (!d || d->depth > p->depth || p->scopes[d->depth - 1].id != d->scope || index >= d->count)
        return fail(p, "undefined value %", name);
    VEC_PUSH(p->arena, op->operands, d->first + index);
    return true;
}

static TtirBlock *block_named(TtirParser *p, Str name) {
    uint64_t key = MAP_PAIR(p->scopes[p->depth - 1].id, str_index(name));
    uint32_t *slot = map_slot(p->arena, &p->label_of, key);
    if (*slot == MAP_NONE) {
        *slot = p->labels.count;
        VEC_PUSH(p->arena, p->labels, NEW(p->arena, TtirBlock, 1));
    }
    return p->labels.items[*slot];
}

static TtirFunction *function_named(TtirParser *p, Str name) {
    uint32_t *slot = map_slot(p->arena, &p->function_of, MAP_KEY(name));
    if (*slot == MAP_NONE) {
        *slot = p->functions.count;
        VEC_PUSH(p->arena, p->functions, NEW(p->arena, TtirFunction, 1));
    }
    return p->functions.items[*slot];
}

static TtirBlock *add_block(TtirParser *p, TtirBlock *block) {
    block->defined = true;
    block->index = p->function->n_blocks++;
    VEC_PUSH(p->arena, p->scopes[p->depth - 1].region->blocks, block);
    return block;
}

static TtirBlock *current_block(TtirParser *p) {
    const TtirRegion *region = p->scopes[p->depth - 1].region;
    return region->blocks.count ? VEC_LAST(region->blocks)
                                : add_block(p, NEW(p->arena, TtirBlock, 1));
}

static bool open_scope(TtirParser *p, TtirOp *owner, TtirRegion *region) {
    if (p->depth == LIMIT_NESTING)
        return fail(p, "regions nest too deeply", "");
    if (owner)
        VEC_PUSH(p->arena, owner->regions, region);
    p->scopes[p->depth++] = (Scope){p->n_scopes++, owner, region};
    return true;
}

// `}`, `} else {`, `}) : (tensor<8xf32>) -> f32`
static bool parse_close(TtirParser *p) {
    if (p->depth == 0)
        return fail(p, "unmatched }", "");
    Scope closed = p->scopes[p->depth - 1];
    if (closed.region)
        current_block(p);
    p->depth--;
    if (!closed.owner)
        p->function = NULL;
    if (!opens_region(p))
        return true;
    return closed.owner ? open_scope(p, closed.owner, NEW(p->arena, TtirRegion, 1))
                        : fail(p, "unexpected {", "");
}

// `tt.func public @name(%x: !tt.ptr<f32>, %n: i32) attributes {noinline = false} {`
static bool parse_function(TtirParser *p) {
    uint32_t i = token_at(p, 1).kind == '@' ? 1 : 2;
    if (token_at(p, i).kind != '@' || !opens_region(p))
        return fail(p, "expected a function's name and body", "");
    TtirFunction *f = p->function = function_named(p, token_at(p, i).text);
    if (f->defined || (p->entry && !is_word(p, 1, "private")))
        return fail(p, "a second definition or kernel: ", token_at(p, i).text);
    f->defined = true;
    if (!is_word(p, 1, "private"))
        p->entry = f;
    if (!open_scope(p, NULL, &f->body))
        return false;
    TtirBlock *block = current_block(p);
    for (; i < p->tokens.count; i++) {
        if (token_at(p, i).kind != '%')
            continue;
        bool address = is_word(p, i + 3, "tt.ptr") || is_word(p, i + 3, "tt.tensordesc");
        VEC_PUSH(p->arena, f->addresses, address);
        if (!define_argument(p, block, token_at(p, i).text))
            return false;
    }
    return true;
}

// `^bb1(%x: i32):`
static bool parse_label(TtirParser *p) {
    TtirBlock *block = block_named(p, token_at(p, 0).text);
    if (block->defined)
        return fail(p, "a second block ^", token_at(p, 0).text);
    add_block(p, block);
    for (uint32_t i = 1; i < p->tokens.count; i++)
        if (token_at(p, i).kind == '%' && !define_argument(p, block, token_at(p, i).text))
            return false;
    return true;
}

static TtirKind kind_of(TtirParser *p, Str name) {
    uint32_t *slot = map_slot(p->arena, &p->kind_of, MAP_KEY(name));
    if (*slot == MAP_NONE)
        *slot = ttir_kind(name);
    return (TtirKind)*slot;
}

// All that follows the op's name, from token `first`, but the arguments of its region.
static bool parse_operands(TtirParser *p, TtirOp *op, uint32_t first) {
    bool pure = false, located = false;
    for (uint32_t i = first; i < p->tokens.count; i++) {
        Token token = token_at(p, i);
        if (token.kind == '%' && token_at(p, i + 1).kind != '=' && !add_operand(p, op, i))
            return false;
        if (token.kind == '^') {
            TtirSuccessor successor = {block_named(p, token.text), op->operands.count};
            VEC_PUSH(p->arena, op->successors, successor);
        }
        if (token.kind == '@' && op->kind == TTIR_CALL)
            op->callee = function_named(p, token.text);
        located |= is_word(p, i, "loc");
        if (token.kind == 'w' && !located)
            op->type = token.text;
        pure |= is_word(p, i, "pure") && is_word(p, i + 2, "true");
    }
    if (op->kind == TTIR_FOREIGN && !pure)
        op->kind = TTIR_UNKNOWN;
    if (op->kind == TTIR_CALL && !op->callee)
        return fail(p, "a call names no function", "");
    return true;
}

// `%a, %b:2 = name ...`, perhaps with `(%arg = %init) ... {`
static bool parse_op(TtirParser *p) {
    uint32_t named = 0;
    if (token_at(p, 0).kind == '%')
        while (named < p->tokens.count && token_at(p, named++).kind != '=')
            continue;
    Token name = token_at(p, named), word = token_at(p, named + 1);
    if (name.kind != 'w' && name.kind != '"')
        return fail(p, "expected an op", "");
    TtirOp *op = NEW(p->arena, TtirOp, 1);
    *op = (TtirOp){.kind = kind_of(p, name.text),
                   .name = name.text,
                   .first_result = p->function->n_values,
                   .word = word.kind == 'w' ? word.text : "",
                   .type = ""};
    if (!parse_operands(p, op, named + 1))
        return false;
    for (uint32_t i = 0; i < named; i++)
        if (token_at(p, i).kind == '%' && !define(p, token_at(p, i).text, suffix(p, i, ':', 1)))
            return false;
    op->n_results = p->function->n_values - op->first_result;
    TtirBlock *block = current_block(p);
    VEC_PUSH(p->arena, block->ops, op);
    if (!opens_region(p))
        return true;
    if (!open_scope(p, op, NEW(p->arena, TtirRegion, 1)))
        return false;
    for (uint32_t i = named; i < p->tokens.count; i++)
        if (token_at(p, i).kind == '%' && token_at(p, i + 1).kind == '=' &&
            !define_argument(p, current_block(p), token_at(p, i).text))
            return false;
    return true;
}

static bool parse_line(TtirParser *p) {
    char first = token_at(p, 0).kind;
    if (first == '}')
        return parse_close(p);
    if (p->function)
        return first == '^' ? parse_label(p) : parse_op(p);
    if (first == '#') // an alias of a location or an attribute
        return true;
    if (is_word(p, 0, "module") && opens_region(p))
        return open_scope(p, NULL, NULL);
    return is_word(p, 0, "tt.func") ? parse_function(p) : fail(p, "expected a function", "");
}

static bool check_complete(TtirParser *p) {
    if (p->depth)
        return fail(p, "the text ends inside a region", "");
    for (uint32_t i = 0; i < p->labels.count; i++)
        if (!p->labels.items[i]->defined)
            return fail(p, "a branch names an undefined block", "");
    for (uint32_t i = 0; i < p->functions.count; i++)
        if (!p->functions.items[i]->defined)
            return fail(p, "a call names an undefined function", "");
    return p->entry ? true : fail(p, "there is no public function", "");
}

TtirModule ttir_parse(Arena *arena, const char *text, size_t size) {
    TtirParser p = {.arena = arena, .names = {.arena = arena}};
    for (size_t at = 0; at < size;) {
        const char *newline = memchr(text + at, '\n', size - at);
        size_t end = newline ? (size_t)(newline - text) : size;
        p.line++;
        scan_line(&p, text + at, text + end);
        if (p.tokens.count && !parse_line(&p))
            return (TtirModule){.error = p.error};
        at = end + 1;
    }
    return check_complete(&p) ? (TtirModule){.entry = p.entry} : (TtirModule){.error = p.error};
}

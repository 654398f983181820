// Type annotations, and the comments that name source lines.
#include "read/text/parser.h"

#include "support/limits.h"

// Reads "[2, s0 + 1]" from the start of `*rest`.
static bool read_dims(Context *ctx, Line *rest, Dim *dims, uint32_t *rank) {
    if (!line_starts(*rest, "["))
        return false;
    *rank = 0;
    const char *start = rest->text + 1;
    int64_t depth = 0;
    for (const char *at = start; at < rest->end; at++) {
        depth += (*at == '(') - (*at == ')');
        if (depth || (*at != ',' && *at != ']'))
            continue;
        Line item = line_trim((Line){start, at});
        if (line_length(item) || *at == ',') {
            if (*rank == LIMIT_RANK)
                return false;
            Dim dim = dim_parse(ctx, item.text, line_length(item));
            if (dim == DIM_UNKNOWN && !line_is(item, "?"))
                return false;
            dims[(*rank)++] = dim;
        }
        start = at + 1;
        if (*at == ']') {
            *rest = line_trim((Line){start, rest->end});
            return true;
        }
    }
    return false;
}

static const Type *tensor_type(Context *ctx, const Dtype *dtype, Line rest, Str special) {
    Dim sizes[LIMIT_RANK], strides[LIMIT_RANK];
    Type type = {.kind = TYPE_TENSOR,
                 .dtype = dtype,
                 .sizes = sizes,
                 .offset = DIM_UNKNOWN,
                 .special = special};
    uint32_t count = 0;
    if (!read_dims(ctx, &rest, sizes, &type.rank))
        return NULL;
    bool strided = line_starts(rest, "[");
    if (strided && (!read_dims(ctx, &rest, strides, &count) || count != type.rank))
        return NULL;
    type.strides = strided || !type.rank ? strides : NULL;
    const char *end = rest.text;
    while (end < rest.end && (is_name_char(*end) || *end == ':'))
        end++;
    if (end > rest.text)
        type.device = intern_line(ctx, (Line){rest.text, end});
    return end == rest.end || special ? type_intern(ctx, &type) : NULL;
}

static bool mentions_any(Line text, const char *const *words) {
    for (; *words; words++)
        if (line_find(text, *words))
            return true;
    return false;
}

// A dump does not say which of SymInt, SymFloat and SymBool it has: the outermost operation does.
static TypeKind scalar_kind(Line text) {
    static const char *const truths[] = {"Eq(", "Ne(", "True", "False", "Not(", "And(", "Or(",
                                         "Ge(", "Gt(", "Le(",  "Lt(",   "~",    NULL};
    static const char *const integers[] = {"TruncToInt(", "FloorToInt(", "CeilToInt(",
                                           "RoundToInt(", "floor(",      "ceiling(",
                                           "Piecewise(",  NULL};
    static const char *const floats[] = {
        ".", "Float", "TrueDiv(", "zf", "zuf", "oo", "nan", "Opaque", "e-", "RoundDecimal(", NULL};
    int64_t depth = 0;
    for (const char *at = text.text; at < text.end; at++) {
        depth += (*at == '(') - (*at == ')');
        if (!depth && strchr("<>&|", *at))
            return TYPE_BOOL;
    }
    for (const char *const *word = truths; *word; word++)
        if (line_starts(text, *word))
            return TYPE_BOOL;
    for (const char *const *word = integers; *word; word++)
        if (line_starts(text, *word))
            return TYPE_INT;
    return mentions_any(text, floats) && !mentions_any(text, integers) ? TYPE_FLOAT : TYPE_INT;
}

const Type *type_from_annotation(Context *ctx, Line text) {
    Str special = NULL;
    for (;;) {
        const char *end = text.text;
        while (end < text.end && is_name_char(*end))
            end++;
        Line word = {text.text, end}, rest = {end, text.end};
        if (line_starts(rest, "[")) {
            const Dtype *dtype = dtype_find(word.text, line_length(word));
            return dtype ? tensor_type(ctx, dtype, rest, special) : NULL;
        }
        if (special || !line_starts(rest, "(") || text.end[-1] != ')')
            return NULL;
        text = (Line){end + 1, text.end - 1};
        if (line_is(word, "Sym"))
            return type_scalar(ctx, scalar_kind(text),
                               dim_parse(ctx, text.text, line_length(text)));
        // A tensor subclass: DTensor(f32[4][1]cpu, S(0)).
        if (!line_is(word, "FunctionalTensor") && !line_is(word, "Parameter") &&
            !line_is(word, "FakeTensor"))
            special = intern_line(ctx, word);
    }
}

// Whether it was meant as one of ours, rather than a Python type in quotes.
static bool is_tensor_like(Line text) {
    const char *open = line_find(text, "[");
    if (!open)
        return false;
    return dtype_find(text.text, (size_t)(open - text.text)) ||
           (open > text.text && open + 1 < text.end && (is_digit(open[1]) || open[1] == ']'));
}

const Type *parse_annotation(FxParser *p) {
    char c = peek(p);
    if (c != '"' && c != '\'') {
        // Before PyTorch 2.2 the annotation had no quotes. A Python type says nothing.
        Line text = scan_source(p, ",=;#");
        const Type *type = type_from_annotation(p->ctx, text);
        p->hints.generated |= type != NULL;
        return type;
    }
    TextReader *r = p->reader;
    Line text = scan_quoted(p);
    uint32_t index = str_index(pool_intern(&r->annotations, text.text, line_length(text)));
    if (index == r->types.count) {
        const Type *type = type_from_annotation(p->ctx, text);
        VEC_PUSH(r->arena, r->types, type);
    }
    const Type *type = r->types.items[index];
    p->hints.generated |= type != NULL;
    if (!type && is_tensor_like(text)) {
        p->hints.generated = true;
        fail_at(p, text.text, "bad-type",
                "cannot read this type; expected a dtype, up to %d sizes, then optionally as many "
                "strides and a device, as in f32[4, 8][8, 1]cpu",
                LIMIT_RANK);
    }
    return type;
}

// "model.py:12 in forward, code: y = x @ w"; older versions name no function.
static const Source *parse_source_line(Context *ctx, Line text, bool backward) {
    Source source = {.backward = backward};
    const char *code = line_find(text, ", code:");
    if (code) {
        Line rest = line_trim((Line){code + strlen(", code:"), text.end});
        source.code = line_length(rest) ? intern_line(ctx, rest) : NULL;
        text.end = code;
    }
    const char *colon = memrchr(text.text, ':', line_length(text));
    int64_t number = colon ? line_number((Line){colon + 1, text.end}) : -1;
    if (number >= 0) {
        Line function = line_after((Line){colon, text.end}, " in ");
        source.function = function.text ? intern_line(ctx, function) : NULL;
        source.line = number <= UINT32_MAX ? (uint32_t)number : 0;
        text.end = colon;
    }
    source.file = line_length(text) ? intern_line(ctx, text) : NULL;
    return source_intern(ctx, &source);
}

static Provenance parse_provenance(Context *ctx, Line comment) {
    static const char *const policies[] = {
        [POLICY_MUST_SAVE] = " MUST_SAVE",
        [POLICY_PREFER_SAVE] = " PREFER_SAVE",
        [POLICY_MUST_RECOMPUTE] = " MUST_RECOMPUTE",
        [POLICY_PREFER_RECOMPUTE] = " PREFER_RECOMPUTE",
        [POLICY_MUST_CPU_OFFLOAD] = " MUST_CPU_OFFLOAD",
        [POLICY_PREFER_CPU_OFFLOAD] = " PREFER_CPU_OFFLOAD",
    };
    Line place = line_after(comment, " File: ");
    Line tags = {comment.text, place.text ? place.text : comment.end};
    if (!place.text && !line_find(comment, "No stacktrace found"))
        return (Provenance){.region = -1};
    Provenance found = {.region = line_number_after(tags, "ac_graph_id:") + 1};
    for (Policy policy = POLICY_MUST_SAVE; policy < COUNT_OF(policies); policy++)
        if (line_find(tags, policies[policy]))
            found.policy = policy;
    if (place.text)
        found.source = parse_source_line(ctx, place, line_find(tags, "Backward of forward node"));
    return found;
}

void read_comment(FxParser *p, Line comment) {
    TextReader *r = p->reader;
    uint32_t index = str_index(pool_intern(&r->comments, comment.text, line_length(comment)));
    if (index == r->provenances.count) {
        Provenance provenance = parse_provenance(p->ctx, comment);
        VEC_PUSH(r->arena, r->provenances, provenance);
    }
    if (r->provenances.items[index].region >= 0) // else it is an ordinary comment
        p->provenance = r->provenances.items[index];
}

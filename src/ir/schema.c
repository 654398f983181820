#include "ir/schema.h"

#include "support/units.h"

typedef struct Span {
    const char *start, *end;
} Span;

static Span trim(const char *start, const char *end) {
    while (start < end && *start == ' ')
        start++;
    while (end > start && end[-1] == ' ')
        end--;
    return (Span){start, end};
}

static size_t span_length(Span s) {
    return (size_t)(s.end - s.start);
}

static bool span_is(Span s, const char *text) {
    return span_length(s) == strlen(text) && memcmp(s.start, text, span_length(s)) == 0;
}

// The first `wanted` outside brackets and quotes, or the end.
static const char *find_outside(Span s, char wanted) {
    int depth = 0;
    char quote = 0;
    for (const char *c = s.start; c < s.end; c++) {
        if (quote && *c == '\\' && c + 1 < s.end)
            c++;
        else if (quote)
            quote = *c == quote ? 0 : quote;
        else if (*c == wanted && depth == 0)
            return c;
        else if (*c == '"' || *c == '\'')
            quote = *c;
        else
            depth += (*c == '(' || *c == '[') - (*c == ')' || *c == ']');
    }
    return s.end;
}

static Value parse_scalar(Context *ctx, Span s) {
    size_t length = span_length(s);
    int64_t integer;
    double number;
    if (span_is(s, "None"))
        return NONE_VALUE;
    if (span_is(s, "True") || span_is(s, "False"))
        return BOOL_VALUE(*s.start == 'T');
    if (parse_int(s.start, length, &integer))
        return INT_VALUE(integer);
    if (parse_float(s.start, length, &number))
        return FLOAT_VALUE(number);
    if (length >= 2 && (*s.start == '"' || *s.start == '\''))
        return (Value){.kind = VALUE_STRING, .text = intern_n(ctx, s.start + 1, length - 2)};
    return (Value){.kind = VALUE_OPAQUE, .text = intern_n(ctx, s.start, length)};
}

static Value parse_default(Context *ctx, Span s) {
    if (span_length(s) < 2 || *s.start != '[')
        return parse_scalar(ctx, s);
    Value list = EMPTY_LIST;
    for (Span rest = trim(s.start + 1, s.end - 1); rest.start < rest.end;) {
        const char *comma = find_outside(rest, ',');
        value_push(ctx, &list, parse_scalar(ctx, trim(rest.start, comma)));
        rest.start = comma + (comma < rest.end);
    }
    return list;
}

// Takes the alias annotation out of "Tensor(a!)[]".
static void parse_type(Context *ctx, Span s, Param *param) {
    char plain[128];
    size_t length = 0;
    for (const char *c = s.start; c < s.end && length < sizeof plain - 1; c++) {
        bool after_tensor = length >= 6 && memcmp(plain + length - 6, "Tensor", 6) == 0;
        if (*c == '(' && (after_tensor || (length && plain[length - 1] == ']'))) {
            const char *close = find_outside((Span){c + 1, s.end}, ')');
            // Custom ops name their sets a0, a1, ...; `Tensor(a -> *)` is set a.
            const char *name = c + 1;
            int64_t number = 0;
            size_t digits = name < close ? strspn(name + 1, "0123456789") : 0;
            parse_int(name + 1, digits, &number);
            param->alias = (char)(digits ? '0' + number % 48 : *name);
            param->written |= memchr(c, '!', (size_t)(close - c)) != NULL;
            c = close;
        } else if (*c == '!') {
            param->written = true;
        } else {
            plain[length++] = *c;
        }
    }
    param->type = intern_n(ctx, plain, length);
    param->is_tensor = text_starts(param->type, "Tensor");
    param->is_list = strchr(param->type, '[') != NULL;
}

static Param parse_param(Context *ctx, Span s) {
    Param param = {0};
    const char *equals = find_outside(s, '=');
    if (equals < s.end) {
        param.has_default = true;
        param.default_value = parse_default(ctx, trim(equals + 1, s.end));
    }
    s = trim(s.start, equals);
    const char *space = find_outside(s, ' ');
    Span name = trim(space, s.end);
    if (name.start < name.end)
        param.name = intern_n(ctx, name.start, span_length(name));
    parse_type(ctx, (Span){s.start, space}, &param);
    return param;
}

static bool parse_params(Context *ctx, Span s, bool need_names, ParamVec *params) {
    bool keyword_only = false;
    for (s = trim(s.start, s.end); s.start < s.end;) {
        const char *comma = find_outside(s, ',');
        Span item = trim(s.start, comma);
        s.start = comma + (comma < s.end);
        keyword_only |= span_is(item, "*");
        if (span_is(item, "*") || span_is(item, "..."))
            continue;
        Param param = parse_param(ctx, item);
        if (!*param.type || (need_names && !param.name))
            return false;
        param.keyword_only = keyword_only;
        VEC_PUSH(ctx->arena, *params, param);
    }
    return true;
}

bool schema_parse(Context *ctx, const char *signature, ParamVec *params, ParamVec *results) {
    if (*signature != '(')
        return false;
    const char *end = signature + strlen(signature);
    const char *close = find_outside((Span){signature + 1, end}, ')');
    Span returns = trim(close + (close < end), end);
    if (!text_starts(returns.start, "->"))
        return false;
    returns = trim(returns.start + 2, end);
    if (returns.start == returns.end || find_outside(returns, ',') != returns.end)
        return false;
    if (*returns.start == '(' &&
        find_outside((Span){returns.start + 1, returns.end}, ')') == returns.end - 1)
        returns = (Span){returns.start + 1, returns.end - 1};
    return parse_params(ctx, (Span){signature + 1, close}, true, params) &&
           parse_params(ctx, returns, false, results);
}

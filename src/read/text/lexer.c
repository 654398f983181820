#include "read/text/parser.h"

#include "read/decode.h"
#include "support/units.h"

enum { FREE_SCANS = 1 << 20, SCAN_FACTOR = 8 };

static size_t offset_of(const FxParser *p, const char *at) {
    return (size_t)(at - p->block->text.data);
}

void report_at(FxParser *p, const char *at, Severity severity, const char *code, const char *format,
               ...) {
    va_list args;
    va_start(args, format);
    block_diag(p->reader->doc, p->block, offset_of(p, at), severity, code, format, args);
    va_end(args);
}

void fail_cut_short(FxParser *p) {
    if (p->failed)
        return;
    p->failed = true;
    report_at(p, p->block->text.data + p->block->text.size, SEVERITY_ERROR, "cut-short",
              "the dump is cut short here: %s",
              p->function->returns ? "its return statement is incomplete"
                                   : "the graph has no return statement");
    diag(&p->ctx->diags, SEVERITY_NOTE, NOWHERE, NULL,
         "ask for the whole dump, or read what there is with --fragment");
}

void fail_at(FxParser *p, const char *at, const char *code, const char *format, ...) {
    if (p->failed)
        return;
    // A graph with no end was cut, and whatever is wrong with its last line follows from that.
    bool last_line = offset_of(p, at) >= VEC_LAST(p->block->origins).offset;
    if (!*at || ((last_line || p->in_return) && !p->function->complete)) {
        fail_cut_short(p);
        return;
    }
    p->failed = true;
    va_list args;
    va_start(args, format);
    block_diag(p->reader->doc, p->block, offset_of(p, at), SEVERITY_ERROR, code, format, args);
    va_end(args);
}

void fail_expected(FxParser *p, const char *what) {
    fail_at(p, p->at, "syntax", "expected %s%s", what,
            *p->at == '\n' ? " before the end of the line; was it wrapped or cut?" : "");
}

// With descriptions, each output has a line: `mm,  # GradAOTOutput(grad_of=...)`.
static void read_description(FxParser *p, Line comment) {
    int64_t *first = line_starts(comment, "# SavedForBackwards") ? &p->hints.first_saved
                     : line_find(comment, "GradAOTOutput(")      ? &p->hints.first_gradient
                                                                 : NULL;
    if (first && *first < 0 && p->n_outputs)
        *first = p->n_outputs - 1;
}

void skip_layout(FxParser *p) {
    for (;;) {
        if (is_blank(*p->at) || (p->depth && *p->at == '\n')) {
            p->at++;
        } else if (*p->at == '\\' && p->at[1] == '\n') {
            p->at += 2;
        } else if (p->depth && *p->at == '#') {
            Line comment = scan_line(p);
            if (p->in_return)
                read_description(p, comment);
        } else {
            return;
        }
    }
}

bool accept_text(FxParser *p, const char *text) {
    if (peek(p) != *text || !text_starts(p->at, text))
        return false;
    size_t length = strlen(text);
    if (is_name_char(text[length - 1]) && is_name_char(p->at[length]))
        return false;
    p->at += length;
    return true;
}

bool expect(FxParser *p, char c) {
    if (accept(p, c))
        return true;
    const char quoted[] = {'`', c, '`', 0};
    fail_expected(p, quoted);
    return false;
}

Line scan_name(FxParser *p) {
    bool found = is_name_start(peek(p));
    const char *start = p->at, *at = start;
    while (found && is_name_char(*at))
        at++;
    p->at = at;
    return (Line){start, at};
}

Line scan_dotted(FxParser *p) {
    Line name = scan_name(p);
    while (line_length(name) && *p->at == '.' && is_name_start(p->at[1])) {
        p->at++;
        name.end = scan_name(p).end;
    }
    return name;
}

Line scan_line(FxParser *p) {
    const char *start = p->at;
    p->at = strchrnul(start, '\n');
    return (Line){start, p->at};
}

// The closing quote, or the end of the line.
static const char *closing_quote(const char *open) {
    const char *at = open + 1, *stops = *open == '"' ? "\"\\\n" : "'\\\n";
    while (*(at += strcspn(at, stops)) == '\\')
        at += 1 + (at[1] != '\n');
    return at;
}

Line scan_quoted(FxParser *p) {
    const char *open = p->at;
    p->at = closing_quote(open);
    Line text = {open + 1, p->at};
    if (*p->at == *open)
        p->at++;
    else
        fail_expected(p, "a closing quote");
    return text;
}

Line scan_source(FxParser *p, const char *stops) {
    peek(p);
    Line text = {p->at, p->at};
    bool is_repr = *p->at == '<'; // <Color.RED: 1>
    size_t depth = 0;
    for (; *p->at && (depth || !strchr(stops, *p->at)); p->at++) {
        char c = *p->at;
        if (c == '\n' && (!depth || !p->depth || p->unquoted))
            break;
        if ((c == '\'' || c == '"') && !p->unquoted) {
            scan_quoted(p);
            p->at--;
        } else if (c == '(' || c == '[' || c == '{' || (is_repr && c == '<')) {
            depth++;
        } else if (c == ')' || c == ']' || c == '}' || (is_repr && c == '>')) {
            if (!depth--)
                break;
        }
        if (!is_blank(c))
            text.end = p->at + 1;
    }
    p->scanned += (size_t)(p->at - text.text);
    if (p->scanned > FREE_SCANS + SCAN_FACTOR * p->block->text.size)
        fail_at(p, text.text, "too-deep", "this expression is too long for how deep it is nested");
    return text;
}

static uint32_t read_hex(Line *rest, int digits) {
    uint32_t value = 0;
    for (; digits-- && rest->text < rest->end; rest->text++) {
        char c = *rest->text;
        value = value << 4 | ((is_digit(c) ? (uint32_t)c : (uint32_t)c + 9) & 15);
    }
    return value;
}

Value parse_string(FxParser *p) {
    Line text = scan_quoted(p);
    if (!memchr(text.text, '\\', line_length(text)))
        return (Value){.kind = VALUE_STRING, .text = intern_line(p->ctx, text)};
    Buf out = {.arena = p->arena};
    while (text.text < text.end) {
        char c = *text.text++;
        if (c != '\\' || text.text == text.end) {
            buf_putc(&out, c);
            continue;
        }
        c = *text.text++;
        static const char letters[] = "abfnrtv\\'\"", meanings[] = "\a\b\f\n\r\t\v\\'\"";
        const char *letter = strchr(letters, c);
        if (c == 'x' || c == 'u' || c == 'U')
            put_utf8(&out, read_hex(&text, c == 'x' ? 2 : c == 'u' ? 4 : 8));
        else if (letter)
            buf_putc(&out, meanings[letter - letters]);
        else
            buf_add(&out, text.text - 2, 2);
    }
    return (Value){.kind = VALUE_STRING, .text = intern_n(p->ctx, out.data, out.size)};
}

bool number_from_text(Line text, Value *number) {
    bool integral = true;
    for (const char *at = text.text + (*text.text == '-'); at < text.end; at++)
        integral &= is_digit(*at);
    *number = (Value){.kind = integral ? VALUE_INT : VALUE_FLOAT};
    return integral ? parse_int(text.text, line_length(text), &number->integer)
                    : parse_float(text.text, line_length(text), &number->number);
}

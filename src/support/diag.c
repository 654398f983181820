#include "support/diag.h"

// Messages quote the input, where one name may be megabytes long.
static void clip(Buf *message) {
    enum { LONGEST = 16 << 10, KEPT = 200 };
    static const char gap[] = " ... ";
    if (message->size <= LONGEST)
        return;
    memcpy(message->data + KEPT, gap, sizeof gap - 1);
    memmove(message->data + KEPT + sizeof gap - 1, message->data + message->size - KEPT, KEPT);
    message->size = KEPT + sizeof gap - 1 + KEPT;
}

void diag_v(Diags *diags, Severity severity, Place place, const char *code, const char *format,
            va_list args) {
    Buf message = {.arena = diags->arena};
    buf_vprintf(&message, format, args);
    clip(&message);
    Diagnostic diagnostic = {severity, place, code, buf_text(&message)};
    VEC_PUSH(diags->arena, diags->list, diagnostic);
}

void diag(Diags *diags, Severity severity, Place place, const char *code, const char *format, ...) {
    va_list args;
    va_start(args, format);
    diag_v(diags, severity, place, code, format, args);
    va_end(args);
}

Status diag_bad_input(Diags *diags, Place place, const char *code, const char *format, ...) {
    va_list args;
    va_start(args, format);
    diag_v(diags, SEVERITY_ERROR, place, code, format, args);
    va_end(args);
    return STATUS_BAD_INPUT;
}

void diag_excerpt(Diags *diags, const char *text, size_t size, size_t offset) {
    enum { BEFORE = 60, AFTER = 36 };
    if (!diags->list.count || offset > size)
        return;
    size_t start = offset, end = offset;
    while (start > 0 && text[start - 1] != '\n' && offset - start < BEFORE)
        start--;
    while (start < offset && (text[start] == ' ' || text[start] == '\t'))
        start++;
    while (end < size && text[end] != '\n' && text[end] != '\r' && end - offset < AFTER)
        end++;
    // One printable character per byte, so that the caret lines up.
    char *excerpt = arena_strndup(diags->arena, text + start, end - start);
    for (size_t i = 0; i < end - start; i++)
        if (excerpt[i] < ' ' || excerpt[i] > '~')
            excerpt[i] = excerpt[i] == '\t' ? ' ' : '?';
    VEC_LAST(diags->list).excerpt = end > start ? excerpt : NULL;
    VEC_LAST(diags->list).caret = (uint32_t)(offset - start);
}

Place place_at(const char *file, const char *text, size_t offset) {
    Place place = {file, 1, 1};
    const char *line = text, *end = text + offset;
    for (const char *c; (c = memchr(line, '\n', (size_t)(end - line))); line = c + 1)
        place.line++;
    place.column = (uint32_t)(end - line) + 1;
    return place;
}

const char *severity_name(Severity severity) {
    static const char *const names[] = {"note", "warning", "error"};
    return names[severity];
}

void diag_format(Buf *out, const Diagnostic *diagnostic) {
    Place place = diagnostic->place;
    buf_printable(out, place.file ? place.file : "graphopt");
    if (place.file && place.line)
        buf_printf(out, ":%u:%u", place.line, place.column ? place.column : 1);
    buf_printf(out, ": %s: ", severity_name(diagnostic->severity));
    buf_printable(out, diagnostic->message);
    if (diagnostic->code)
        buf_printf(out, " [%s]", diagnostic->code);
    buf_putc(out, '\n');
    if (diagnostic->excerpt) {
        buf_puts(out, "    ");
        buf_printable(out, diagnostic->excerpt);
        buf_printf(out, "\n    %*s^\n", (int)diagnostic->caret, "");
    }
}

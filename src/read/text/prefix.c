#include "read/text/prefix.h"

#include "support/hash.h"

#include <strings.h>

enum { LOOKAHEAD_LINES = 256 };

static Line prefix_part(Line line) {
    if (line_length(line) <= PREFIX_BYTES)
        return line;
    line.end = line.text + PREFIX_BYTES;
    while ((*line.end & 0xC0) == 0x80)
        line.end--;
    return line;
}

size_t prefix_work(const Prefix *prefix, Line line) {
    return 1 + prefix->count + line_length(prefix_part(line)) / BYTES_PER_TOKEN;
}

static bool is_calendar_word(Line text) {
    static const char words[] =
        " Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec Mon Tue Wed Thu Fri Sat Sun AM PM ";
    size_t length = line_length(text);
    if (length < 2 || length > 3 || *text.text < 'A' || *text.text > 'W')
        return false;
    const char *at = memmem(words, sizeof words, text.text, length);
    return at && at[-1] == ' ' && at[length] == ' ';
}

// An id in hexadecimal has no digit now and then.
static bool is_hex_word(Line text) {
    for (const char *at = text.text; at < text.end; at++)
        if (*at < 'a' || *at > 'f')
            return false;
    return line_length(text) >= 4;
}

// A run of letters and digits, or one other character. Empty at the end of the line.
static PrefixToken next_token(Line *rest) {
    *rest = line_trim(*rest);
    PrefixToken token = {.text = {rest->text, rest->text}};
    const char *at = rest->text;
    for (; at < rest->end; at++) {
        if (!is_letter(*at) && !is_digit(*at))
            break;
        token.is_field |= is_digit(*at);
    }
    if (at == rest->text && at < rest->end)
        do
            at++;
        while (at < rest->end && (*at & 0xC0) == 0x80);
    rest->text = token.text.end = at;
    token.is_field = token.is_field || is_hex_word(token.text) || is_calendar_word(token.text);
    return token;
}

static bool same_text(Line a, Line b) {
    return line_length(a) == line_length(b) && memcmp(a.text, b.text, line_length(a)) == 0;
}

// grep -n writes either after a line number.
static bool is_separator(Line text) {
    return line_is(text, ":") || line_is(text, "-");
}

static bool token_fits(const PrefixToken *want, const PrefixToken *got) {
    if (want->is_field || got->is_field)
        return want->is_field == got->is_field;
    return same_text(want->text, got->text) ||
           (is_separator(want->text) && is_separator(got->text));
}

static bool mentions(Line text, const char *word) {
    size_t length = strlen(word);
    return line_length(text) >= length && strncasecmp(text.text, word, length) == 0;
}

// Whether field `i` is `word` with digits, or follows it as in "word 3" and "word=3".
static bool is_labelled(const Prefix *prefix, uint32_t i, const char *word) {
    const PrefixToken *t = prefix->tokens;
    if (mentions(t[i].text, word))
        return true;
    if (i &&
        (line_is(t[i - 1].text, "=") || line_is(t[i - 1].text, "_") || is_separator(t[i - 1].text)))
        i--;
    return i && !t[i - 1].is_field && mentions(t[i - 1].text, word);
}

static bool is_joint(const Prefix *prefix, uint32_t middle) {
    const PrefixToken *t = prefix->tokens + middle;
    return middle && middle + 1 < prefix->count && t[-1].is_field && t[1].is_field &&
           strchr(":.-/,", *t->text.text) && t[-1].text.end == t->text.text &&
           t->text.end == t[1].text.text && t[1].text.end - t[-1].text.text >= 4 &&
           is_digit(t[-1].text.end[-1]) && is_digit(*t[1].text.text) &&
           (*t->text.text != ',' || line_length(t[1].text) >= 3) &&
           (is_digit(*t[-1].text.text) || *t->text.text != ':');
}

// Part of 09:26:53.589, 2025-03-14 or Mar 14, seconds since the epoch, or a duration such as 12s.
static bool is_clock(const Prefix *prefix, uint32_t i) {
    Line text = prefix->tokens[i].text;
    return is_calendar_word(text) ||
           (i && is_calendar_word(prefix->tokens[i - 1].text) && line_length(text) <= 2 &&
            !(i + 1 < prefix->count && line_is(prefix->tokens[i + 1].text, ":"))) ||
           (i && is_joint(prefix, i - 1)) || is_joint(prefix, i + 1) ||
           (is_digit(*text.text) && (line_length(text) >= 9 || text.end[-1] == 's'));
}

// How many of the prefix's tokens the line starts with. Marks the fields that it repeats.
static uint32_t compare(const Prefix *prefix, Line line, bool *repeated) {
    uint32_t i = 0;
    for (; i < prefix->count; i++) {
        PrefixToken got = next_token(&line);
        if (!token_fits(&prefix->tokens[i], &got))
            break;
        repeated[i] |= same_text(prefix->tokens[i].text, got.text);
    }
    return i;
}

static bool is_settled(const Prefix *prefix, const bool *repeated) {
    for (uint32_t i = 0; i < prefix->count; i++)
        if (!repeated[i] && !is_clock(prefix, i))
            return false;
    return true;
}

// Whether the line opens another graph as this one was opened, with the same words before it.
static bool repeats_opening(const Prefix *prefix, Line line, Line opening) {
    uint64_t writer;
    const char *rest = prefix_match(prefix, line, &writer);
    if (!rest)
        return false;
    line = line_trim((Line){rest, line.end});
    size_t length = line_length(opening) < 6 ? line_length(opening) : 6;
    return line_length(line) >= length && memcmp(line.text, opening.text, length) == 0;
}

size_t prefix_learn(Prefix *prefix, const Document *doc, uint32_t index, const char *start) {
    Line first = doc->lines.items[index], rest = prefix_part((Line){first.text, start});
    for (prefix->count = 0; prefix->count < PREFIX_TOKENS; prefix->count++) {
        prefix->tokens[prefix->count] = next_token(&rest);
        if (!line_length(prefix->tokens[prefix->count].text))
            break;
    }
    bool repeated[PREFIX_TOKENS] = {0};
    uint32_t shared = 0, seen = 0;
    size_t work = 0;
    for (uint32_t i = index + 1; i < doc->lines.count && i <= index + LOOKAHEAD_LINES; i++) {
        if (shared == prefix->count && is_settled(prefix, repeated))
            break;
        Line line = prefix_part(doc->lines.items[i]);
        work += 2 * prefix_work(prefix, line);
        if (repeats_opening(prefix, line, (Line){start, first.end}))
            continue;
        uint32_t count = compare(prefix, line, repeated);
        shared = count > shared ? count : shared;
        seen++;
    }
    if (seen)
        prefix->count = shared; // the rest introduced the first line only
    for (uint32_t i = 0; i < prefix->count; i++)
        prefix->tokens[i].names_writer =
            prefix->tokens[i].is_field &&
            (is_labelled(prefix, i, "rank") || is_labelled(prefix, i, "pid") ||
             (repeated[i] && !is_clock(prefix, i)));
    return work;
}

const char *prefix_match(const Prefix *prefix, Line line, uint64_t *writer) {
    *writer = 0;
    line = prefix_part(line);
    for (uint32_t i = 0; i < prefix->count; i++) {
        PrefixToken got = next_token(&line);
        if (!token_fits(&prefix->tokens[i], &got))
            return NULL;
        if (prefix->tokens[i].names_writer)
            *writer = hash_mix(*writer, hash_bytes(got.text.text, line_length(got.text)));
    }
    return line.text;
}

bool prefix_same(const Prefix *a, const Prefix *b) {
    if (a->count != b->count)
        return false;
    for (uint32_t i = 0; i < a->count; i++)
        if (!token_fits(&a->tokens[i], &b->tokens[i]) ||
            a->tokens[i].names_writer != b->tokens[i].names_writer)
            return false;
    return true;
}

static int64_t field_number(Line text) {
    while (text.text < text.end && !is_digit(*text.text))
        text.text++;
    return line_number(text);
}

int64_t prefix_rank(const Prefix *prefix) {
    const PrefixToken *t = prefix->tokens;
    static const char *const labels[] = {"rank", "default", "trainer"};
    for (size_t k = 0; k < COUNT_OF(labels); k++)
        for (uint32_t i = 0; i < prefix->count; i++)
            if (t[i].is_field && is_labelled(prefix, i, labels[k]))
                return field_number(t[i].text);
    // "3: " from srun --label, and "[1,3]<stdout>:" from mpirun --tag-output.
    if (prefix->count >= 2 && t[0].names_writer && is_digit(*t[0].text.text) &&
        line_is(t[1].text, ":"))
        return line_number(t[0].text);
    if (prefix->count >= 6 && line_is(t[0].text, "[") && line_is(t[2].text, ",") &&
        line_is(t[5].text, "<"))
        return line_number(t[3].text);
    return -1;
}

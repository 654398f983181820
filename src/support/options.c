#include "support/options.h"

#include "support/str.h"
#include "support/units.h"

#include <math.h>

const OptionSpec *option_find(const OptionSpec *table, const char *name) {
    for (; table && table->name; table++)
        if (text_is(table->name, name))
            return table;
    return NULL;
}

static bool is_choice(const char *choices, const char *value) {
    size_t length = strlen(value);
    for (const char *word = choices; *word;) {
        size_t width = strcspn(word, "|");
        if (width == length && memcmp(word, value, length) == 0)
            return true;
        word += width + (word[width] == '|');
    }
    return false;
}

// What the option takes, in words, if `value` is not that.
static const char *expectation(const OptionSpec *spec, const char *value) {
    int64_t integer;
    double number = -1;
    bool is_number = parse_float(value, strlen(value), &number) && isfinite(number) && number >= 0;
    switch (spec->kind) {
    case OPTION_FLAG:
        return is_choice("true|false|1|0", value) ? NULL : "no value, true or false";
    case OPTION_INT:
        return parse_int(value, strlen(value), &integer) && integer >= 0
                   ? NULL
                   : "a whole number, 0 or more";
    case OPTION_NUMBER:
        return is_number ? NULL : "a number, 0 or more";
    case OPTION_FRACTION:
        return is_number && number <= 1 ? NULL : "a number from 0 to 1";
    case OPTION_SIZE:
        return parse_size(value, &integer) ? NULL : "a size such as 4096, 512MiB or 8GiB";
    case OPTION_CHOICE:
        return is_choice(spec->value, value) ? NULL : spec->value;
    case OPTION_TEXT:
        break;
    }
    return NULL;
}

Status option_set(Options *options, Diags *diags, const OptionSpec *spec, const char *value) {
    if (!value && spec->kind != OPTION_FLAG)
        return diag_bad_input(diags, NOWHERE, "bad-option", "--%s needs a value: --%s=%s",
                              spec->name, spec->name, spec->value ? spec->value : "VALUE");
    value = value ? value : "true";
    const char *expected = expectation(spec, value);
    if (expected)
        return diag_bad_input(diags, NOWHERE, "bad-option", "--%s takes %s, not '%s'", spec->name,
                              expected, value);
    Setting setting = {spec->name, arena_strndup(options->arena, value, strlen(value))};
    VEC_PUSH(options->arena, options->settings, setting);
    return STATUS_OK;
}

const char *option_read(Setting *setting) {
    setting->read = true;
    return setting->value;
}

const char *option_text(const Options *options, const char *name, const char *fallback) {
    for (uint32_t i = options->settings.count; i-- > 0;)
        if (text_is(options->settings.items[i].name, name))
            return option_read(&options->settings.items[i]);
    return fallback;
}

const char *option_next(const Options *options, const char *name, uint32_t *cursor) {
    while (*cursor < options->settings.count) {
        Setting *setting = &options->settings.items[(*cursor)++];
        if (text_is(setting->name, name))
            return option_read(setting);
    }
    return NULL;
}

bool option_given(const Options *options, const char *name) {
    return option_text(options, name, NULL) != NULL;
}

bool option_flag(const Options *options, const char *name, bool fallback) {
    const char *text = option_text(options, name, NULL);
    return text ? is_choice("true|1", text) : fallback;
}

int64_t option_int(const Options *options, const char *name, int64_t fallback) {
    const char *text = option_text(options, name, NULL);
    int64_t value;
    return text && (parse_int(text, strlen(text), &value) || parse_size(text, &value)) ? value
                                                                                       : fallback;
}

double option_number(const Options *options, const char *name, double fallback) {
    const char *text = option_text(options, name, NULL);
    double value;
    return text && parse_float(text, strlen(text), &value) ? value : fallback;
}

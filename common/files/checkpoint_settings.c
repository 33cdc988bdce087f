/* Compares a checkpoint's settings with a run's, and makes messages from their keys. */
#include "common/files/checkpoint_settings.h"

#include <string.h>
#include <xxhash.h>

#include "common/files/checkpoint_v1.h"

/* How the keys of a section are written in messages. */
typedef struct section_wording {
    const char *section;
    const char *prefix;
    const char *suffix;
    char underscore; /* stands for each of the key's underscores */
} section_wording;

static const section_wording WORDINGS[] = {
    {.section = SECTION_TRAINING, .prefix = "", .suffix = "", .underscore = '_'},
    {.section = SECTION_PROGRAM, .prefix = "", .suffix = "", .underscore = '_'},
    {.section = SECTION_MODEL, .prefix = "", .suffix = " in config.json", .underscore = '_'},
    {.section = SECTION_WEIGHTS,
     .prefix = "the ",
     .suffix = " of --model's weights",
     .underscore = ' '},
    {.section = SECTION_TOKENIZER,
     .prefix = "the ",
     .suffix = " of the tokenizer",
     .underscore = ' '},
    {.section = SECTION_DATA, .prefix = "the ", .suffix = " of --data", .underscore = ' '},
    {.section = SECTION_VALIDATION,
     .prefix = "the ",
     .suffix = " of the validation data",
     .underscore = ' '},
    {.section = SECTION_FLAGS, .prefix = "--", .suffix = "", .underscore = '-'}};

json_t *checkpoint_setting_get(const json_t *settings, const char *section, const char *key) {
    return json_object_get(json_object_get(settings, section), key);
}

phrase checkpoint_setting_name(const char *section, const char *key) {
    for (const section_wording *each = WORDINGS; each < WORDINGS + COUNT_OF(WORDINGS); each++) {
        if (strcmp(each->section, section) != 0)
            continue;
        phrase words = phrase_format("%s", key);
        for (char *at = strchr(words.text, '_'); at; at = strchr(at + 1, '_'))
            *at = each->underscore;
        return phrase_format("%s%s%s", each->prefix, words.text, each->suffix);
    }
    return phrase_format("%s.%s", section, key);
}

static phrase scalar_text(const json_t *value) {
    if (json_is_string(value))
        return phrase_format("%s", json_string_value(value));
    if (json_is_integer(value))
        return phrase_format("%" JSON_INTEGER_FORMAT, json_integer_value(value));
    if (json_is_real(value))
        return phrase_number(json_real_value(value));
    if (json_is_boolean(value))
        return phrase_format("%s", json_is_true(value) ? "true" : "false");
    return phrase_format("%s", json_is_null(value) ? "null" : "...");
}

phrase checkpoint_setting_text(const json_t *value) {
    if (!json_is_array(value))
        return scalar_text(value);
    phrase list = {""};
    for (size_t i = 0; i < json_array_size(value); i++)
        text_append(list.text, sizeof list.text, "%s%s", i > 0 ? "," : "",
                    scalar_text(json_array_get(value, i)).text);
    return list;
}

bool checkpoint_settings_are_valid(json_t *settings) {
    const char *section;
    json_t *values;
    json_object_foreach (settings, section, values) {
        bool has_only_strings = strcmp(section, SECTION_PROGRAM) == 0;
        const char *key;
        json_t *value;
        if (!json_is_object(values))
            return false;
        json_object_foreach (values, key, value)
            if (has_only_strings ? !json_is_string(value) : json_is_object(value))
                return false;
    }
    return json_is_object(settings);
}

/* JSON has one kind of number, so 1 and 1.0 are the same. */
static bool is_same(const json_t *first, const json_t *second) {
    if (json_is_number(first) && json_is_number(second) &&
        json_typeof(first) != json_typeof(second))
        return json_number_value(first) == json_number_value(second);
    if (!json_is_array(first) || !json_is_array(second))
        return json_equal(first, second);
    for (size_t i = 0; i < json_array_size(first); i++)
        if (!is_same(json_array_get(first, i), json_array_get(second, i)))
            return false;
    return json_array_size(first) == json_array_size(second);
}

static bool check_value(const char *section, const char *key, const json_t *stored,
                        const json_t *stated, failure *why) {
    if (!stored || is_same(stored, stated))
        return true;
    phrase name = checkpoint_setting_name(section, key);
    if (json_is_boolean(stored) && json_is_boolean(stated))
        return FAIL(why, "the checkpoint was made %s %s", json_is_true(stored) ? "with" : "without",
                    name.text);
    phrase then = checkpoint_setting_text(stored);
    phrase now = checkpoint_setting_text(stated);
    if (json_is_array(stated) && strlen(now.text) == sizeof now.text - 1)
        return FAIL(why, "%s has changed", name.text); /* as the list is too long to show */
    if (strcmp(then.text, now.text) == 0)
        return FAIL(why, "%s has changed its type, though it still reads %s", name.text, now.text);
    return FAIL(why, "%s has changed from %s to %s", name.text, then.text, now.text);
}

/* Llama and Qwen2 list these keys only where they are in use, so a missing one is a value too. */
static bool check_optional_keys(const json_t *stored, const json_t *stated, failure *why) {
    static const char *const KEYS[] = {"hidden_act", "sliding_window"};
    const json_t *then = json_object_get(stored, SECTION_MODEL);
    const json_t *now = json_object_get(stated, SECTION_MODEL);
    for (size_t i = 0; then && now && i < COUNT_OF(KEYS); i++)
        if (!json_object_get(then, KEYS[i]) != !json_object_get(now, KEYS[i]))
            return FAIL(why, "%s has changed",
                        checkpoint_setting_name(SECTION_MODEL, KEYS[i]).text);
    return true;
}

bool checkpoint_settings_check(const json_t *stored, json_t *stated, failure *why) {
    if (checkpoint_v1_has_other_model(stored, stated))
        return FAIL(why, "config.json has changed");
    const char *section;
    json_t *values;
    json_object_foreach (stated, section, values) {
        const char *key;
        json_t *value;
        json_object_foreach (values, key, value)
            if (!check_value(section, key, checkpoint_setting_get(stored, section, key), value,
                             why))
                return false;
    }
    return check_optional_keys(stored, stated, why);
}

static uint64_t hash_section(const char *section, json_t *values) {
    uint64_t seed = XXH3_64bits(section, strlen(section));
    uint64_t sum = 0;
    const char *key;
    json_t *value;
    json_object_foreach (values, key, value) {
        phrase text = checkpoint_setting_text(value);
        sum += XXH3_64bits_withSeed(text.text, strlen(text.text),
                                    XXH3_64bits_withSeed(key, strlen(key), seed));
    }
    return sum;
}

/* Of a model, version 1 has only its hash, so that stands for the model in every version. */
uint64_t checkpoint_settings_hash(json_t *settings) {
    uint64_t sum = 0;
    const char *section;
    json_t *values;
    json_object_foreach (settings, section, values) {
        bool is_model = strcmp(section, SECTION_MODEL) == 0 && checkpoint_v1_knows_model(values);
        sum += is_model ? checkpoint_v1_hash_model(values) : hash_section(section, values);
    }
    return sum;
}

/* Translates between the phrases of version 1 and the typed keys of version 2, and hashes a model's
 * settings as version 1 did. Stored files depend on every name, order and spelling here, so all of
 * it is frozen, and none of it follows the live structs. */
#include "common/files/checkpoint_v1.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "common/text/text.h"

/* ---- The model's hash ---- */

/* The only key of a migrated section "model". */
#define MODEL_HASH_KEY "v1_hash"

enum { HEXADECIMAL = 16, MOST_MODEL_FIELDS = 23 };

/* The bytes of a struct whose fields are all int64_t or double. */
typedef struct model_image {
    union {
        int64_t integer;
        double real;
    } fields[MOST_MODEL_FIELDS];
    size_t count;
} model_image;

static void add_integer(model_image *self, int64_t value) {
    self->fields[self->count++].integer = value;
}

static void add_real(model_image *self, double value) {
    self->fields[self->count++].real = value;
}

/* `keys` ends with NULL. A boolean is 0 or 1, and a key that is missing is 0. */
static void add_integers(model_image *self, const json_t *model, const char *const *keys) {
    for (; *keys; keys++) {
        const json_t *value = json_object_get(model, *keys);
        add_integer(self, json_is_true(value) ? 1 : json_integer_value(value));
    }
}

static void add_reals(model_image *self, const json_t *model, const char *const *keys) {
    for (; *keys; keys++)
        add_real(self, json_number_value(json_object_get(model, *keys)));
}

#define KEYS(...) ((const char *const[]){__VA_ARGS__, NULL})

static const char *string_at(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static void lay_out_gpt2(model_image *self, const json_t *model) {
    add_integers(self, model,
                 KEYS("vocab_size", "n_positions", "n_embd", "n_inner", "n_layer", "n_head",
                      "tie_word_embeddings", "scale_attn_weights",
                      "scale_attn_by_inverse_layer_idx"));
    add_reals(
        self, model,
        KEYS("layer_norm_epsilon", "initializer_range", "embd_pdrop", "attn_pdrop", "resid_pdrop"));
}

static void lay_out_llama(model_image *self, const json_t *model) {
    bool is_qwen2 = strcmp(string_at(model, "model_type"), "qwen2") == 0;
    const char *rope_type = string_at(model, "rope_type");
    double factor = json_number_value(json_object_get(model, "factor"));
    add_integers(self, model,
                 KEYS("vocab_size", "max_position_embeddings", "hidden_size", "intermediate_size",
                      "num_hidden_layers", "num_attention_heads", "num_key_value_heads", "head_dim",
                      "tie_word_embeddings"));
    add_integer(self, is_qwen2 || json_is_true(json_object_get(model, "attention_bias")));
    add_integers(self, model, KEYS("attention_bias", "mlp_bias"));
    add_reals(self, model,
              KEYS("rms_norm_eps", "initializer_range", "attention_dropout", "rope_theta"));
    add_real(self, strcmp(rope_type, "linear") == 0 ? factor : 1);
    add_real(self, strcmp(rope_type, "llama3") == 0 ? factor : 0);
    add_reals(self, model,
              KEYS("low_freq_factor", "high_freq_factor", "original_max_position_embeddings"));
    add_integer(self, json_is_integer(json_object_get(model, "pad_token_id")));
    add_integers(self, model, KEYS("pad_token_id"));
}

/* Zero bytes at the end do not count, which is how the structs could grow after release 0.1.0. */
uint64_t checkpoint_v1_hash_model(const json_t *model) {
    if (json_object_get(model, MODEL_HASH_KEY))
        return strtoull(string_at(model, MODEL_HASH_KEY), NULL, HEXADECIMAL);
    model_image image = {0};
    if (strcmp(string_at(model, "model_type"), "gpt2") == 0)
        lay_out_gpt2(&image, model);
    else
        lay_out_llama(&image, model);
    const uint8_t *bytes = (const uint8_t *)image.fields;
    size_t size = image.count * sizeof *image.fields;
    while (size > 0 && bytes[size - 1] == 0)
        size--;
    return XXH3_64bits(bytes, size);
}

static bool has_later_settings(const json_t *model) {
    const char *rope_type = string_at(model, "rope_type");
    return json_object_get(model, "hidden_act") || json_object_get(model, "sliding_window") ||
           (strcmp(rope_type, "default") != 0 && strcmp(rope_type, "linear") != 0 &&
            strcmp(rope_type, "llama3") != 0);
}

bool checkpoint_v1_knows_model(const json_t *model) {
    const char *type = string_at(model, "model_type");
    return json_object_get(model, MODEL_HASH_KEY) || strcmp(type, "gpt2") == 0 ||
           ((strcmp(type, "llama") == 0 || strcmp(type, "qwen2") == 0) &&
            !has_later_settings(model));
}

bool checkpoint_v1_has_other_model(const json_t *stored, const json_t *stated) {
    const json_t *then = json_object_get(stored, "model");
    const json_t *now = json_object_get(stated, "model");
    return now && json_object_get(then, MODEL_HASH_KEY) &&
           checkpoint_v1_hash_model(then) != checkpoint_v1_hash_model(now);
}

/* ---- The phrases ---- */

/* How version 1 wrote a value. The last four are each a whole section of version 2. */
typedef enum v1_spelling {
    AS_TEXT,
    AS_INTEGER,
    AS_REAL,
    AS_BIT,       /* "1" or "0" */
    AS_SWITCH,    /* "it on" or "it off" */
    AS_WARMUP,    /* an integer, or "its default" */
    AS_PAIR,      /* "0.9,0.95" */
    AS_MODEL,     /* "settings with hash H" */
    AS_WEIGHTS,   /* "files with hash H" or "random ones" */
    AS_TOKENIZER, /* "files with hash H" or "bytes" */
    AS_DATA       /* "592 tokens with hash H" */
} v1_spelling;

typedef struct v1_setting {
    const char *name;
    const char *section;
    const char *key; /* NULL if it is the whole section */
    v1_spelling spelling;
} v1_setting;

#define SETTING(name_, section_, key_, spelling_) \
    { .name = (name_), .section = (section_), .key = (key_), .spelling = (spelling_) }

/* Each list below is what one writer stated together, and ends with all zeros. */

static const v1_setting OF_OPTIMIZER[] = {
    SETTING("the seed", "training", "seed", AS_INTEGER),
    SETTING("the optimizer", "training", "optimizer", AS_TEXT),
    SETTING("the schedule", "training", "schedule", AS_TEXT),
    SETTING("the warm-up", "training", "warmup_steps", AS_INTEGER),
    SETTING("the learning rate", "training", "learning_rate", AS_REAL),
    SETTING("the schedule's floor", "training", "schedule_floor", AS_REAL),
    SETTING("the first beta", "training", "beta1", AS_REAL),
    SETTING("the second beta", "training", "beta2", AS_REAL),
    SETTING("epsilon", "training", "epsilon", AS_REAL),
    SETTING("the weight decay", "training", "weight_decay", AS_REAL),
    SETTING("the clipping norm", "training", "clip", AS_REAL),
    SETTING("the momentum", "training", "momentum", AS_REAL),
    SETTING("Nesterov's method", "training", "nesterov", AS_BIT),
    {0}};

static const v1_setting OF_SCHEDULE[] = {
    SETTING("the schedule's horizon", "training", "schedule_steps", AS_INTEGER), {0}};

static const v1_setting OF_TRAINER[] = {
    SETTING("the micro-batches in a step", "training", "micro_batches", AS_INTEGER), {0}};

static const v1_setting *const OF_LIBRARY[] = {OF_OPTIMIZER, OF_SCHEDULE, OF_TRAINER};

/* In the order in which they are hashed into the name of a run's folder. */
static const v1_setting OF_HPTRAIN[] = {
    SETTING("config.json", "model", NULL, AS_MODEL),
    SETTING("--model's weights", "weights", NULL, AS_WEIGHTS),
    SETTING("the tokenizer", "tokenizer", NULL, AS_TOKENIZER),
    SETTING("--data", "data", NULL, AS_DATA),
    SETTING("--seq-len", "flags", "seq_len", AS_INTEGER),
    SETTING("--micro-batch", "flags", "micro_batch", AS_INTEGER),
    SETTING("--global-batch", "flags", "global_batch", AS_INTEGER),
    SETTING("--val-samples", "flags", "val_samples", AS_INTEGER),
    SETTING("--no-shuffle", "flags", "no_shuffle", AS_SWITCH),
    SETTING("--precision", "flags", "precision", AS_TEXT),
    SETTING("--lora", "flags", "lora", AS_INTEGER),
    SETTING("--lora-alpha", "flags", "lora_alpha", AS_REAL),
    SETTING("--seed", "flags", "seed", AS_INTEGER),
    SETTING("--lr", "flags", "lr", AS_REAL),
    SETTING("--schedule", "flags", "schedule", AS_TEXT),
    SETTING("--warmup", "flags", "warmup", AS_WARMUP),
    SETTING("--betas", "flags", "betas", AS_PAIR),
    SETTING("--weight-decay", "flags", "weight_decay", AS_REAL),
    SETTING("--clip", "flags", "clip", AS_REAL),
    {0}};

/* Release 0.1.0 did not write this one. */
static const v1_setting RULES = SETTING("hptrain's rules", "hptrain", "rules", AS_TEXT);

/* What JSON has no number for, such as "inf" or a seed above INT64_MAX, stays a string. */
static json_t *read_integer(const char *text) {
    int64_t value;
    return text_to_integer(text, &value) ? json_integer(value) : json_string(text);
}

static json_t *read_real(const char *text) {
    double value;
    return text_to_number(text, &value) ? json_real(value) : json_string(text);
}

/* The text before the first of `separators`. */
static phrase first_word(const char *text, const char *separators) {
    return phrase_format("%.*s", (int)strcspn(text, separators), text);
}

/* The text after the last `separator`. */
static const char *last_word(const char *text, char separator) {
    const char *found = strrchr(text, separator);
    return found ? found + 1 : text;
}

static json_t *read_source(const char *text, const char *without_files, const char *source) {
    if (strcmp(text, without_files) == 0)
        return json_pack("{ss}", "source", source);
    return json_pack("{ss ss}", "source", "files", "hash", last_word(text, ' '));
}

static json_t *read_value(v1_spelling spelling, const char *text) {
    switch (spelling) {
    case AS_INTEGER:
        return read_integer(text);
    case AS_REAL:
        return read_real(text);
    case AS_BIT:
        return json_boolean(strcmp(text, "1") == 0);
    case AS_SWITCH:
        return json_boolean(strcmp(text, "it on") == 0);
    case AS_WARMUP:
        return strcmp(text, "its default") == 0 ? json_string("default") : read_integer(text);
    case AS_PAIR:
        return json_pack("[oo]", read_real(first_word(text, ",").text),
                         read_real(last_word(text, ',')));
    case AS_MODEL:
        return json_pack("{ss}", MODEL_HASH_KEY, last_word(text, ' '));
    case AS_WEIGHTS:
        return read_source(text, "random ones", "random");
    case AS_TOKENIZER:
        return read_source(text, "bytes", "bytes");
    case AS_DATA:
        return json_pack("{so ss}", "token_count", read_integer(first_word(text, " ").text), "hash",
                         last_word(text, ' '));
    default:
        return json_string(text);
    }
}

static phrase spell_scalar(const json_t *value) {
    if (json_is_string(value))
        return phrase_format("%s", json_string_value(value));
    return json_is_integer(value)
               ? phrase_format("%" JSON_INTEGER_FORMAT, json_integer_value(value))
               : phrase_number(json_number_value(value));
}

/* The reverse of read_value, for the library's own settings. */
static phrase spell_value(v1_spelling spelling, const json_t *value) {
    return spelling == AS_BIT ? phrase_format("%d", json_is_true(value)) : spell_scalar(value);
}

/* NULL if `settings` lacks it. */
static const json_t *find_typed(const json_t *settings, const v1_setting *setting) {
    const json_t *section = json_object_get(settings, setting->section);
    return setting->key ? json_object_get(section, setting->key) : section;
}

/* ---- Migrating ---- */

/* Moves one setting from `phrases` to `settings`. False for lack of memory. */
static bool migrate_setting(json_t *settings, json_t *phrases, const v1_setting *setting,
                            const char *if_missing) {
    const char *text = json_string_value(json_object_get(phrases, setting->name));
    json_t *value = read_value(setting->spelling, text ? text : if_missing);
    json_t *added = setting->key ? json_pack("{s{so}}", setting->section, setting->key, value)
                                 : json_pack("{so}", setting->section, value);
    bool is_added = json_object_update_recursive(settings, added) == 0;
    json_decref(added);
    json_object_del(phrases, setting->name);
    return is_added;
}

/* Version 1 had one namespace, so a name such as "--lr" or "epsilon" is a program's own unless all
 * the others that were written with it are there too. */
static bool has_all(const json_t *phrases, const v1_setting *list) {
    for (; list->name; list++)
        if (!json_object_get(phrases, list->name))
            return false;
    return true;
}

static bool migrate_list(json_t *settings, json_t *phrases, const v1_setting *list) {
    for (; list->name; list++)
        if (!migrate_setting(settings, phrases, list, ""))
            return false;
    return true;
}

/* Leaves the program's own in `phrases`. */
static bool migrate_known(json_t *settings, json_t *phrases) {
    if (has_all(phrases, OF_HPTRAIN) && !(migrate_setting(settings, phrases, &RULES, "0.1.0") &&
                                          migrate_list(settings, phrases, OF_HPTRAIN)))
        return false;
    for (size_t i = 0; i < COUNT_OF(OF_LIBRARY); i++)
        if (has_all(phrases, OF_LIBRARY[i]) && !migrate_list(settings, phrases, OF_LIBRARY[i]))
            return false;
    return true;
}

json_t *checkpoint_v1_migrate_settings(json_t *phrases) {
    const char *name;
    json_t *value;
    json_object_foreach (phrases, name, value)
        if (!json_is_string(value))
            return NULL;
    json_t *left = json_is_object(phrases) ? json_copy(phrases) : NULL;
    json_t *settings = json_object();
    bool is_whole =
        left && settings && migrate_known(settings, left) &&
        (json_object_size(left) == 0 || json_object_set(settings, "program", left) == 0);
    json_decref(left);
    if (is_whole)
        return settings;
    json_decref(settings);
    return NULL;
}

/* ---- What users still see as version 1 made it ---- */

json_t *checkpoint_v1_spell_training(const json_t *settings) {
    json_t *phrases = json_object();
    for (size_t i = 0; i < COUNT_OF(OF_LIBRARY); i++) {
        for (const v1_setting *each = OF_LIBRARY[i]; each->name; each++) {
            const json_t *value = find_typed(settings, each);
            if (!value)
                continue;
            json_t *text = json_string_nocheck(spell_value(each->spelling, value).text);
            if (json_object_set_new(phrases, each->name, text) != 0) {
                json_decref(phrases);
                return NULL;
            }
        }
    }
    return phrases;
}

/* Reads RoPE's settings and computes its frequencies. `transformers` 5 has all the settings in
 * rope_parameters. Earlier releases have rope_theta at the top, and the rest in rope_scaling. */
#include "models/decoder/rope.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "common/math/elementary.h"

#define ORIGINAL_LENGTH "original_max_position_embeddings"
#define PARTIAL "partial_rotary_factor"

static const double SMALLEST = 1e-6;
static const double LARGEST = 1e30;

static const char *const TYPE_NAMES[ROPE_TYPES] = {[ROPE_DEFAULT] = "default",
                                                   [ROPE_LINEAR] = "linear",
                                                   [ROPE_LLAMA3] = "llama3",
                                                   [ROPE_YARN] = "yarn",
                                                   [ROPE_LONGROPE] = "longrope"};

/* ---- Reading ---- */

/* Where the settings of one type of layer are, and what they default to. */
typedef struct rope_section {
    const rope_model *model;
    config_reader keys;
    double theta;
    double partial_factor;
    const config *top; /* unless it is NULL, an original length there overrides the keys' */
} rope_section;

static double read_positive(config_reader *keys, const char *key, double otherwise) {
    return config_reader_number(keys, key, otherwise, SMALLEST, LARGEST);
}

static double read_required(rope_section *self, const char *key) {
    const config *file = &self->keys.file;
    if (!config_has(file, key))
        ctx_set_error(file->c, HP_ERROR_FILE, "%s: the rotary scaling %s lacks %s", file->path,
                      json_string_value(json_object_get(self->keys.used, "rope_type")), key);
    return read_positive(&self->keys, key, 1);
}

static double read_original_length(rope_section *self) {
    double usual = self->model->rules->original_length;
    double length =
        self->top ? config_number(self->top, ORIGINAL_LENGTH, usual, SMALLEST, INT32_MAX) : 0;
    if (length == 0)
        length = config_number(&self->keys.file, ORIGINAL_LENGTH, (double)self->model->max_length,
                               SMALLEST, INT32_MAX);
    config_reader_keep(&self->keys, ORIGINAL_LENGTH, json_real(length));
    return length;
}

/* Linear scaling by 1 is the same model as none, and is kept so. */
static void read_linear(rope_section *self, rope_settings *out) {
    out->factor = read_required(self, "factor");
    if (out->factor != 1)
        return;
    out->type = ROPE_DEFAULT;
    json_object_del(self->keys.used, "factor");
    config_reader_keep(&self->keys, "rope_type", json_string(TYPE_NAMES[ROPE_DEFAULT]));
}

static void read_llama3(rope_section *self, rope_settings *out) {
    out->factor = read_required(self, "factor");
    out->low_freq_factor = read_required(self, "low_freq_factor");
    out->high_freq_factor = read_required(self, "high_freq_factor");
    out->original_max_position_embeddings = read_original_length(self);
}

/* The paper's temperature of attention. */
static double yarn_mscale(double factor, double mscale) {
    return factor <= 1 ? 1 : 1 + 0.1 * mscale * math_log(factor);
}

double rope_yarn_attention_factor(double factor) {
    return yarn_mscale(factor, 1);
}

/* A beta of 0 means the default. */
static double read_beta(rope_section *self, const char *key, double otherwise) {
    double beta = config_number(&self->keys.file, key, 0, 0, LARGEST);
    beta = beta > 0 ? fmax(beta, SMALLEST) : otherwise;
    config_reader_keep(&self->keys, key, json_real(beta));
    return beta;
}

static void read_yarn(rope_section *self, rope_settings *out) {
    config_reader *keys = &self->keys;
    out->original_max_position_embeddings = read_original_length(self);
    out->factor =
        config_reader_has_null(keys, "factor")
            ? read_positive(keys, "factor",
                            (double)self->model->max_length / out->original_max_position_embeddings)
            : read_required(self, "factor");
    out->beta_fast = read_beta(self, "beta_fast", YARN_BETA_FAST);
    out->beta_slow = read_beta(self, "beta_slow", YARN_BETA_SLOW);
    out->truncate =
        config_reader_switch(keys, "truncate", !config_reader_has_null(keys, "truncate"));
    double mscale = config_number(&keys->file, "mscale", 0, 0, LARGEST);
    double of_all = config_number(&keys->file, "mscale_all_dim", 0, 0, LARGEST);
    double usual = mscale > 0 && of_all > 0
                       ? yarn_mscale(out->factor, mscale) / yarn_mscale(out->factor, of_all)
                       : rope_yarn_attention_factor(out->factor);
    out->attention_factor = read_positive(keys, "attention_factor", usual);
    if (out->theta <= 1)
        config_refuse(&keys->file, "yarn with a rope_theta", "of at most 1");
}

static void read_factors(rope_section *self, const char *key, int64_t pairs, double *factors) {
    const config *file = &self->keys.file;
    json_t *list = json_object_get(file->root, key);
    bool fits = json_array_size(list) == (size_t)pairs;
    for (int64_t i = 0; fits && i < pairs; i++) {
        factors[i] = json_number_value(json_array_get(list, (size_t)i));
        fits = factors[i] >= SMALLEST && factors[i] <= LARGEST;
    }
    if (fits)
        config_reader_keep(&self->keys, key, json_incref(list));
    else
        ctx_set_error(file->c, HP_ERROR_FILE,
                      "%s: the rotary scaling longrope needs %s to be a list of %" PRId64
                      " positive numbers, one for each pair that a head rotates",
                      file->path, key, pairs);
}

static void read_longrope(rope_section *self, rope_settings *out) {
    config_reader *keys = &self->keys;
    double length = out->original_max_position_embeddings = read_original_length(self);
    read_factors(self, "short_factor", out->pairs, out->short_factor);
    read_factors(self, "long_factor", out->pairs, out->long_factor);
    if (length < 2) {
        config_refuse(&keys->file, "longrope with an " ORIGINAL_LENGTH, "below 2");
        return;
    }
    double factor = config_number(&keys->file, "factor", (double)self->model->max_length / length,
                                  SMALLEST, LARGEST);
    double usual = factor <= 1 ? 1 : sqrt(1 + math_log(factor) / math_log(length));
    out->attention_factor = read_positive(keys, "attention_factor", usual);
}

static rope_type read_type(rope_section *self) {
    const config *file = &self->keys.file;
    const char *name = config_text(file, "rope_type", config_text(file, "type", "default"));
    if (self->model->rules->has_old_type_names &&
        (strcmp(name, "su") == 0 || strcmp(name, "yarn") == 0))
        name = TYPE_NAMES[ROPE_LONGROPE];
    config_reader_keep(&self->keys, "rope_type", json_string(name));
    for (rope_type type = 0; type < ROPE_TYPES; type++)
        if (strcmp(name, TYPE_NAMES[type]) == 0)
            return type;
    ctx_set_error(file->c, HP_ERROR_FILE,
                  "%s: rope_type is \"%s\"; default, linear, llama3, yarn and longrope are "
                  "supported",
                  file->path, name);
    return ROPE_DEFAULT;
}

static int64_t read_pairs(rope_section *self) {
    const config *file = &self->keys.file;
    int64_t head_dim = self->model->head_dim;
    if (!self->model->rules->may_be_partial) {
        if (self->partial_factor != 1 || config_number(file, PARTIAL, 1, 0, 1) != 1)
            config_refuse(file, "for this model_type, a", PARTIAL);
        return head_dim / 2;
    }
    double share = config_reader_number(&self->keys, PARTIAL, self->partial_factor, 0, 1);
    int64_t rotated = (int64_t)((double)head_dim * share);
    if (rotated == 0 || rotated % 2 != 0)
        ctx_set_error(file->c, HP_ERROR_FILE,
                      "%s: " PARTIAL " leaves %" PRId64 " of a head's %" PRId64
                      " elements to rotate, which must be even and not 0",
                      file->path, rotated, head_dim);
    return rotated / 2;
}

/* Keeps the section's settings in `reader`, each under `prefix` and its key. */
static void read_section(config_reader *reader, const char *prefix, rope_section *self,
                         rope_settings *out) {
    static void (*const READERS[ROPE_TYPES])(rope_section *,
                                             rope_settings *) = {[ROPE_LINEAR] = read_linear,
                                                                 [ROPE_LLAMA3] = read_llama3,
                                                                 [ROPE_YARN] = read_yarn,
                                                                 [ROPE_LONGROPE] = read_longrope};
    self->keys.used = json_object();
    self->partial_factor = config_number(&reader->file, PARTIAL, 1, 0, 1);
    *out = (rope_settings){.factor = 1, .attention_factor = 1};
    out->theta = read_positive(&self->keys, "rope_theta", self->theta);
    out->type = read_type(self);
    out->pairs = read_pairs(self);
    if (READERS[out->type] && ctx_ok(reader->file.c))
        READERS[out->type](self, out);
    const char *key;
    json_t *value;
    json_object_foreach (self->keys.used, key, value)
        config_reader_keep(reader, phrase_format("%s%s", prefix, key).text, json_incref(value));
    json_decref(self->keys.used);
}

static double read_theta(const config *file, const char *key, double otherwise) {
    return config_number(file, key, otherwise, SMALLEST, LARGEST);
}

/* Where RoPE is by type of layer, `transformers` overlooks some settings. A model that followed
 * them would train with another RoPE than its export has there. */
static void refuse_overlooked(const config *scaling, const rope_settings *full,
                              const rope_settings *sliding) {
    if (!config_has(scaling, "rope_type") &&
        strcmp(config_text(scaling, "type", "default"), "default") != 0)
        ctx_set_error(scaling->c, HP_ERROR_FILE,
                      "%s: rope_scaling has \"type\", which transformers ignores for this "
                      "model_type; rename it to \"rope_type\", or remove it for no scaling",
                      scaling->path);
    if ((full->type == ROPE_YARN && !full->truncate) ||
        (sliding->type == ROPE_YARN && !sliding->truncate))
        ctx_set_error(scaling->c, HP_ERROR_FILE,
                      "%s: yarn's \"truncate\" is off, which transformers ignores for this "
                      "model_type; remove it",
                      scaling->path);
}

/* rope_parameters has a section for each type of layer. The keys of rope_scaling go on top of the
 * one for the full layers. */
static void read_by_layer_type(config_reader *reader, const rope_model *model, rope_settings *full,
                               rope_settings *sliding) {
    const config *file = &reader->file;
    config both = config_section(file, "rope_parameters");
    config scaling = config_is_set(file, "rope_scaling")
                         ? config_section(file, "rope_scaling")
                         : (config){.c = file->c, .path = file->path};
    rope_section section = {.model = model, .keys.file = config_section(&both, "full_attention")};
    json_t *own = section.keys.file.root;
    json_t *joined = own ? json_copy(own) : json_object();
    if (!joined || (scaling.root && json_object_update(joined, scaling.root) != 0))
        ctx_set_error(file->c, HP_ERROR_MEMORY, "out of memory for the model's settings");
    section.keys.file.root = joined;
    section.theta = read_theta(file, "rope_theta", model->rules->theta);
    read_section(reader, "", &section, full);
    json_decref(joined);
    section.keys.file = config_section(&both, "sliding_attention");
    section.theta = read_theta(file, "rope_local_base_freq", model->rules->sliding_theta);
    read_section(reader, "sliding_attention.", &section, sliding);
    if (full->type == ROPE_LONGROPE || sliding->type == ROPE_LONGROPE)
        config_refuse(file, "for one type of layer, the rope_type", "longrope");
    refuse_overlooked(&scaling, full, sliding);
}

static void read_for_all_layers(config_reader *reader, const rope_model *model,
                                rope_settings *out) {
    const config *file = &reader->file;
    const char *key = config_is_set(file, "rope_scaling") ? "rope_scaling" : "rope_parameters";
    rope_section section = {.model = model, .keys.file = config_section(file, key), .top = file};
    if (config_has(&section.keys.file, "full_attention") ||
        config_has(&section.keys.file, "sliding_attention"))
        config_refuse(file, "for each type of layer, a setting of", "rope_parameters");
    section.theta = read_theta(file, "rope_theta", model->rules->theta);
    read_section(reader, "", &section, out);
}

bool rope_read(config_reader *reader, const rope_model *model, rope_settings *full,
               rope_settings *sliding) {
    if (model->rules->sliding_theta != 0) {
        read_by_layer_type(reader, model, full, sliding);
    } else {
        read_for_all_layers(reader, model, full);
        *sliding = *full;
    }
    return ctx_ok(reader->file.c);
}

/* ---- The frequencies ---- */

/* The blend of a frequency and its fraction by `factor`, with a weight of `kept` for the first. */
static double blend(double frequency, double kept, double factor) {
    kept = fmin(fmax(kept, 0), 1);
    return frequency * (kept + (1 - kept) / factor);
}

/* Frequencies with many periods within the original length stay, those with few are divided by the
 * factor, and the ones between are blended by their count of periods. */
static double scale_as_llama3(const rope_settings *self, double frequency) {
    double periods = self->original_max_position_embeddings * frequency / (2 * M_PI);
    double kept =
        (periods - self->low_freq_factor) / (self->high_freq_factor - self->low_freq_factor);
    return blend(frequency, kept, self->factor);
}

/* The index, not a whole one, of the pair that has so many periods within the original length. */
static double find_pair(const rope_settings *self, double periods) {
    double wavelength = self->original_max_position_embeddings / periods;
    return (double)self->pairs * math_log(wavelength / (2 * M_PI)) / math_log(self->theta);
}

/* As llama3's scaling, but YaRN blends by the pair's index. */
static double scale_as_yarn(const rope_settings *self, int64_t pair, double frequency) {
    static const double LEAST_RAMP = 0.001;
    double first = find_pair(self, self->beta_fast);
    double last = find_pair(self, self->beta_slow);
    first = fmax(self->truncate ? floor(first) : first, 0);
    last = fmin(self->truncate ? ceil(last) : last, (double)(2 * self->pairs - 1));
    double ramp = last == first ? LEAST_RAMP : last - first;
    return blend(frequency, 1 - ((double)pair - first) / ramp, self->factor);
}

static double compute_frequency(const rope_settings *self, int64_t pair, bool is_long) {
    double plain = math_pow(self->theta, -(double)pair / (double)self->pairs);
    switch (self->type) {
    case ROPE_LLAMA3:
        return scale_as_llama3(self, (float)plain);
    case ROPE_YARN:
        return scale_as_yarn(self, pair, plain);
    case ROPE_LONGROPE:
        return plain / (is_long ? self->long_factor : self->short_factor)[pair];
    default:
        return plain / self->factor;
    }
}

void rope_compute_frequencies(const rope_settings *self, bool is_long, float *frequencies) {
    for (int64_t pair = 0; pair < self->pairs; pair++)
        frequencies[pair] = (float)compute_frequency(self, pair, is_long);
}

int64_t rope_short_length(const rope_settings *self) {
    return self->type == ROPE_LONGROPE ? (int64_t)self->original_max_position_embeddings : 0;
}

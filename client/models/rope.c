/* Reads RoPE's settings and computes its frequencies. `transformers` 5 has all the settings in
 * rope_parameters. Earlier releases have rope_theta at the top, and the rest in rope_scaling. */
#include "models/rope.h"

#include <math.h>
#include <string.h>

static const double DEFAULT_THETA = 10000;
static const double LARGEST = 1e30;

static double read_required(const config *rope, const char *key) {
    if (!config_has(rope, key))
        ctx_set_error(rope->c, HP_ERROR_FILE, "%s: the rotary scaling lacks %s", rope->path, key);
    return config_number(rope, key, 1, 1e-6, LARGEST);
}

/* A length at the top of config.json overrides the one among RoPE's settings. */
static void read_llama3(const config *file, const config *rope, int64_t max_length,
                        rope_settings *out) {
    static const char LENGTH[] = "original_max_position_embeddings";
    out->factor = read_required(rope, "factor");
    out->low_freq_factor = read_required(rope, "low_freq_factor");
    out->high_freq_factor = read_required(rope, "high_freq_factor");
    out->original_max_position_embeddings = config_number(
        config_has(file, LENGTH) ? file : rope, LENGTH, (double)max_length, 1e-6, LARGEST);
}

bool rope_read(const config *file, int64_t max_length, rope_settings *out) {
    config rope = config_section(file, config_is_set(file, "rope_scaling") ? "rope_scaling"
                                                                           : "rope_parameters");
    if (config_has(&rope, "full_attention"))
        return config_refuse(file, "for each type of layer, a setting of", "rope_parameters");
    const config *with_theta = config_has(&rope, "rope_theta") ? &rope : file;
    *out = (rope_settings){
        .theta = config_number(with_theta, "rope_theta", DEFAULT_THETA, 1e-6, LARGEST),
        .linear_factor = 1};
    const char *type = config_text(&rope, "rope_type", config_text(&rope, "type", "default"));
    if (strcmp(type, "linear") == 0)
        out->linear_factor = read_required(&rope, "factor");
    else if (strcmp(type, "llama3") == 0)
        read_llama3(file, &rope, max_length, out);
    else if (strcmp(type, "default") != 0)
        return CTX_FAIL(file->c, HP_ERROR_FILE,
                        "%s: rope_type is \"%s\"; default, linear and llama3 are supported",
                        file->path, type);
    if (config_number(file, "partial_rotary_factor", 1, 0, 1) != 1 ||
        config_number(&rope, "partial_rotary_factor", 1, 0, 1) != 1)
        return CTX_FAIL(file->c, HP_ERROR_FILE, "%s: a partial_rotary_factor is not supported",
                        file->path);
    return ctx_ok(file->c);
}

/* Linear scaling by 1 is the same model as none, and is described so. */
json_t *rope_describe(const rope_settings *self) {
    if (self->factor > 0)
        return json_pack("{sf ss sf sf sf sf}", "rope_theta", self->theta, "rope_type", "llama3",
                         "factor", self->factor, "low_freq_factor", self->low_freq_factor,
                         "high_freq_factor", self->high_freq_factor,
                         "original_max_position_embeddings",
                         self->original_max_position_embeddings);
    if (self->linear_factor != 1)
        return json_pack("{sf ss sf}", "rope_theta", self->theta, "rope_type", "linear", "factor",
                         self->linear_factor);
    return json_pack("{sf ss}", "rope_theta", self->theta, "rope_type", "default");
}

/* Frequencies with many periods within the original length stay, those with few are divided by the
 * factor, and the ones between are blended. */
static float scale_as_llama3(const rope_settings *self, float frequency) {
    double periods = self->original_max_position_embeddings * frequency / (2 * M_PI);
    double kept = fmin(
        fmax((periods - self->low_freq_factor) / (self->high_freq_factor - self->low_freq_factor),
             0),
        1);
    return (float)(frequency * (kept + (1 - kept) / self->factor));
}

void rope_compute_frequencies(const rope_settings *self, int64_t pairs, float *frequencies) {
    for (int64_t i = 0; i < pairs; i++) {
        float plain = (float)(pow(self->theta, -(double)i / (double)pairs) / self->linear_factor);
        frequencies[i] = self->factor > 0 ? scale_as_llama3(self, plain) : plain;
    }
}

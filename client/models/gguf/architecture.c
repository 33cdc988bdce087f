/* Translates a model's settings from the names of `transformers` to those of llama.cpp. */
#include "models/gguf/architecture.h"

#include <inttypes.h>
#include <string.h>

#include "models/architectures.h"
#include "models/families/families.h"

/* Stands for no cap where llama.cpp always has one. It changes a score of 100 by 3e-9 of itself. */
static const double DISTANT_CAP = 1 << 20;

/* ---- Choosing ---- */

static bool keeps_window(const gguf_architecture *self) {
    return self->target->window_period > 0 && gguf_has_mixed_layers(&self->decoder);
}

/* Without its window, a model is the same for as long as the window holds every token. */
static int64_t context_length(const gguf_architecture *self) {
    const decoder_settings *s = &self->decoder.settings;
    bool lacks_window = s->sliding_window > 0 && !keeps_window(self);
    return lacks_window ? s->sliding_window : s->max_position_embeddings;
}

static void warn_of_limits(hp_ctx *c, const gguf_architecture *self) {
    int64_t length = context_length(self);
    if (length < self->decoder.settings.max_position_embeddings)
        ctx_warn(c,
                 "llama.cpp's %s cannot follow this model's sliding_window, so the file's context "
                 "is the window's %" PRId64 " tokens; past them its answers would differ",
                 self->name, length);
    int64_t short_length = rope_short_length(&self->decoder.rope);
    if (short_length > 0 && short_length < length)
        ctx_warn(c,
                 "llama.cpp chooses LongRoPE's factors by the size of its context, so give it -c "
                 "%" PRId64 " or less for texts of up to that many tokens",
                 short_length);
}

static void read_decoder(config_reader *reader, const decoder_family *family,
                         gguf_architecture *self) {
    decoder_config *decoder = &self->decoder;
    if (!decoder_config_read(reader, family, decoder))
        return;
    if (decoder->layers[0].is_sliding && !gguf_has_mixed_layers(decoder))
        decoder->rope = decoder->sliding_rope;
    self->target = gguf_target_choose(&reader->file, decoder);
    if (!self->target)
        return;
    self->name = self->target->name;
    self->vocab_size = self->decoder.settings.vocab_size;
    warn_of_limits(reader->file.c, self);
}

bool gguf_architecture_read(const config *file, gguf_architecture *self) {
    *self = (gguf_architecture){.name = "gpt2"};
    config_reader reader = {.file = *file, .used = json_object()};
    const char *type = config_text(file, "model_type", "null");
    const decoder_family *family = families_find(type);
    if (architectures_is_registered(file->c, type) || (!family && strcmp(type, "gpt2") != 0))
        config_refuse(file, "in GGUF, the program's own model_type", type);
    else if (family)
        read_decoder(&reader, family, self);
    else if (gpt2_read(&reader, &self->gpt2))
        self->vocab_size = self->gpt2.vocab_size;
    json_decref(reader.used);
    return ctx_ok(file->c);
}

/* ---- The keys ---- */

/* The keys under an architecture's name. */
typedef struct gguf_keys {
    gguf_header *header;
    const char *prefix;
} gguf_keys;

static void add_size(const gguf_keys *keys, const char *key, int64_t value) {
    gguf_add_uint32(keys->header, phrase_format("%s.%s", keys->prefix, key).text, value);
}

static void add_number(const gguf_keys *keys, const char *key, double value) {
    gguf_add_float(keys->header, phrase_format("%s.%s", keys->prefix, key).text, value);
}

static void add_scaling_type(const gguf_keys *keys, const char *type) {
    gguf_add_text(keys->header, phrase_format("%s.rope.scaling.type", keys->prefix).text, type);
}

static void describe_gpt2(const gguf_keys *keys, const gpt2_settings *s) {
    add_size(keys, "context_length", s->max_position_embeddings);
    add_size(keys, "embedding_length", s->hidden_size);
    add_size(keys, "feed_forward_length", s->intermediate_size);
    add_size(keys, "block_count", s->layers);
    add_size(keys, "attention.head_count", s->heads);
    add_number(keys, "attention.layer_norm_epsilon", s->layer_norm_epsilon);
}

/* Under yarn llama.cpp has an attention factor of its own, which attn_factor multiplies. */
static void describe_rope(const gguf_keys *keys, const rope_settings *rope) {
    add_size(keys, "rope.dimension_count", 2 * rope->pairs);
    add_number(keys, "rope.freq_base", rope->theta);
    bool is_yarn = rope->type == ROPE_YARN && !gguf_needs_rope_freqs(rope);
    if (is_yarn || rope->type == ROPE_LINEAR) {
        add_scaling_type(keys, is_yarn ? "yarn" : "linear");
        add_number(keys, "rope.scaling.factor", rope->factor);
    }
    if (rope->type == ROPE_LONGROPE)
        add_scaling_type(keys, "longrope");
    if (is_yarn || rope->type == ROPE_LONGROPE)
        add_size(keys, "rope.scaling.original_context_length",
                 (int64_t)rope->original_max_position_embeddings);
    double factor =
        rope->attention_factor / (is_yarn ? rope_yarn_attention_factor(rope->factor) : 1);
    if (factor != 1)
        add_number(keys, "rope.scaling.attn_factor", factor);
}

/* Sliding layers keep their own RoPE even if their window hides nothing. */
static void describe_window(const gguf_keys *keys, const gguf_architecture *self) {
    const decoder_settings *s = &self->decoder.settings;
    int64_t period = gguf_window_period(&self->decoder);
    add_size(keys, "attention.sliding_window",
             s->sliding_window > 0 ? s->sliding_window : s->max_position_embeddings);
    if (period != self->target->window_period)
        add_size(keys, "attention.sliding_window_pattern", period);
    add_number(keys, "rope.freq_base_swa", self->decoder.sliding_rope.theta);
}

static void describe_cap(const gguf_keys *keys, const gguf_target *target, const char *key,
                         double cap) {
    if (cap > 0 || target->always_caps)
        add_number(keys, key, cap > 0 ? cap : DISTANT_CAP);
}

static void describe_decoder(const gguf_keys *keys, const gguf_architecture *self) {
    const decoder_settings *s = &self->decoder.settings;
    add_size(keys, "context_length", context_length(self));
    add_size(keys, "embedding_length", s->hidden_size);
    add_size(keys, "feed_forward_length", s->intermediate_size);
    add_size(keys, "block_count", s->layers);
    add_size(keys, "attention.head_count", s->heads);
    add_size(keys, "attention.head_count_kv", s->kv_heads);
    add_size(keys, "attention.key_length", s->head_dim);
    add_size(keys, "attention.value_length", s->head_dim);
    add_number(keys, "attention.layer_norm_rms_epsilon", s->rms_norm_eps);
    describe_rope(keys, &self->decoder.rope);
    if (keeps_window(self))
        describe_window(keys, self);
    else if (self->target->needs_window)
        add_size(keys, "attention.sliding_window", context_length(self));
    describe_cap(keys, self->target, "attn_logit_softcapping", s->attention_softcap);
    describe_cap(keys, self->target, "final_logit_softcapping", s->logit_softcap);
    if (self->target->has_multipliers) {
        add_number(keys, "embedding_scale", s->embedding_multiplier);
        add_number(keys, "attention.scale", s->attention_multiplier);
        add_number(keys, "residual_scale", s->residual_multiplier);
        add_number(keys, "logit_scale", s->logits_scaling);
    }
}

void gguf_architecture_describe(const gguf_architecture *self, gguf_header *header) {
    gguf_keys keys = {.header = header, .prefix = self->name};
    gguf_add_text(header, "general.architecture", self->name);
    add_size(&keys, "vocab_size", self->vocab_size);
    if (self->target)
        describe_decoder(&keys, self);
    else
        describe_gpt2(&keys, &self->gpt2);
}

/* ---- RoPE's tensors ---- */

static void compute_factors(const rope_settings *rope, bool is_long, const char *name,
                            gguf_rope_factors *out) {
    *out = (gguf_rope_factors){.name = name, .count = rope->pairs};
    rope_settings plain = {.pairs = rope->pairs, .theta = rope->theta, .factor = 1};
    float scaled[ROPE_MOST_PAIRS];
    rope_compute_frequencies(rope, is_long, scaled);
    rope_compute_frequencies(&plain, false, out->values);
    for (int64_t i = 0; i < rope->pairs; i++)
        out->values[i] /= scaled[i];
}

int gguf_architecture_rope_factors(const gguf_architecture *self,
                                   gguf_rope_factors out[GGUF_MOST_ROPE_TENSORS]) {
    const rope_settings *rope = &self->decoder.rope;
    int count = 0;
    if (rope->type == ROPE_LONGROPE) {
        compute_factors(rope, true, "rope_factors_long.weight", &out[count++]);
        compute_factors(rope, false, "rope_factors_short.weight", &out[count++]);
    } else if (gguf_needs_rope_freqs(rope)) {
        compute_factors(rope, false, "rope_freqs.weight", &out[count++]);
    }
    return count;
}

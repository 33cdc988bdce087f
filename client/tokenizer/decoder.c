/* Reads a decoder's steps, and applies them to every token. */
#include "tokenizer/decoder.h"

#include <string.h>

#include "tokenizer/byte_level.h"
#include "tokenizer/pre_tokenizer.h"

/* What the steps do. */
typedef struct decoder_steps {
    const char *space; /* the text that stands for a space, or NULL */
    bool has_byte_fallback;
    bool fuses; /* later steps see one text, and no longer each token */
    size_t stripped;
} decoder_steps;

static void set_space(decoder_steps *self, const config *step, const char *space) {
    if (self->space)
        config_refuse(step, "after another replacement, the decoder",
                      config_text(step, "type", ""));
    self->space = space;
}

static void read_replace(decoder_steps *self, const config *step) {
    bool is_literal;
    set_space(self, step, regex_read_pattern(step, &is_literal));
    if (!is_literal || !*self->space || strcmp(config_text(step, "content", ""), " ") != 0)
        config_refuse(step, "other than of a String by a space, the decoder", "Replace");
}

static void read_strip(decoder_steps *self, const config *step) {
    if (!self->fuses)
        config_refuse(step, "before Fuse, the decoder", "Strip");
    if (strcmp(config_text(step, "content", ""), " ") != 0 || config_is_set(step, "stop"))
        config_refuse(step, "other than of a leading space, the decoder", "Strip");
    if (config_integer(step, "start", 0, 0, 1) == 1 && self->stripped == 0)
        self->stripped = 1;
}

static void read_step(decoder_steps *self, const config *step) {
    const char *type = config_text(step, "type", "Sequence");
    if (strcmp(type, "Sequence") == 0) {
        for (size_t i = 0; i < config_count(step, "decoders") && ctx_ok(step->c); i++) {
            config inner = config_item(step, "decoders", i);
            read_step(self, &inner);
        }
    } else if (strcmp(type, "Replace") == 0) {
        read_replace(self, step);
    } else if (strcmp(type, "Metaspace") == 0) {
        set_space(self, step, config_text(step, "replacement", METASPACE));
        self->stripped = pre_tokenizer_read_scheme(step) == PREPEND_NEVER ? 0 : SIZE_MAX;
    } else if (strcmp(type, "ByteFallback") == 0) {
        self->has_byte_fallback |= !self->fuses;
    } else if (strcmp(type, "Fuse") == 0) {
        self->fuses = true;
    } else if (strcmp(type, "Strip") == 0) {
        read_strip(self, step);
    } else {
        bool needs_bytes = strcmp(type, "ByteLevel") == 0;
        config_refuse(step, needs_bytes ? "without its pre_tokenizer, the decoder" : "the decoder",
                      type);
    }
}

static bool decode(hp_ctx *c, const decoder_steps *steps, spelling text, text_buffer *out) {
    int byte = steps->has_byte_fallback ? vocabulary_parse_byte(text) : -1;
    if (byte >= 0)
        return text_buffer_add(c, out, &(char){(char)byte}, 1);
    if (steps->space && *steps->space)
        return text_buffer_add_replacing(c, out, text.bytes, text.length, steps->space, " ");
    return text_buffer_add(c, out, text.bytes, text.length);
}

/* Makes a spelling of the bytes from `start` on. */
static void keep(token_decoder *self, int32_t id, size_t start) {
    self->spellings[id] =
        (spelling){.bytes = self->bytes.bytes + start, .length = self->bytes.length - start};
}

/* No step makes a text longer, so room is made once, and the bytes never move. */
static bool make_room(hp_ctx *c, token_decoder *self, const bpe *model, const added_tokens *added,
                      int32_t count) {
    size_t bytes = model->vocab.texts.length;
    for (size_t i = 0; i < added->count; i++)
        bytes += added->items[i].text.length;
    self->spellings = memory_array(c, (size_t)count, sizeof *self->spellings);
    return self->spellings && text_buffer_reserve(c, &self->bytes, bytes);
}

/* A byte-level model has only one decoder that makes sense, whatever the file says. Another that
 * has none gets SentencePiece's. */
bool decoder_read(token_decoder *self, const config *section, const bpe *model,
                  const added_tokens *added, int32_t count) {
    hp_ctx *c = section->c;
    decoder_steps steps = {0};
    if (!model->is_byte_level && section->root)
        read_step(&steps, section);
    else if (!model->is_byte_level)
        steps = (decoder_steps){.space = METASPACE, .has_byte_fallback = true};
    self->stripped = steps.stripped;
    if (!ctx_ok(c) || !make_room(c, self, model, added, count))
        return false;
    for (size_t i = 0; i < model->vocab.count; i++) {
        size_t start = self->bytes.length;
        if (model->is_byte_level)
            byte_level_decode(c, vocabulary_text(&model->vocab, i), &self->bytes);
        else
            decode(c, &steps, vocabulary_text(&model->vocab, i), &self->bytes);
        keep(self, model->vocab.entries[i].id, start);
    }
    for (size_t i = 0; i < added->count; i++) {
        size_t start = self->bytes.length;
        if (!self->spellings[added->items[i].id].bytes &&
            decode(c, &steps, added->items[i].text, &self->bytes))
            keep(self, added->items[i].id, start);
    }
    return ctx_ok(c);
}

bool decoder_spell_bytes(hp_ctx *c, token_decoder *self) {
    self->spellings = memory_array(c, BYTE_VALUES, sizeof *self->spellings);
    if (!self->spellings || !text_buffer_reserve(c, &self->bytes, BYTE_VALUES))
        return false;
    for (int byte = 0; byte < BYTE_VALUES; byte++) {
        self->bytes.bytes[self->bytes.length++] = (char)byte;
        keep(self, byte, (size_t)byte);
    }
    return true;
}

void decoder_destroy(hp_ctx *c, token_decoder *self) {
    memory_free(c, self->spellings);
    memory_free(c, self->bytes.bytes);
}

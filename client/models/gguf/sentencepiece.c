/* Describes a BPE with byte fallback to llama.cpp. That writes U+2581 for each space, takes a text
 * as one word, and has no list of merges: it joins the neighbours that make the token with the
 * highest score. */
#include "models/gguf/sentencepiece.h"

#include <string.h>

enum { FIRST_NON_ASCII = 0x80, FIRST_OVERLONG = 0xC0, FIRST_LEAD = 0xC2, LAST_LEAD = 0xF4 };

static bool refuse(hp_ctx *c, const char *folder, const char *reason) {
    return CTX_FAIL(c, HP_ERROR_FILE,
                    "%s: llama.cpp would give other tokens, as its SentencePiece tokenizer %s",
                    folder, reason);
}

static bool replaces(const normalizer_step *step, const char *from, bool is_literal,
                     const char *to) {
    return step->type == NORMALIZER_REPLACE && regex_equals(&step->pattern, from, is_literal) &&
           strcmp(step->content, to) == 0;
}

static bool writes_spaces(const normalizer_step *step) {
    return replaces(step, " ", true, METASPACE);
}

/* The second is how `transformers` has a Metaspace put its space before a leading space too. */
static bool adds_prefix(const normalizer_step *step) {
    return (step->type == NORMALIZER_PREPEND && strcmp(step->content, METASPACE) == 0) ||
           replaces(step, "\\A" METASPACE, false, METASPACE METASPACE);
}

static bool has_space_inside_a_token(const bpe_vocabulary *vocab) {
    for (size_t i = 0; i < vocab->count; i++) {
        spelling text = vocabulary_text(vocab, i);
        if (text.length > 0 &&
            memmem(text.bytes + 1, text.length - 1, METASPACE, strlen(METASPACE)))
            return true;
    }
    return false;
}

/* Gemma splits at spaces, of which its normalizer has left none. */
static bool check_steps(hp_ctx *c, const hp_tokenizer *tokenizer, const char *folder) {
    bool has_written_spaces = false;
    for (int i = 0; i < tokenizer->normalizer.count; i++) {
        const normalizer_step *step = &tokenizer->normalizer.steps[i];
        has_written_spaces |= writes_spaces(step);
        if (step->type != NORMALIZER_NFC && !writes_spaces(step) && !adds_prefix(step))
            return refuse(c, folder, "has no equal of the normalizer of tokenizer.json");
    }
    for (int i = 0; i < tokenizer->pre_tokenizer.count; i++) {
        const pre_tokenizer_step *step = &tokenizer->pre_tokenizer.steps[i];
        bool is_metaspace = step->is_metaspace && regex_equals(&step->pattern, METASPACE, true);
        bool is_idle =
            has_written_spaces && !step->is_inverted && regex_equals(&step->pattern, " ", true);
        bool splits_tokens =
            is_metaspace && step->splits && has_space_inside_a_token(&tokenizer->model.vocab);
        if (splits_tokens || !(is_metaspace || is_idle))
            return refuse(c, folder,
                          phrase_format("does not split by \"%.100s\"", step->pattern.text).text);
        has_written_spaces |= is_metaspace;
    }
    return has_written_spaces || refuse(c, folder, "writes " METASPACE " for each space");
}

/* llama.cpp aborts at a byte without a token. */
static bool check_bytes(hp_ctx *c, const bpe *model, const char *folder) {
    for (int byte = 0; byte <= LAST_LEAD; byte++) {
        bool is_needed = byte < FIRST_NON_ASCII ? model->of_byte[byte] == NO_TOKEN
                                                : byte < FIRST_OVERLONG || byte >= FIRST_LEAD;
        if (is_needed && model->fallback[byte] == NO_TOKEN)
            return refuse(c, folder,
                          phrase_format("needs byte_fallback and a token <0x%02X>", byte).text);
    }
    return true;
}

bool gguf_sentencepiece_check(hp_ctx *c, const hp_tokenizer *tokenizer, const char *folder) {
    return check_steps(c, tokenizer, folder) && check_bytes(c, &tokenizer->model, folder) &&
           (!tokenizer->model.ignores_merges || refuse(c, folder, "has no ignore_merges"));
}

/* A token scores minus the rank of its first merge, and lowest if no merge makes it. */
void gguf_sentencepiece_describe(hp_ctx *c, const hp_tokenizer *tokenizer, int32_t vocab_size,
                                 gguf_header *header) {
    size_t count;
    bpe_merge *merges = merges_list(c, &tokenizer->model.merges, &count);
    float *scores = memory_array(c, (size_t)vocab_size, sizeof *scores);
    if (merges && scores) {
        for (int32_t id = 0; id < vocab_size; id++)
            scores[id] = -(float)MOST_TOKENS;
        for (size_t i = count; i-- > 0;)
            if (merges[i].merged < vocab_size)
                scores[merges[i].merged] = -(float)merges[i].rank;
        gguf_add_float_array(header, "tokenizer.ggml.scores", scores, (size_t)vocab_size);
    }
    if (tokenizer->model.unknown != NO_TOKEN && tokenizer->model.unknown < vocab_size)
        gguf_add_uint32(header, "tokenizer.ggml.unknown_token_id", tokenizer->model.unknown);
    memory_free(c, scores);
    memory_free(c, merges);
}

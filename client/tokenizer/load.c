/* Creates a tokenizer: from the files of a Hugging Face folder, or with bytes as its tokens. */
#include <inttypes.h>
#include <jansson.h>
#include <string.h>
#include <xxhash.h>

#include "io/file.h"
#include "runtime/sized.h"
#include "tokenizer/migration.h"
#include "tokenizer/post_processor.h"
#include "tokenizer/special_tokens.h"

static bool use_bytes_as_tokens(hp_ctx *c, hp_tokenizer *self) {
    self->info =
        (hp_tokenizer_info){.vocabulary = BYTE_VALUES, .end_token = '\n', .takes_bytes = true};
    return decoder_spell_bytes(c, &self->decoder);
}

/* Only added tokens may lie past the model's vocabulary, and none that goes into every text. */
static bool check_fits_model(hp_ctx *c, const hp_tokenizer *self) {
    const bpe_vocabulary *vocab = &self->model.vocab;
    int64_t needed = 0;
    for (size_t i = 0; i < vocab->count; i++) {
        spelling text = vocabulary_text(vocab, i);
        if (vocab->entries[i].id >= self->usable_count &&
            !json_object_getn(self->added.indices, text.bytes, text.length))
            needed = max_i64(needed, vocab->entries[i].id + 1);
    }
    if (needed > 0)
        return CTX_FAIL(c, HP_ERROR_FILE,
                        "the model's vocab_size is %" PRId32
                        ", but the tokens of tokenizer.json need %" PRId64,
                        self->usable_count, needed);
    return tokenizer_check_usable(c, self, &(int32_t){(int32_t)self->info.end_token}, 1) &&
           tokenizer_check_usable(c, self, self->prefix.items, self->prefix.count) &&
           tokenizer_check_usable(c, self, self->suffix.items, self->suffix.count);
}

/* ---- The hash ---- */

static bool is_as_written(const added_token *token, const config *file, size_t index) {
    if (index >= config_count(file, "added_tokens"))
        return false;
    config entry = config_item(file, "added_tokens", index);
    return token->id == config_integer(&entry, "id", 0, 0, MOST_TOKENS - 1) &&
           token->is_special == config_switch(&entry, "special", false) &&
           token->is_normalized == config_switch(&entry, "normalized", false) &&
           token->strips_left == config_switch(&entry, "lstrip", false) &&
           token->strips_right == config_switch(&entry, "rstrip", false);
}

/* Whether a pattern is one that release 0.1.0 may have run otherwise. Tekken's has been counted
 * among those, and stays so. */
static bool is_unusual(const regex *pattern) {
    return pattern->syntax != REGEX_PCRE2 || regex_equals(pattern, TEKKEN_PATTERN, false);
}

static uint64_t mix_if(uint64_t hash, bool counts, const void *bytes, size_t size) {
    return counts ? XXH3_64bits_withSeed(bytes, size, hash) : hash;
}

/* The tokenizer's hash. Checkpoints store it, so beside tokenizer.json and the end token only what
 * is unusual is mixed in. */
static uint64_t hash_tokenizer(const hp_tokenizer *self, const config *file) {
    int32_t end = (int32_t)self->info.end_token;
    uint64_t hash = XXH3_64bits_withSeed(&end, sizeof end, file->hash);
    hash = mix_if(hash, self->splits_special, "split", strlen("split"));
    hash = mix_if(hash, self->usable_count < self->info.vocabulary, &self->usable_count,
                  sizeof self->usable_count);
    int32_t scheme = (int32_t)tokenizer_prepend_scheme(self);
    hash = mix_if(hash, self->has_class_steps, &scheme, sizeof scheme);
    for (int i = 0; i < self->pre_tokenizer.count; i++)
        hash = mix_if(hash, is_unusual(&self->pre_tokenizer.steps[i].pattern), &i, sizeof i);
    for (size_t i = 0; i < self->added.count; i++) {
        const added_token *token = &self->added.items[i];
        const int32_t attributes[] = {token->id, token->is_special, token->is_normalized};
        const int32_t strips[] = {token->strips_left, token->strips_right};
        bool is_changed = !is_as_written(token, file, i);
        hash = mix_if(hash, is_changed, attributes, sizeof attributes);
        hash = mix_if(hash, is_changed, token->text.bytes, token->text.length);
        hash = mix_if(hash, is_changed && (strips[0] || strips[1]), strips, sizeof strips);
    }
    return hash;
}

/* ---- Reading ---- */

/* To `tokenizers`, what is prepended and the first character are both at the start of the text,
 * even once a step has split them. */
static bool check_has_one_start(const hp_tokenizer *self, const config *file) {
    for (int i = 1; i < self->pre_tokenizer.count && normalizer_prepends(&self->normalizer); i++)
        if (self->pre_tokenizer.steps[i].scheme == PREPEND_FIRST)
            return config_refuse(file, "after Prepend and a split, the prepend_scheme", "first");
    return true;
}

/* Reads the steps and tokens that the other files may change. */
static bool read_first_steps(hp_tokenizer *self, const tokenizer_file *file) {
    config normalizing = config_section(&file->settings, "normalizer");
    config splitting = config_section(&file->settings, "pre_tokenizer");
    self->added.vocab = &self->model.vocab;
    return bpe_check_type(file) && normalizer_read(&self->normalizer, &normalizing) &&
           pre_tokenizer_read(&self->pre_tokenizer, &splitting) &&
           check_has_one_start(self, &file->settings) &&
           bpe_read(&self->model, file, self->pre_tokenizer.is_byte_level) &&
           added_tokens_read_file(&self->added, &file->settings);
}

/* Reads the steps that need all tokens. None can be added afterwards. */
static bool read_last_steps(hp_tokenizer *self, const config *file) {
    config decoding = config_section(file, "decoder");
    config post_processing = config_section(file, "post_processor");
    int64_t count = self->model.vocab.id_limit;
    for (size_t i = 0; i < self->added.count; i++)
        count = max_i64(count, self->added.items[i].id + 1);
    self->info.vocabulary = count;
    self->usable_count = (int32_t)count;
    for (added_pass pass = 0; pass < ADDED_PASSES; pass++) {
        self->matchers[pass].skips_special = self->splits_special;
        added_matcher_init(file->c, &self->matchers[pass], &self->added,
                           pass == AFTER_NORMALIZING ? &self->normalizer : NULL);
    }
    return decoder_read(&self->decoder, &decoding, &self->model, &self->added, (int32_t)count) &&
           post_processor_read(self, &post_processing);
}

static bool finish(hp_tokenizer *self, const config *file, const char *folder,
                   int64_t model_vocabulary) {
    if (!special_tokens_read(file->c, self, folder) || !read_last_steps(self, file))
        return false;
    if (self->has_class_steps)
        self->decoder.stripped = tokenizer_prepend_scheme(self) == PREPEND_NEVER ? 0 : 1;
    if (model_vocabulary > 0)
        self->usable_count = (int32_t)min_i64(self->usable_count, model_vocabulary);
    self->info.hash = hash_tokenizer(self, file);
    return check_fits_model(file->c, self);
}

static bool finish_as_in_0_1(hp_tokenizer *self, const config *file, const char *folder) {
    tokenizer_0_1_keep_written_ids(self, file);
    return read_last_steps(self, file) && tokenizer_0_1_finish(self, file, folder);
}

static bool check_has_no_other(hp_ctx *c, const char *folder, bool as_in_0_1) {
    if (!path_is_folder(folder))
        return CTX_FAIL(c, HP_ERROR_FILE, "the tokenizer's folder %s does not exist", folder);
    const char *other = as_in_0_1 ? NULL : hp_tokenizer_find_file(folder);
    return !other ||
           CTX_FAIL(c, HP_ERROR_FILE,
                    "%s has %s but no tokenizer.json; fetch that too, or write it with "
                    "transformers: AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER)",
                    folder, other);
}

static bool read_folder(hp_ctx *c, hp_tokenizer *self, const char *folder,
                        const hp_tokenizer_options *options) {
    file_path path = path_in(folder, "tokenizer.json");
    if (!path_exists(path.text))
        return check_has_no_other(c, folder, options->as_in_0_1) && use_bytes_as_tokens(c, self);
    tokenizer_file file;
    self->pre_tokenizer.is_all_pcre2 = options->as_in_0_1;
    bool is_read =
        tokenizer_file_open(c, &file, path.text) && read_first_steps(self, &file) &&
        (options->as_in_0_1 ? finish_as_in_0_1(self, &file.settings, folder)
                            : finish(self, &file.settings, folder, options->model_vocabulary));
    tokenizer_file_close(&file);
    return is_read && (!options->base_folder || special_tokens_read_stop_tokens(
                                                    c, &self->stop_tokens, options->base_folder));
}

static void finalize(hp_ctx *c, void *object_pointer) {
    hp_tokenizer *self = object_pointer;
    bpe_destroy(c, &self->model);
    normalizer_clear(c, &self->normalizer);
    pre_tokenizer_clear(&self->pre_tokenizer);
    decoder_destroy(c, &self->decoder);
    for (added_pass pass = 0; pass < ADDED_PASSES; pass++)
        added_matcher_destroy(c, &self->matchers[pass]);
    added_tokens_destroy(c, &self->added);
    memory_free(c, self->stop_tokens.items);
    memory_free(c, self->prefix.items);
    memory_free(c, self->suffix.items);
}

hp_status hp_tokenizer_create(hp_ctx *c, const char *folder, const hp_tokenizer_options *given,
                              hp_tokenizer **out) {
    hp_tokenizer_options options;
    if (out)
        *out = NULL;
    if (!ctx_require(c, out, "hp_tokenizer_create: out") ||
        !SIZED_READ(c, &options, given, "hp_tokenizer_options"))
        return hp_check(c);
    hp_tokenizer *self = object_create(c, sizeof *self, finalize);
    if (self)
        self->begin_token = NO_TOKEN;
    if (self && (folder ? read_folder(c, self, folder, &options) : use_bytes_as_tokens(c, self)))
        SIZED_WRITE(c, options.info, &self->info, "hp_tokenizer_info");
    *out = object_own(c, self);
    return c->status;
}

void hp_tokenizer_destroy(hp_ctx *c, hp_tokenizer *tokenizer) {
    object_disown(c, tokenizer);
}

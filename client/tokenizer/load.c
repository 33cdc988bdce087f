/* Creates a tokenizer: from the files of a Hugging Face folder, or with bytes as its tokens. */
#include <inttypes.h>
#include <jansson.h>
#include <string.h>
#include <xxhash.h>

#include "io/file.h"
#include "runtime/sized.h"
#include "tokenizer/migration.h"
#include "tokenizer/nfc.h"
#include "tokenizer/special_tokens.h"
#include "tokenizer/vocabulary.h"

static bool use_bytes_as_tokens(hp_ctx *c, hp_tokenizer *self) {
    self->info =
        (hp_tokenizer_info){.vocabulary = BYTE_VALUES, .end_token = '\n', .takes_bytes = true};
    self->token_bytes = memory_allocate(c, BYTE_VALUES);
    if (!self->token_bytes || !bpe_init(c, &self->model, BYTE_VALUES, 0))
        return false;
    for (int byte = 0; byte < BYTE_VALUES; byte++) {
        self->token_bytes[byte] = (char)byte;
        self->model.spellings[byte] = (spelling){.bytes = self->token_bytes + byte, .length = 1};
    }
    return true;
}

static bool read_normalizer(hp_tokenizer *self, const config *step) {
    size_t count = config_count(step, "normalizers");
    for (size_t i = 0; i < count; i++) {
        config inner = config_item(step, "normalizers", i);
        read_normalizer(self, &inner);
    }
    const char *type = config_text(step, "type", "Sequence");
    if (strcmp(type, "NFC") == 0)
        self->normalizes = true;
    else if (strcmp(type, "Sequence") != 0)
        config_refuse(step, "the normalizer", type);
    return ctx_ok(step->c);
}

static bool is_token(const hp_tokenizer *self, const json_t *id) {
    return json_is_number(id) && json_number_value(id) >= 0 &&
           json_number_value(id) < self->model.token_count;
}

static void read_template(hp_tokenizer *self, const config *step) {
    config all = config_section(step, "special_tokens");
    token_list *side = &self->prefix;
    for (size_t i = 0; i < config_count(step, "single"); i++) {
        config item = config_item(step, "single", i);
        config special = config_section(&item, "SpecialToken");
        if (!special.root) {
            side = &self->suffix;
            continue;
        }
        const char *name = config_text(&special, "id", "");
        const json_t *ids = json_object_get(config_section(&all, name).root, "ids");
        for (size_t k = 0; k == 0 || k < json_array_size(ids); k++) {
            const json_t *id = json_array_get(ids, k);
            if (is_token(self, id))
                token_list_add(step->c, side, &(int32_t){(int32_t)json_number_value(id)}, 1);
            else
                ctx_set_error(step->c, HP_ERROR_FILE, "%s: the post_processor's %s is no token",
                              step->path, name);
        }
    }
}

static bool read_post_processor(hp_tokenizer *self, const config *step) {
    size_t count = config_count(step, "processors");
    for (size_t i = 0; i < count; i++) {
        config inner = config_item(step, "processors", i);
        read_post_processor(self, &inner);
    }
    const char *type = config_text(step, "type", "Sequence");
    if (strcmp(type, "TemplateProcessing") == 0)
        read_template(self, step);
    else if (strcmp(type, "Sequence") != 0 && strcmp(type, "ByteLevel") != 0)
        config_refuse(step, "the post_processor", type);
    return ctx_ok(step->c);
}

/* Refuses a normalized added token that is not in NFC: `tokenizers` would look for its normal form.
 */
static bool check_added_are_normal(const hp_tokenizer *self, const config *file) {
    const added_matcher *late = &self->matchers[AFTER_NORMALIZING];
    for (size_t i = 0; self->normalizes && i < late->count && ctx_ok(file->c); i++) {
        spelling text = late->sorted[i].text;
        char *normal = nfc_normalize(file->c, text.bytes, text.length, &(size_t){0});
        if (normal && strcmp(normal, text.bytes) != 0)
            config_refuse(file, "a normalized token that is not in NFC, such as", text.bytes);
        memory_free(file->c, normal);
    }
    return ctx_ok(file->c);
}

/* Only added tokens may lie past the model's vocabulary, and none that goes into every text. */
static bool check_fits_model(hp_ctx *c, const hp_tokenizer *self) {
    const bpe *model = &self->model;
    for (int32_t token = model->token_count - 1; token >= self->usable_count; token--) {
        spelling text = model->spellings[token];
        if (text.bytes && !json_object_getn(self->added.indices, text.bytes, text.length))
            return CTX_FAIL(c, HP_ERROR_FILE,
                            "the model's vocab_size is %" PRId32
                            ", but the tokens of tokenizer.json need %" PRId32,
                            self->usable_count, token + 1);
    }
    return tokenizer_check_usable(c, self, &(int32_t){(int32_t)self->info.end_token}, 1) &&
           tokenizer_check_usable(c, self, self->prefix.items, self->prefix.count) &&
           tokenizer_check_usable(c, self, self->suffix.items, self->suffix.count);
}

static bool is_as_written(const added_token *token, const config *file, size_t index) {
    if (index >= config_count(file, "added_tokens"))
        return false;
    config entry = config_item(file, "added_tokens", index);
    return token->id == config_integer(&entry, "id", 0, 0, MOST_TOKENS - 1) &&
           token->is_special == config_switch(&entry, "special", false) &&
           token->is_normalized == config_switch(&entry, "normalized", false);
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
    hash = mix_if(hash, self->usable_count < self->model.token_count, &self->usable_count,
                  sizeof self->usable_count);
    for (int i = 0; i < self->pre_tokenizer.count; i++)
        hash = mix_if(hash, self->pre_tokenizer.patterns[i].oniguruma != NULL, &i, sizeof i);
    for (size_t i = 0; i < self->added.count; i++) {
        const added_token *token = &self->added.items[i];
        const int32_t attributes[] = {token->id, token->is_special, token->is_normalized};
        bool is_changed = !is_as_written(token, file, i);
        hash = mix_if(hash, is_changed, attributes, sizeof attributes);
        hash = mix_if(hash, is_changed, token->text.bytes, token->text.length);
    }
    return hash;
}

static bool read_pipeline(hp_tokenizer *self, const config *file) {
    config normalizer = config_section(file, "normalizer");
    config pre_tokenizer_section = config_section(file, "pre_tokenizer");
    config post_processor = config_section(file, "post_processor");
    if (!vocabulary_read(self, file))
        return false;
    self->info.vocabulary = self->model.token_count;
    self->usable_count = self->model.token_count;
    return read_normalizer(self, &normalizer) &&
           pre_tokenizer_read(&self->pre_tokenizer, &pre_tokenizer_section) &&
           read_post_processor(self, &post_processor);
}

static bool read_all(hp_tokenizer *self, const config *file, const char *folder,
                     int64_t model_vocabulary) {
    config model = config_section(file, "model");
    config vocab = config_section(&model, "vocab");
    if (!special_tokens_read(self, &vocab, folder) || !read_pipeline(self, file))
        return false;
    if (model_vocabulary > 0)
        self->usable_count = (int32_t)min_i64(self->usable_count, model_vocabulary);
    self->info.hash = hash_tokenizer(self, file);
    return check_added_are_normal(self, file) && check_fits_model(file->c, self);
}

static bool read_as_in_0_1(hp_tokenizer *self, const config *file, const char *folder) {
    self->pre_tokenizer.is_all_pcre2 = true;
    tokenizer_0_1_keep_written_ids(self, file);
    return read_pipeline(self, file) && tokenizer_0_1_finish(self, file, folder);
}

static bool check_has_no_other(hp_ctx *c, const char *folder, bool as_in_0_1) {
    if (!path_is_folder(folder))
        return CTX_FAIL(c, HP_ERROR_FILE, "the tokenizer's folder %s does not exist", folder);
    const char *other = as_in_0_1 ? NULL : hp_tokenizer_find_file(folder);
    return !other || CTX_FAIL(c, HP_ERROR_FILE,
                              "%s has %s but no tokenizer.json; fetch that too, or write it with "
                              "AutoTokenizer's save_pretrained",
                              folder, other);
}

static bool read_folder(hp_ctx *c, hp_tokenizer *self, const char *folder,
                        const hp_tokenizer_options *options) {
    file_path path = path_in(folder, "tokenizer.json");
    if (!path_exists(path.text))
        return check_has_no_other(c, folder, options->as_in_0_1) && use_bytes_as_tokens(c, self);
    config file;
    bool is_read = config_open(c, &file, path.text, CONFIG_TABLE_LIMIT) &&
                   vocabulary_read_added(self, &file) &&
                   (options->as_in_0_1 ? read_as_in_0_1(self, &file, folder)
                                       : read_all(self, &file, folder, options->model_vocabulary));
    config_close(&file);
    return is_read && (!options->base_folder || special_tokens_read_stop_tokens(
                                                    c, &self->stop_tokens, options->base_folder));
}

static void finalize(hp_ctx *c, void *object_pointer) {
    hp_tokenizer *self = object_pointer;
    bpe_destroy(c, &self->model);
    pre_tokenizer_destroy(c, &self->pre_tokenizer);
    memory_free(c, self->token_bytes);
    for (added_pass pass = 0; pass < ADDED_PASSES; pass++)
        memory_free(c, self->matchers[pass].sorted);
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

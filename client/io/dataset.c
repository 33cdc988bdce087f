/* Cuts a file of tokens into samples, and shuffles them. */
#include <inttypes.h>

#include "hp/data.h"
#include "io/shuffle.h"
#include "io/token_file.h"
#include "runtime/sized.h"
#include "tensor/tensor.h"

/* All the samples of the files, which a data set shares with one that is taken from its end. */
typedef struct sample_store {
    object base;
    token_file tokens;
    hp_dataset_info info;
    int64_t length;
    int64_t count;
    int64_t *offsets; /* of each sample's record, if they have prompts */
} sample_store;

struct hp_dataset {
    object base;
    sample_store *store; /* counted */
    int64_t first;
    int64_t count;
    bool is_shuffled;
    uint64_t seed;
};

static void finalize_store(hp_ctx *c, void *object_pointer) {
    sample_store *self = object_pointer;
    token_file_close(&self->tokens);
    memory_free(c, self->offsets);
}

static void finalize(hp_ctx *c, void *self) {
    object_release(c, ((hp_dataset *)self)->store);
}

static bool read_head(hp_ctx *c, const sample_store *self, int64_t offset, record_head *head) {
    failure why;
    return file_check(c, input_read(&self->tokens.file, offset, head, sizeof *head, &why), &why);
}

/* The first token is nobody's target. */
static int64_t first_target(record_head head) {
    return max_i64(head.prompt_length, 1);
}

static bool index_prompts(hp_ctx *c, sample_store *self, const char *path) {
    self->offsets = memory_array(c, (size_t)self->info.prompts, sizeof *self->offsets);
    int64_t offset = 0;
    record_head head;
    for (int64_t i = 0; i < self->info.prompts && ctx_ok(c) && read_head(c, self, offset, &head);
         i++) {
        if (first_target(head) < min_i64(head.length, self->length + 1)) {
            self->offsets[self->count++] = offset;
            self->info.truncated += head.length > self->length + 1;
        }
        offset += (int64_t)sizeof head + head.length * self->tokens.facts.width;
    }
    self->info.left_out = self->info.prompts - self->count;
    return self->count > 0 ||
           CTX_FAIL(c, HP_ERROR_FILE,
                    "every prompt in %s leaves no room for its completion in %" PRId64 " tokens",
                    path, self->length);
}

static bool cut_into_samples(hp_ctx *c, sample_store *self, const char *path) {
    const token_trailer *facts = &self->tokens.facts;
    self->info = (hp_dataset_info){.hash = self->tokens.tokens_hash,
                                   .tokens = facts->tokens,
                                   .prompts = facts->prompts,
                                   .was_cached = self->tokens.was_cached};
    if (facts->prompts > 0)
        return index_prompts(c, self, path);
    self->count = (facts->tokens - 1) / self->length;
    return self->count > 0 ||
           CTX_FAIL(c, HP_ERROR_FILE,
                    "%s has %" PRId64 " tokens, too few for one sample of %" PRId64
                    " and the token after it",
                    path, facts->tokens, self->length);
}

static void fill_store(hp_ctx *c, sample_store *self, const char *path, hp_tokenizer *given) {
    hp_tokenizer *bytes = NULL;
    if (!given)
        hp_tokenizer_create(c, NULL, NULL, &bytes);
    if (ctx_ok(c) && token_cache_fetch(c, &self->tokens, path, given ? given : bytes))
        cut_into_samples(c, self, path);
    hp_tokenizer_destroy(c, bytes);
}

hp_status hp_dataset_create(hp_ctx *c, const char *path, int64_t length,
                            const hp_dataset_options *given, hp_dataset **out) {
    hp_dataset_options options;
    if (out)
        *out = NULL;
    if (length < 1 || length > INT32_MAX)
        ctx_set_error(c, HP_ERROR_ARGUMENT, "a sample cannot have a length of %" PRId64, length);
    if (!ctx_require(c, out, "the place for the data set") ||
        !ctx_require(c, path, "the data's path") ||
        !SIZED_READ(c, &options, given, "hp_dataset_options"))
        return hp_check(c);
    hp_dataset *self = object_create(c, sizeof *self, finalize);
    sample_store *store = self ? object_create(c, sizeof *store, finalize_store) : NULL;
    if (store) {
        store->length = length;
        fill_store(c, store, path, options.tokenizer);
        *self = (hp_dataset){self->base, store, 0, store->count, !options.in_order, options.seed};
        if (ctx_ok(c))
            SIZED_WRITE(c, options.info, &store->info, "hp_dataset_info");
    }
    *out = object_own(c, self);
    return c->status;
}

hp_status hp_dataset_create_from_end(hp_ctx *c, hp_dataset *data, int64_t count, hp_dataset **out) {
    if (out)
        *out = NULL;
    if (!ctx_require(c, out, "the place for the data set") || !ctx_require(c, data, "the data set"))
        return hp_check(c);
    if (count < 1 || count >= data->count)
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "cannot take %" PRId64 " of the data's %" PRId64
                      " samples; each part needs at least one",
                      count, data->count);
    hp_dataset *self = ctx_ok(c) ? object_create(c, sizeof *self, finalize) : NULL;
    if (self)
        *self = (hp_dataset){self->base, object_retain(data->store),
                             data->first + data->count - count, count};
    *out = object_own(c, self);
    if (*out)
        data->count -= count;
    return c->status;
}

void hp_dataset_destroy(hp_ctx *c, hp_dataset *data) {
    object_disown(c, data);
}

int64_t hp_dataset_size(const hp_dataset *data) {
    return data ? data->count : 0;
}

static int64_t sample_at(const hp_dataset *self, int64_t position) {
    int64_t place = position % self->count;
    uint64_t key = random_bits(self->seed, (uint64_t)(position / self->count));
    return self->first + (self->is_shuffled ? shuffle_at(key, self->count, place) : place);
}

/* `tokens` has room for one more than a row. Padding repeats the last token. Gives the count of
 * targets. */
static int64_t read_sample(hp_ctx *c, const sample_store *self, int64_t sample, int64_t *tokens,
                           int64_t *inputs, int64_t *targets) {
    int64_t offset = sample * self->length * self->tokens.facts.width;
    record_head head = {0, (uint32_t)self->length + 1};
    if (self->offsets && read_head(c, self, self->offsets[sample], &head))
        offset = self->offsets[sample] + (int64_t)sizeof head;
    int64_t end = min_i64(head.length, self->length + 1);
    if (!ctx_ok(c) || !token_file_read(c, &self->tokens, offset, end, tokens))
        return 0;
    for (int64_t i = 0; i < self->length; i++) {
        inputs[i] = tokens[min_i64(i, end - 1)];
        targets[i] = i + 1 >= first_target(head) && i + 1 < end ? tokens[i + 1] : HP_IGNORED_TARGET;
    }
    return end - first_target(head);
}

hp_status hp_dataset_read(hp_ctx *c, hp_dataset *data, int64_t first, int64_t count,
                          hp_tensor *inputs, hp_tensor *targets, int64_t *target_count) {
    if (!inputs || !targets)
        return hp_fail(c, HP_ERROR_ARGUMENT, "the place for a batch is NULL");
    *inputs = POISON;
    *targets = POISON;
    if (first < 0 || count < 0 || first > INT64_MAX - count)
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "cannot read %" PRId64 " samples from position %" PRId64, count, first);
    if (!ctx_require(c, data, "the data set"))
        return hp_check(c);
    int64_t length = data->store->length;
    tensor *given = tensor_create(c, HP_INT64, &(shape){2, {count, length}});
    tensor *following = tensor_create(c, HP_INT64, &(shape){2, {count, length}});
    int64_t *tokens = memory_array(c, (size_t)length + 1, sizeof *tokens);
    int64_t found = 0;
    for (int64_t row = 0; given && following && row < count && ctx_ok(c); row++)
        found += read_sample(c, data->store, sample_at(data, first + row), tokens,
                             (int64_t *)tensor_data(given) + row * length,
                             (int64_t *)tensor_data(following) + row * length);
    memory_free(c, tokens);
    *inputs = scope_adopt(c, given);
    *targets = scope_adopt(c, following);
    if (target_count)
        *target_count = found;
    return c->status;
}

/* Samples of byte tokens from one file. */
#include <inttypes.h>
#include <xxhash.h>

#include "hp/data.h"
#include "io/file.h"
#include "io/shuffle.h"
#include "runtime/sized.h"
#include "tensor/tensor.h"

static const int64_t HASHED_AT_ONCE = 256 * KIB;

struct hp_dataset {
    object base;
    text_file file;
    hp_dataset_options options;
    int64_t length;
    int64_t sample_count;
    uint64_t hash;
};

static void finalize(hp_ctx *c, void *self) {
    text_file_close(c, &((hp_dataset *)self)->file);
}

static void hash_tokens(hp_ctx *c, hp_dataset *self) {
    char *buffer = memory_allocate(c, (size_t)HASHED_AT_ONCE);
    for (int64_t at = 0; ctx_ok(c) && at < self->file.size; at += HASHED_AT_ONCE) {
        size_t count = (size_t)min_i64(HASHED_AT_ONCE, self->file.size - at);
        if (text_file_read(c, &self->file, at, buffer, count))
            self->hash = XXH3_64bits_withSeed(buffer, count, self->hash);
    }
    memory_free(c, buffer);
}

static bool cut_into_samples(hp_ctx *c, hp_dataset *self, int64_t length) {
    if (length < 1)
        return REJECT(c, "a sample needs a length of 1 or more, not %" PRId64, length);
    if (self->file.size <= length)
        return CTX_FAIL(c, HP_ERROR_FILE,
                        "%s has %" PRId64 " tokens, too few for one sample of %" PRId64
                        " and the token after it",
                        self->file.path, self->file.size, length);
    self->length = length;
    self->sample_count = (self->file.size - 1) / length;
    return true;
}

hp_status hp_dataset_create(hp_ctx *c, const char *path, int64_t length,
                            const hp_dataset_options *options, hp_dataset **out) {
    if (out)
        *out = NULL;
    if (!ctx_require(c, out, "the place for the data set") ||
        !ctx_require(c, path, "the data's path"))
        return hp_check(c);
    hp_dataset *self = object_create(c, sizeof *self, finalize);
    if (self && SIZED_READ(c, &self->options, options, "hp_dataset_options") &&
        text_file_open(c, &self->file, path) && cut_into_samples(c, self, length))
        hash_tokens(c, self);
    *out = object_own(c, self);
    return c->status;
}

void hp_dataset_destroy(hp_ctx *c, hp_dataset *data) {
    object_disown(c, data);
}

int64_t hp_dataset_size(const hp_dataset *data) {
    return data ? data->sample_count : 0;
}

uint64_t hp_dataset_hash(const hp_dataset *data) {
    return data ? data->hash : 0;
}

static int64_t sample_at(const hp_dataset *self, int64_t position) {
    int64_t place = position % self->sample_count;
    uint64_t epoch = (uint64_t)(position / self->sample_count);
    return self->options.in_order
               ? place
               : shuffle_at(random_bits(self->options.seed, epoch), self->sample_count, place);
}

static void read_samples(hp_ctx *c, const hp_dataset *self, int64_t first, int64_t count,
                         int64_t *inputs, int64_t *targets) {
    uint8_t *tokens = memory_allocate(c, (size_t)self->length + 1);
    for (int64_t row = 0; tokens && row < count; row++) {
        if (!text_file_read(c, &self->file, sample_at(self, first + row) * self->length, tokens,
                            (size_t)self->length + 1))
            break;
        for (int64_t i = 0; i < self->length; i++) {
            *inputs++ = tokens[i];
            *targets++ = tokens[i + 1];
        }
    }
    memory_free(c, tokens);
}

hp_status hp_dataset_read(hp_ctx *c, hp_dataset *data, int64_t first, int64_t count,
                          hp_tensor *inputs, hp_tensor *targets) {
    if (!inputs || !targets)
        return hp_fail(c, HP_ERROR_ARGUMENT, "the place for a batch is NULL");
    *inputs = POISON;
    *targets = POISON;
    if (first < 0 || count < 0 || first > INT64_MAX - count)
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "cannot read %" PRId64 " samples from position %" PRId64, count, first);
    if (!ctx_require(c, data, "the data set"))
        return hp_check(c);
    shape batch = {2, {count, data->length}};
    tensor *tokens = tensor_create(c, HP_INT64, &batch);
    tensor *following = tensor_create(c, HP_INT64, &batch);
    if (tokens && following)
        read_samples(c, data, first, count, tensor_data(tokens), tensor_data(following));
    *inputs = scope_adopt(c, tokens);
    *targets = scope_adopt(c, following);
    return c->status;
}

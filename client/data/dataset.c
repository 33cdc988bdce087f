/* The data set: splits and shuffles samples, and reads them in batches. */
#include <inttypes.h>

#include "data/sample_store.h"
#include "data/shuffle.h"
#include "hp/data.h"
#include "runtime/sized.h"
#include "tensor/tensor.h"

/* The counter that keys the draw of held-out samples. An epoch's shuffle has its number as its own.
 */
static const uint64_t DRAW_COUNTER = UINT64_MAX;

/* A data set is a range of indices. An index is a sample's number, unless some samples have been
 * drawn for validation: then the indices stand for the first `drawn_from` samples in an order that
 * the seed chooses. */
struct hp_dataset {
    object base;
    sample_store *store; /* holds a reference */
    int64_t first;
    int64_t count;
    int64_t drawn_from; /* or 0 */
    bool is_shuffled;
    uint64_t seed;
};

static void finalize(hp_ctx *c, void *self) {
    object_release(c, ((hp_dataset *)self)->store);
}

hp_status hp_dataset_create(hp_ctx *c, const char *path, int64_t length,
                            const hp_dataset_options *given, hp_dataset **out) {
    hp_dataset_options options;
    if (out)
        *out = NULL;
    if (length < 0 || length > INT32_MAX)
        ctx_set_error(c, HP_ERROR_ARGUMENT, "a sample cannot have a length of %" PRId64, length);
    if (!ctx_require(c, out, "hp_dataset_create: out") ||
        !SIZED_READ(c, &options, given, "hp_dataset_options"))
        return hp_check(c);
    hp_dataset *self = object_create(c, sizeof *self, finalize);
    sample_store *store = self ? sample_store_create(c, path, length, &options) : NULL;
    if (store) {
        *self = (hp_dataset){.base = self->base,
                             .store = store,
                             .count = store->count,
                             .is_shuffled = !options.in_order,
                             .seed = options.seed};
        SIZED_WRITE(c, options.info, &store->info, "hp_dataset_info");
    }
    *out = object_own(c, self);
    return c->status;
}

static hp_status take_samples(hp_ctx *c, hp_dataset *data, int64_t count, bool draws,
                              hp_dataset **out) {
    if (out)
        *out = NULL;
    if (!ctx_require(c, out, "hp_dataset_create_from_end or _held_out: out") ||
        !ctx_require(c, data, "the data set"))
        return hp_check(c);
    if (count < 1 || count >= data->count)
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "cannot take %" PRId64 " of the data's %" PRId64
                      " samples; each part needs at least one",
                      count, data->count);
    bool is_first_draw = draws && data->is_shuffled && data->drawn_from == 0;
    int64_t drawn_from = is_first_draw ? data->count : data->drawn_from;
    hp_dataset *self = ctx_ok(c) ? object_create(c, sizeof *self, finalize) : NULL;
    if (self)
        *self = (hp_dataset){.base = self->base,
                             .store = object_retain(data->store),
                             .first = data->first + data->count - count,
                             .count = count,
                             .drawn_from = drawn_from,
                             .seed = data->seed};
    *out = object_own(c, self);
    if (*out) {
        data->count -= count;
        data->drawn_from = drawn_from;
    }
    return c->status;
}

hp_status hp_dataset_create_from_end(hp_ctx *c, hp_dataset *data, int64_t count, hp_dataset **out) {
    return take_samples(c, data, count, false, out);
}

hp_status hp_dataset_create_held_out(hp_ctx *c, hp_dataset *data, int64_t count, hp_dataset **out) {
    return take_samples(c, data, count, true, out);
}

void hp_dataset_destroy(hp_ctx *c, hp_dataset *data) {
    object_disown(c, data);
}

int64_t hp_dataset_size(const hp_dataset *data) {
    return data ? data->count : 0;
}

static sample_span sample_at(const hp_dataset *self, int64_t position) {
    int64_t index = position % self->count;
    uint64_t epoch = (uint64_t)(position / self->count);
    if (self->is_shuffled)
        index = shuffle_at(random_bits(self->seed, epoch), self->count, index);
    index += self->first;
    if (self->drawn_from > 0)
        index = shuffle_at(random_bits(self->seed, DRAW_COUNTER), self->drawn_from, index);
    return sample_store_at(self->store, index);
}

static int64_t length_of_batch(const hp_dataset *self, int64_t first, int64_t count) {
    if (!self->store->is_ragged)
        return self->store->length;
    int64_t longest = 1;
    for (int64_t row = 0; row < count && longest < self->store->info.longest; row++)
        longest = max_i64(longest, sample_at(self, first + row).inputs);
    return longest;
}

/* One row of a batch. */
typedef struct batch_row {
    int64_t length;
    int64_t *tokens; /* room for one more than that */
    int64_t *inputs;
    int64_t *targets;
} batch_row;

/* Reads a sample into a row, and gives the count of its targets. Padding repeats the last token. */
static int64_t read_sample(hp_ctx *c, const token_file *file, sample_span span, batch_row to) {
    int64_t end = (int64_t)span.inputs + 1;
    if (!token_file_read(c, file, span.offset, end, to.tokens))
        return 0;
    for (int64_t i = 0; i < to.length; i++) {
        bool counts = i + 1 >= span.first_target && i + 1 < end;
        to.inputs[i] = to.tokens[min_i64(i, end - 1)];
        to.targets[i] = counts ? to.tokens[i + 1] : HP_IGNORED_TARGET;
    }
    return end - span.first_target;
}

hp_status hp_dataset_read(hp_ctx *c, hp_dataset *data, int64_t first, int64_t count,
                          hp_tensor *inputs, hp_tensor *targets, int64_t *target_count) {
    if (!inputs || !targets)
        return hp_fail(c, HP_ERROR_ARGUMENT, "hp_dataset_read: inputs or targets is NULL");
    *inputs = POISON;
    *targets = POISON;
    if (first < 0 || count < 0 || first > INT64_MAX - count)
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "cannot read %" PRId64 " samples from position %" PRId64, count, first);
    if (!ctx_require(c, data, "the data set"))
        return hp_check(c);
    int64_t length = length_of_batch(data, first, count);
    tensor *given = tensor_create(c, HP_INT64, &(shape){.rank = 2, .sizes = {count, length}});
    tensor *following = tensor_create(c, HP_INT64, &(shape){.rank = 2, .sizes = {count, length}});
    int64_t *tokens = memory_array(c, (size_t)length + 1, sizeof *tokens);
    int64_t found = 0;
    for (int64_t i = 0; given && following && i < count && ctx_ok(c); i++)
        found += read_sample(
            c, &data->store->tokens, sample_at(data, first + i),
            (batch_row){.length = length,
                        .tokens = tokens,
                        .inputs = (int64_t *)tensor_host_data(c, given) + i * length,
                        .targets = (int64_t *)tensor_host_data(c, following) + i * length});
    memory_free(c, tokens);
    *inputs = scope_adopt(c, given);
    *targets = scope_adopt(c, following);
    if (target_count)
        *target_count = found;
    return c->status;
}

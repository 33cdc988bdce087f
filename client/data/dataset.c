/* The data set: splits and shuffles samples, and reads them in batches. */
#include <inttypes.h>

#include "data/balance.h"
#include "data/sample_store.h"
#include "data/shuffle.h"
#include "hp/data.h"
#include "runtime/sized.h"
#include "tensor/transfer.h"

/* The counter that keys the draw of held-out samples. An epoch's shuffle has its number as its own.
 */
static const uint64_t DRAW_COUNTER = UINT64_MAX;

/* Samples that have been divided into parts. A step's micro-batches are read one at a time, so a
 * data set keeps its last division. */
typedef struct division {
    int64_t first;
    int64_t count;
    int64_t parts;
    balanced_sample *samples; /* NULL if there is no division */
} division;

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
    division last;
};

static void forget_division(hp_ctx *c, hp_dataset *self) {
    memory_free(c, self->last.samples);
    self->last = (division){0};
}

static void finalize(hp_ctx *c, void *self) {
    forget_division(c, self);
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
        forget_division(c, data);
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

/* The number of the sample at a position in the series of epochs. */
static int64_t sample_at(const hp_dataset *self, int64_t position) {
    int64_t index = position % self->count;
    uint64_t epoch = (uint64_t)(position / self->count);
    if (self->is_shuffled)
        index = shuffle_at(random_bits(self->seed, epoch), self->count, index);
    index += self->first;
    if (self->drawn_from > 0)
        index = shuffle_at(random_bits(self->seed, DRAW_COUNTER), self->drawn_from, index);
    return index;
}

static int64_t length_at(hp_ctx *c, const hp_dataset *self, int64_t position) {
    return sample_store_length(c, self->store, sample_at(self, position));
}

static bool check_range(hp_ctx *c, const hp_dataset *data, int64_t first, int64_t count) {
    if (first < 0 || count < 0 || first > INT64_MAX - count)
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "cannot read %" PRId64 " samples from position %" PRId64, count, first);
    return ctx_require(c, data, "the data set");
}

int64_t hp_dataset_count_inputs(hp_ctx *c, hp_dataset *data, int64_t first, int64_t count) {
    int64_t inputs = 0;
    if (!check_range(c, data, first, count))
        return 0;
    for (int64_t i = 0; i < count && ctx_ok(c); i++)
        inputs += length_at(c, data, first + i);
    return ctx_ok(c) ? inputs : 0;
}

/* A new int64 tensor of that shape, in the innermost scope. Returns its elements; NULL after an
 * error. */
static int64_t *create_ids(hp_ctx *c, shape of, hp_tensor *out) {
    tensor *made = ctx_ok(c) ? tensor_create(c, HP_INT64, &of) : NULL;
    *out = scope_adopt(c, made);
    return made && ctx_ok(c) ? tensor_host_data(c, made) : NULL;
}

/* Moves finished ids to where new tensors go. On a GPU they keep their values on the host too. */
static void deliver_ids(hp_ctx *c, hp_tensor *ids) {
    const device *where = tensor_default_device(c);
    tensor *filled = where->gpu ? tensor_of(c, *ids) : NULL;
    if (!filled)
        return;
    hp_tensor moved = scope_adopt(c, tensor_to(c, filled, where));
    hp_drop(c, *ids);
    *ids = moved;
}

/* ---- A row for each sample ---- */

static int64_t length_of_rows(hp_ctx *c, const hp_dataset *self, int64_t first, int64_t count) {
    if (!self->store->is_ragged)
        return self->store->length;
    int64_t longest = 1;
    for (int64_t row = 0; row < count && longest < self->store->info.longest && ctx_ok(c); row++)
        longest = max_i64(longest, length_at(c, self, first + row));
    return longest;
}

/* Reads a sample into a row, and gives the count of its targets. */
static int64_t read_padded(hp_ctx *c, const hp_dataset *self, int64_t position, int64_t length,
                           int64_t *inputs, int64_t *targets) {
    int64_t end = length_at(c, self, position);
    int64_t found =
        end > 0 ? sample_store_read(c, self->store, sample_at(self, position), inputs, targets) : 0;
    if (!ctx_ok(c))
        return 0;
    /* Padding repeats the sample's last token, or the last input if that token does not train. */
    int64_t padding = targets[end - 1] != HP_IGNORED_TARGET ? targets[end - 1] : inputs[end - 1];
    for (int64_t i = end; i < length; i++) {
        inputs[i] = padding;
        targets[i] = HP_IGNORED_TARGET;
    }
    return found;
}

hp_status hp_dataset_read(hp_ctx *c, hp_dataset *data, int64_t first, int64_t count,
                          hp_tensor *inputs, hp_tensor *targets, int64_t *target_count) {
    if (!inputs || !targets)
        return hp_fail(c, HP_ERROR_ARGUMENT, "hp_dataset_read: inputs or targets is NULL");
    *inputs = POISON;
    *targets = POISON;
    if (!check_range(c, data, first, count))
        return hp_check(c);
    int64_t length = length_of_rows(c, data, first, count);
    shape rows = {.rank = 2, .sizes = {count, length}};
    int64_t *given = create_ids(c, rows, inputs);
    int64_t *following = create_ids(c, rows, targets);
    int64_t found = 0;
    for (int64_t i = 0; given && following && i < count && ctx_ok(c); i++)
        found +=
            read_padded(c, data, first + i, length, given + i * length, following + i * length);
    deliver_ids(c, inputs);
    deliver_ids(c, targets);
    if (target_count)
        *target_count = found;
    return c->status;
}

/* ---- Samples end to end ---- */

static bool divide(hp_ctx *c, hp_dataset *self, int64_t first, int64_t count, int64_t parts) {
    const division *last = &self->last;
    if (last->samples && last->first == first && last->count == count && last->parts == parts)
        return true;
    forget_division(c, self);
    balanced_sample *samples = memory_array(c, (size_t)count, sizeof *samples);
    for (int64_t i = 0; samples && i < count && ctx_ok(c); i++)
        samples[i] =
            (balanced_sample){.position = first + i, .length = length_at(c, self, first + i)};
    if (!samples || !ctx_ok(c) || !balance_samples(c, samples, count, parts)) {
        memory_free(c, samples);
        return false;
    }
    self->last = (division){.first = first, .count = count, .parts = parts, .samples = samples};
    return true;
}

/* Ignores each target that is the first token of the next document. Returns how many still train.
 */
static int64_t separate_documents(int64_t *targets, const int64_t *positions, int64_t length) {
    int64_t count = 0;
    for (int64_t i = 0; i < length; i++) {
        if (i + 1 < length && positions[i + 1] == 0)
            targets[i] = HP_IGNORED_TARGET;
        count += targets[i] != HP_IGNORED_TARGET;
    }
    return count;
}

static hp_batch pack(hp_ctx *c, const hp_dataset *self, const balanced_sample *samples,
                     int64_t count) {
    hp_batch made = {.size = sizeof made,
                     .omits_last_tokens = sample_store_has_records(self->store)};
    int64_t length = 0;
    for (int64_t i = 0; i < count; i++)
        length += samples[i].length;
    shape row = {.rank = 2, .sizes = {1, length}};
    int64_t *inputs = create_ids(c, row, &made.inputs);
    int64_t *targets = create_ids(c, row, &made.targets);
    int64_t *positions = create_ids(c, (shape){.rank = 1, .sizes = {length}}, &made.positions);
    for (int64_t i = 0, at = 0; inputs && targets && positions && i < count;
         at += samples[i++].length) {
        int64_t sample = sample_at(self, samples[i].position);
        sample_store_read(c, self->store, sample, inputs + at, targets + at);
        sample_store_read_positions(c, self->store, sample, positions + at);
        if (!ctx_ok(c))
            break;
        made.target_count += separate_documents(targets + at, positions + at, samples[i].length);
    }
    deliver_ids(c, &made.inputs);
    deliver_ids(c, &made.targets);
    deliver_ids(c, &made.positions);
    return made;
}

hp_status hp_dataset_read_packed(hp_ctx *c, hp_dataset *data, int64_t first, int64_t count,
                                 int64_t part, int64_t parts, hp_batch *out) {
    if (!ctx_require(c, out, "hp_dataset_read_packed: out") || !check_range(c, data, first, count))
        return hp_check(c);
    if (part < 0 || part >= parts || parts > count) {
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "cannot read part %" PRId64 " of %" PRId64 " from %" PRId64
                      " samples; parts count from 0, and each needs a sample",
                      part, parts, count);
        return hp_check(c);
    }
    if (!divide(c, data, first, count, parts))
        return hp_check(c);
    const balanced_sample *samples = data->last.samples;
    int64_t begin = balance_find_part(samples, count, part);
    hp_batch made =
        pack(c, data, samples + begin, balance_find_part(samples, count, part + 1) - begin);
    SIZED_WRITE(c, out, &made, "hp_batch");
    return hp_check(c);
}

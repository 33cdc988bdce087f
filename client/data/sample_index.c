/* Cuts records into samples, and takes the measure of their lengths on the way. */
#include "data/sample_index.h"

#include <string.h>
#include <unistd.h>

#include "data/cache_scratch.h"

/* The index of more records than this is on the disk. */
enum { MOST_RECORDS_IN_MEMORY = 1 << 12 };

/* A histogram has a bin for each length below EXACT_BINS, and then one for each BIN_WIDTH. */
enum { EXACT_BINS = 1 << 14, BINS = 2 * EXACT_BINS, BIN_WIDTH = 1 << 10, PERCENT = 100 };

typedef struct index_writer {
    const token_file *tokens;
    int64_t length;
    hp_dataset_info *info;
    FILE *stream;
    int64_t samples;
    int64_t records;
    int64_t *histogram; /* of the records' lengths */
} index_writer;

static void count_length(index_writer *self, int64_t length) {
    hp_dataset_info *info = self->info;
    int64_t bin = length < EXACT_BINS ? length : EXACT_BINS + (length - EXACT_BINS) / BIN_WIDTH;
    self->histogram[min_i64(bin, BINS - 1)]++;
    info->shortest_record = self->records++ == 0 ? length : min_i64(info->shortest_record, length);
    info->longest_record = max_i64(info->longest_record, length);
}

/* The least length that so many percent of the records do not exceed. */
static int64_t find_percentile(const index_writer *self, int64_t percent) {
    int64_t bin = 0;
    for (int64_t seen = self->histogram[0]; seen * PERCENT < self->records * percent;)
        seen += self->histogram[++bin];
    int64_t length = bin < EXACT_BINS ? bin : EXACT_BINS + (bin - EXACT_BINS + 1) * BIN_WIDTH - 1;
    return min_i64(length, self->info->longest_record);
}

/* A text that is too long goes on in further samples. An answer cannot, without its prompt. */
static void add_record(index_writer *self, stored_record record) {
    hp_dataset_info *info = self->info;
    int64_t inputs = record.length - 1;
    int64_t first_target = max_i64(record.first_trained, 1);
    count_length(self, record.length);
    if (first_target > min_i64(inputs, self->length)) {
        info->left_out++;
        info->without_targets += first_target > inputs;
        return;
    }
    bool is_text = info->texts > 0;
    *(is_text ? &info->divided : &info->truncated) += inputs > self->length;
    for (int64_t at = 0; at < (is_text ? inputs : 1); at += self->length) {
        stored_record sample = {.offset = record.offset + at * self->tokens->trailer.width,
                                .length = min_i64(inputs - at, self->length) + 1,
                                .first_trained = first_target,
                                .span_count = record.span_count};
        fwrite(&sample, sizeof sample, 1, self->stream);
        self->samples++;
        info->longest = max_i64(info->longest, sample.length - 1);
    }
}

static void add_records(hp_ctx *c, index_writer *self, const char *place) {
    stored_record record;
    for (int64_t position = 0; position < self->tokens->trailer.body_bytes;) {
        if (!token_file_next_record(c, self->tokens, &position, &record))
            return;
        add_record(self, record);
    }
    self->info->median_record = find_percentile(self, 50);
    self->info->record_at_95_percent = find_percentile(self, 95);
    cache_check_written(c, place, fflush(self->stream) == 0 && !ferror(self->stream));
}

int64_t sample_index_write(hp_ctx *c, input_file *index, const token_file *tokens, int64_t length,
                           hp_dataset_info *info) {
    const token_trailer *trailer = &tokens->trailer;
    int64_t records = trailer->prompts + trailer->texts + trailer->conversations;
    int scratch = cache_open_scratch(c, records > MOST_RECORDS_IN_MEMORY);
    if (scratch < 0)
        return 0;
    *index = (input_file){.path = strdup("the index of samples"), .descriptor = scratch};
    if (!index->path) {
        close(scratch);
        return CTX_FAIL(c, HP_ERROR_MEMORY, "out of memory for a name");
    }
    index_writer self = {.tokens = tokens,
                         .length = length,
                         .info = info,
                         .stream = fdopen(dup(scratch), "w"),
                         .histogram = memory_array(c, BINS, sizeof *self.histogram)};
    if (self.histogram && cache_check_written(c, index->path, self.stream != NULL))
        add_records(c, &self, index->path);
    memory_free(c, self.histogram);
    if (self.stream)
        fclose(self.stream);
    return self.samples;
}

bool sample_index_read(hp_ctx *c, const input_file *index, int64_t sample, stored_record *out) {
    failure why;
    int64_t offset = sample * (int64_t)sizeof *out;
    return file_check(c, input_read(index, offset, out, sizeof *out, &why), &why);
}

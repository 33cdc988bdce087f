/* Shows the lengths of the records and of the run, and one sample as the model will see it. */
#include "hptrain/setup/data_preview.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/program/log.h"
#include "common/program/must.h"
#include "hptrain/setup/batches.h"

#define OPENING_MARK "⟦"
#define CLOSING_MARK "⟧"

/* Of a longer stretch that trains or does not, this many tokens are shown at each end. */
enum { SHOWN_AT_EACH_END = 200 };

typedef struct previewed_sample {
    const hp_tokenizer *tokenizer;
    int64_t *tokens;
    int64_t *targets; /* target i is token i + 1, if that trains */
    int64_t count;    /* of tokens */
} previewed_sample;

static void print_lengths(const hp_dataset_info *found) {
    int64_t records = found->prompts + found->texts + found->conversations;
    if (records > 0)
        log_line(LOG_LEVEL_INFO,
                 "%" PRId64 " records have %" PRId64 " to %" PRId64
                 " tokens: the mean is %.1f, the "
                 "median %" PRId64 ", and 95%% have at most %" PRId64,
                 records, found->shortest_record, found->longest_record,
                 (double)found->tokens / (double)records, found->median_record,
                 found->record_at_95_percent);
    else
        log_line(LOG_LEVEL_INFO,
                 "%" PRId64 " records or files are packed, with a mean of %.1f tokens",
                 found->documents, (double)found->tokens / (double)found->documents);
}

static void print_length_of_run(const hptrain_run *self) {
    const hptrain_settings *s = &self->settings;
    log_line(LOG_LEVEL_INFO,
             "the run has --steps %" PRId64 " (%s), --global-batch %" PRId64
             ", --micro-batch %" PRId64 " and --lr %g",
             s->steps, batches_describe_epochs(self, s->steps).text, s->global_batch,
             s->micro_batch, s->learning_rate);
}

static bool trains(const previewed_sample *self, int64_t token) {
    return token > 0 && self->targets[token - 1] != HP_IGNORED_TARGET;
}

static void spell(FILE *out, const previewed_sample *self, int64_t start, int64_t end) {
    for (int64_t i = start; i < end; i++) {
        int64_t length;
        const char *bytes = hp_tokenizer_spell(self->tokenizer, self->tokens[i], &length);
        fwrite(bytes, 1, (size_t)length, out);
    }
}

static void spell_stretch(FILE *out, const previewed_sample *self, int64_t start, int64_t end) {
    int64_t skipped = end - start - SHOWN_AT_EACH_END - SHOWN_AT_EACH_END;
    fputs(trains(self, start) ? OPENING_MARK : "", out);
    if (skipped > SHOWN_AT_EACH_END) {
        spell(out, self, start, start + SHOWN_AT_EACH_END);
        fprintf(out, " [... %" PRId64 " tokens ...] ", skipped);
        spell(out, self, end - SHOWN_AT_EACH_END, end);
    } else {
        spell(out, self, start, end);
    }
    fputs(trains(self, start) ? CLOSING_MARK : "", out);
}

static void print_sample(const previewed_sample *self, int64_t trained) {
    char *text;
    size_t length;
    FILE *out = must(open_memstream(&text, &length));
    for (int64_t start = 0, end; start < self->count; start = end) {
        for (end = start + 1; end < self->count && trains(self, end) == trains(self, start);)
            end++;
        spell_stretch(out, self, start, end);
    }
    fclose(out);
    text_make_printable(must(text), length, "\n\t");
    log_line(LOG_LEVEL_INFO,
             "this is the first sample; its %" PRId64 " tokens between " OPENING_MARK
             " and " CLOSING_MARK " train",
             trained);
    fprintf(stderr, "\n%s\n\n", text);
    free(text);
}

hp_status data_preview_print(hp_ctx *c, const hptrain_run *self) {
    hp_tensor inputs;
    hp_tensor targets;
    int64_t trained;
    print_lengths(&self->corpus);
    print_length_of_run(self);
    if (hp_dataset_read(c, self->data, 0, 1, &inputs, &targets, &trained) != HP_OK)
        return hp_check(c);
    int64_t count = hp_tensor_count(c, inputs);
    previewed_sample sample = {.tokenizer = self->tokenizer,
                               .tokens = must(calloc((size_t)count + 1, sizeof(int64_t))),
                               .targets = must(calloc((size_t)count, sizeof(int64_t))),
                               .count = count};
    hp_tensor_read(c, inputs, sample.tokens, HP_INT64, count);
    hp_tensor_read(c, targets, sample.targets, HP_INT64, count);
    if (trains(&sample, count))
        sample.tokens[sample.count++] = sample.targets[count - 1];
    if (hp_check(c) == HP_OK)
        print_sample(&sample, trained);
    free(sample.tokens);
    free(sample.targets);
    return hp_check(c);
}

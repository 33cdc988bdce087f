/* Finds the flags with which a run would fit, by estimating it with each of them. */
#include "hptrain/setup/remedies.h"

#include <inttypes.h>

#include "common/layout/layout.h"
#include "hptrain/setup/data.h"
#include "hptrain/setup/trial.h"

enum { SHORTEST_LENGTH = 128, USUAL_LORA_RANK = 16 };

#define USUAL_SWAP_FOLDER "/var/tmp"

/* A run with some remedies, and what it has to fit in. */
typedef struct attempt {
    hptrain_run run;
    int64_t rank;
    memory_kind kind;
    double bytes;     /* that this worker may need */
    int64_t limit;    /* for all the workers here */
    bool is_all_here; /* the job has no workers that do not share that limit */
} attempt;

/* Takes a remedy one step further, and names the flag for that. False if it cannot go on. */
typedef bool remedy(attempt *self, phrase *flag);

static bool recompute_in_full(attempt *self, phrase *flag) {
    hptrain_settings *s = &self->run.settings;
    if (s->recompute == RECOMPUTE_FULL)
        return false;
    s->recompute = RECOMPUTE_FULL;
    s->activation_budget = 0;
    *flag = phrase_format("--recompute full");
    return true;
}

static bool shard_state(attempt *self, phrase *flag) {
    hptrain_settings *s = &self->run.settings;
    if (s->workers == 1 || s->zero == HIGHEST_ZERO)
        return false;
    s->zero = HIGHEST_ZERO;
    *flag = phrase_format("--zero %d", HIGHEST_ZERO);
    return true;
}

static bool run_alone(attempt *self, phrase *flag) {
    hptrain_settings *s = &self->run.settings;
    if (s->workers == 1 || !self->is_all_here)
        return false;
    *flag = phrase_format("one worker%s", s->mesh ? " without --mesh" : "");
    s->workers = 1;
    s->mesh = NULL;
    s->is_tensor_parallel = false;
    s->is_model_divided = s->zero > 0;
    s->pipeline = HP_PIPELINE_1F1B;
    s->stages_per_worker = 0;
    self->run.axes = trial_data_parallel_axes(1);
    self->rank = 0;
    self->bytes = (double)self->limit;
    return true;
}

static bool swap_activations(attempt *self, phrase *flag) {
    if (self->run.settings.swap_folder)
        return false;
    self->run.settings.swap_folder = USUAL_SWAP_FOLDER;
    *flag = phrase_format("--swap " USUAL_SWAP_FOLDER);
    return true;
}

static bool halve_micro_batch(attempt *self, phrase *flag) {
    hptrain_settings *s = &self->run.settings;
    if (s->micro_batch == 1)
        return false;
    for (s->micro_batch /= 2; s->global_batch % s->micro_batch != 0;)
        s->micro_batch--;
    *flag = phrase_format("--micro-batch %" PRId64, s->micro_batch);
    return true;
}

static bool lower_precision(attempt *self, phrase *flag) {
    if (self->run.settings.is_bfloat16)
        return false;
    self->run.settings.is_bfloat16 = true;
    *flag = phrase_format("--precision bf16");
    return true;
}

static bool train_adapters(attempt *self, phrase *flag) {
    hptrain_settings *s = &self->run.settings;
    if (s->lora_rank > 0 || s->adapter || !self->run.info.has_weights)
        return false;
    s->lora_rank = USUAL_LORA_RANK;
    *flag = phrase_format("--lora %d", USUAL_LORA_RANK);
    return true;
}

/* Takes the next smaller format, which may be the one that the weights are stored in already. */
static bool shrink_base(attempt *self, phrase *flag) {
    hptrain_settings *s = &self->run.settings;
    if (s->lora_rank == 0 || s->base_dtype == HP_BASE_Q4_0)
        return false;
    s->base_dtype = s->base_dtype < HP_BASE_BFLOAT16    ? HP_BASE_BFLOAT16
                    : s->base_dtype == HP_BASE_BFLOAT16 ? HP_BASE_Q8_0
                                                        : HP_BASE_Q4_0;
    *flag = phrase_format("--base-dtype %s", settings_base_dtype_name(s->base_dtype));
    return true;
}

/* Goes down to the next power of two. */
static bool shorten_sequences(attempt *self, phrase *flag) {
    hptrain_run *run = &self->run;
    int64_t length = SHORTEST_LENGTH;
    if (data_planned_length(run) <= length)
        return false;
    while (2 * length < data_planned_length(run))
        length *= 2;
    run->settings.given_length = length;
    run->corpus.longest = min_i64(run->corpus.longest, length);
    run->validation_corpus.longest = min_i64(run->validation_corpus.longest, length);
    *flag = phrase_format("--seq-len %" PRId64, length);
    return true;
}

/* Those that change the run least come first. */
static remedy *const REMEDIES[] = {recompute_in_full, shard_state,       run_alone,
                                   swap_activations,  halve_micro_batch, lower_precision,
                                   train_adapters,    shrink_base,       shorten_sequences};

/* A remedy that cannot even be estimated is none. Saving without a snapshot needs no flag. */
static bool fits(hp_ctx *c, const attempt *self) {
    hp_memory_estimate estimate = {sizeof estimate};
    bool is_known = trial_estimate(c, self->run, self->rank, &estimate) == HP_OK;
    hp_error_clear(c);
    return is_known && (double)trial_need(&estimate, self->kind) <= self->bytes;
}

/* Takes a remedy as far as is needed, or else as it goes. Returns whether the run then fits. */
static bool take_until_fit(hp_ctx *c, attempt *self, remedy *next, phrase *flag) {
    while (next(self, flag))
        if (fits(c, self))
            return true;
    return false;
}

/* The run with all remedies in full, but for those in the mask `skipped`. */
static attempt take_all(attempt self, unsigned skipped) {
    for (size_t i = 0; i < COUNT_OF(REMEDIES); i++)
        while (!(skipped >> i & 1) && REMEDIES[i](&self, &(phrase){""}))
            continue;
    return self;
}

static void append_flag(phrase *flags, const char *separator, const phrase *flag) {
    if (*flag->text)
        text_append(flags->text, sizeof flags->text, "%s%s", *flags->text ? separator : "",
                    flag->text);
}

/* Lists each remedy that is enough alone. */
static phrase list_sufficient(hp_ctx *c, const attempt *start) {
    phrase flags = {""};
    for (size_t i = 0; i < COUNT_OF(REMEDIES); i++) {
        attempt alone = *start;
        phrase flag = {""};
        if (take_until_fit(c, &alone, REMEDIES[i], &flag))
            append_flag(&flags, ", or ", &flag);
    }
    return flags;
}

/* Lists remedies that are enough together. It does without all that it can, from the last. */
static phrase list_combination(hp_ctx *c, const attempt *start) {
    unsigned skipped = 0;
    for (size_t i = COUNT_OF(REMEDIES); i-- > 0;) {
        attempt without = take_all(*start, skipped | 1U << i);
        skipped |= fits(c, &without) ? 1U << i : 0;
    }
    attempt together = *start;
    phrase flags = {""};
    bool is_enough = false;
    for (size_t i = 0; i < COUNT_OF(REMEDIES) && !is_enough; i++) {
        phrase flag = {""};
        is_enough = !(skipped >> i & 1) && take_until_fit(c, &together, REMEDIES[i], &flag);
        append_flag(&flags, " and ", &flag);
    }
    return flags;
}

/* The other workers are taken to shrink in proportion to this one. */
failure remedies_describe(hp_ctx *c, const hptrain_run *self, memory_kind kind, int64_t bytes,
                          const hp_memory_room *room) {
    attempt start = {.run = *self,
                     .rank = hp_job_rank(c),
                     .kind = kind,
                     .bytes = (double)bytes * (double)room->limit / (double)room->needed,
                     .limit = room->limit,
                     .is_all_here = room->workers == self->settings.workers};
    failure advice = {"No flag makes it fit: it takes more memory, or more hosts and a --mesh"};
    attempt utmost = take_all(start, 0);
    if (!fits(c, &utmost))
        return advice;
    phrase flags = list_sufficient(c, &start);
    failure_format(&advice, "It would fit with %s",
                   *flags.text ? flags.text : list_combination(c, &start).text);
    return advice;
}

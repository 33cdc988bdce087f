/* `hptrain eval`, and the validation during training. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "hptrain/commands.h"
#include "hptrain/data.h"
#include "hptrain/run_settings.h"

enum { MICRO_BATCHES_AT_ONCE = 1024 };

typedef struct stretch {
    const run *home;
    hp_dataset *data;
    int64_t first;
} stretch;

static hp_tensor summed_loss(hp_ctx *c, void *payload, int64_t step, int64_t index,
                             int64_t *targets) {
    (void)step;
    const stretch *self = payload;
    int64_t micro_batch = self->home->settings.micro_batch;
    int64_t first = self->first + index * micro_batch;
    return run_loss_of(c, self->home, self->data, first,
                       min_i64(micro_batch, hp_dataset_size(self->data) - first), targets);
}

hp_evaluation eval_measure(hp_ctx *c, const run *self, hp_dataset *data) {
    int64_t micro_batch = self->settings.micro_batch;
    hp_evaluation all = {sizeof all};
    bool is_whole = true;
    hp_module_set_training(self->model, false);
    for (stretch next = {.home = self, .data = data};
         next.first < hp_dataset_size(data) && hp_check(c) == HP_OK;
         next.first += MICRO_BATCHES_AT_ONCE * micro_batch) {
        int64_t left = divide_up(hp_dataset_size(data) - next.first, micro_batch);
        hp_evaluation part = {sizeof part};
        hp_module_evaluate(c, self->model, summed_loss, &next, min_i64(left, MICRO_BATCHES_AT_ONCE),
                           &part);
        is_whole = is_whole && part.targets > 0;
        all.loss += part.loss * (double)part.targets;
        all.targets += part.targets;
    }
    hp_module_set_training(self->model, true);
    if (!is_whole)
        return (hp_evaluation){.size = sizeof all, .loss = NAN};
    all.loss /= (double)all.targets;
    return all;
}

static void print_result(const settings *s, hp_evaluation found) {
    double perplexity = exp(found.loss);
    if (s->as_json)
        printf("{\"loss\": %.9g, \"perplexity\": %s, \"tokens\": %" PRId64 "}\n", found.loss,
               isfinite(perplexity) ? phrase_format("%.9g", perplexity).text : "null",
               found.targets);
    else
        printf("loss %.6f\nperplexity %.4f\ntokens %" PRId64 "\n", found.loss, perplexity,
               found.targets);
}

hp_status eval_command(hp_ctx *c, run *self) {
    const settings *s = &self->settings;
    if (run_load_model(c, self) != HP_OK || run_load_tokenizer(c, self) != HP_OK ||
        data_load_for_eval(c, self) != HP_OK)
        return hp_check(c);
    facts_agree(c, self);
    facts_agree_on_config(c, self);
    run_make_ready(c, self);
    hp_evaluation found = eval_measure(c, self, self->validation);
    if (!isfinite(found.loss))
        hp_fail(c, HP_ERROR_NUMERIC, "the loss is not finite; the weights may hold a NaN");
    if (hp_check(c) == HP_OK && hp_job_leads(c))
        print_result(s, found);
    return run_flush_output(c);
}

/* Measures a model's mean loss over a data set, in micro-batches that the workers share. */
#include "hptrain/eval.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/files/json_plain.h"
#include "common/program/must.h"
#include "hptrain/setup/data.h"
#include "hptrain/setup/model.h"
#include "hptrain/setup/plan.h"
#include "hptrain/setup/run_settings.h"

enum { MICRO_BATCHES_AT_ONCE = 1024 };

typedef struct eval_range {
    const hptrain_run *run;
    hp_dataset *data;
    int64_t first;
} eval_range;

static hp_tensor summed_loss(hp_ctx *c, void *payload, int64_t step, int64_t index,
                             int64_t *targets) {
    (void)step;
    const eval_range *self = payload;
    int64_t micro_batch = self->run->settings.micro_batch;
    int64_t first = self->first + index * micro_batch;
    return plan_summed_loss(c, self->run, self->data, first,
                            min_i64(micro_batch, hp_dataset_size(self->data) - first), targets);
}

hp_evaluation eval_measure(hp_ctx *c, const hptrain_run *self, hp_dataset *data) {
    int64_t micro_batch = self->settings.micro_batch;
    hp_evaluation all = {sizeof all};
    bool is_whole = true;
    hp_module_set_training(self->model, false);
    for (eval_range next = {.run = self, .data = data};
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

static void print_json(hp_evaluation found, double perplexity) {
    json_t *result = json_pack("{sf so sI}", "loss", found.loss, "perplexity",
                               isfinite(perplexity) ? json_real(perplexity) : json_null(), "tokens",
                               (json_int_t)found.targets);
    char *line = must(json_plain_dumps(result, JSON_REAL_PRECISION(9)));
    puts(line);
    free(line);
    json_decref(result);
}

static void print_result(const hptrain_settings *s, hp_evaluation found) {
    double perplexity = exp(found.loss);
    if (s->as_json)
        print_json(found, perplexity);
    else
        printf("loss %.6f\nperplexity %.4f\ntokens %" PRId64 "\n", found.loss, perplexity,
               found.targets);
}

hp_status eval_command(hp_ctx *c, hptrain_run *self) {
    const hptrain_settings *s = &self->settings;
    if (model_build(c, self) != HP_OK || model_load_tokenizer(c, self) != HP_OK ||
        data_load_for_eval(c, self) != HP_OK)
        return hp_check(c);
    run_settings_agree(c, self);
    run_settings_agree_on_config(c, self);
    plan_inference(c, self);
    hp_evaluation found = eval_measure(c, self, self->validation);
    if (!isfinite(found.loss))
        hp_fail(c, HP_ERROR_NUMERIC, "the loss is not finite; the weights may hold a NaN");
    if (hp_check(c) == HP_OK && hp_job_leads(c))
        print_result(s, found);
    return run_flush_output(c);
}

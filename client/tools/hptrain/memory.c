/* hptrain's side of planning. */
#include "hptrain/memory.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/program/log.h"
#include "common/text.h"

static void fit_budget(hp_ctx *c, const settings *s, const char *blocks,
                       const hp_training_plan *plan) {
    hp_recompute_choice choice = {sizeof choice};
    if (hp_recompute_to_fit(c, plan, blocks, s->activation_budget, &choice) == HP_OK &&
        hp_job_leads(c))
        log_line(LOG_LEVEL_INFO,
                 "to fit %s of activations: of %" PRId64 " blocks, %" PRId64
                 " are recomputed in full and %" PRId64 " selectively",
                 phrase_bytes((double)s->activation_budget).text, choice.modules, choice.full,
                 choice.selective);
}

hp_status memory_wrap_blocks(hp_ctx *c, const settings *s, hp_module *model, const char *blocks,
                             const hp_training_plan *plan) {
    hp_recompute_options recompute = {
        sizeof recompute, s->recompute == RECOMPUTE_SELECTIVE ? hp_policy_save_costly : NULL};
    if (s->swap_folder && !s->is_dry_run && access(s->swap_folder, W_OK | X_OK) != 0)
        return hp_fail(
            c, HP_ERROR_FILE,
            phrase_format("--swap: cannot write in \"%.160s\": %s", s->swap_folder, strerror(errno))
                .text);
    if (s->swap_folder)
        hp_swap_wrap(c, model, blocks);
    if (s->recompute != RECOMPUTE_NONE)
        hp_recompute_wrap(c, model, blocks,
                          &(hp_wrapper_options){sizeof(hp_wrapper_options), &recompute});
    if (s->activation_budget > 0)
        fit_budget(c, s, blocks, plan);
    return hp_check(c);
}

static void print_row(int64_t rank, const hp_memory_estimate *estimate) {
    const int64_t sizes[] = {estimate->weights,     estimate->gradients, estimate->optimizer,
                             estimate->activations, estimate->program,   estimate->total};
    printf("%-5" PRId64 " %13" PRId64 " %16" PRId64, rank, estimate->micro_batches,
           estimate->gradient_buffers);
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        printf(" %11s", phrase_bytes((double)sizes[i]).text);
    putchar('\n');
}

hp_status memory_print_estimates(hp_ctx *c, hp_training_plan plan) {
    hp_memory_estimate estimate = {sizeof estimate};
    for (plan.rank = 0;
         plan.rank < plan.workers && hp_estimate_memory(c, &plan, &estimate) == HP_OK;
         plan.rank++) {
        if (plan.rank == 0) {
            puts("RANK  MICRO-BATCHES GRADIENT-BUFFERS     WEIGHTS   GRADIENTS   OPTIMIZER "
                 "ACTIVATIONS     PROGRAM       TOTAL");
            plan.activations = estimate.activations;
        }
        print_row(plan.rank, &estimate);
    }
    if (fflush(stdout) != 0)
        hp_fail(c, HP_ERROR_FILE, "cannot write the estimate to standard output");
    return hp_check(c);
}

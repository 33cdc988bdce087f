/* Plans a run by building the model once for each rank, on a mesh without workers. */
#include "hptrain/dry_run.h"

#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/program/log.h"
#include "common/text/text.h"
#include "hptrain/setup/data_preview.h"
#include "hptrain/setup/fit.h"
#include "hptrain/setup/memory.h"
#include "hptrain/setup/model.h"
#include "hptrain/setup/plan.h"

static void print_heading(hp_ctx *c, const hptrain_run *self) {
    if (self->settings.is_model_divided)
        log_line(LOG_LEVEL_INFO, "%s", hp_parallel_describe(c, self->model));
    printf(
        "RANK  MICRO-BATCHES GRADIENT-BUFFERS     WEIGHTS   GRADIENTS   OPTIMIZER ACTIVATIONS     "
        "PROGRAM%s       TOTAL     TRAFFIC\n",
        self->plan.checkpoints ? "    SNAPSHOT" : "");
}

static void print_row(const hptrain_run *self, int64_t rank, const hp_memory_estimate *estimate) {
    const int64_t sizes[] = {estimate->weights,   estimate->gradients,
                             estimate->optimizer, estimate->activations,
                             estimate->program,   self->plan.checkpoints ? estimate->snapshot : -1,
                             estimate->total,     estimate->traffic};
    printf("%-5" PRId64 " %13" PRId64 " %16" PRId64, rank, estimate->micro_batches,
           estimate->gradient_buffers);
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        if (sizes[i] >= 0)
            printf(" %11s", phrase_bytes((double)sizes[i]).text);
    putchar('\n');
}

/* Checks that the metrics file could be written, without making it. */
static hp_status check_metrics(hp_ctx *c, const char *path) {
    file_path copy = path_format("%s", path);
    if (path_is_folder(path))
        errno = EISDIR;
    else if (access(path, W_OK) == 0 || (errno == ENOENT && access(dirname(copy.text), W_OK) == 0))
        return hp_check(c);
    return run_fail(c, HP_ERROR_FILE, "cannot open the metrics file %s: %s", path, strerror(errno));
}

hp_status dry_run_print(hp_ctx *c, hptrain_run *self) {
    if (self->settings.metrics && check_metrics(c, self->settings.metrics) != HP_OK)
        return hp_check(c);
    if (self->data && data_preview_print(c, self) != HP_OK)
        return hp_check(c);
    int64_t needed = 0;
    for (int64_t rank = 0; rank < self->settings.workers; rank++) {
        hp_memory_estimate estimate = {sizeof estimate};
        if (rank > 0) {
            hp_optimizer_destroy(c, self->plan.optimizer);
            hp_module_destroy(c, self->model);
            model_build(c, self);
        }
        plan_training(c, self, hp_mesh_imagine(c, self->axes.text, rank));
        memory_wrap_blocks(c, self, rank == 0);
        if (hp_training_estimate_memory(c, &self->plan, &estimate) != HP_OK)
            break;
        if (rank == 0)
            print_heading(c, self);
        print_row(self, rank, &estimate);
        needed += fit_share_of_host(self, &estimate);
    }
    fit_foretell(c, self, needed);
    return run_flush_output(c);
}

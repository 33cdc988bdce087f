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

/* A column of sizes, with one rank's. */
typedef struct size_column {
    const char *heading;
    int64_t bytes;
    bool is_shown;
} size_column;

/* On a GPU the first four add up to DEVICE, and those after it to HOST. */
static void print_sizes(const hptrain_run *self, const hp_memory_estimate *of, bool as_headings) {
    bool is_on_gpu = self->plans_for_gpu;
    const size_column columns[] = {{"WEIGHTS", of->weights, true},
                                   {"GRADIENTS", of->gradients, true},
                                   {"OPTIMIZER", of->optimizer, true},
                                   {"ACTIVATIONS", of->activations, true},
                                   {"DEVICE", of->device_total, is_on_gpu},
                                   {"PROGRAM", of->program, true},
                                   {"STAGING", of->staging, is_on_gpu},
                                   {"SNAPSHOT", of->snapshot, self->plan.checkpoints != NULL},
                                   {is_on_gpu ? "HOST" : "TOTAL", of->total, true},
                                   {"TRAFFIC", of->traffic, true}};
    for (const size_column *each = columns; each < columns + COUNT_OF(columns); each++)
        if (each->is_shown)
            printf(" %11s", as_headings ? each->heading : phrase_bytes((double)each->bytes).text);
    putchar('\n');
}

static void print_heading(hp_ctx *c, const hptrain_run *self, const hp_memory_estimate *estimate) {
    if (self->settings.is_model_divided)
        log_line(LOG_LEVEL_INFO, "%s", hp_parallel_describe(c, self->model));
    printf("RANK  MICRO-BATCHES GRADIENT-BUFFERS");
    print_sizes(self, estimate, true);
}

static void print_row(const hptrain_run *self, int64_t rank, const hp_memory_estimate *estimate) {
    printf("%-5" PRId64 " %13" PRId64 " %16" PRId64, rank, estimate->micro_batches,
           estimate->gradient_buffers);
    print_sizes(self, estimate, false);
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
    run_need needed = {0};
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
            print_heading(c, self, &estimate);
        print_row(self, rank, &estimate);
        fit_add_rank(&needed, self, &estimate);
    }
    fit_foretell(c, self, needed);
    return run_flush_output(c);
}

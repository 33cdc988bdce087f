/* Describes an open folder of checkpoints, and has the helpers that its other modules share. */
#include "checkpoint/checkpoints.h"

#include "runtime/scoped_text.h"

int64_t hp_checkpoints_step(const hp_checkpoints *self) {
    return self && self->newest.serial > 0 ? self->newest.step : -1;
}

bool checkpoints_check_call(hp_ctx *c, const hp_checkpoints *self, const hp_module *model,
                            const hp_optimizer *optimizer) {
    if (!ctx_require(c, self, "the checkpoints") || !ctx_require(c, model, "the model") ||
        !job_of(c))
        return false;
    return !optimizer || optimizer->model == model || REJECT(c, "the optimizer is another model's");
}

static void write_description(hp_ctx *c, FILE *out, const void *subject) {
    const hp_checkpoints *self = subject;
    fputs(self->is_single ? self->folder.text
                          : checkpoint_path(self->folder.text, self->newest).text,
          out);
    if (self->map.holder_count > 1 && self->reconfigurations == self->job->reconfigurations)
        fprintf(out, " on %s", folder_map_describe(c, &self->map, self->has_newest).text);
}

const char *hp_checkpoints_describe(hp_ctx *c, const hp_checkpoints *self) {
    if (!ctx_require(c, self, "the checkpoints") || !job_of(c) || self->newest.serial == 0)
        return "";
    return scoped_text(c, write_description, self);
}

void checkpoints_keep_for_retry(hp_ctx *c, hp_checkpoints *self, hp_module *model,
                                hp_optimizer *optimizer,
                                const hp_checkpoints_save_options *options) {
    object_retain(model);
    object_retain(optimizer);
    object_release(c, self->model);
    object_release(c, self->optimizer);
    self->model = model;
    self->optimizer = optimizer;
    self->last_options = *options;
}

bool checkpoints_all_gather(hp_ctx *c, const void *own, void *all, size_t bytes,
                            const char *label) {
    hp_comm_options options = {sizeof options, .label = label};
    return hp_comm_all_gather(c, own, all, (int64_t)bytes, HP_UINT8, &options) == HP_OK;
}

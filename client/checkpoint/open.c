/* hp_checkpoints_create: opens a folder of checkpoints, and finds the one to resume from. */
#include <inttypes.h>

#include "checkpoint/holders.h"
#include "checkpoint/parts_gather.h"
#include "checkpoint/reconfigure.h"
#include "checkpoint/save_task.h"
#include "checkpoint/search.h"
#include "common/files/shard.h"
#include "runtime/sized.h"

enum { DEFAULT_KEEP = 2 };

static void finalize(hp_ctx *c, void *object_pointer) {
    hp_checkpoints *self = object_pointer;
    bool was_sound = ctx_ok(c);
    if (!checkpoints_finish_save(c, self) && was_sound)
        ctx_warn(c, "%s", c->error.text); /* as nobody may look at the context again */
    manifest_close(&self->found);
    json_decref(self->settings);
    memory_free(c, self->has_newest);
    folder_map_destroy(c, &self->map);
    object_release(c, self->optimizer);
    object_release(c, self->model);
    object_release(c, self->job);
}

/* Takes the folder itself as the only checkpoint. Every worker has a copy, and verifies it. */
static void open_single(hp_ctx *c, hp_checkpoints *self) {
    failure why;
    bool is_sound = manifest_read(&self->found, self->folder.text, &why);
    if (is_sound)
        shards_hold(&self->found);
    for (size_t i = 0; is_sound && i < json_array_size(self->found.shards); i++)
        is_sound = shard_verify(&self->found, i, &why);
    if (!file_check(c, is_sound, &why))
        return;
    self->is_single = true;
    self->newest = (checkpoint_id){.serial = 1, .step = self->found.step};
    for (int64_t place = 0; place < self->job->world_size; place++)
        self->has_newest[place] = true;
}

static void set_up(hp_ctx *c, hp_checkpoints *self, const char *folder) {
    if (self->options.keep < 0)
        ctx_set_error(c, HP_ERROR_ARGUMENT, "cannot keep %" PRId64 " checkpoints",
                      self->options.keep);
    if (self->options.keep == 0)
        self->options.keep = DEFAULT_KEEP;
    self->job = object_retain(c->comm->job);
    self->folder = path_format("%s", folder);
    self->settings = json_object();
    self->number = ++self->job->checkpoint_folders;
    self->reconfigurations = self->job->reconfigurations;
    self->has_newest = memory_array(c, (size_t)self->job->world_size, sizeof *self->has_newest);
    if (ctx_ok(c) && self->options.only_loads && path_exists(path_in(folder, MANIFEST_NAME).text)) {
        open_single(c, self);
        return;
    }
    if (job_is_outside(c)) {
        checkpoints_search_alone(c, self);
        return;
    }
    if (self->options.only_loads) {
        if (ctx_ok(c) && folder_map_make_private(c, &self->map))
            checkpoints_search_sound(c, self);
        return;
    }
    self->group = checkpoints_make_group(c, self);
    if (ctx_ok(c) && folder_map_make(c, &self->map, folder) && checkpoints_join_parts(c, self) &&
        checkpoints_search_sound(c, self))
        holders_check_note(c, self);
}

hp_status hp_checkpoints_create(hp_ctx *c, const char *folder,
                                const hp_checkpoints_options *options, hp_checkpoints **out) {
    if (out)
        *out = NULL;
    if (!ctx_require(c, folder, "the checkpoints' folder") ||
        !ctx_require(c, out, "hp_checkpoints_create: out") || !job_of(c))
        return hp_check(c);
    hp_checkpoints *self = object_create(c, sizeof *self, finalize);
    if (self && SIZED_READ(c, &self->options, options, "hp_checkpoints_options"))
        set_up(c, self, folder);
    *out = object_own(c, self);
    return c->status;
}

void hp_checkpoints_destroy(hp_ctx *c, hp_checkpoints *checkpoints) {
    object_disown(c, checkpoints);
}

/* The inside of a folder of checkpoints. */
#pragma once

#include "common/files/checkpoint.h"
#include "hp/checkpoint.h"
#include "io/folder_map.h"
#include "io/state_list.h"

struct hp_checkpoints {
    object base;
    job *job;            /* counted */
    int64_t number;      /* among the job's folders */
    int64_t regroupings; /* the job's, when `map` and `group` were made */
    file_path folder;
    hp_checkpoints_options options;
    folder_map map;
    hp_group *group; /* for the writer's thread alone */
    json_t *settings;

    int64_t run;
    span spoiled;         /* the serial numbers in this worker's folder that were found damaged */
    checkpoint_id newest; /* its serial is 0 if there is none */
    int64_t last_serial;  /* in any host's folder */
    bool *has_newest;     /* for each place in the crew: whether its folder has a sound copy */
    manifest found;       /* by the last search */
    bool has_saved;       /* since then */
    struct save_task *saving;

    /* For making a save again that a recovery has cut off: */
    int64_t asked_serial; /* of the last that was begun, and has not failed by itself */
    hp_module *model;     /* counted, or NULL */
    hp_optimizer *optimizer;
    hp_checkpoints_save_options last_options;
    bool can_save_again; /* on every worker */
};

/* Sets `newest` and what goes with it. */
bool checkpoints_search(hp_ctx *c, hp_checkpoints *self);

/* A newcomer's stand-in for that. It reads the newest manifest that it sees, and writes nothing. */
void checkpoints_peek(hp_ctx *c, hp_checkpoints *self);

hp_group *checkpoints_make_group(hp_ctx *c, const hp_checkpoints *self);

/* Every worker calls it before it uses the folder. It does nothing unless the crew is new. */
bool checkpoints_refit(hp_ctx *c, hp_checkpoints *self);

/* Notes what a save that has to be made again is of. `optimizer` may be NULL. */
void checkpoints_remember(hp_ctx *c, hp_checkpoints *self, hp_module *model,
                          hp_optimizer *optimizer, const hp_checkpoints_save_options *options);

static inline bool checkpoints_owe_save(const hp_checkpoints *self) {
    return self->asked_serial > self->newest.serial;
}

/* States the seed and the optimizer's settings, unless that is NULL. */
bool checkpoints_require_own(hp_ctx *c, hp_checkpoints *self, const hp_optimizer *optimizer);

/* Frees a save that has ended, and reports its failure. */
bool checkpoints_poll(hp_ctx *c, hp_checkpoints *self);

/* Waits for one, whatever the context holds, and does the same. */
bool checkpoints_finish_save(hp_ctx *c, hp_checkpoints *self);

/* Checks the arguments of a save or a load. */
bool checkpoints_check_call(hp_ctx *c, const hp_checkpoints *self, const hp_module *model,
                            const hp_optimizer *optimizer);

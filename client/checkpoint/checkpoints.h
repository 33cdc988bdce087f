/* The state of an open folder of checkpoints, which the other modules of this layer work on. A
 * `place` is a worker's index in the active set. */
#pragma once

#include "checkpoint/folder_map.h"
#include "common/files/checkpoint_folder.h"
#include "hp/checkpoint.h"
#include "optim/optimizer.h"

/* A checkpoint that is known to have been saved, though no active worker may see it now. */
typedef struct held_checkpoint {
    int64_t step; /* 0 for none */
    phrase hosts; /* that hold it, as in "host a and host b"; empty if the folder is shared */
} held_checkpoint;

struct hp_checkpoints {
    object base;
    job *job;                 /* holds a reference */
    int64_t number;           /* of this folder among those that the job has opened */
    int64_t reconfigurations; /* the job's count of them when `map` and `group` were made */
    file_path folder;
    bool is_single; /* `folder` is itself a checkpoint, which `found` is of; there is no `map` */
    hp_checkpoints_options options;
    folder_map map;
    hp_group *group;  /* for the collectives of the thread that writes a save */
    json_t *settings; /* those that this run has stated, and its saves store */

    int64_t run;              /* the manifests' `run`; 0 until the first search */
    checkpoint_range damaged; /* in this worker's folder */
    checkpoint_id newest;     /* the best that an active worker sees; all zeros if there is none */
    held_checkpoint best_known;
    int64_t last_serial;      /* the highest in any host's folder */
    bool *has_newest;         /* for each place: whether its folder has a sound copy of `newest` */
    bool lacks_copy;          /* `newest` is in fewer folders than a save would now write */
    manifest found;           /* of the checkpoint that the last verified search found */
    failure first_damage;     /* why that search first passed over a checkpoint; or empty */
    bool found_is_stale;      /* `newest` may have changed since that search */
    struct save_task *saving; /* the save under way, or NULL */

    /* For retrying a save that a recovery has cut off: */
    int64_t asked_serial;    /* of the last save that was begun, and has not failed by itself */
    hp_module *model;        /* holds a reference, or is NULL */
    hp_optimizer *optimizer; /* holds a reference, or is NULL */
    hp_checkpoints_save_options last_options;
    bool can_save_again; /* every active worker has a `model` */
};

/* Checks the arguments of a save or a load. */
bool checkpoints_check_call(hp_ctx *c, const hp_checkpoints *self, const hp_module *model,
                            const hp_optimizer *optimizer);

/* Keeps the arguments of a save, so that it can be retried. `optimizer` may be NULL. */
void checkpoints_keep_for_retry(hp_ctx *c, hp_checkpoints *self, hp_module *model,
                                hp_optimizer *optimizer,
                                const hp_checkpoints_save_options *options);

/* Whether a recovery has ended a save before it counted, so that it has to be retried. */
static inline bool checkpoints_save_was_cut_off(const hp_checkpoints *self) {
    return self->asked_serial > self->newest.serial;
}

/* Gives every active worker the `bytes` at each one's `own`, in the order of their places. */
bool checkpoints_all_gather(hp_ctx *c, const void *own, void *all, size_t bytes, const char *label);

/* The inside of a folder of checkpoints. */
#pragma once

#include "checkpoint/folder_map.h"
#include "checkpoint/state_list.h"
#include "common/files/checkpoint_folder.h"
#include "hp/checkpoint.h"

#define WARMUP_SETTING "the warm-up"

/* A checkpoint that is known to have been saved, though no worker of the crew may see it now. */
typedef struct held_checkpoint {
    int64_t step; /* 0 for none */
    phrase hosts; /* as in "host a and host b"; empty if the folder is shared */
} held_checkpoint;

struct hp_checkpoints {
    object base;
    job *job;                 /* counted */
    int64_t number;           /* among the job's folders */
    int64_t reconfigurations; /* the job's, when `map` and `group` were made */
    file_path folder;
    hp_checkpoints_options options;
    folder_map map;
    hp_group *group; /* for the writer's thread alone */
    json_t *settings;

    int64_t run;
    checkpoint_range damaged; /* in this worker's folder */
    checkpoint_id newest;     /* the best that the crew sees; its serial is 0 if there is none */
    held_checkpoint best_known;
    int64_t last_serial;  /* in any host's folder */
    bool *has_newest;     /* for each place in the crew: whether its folder has a sound copy */
    bool lacks_copy;      /* the newest is in fewer folders than a save would now write */
    manifest found;       /* by the last search */
    failure first_damage; /* likewise */
    bool has_saved;       /* since then */
    struct save_task *saving;

    /* For making a save again that a recovery has cut off: */
    int64_t asked_serial; /* of the last that was begun, and has not failed by itself */
    hp_module *model;     /* counted, or NULL */
    hp_optimizer *optimizer;
    hp_checkpoints_save_options last_options;
    bool can_save_again; /* on every worker */
};

/* Sets `newest` and what goes with it, to the best checkpoint that proves sound. */
bool checkpoints_search(hp_ctx *c, hp_checkpoints *self);

/* The same, where it is an error if there are checkpoints and all are damaged. */
bool checkpoints_search_sound(hp_ctx *c, hp_checkpoints *self);

/* The same without reading a shard, so it takes no longer for a large model. */
bool checkpoints_search_unverified(hp_ctx *c, hp_checkpoints *self);

/* Of the folders that the crew sees: counts those that `has_newest` marks, and sets `lacks_copy`.
 */
void checkpoints_count_copies(hp_checkpoints *self);

/* If the crew's folders have between them all the parts of a state with more steps than any of
 * their checkpoints, it makes a checkpoint of those in the first worker's folder. */
bool checkpoints_join_parts(hp_ctx *c, hp_checkpoints *self);

/* A newcomer's stand-in for that. It reads the newest manifest that it sees, and writes nothing. */
void checkpoints_peek(hp_ctx *c, hp_checkpoints *self);

hp_group *checkpoints_make_group(hp_ctx *c, const hp_checkpoints *self);

/* Every worker calls it before it uses the folder. It does nothing unless the crew is new. */
bool checkpoints_reconfigure(hp_ctx *c, hp_checkpoints *self);

/* Notes what a save that has to be made again is of. `optimizer` may be NULL. */
void checkpoints_keep_for_retry(hp_ctx *c, hp_checkpoints *self, hp_module *model,
                                hp_optimizer *optimizer,
                                const hp_checkpoints_save_options *options);

static inline bool checkpoints_save_was_cut_off(const hp_checkpoints *self) {
    return self->asked_serial > self->newest.serial;
}

/* States the seed and the optimizer's settings, unless that is NULL. */
bool checkpoints_require_optimizer(hp_ctx *c, hp_checkpoints *self, const hp_optimizer *optimizer);

/* Frees a save that has ended, and reports its failure. */
bool checkpoints_poll(hp_ctx *c, hp_checkpoints *self);

/* Waits for one, whatever the context holds, and does the same. */
bool checkpoints_finish_save(hp_ctx *c, hp_checkpoints *self);

/* Checks the arguments of a save or a load. */
bool checkpoints_check_call(hp_ctx *c, const hp_checkpoints *self, const hp_module *model,
                            const hp_optimizer *optimizer);

/* The keys of a manifest, for json_decref. `optimizer` may be NULL. `slot_steps` has the steps that
 * each of its slots has counted, or is NULL for this worker's own counts. */
json_t *checkpoints_describe_state(hp_ctx *c, const hp_checkpoints *self, const state_list *state,
                                   const hp_optimizer *optimizer, int64_t step,
                                   const int64_t *slot_steps);

/* ---- checkpoint_holders.c ---- */

/* Of a save that the crew has just made. */
held_checkpoint holders_of_save(const hp_checkpoints *self, int64_t step);

/* In a folder that gets no checkpoints, leaves word of where they are. Any thread may call it. */
void holders_write_note(const hp_checkpoints *self, int64_t step);

/* What such a note says, if this worker's folder has one. */
held_checkpoint holders_read_note(const hp_checkpoints *self);

/* For a job that starts with all its workers, after the search. It fails if a note tells of a
 * better checkpoint on a host that takes no part. */
bool holders_check_note(hp_ctx *c, const hp_checkpoints *self);

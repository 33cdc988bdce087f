/* The inside of a folder of checkpoints. */
#pragma once

#include "common/files/checkpoint.h"
#include "hp/checkpoint.h"
#include "io/folder_map.h"
#include "nn/optimizer.h"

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
    hp_save_options last_options;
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
                          hp_optimizer *optimizer, const hp_save_options *options);

static inline bool checkpoints_owe_save(const hp_checkpoints *self) {
    return self->asked_serial > self->newest.serial;
}

/* States the seed and the optimizer's settings, unless that is NULL. */
bool checkpoints_require_own(hp_ctx *c, hp_checkpoints *self, const hp_optimizer *optimizer);

/* Frees a save that has ended, and reports its failure. */
bool checkpoints_poll(hp_ctx *c, hp_checkpoints *self);

/* Waits for one, whatever the context holds, and does the same. */
bool checkpoints_finish_save(hp_ctx *c, hp_checkpoints *self);

/* A tensor of the state. */
typedef struct state_item {
    char name[2 * NAME_SIZE];
    const char *role;
    const tensor *like; /* which has its dtype, its whole shape and its layout */
    tensor *own;        /* this worker's row-major part; NULL if other stages hold it */
} state_item;

typedef struct state_list {
    state_item *items; /* for memory_free */
    size_t count;
    size_t capacity;
} state_list;

/* Both add the same items on every worker. */
bool state_list_add_model(hp_ctx *c, state_list *self, hp_module *model, bool skips_frozen);
bool state_list_add_optimizer(hp_ctx *c, state_list *self, hp_optimizer *optimizer);

/* Both, with the frozen parameters. The optimizer's state must be allocated, but may be blank. */
bool state_list_add_all(hp_ctx *c, state_list *self, hp_optimizer *optimizer);

/* Checks the arguments of a save or a load. */
bool checkpoints_check_call(hp_ctx *c, const hp_checkpoints *self, const hp_module *model,
                            const hp_optimizer *optimizer);

/* Saves a model and its optimizer, and loads them on any other workers and mesh.
 * docs/checkpoints.md has the format and an example. Every worker makes each of these calls that
 * takes a context. */
#pragma once

#include "hp/optimizer.h"

/* A folder of checkpoints. */
typedef struct hp_checkpoints hp_checkpoints;

typedef struct hp_checkpoints_options {
    uint64_t size;
    int64_t keep; /* how many of the newest checkpoints stay; by default 2 */
    /* Not 0: parameters that require no gradient are neither saved nor loaded. They need their
     * values before hp_checkpoints_load. */
    int64_t skips_frozen;
    /* Not 0: a load leaves the optimizer's schedule its own `steps` and `warmup`, whatever the
     * checkpoint has. That is how a run is made longer. */
    int64_t keeps_schedule;
    /* Not 0: the folder is neither made, locked nor changed, so it may be a running job's.
     * It may also be that of one checkpoint, which then counts as the newest, and stays readable
     * if its job removes it. */
    int64_t only_loads;
    /* Not 0: a load without an optimizer gives the model the best weights, if the checkpoint is of
     * an optimizer with `keeps_best` and has had a validation. */
    int64_t loads_best;
    /* Not 0: hp_checkpoints_compare leaves out the validations in the optimizer's history. */
    int64_t ignores_validations;
} hp_checkpoints_options;

/* Call it after hp_job_join. It makes the folder, locks it against other jobs, and finds the newest
 * checkpoint: the sound one with the most steps on any host. A damaged one is named in a warning;
 * if all are, that is an error. */
HP_API hp_status hp_checkpoints_create(hp_ctx *c, const char *folder,
                                       const hp_checkpoints_options *options, hp_checkpoints **out);

/* Waits for a save that is under way. NULL is ignored. */
HP_API void hp_checkpoints_destroy(hp_ctx *c, hp_checkpoints *checkpoints);

/* The steps done in the newest checkpoint, which may still be being written; or -1. */
HP_API int64_t hp_checkpoints_step(const hp_checkpoints *checkpoints);

/* States something that decides a run, such as a batch size or a hash of the data. Later saves
 * store it, and it is an error if the checkpoint that was found has another value. Both texts are
 * as for hp_job_agree. The library states the seed, the optimizer's settings and a trainer's. */
HP_API hp_status hp_checkpoints_require(hp_ctx *c, hp_checkpoints *checkpoints, const char *name,
                                        const char *value);

/* As hp_checkpoints_require, for typed settings. `json` is an object of sections, each an object of
 * booleans, numbers, strings, nulls or lists: {"flags": {"batch_size": 32, "augment": true}}. An
 * error names a key of the section "flags" as a flag: "the checkpoint was made without --augment".
 * docs/checkpoints.md lists the sections. Those named "training" and "program" belong to the
 * library, and are refused. */
HP_API hp_status hp_checkpoints_require_json(hp_ctx *c, hp_checkpoints *checkpoints,
                                             const char *json);

/* The value that the checkpoint that was found has for a name of hp_checkpoints_require, or NULL.
 * It lasts until the next load. */
HP_API const char *hp_checkpoints_setting(const hp_checkpoints *checkpoints, const char *name);

/* A name for hp_checkpoints_setting: the `steps` of the optimizer's schedule, which a load takes
 * from the checkpoint and does not compare. */
#define HP_HORIZON_SETTING "the schedule's horizon"

/* Loads the newest checkpoint. Call it before the trainer is made and after hp_module_to_empty. The
 * optimizer, which may be NULL, gets its state, its groups' settings, its count of steps and its
 * schedule's horizon. Data is a function of the step, so that count is also the position in it. */
HP_API hp_status hp_checkpoints_load(hp_ctx *c, hp_checkpoints *checkpoints, hp_module *model,
                                     hp_optimizer *optimizer);

/* Compares the model, and the optimizer unless that is NULL, with the newest checkpoint, bit for
 * bit, but that one NaN is as good as another. An optimizer's history counts too. Gives "" if all
 * is the same, and after an error; and otherwise what differs, as in "head.weight/exp_avg and 2
 * more". The innermost scope owns the text. Every worker needs the checkpoint in its own folder. */
HP_API const char *hp_checkpoints_compare(hp_ctx *c, hp_checkpoints *checkpoints, hp_module *model,
                                          hp_optimizer *optimizer);

typedef struct hp_checkpoints_save_options {
    uint64_t size;
    /* Not 0: this worker takes no snapshot, which needs memory, and waits for the save instead. */
    int64_t waits;
    /* Not 0: nothing is written if the folder has a checkpoint of this step already. */
    int64_t skips_saved_step;
} hp_checkpoints_save_options;

/* Copies this worker's share of the state, and writes that in the background. It first waits for
 * the save before. A save that fails leaves the earlier checkpoints as they are, and is the error
 * of the next save, wait or trainer's step. `optimizer` may be NULL, which counts as step 0. A save
 * with fewer steps than the newest checkpoint is refused. */
HP_API hp_status hp_checkpoints_save(hp_ctx *c, hp_checkpoints *checkpoints, hp_module *model,
                                     hp_optimizer *optimizer,
                                     const hp_checkpoints_save_options *options);

/* Returns once the last save is on the disk. */
HP_API hp_status hp_checkpoints_wait(hp_ctx *c, hp_checkpoints *checkpoints);

/* The newest checkpoint's folder; and where hosts share none, which of them have it. The innermost
 * scope owns the text. Any worker can ask alone. */
HP_API const char *hp_checkpoints_describe(hp_ctx *c, const hp_checkpoints *checkpoints);

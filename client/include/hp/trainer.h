/* Training whose result does not depend on the number of data-parallel workers or of threads. A
 * model is data-parallel over the whole job, unless it has a plan from hp/parallel.h.
 *
 * From hp_trainer_create to hp_trainer_finish, a job with one trainer outlives the loss of workers
 * and takes new ones. Its steps, evaluations and saves then recover inside the call, which only
 * takes longer. docs/recovery.md has what a program must keep to. */
#pragma once

#include "hp/checkpoint.h"

typedef struct hp_trainer hp_trainer;

/* Gives the summed, not the mean, loss of micro-batch `index` of `step`, both counted from 0, and
 * sets *targets to the number of things summed. It must depend on nothing but those two numbers and
 * the weights: any worker may be asked for any micro-batch, and asked twice. */
typedef hp_tensor (*hp_summed_loss)(hp_ctx *c, void *payload, int64_t step, int64_t index,
                                    int64_t *targets);

/* Turns the weights that hp_module_init_parameters has just made into those with which the run
 * began, as by loading them. Every worker calls it, with the loss function's payload. */
typedef void (*hp_restorer)(hp_ctx *c, void *payload, hp_module *model);

/* Gives the tokens that the whole job reads in `step`, counted from 0, whether they are targets or
 * not. Every worker calls it, with the loss function's payload. */
typedef int64_t (*hp_token_counter)(hp_ctx *c, void *payload, int64_t step);

/* Gives the model's validation loss, as from hp_module_evaluate. It must depend on the weights
 * alone, and leave the model's training mode as it finds it. Every worker calls it, with the loss
 * function's payload. */
typedef double (*hp_validator)(hp_ctx *c, void *payload);

typedef struct hp_trainer_options {
    uint64_t size;
    int64_t micro_batches; /* in one step of the whole job; by default 1 */
    const char *metrics;   /* a file to which the leading worker appends a JSON line a step */
    hp_destructor destroy; /* for the loss function's payload */
    /* Where the state is saved whenever the steps done are a multiple of `checkpoint_every`, unless
     * that is 0. The save begins with the next step, so the last one is the caller's to make. */
    hp_checkpoints *checkpoints;
    int64_t checkpoint_every;
    const hp_checkpoints_save_options *saving;
    /* Called when a shard is lost that no checkpoint has: before the first save, or one of frozen
     * parameters. */
    hp_restorer restore;
    /* Steps between comparisons of the replicas, which also come before each save. By default 100;
     * below 0, only at the end. */
    int64_t audit_every;
    /* Not 0: a stop does not wait for the step or evaluation under way. Its ops fail, so the loss
     * function must bear that, and the call returns HP_OK with no targets; a step's report then has
     * `should_stop` and the number of the last step that counted. A further step gives
     * HP_DISMISSED. */
    int64_t abandons_steps;
    /* Of the whole run, if that is known. A job that has been asked to stop shows as stopped,
     * unless it has taken so many and comes to hp_trainer_finish. */
    int64_t steps;
    hp_token_counter count_tokens; /* for the reports; by default the targets are counted */
    /* A validation is due after `steps`; after each multiple of `validate_every`, unless that is 0;
     * and before the first step, unless `validates_at_start` is 0. See hp_trainer_validate. */
    hp_validator validate;
    int64_t validate_every;
    int64_t validates_at_start;
} hp_trainer_options;

typedef struct hp_step_report {
    uint64_t size;
    int64_t step;     /* counted from 1 */
    double loss;      /* the mean over the step's targets, before the update */
    double grad_norm; /* before clipping */
    double learning_rate;
    int64_t targets;
    int64_t workers;
    double seconds;
    double wait_seconds; /* of those, spent waiting for other workers and for hpd */
    /* Not 0, on every worker: one has called hp_trainer_request_stop, or an operator has stopped
     * the job, after which another step gives HP_DISMISSED. */
    int64_t should_stop;
    int64_t is_skipped;  /* not 0: the loss or the gradient was not finite, and no weight changed */
    double vote_seconds; /* of the wait, from this worker's vote to the commit decision */
    int64_t tokens;      /* as `count_tokens` gives them, or else the targets */
    /* On a GPU, from the step's first forward to its update, and otherwise 0: */
    int64_t device_waits; /* times that this worker's thread has waited for the GPU */
    int64_t host_ops;     /* ops that had no kernel for it, and ran on copies in host memory */
} hp_step_report;

typedef struct hp_run_report {
    uint64_t size;
    uint64_t weights_hash;  /* XXH3-64 of the parameters' bytes and then the buffers' */
    int64_t peak_rss_bytes; /* the largest worker's */
} hp_run_report;

/* Trains the optimizer's model. Every worker calls it, after hp_job_join. It registers the
 * parameters with hpd, and fails if workers differ in them, their values or the settings. */
HP_API hp_status hp_trainer_create(hp_ctx *c, hp_optimizer *optimizer, hp_summed_loss loss,
                                   void *payload, const hp_trainer_options *options,
                                   hp_trainer **out);

/* Frees the trainer. NULL is ignored. */
HP_API void hp_trainer_destroy(hp_ctx *c, hp_trainer *trainer);

/* The steps taken so far. Loop on this rather than on a counter of your own: the job decides which
 * steps count. */
HP_API int64_t hp_trainer_steps_done(const hp_trainer *trainer);

/* Takes one step on every worker, or fails on every worker and changes no weight. The gradient is
 * that of the mean loss over all targets. A metrics line that cannot be written fails the next
 * call. A fourth skipped step in a row is HP_ERROR_NUMERIC. `report` may be NULL.
 *
 * If the job fails, the workers first save the last step that counted in the trainer's
 * `checkpoints`.
 *
 * A worker that has just joined takes part in the step that the others wait in. If they wait in
 * another call, it gets the report of their last step, and its own collective calls do nothing
 * until it has come to theirs. If that step was restored from a checkpoint, the report has only its
 * number, and no targets.
 *
 * If the loss of a worker has failed a collective call of the program's since the last step, this
 * call clears that error and recovers. It may then give the last step's report again, so that the
 * program makes its calls again. */
HP_API hp_status hp_trainer_step(hp_ctx *c, hp_trainer *trainer, hp_step_report *report);

/* Asks for a stop, which every worker hears of in the report of the step under way or else of the
 * next. A signal handler or another thread may call it, and it also ends a wait for lost workers.
 * If that step takes long, the worker saves the one before it in the trainer's `checkpoints`, in
 * case it is killed. NULL is ignored. */
HP_API void hp_trainer_request_stop(hp_trainer *trainer);

/* Adds a number of the caller's own, such as a validation loss, to the next line of the metrics. A
 * line takes up to 32, whose names are as for hp_job_agree. Those of this release's own fields are
 * refused; a field that a later release adds gives way to the caller's. */
HP_API hp_status hp_trainer_record(hp_ctx *c, hp_trainer *trainer, const char *name, double value);

/* Waits for a checkpoint under way, checks that all workers hold the same weights, and writes the
 * metrics' last line. Every worker calls it. `report` may be NULL. Under an optimizer with
 * `keeps_best`, it hashes the best weights and leaves those in the model. */
HP_API hp_status hp_trainer_finish(hp_ctx *c, hp_trainer *trainer, hp_run_report *report);

typedef struct hp_evaluation {
    uint64_t size;
    double loss; /* the mean over the targets */
    int64_t targets;
} hp_evaluation;

/* Assigns `micro_batches` to the workers as a step would, and runs them forward only, with a `step`
 * of 0, so give it a function or a payload for other data than training's. It updates no buffer,
 * and leaves the model's training mode to the caller. Every worker calls it, and all get the same
 * result; an error on one fails the job. A worker that has just joined gets no targets and a loss
 * of NaN for one that the job made before its last step. So do all, if the job has gone back in the
 * middle of it and the program changes the model between steps: its loop then takes the lost steps
 * again. */
HP_API hp_status hp_module_evaluate(hp_ctx *c, hp_module *model, hp_summed_loss loss, void *payload,
                                    int64_t micro_batches, hp_evaluation *result);

/* Finding out what memory training will take, before it takes any. */
#pragma once

#include "hp/trainer.h"

/* What hp_trainer_create would be given. To plan for other workers than the job's, give the model a
 * parallel plan on a mesh from hp_mesh_imagine. */
typedef struct hp_training_plan {
    uint64_t size;
    hp_optimizer *optimizer; /* its model may be on meta */
    /* The loss function gets a dry run: whatever depends on a weight or a random draw is a meta
     * tensor, which it cannot read and should not keep. */
    hp_summed_loss loss;
    void *payload;
    int64_t micro_batches; /* by default 1 */
    /* The options of checkpoints that will be written from a snapshot, or NULL. */
    const hp_checkpoints_options *checkpoints;
    /* The plan is for the model's device, or while that is meta for the context's own. With this it
     * is for a GPU, which need not exist. */
    int64_t assumes_gpu;
} hp_training_plan;

/* Bytes at a worker's peak. */
typedef struct hp_memory_estimate {
    uint64_t size;
    int64_t weights;   /* the parameters and the buffers */
    int64_t gradients; /* all the buffers in which gradients are summed */
    int64_t optimizer;
    int64_t activations;      /* all else that forward and backward hold, gathered weights too */
    int64_t program;          /* code, threads, connections, and the gaps between activations */
    int64_t total;            /* of host memory, which has the four at the top unless a GPU does */
    int64_t micro_batches;    /* how many this worker computes in a step */
    int64_t gradient_buffers; /* how many; each is as large as its trained weights */
    int64_t traffic;          /* the most that it receives in a step */
    int64_t snapshot;         /* held while a checkpoint is written; a part of the total */
    int64_t base_weights;     /* the part of `weights` that hp_model_set_base_dtype keeps */
    /* The part of those that the job's other workers on this host account for, as they use the same
     * copy. The workers' totals without it add up to what the host needs. */
    int64_t shared;
    /* Of a GPU's memory, and 0 for the CPU: the four at the top. There the activations
     * include the scratch memory of products and of the head. It leaves out what the driver takes.
     */
    int64_t device_total;
    /* The part of the total that a GPU needs in host memory: for what it sends and receives, for
     * swapped activations, and for the best weights. */
    int64_t staging;
} hp_memory_estimate;

/* Whether the code is being run only for its shapes: to measure it, or in a pipeline because
 * another stage computes it. */
HP_API bool hp_ctx_is_rehearsing(const hp_ctx *c);

/* Estimates from a dry run of a micro-batch, with the model's plan, wrappers and precision as they
 * are. It changes no parameter or buffer and draws no random number, but hooks do run. It needs no
 * job. */
HP_API hp_status hp_training_estimate_memory(hp_ctx *c, const hp_training_plan *plan,
                                             hp_memory_estimate *estimate);

/* Which modules are recomputed. Of those that match, in order, the first `full` are recomputed
 * whole, and the next `selective` with hp_policy_save_costly. */
typedef struct hp_recompute_choice {
    uint64_t size;
    int64_t modules;
    int64_t full;
    int64_t selective;
} hp_recompute_choice;

/* Puts recompute wrappers on as few of the modules that match `pattern` as bring the activations
 * down to `budget` bytes, and prefers selective ones, which cost far less time for each byte. It
 * replaces those that they had. If nothing fits, the HP_ERROR_MEMORY states the minimum. Under
 * tensor parallelism every worker calls it. `choice` may be NULL. */
HP_API hp_status hp_training_fit_activations(hp_ctx *c, const hp_training_plan *plan,
                                             const char *pattern, int64_t budget,
                                             hp_recompute_choice *choice);

/* Memory that some of a job's workers share, and what they need of it. */
typedef struct hp_memory_room {
    uint64_t size;
    int64_t limit; /* in bytes */
    int64_t needed;
    int64_t workers;  /* this one among them */
    const char *name; /* of the limit, as in "the machine's memory"; it lasts for ever */
} hp_memory_room;

/* Given the `bytes` that each worker needs, finds which of this worker's limits is the fullest: its
 * host's memory, or its cgroup's. `limit`, unless it is 0, stands in for both. Every worker calls
 * it. */
HP_API hp_status hp_training_find_room(hp_ctx *c, int64_t bytes, int64_t limit,
                                       hp_memory_room *room);

/* As hp_training_find_room, for the memory of the context's GPU, which other workers may share,
 * and this worker's HP_DEVICE_MEMORY. Under CUDA only what is free counts, with what those workers
 * hold. Every worker calls it, and one without a GPU finds no limit. */
HP_API hp_status hp_training_find_device_room(hp_ctx *c, int64_t bytes, int64_t limit,
                                              hp_memory_room *room);

/* Fails with HP_ERROR_MEMORY if the job's workers on this host need more than the machine has,
 * those in a cgroup more than its limit, or those on a GPU more than it has. `limit`, unless it is
 * 0, stands in for the first two. Every worker calls it. */
HP_API hp_status hp_training_check_memory(hp_ctx *c, const hp_training_plan *plan, int64_t limit);

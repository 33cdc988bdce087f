/* Spreads a model over a mesh from outside, without changing its code: data parallelism (DDP), ZeRO
 * (FSDP), and tensor and pipeline parallelism. docs/parallel.md tells which plan to pick.
 *
 *     build on meta -> hp_parallel_split -> hp_parallel_apply -> hp_module_to_empty -> optimizer
 *
 * Such a model trains with hp_trainer_step and is measured with hp_module_evaluate. hp_call on the
 * whole model works too if every worker makes it, and gives its outputs on all stages; it records
 * no gradients if the model is sharded or in stages, and in stages it updates no buffer. */
#pragma once

#include "hp/layout.h"
#include "hp/trainer.h"

/* How tensor parallelism divides a module. */
typedef enum hp_parallel_split_kind {
    HP_SPLIT_COLUMNS = 0,    /* column-wise: a linear layer, by its outputs, which stay sharded */
    HP_SPLIT_ROWS = 1,       /* row-wise: a linear layer, by its inputs */
    HP_SPLIT_VOCABULARY = 2, /* an embedding, by its entries */
    /* Sequence parallelism: any module that treats each position alone, such as a norm, by the
     * positions of its input [..., length, features]. If a model has one, the outputs of its
     * row-wise layers and embeddings are divided by positions too. */
    HP_SPLIT_SEQUENCE = 3
} hp_parallel_split_kind;

typedef struct hp_parallel_split_options {
    uint64_t size;
    int64_t blocks; /* equal parts that are each divided, such as 3 for a fused QKV */
    int64_t heads;  /* the heads in each part; a mesh that would divide a head is refused */
} hp_parallel_split_options;

/* Marks the modules that match `pattern`, as in hp/wrappers.h, in place of earlier marks. Marks do
 * nothing until a plan with a `tp` axis is applied. */
HP_API hp_status hp_parallel_split(hp_ctx *c, hp_module *m, const char *pattern,
                                   hp_parallel_split_kind kind,
                                   const hp_parallel_split_options *options);

/* For sharding by hand. Gives a layout to the parameters and buffers below `m` whose paths from
 * there match `pattern`, as by fnmatch(3), and publishes them under their paths. Each stays the
 * same tensor, but keeps only this worker's part, and loses its gradient. It is an error if nothing
 * matches.
 *
 * A tensor that has no layout yet must be the same on all the workers, as it is after they have
 * built it from one seed. On meta nothing is allocated, and hp_module_to_empty and
 * hp_module_init_parameters then make only the local part. Do it before making an optimizer. */
HP_API hp_status hp_module_distribute(hp_ctx *c, hp_module *m, const char *pattern,
                                      const hp_layout *layout);

typedef enum hp_pipeline_schedule {
    HP_PIPELINE_1F1B = 0,
    HP_PIPELINE_GPIPE = 1,
    HP_PIPELINE_INTERLEAVED = 2 /* 1F1B with several stages on each worker */
} hp_pipeline_schedule;

typedef struct hp_parallel_plan {
    uint64_t size;
    /* A mesh of all the job's workers, or an imagined one. Its axes are any of pp, dp, shard and
     * tp. */
    hp_mesh *mesh;
    /* ZeRO's level: what is sharded over `shard`, or over `dp` if there is no such axis. 0:
     * nothing. 1: the optimizer's state. 2: the gradients too. 3: the weights too. */
    int64_t zero;
    /* A pattern for the repeated blocks. ZeRO all-gathers their weights a block at a time. A
     * pipeline needs the pattern, and has its stage boundaries between blocks. */
    const char *blocks;

    int64_t schedule;          /* an hp_pipeline_schedule */
    int64_t stages_per_worker; /* in an interleaved pipeline; by default 2 */
    /* A loss function, which a pipeline needs. It gets one dry run, as in hp/planning.h, to find
     * what each block costs and where each parameter is used. */
    hp_summed_loss example;
    void *payload;
} hp_parallel_plan;

/* Applies a plan to a whole model, once, after its last parameter is added and before its optimizer
 * is made. Every worker calls it alike, and none waits for another. A plan that cannot work is
 * refused with the numbers; after any error the model is fit only to be destroyed.
 *
 * Each parameter stays the same tensor. One that is split or sharded becomes a DTensor, and one
 * that only other stages use goes to meta for good, and ignores writes. The model's own code sees
 * neither stages nor shards, and under `tp` its plain tensors count as replicated. */
HP_API hp_status hp_parallel_apply(hp_ctx *c, hp_module *model, const hp_parallel_plan *plan);

/* The model's plan in a line, with the blocks of each stage. It belongs to the innermost scope. */
HP_API const char *hp_parallel_describe(hp_ctx *c, hp_module *model);

/* A plain copy of all of the parameter at `path`, wherever it lies. Every worker calls it. */
HP_API hp_tensor hp_parallel_gather(hp_ctx *c, hp_module *model, const char *path);

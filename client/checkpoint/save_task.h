/* One save, as the thread that writes it sees it. That thread makes the collective calls too, so a
 * checkpoint counts as soon as it is written, whatever the program is doing. */
#pragma once

#include <semaphore.h>

#include "checkpoint/checkpoints.h"
#include "checkpoint/shard_writer.h"

/* What each worker tells the others. */
typedef struct save_outcome {
    shard_record shard;
    failure why; /* empty if all is well */
} save_outcome;

/* The context's thread makes and frees all of it. */
typedef struct save_task {
    background_thread thread;
    const hp_checkpoints *home; /* of which it reads only what never changes */
    checkpoint_id earlier;      /* which stays the newest if this fails */
    checkpoint_id id;
    file_path folder;
    json_t *keys; /* of the manifest */
    shard_writer shard;

    /* For each place in the crew: */
    save_outcome *outcomes;
    shard_record *shards;
    int64_t *starts;     /* and one more */
    output_file *copies; /* on a keeper, if there are several */
    size_t chunk_bytes;  /* that a worker sends a keeper at once */
    char *chunks;        /* its own, and then on a keeper one for each */

    save_outcome own;
    hp_status status;
    failure why;
    atomic_bool awaits_others; /* whose disks may be slower */
    atomic_bool is_done;
    sem_t done; /* posted after that */
} save_task;

/* The thread's function. */
void *save_task_run(void *task);

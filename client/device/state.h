/* What the files of client/device share about an open GPU, and no other layer sees. */
#pragma once

#include <stdatomic.h>

#include "device/block_pool.h"
#include "device/gpu.h"

/* Small blocks have segments of their own, so that one that lives long holds no large segment. */
typedef struct device_allocator {
    block_pool small;
    block_pool large;
    bool is_caching;
} device_allocator;

/* Pinned memory that has been freed, and that copies before `event` may still use. */
typedef struct retired_block {
    void *memory;
    size_t staged_bytes; /* 0 unless gpu_upload has filled it */
    gpu_event event;
} retired_block;

typedef struct pinned_allocator {
    block_pool pool;
    retired_block *retired; /* the oldest first */
    size_t retired_count;
    size_t retired_capacity;
    size_t staged_bytes; /* of all the retired blocks */
} pinned_allocator;

typedef struct gpu_state {
    phrase name;
    pid_t opened_by;
    device_allocator allocator;
    pinned_allocator pinned;
    struct loaded_module *modules;

    char *fault_file; /* from HP_DEVICE_FAULT_FILE, or NULL */
    /* Any thread may find the device lost. The first to claim that writes `loss`, then `is_lost`.
     */
    atomic_bool is_loss_claimed;
    atomic_bool is_lost;
    failure loss;
} gpu_state;

/* ---- status.c ---- */

/* Takes note of how a call to the driver ended, on any thread. Returns whether it is GPU_OK. */
bool gpu_note_status(gpu *g, gpu_status status, const failure *why);

/* Loses the device if its fault file exists. */
void gpu_poll_fault_file(gpu *g);

/* Records that there is no host memory for a GPU's books. Returns false. */
bool gpu_fail_for_host_memory(hp_ctx *c);

/* ---- event.c ---- */

/* gpu_event_record without a context. */
gpu_status gpu_event_mark(gpu *g, gpu_event *event, failure *why);

/* Waits for the stream, even a lost one, without counting that or reporting anything. */
void gpu_drain(gpu *g);

/* ---- allocator.c, pinned.c and launch.c ---- */

/* Reads the allocator's settings from the environment. */
bool gpu_allocator_init(hp_ctx *c, gpu *g);

/* gpu_allocate_pinned and gpu_free_pinned for what gpu_upload copies through. The first waits while
 * too much of that is still queued. */
void *gpu_allocate_staging(hp_ctx *c, gpu *g, size_t bytes);
void gpu_free_staging(gpu *g, void *memory, size_t bytes);

/* Gives the idle pinned segments back to the driver. */
void gpu_pinned_trim(gpu *g);

/* Each of these frees all of its part, once the stream has drained. */
void gpu_allocator_destroy(gpu *g);
void gpu_pinned_destroy(gpu *g);
void gpu_modules_destroy(gpu *g);

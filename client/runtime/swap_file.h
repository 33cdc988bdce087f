/* The swap file that activation offload writes to: a file without a name, and a thread that moves
 * buffers to it and back in the order asked. */
#pragma once

#include "hp/base.h"

typedef struct swap_file swap_file;

/* A part of the file. It belongs to the caller, who sets `bytes` and zeroes the rest. */
typedef struct swap_extent {
    size_t bytes;
    int64_t offset;
    struct swap_extent *below;
    struct swap_extent *above;

    /* The transfer that is pending, or was last made. */
    void *data;
    bool is_write;
    bool is_pending;
    int error;
    struct swap_extent *next_queued;
} swap_extent;

/* Creates the file in `folder`, and starts its thread. NULL after an error. */
swap_file *swap_file_open(hp_ctx *c, const char *folder);

/* Closes a file that has no extents left. NULL is ignored. */
void swap_file_close(hp_ctx *c, swap_file *self);

/* Finds `part` an offset in the file, and starts to write `data` there. */
void swap_file_write(swap_file *self, swap_extent *part, void *data);

/* Starts to read what was written. */
void swap_file_read(swap_file *self, swap_extent *part, void *data);

/* Waits until the transfer no longer uses its buffer. Gives its errno, or 0. */
int swap_file_wait(swap_file *self, swap_extent *part);

/* Frees the extent's space in the file, after cancelling or waiting for its transfer. */
void swap_file_remove(swap_file *self, swap_extent *part);

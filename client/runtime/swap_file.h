/* A file without a name, and a thread that moves buffers to it and back in the order asked. */
#pragma once

#include "hp/base.h"

typedef struct swap_file swap_file;

/* A part of the file. It belongs to the caller, who sets `bytes` and zeroes the rest. */
typedef struct extent {
    size_t bytes;
    int64_t offset;
    struct extent *below;
    struct extent *above;

    /* Its transfer: */
    void *data;
    bool is_write;
    bool is_pending;
    int error;
    struct extent *next_queued;
} extent;

/* NULL after an error. */
swap_file *swap_file_open(hp_ctx *c, const char *folder);

/* It must have no extents left. NULL is ignored. */
void swap_file_close(hp_ctx *c, swap_file *self);

/* Finds `part` a place, and starts to fill it. */
void swap_file_write(swap_file *self, extent *part, void *data);

/* Starts to read what was written. */
void swap_file_read(swap_file *self, extent *part, void *data);

/* Waits until the transfer no longer uses its buffer. Gives its errno, or 0. */
int swap_file_wait(swap_file *self, extent *part);

/* Frees the place, after calling off or waiting for a transfer. */
void swap_file_remove(swap_file *self, extent *part);

/* One worker's shard of a checkpoint, between its tensors and its file. */
#pragma once

#include "checkpoint/state_list.h"
#include "common/files/checkpoint_folder.h"

typedef struct shard_segment {
    tensor *holder; /* counted; NULL for the header */
    const char *data;
    size_t bytes;
} shard_segment;

/* The file's bytes are those of the segments, in order. All zeros is empty. */
typedef struct shard_writer {
    char *header;
    shard_segment *segments;
    size_t count;
} shard_writer;

/* Takes the items that have an `own`, as the tiles of the place `held_at` on the whole mesh, or
 * with NULL as this worker's. With `copies` it takes a snapshot. Destroy it in any case. */
bool shard_writer_init(hp_ctx *c, shard_writer *self, const state_list *state,
                       const mesh_location *held_at, bool copies);
void shard_writer_destroy(hp_ctx *c, shard_writer *self);

/* Any thread may call the rest. */

bool shard_writer_measure(const shard_writer *self, shard_record *out, failure *why);

/* Copies a range of the file's bytes. */
void shard_writer_read(const shard_writer *self, span wanted, char *out);

/* Writes one segment, and tells the launcher as it goes. */
void shard_writer_write(const shard_writer *self, size_t segment, output_file *file);

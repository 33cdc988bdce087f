/* One worker's shard of a checkpoint, between its tensors and its file. */
#pragma once

#include "checkpoint/state_list.h"
#include "common/files/shard.h"
#include "common/reduce/tree.h"

typedef struct shard_segment {
    tensor *owner; /* of the data; holds a reference, and is NULL for the header */
    const char *data;
    size_t bytes;
} shard_segment;

/* The file's bytes are those of the segments, in order. All zeros is empty. */
typedef struct shard_writer {
    char *header;
    shard_segment *segments;
    size_t count;
} shard_writer;

/* Takes the items that have an `own`, as the tiles of the location `held_at` on the whole mesh, or
 * with NULL as this worker's. With `copies` it takes a snapshot, as it always does of a GPU's
 * tensors. Destroy the writer in any case. */
bool shard_writer_init(hp_ctx *c, shard_writer *self, const state_list *state,
                       const mesh_location *held_at, bool copies);
void shard_writer_destroy(hp_ctx *c, shard_writer *self);

/* Any thread may call the three below. */

/* The size and checksum that the file will have. */
bool shard_writer_measure(const shard_writer *self, shard_record *out, failure *why);

/* Copies a range of the file's bytes. */
void shard_writer_read(const shard_writer *self, span wanted, char *out);

/* Writes one segment, and tells the launcher as it goes. */
void shard_writer_write(const shard_writer *self, size_t segment, output_file *file);

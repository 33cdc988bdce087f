/* A checkpoint's shards: one safetensors file for each worker, with that worker's tiles. */
#pragma once

#include "common/files/manifest.h"

file_path shard_path(const char *folder, size_t index);

/* Adds a tile of a tensor to the header of a shard. */
void shard_header_add(safetensors_header *header, const char *name, int dtype, const tile *part);

/* Both check a shard's size and checksum. */
bool shard_verify(const manifest *self, size_t index, failure *why);
bool shard_verify_file(const char *path, shard_record expected, failure *why);

/* A tile to read, from whichever shards overlap it. */
typedef struct tile_request {
    const char *name; /* of a tensor in the manifest */
    tile part;
    void *into;
    int64_t filled; /* the elements read so far; 0 to begin with */
} tile_request;

/* Reads the header of each shard once, and of its data only what is asked for. */
bool shards_read(const manifest *self, tile_request *requests, size_t count, failure *why);

/* A callback that shards_read_whole gives each tensor to. */
typedef bool whole_visitor(void *user, const char *name, const void *data, size_t bytes);

/* Visits the named tensors in order, with few in memory at once. It stops when the visitor returns
 * false, and then leaves `why` alone. */
bool shards_read_whole(const manifest *self, const char *const *names, size_t count,
                       whole_visitor *visit, void *user, failure *why);

/* Opens the shards until the manifest is closed, so that they can be read after their run has
 * removed them. It leaves out those that it cannot open, for a read to report. */
void shards_hold(manifest *self);

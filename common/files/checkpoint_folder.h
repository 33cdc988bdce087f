/* A checkpoint on disk, as docs/checkpoints.md describes it: a folder of shards and a manifest. */
#pragma once

#include "common/files/safetensors.h"
#include "common/reduce/tree.h"

enum { CHECKPOINT_VERSION = 1 };

#define MANIFEST_NAME "manifest.json"

/* Of a tensor in a manifest. */
#define ROLE_OF_PARAMETER "parameter"
#define ROLE_OF_BUFFER "buffer"
#define ROLE_OF_STATE "optimizer"

/* ---- The checkpoints in a folder ---- */

/* Serial numbers count a run's saves from 1. All zeros stands for no checkpoint. */
typedef struct checkpoint_id {
    int64_t serial;
    int64_t step;
} checkpoint_id;

/* The better of two checkpoints has more steps, or as many and a higher serial number. */
static inline bool checkpoint_is_better(checkpoint_id self, checkpoint_id other) {
    return self.step != other.step ? self.step > other.step : self.serial > other.serial;
}

/* The checkpoints that a search has found damaged: `worst` and all better ones, of those that were
 * saved up to `last_serial`. All zeros holds none. */
typedef struct checkpoint_range {
    checkpoint_id worst;
    int64_t last_serial;
} checkpoint_range;

file_path checkpoint_path(const char *parent, checkpoint_id id);

/* The best of those that have a manifest and are not `damaged`. A missing folder has none. */
bool checkpoint_find_best(const char *parent, checkpoint_range damaged, checkpoint_id *out,
                          failure *why);

/* The one with the highest serial number, finished or not. */
checkpoint_id checkpoint_find_last(const char *parent);

/* After the save of `saved` has counted: of those that are no better than it, removes the damaged
 * and the unfinished, and all but the best `keep` of the others. */
void checkpoint_prune(const char *parent, checkpoint_id saved, checkpoint_range damaged,
                      int64_t keep);

/* Removes the files that a save writes, and then the folder unless it has others. */
void checkpoint_remove(const char *folder);

/* ---- The manifest ---- */

typedef struct manifest {
    file_path folder;
    phrase name; /* of its file there */
    char *text;
    size_t length;
    json_t *root;
    bool is_too_new; /* it is sound, but of a later version */

    int64_t run; /* the same in all the checkpoints of one, through every resume */
    int64_t step;
    double time;
    json_t *settings;
    json_t *tensors;
    json_t *groups;
    json_t *shards;
} manifest;

/* All three check its checksum and its form. Close it in any case. */
bool manifest_read(manifest *self, const char *folder, failure *why);
bool manifest_read_named(manifest *self, const char *folder, const char *name, failure *why);
bool manifest_parse(manifest *self, const char *folder, const char *text, size_t length,
                    failure *why);
void manifest_close(manifest *self);

/* Reads the best manifest in a folder of checkpoints that can be read, and verifies no shard. False
 * if there is none. Close it in any case. */
bool checkpoint_read_best(const char *parent, manifest *out);

/* "" if it has none of that name. */
const char *manifest_setting(const manifest *self, const char *name);

/* What a manifest says of a shard. */
typedef struct shard_record {
    int64_t bytes;
    uint64_t hash;
} shard_record;

/* Adds the version, the shards and the checksum to the other keys, and writes them to `path`. As
 * MANIFEST_NAME, that commits the checkpoint. */
bool manifest_write(const char *path, json_t *keys, const shard_record *shards, int64_t count,
                    failure *why);

shard_record manifest_shard(const manifest *self, size_t index);

/* The tensor's role, or NULL if there is no such tensor. */
const char *manifest_find(const manifest *self, const char *name, tensor_info *out);

/* ---- The shards ---- */

file_path shard_path(const char *folder, size_t index);

/* Adds a tile of a tensor to the header of a shard. */
void shard_header_add(safetensors_header *header, const char *name, int dtype, const tile *part);

/* Both check its size and its checksum. */
bool shard_verify(const manifest *self, size_t index, failure *why);
bool shard_verify_file(const char *path, shard_record expected, failure *why);

typedef struct tile_request {
    const char *name; /* of a tensor in the manifest */
    tile part;
    void *into;
    int64_t filled; /* 0 to begin with */
} tile_request;

/* Reads the header of each shard once, and of its data only what is asked for. */
bool shards_read(const manifest *self, tile_request *requests, size_t count, failure *why);

/* Is given each tensor whole. */
typedef bool whole_visitor(void *user, const char *name, const void *data, size_t bytes);

/* Visits the named tensors in order, with few in memory at once. It stops when the visitor returns
 * false, and then leaves `why` alone. */
bool shards_read_whole(const manifest *self, const char *const *names, size_t count,
                       whole_visitor *visit, void *user, failure *why);

/* A checkpoint on disk, as docs/checkpoints.md describes it: a folder of shards and a manifest. */
#pragma once

#include "common/files/safetensors.h"
#include "common/tree.h"

enum { CHECKPOINT_VERSION = 1 };

#define MANIFEST_NAME "manifest.json"

/* Of a tensor in a manifest. */
#define ROLE_OF_PARAMETER "parameter"
#define ROLE_OF_BUFFER "buffer"
#define ROLE_OF_STATE "optimizer"

/* ---- The checkpoints in a folder ---- */

/* Serial numbers count the saves from 1, and tell which is newest even after going back. */
typedef struct checkpoint_id {
    int64_t serial;
    int64_t step;
} checkpoint_id;

file_path checkpoint_path(const char *parent, checkpoint_id id);

/* Of those that have a manifest and a serial number below `limit`. Its serial is 0 if none has. */
bool checkpoint_find_newest(const char *parent, int64_t limit, checkpoint_id *out, failure *why);

/* Of unfinished ones too. */
checkpoint_id checkpoint_find_last(const char *parent);

/* Up to the serial number `last`: removes unfinished ones, those that are `spoiled`, and all but
 * the newest `keep` of the others. */
void checkpoint_prune(const char *parent, int64_t last, span spoiled, int64_t keep);

/* ---- The manifest ---- */

typedef struct manifest {
    file_path folder;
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

/* Both check its checksum and its form. Close it in any case. */
bool manifest_read(manifest *self, const char *folder, failure *why);
bool manifest_parse(manifest *self, const char *folder, const char *text, size_t length,
                    failure *why);
void manifest_close(manifest *self);

/* Reads the best manifest in a folder of checkpoints that can be read, and verifies no shard. False
 * if there is none. Close it in any case. */
bool checkpoint_read_best(const char *parent, manifest *out);

/* What a manifest says of a shard. */
typedef struct shard_record {
    int64_t bytes;
    uint64_t hash;
} shard_record;

/* Adds the version, the shards and the checksum to the other keys, and so commits the checkpoint.
 */
bool manifest_write(const char *folder, json_t *keys, const shard_record *shards, int64_t count,
                    failure *why);

shard_record manifest_shard(const manifest *self, size_t index);

/* The tensor's role, or NULL if there is no such tensor. */
const char *manifest_find(const manifest *self, const char *name, stored_form *out);

/* ---- The shards ---- */

file_path shard_path(const char *folder, size_t index);

/* Adds a tile of a tensor to the header of a shard. */
void shard_header_add(safetensors_header *header, const char *name, int dtype, const tile *part);

/* Checks its size and its checksum. */
bool shard_verify(const manifest *self, size_t index, failure *why);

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

/* A checkpoint's manifest.json, which lists its settings, tensors and shards, and whose rename
 * commits it. docs/checkpoints.md describes the format. */
#pragma once

#include "common/files/safetensors.h"

enum { CHECKPOINT_VERSION = 2 };

#define MANIFEST_NAME "manifest.json"

/* The roles of the tensors in a manifest. */
#define ROLE_OF_PARAMETER "parameter"
#define ROLE_OF_BUFFER "buffer"
#define ROLE_OF_STATE "optimizer"

typedef struct manifest {
    file_path folder;
    phrase name; /* of its file in `folder` */
    char *text;  /* the file's bytes */
    size_t length;
    json_t *root;    /* as of CHECKPOINT_VERSION, whichever version `text` has */
    bool is_too_new; /* it is sound, but of a later version */

    int64_t run; /* the same in all the checkpoints of one run, through every resume */
    int64_t step;
    double time;
    json_t *settings;      /* see checkpoint_settings.h */
    json_t *setting_texts; /* what hp_checkpoints_setting answers, by name */
    json_t *tensors;
    json_t *groups;
    json_t *shards;

    int *held_shards; /* the descriptors that shards_hold has opened */
    size_t held_count;
} manifest;

/* Each of these three reads a manifest, checks its checksum and its form, and migrates an earlier
 * version. Close the manifest whether or not that succeeds. */
bool manifest_read(manifest *self, const char *folder, failure *why);
bool manifest_read_named(manifest *self, const char *folder, const char *name, failure *why);
bool manifest_parse(manifest *self, const char *folder, const char *text, size_t length,
                    failure *why);
void manifest_close(manifest *self);

/* What a manifest says of a shard. */
typedef struct shard_record {
    int64_t bytes;
    uint64_t hash;
} shard_record;

/* Adds the version, the shards and the checksum to the other keys, and writes them to `path`. As
 * MANIFEST_NAME, that commits the checkpoint. */
bool manifest_write(const char *path, json_t *keys, const shard_record *shards, int64_t count,
                    failure *why);

/* All zeros if the manifest has no shard of that index. */
shard_record manifest_shard(const manifest *self, size_t index);

/* Gives a tensor's dtype and whole shape. Returns its role, or NULL if there is no such tensor. */
const char *manifest_find(const manifest *self, const char *name, tensor_info *out);

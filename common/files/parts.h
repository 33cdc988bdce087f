/* A checkpoint that workers write without talking to each other, as docs/checkpoints.md describes
 * it. Each part of the state is a shard with a manifest of its own. Once one folder has all the
 * parts, they are joined into an ordinary checkpoint. */
#pragma once

#include "common/files/checkpoint_folder.h"

/* Names the parts that fit together. All zeros stands for none. */
typedef struct parts_id {
    int64_t step;
    int64_t count;
    uint64_t plan; /* a hash of how the state is divided */
} parts_id;

/* A set with more steps is better. Those with as many have some fixed order. */
bool parts_is_better(parts_id self, parts_id other);

/* The folder of a set of parts. */
file_path parts_path(const char *parent, parts_id id);

/* The name of one part's manifest in its set's folder. */
phrase parts_manifest_name(int64_t part);

/* The best set in a folder of checkpoints that is worse than `limit`, whether whole or not. */
parts_id parts_find_below(const char *parent, parts_id limit);

/* Whether a folder of checkpoints has one part of a set, or all of them. */
bool parts_has(const char *parent, parts_id id, int64_t part);
bool parts_has_all(const char *parent, parts_id id);

/* Reads a part's manifest, and checks its shard against that. Close the manifest in any case. */
bool parts_verify(const char *parent, parts_id id, int64_t part, manifest *out, failure *why);

/* Turns a whole set into the checkpoint with that serial number. A kill leaves one or the other. */
bool parts_join(const char *parent, parts_id id, int64_t serial, failure *why);

/* Removes the sets with up to so many steps. */
void parts_prune(const char *parent, int64_t step);

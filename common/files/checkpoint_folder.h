/* A folder of checkpoints on disk: their names, which is the best, and which to remove.
 * docs/checkpoints.md describes the format. */
#pragma once

#include "common/files/manifest.h"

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

/* Finds the best checkpoint that has a manifest and is not `damaged`. A missing folder has none. */
bool checkpoint_find_best(const char *parent, checkpoint_range damaged, checkpoint_id *out,
                          failure *why);

/* Likewise finds the best of those with fewer steps than `step`. */
bool checkpoint_find_before(const char *parent, int64_t step, checkpoint_id *out, failure *why);

/* The best of those with fewer steps than `step` that have no manifest. */
checkpoint_id checkpoint_find_unfinished(const char *parent, int64_t step);

/* The checkpoint with the highest serial number, finished or not. */
checkpoint_id checkpoint_find_last(const char *parent);

/* Reads the best manifest in a folder of checkpoints that can be read, and verifies no shard. False
 * if there is none. Close the manifest in any case. */
bool checkpoint_read_best(const char *parent, manifest *out);

/* Call it before the manifest of `step` is written. It adds to its keys a hash of the folder's
 * checkpoint before, if there is one, by which a later change to that shows. */
void checkpoint_note_previous(const char *parent, int64_t step, json_t *keys);

/* Whether `later` has such a note of the checkpoint `id`, and its manifest no longer fits it. */
bool checkpoint_has_changed(const manifest *self, checkpoint_id id, const manifest *later);

/* Call it once `saved` has counted. Of the checkpoints that are no better than that, it removes the
 * damaged and the unfinished, and all but the best `keep` of the others. */
void checkpoint_prune(const char *parent, checkpoint_id saved, checkpoint_range damaged,
                      int64_t keep);

/* Removes the files that a save writes, and then the folder unless it has others. */
void checkpoint_remove(const char *folder);

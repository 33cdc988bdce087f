/* One model's part of the cache, in huggingface_hub's layout:
 *
 *   models--OWNER--NAME/blobs/CHECKSUM           a file's contents
 *                       snapshots/COMMIT/FILE    a link to a blob
 *                       .no_exist/COMMIT/FILE    an empty file, if the commit has no such file
 *                       refs/REVISION            the commit that a branch or tag last had
 *   .locks/models--OWNER--NAME/CHECKSUM.lock     held with flock by whoever writes the blob
 *
 * Every name that is given here must have passed the checks of names.h. */
#pragma once

#include <stdatomic.h>

#include "common/files/file.h"
#include "common/text/text.h"

typedef struct hub_cache {
    file_path folder;
    file_path locks;
} hub_cache;

/* It touches no file. */
hub_cache hub_cache_locate(const char *root, const char *model);

file_path hub_cache_snapshot(const hub_cache *self, const char *commit);
file_path hub_cache_blob(const hub_cache *self, const char *checksum);

typedef enum file_presence { FILE_UNKNOWN, FILE_PRESENT, FILE_ABSENT } file_presence;

file_presence hub_cache_find(const hub_cache *self, const char *commit, const char *file);

/* The first puts a blob into a snapshot, and the second notes that the commit has no such file. */
bool hub_cache_link(const hub_cache *self, const char *commit, const char *file,
                    const char *checksum, failure *why);
bool hub_cache_note_absent(const hub_cache *self, const char *commit, const char *file,
                           failure *why);

/* The revision's commit, or "". */
phrase hub_cache_read_ref(const hub_cache *self, const char *revision);
bool hub_cache_write_ref(const hub_cache *self, const char *revision, const char *commit,
                         failure *why);

/* Waits for the lock of this name for as long as some download advances. Gives a descriptor, which
 * holds the lock until it is closed, or -1 after a failure. */
int hub_cache_lock(const hub_cache *self, const char *name, const atomic_bool *is_cancelled,
                   failure *why);

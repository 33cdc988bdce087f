/* Which workers see the same folder under one name. Equal host names prove nothing either way. */
#pragma once

#include "comm/job/group.h"
#include "io/file.h"

enum { MOST_HOLDERS = 2 };

typedef struct folder_map {
    int32_t *leaders; /* for each active worker, the place of the first that sees its folder */
    /* The leaders whose folders get whole checkpoints: the only one, or else two. */
    int32_t holders[MOST_HOLDERS];
    phrase holder_hosts[MOST_HOLDERS];
    int holder_count;
    int64_t stamp; /* when the map was made, in Unix microseconds on the first worker */
    bool has_lock;
    int lock;
} folder_map;

/* Every active worker calls it, again after each reconfiguration. It makes the folder and locks it
 * against other jobs. The map must be all zeros at first; destroy it in any case. */
bool folder_map_make(hp_ctx *c, folder_map *self, const char *folder);

/* As folder_map_make, for a job that only reads. It touches no file, and takes each worker's folder
 * to be private. */
bool folder_map_make_private(hp_ctx *c, folder_map *self);
void folder_map_destroy(hp_ctx *c, folder_map *self);

/* Whether the worker at a place sees a folder that gets whole checkpoints. */
bool folder_map_sees_holder(const folder_map *self, int64_t place);

/* Names the hosts of the leaders that `marks` has set, as in "host a and host b". */
phrase folder_map_describe(hp_ctx *c, const folder_map *self, const bool *marks);

/* Which workers see the same folder under one name. Equal host names prove nothing either way. */
#pragma once

#include "comm/job/group.h"
#include "io/file.h"

enum { MOST_HOLDERS = 2 };

typedef struct folder_map {
    int32_t *leaders; /* for each place in the crew, the first that sees its folder */
    /* The leaders whose folders get everything: the only one, or else two. */
    int32_t holders[MOST_HOLDERS];
    phrase holder_hosts[MOST_HOLDERS];
    int holder_count;
    int64_t stamp; /* when it was made, in Unix microseconds on the leading worker */
    bool has_lock;
    int lock;
} folder_map;

/* Every worker calls it, again for each new crew. It makes the folder and locks it against other
 * jobs. The map must be all zeros at first; destroy it in any case. */
bool folder_map_make(hp_ctx *c, folder_map *self, const char *folder);

/* The same for a job that only reads. It touches no file, and takes each folder to be private. */
bool folder_map_make_private(hp_ctx *c, folder_map *self);
void folder_map_destroy(hp_ctx *c, folder_map *self);

bool folder_map_sees_holder(const folder_map *self, int64_t place);

/* As in "host a and host b": those whose leaders are marked. */
phrase folder_map_describe(hp_ctx *c, const folder_map *self, const bool *marks);

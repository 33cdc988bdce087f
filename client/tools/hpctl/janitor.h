/* A process that outlives the launcher by a moment, to clean up if it is killed outright. */
#pragma once

#include <sys/types.h>

#include "common/failure.h"

typedef struct janitor {
    pid_t pid;
    int pipe; /* when its last holder is gone, the janitor acts */
} janitor;

/* Must come before any thread. `folder`, unless NULL, is removed in the end. */
bool janitor_start(janitor *self, const char *folder, failure *why);

/* Both are safe between fork and exec. */
void janitor_watch(const janitor *self, pid_t group);
void janitor_forget(const janitor *self, pid_t group);

/* Lets it clean up, and waits for it. */
void janitor_finish(janitor *self);

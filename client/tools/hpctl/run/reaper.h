/* The reaper: a process that outlives the launcher by a moment, to clean up if it is killed
 * outright. */
#pragma once

#include <sys/types.h>

#include "common/failure.h"

typedef struct reaper {
    pid_t pid;
    int pipe; /* when its last holder is gone, the reaper cleans up */
} reaper;

/* Forks the reaper, which must come before any thread. `folder`, unless NULL, is removed in the
 * end. */
bool reaper_start(reaper *self, const char *folder, failure *why);

/* These two add and remove a process group to kill. They are safe between fork and exec. */
void reaper_watch(const reaper *self, pid_t group);
void reaper_forget(const reaper *self, pid_t group);

/* Lets the reaper clean up, and waits for it. */
void reaper_finish(reaper *self);

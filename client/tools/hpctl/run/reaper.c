/* Reads process groups from a pipe, and kills those that are left when the pipe closes. */
#include "hpctl/run/reaper.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/wire/wire.h"
#include "hpctl/support/private_daemon.h"

enum { MOST_GROUPS = WIRE_MAX_WORLD_SIZE + 1, DYING_POLL_MICROSECONDS = 5000, DYING_POLLS = 100 };

/* A positive number is a group to watch, and a negative one a group to forget. */
static size_t read_groups(int pipe, pid_t *groups) {
    size_t count = 0;
    for (pid_t group; TEMP_FAILURE_RETRY(read(pipe, &group, sizeof group)) == sizeof group;) {
        if (group > 0 && count < MOST_GROUPS)
            groups[count++] = group;
        for (size_t i = 0; i < count; i++)
            if (groups[i] == -group)
                groups[i] = groups[--count];
    }
    return count;
}

_Noreturn static void serve(int pipe, const char *folder) {
    static pid_t groups[MOST_GROUPS];
    setsid(); /* out of reach of a signal to the launcher's group */
    close(STDIN_FILENO);
    close(STDOUT_FILENO);
    close(STDERR_FILENO);
    size_t count = read_groups(pipe, groups);
    for (size_t i = 0; i < count; i++)
        kill(-groups[i], SIGKILL);
    /* A daemon that has yet to die could still add a file. */
    for (int poll = 0; folder && poll < DYING_POLLS && access(folder, F_OK) == 0; poll++) {
        if (poll > 0)
            usleep(DYING_POLL_MICROSECONDS);
        private_daemon_remove_folder(folder);
    }
    _exit(EXIT_SUCCESS);
}

bool reaper_start(reaper *self, const char *folder, failure *why) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return FAIL(why, "cannot make a pipe: %s", strerror(errno));
    *self = (reaper){.pid = fork(), .pipe = ends[1]};
    if (self->pid == 0) {
        close(ends[1]);
        serve(ends[0], folder);
    }
    close(ends[0]);
    return self->pid > 0 || FAIL(why, "cannot start a process: %s", strerror(errno));
}

void reaper_watch(const reaper *self, pid_t group) {
    TEMP_FAILURE_RETRY(write(self->pipe, &group, sizeof group));
}

void reaper_forget(const reaper *self, pid_t group) {
    reaper_watch(self, -group);
}

void reaper_finish(reaper *self) {
    if (self->pid <= 0)
        return;
    close(self->pipe);
    TEMP_FAILURE_RETRY(waitpid(self->pid, NULL, 0));
}

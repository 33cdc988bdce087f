/* Finds which workers share a folder: each leaves a probe file in its own, and looks for the
 * others'. It also locks the folder against other jobs. */
#include "checkpoint/folder_map.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/clock.h"

static file_path probe_path(const char *folder, int64_t stamp, int64_t place) {
    return path_in(folder, phrase_format(".probe-%" PRId64 "-%" PRId64, stamp, place).text);
}

/* Opens a file that it may have to create. Returns its descriptor, or -1 after an error. */
static int create(hp_ctx *c, const char *folder, const char *path) {
    int descriptor = ctx_ok(c) ? open(path, O_RDWR | O_CREAT | O_CLOEXEC, DEFFILEMODE) : -1;
    if (descriptor < 0)
        ctx_set_error(c, HP_ERROR_FILE, "cannot write in %s: %s", folder, strerror(errno));
    return descriptor;
}

/* Every worker takes the lock, shared, so that it outlasts the loss of any. One that comes first to
 * a folder makes sure that nobody else has it. Some file systems have no locks. */
static void take_lock(hp_ctx *c, folder_map *self, const char *folder, bool comes_first) {
    if (self->has_lock)
        return;
    self->lock = create(c, folder, path_in(folder, ".lock").text);
    self->has_lock = self->lock >= 0;
    if (!self->has_lock)
        return;
    if ((comes_first && flock(self->lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) ||
        (flock(self->lock, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK))
        ctx_set_error(c, HP_ERROR_FILE, "%s is in use by another run", folder);
}

/* On a later visit a worker of this job may have the lock, even one that is frozen or cut off. */
static bool is_first_visit(const job *joined) {
    return joined->reconfigurations == 0 ||
           (joined->reconfigurations == 1 && !joined->member.generation->last_commit);
}

static void find_leaders(hp_ctx *c, folder_map *self, const char *folder) {
    hp_comm_options options = {sizeof options, .label = "who shares the folder"};
    self->stamp = (int64_t)(clock_unix() * 1e6);
    hp_comm_broadcast(c, &self->stamp, 1, HP_INT64, 0, &options);
    file_path own = probe_path(folder, self->stamp, c->comm->job->place);
    int probe = create(c, folder, own.text);
    if (probe < 0)
        return;
    close(probe);
    hp_comm_barrier(c, &options);
    int32_t leader = 0;
    while (leader < c->comm->job->place &&
           !path_exists(probe_path(folder, self->stamp, leader).text))
        leader++;
    if (leader == c->comm->job->place)
        take_lock(c, self, folder, is_first_visit(c->comm->job));
    hp_comm_all_gather(c, &leader, self->leaders, 1, HP_INT32, &options);
    take_lock(c, self, folder, false);
    unlink(own.text);
}

/* The first holder is the first worker. The second is on another host, if there is one. */
static void choose_holders(const job *joined, folder_map *self) {
    self->holder_count = 1;
    for (int32_t place = 1; place < joined->size; place++) {
        bool is_better =
            self->holder_count == 1 ||
            (strcmp(job_host_of(joined, self->holders[1]), job_host_of(joined, 0)) == 0 &&
             strcmp(job_host_of(joined, place), job_host_of(joined, 0)) != 0);
        if (self->leaders[place] == place && is_better) {
            self->holders[1] = place;
            self->holder_count = MOST_HOLDERS;
        }
    }
    for (int i = 0; i < self->holder_count; i++)
        self->holder_hosts[i] = phrase_format("%s", job_host_of(joined, self->holders[i]));
}

bool folder_map_make_private(hp_ctx *c, folder_map *self) {
    self->leaders = memory_array(c, (size_t)c->comm->job->size, sizeof *self->leaders);
    for (int32_t place = 0; self->leaders && place < c->comm->job->size; place++)
        self->leaders[place] = place;
    self->holder_count = 1;
    return ctx_ok(c);
}

bool folder_map_make(hp_ctx *c, folder_map *self, const char *folder) {
    const job *joined = c->comm->job;
    failure why;
    memory_free(c, self->leaders);
    self->leaders = memory_array(c, (size_t)joined->size, sizeof *self->leaders);
    if (!self->leaders || !file_check(c, folder_make(folder, &why), &why))
        return false;
    find_leaders(c, self, folder);
    choose_holders(joined, self);
    if (ctx_ok(c) && self->holder_count > 1 && joined->reconfigurations == 0 && joined->place == 0)
        ctx_warn(c,
                 "the workers do not share %s, so host %s and host %s each get whole checkpoints",
                 folder, job_host_of(joined, 0), job_host_of(joined, self->holders[1]));
    return ctx_ok(c);
}

void folder_map_destroy(hp_ctx *c, folder_map *self) {
    if (self->has_lock)
        close(self->lock);
    memory_free(c, self->leaders);
}

bool folder_map_sees_holder(const folder_map *self, int64_t place) {
    for (int i = 0; i < self->holder_count; i++)
        if (self->leaders[place] == self->holders[i])
            return true;
    return false;
}

phrase folder_map_describe(hp_ctx *c, const folder_map *self, const bool *marks) {
    phrase text = {""};
    for (int32_t place = 0; place < c->comm->job->size; place++)
        if (self->leaders[place] == place && marks[place])
            text_append(text.text, sizeof text.text, "%shost %s", *text.text ? " and " : "",
                        job_host_of(c->comm->job, place));
    return text;
}

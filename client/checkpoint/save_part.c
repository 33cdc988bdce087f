/* Writes one part of an emergency save, and joins a whole set into a checkpoint. Workers that share
 * a folder keep out of each other's way by locks on the bytes of one file: one byte for each part,
 * and one for joining them. */
#include "checkpoint/save_part.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "checkpoint/search.h"
#include "checkpoint/settings.h"
#include "checkpoint/shard_writer.h"
#include "checkpoint/state_manifest.h"
#include "common/clock.h"

enum { LOCK_POLL_MICROSECONDS = 10000 };

void checkpoints_adopt(hp_checkpoints *self, checkpoint_id id) {
    self->newest = id;
    self->best_known = (held_checkpoint){.step = id.step};
    self->last_serial = max_i64(self->last_serial, id.serial);
    self->asked_serial = 0;
    self->found_is_stale = true;
}

static bool is_saved(const hp_checkpoints *self, int64_t step) {
    checkpoint_id best = checkpoints_find_local_best(self);
    return best.serial > 0 && best.step >= step;
}

/* The lock's owner may be frozen, and some file systems have no locks, so it may return without the
 * lock. Two writers of one part then write the same bytes, under temporary names of their own. */
static void lock_byte(const hp_checkpoints *self, int descriptor, int64_t byte) {
    struct flock range = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
    double deadline = clock_monotonic() + self->job->settings.timeout;
    while (fcntl(descriptor, F_OFD_SETLK, &range) != 0 && (errno == EAGAIN || errno == EACCES) &&
           clock_monotonic() < deadline)
        usleep(LOCK_POLL_MICROSECONDS);
}

static bool write_files(const hp_checkpoints *self, const state_part *own,
                        const shard_writer *shard, json_t *keys, failure *why) {
    file_path folder = parts_path(self->folder.text, own->set);
    shard_record record;
    if (!folder_make(folder.text, why) || !shard_writer_measure(shard, &record, why))
        return false;
    output_file file;
    output_open_attempt(&file, shard_path(folder.text, (size_t)own->number).text,
                        (uint64_t)self->job->rank);
    for (size_t i = 0; i < shard->count; i++)
        shard_writer_write(shard, i, &file);
    return output_commit(&file, why) &&
           manifest_write(path_in(folder.text, parts_manifest_name(own->number).text).text, keys,
                          &record, 1, why);
}

static void write_part(hp_ctx *c, hp_checkpoints *self, const state_part *own) {
    checkpoints_require_optimizer(c, self, own->optimizer);
    json_t *keys =
        checkpoints_describe_state(c, self, own->state, own->optimizer, own->set.step, NULL);
    shard_writer shard = {0};
    failure why;
    if (shard_writer_init(c, &shard, own->state, &own->held_at, false))
        file_check(c, write_files(self, own, &shard, keys, &why), &why);
    shard_writer_destroy(c, &shard);
    json_decref(keys);
}

static void join_if_whole(hp_ctx *c, const hp_checkpoints *self, parts_id set) {
    const char *parent = self->folder.text;
    /* The active workers may yet save this step under the next number. */
    int64_t serial = max_i64(self->last_serial, checkpoint_find_last(parent).serial) + 2;
    failure why;
    if (!is_saved(self, set.step) && parts_has_all(parent, set))
        file_check(c, parts_join(parent, set, serial, &why), &why);
}

checkpoint_id checkpoints_save_part(hp_ctx *c, hp_checkpoints *self, const state_part *own) {
    const char *parent = self->folder.text;
    int locks =
        open(path_in(parent, ".parts.lock").text, O_RDWR | O_CREAT | O_CLOEXEC, DEFFILEMODE);
    lock_byte(self, locks, own->number + 1);
    /* In this order, since joining takes the part away and makes the checkpoint in one rename. */
    if (!parts_has(parent, own->set, own->number) && !is_saved(self, own->set.step))
        write_part(c, self, own);
    lock_byte(self, locks, 0);
    if (ctx_ok(c))
        join_if_whole(c, self, own->set);
    if (locks >= 0)
        close(locks);
    return checkpoints_find_local_best(self);
}

/* Finds the checkpoint with the most steps of which any host has a sound copy. The workers that see
 * a copy share the work of verifying it. */
#include "checkpoint/search.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#include "checkpoint/holders.h"
#include "common/files/checkpoint_settings.h"
#include "common/files/parts.h"
#include "common/files/shard.h"

/* The state of a folder's copy of a checkpoint. Of a folder's reports, the highest counts. */
typedef enum copy_status { COPY_ABSENT, COPY_SOUND, COPY_DAMAGED, COPY_UNREADABLE } copy_status;

/* What one worker has found in its share of a copy. */
typedef struct copy_report {
    copy_status status;
    uint64_t manifest_hash;
    failure why;
} copy_report;

/* The best checkpoint in one folder that has not been tried yet. */
typedef struct checkpoint_candidate {
    checkpoint_id id;
    int64_t run; /* 0 if its manifest cannot tell */
    uint64_t settings_hash;
} checkpoint_candidate;

typedef struct checkpoint_search {
    hp_checkpoints *checkpoints;
    const int32_t *leaders;
    int64_t place;
    int64_t size;
    checkpoint_candidate *candidates; /* each folder's, at its leader's place */
    copy_report *reports;
} checkpoint_search;

static checkpoint_candidate find_candidate(hp_ctx *c, const checkpoint_search *self) {
    const hp_checkpoints *checkpoints = self->checkpoints;
    const char *folder = checkpoints->folder.text;
    checkpoint_candidate own = {0};
    manifest found = {0};
    failure why;
    if (file_check(c, checkpoint_find_best(folder, checkpoints->damaged, &own.id, &why), &why) &&
        own.id.serial > 0 && manifest_read(&found, checkpoint_path(folder, own.id).text, &why)) {
        own.run = found.run;
        own.settings_hash = checkpoint_settings_hash(found.settings);
    }
    manifest_close(&found);
    checkpoint_id last = checkpoint_find_last(folder);
    if (checkpoints->damaged.last_serial == 0 && checkpoint_is_better(last, own.id) &&
        !checkpoints->options.only_loads)
        ctx_warn(c, "passing over %s, which has no " MANIFEST_NAME ", as when a save is cut off",
                 checkpoint_path(folder, last).text);
    return own;
}

/* Refuses folders of different runs, as a save would prune the other run's. Runs that were begun
 * apart with equal settings count as one. Once the job is under way, each newcomer has compared its
 * own checkpoint's settings with the job's. */
static bool check_one_run(hp_ctx *c, const checkpoint_search *self) {
    for (int64_t place = 0, known = -1; self->checkpoints->run == 0 && place < self->size;
         place++) {
        const checkpoint_candidate *next = &self->candidates[place];
        if (next->run == 0)
            continue;
        if (known >= 0 && next->run != self->candidates[known].run &&
            next->settings_hash != self->candidates[known].settings_hash)
            return CTX_FAIL(
                c, HP_ERROR_STATE,
                "the checkpoints on host %s and those on host %s are of different runs; "
                "move one of the folders away",
                job_host_of(c->comm->job, known), job_host_of(c->comm->job, place));
        known = place;
    }
    return true;
}

static void warn_of_older(hp_ctx *c, const checkpoint_search *self, checkpoint_id newest) {
    for (int64_t place = 0; self->place == 0 && place < self->size; place++) {
        checkpoint_id other = self->candidates[place].id;
        if (other.serial > 0 && other.step != newest.step)
            ctx_warn(c, "host %s has only step %" PRId64 ", where another has step %" PRId64,
                     job_host_of(c->comm->job, place), other.step, newest.step);
    }
}

static checkpoint_id choose_candidate(hp_ctx *c, const checkpoint_search *self) {
    checkpoint_candidate own = self->leaders[self->place] == self->place
                                   ? find_candidate(c, self)
                                   : (checkpoint_candidate){0};
    checkpoint_id newest = {0};
    if (!checkpoints_all_gather(c, &own, self->candidates, sizeof own, "the newest checkpoint") ||
        !check_one_run(c, self))
        return newest;
    for (int64_t place = 0; place < self->size; place++)
        if (checkpoint_is_better(self->candidates[place].id, newest))
            newest = self->candidates[place].id;
    return newest;
}

/* Such an error says nothing of the file, which must not count as damaged: the next save would
 * remove it. */
static bool is_transient(int error) {
    return error == EACCES || error == EPERM || error == EMFILE || error == ENFILE ||
           error == ENOMEM || error == ESTALE || error == EIO || error == ETIMEDOUT;
}

static void verify_own_share(const checkpoint_search *self, checkpoint_id id, copy_report *out) {
    manifest *found = &self->checkpoints->found;
    size_t sharers = 0;
    size_t own = 0;
    for (int64_t place = 0; place < self->size; place++) {
        own = place == self->place ? sharers : own;
        sharers += self->leaders[place] == self->leaders[self->place];
    }
    errno = 0;
    bool is_sound =
        manifest_read(found, checkpoint_path(self->checkpoints->folder.text, id).text, &out->why);
    for (size_t i = own; is_sound && i < json_array_size(found->shards); i += sharers)
        is_sound = shard_verify(found, i, &out->why);
    bool is_unreadable = found->is_too_new || is_transient(errno);
    out->status = is_sound ? COPY_SOUND : is_unreadable ? COPY_UNREADABLE : COPY_DAMAGED;
    out->manifest_hash = is_sound ? XXH3_64bits(found->text, found->length) : 0;
}

/* Leaves each folder's worst report at its leader's place, and tells of the bad copies. */
static void combine_reports(hp_ctx *c, checkpoint_search *self) {
    for (int64_t place = 0; place < self->size; place++) {
        const copy_report *given = &self->reports[place];
        copy_report *of_folder = &self->reports[self->leaders[place]];
        if (given->status > of_folder->status)
            *of_folder = *given;
    }
    for (int64_t place = 0; place < self->size; place++) {
        const copy_report *given = &self->reports[place];
        if (given->status == COPY_UNREADABLE)
            file_check(c, false, &given->why);
        if (given->status != COPY_DAMAGED || self->leaders[place] != place)
            continue;
        if (!*self->checkpoints->first_damage.text)
            self->checkpoints->first_damage = given->why;
        if (self->place == 0)
            ctx_warn(c, "passing over a damaged checkpoint on host %s: %s",
                     job_host_of(c->comm->job, place), given->why.text);
    }
}

/* Sets `has_newest`. Returns the first place that has a sound copy, or -1. */
static int64_t mark_sound_copies(const checkpoint_search *self) {
    int64_t source = -1;
    for (int64_t place = 0; place < self->size; place++) {
        const copy_report *given = &self->reports[self->leaders[place]];
        if (source < 0 && given->status == COPY_SOUND)
            source = place;
        self->checkpoints->has_newest[place] =
            source >= 0 && given->status == COPY_SOUND &&
            given->manifest_hash == self->reports[source].manifest_hash;
    }
    return source;
}

static void broadcast_manifest(hp_ctx *c, hp_checkpoints *checkpoints, int64_t source) {
    hp_comm_options options = {sizeof options, .label = "the checkpoint's manifest"};
    int64_t length = (int64_t)checkpoints->found.length;
    hp_comm_broadcast(c, &length, 1, HP_INT64, source, &options);
    char *text = ctx_ok(c) ? memory_allocate(c, (size_t)length) : NULL;
    if (text && c->comm->job->place == source)
        memcpy(text, checkpoints->found.text, (size_t)length);
    hp_comm_broadcast(c, text, length, HP_UINT8, source, &options);
    manifest_close(&checkpoints->found);
    failure why;
    file_path folder = checkpoint_path(checkpoints->folder.text, checkpoints->newest);
    if (text && ctx_ok(c))
        file_check(c, manifest_parse(&checkpoints->found, folder.text, text, (size_t)length, &why),
                   &why);
    memory_free(c, text);
}

/* Returns whether the search is over. */
static bool try_candidate(hp_ctx *c, checkpoint_search *self, checkpoint_id id) {
    checkpoint_id own = self->candidates[self->leaders[self->place]].id;
    copy_report seen;
    memset(&seen, 0, sizeof seen);
    manifest_close(&self->checkpoints->found);
    if (own.serial == id.serial && own.step == id.step)
        verify_own_share(self, id, &seen);
    if (!checkpoints_all_gather(c, &seen, self->reports, sizeof seen,
                                "whether the checkpoint is sound"))
        return true;
    combine_reports(c, self);
    if (self->reports[self->leaders[self->place]].status == COPY_DAMAGED)
        self->checkpoints->damaged =
            (checkpoint_range){.worst = id, .last_serial = self->checkpoints->last_serial};
    int64_t source = mark_sound_copies(self);
    if (source >= 0) {
        warn_of_older(c, self, id);
        self->checkpoints->newest = id;
        broadcast_manifest(c, self->checkpoints, source);
    }
    return source >= 0 || !ctx_ok(c);
}

/* Sets `lacks_copy` from the folders that `has_newest` marks. */
static void count_copies(hp_checkpoints *self) {
    int copies = 0;
    for (int64_t place = 0; place < self->job->size; place++)
        copies += self->map.leaders[place] == place && self->has_newest[place];
    self->lacks_copy = self->newest.serial > 0 && copies < self->map.holder_count;
}

bool checkpoints_search(hp_ctx *c, hp_checkpoints *checkpoints) {
    checkpoint_search self = {.checkpoints = checkpoints,
                              .leaders = checkpoints->map.leaders,
                              .place = c->comm->job->place,
                              .size = c->comm->job->size};
    self.candidates = memory_array(c, (size_t)self.size, sizeof *self.candidates);
    self.reports = memory_array(c, (size_t)self.size, sizeof *self.reports);
    checkpoints->newest = (checkpoint_id){0};
    checkpoints->damaged = (checkpoint_range){0};
    checkpoints->first_damage = (failure){""};
    checkpoints->last_serial =
        max_i64(checkpoints->last_serial, checkpoint_find_last(checkpoints->folder.text).serial);
    hp_comm_all_reduce(c, &checkpoints->last_serial, &checkpoints->last_serial, 1, HP_INT64,
                       HP_COMM_MAX,
                       &(hp_comm_options){sizeof(hp_comm_options), .label = "the last checkpoint"});
    while (ctx_ok(c)) {
        checkpoint_id tried = choose_candidate(c, &self);
        if (tried.serial == 0 || try_candidate(c, &self, tried))
            break;
    }
    memory_free(c, self.candidates);
    memory_free(c, self.reports);
    if (!ctx_ok(c))
        return false;
    checkpoints->found_is_stale = false;
    if (checkpoints->newest.serial > 0)
        checkpoints->run = checkpoints->found.run;
    else if (checkpoints->run == 0)
        checkpoints->run = checkpoints->map.stamp;
    /* No wait would mend a checkpoint that is damaged. */
    if (*checkpoints->first_damage.text || checkpoints->newest.step > checkpoints->best_known.step)
        checkpoints->best_known = (held_checkpoint){.step = checkpoints->newest.step};
    count_copies(checkpoints);
    return true;
}

bool checkpoints_search_sound(hp_ctx *c, hp_checkpoints *self) {
    return checkpoints_search(c, self) &&
           (self->newest.serial > 0 || !*self->first_damage.text ||
            CTX_FAIL(c, HP_ERROR_FILE,
                     "no checkpoint in %s is sound: %s. To start again, move them away",
                     self->folder.text, self->first_damage.text));
}

/* ---- Without verifying ---- */

static void take_best_seen(hp_checkpoints *self, const checkpoint_id *seen) {
    self->newest = (checkpoint_id){0};
    for (int64_t place = 0; place < self->job->size; place++)
        if (checkpoint_is_better(seen[place], self->newest))
            self->newest = seen[place];
    for (int64_t place = 0; place < self->job->size; place++)
        self->has_newest[place] = seen[place].serial > 0 && seen[place].step == self->newest.step;
    self->last_serial = max_i64(self->last_serial, self->newest.serial);
    self->found_is_stale = true;
    count_copies(self);
}

bool checkpoints_search_unverified(hp_ctx *c, hp_checkpoints *self) {
    checkpoint_id *seen = memory_array(c, (size_t)self->job->size, sizeof *seen);
    checkpoint_id own;
    failure why;
    if (file_check(c, checkpoint_find_best(self->folder.text, self->damaged, &own, &why), &why) &&
        checkpoints_all_gather(c, &own, seen, sizeof own, "what is known of the checkpoints"))
        take_best_seen(self, seen);
    memory_free(c, seen);
    return ctx_ok(c);
}

static void read_any_part(hp_checkpoints *self) {
    parts_id set = parts_find_below(self->folder.text, (parts_id){.step = INT64_MAX});
    file_path folder = parts_path(self->folder.text, set);
    for (int64_t part = 0; part < set.count; part++) {
        if (manifest_read_named(&self->found, folder.text, parts_manifest_name(part).text,
                                &(failure){""}))
            return;
        manifest_close(&self->found);
    }
}

/* The job may prune a checkpoint as its manifest is read, and then it has a better one. Whatever
 * the folder holds may come to be loaded, so `found` gets some manifest of it if there is any. */
void checkpoints_search_alone(hp_ctx *c, hp_checkpoints *self) {
    const char *parent = self->folder.text;
    self->best_known = holders_read_note(self);
    checkpoint_id tried = {0};
    checkpoint_id seen;
    failure why;
    while (file_check(c, checkpoint_find_best(parent, self->damaged, &seen, &why), &why) &&
           checkpoint_is_better(seen, tried)) {
        if (manifest_read(&self->found, checkpoint_path(parent, seen).text, &why)) {
            self->newest = seen;
            return;
        }
        manifest_close(&self->found);
        tried = seen;
    }
    if (!checkpoint_read_best(parent, &self->found))
        read_any_part(self);
}

checkpoint_id checkpoints_find_local_best(const hp_checkpoints *self) {
    checkpoint_id best;
    checkpoint_find_best(self->folder.text, self->damaged, &best, &(failure){""});
    return best;
}

/* Finds the checkpoint with the most steps of which any host has a sound copy. The workers that see
 * a copy share the work of verifying it. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#include "checkpoint/checkpoints.h"

typedef enum finding { COPY_ABSENT, COPY_SOUND, COPY_DAMAGED, COPY_UNREADABLE } finding;

typedef struct copy_report {
    finding found;
    uint64_t manifest_hash;
    failure why;
} copy_report;

typedef struct candidate {
    checkpoint_id id;
    int64_t run; /* 0 if its manifest cannot tell */
    uint64_t settings_hash;
} candidate;

typedef struct search {
    hp_checkpoints *home;
    const int32_t *leaders;
    int64_t place;
    int64_t size;
    candidate *candidates; /* each folder's, at its leader's place */
    copy_report *reports;
} search;

static bool share(hp_ctx *c, const void *own, void *all, size_t bytes, const char *label) {
    return hp_comm_all_gather(
               c, own, all, (int64_t)bytes, HP_UINT8,
               &(hp_comm_options){sizeof(hp_comm_options), .group = NULL, .label = label}) == HP_OK;
}

static uint64_t hash_settings(json_t *settings) {
    uint64_t sum = 0;
    const char *name;
    json_t *value;
    json_object_foreach (settings, name, value)
        sum += XXH3_64bits_withSeed(json_string_value(value), json_string_length(value),
                                    XXH3_64bits(name, strlen(name)));
    return sum;
}

static candidate find_candidate(hp_ctx *c, const search *self) {
    const hp_checkpoints *home = self->home;
    const char *folder = home->folder.text;
    candidate own = {0};
    manifest found = {0};
    failure why;
    if (file_check(c, checkpoint_find_best(folder, home->damaged, &own.id, &why), &why) &&
        own.id.serial > 0 && manifest_read(&found, checkpoint_path(folder, own.id).text, &why)) {
        own.run = found.run;
        own.settings_hash = hash_settings(found.settings);
    }
    manifest_close(&found);
    checkpoint_id last = checkpoint_find_last(folder);
    if (home->damaged.last_serial == 0 && checkpoint_is_better(last, own.id) &&
        !home->options.only_loads)
        ctx_warn(c, "passing over %s, which has no " MANIFEST_NAME ", as when a save is cut off",
                 checkpoint_path(folder, last).text);
    return own;
}

/* A save would prune the other run's. Runs that were begun apart with equal settings are one. Once
 * the job is under way, each newcomer has compared its own checkpoint's settings with the job's. */
static bool check_one_run(hp_ctx *c, const search *self) {
    for (int64_t place = 0, known = -1; self->home->run == 0 && place < self->size; place++) {
        const candidate *next = &self->candidates[place];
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

static void tell_of_older(hp_ctx *c, const search *self, checkpoint_id newest) {
    for (int64_t place = 0; self->place == 0 && place < self->size; place++) {
        checkpoint_id other = self->candidates[place].id;
        if (other.serial > 0 && other.step != newest.step)
            ctx_warn(c, "host %s has only step %" PRId64 ", where another has step %" PRId64,
                     job_host_of(c->comm->job, place), other.step, newest.step);
    }
}

static checkpoint_id choose_candidate(hp_ctx *c, const search *self) {
    candidate own =
        self->leaders[self->place] == self->place ? find_candidate(c, self) : (candidate){0};
    checkpoint_id newest = {0};
    if (!share(c, &own, self->candidates, sizeof own, "the newest checkpoint") ||
        !check_one_run(c, self))
        return newest;
    for (int64_t place = 0; place < self->size; place++)
        if (checkpoint_is_better(self->candidates[place].id, newest))
            newest = self->candidates[place].id;
    return newest;
}

/* Such a failure says nothing of the file, and the next save would remove a damaged one. */
static bool is_passing(int error) {
    return error == EACCES || error == EPERM || error == EMFILE || error == ENFILE ||
           error == ENOMEM || error == ESTALE || error == EIO || error == ETIMEDOUT;
}

static void verify_share(const search *self, checkpoint_id id, copy_report *out) {
    manifest *found = &self->home->found;
    size_t sharers = 0;
    size_t own = 0;
    for (int64_t place = 0; place < self->size; place++) {
        own = place == self->place ? sharers : own;
        sharers += self->leaders[place] == self->leaders[self->place];
    }
    errno = 0;
    bool is_sound =
        manifest_read(found, checkpoint_path(self->home->folder.text, id).text, &out->why);
    for (size_t i = own; is_sound && i < json_array_size(found->shards); i += sharers)
        is_sound = shard_verify(found, i, &out->why);
    bool is_unreadable = found->is_too_new || is_passing(errno);
    out->found = is_sound ? COPY_SOUND : is_unreadable ? COPY_UNREADABLE : COPY_DAMAGED;
    out->manifest_hash = is_sound ? XXH3_64bits(found->text, found->length) : 0;
}

/* Leaves each folder's worst verdict with its leader. */
static void judge(hp_ctx *c, search *self) {
    for (int64_t place = 0; place < self->size; place++) {
        const copy_report *given = &self->reports[place];
        copy_report *of_folder = &self->reports[self->leaders[place]];
        if (given->found > of_folder->found)
            *of_folder = *given;
    }
    for (int64_t place = 0; place < self->size; place++) {
        const copy_report *given = &self->reports[place];
        if (given->found == COPY_UNREADABLE)
            file_check(c, false, &given->why);
        if (given->found != COPY_DAMAGED || self->leaders[place] != place)
            continue;
        if (!*self->home->first_damage.text)
            self->home->first_damage = given->why;
        if (self->place == 0)
            ctx_warn(c, "passing over a damaged checkpoint on host %s: %s",
                     job_host_of(c->comm->job, place), given->why.text);
    }
}

/* Gives the place of the first that has a sound copy, or -1. */
static int64_t mark_holders(const search *self) {
    int64_t source = -1;
    for (int64_t place = 0; place < self->size; place++) {
        const copy_report *given = &self->reports[self->leaders[place]];
        if (source < 0 && given->found == COPY_SOUND)
            source = place;
        self->home->has_newest[place] = source >= 0 && given->found == COPY_SOUND &&
                                        given->manifest_hash == self->reports[source].manifest_hash;
    }
    return source;
}

static void pass_manifest(hp_ctx *c, hp_checkpoints *home, int64_t source) {
    hp_comm_options options = {sizeof options, .label = "the checkpoint's manifest"};
    int64_t length = (int64_t)home->found.length;
    hp_comm_broadcast(c, &length, 1, HP_INT64, source, &options);
    char *text = ctx_ok(c) ? memory_allocate(c, (size_t)length) : NULL;
    if (text && c->comm->job->place == source)
        memcpy(text, home->found.text, (size_t)length);
    hp_comm_broadcast(c, text, length, HP_UINT8, source, &options);
    manifest_close(&home->found);
    failure why;
    file_path folder = checkpoint_path(home->folder.text, home->newest);
    if (text && ctx_ok(c))
        file_check(c, manifest_parse(&home->found, folder.text, text, (size_t)length, &why), &why);
    memory_free(c, text);
}

/* Returns whether the search is over. */
static bool try_candidate(hp_ctx *c, search *self, checkpoint_id id) {
    checkpoint_id own = self->candidates[self->leaders[self->place]].id;
    copy_report seen;
    memset(&seen, 0, sizeof seen);
    manifest_close(&self->home->found);
    if (own.serial == id.serial && own.step == id.step)
        verify_share(self, id, &seen);
    if (!share(c, &seen, self->reports, sizeof seen, "whether the checkpoint is sound"))
        return true;
    judge(c, self);
    if (self->reports[self->leaders[self->place]].found == COPY_DAMAGED)
        self->home->damaged =
            (checkpoint_range){.worst = id, .last_serial = self->home->last_serial};
    int64_t source = mark_holders(self);
    if (source >= 0) {
        tell_of_older(c, self, id);
        self->home->newest = id;
        pass_manifest(c, self->home, source);
    }
    return source >= 0 || !ctx_ok(c);
}

void checkpoints_count_copies(hp_checkpoints *self) {
    int copies = 0;
    for (int64_t place = 0; place < self->job->size; place++)
        copies += self->map.leaders[place] == place && self->has_newest[place];
    self->lacks_copy = self->newest.serial > 0 && copies < self->map.holder_count;
}

bool checkpoints_search(hp_ctx *c, hp_checkpoints *home) {
    search self = {.home = home,
                   .leaders = home->map.leaders,
                   .place = c->comm->job->place,
                   .size = c->comm->job->size};
    self.candidates = memory_array(c, (size_t)self.size, sizeof *self.candidates);
    self.reports = memory_array(c, (size_t)self.size, sizeof *self.reports);
    home->newest = (checkpoint_id){0};
    home->damaged = (checkpoint_range){0};
    home->first_damage = (failure){""};
    home->last_serial = max_i64(home->last_serial, checkpoint_find_last(home->folder.text).serial);
    hp_comm_all_reduce(
        c, &home->last_serial, &home->last_serial, 1, HP_INT64, HP_COMM_MAX,
        &(hp_comm_options){sizeof(hp_comm_options), .group = NULL, .label = "the last checkpoint"});
    while (ctx_ok(c)) {
        checkpoint_id tried = choose_candidate(c, &self);
        if (tried.serial == 0 || try_candidate(c, &self, tried))
            break;
    }
    memory_free(c, self.candidates);
    memory_free(c, self.reports);
    if (!ctx_ok(c))
        return false;
    home->has_saved = false;
    if (home->newest.serial > 0)
        home->run = home->found.run;
    else if (home->run == 0)
        home->run = home->map.stamp;
    /* No wait would mend a checkpoint that is damaged. */
    if (*home->first_damage.text || home->newest.step > home->best_known.step)
        home->best_known = (held_checkpoint){.step = home->newest.step};
    checkpoints_count_copies(home);
    return true;
}

bool checkpoints_search_sound(hp_ctx *c, hp_checkpoints *self) {
    return checkpoints_search(c, self) &&
           (self->newest.serial > 0 || !*self->first_damage.text ||
            CTX_FAIL(c, HP_ERROR_FILE,
                     "no checkpoint in %s is sound: %s. To start again, move them away",
                     self->folder.text, self->first_damage.text));
}

/* Creates, finds and ends jobs. */
#include "daemon/core/job.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/program/must.h"
#include "daemon/core/handlers.h"

void job_set_text(char **field, const char *text) {
    if (*field != protobuf_c_empty_string)
        free(*field);
    *field = (char *)protobuf_c_empty_string;
    if (!text)
        return;
    *field = must(strndup(text, FAILURE_SIZE - 1));
    text_make_printable(*field, strlen(*field), "");
}

job *job_by_id(const core *self, uint64_t id) {
    for (size_t i = self->jobs.count; i-- > 0;) {
        job *candidate = self->jobs.items[i];
        if (candidate->info.id == id)
            return candidate;
    }
    return NULL;
}

job *job_by_name(const core *self, const char *name) {
    for (size_t i = self->jobs.count; i-- > 0;) {
        job *candidate = self->jobs.items[i];
        if (strcmp(candidate->info.name, name) == 0)
            return candidate;
    }
    return NULL;
}

job *job_add(core *self, uint64_t id, const char *name, uint32_t world_size) {
    job *added = must_allocate(1, sizeof *added);
    hpd__job__init(&added->info);
    hpd__generation_id__init(&added->generation);
    hpd__verdict__init(&added->ballot.verdict);
    job_set_text(&added->info.name, name);
    added->info.id = id;
    added->info.world_size = world_size;
    added->info.generation = &added->generation;
    added->info.created = self->config.unix_origin + self->now;

    added->workers = must_allocate(world_size, sizeof *added->workers);
    for (uint32_t rank = 0; rank < world_size; rank++) {
        hpd__worker__init(&added->workers[rank].info);
        added->workers[rank].info.rank = rank;
    }
    if (id > self->last_job_id)
        self->last_job_id = id;
    list_append(&self->jobs, added);
    return added;
}

void job_destroy(void *item) {
    job *self = item;
    for (uint32_t rank = 0; rank < self->info.world_size; rank++) {
        job_set_text(&self->workers[rank].info.host, NULL);
        job_set_text(&self->workers[rank].info.kernels, NULL);
        job_set_text(&self->workers[rank].info.fate, NULL);
        job_set_text(&self->workers[rank].info.address, NULL);
        job_set_text(&self->workers[rank].info.endpoint, NULL);
        wire_free(self->workers[rank].progress);
    }
    job_set_text(&self->info.name, NULL);
    job_set_text(&self->info.failure, NULL);
    wire_free(self->ballot.first);
    list_clear(&self->groups, wire_free);
    catalog_clear(&self->meshes);
    catalog_clear(&self->layouts);
    catalog_clear(&self->facts);
    free(self->workers);
    free(self);
}

bool job_is_live(const job *self) {
    return self->info.state == HPD__JOB__STATE__FORMING ||
           self->info.state == HPD__JOB__STATE__RUNNING;
}

static bool check_opening(call *from, const job *live, const char *name, uint32_t world_size) {
    if (!text_is_name(name))
        return FAIL(&from->why, "a job's name must be 1 to %d bytes of printable UTF-8",
                    NAME_SIZE - 1);
    if (world_size < 1 || world_size > WIRE_MAX_WORLD_SIZE)
        return FAIL(&from->why, "the world size is %u; hpd allows 1 to %d", world_size,
                    WIRE_MAX_WORLD_SIZE);
    if (live && live->info.world_size != world_size)
        return FAIL(&from->why, "job %s exists with world size %u, not %u", name,
                    live->info.world_size, world_size);
    size_t live_jobs = 0;
    for (size_t i = 0; i < from->core->jobs.count; i++)
        live_jobs += job_is_live(from->core->jobs.items[i]);
    if (!live && live_jobs >= MAX_LIVE_JOBS)
        return FAIL(&from->why, "hpd already has its limit of %d live jobs", MAX_LIVE_JOBS);
    return true;
}

job *job_open(call *from, const char *name, uint32_t world_size) {
    core *self = from->core;
    job *newest = job_by_name(self, name);
    job *live = newest && job_is_live(newest) ? newest : NULL;
    if (!check_opening(from, live, name, world_size))
        return NULL;
    if (live)
        return live;
    job *created = job_add(self, self->last_job_id + 1, name, world_size);
    records_store_job(self, created);
    return created;
}

uint32_t job_count_workers(const job *self, Hpd__Worker__State state) {
    uint32_t count = 0;
    for (uint32_t rank = 0; rank < self->info.world_size; rank++)
        count += self->workers[rank].info.state == state;
    return count;
}

Hpd__Worker **job_list_members(const job *self) {
    Hpd__Worker **members = must_allocate(self->info.world_size, sizeof(Hpd__Worker *));
    for (uint32_t rank = 0; rank < self->info.world_size; rank++)
        members[rank] = &self->workers[rank].info;
    return members;
}

bool job_check_generation(const job *self, uint32_t rank, const Hpd__GenerationId *claimed,
                          failure *why) {
    const Hpd__GenerationId *current = &self->generation;
    if (claimed && claimed->epoch == current->epoch && claimed->counter == current->counter)
        return true;
    return FAIL(why, "rank %u is stale: job %s is in generation %" PRIu64 ".%" PRIu64, rank,
                self->info.name, current->epoch, current->counter);
}

phrase job_list_ranks(const job *self, bool (*chosen)(const worker *)) {
    rank_list ranks = {0};
    for (uint32_t rank = 0; rank < self->info.world_size; rank++)
        if (chosen(&self->workers[rank]))
            rank_list_add(&ranks, rank);
    return rank_list_describe(&ranks);
}

static void end_job(core *self, job *ended, Hpd__Job__State state) {
    ended->info.state = state;
    ended->info.ended = self->config.unix_origin + self->now;
    records_store_job(self, ended);
}

void job_finish(core *self, job *finished) {
    end_job(self, finished, HPD__JOB__STATE__FINISHED);
    update_note(self->out, must_format("job %s finished after %" PRIu64 " steps",
                                       finished->info.name, finished->info.steps_done));
}

/* Launchers hear of it too, so that they can end a worker that is stopped or stuck; but not if
 * nobody ever joined, since their program is then no worker of ours. */
static void spread_failure(core *self, const job *failed, const char *news) {
    peer_id told = 0;
    for (uint32_t rank = 0; rank < failed->info.world_size; rank++) {
        const worker *member = &failed->workers[rank];
        if (member->info.state == HPD__WORKER__STATE__JOINED)
            update_send_refusal(self->out, member->peer, 0, news);
        if (member->launcher != 0 && member->launcher != told && failed->timeout > 0) {
            told = member->launcher;
            update_send_refusal(self->out, told, 0, news);
        }
    }
}

void job_fail(core *self, job *failed, const char *format, ...) {
    if (!job_is_live(failed))
        return;
    failure why;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(why.text, sizeof why.text, format, arguments);
    va_end(arguments);

    job_set_text(&failed->info.failure, why.text);
    end_job(self, failed, HPD__JOB__STATE__FAILED);
    char *news = must_format("job %s failed: %s", failed->info.name, failed->info.failure);
    spread_failure(self, failed, news);
    update_note(self->out, news);
}

void job_remove_worker(core *self, job *owner, worker *gone, Hpd__Worker__State state,
                       const char *fate) {
    bool had_joined = gone->info.state == HPD__WORKER__STATE__JOINED;
    gone->info.state = state;
    job_set_text(&gone->info.fate, fate);
    records_store_worker(self, owner, gone);
    if (state != HPD__WORKER__STATE__LOST)
        return;
    if (had_joined)
        job_fail(self, owner, "rank %u (pid %u on %s) %s", gone->info.rank, gone->info.pid,
                 gone->info.host, fate);
    else
        job_fail(self, owner, "rank %u never joined: it %s", gone->info.rank, fate);
}

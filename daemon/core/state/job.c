/* Makes, finds and frees the core's jobs, and counts and lists their workers. */
#include "daemon/core/state/job.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/program/must.h"

void job_set_text(char **field, const char *text) {
    if (*field != protobuf_c_empty_string)
        free(*field);
    *field = (char *)protobuf_c_empty_string;
    if (!text)
        return;
    *field = must(strndup(text, FAILURE_SIZE - 1));
    text_make_printable(*field, strlen(*field), "");
}

void *job_replace_message(void *old, const void *replacement) {
    void *copy = replacement ? must(wire_copy(replacement)) : NULL;
    wire_free(old);
    return copy;
}

void worker_forget_reports(core_worker *self) {
    self->vote = job_replace_message(self->vote, NULL);
    self->progress = job_replace_message(self->progress, NULL);
    self->link_request = 0;
    self->stalled_at = 0;
}

core_job *job_by_id(const core *self, uint64_t id) {
    for (size_t i = self->jobs.count; i-- > 0;) {
        core_job *job = self->jobs.items[i];
        if (job->info.id == id)
            return job;
    }
    return NULL;
}

core_job *job_by_name(const core *self, const char *name) {
    for (size_t i = self->jobs.count; i-- > 0;) {
        core_job *job = self->jobs.items[i];
        if (strcmp(job->info.name, name) == 0)
            return job;
    }
    return NULL;
}

core_job *job_add(core *self, uint64_t id, const char *name, uint32_t world_size) {
    core_job *added = must_allocate(1, sizeof *added);
    hpd__job__init(&added->info);
    added->info.loss = NAN;
    hpd__generation_id__init(&added->generation);
    job_set_text(&added->info.name, name);
    added->info.id = id;
    added->info.world_size = world_size;
    added->info.generation = &added->generation;
    added->info.created = self->config.unix_origin + self->now;

    added->workers = must_allocate(world_size, sizeof *added->workers);
    for (uint32_t rank = 0; rank < world_size; rank++) {
        hpd__worker__init(&added->workers[rank].info);
        added->workers[rank].info.rank = rank;
        hpd__rank_timing__init(&added->workers[rank].timing);
        added->workers[rank].timing.rank = rank;
        added->workers[rank].launcher_heard_at = -INFINITY;
    }
    if (id > self->last_job_id)
        self->last_job_id = id;
    list_append(&self->jobs, added);
    return added;
}

void job_destroy(void *item) {
    core_job *self = item;
    FOR_EACH_WORKER (each, self) {
        job_set_text(&each->info.host, NULL);
        job_set_text(&each->info.kernels, NULL);
        job_set_text(&each->info.device, NULL);
        job_set_text(&each->info.device_model, NULL);
        job_set_text(&each->info.fate, NULL);
        job_set_text(&each->info.address, NULL);
        job_set_text(&each->info.endpoint, NULL);
        job_set_text(&each->info.link_key, NULL);
        worker_forget_reports(each);
        wire_free(each->rejoin_report);
    }
    job_set_text(&self->info.name, NULL);
    job_set_text(&self->info.owner, NULL);
    job_set_text(&self->info.release, NULL);
    job_set_text(&self->info.failure, NULL);
    job_set_text(&self->info.shortage, NULL);
    wire_free(self->info.mesh);
    wire_free(self->info.last_commit);
    wire_free(self->links.answer);
    list_clear(&self->events, wire_free);
    list_clear(&self->groups, wire_free);
    list_clear(&self->throughput.samples, free);
    catalog_clear(&self->meshes);
    catalog_clear(&self->layouts);
    catalog_clear(&self->facts);
    free(self->workers);
    free(self);
}

bool job_runs_in(const core_job *self, const Hpd__GenerationId *generation) {
    return self->info.state == HPD__JOB__STATE__RUNNING && !job_is_resyncing(self) &&
           generation_equal(&self->generation, generation);
}

uint32_t job_count(const core_job *self, worker_test *chosen) {
    uint32_t count = 0;
    FOR_EACH_WORKER (each, self)
        count += chosen(each);
    return count;
}

phrase job_list_ranks(const core_job *self, worker_test *chosen) {
    rank_list ranks = {0};
    FOR_EACH_WORKER (each, self)
        if (chosen(each))
            rank_list_add(&ranks, each->info.rank);
    return rank_list_describe(&ranks);
}

Hpd__Worker **job_list_members(const core_job *self) {
    Hpd__Worker **members = must_allocate(self->info.world_size, sizeof(Hpd__Worker *));
    for (uint32_t rank = 0; rank < self->info.world_size; rank++)
        members[rank] = &self->workers[rank].info;
    return members;
}

void job_jump_to_step(core_job *self, uint64_t steps_done) {
    if (self->info.steps_done != steps_done)
        self->info.loss = NAN;
    self->info.steps_done = steps_done;
}

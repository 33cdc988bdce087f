/* Turns the core's state into stored records, and back. */
#include <inttypes.h>
#include <math.h>

#include "daemon/core/handlers.h"

void records_store_job(core *self, job *stored) {
    update_store(self->out, stored->info.id, "", WIRE_RECORD(JOB, job, &stored->info));
}

void records_store_worker(core *self, const job *owner, worker *stored) {
    update_store(self->out, owner->info.id, phrase_format("%u", stored->info.rank).text,
                 WIRE_RECORD(WORKER, worker, &stored->info));
}

/* Counts the ended jobs, and finds the one that ended first. */
static size_t survey_ended(const core *self, size_t *earliest) {
    size_t count = 0;
    double earliest_end = INFINITY;
    for (size_t i = 0; i < self->jobs.count; i++) {
        const job *candidate = self->jobs.items[i];
        if (job_is_live(candidate))
            continue;
        count++;
        double end = candidate->info.ended > 0 ? candidate->info.ended : candidate->info.created;
        if (end < earliest_end) {
            earliest_end = end;
            *earliest = i;
        }
    }
    return count;
}

void records_prune(core *self) {
    for (size_t earliest = 0; survey_ended(self, &earliest) > MAX_ENDED_JOBS;) {
        job *forgotten = self->jobs.items[earliest];
        update_erase(self->out, forgotten->info.id);
        job_destroy(forgotten);
        list_remove(&self->jobs, earliest, 1);
    }
}

static bool restore_job(core *self, uint64_t id, const Hpd__Job *stored) {
    if (job_by_id(self, id) || stored->world_size > WIRE_MAX_WORLD_SIZE || !stored->generation)
        return false;
    job *restored = job_add(self, id, stored->name, stored->world_size);
    restored->generation.epoch = stored->generation->epoch;
    restored->generation.counter = stored->generation->counter;
    restored->info.state = stored->state;
    restored->info.steps_done = stored->steps_done;
    restored->info.loss = stored->loss;
    restored->info.route = stored->route;
    restored->info.is_declared = stored->is_declared;
    restored->info.shares_memory = stored->shares_memory;
    restored->info.created = stored->created;
    restored->info.ended = stored->ended;
    job_set_text(&restored->info.failure, stored->failure);
    if (job_is_live(restored) && !stored->is_declared) {
        restored->info.state = HPD__JOB__STATE__FAILED;
        job_set_text(&restored->info.failure, "hpd stopped while the job was live");
    }
    return true;
}

static bool restore_worker(job *owner, const Hpd__Worker *stored) {
    if (stored->rank >= owner->info.world_size)
        return false;
    Hpd__Worker *restored = &owner->workers[stored->rank].info;
    bool had_left = stored->state == HPD__WORKER__STATE__LEFT;
    restored->state = had_left ? HPD__WORKER__STATE__LEFT : HPD__WORKER__STATE__LOST;
    restored->pid = stored->pid;
    restored->cpu_set = stored->cpu_set;
    restored->memory_group = stored->memory_group;
    job_set_text(&restored->host, stored->host);
    job_set_text(&restored->kernels, stored->kernels);
    job_set_text(&restored->fate, *stored->fate ? stored->fate : "lost hpd");
    return true;
}

static bool restore_entry(catalog *known, const Hpd__Record *record) {
    return !catalog_find(known, catalog_record_name(record)) && catalog_add(known, record);
}

static bool restore_part(job *owner, const Hpd__Record *record) {
    switch (record->body_case) {
    case HPD__RECORD__BODY_WORKER:
        return restore_worker(owner, record->worker);
    case HPD__RECORD__BODY_MESH:
        return restore_entry(&owner->meshes, record);
    case HPD__RECORD__BODY_LAYOUT:
        return restore_entry(&owner->layouts, record);
    case HPD__RECORD__BODY_FACT:
        return restore_entry(&owner->facts, record);
    default:
        return false;
    }
}

bool core_restore(core *self, uint64_t job_id, const Hpd__Record *record, failure *why) {
    job *owner = job_by_id(self, job_id);
    bool restored = record->body_case == HPD__RECORD__BODY_JOB
                        ? restore_job(self, job_id, record->job)
                        : owner && restore_part(owner, record);
    return restored || FAIL(why, "a record of job %" PRIu64 " makes no sense", job_id);
}

/* Writes jobs and workers as the database's records, and restores all kinds of record. */
#include "daemon/core/state/records.h"

#include <inttypes.h>

#include "common/layout/mesh.h"

void records_store_job(core *self, core_job *job) {
    update_store(self->out, job->info.id, "", WIRE_RECORD(JOB, job, &job->info));
}

void records_store_worker(core *self, const core_job *job, core_worker *worker) {
    Hpd__Record *record = WIRE_RECORD(WORKER, worker, &worker->info);
    record->token = worker->token;
    record->timing = &worker->timing;
    update_store(self->out, job->info.id, phrase_format("%u", worker->info.rank).text, record);
}

void records_store_all(core *self, core_job *job) {
    records_store_job(self, job);
    FOR_EACH_WORKER (each, job)
        if (each->info.state != HPD__WORKER__STATE__VACANT)
            records_store_worker(self, job, each);
}

static bool restore_job(core *self, uint64_t id, const Hpd__Job *stored) {
    if (job_by_id(self, id) || stored->world_size > WIRE_MAX_WORLD_SIZE || !stored->generation ||
        (stored->mesh && !mesh_check(stored->mesh, stored->world_size, &(failure){""})))
        return false;
    core_job *restored = job_add(self, id, stored->name, stored->world_size);
    Hpd__Job *info = &restored->info;
    Hpd__Job added = *info;
    *info = *stored;
    info->base = added.base;
    info->name = added.name;
    info->owner = added.owner;
    info->release = added.release;
    info->generation = added.generation;
    info->failure = added.failure;
    info->shortage = added.shortage;
    job_set_text(&info->owner, stored->owner);
    job_set_text(&info->release, stored->release);
    job_set_text(&info->failure, stored->failure);
    job_set_text(&info->shortage, stored->shortage);
    info->mesh = job_replace_message(NULL, stored->mesh);
    info->last_commit = job_replace_message(NULL, stored->last_commit);
    restored->generation = *stored->generation;
    restored->generation.base = ((Hpd__GenerationId)HPD__GENERATION_ID__INIT).base;
    failure_format(&restored->cause, "hpd has restarted");
    if (info->state == HPD__JOB__STATE__FORMING)
        info->timeout = 0;
    if (job_is_live(restored) && !stored->is_declared)
        restored->resync_ends_at = self->now + self->config.lease;
    return true;
}

/* A job that is yet to start gets no worker back, as its rank slots are assigned anew. */
static bool restore_worker(const core *self, core_job *job, const Hpd__Record *record) {
    const Hpd__Worker *stored = record->worker;
    if (stored->rank >= job->info.world_size)
        return false;
    if (job->info.state == HPD__JOB__STATE__FORMING)
        return true;
    core_worker *slot = &job->workers[stored->rank];
    Hpd__Worker *restored = &slot->info;
    restored->state = stored->state;
    restored->role = stored->role;
    restored->is_draining = stored->is_draining;
    restored->is_expelled = stored->is_expelled;
    restored->ticket = stored->ticket;
    restored->pid = stored->pid;
    restored->cpu_set = stored->cpu_set;
    restored->memory_group = stored->memory_group;
    restored->shm_namespace = stored->shm_namespace;
    job_set_text(&restored->host, stored->host);
    job_set_text(&restored->kernels, stored->kernels);
    job_set_text(&restored->device, stored->device);
    job_set_text(&restored->device_model, stored->device_model);
    restored->device_memory = stored->device_memory;
    job_set_text(&restored->fate, stored->fate);
    if (record->timing && !job_is_live(job)) { /* a live job's times are out of date */
        slot->timing = *record->timing;
        slot->timing.base = ((Hpd__RankTiming)HPD__RANK_TIMING__INIT).base;
    }
    slot->token = record->token;
    slot->heard_at = self->now;
    slot->is_awaited = job_is_live(job) && worker_is_present(slot);
    slot->may_return = stored->state == HPD__WORKER__STATE__LOST && !stored->is_expelled;
    if (stored->state == HPD__WORKER__STATE__RESERVED)
        restored->state = HPD__WORKER__STATE__VACANT;
    if (!job_is_live(job) && worker_is_present(slot)) {
        restored->state = HPD__WORKER__STATE__LOST;
        job_set_text(&restored->fate, "lost hpd");
    }
    return true;
}

/* Inserts an event by its serial, since a record that was rewritten is read after the others. */
static void restore_event(core_job *job, const Hpd__Event *stored) {
    list *all = &job->events;
    list_append(all, job_replace_message(NULL, stored));
    for (size_t i = all->count - 1;
         i > 0 && ((Hpd__Event *)all->items[i - 1])->serial > stored->serial; i--) {
        void *later = all->items[i - 1];
        all->items[i - 1] = all->items[i];
        all->items[i] = later;
    }
}

static bool restore_entry(catalog *known, const Hpd__Record *record) {
    return !catalog_find(known, catalog_record_name(record)) && catalog_add(known, record);
}

static bool restore_part(const core *self, core_job *job, const Hpd__Record *record) {
    switch (record->body_case) {
    case HPD__RECORD__BODY_WORKER:
        return restore_worker(self, job, record);
    case HPD__RECORD__BODY_EVENT:
        restore_event(job, record->event);
        return true;
    case HPD__RECORD__BODY_MESH:
        return restore_entry(&job->meshes, record);
    case HPD__RECORD__BODY_LAYOUT:
        return restore_entry(&job->layouts, record);
    case HPD__RECORD__BODY_FACT:
        return restore_entry(&job->facts, record);
    default:
        return false;
    }
}

bool records_restore(core *self, uint64_t job_id, const Hpd__Record *record, failure *why) {
    core_job *job = job_by_id(self, job_id);
    bool restored = record->body_case == HPD__RECORD__BODY_JOB
                        ? restore_job(self, job_id, record->job)
                        : job && restore_part(self, job, record);
    return restored || FAIL(why, "a record of job %" PRIu64 " makes no sense", job_id);
}

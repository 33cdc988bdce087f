/* Creates, finds and ends jobs. */
#include "daemon/core/job.h"

#include <inttypes.h>
#include <math.h>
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

void *job_replace_message(void *old, const void *replacement) {
    void *copy = replacement ? must(wire_copy(replacement)) : NULL;
    wire_free(old);
    return copy;
}

void worker_clear_business(worker *self) {
    self->vote = job_replace_message(self->vote, NULL);
    self->progress = job_replace_message(self->progress, NULL);
    self->link_request = 0;
    self->stalled_at = 0;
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
        added->workers[rank].attended_at = -INFINITY;
    }
    if (id > self->last_job_id)
        self->last_job_id = id;
    list_append(&self->jobs, added);
    return added;
}

void job_destroy(void *item) {
    job *self = item;
    FOR_EACH_WORKER (each, self) {
        job_set_text(&each->info.host, NULL);
        job_set_text(&each->info.kernels, NULL);
        job_set_text(&each->info.fate, NULL);
        job_set_text(&each->info.address, NULL);
        job_set_text(&each->info.endpoint, NULL);
        job_set_text(&each->info.link_key, NULL);
        worker_clear_business(each);
        wire_free(each->news);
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
    list_clear(&self->pace.samples, free);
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
    if (live && live->info.world_size != world_size)
        return FAIL(&from->why, "job %s exists with world size %u, not %u", name,
                    live->info.world_size, world_size);
    return live || limits_admit_job(from, world_size);
}

static bool is_accounted_for(const worker *slot) {
    return worker_is_present(slot) || slot->launcher != 0;
}

static bool is_silent(const worker *slot) {
    return slot->info.state == HPD__WORKER__STATE__LOST && slot->may_return;
}

static bool has_died(const worker *slot) {
    return slot->info.state == HPD__WORKER__STATE__LOST && !slot->may_return;
}

/* Some hosts may have rebooted while another is cut off. */
static bool may_get_workers_back(const job *waiting, uint32_t world_size) {
    return world_size == waiting->info.world_size && job_count(waiting, is_silent) > 0 &&
           job_count(waiting, has_died) > 0;
}

/* One that only waits for workers who fell silent gives way to whoever does not know its id. */
static job *find_live(core *self, const char *name, uint64_t id, uint32_t world_size) {
    job *newest = job_by_name(self, name);
    if (newest && job_is_protected(newest) && newest->info.id != id &&
        job_count(newest, is_accounted_for) == 0 && !may_get_workers_back(newest, world_size))
        job_fail(self, newest, "%s, and then a new run took its name", newest->cause.text);
    return newest && job_is_live(newest) ? newest : NULL;
}

job *job_open(call *from, const char *name, uint64_t id, uint32_t world_size) {
    core *self = from->core;
    job *live = find_live(self, name, id, world_size);
    if (!check_opening(from, live, name, world_size))
        return NULL;
    if (live)
        return live;
    /* An earlier hpd's ids lie above this one's if the clock has been set back since. */
    bool is_own_id = id > self->config.identity && id <= self->last_job_id;
    bool is_from_earlier_hpd = id != 0 && !is_own_id && !job_by_id(self, id);
    uint64_t last_own_id = self->last_job_id + !is_from_earlier_hpd;
    while (!is_from_earlier_hpd && job_by_id(self, last_own_id))
        last_own_id++;
    job *created = job_add(self, is_from_earlier_hpd ? id : last_own_id, name, world_size);
    self->last_job_id = last_own_id;
    job_set_text(&created->info.owner, from->caller->name);
    created->may_be_running = is_from_earlier_hpd;
    records_store_job(self, created);
    return created;
}

uint32_t job_count(const job *self, worker_test *chosen) {
    uint32_t count = 0;
    FOR_EACH_WORKER (each, self)
        count += chosen(each);
    return count;
}

Hpd__Worker **job_list_members(const job *self) {
    Hpd__Worker **members = must_allocate(self->info.world_size, sizeof(Hpd__Worker *));
    for (uint32_t rank = 0; rank < self->info.world_size; rank++)
        members[rank] = &self->workers[rank].info;
    return members;
}

phrase job_list_ranks(const job *self, worker_test *chosen) {
    rank_list ranks = {0};
    FOR_EACH_WORKER (each, self)
        if (chosen(each))
            rank_list_add(&ranks, each->info.rank);
    return rank_list_describe(&ranks);
}

static void end_job(core *self, job *ended, Hpd__Job__State state) {
    ended->info.state = state;
    ended->info.ended = self->config.unix_origin + self->now;
    ended->roll_call_ends = 0;
    job_set_text(&ended->info.shortage, NULL);
    records_store_job(self, ended);
}

void job_finish(core *self, job *finished) {
    end_job(self, finished, HPD__JOB__STATE__FINISHED);
    bool is_stopped = finished->info.is_stopped;
    Hpd__Event__Kind kind = is_stopped ? HPD__EVENT__KIND__STOPPED : HPD__EVENT__KIND__FINISHED;
    events_add(self, finished, (occurrence){.kind = kind, .rank = NO_RANK},
               "%s after %" PRIu64 " steps", is_stopped ? "stopped" : "finished",
               finished->info.steps_done);
}

bool job_refuse_as_ended(call *from, const job *ended) {
    from->is_dismissal = ended->info.state == HPD__JOB__STATE__FINISHED;
    from->is_stopped = ended->info.is_stopped;
    if (from->is_dismissal)
        return FAIL(&from->why, "job %s has %s", ended->info.name,
                    ended->info.is_stopped ? "been stopped" : "finished");
    return FAIL(&from->why, "job %s failed: %s", ended->info.name, ended->info.failure);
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
    events_add(self, failed, (occurrence){.kind = HPD__EVENT__KIND__FAILED, .rank = NO_RANK},
               "failed: %s", failed->info.failure);

    call told = {.core = self};
    job_refuse_as_ended(&told, failed);
    Hpd__Refusal refusal = HPD__REFUSAL__INIT;
    refusal.reason = told.why.text;
    refusal.disputes_state = failed->is_disputed;
    FOR_EACH_WORKER (each, failed)
        if (worker_is_present(each))
            update_send(self->out, each->peer, 0, WIRE_REPLY(REFUSAL, refusal, &refusal));
}

void job_jump_to_step(job *self, uint64_t steps_done) {
    if (self->info.steps_done != steps_done)
        self->info.loss = NAN;
    self->info.steps_done = steps_done;
}

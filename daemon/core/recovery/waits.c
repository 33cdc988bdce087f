/* Reads the workers' reports of progress, for the deadlock detector and for `hpctl why`. */
#include "daemon/core/recovery/waits.h"

#include <math.h>
#include <stdlib.h>

#include "common/program/must.h"
#include "common/wire/communicator_id.h"
#include "common/wire/signature.h"
#include "daemon/core/generation/groups.h"

const Hpd__Wait *waits_blocking(const core_worker *waiter) {
    for (size_t i = 0; waiter->progress && i < waiter->progress->n_waits; i++)
        if (waiter->progress->waits[i]->blocks && waiter->progress->waits[i]->call)
            return waiter->progress->waits[i];
    return NULL;
}

static bool has_made(const core_worker *member, const Hpd__Wait *wait) {
    for (size_t i = 0; member->progress && i < member->progress->n_communicators; i++)
        if (member->progress->communicators[i]->communicator_id == wait->communicator_id)
            return member->progress->communicators[i]->calls > wait->call->sequence;
    return false;
}

uint32_t waits_list_awaited(const core_job *job, const core_worker *waiter, const Hpd__Wait *wait,
                            uint32_t *awaited, bool *are_absent) {
    uint32_t count = 0;
    communicator_members members;
    if (!groups_find_communicator(
            job, wait ? wait->communicator_id : communicator_id_of_group(WORLD_GROUP), &members))
        members.count = 0;
    for (uint32_t i = 0; i < members.count; i++) {
        const core_worker *member = &job->workers[members.ranks[i]];
        if (member != waiter && !(wait ? has_made(member, wait) : member->vote != NULL))
            awaited[count++] = members.ranks[i];
    }
    *are_absent = count > 0;
    if (count == 0 && wait && (uint32_t)wait->peer < job->info.world_size)
        awaited[count++] = (uint32_t)wait->peer;
    return count;
}

phrase waits_describe(const core_worker *waiter, const Hpd__Wait *wait) {
    if (!wait)
        return phrase_format("a vote");
    signature made = signature_from_call(wait->call);
    return signature_describe(&made, wait->communicator_id, waiter->info.rank);
}

static Hpd__Waiting *add_row(list *rows, const core_job *job, const core_worker *waiter,
                             phrase what, double seconds) {
    Hpd__Waiting *row = must_allocate(1, sizeof *row);
    hpd__waiting__init(row);
    row->rank = waiter->info.rank;
    row->call = must_format("%s", what.text);
    row->seconds = seconds;
    row->awaited = must_allocate(job->info.world_size, sizeof *row->awaited);
    list_append(rows, row);
    return row;
}

static void add_wait(list *rows, const core_job *job, const core_worker *waiter,
                     const Hpd__Wait *wait, double seconds) {
    Hpd__Waiting *row = add_row(rows, job, waiter, waits_describe(waiter, wait), seconds);
    row->n_awaited = waits_list_awaited(job, waiter, wait, row->awaited, &(bool){false});
    row->is_in_background = wait && !wait->is_awaited;
}

static void add_rows(const core *self, list *rows, const core_job *job, const core_worker *waiter) {
    bool is_forming = job->info.state == HPD__JOB__STATE__FORMING;
    if (is_forming || (*job->info.shortage && waiter->is_ready)) {
        Hpd__Waiting *row = add_row(
            rows, job, waiter, phrase_format(is_forming ? "joining" : "waiting for workers"),
            self->now - (is_forming ? waiter->joined_at : job->short_since));
        for (uint32_t rank = 0; rank < job->info.world_size; rank++)
            if (job->workers[rank].info.state != HPD__WORKER__STATE__JOINED)
                row->awaited[row->n_awaited++] = rank;
    }
    if (waiter->link_request != 0)
        add_row(rows, job, waiter, phrase_format("linking"), self->now - job->links.opened_at);
    if (waiter->vote && job->round.is_held)
        add_row(rows, job, waiter, phrase_format("paused"), self->now - waiter->voted_at);
    else if (waiter->vote)
        add_wait(rows, job, waiter, NULL, self->now - waiter->voted_at);
    for (size_t i = 0; waiter->progress && i < waiter->progress->n_waits; i++) {
        const Hpd__Wait *wait = waiter->progress->waits[i];
        if (wait->call)
            add_wait(rows, job, waiter, wait, wait->seconds + self->now - waiter->reported_at);
    }
}

/* Charges a wait that still lasts to the ranks that it is for. Workers report only past delays. */
static void add_present_delay(const core *self, core_job *job, const core_worker *waiter) {
    const Hpd__Wait *wait = NULL;
    for (size_t i = 0; waiter->progress && i < waiter->progress->n_waits; i++)
        if (waiter->progress->waits[i]->is_awaited && waiter->progress->waits[i]->call)
            wait = waiter->progress->waits[i];
    if (!wait || !isfinite(wait->seconds))
        return;
    uint32_t awaited[WIRE_MAX_WORLD_SIZE];
    bool are_absent;
    uint32_t count = waits_list_awaited(job, waiter, wait, awaited, &are_absent);
    for (uint32_t i = 0; are_absent && i < count; i++)
        job->workers[awaited[i]].info.delay_caused +=
            (wait->seconds + self->now - waiter->reported_at) / count;
}

static void sum_delays(core_job *job) {
    for (uint32_t rank = 0; rank < job->info.world_size; rank++)
        job->workers[rank].info.delay_caused = 0;
    FOR_EACH_WORKER (waiter, job) {
        for (size_t i = 0; waiter->progress && i < waiter->progress->n_delays; i++) {
            const Hpd__Delay *delay = waiter->progress->delays[i];
            if (delay->rank < job->info.world_size && isfinite(delay->seconds))
                job->workers[delay->rank].info.delay_caused += delay->seconds;
        }
    }
}

void waits_fill_report(const core *self, core_job *job, Hpd__Report *report) {
    list rows = {0};
    sum_delays(job);
    FOR_EACH_WORKER (waiter, job) {
        bool is_present = job_is_live(job) && waiter->info.state == HPD__WORKER__STATE__JOINED;
        waiter->info.silence = is_present ? self->now - waiter->heard_at : 0;
        if (!is_present)
            continue;
        add_rows(self, &rows, job, waiter);
        add_present_delay(self, job, waiter);
    }
    report->n_waits = rows.count;
    report->waits = (Hpd__Waiting **)rows.items;
}

void waits_clear_report(Hpd__Report *report) {
    for (size_t i = 0; i < report->n_waits; i++) {
        free(report->waits[i]->call);
        free(report->waits[i]->awaited);
        free(report->waits[i]);
    }
    free(report->waits);
}

/* Decides how a job's workers reach each other, from what they report in a few stages. */
#include <stdlib.h>
#include <string.h>

#include "common/program/must.h"
#include "common/route.h"
#include "daemon/core/handlers.h"

static bool could_share(const Hpd__Worker *a, const Hpd__Worker *b) {
    return a->memory_domain != 0 && a->memory_domain == b->memory_domain &&
           strcmp(a->host, b->host) == 0;
}

static void sum_up_routes(job *linked) {
    uint32_t islands = 0;
    for (uint32_t rank = 0; rank < linked->info.world_size; rank++)
        islands += linked->workers[rank].info.island == rank;
    linked->info.route = islands > 1 ? linked->links.between_islands : HPD__ROUTE__SHM;
    linked->info.shares_memory = islands < linked->info.world_size;
}

void linking_begin(job *full) {
    Hpd__Route asked = full->links.asked;
    bool may_share = asked == HPD__ROUTE__AUTO || asked == HPD__ROUTE__SHM;
    for (uint32_t rank = 0; rank < full->info.world_size; rank++) {
        Hpd__Worker *placed = &full->workers[rank].info;
        placed->island = may_share ? 0 : rank;
        while (placed->island < rank && !could_share(placed, &full->workers[placed->island].info))
            placed->island++;
    }
    full->links.between_islands = asked == HPD__ROUTE__BROKER ? asked : HPD__ROUTE__DIRECT;
    sum_up_routes(full);
}

bool linking_admit(call *from, job *owner, Hpd__Route wanted) {
    Hpd__Route forced = from->core->config.route;
    if (wanted > HPD__ROUTE__SHM)
        return FAIL(&from->why, "hpd %s does not know that route", HP_VERSION);
    if (forced != HPD__ROUTE__AUTO && wanted != HPD__ROUTE__AUTO && wanted != forced)
        return FAIL(&from->why,
                    "this worker asks for the route %s, but hpd was started with --route %s",
                    route_name(wanted), route_name(forced));
    Hpd__Route *asked = &owner->links.asked;
    if (*asked != HPD__ROUTE__AUTO && wanted != HPD__ROUTE__AUTO && wanted != *asked)
        return FAIL(&from->why,
                    "this worker asks for the route %s, but another of job %s asked for %s",
                    route_name(wanted), owner->info.name, route_name(*asked));
    if (*asked == HPD__ROUTE__AUTO)
        *asked = wanted != HPD__ROUTE__AUTO ? wanted : forced;
    return true;
}

static void dissolve_island(job *owner, uint32_t island) {
    for (uint32_t rank = 0; rank < owner->info.world_size; rank++)
        if (owner->workers[rank].info.island == island)
            owner->workers[rank].info.island = rank;
}

static void take_report(job *owner, worker *reporter, const Hpd__Link *report) {
    linking *state = &owner->links;
    if (report->stage == HPD__LINK__STAGE__LISTENED)
        job_set_text(&reporter->info.endpoint, report->endpoint);
    if (!*report->trouble)
        return;
    if (report->stage == HPD__LINK__STAGE__SHARED)
        dissolve_island(owner, reporter->info.island);
    else
        state->between_islands = HPD__ROUTE__BROKER;
    /* Whoever comes first has not just timed out on another's trouble. */
    if (!*state->trouble.text)
        failure_format(&state->trouble, "rank %u %s", reporter->info.rank, report->trouble);
    text_make_printable(state->trouble.text, strlen(state->trouble.text), "");
}

static void insist_on_shm(core *self, job *owner) {
    const worker *apart = owner->workers;
    while (apart->info.island == 0)
        apart++;
    if (*owner->links.trouble.text)
        job_fail(self, owner, "the route shm was asked for, but %s", owner->links.trouble.text);
    else
        job_fail(self, owner,
                 "the route shm was asked for, but rank 0 on %s and rank %u on %s are not on one "
                 "host and in one network namespace",
                 owner->workers[0].info.host, apart->info.rank, apart->info.host);
}

static void end_stage(core *self, job *owner) {
    linking *state = &owner->links;
    state->reports = 0;
    sum_up_routes(owner);
    if (state->asked == HPD__ROUTE__SHM && owner->info.route != HPD__ROUTE__SHM) {
        insist_on_shm(self, owner);
        return;
    }
    Hpd__Linked answer = HPD__LINKED__INIT;
    answer.between_islands = state->between_islands;
    answer.n_members = owner->info.world_size;
    answer.members = job_list_members(owner);
    if (*state->trouble.text) {
        answer.warning = must_format("%s; falling back to the route %s", state->trouble.text,
                                     route_name(state->between_islands));
        update_note(self->out, must_format("job %s: %s", owner->info.name, answer.warning));
    }
    for (worker *member = owner->workers; member < owner->workers + answer.n_members; member++) {
        update_send(self->out, member->peer, member->link_request,
                    WIRE_REPLY(LINKED, linked, &answer));
        member->link_request = 0;
    }
    if (*state->trouble.text)
        free(answer.warning);
    free(answer.members);
    state->trouble.text[0] = '\0';
    records_store_job(self, owner);
}

bool linking_report(call *from) {
    const Hpd__Link *report = from->request->link;
    linking *state = &from->job->links;
    if (from->request->id != 0 && from->worker->link_request == from->request->id)
        return true; /* a repeat */
    bool is_due = state->reports > 0 ? report->stage == state->stage : report->stage > state->stage;
    if (from->request->id == 0 || from->worker->link_request != 0 || !is_due)
        return FAIL(&from->why, "rank %u reports on its links out of turn",
                    from->worker->info.rank);
    if (state->reports == 0)
        state->opened_at = from->core->now;
    state->stage = report->stage;
    from->worker->link_request = from->request->id;
    take_report(from->job, from->worker, report);
    if (++state->reports == from->job->info.world_size)
        end_stage(from->core, from->job);
    return true;
}

static bool has_not_reported(const worker *member) {
    return member->link_request == 0;
}

void linking_check(core *self, job *checked) {
    if (checked->links.reports == 0)
        return;
    if (job_count_workers(checked, HPD__WORKER__STATE__LEFT) > 0 ||
        self->now - checked->links.opened_at > checked->timeout)
        job_fail(self, checked, "%s did not finish linking to the other workers",
                 job_list_ranks(checked, has_not_reported).text);
}

/* Collects the members' reports on each stage of linking, and answers when all have come. */
#include "daemon/core/linking.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/program/must.h"
#include "common/wire/route.h"
#include "daemon/core/generation/routes.h"
#include "daemon/core/recovery/expulsion.h"
#include "daemon/core/state/events.h"
#include "daemon/core/state/lifecycle.h"
#include "daemon/core/state/records.h"

/* A worker connects anew after each lease in which it hears nothing. */
enum { RECONNECTIONS_OF_THE_DEAF = 2 };

static void dissolve_shm_domain(core_job *job, uint32_t shm_domain) {
    for (uint32_t rank = 0; rank < job->info.world_size; rank++)
        if (job->workers[rank].info.shm_domain == shm_domain)
            job->workers[rank].info.shm_domain = rank;
}

static void take_report(core_job *job, core_worker *reporter, const Hpd__Link *report) {
    job_links *state = &job->links;
    if (report->stage == HPD__LINK__STAGE__LISTENED)
        job_set_text(&reporter->info.endpoint, report->endpoint);
    if (!*report->trouble)
        return;
    if (report->stage == HPD__LINK__STAGE__ECHOED) {
        reporter->links.has_lost_echo = true;
        return;
    }
    for (size_t i = 0; i < report->n_unheard && report->unheard[i] < job->info.world_size; i++) {
        reporter->links.failed_link_tests++;
        job->workers[report->unheard[i]].links.failed_link_tests++;
    }
    if (report->stage == HPD__LINK__STAGE__SHARED)
        dissolve_shm_domain(job, reporter->info.shm_domain);
    else
        state->between_domains = HPD__ROUTE__BROKER;
    /* The first trouble is kept, as later reports may be timeouts that it has caused. */
    if (!*state->trouble.text)
        failure_format(&state->trouble, "rank %u %s", reporter->info.rank, report->trouble);
    text_make_printable(state->trouble.text, strlen(state->trouble.text), "");
}

static void fail_without_shm(core *self, core_job *job) {
    const core_worker *first = job->workers;
    while (!worker_is_member(first))
        first++;
    const core_worker *apart = first;
    while (!worker_is_member(apart) || apart->info.shm_domain == first->info.shm_domain)
        apart++;
    if (*job->links.trouble.text)
        lifecycle_fail(self, job, "the route shm was asked for, but %s", job->links.trouble.text);
    else
        lifecycle_fail(
            self, job,
            "the route shm was asked for, but rank %u on %s and rank %u on %s are not on one "
            "host and in one network namespace",
            first->info.rank, first->info.host, apart->info.rank, apart->info.host);
}

static void send_answer(core *self, const core_job *job, peer_id peer, uint64_t request_id) {
    update_send(self->out, peer, request_id, WIRE_REPLY(LINKED, linked, job->links.answer));
}

static bool has_lost_echo(const core_worker *worker) {
    return worker->links.has_lost_echo;
}

static bool is_suspect(const core_worker *worker) {
    return worker->links.is_suspect;
}

/* The test for the members that are cut off. The job can go on without those who do not reach the
 * broker, or on direct links without those who have failed the most link tests. The second are
 * fewer if the fault is on hpd's own host. */
static worker_test *find_cut_off(core_job *job) {
    uint32_t most = 0;
    FOR_EACH_WORKER (each, job)
        most = each->links.failed_link_tests > most ? each->links.failed_link_tests : most;
    FOR_EACH_WORKER (each, job)
        each->links.is_suspect = worker_is_member(each) && each->links.failed_link_tests == most;
    return job_count(job, is_suspect) < job_count(job, has_lost_echo) ? is_suspect : has_lost_echo;
}

/* Handles members that no route joins, and returns whether the generation is over. A job that
 * cannot recover goes on, as its calls may be small enough to pass. */
static bool resolve_cut(core *self, core_job *job) {
    worker_test *is_cut_off = find_cut_off(job);
    failure why;
    failure_format(&why, "heartbeats pass, but no route carries the data of %s",
                   job_list_ranks(job, is_cut_off).text);
    bool is_new = job->links.history.cut_since == 0;
    if (!job->links.was_stopped && expulsion_of_cut_off(self, job, is_cut_off))
        return true;
    if (!job_is_protected(job))
        return false;
    if (is_new)
        events_add(self, job, event_of_job(HPD__EVENT__KIND__WAITING), "the job waits: %s",
                   why.text);
    if (self->now - job->links.history.cut_since > job->info.timeout)
        lifecycle_fail(self, job,
                       "%s; it has waited %g s (HP_TIMEOUT); check the MTU and the firewalls",
                       why.text, job->info.timeout);
    else
        job->reconfiguration = why;
    return true;
}

static void end_stage(core *self, core_job *job) {
    job_links *state = &job->links;
    Hpd__Route route_before = job->info.route;
    if (job_count(job, has_lost_echo) > 0 && resolve_cut(self, job))
        return;
    state->reports = 0;
    state->history.overdue = (overdue_wait){0};
    routes_summarize(job);
    if (job->info.asked_route == HPD__ROUTE__SHM && job->info.route != HPD__ROUTE__SHM) {
        fail_without_shm(self, job);
        return;
    }

    failure warning = {""};
    if (*state->trouble.text) {
        failure_format(&warning, "%s; falling back to the route %s", state->trouble.text,
                       route_name(state->between_domains));
        update_note(self->out, must_format("job %s: %s", job->info.name, warning.text));
    }
    Hpd__Linked answer = HPD__LINKED__INIT;
    answer.between_domains = state->between_domains;
    answer.n_members = job->info.world_size;
    answer.members = job_list_members(job);
    answer.warning = warning.text;
    state->answer = job_replace_message(state->answer, &answer);
    free(answer.members);
    FOR_EACH_WORKER (each, job) {
        if (worker_is_member(each))
            send_answer(self, job, each->peer, each->link_request);
        each->link_request = 0;
    }
    state->trouble.text[0] = '\0';
    if (job->info.route != route_before)
        records_store_job(self, job);
}

bool linking_handle_link(core_rpc *rpc) {
    const Hpd__Link *report = rpc->request->link;
    job_links *state = &rpc->job->links;
    if (!generation_equal(report->generation, &rpc->job->generation) ||
        !worker_is_member(rpc->worker) || rpc->worker->link_request != 0)
        return true;
    bool is_due = state->reports > 0 ? report->stage == state->stage : report->stage > state->stage;
    if (!is_due && state->answer && report->stage <= state->stage) { /* a repeat */
        send_answer(rpc->core, rpc->job, rpc->peer, rpc->request->id);
        return true;
    }
    if (rpc->request->id == 0 || !is_due)
        return FAIL(&rpc->why, "rank %u reports on its links out of turn", rpc->worker->info.rank);
    if (state->reports == 0)
        state->opened_at = rpc->core->now;
    state->stage = report->stage;
    rpc->worker->link_request = rpc->request->id;
    take_report(rpc->job, rpc->worker, report);
    if (++state->reports == job_count(rpc->job, worker_is_member))
        end_stage(rpc->core, rpc->job);
    return true;
}

static bool has_not_reported(const core_worker *worker) {
    return worker_is_member(worker) && worker->link_request == 0;
}

/* Whether hpd hears the worker, but what hpd sends is too large for the worker's network. */
static bool is_deaf(const core_worker *worker) {
    return has_not_reported(worker) && worker->links.reconnections >= RECONNECTIONS_OF_THE_DEAF;
}

static void count_reconnections(core_job *job) {
    FOR_EACH_WORKER (each, job) {
        each->links.reconnections += each->connection != each->links.connection;
        each->links.connection = each->connection;
    }
}

/* A member comes to link when its micro-batch ends, unless it has been waiting anyway. */
static double patience_for_linking(const core *self, const core_job *job) {
    return job->links.history.overdue.stands_still ? fmin(self->config.lease, job->info.timeout)
                                                   : job->info.timeout;
}

void linking_check(core *self, core_job *job) {
    const job_links *state = &job->links;
    count_reconnections(job);
    if (state->reports == 0 || !job_is_live(job) ||
        (job_count(job, is_deaf) > 0 && expulsion_of_cut_off(self, job, is_deaf)))
        return;
    bool is_whole = job_count(job, worker_has_gone) == 0;
    if (is_whole && (self->now - state->opened_at <= patience_for_linking(self, job) ||
                     expulsion_of_stuck(self, job, has_not_reported)))
        return;
    if (*state->history.overdue.message.text)
        lifecycle_fail(self, job, "%s", state->history.overdue.message.text);
    else
        lifecycle_fail(self, job, "%s did not finish linking to the other workers",
                       job_list_ranks(job, has_not_reported).text);
}

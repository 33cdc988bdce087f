/* Decides how a job's workers reach each other, from what they report in a few stages. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/program/must.h"
#include "common/wire/route.h"
#include "daemon/core/expulsion.h"
#include "daemon/core/handlers.h"

/* A worker connects anew after each lease in which it hears nothing. */
enum { RECONNECTIONS_OF_THE_DEAF = 2 };

static bool could_share(const Hpd__Worker *a, const Hpd__Worker *b) {
    return a->shm_namespace != 0 && a->shm_namespace == b->shm_namespace &&
           strcmp(a->host, b->host) == 0;
}

void linking_sum_up(job *linked) {
    uint32_t shm_domains = 0;
    FOR_EACH_WORKER (each, linked)
        shm_domains += worker_is_member(each) && each->info.shm_domain == each->info.rank;
    linked->info.route = shm_domains > 1 ? linked->links.between_domains : HPD__ROUTE__SHM;
    linked->info.shares_memory = shm_domains < job_count(linked, worker_is_member);
}

static uint32_t find_shm_domain(const job *owner, const worker *placed) {
    Hpd__Route asked = owner->info.asked_route;
    if (worker_is_member(placed) && (asked == HPD__ROUTE__AUTO || asked == HPD__ROUTE__SHM))
        for (const worker *first = owner->workers; first < placed; first++)
            if (worker_is_member(first) && could_share(&placed->info, &first->info))
                return first->info.rank;
    return placed->info.rank;
}

void linking_begin(job *owner) {
    wire_free(owner->links.answer);
    bool is_brokered = owner->info.asked_route == HPD__ROUTE__BROKER;
    owner->links =
        (linking){.between_domains = is_brokered ? HPD__ROUTE__BROKER : HPD__ROUTE__DIRECT,
                  .history = owner->links.history};
    FOR_EACH_WORKER (each, owner) {
        each->links =
            (worker_links){.connection = each->connection, .is_barred = each->links.is_barred};
        each->info.shm_domain = find_shm_domain(owner, each);
        job_set_text(&each->info.endpoint, NULL);
    }
    linking_sum_up(owner);
}

/* Found out only while linking, it would fail the job. */
static bool check_newcomer_shares(call *from, const job *owner, const Hpd__Join *join) {
    Hpd__Worker newcomer = HPD__WORKER__INIT;
    newcomer.host = join->host;
    newcomer.shm_namespace = join->shm_namespace;
    FOR_EACH_WORKER (each, owner)
        if (worker_is_present(each) && each->token != 0 && each->token != join->token &&
            !could_share(&newcomer, &each->info))
            return FAIL(&from->why, "job %s has the route shm, and runs on %s", owner->info.name,
                        each->info.host);
    return true;
}

bool linking_check_route(call *from, const Hpd__Join *join) {
    Hpd__Route wanted = join->route;
    Hpd__Route forced = from->core->config.route;
    if (wanted > HPD__ROUTE__SHM)
        return FAIL(&from->why, "hpd %s does not know that route", HP_VERSION);
    if (forced != HPD__ROUTE__AUTO && wanted != HPD__ROUTE__AUTO && wanted != forced)
        return FAIL(&from->why,
                    "this worker asks for the route %s, but hpd was started with --route %s",
                    route_name(wanted), route_name(forced));
    return true;
}

bool linking_admit(call *from, job *owner, const Hpd__Join *join) {
    Hpd__Route wanted = join->route;
    Hpd__Route *asked = &owner->info.asked_route;
    if (*asked != HPD__ROUTE__AUTO && wanted != HPD__ROUTE__AUTO && wanted != *asked)
        return FAIL(&from->why,
                    "this worker asks for the route %s, but another of job %s asked for %s",
                    route_name(wanted), owner->info.name, route_name(*asked));
    if (owner->info.state == HPD__JOB__STATE__RUNNING)
        return *asked != HPD__ROUTE__SHM || check_newcomer_shares(from, owner, join);
    if (*asked == HPD__ROUTE__AUTO)
        *asked = wanted != HPD__ROUTE__AUTO ? wanted : from->core->config.route;
    return true;
}

static void dissolve_shm_domain(job *owner, uint32_t shm_domain) {
    for (uint32_t rank = 0; rank < owner->info.world_size; rank++)
        if (owner->workers[rank].info.shm_domain == shm_domain)
            owner->workers[rank].info.shm_domain = rank;
}

static void take_report(job *owner, worker *reporter, const Hpd__Link *report) {
    linking *state = &owner->links;
    if (report->stage == HPD__LINK__STAGE__LISTENED)
        job_set_text(&reporter->info.endpoint, report->endpoint);
    if (!*report->trouble)
        return;
    if (report->stage == HPD__LINK__STAGE__ECHOED) {
        reporter->links.has_lost_echo = true;
        return;
    }
    for (size_t i = 0; i < report->n_unheard && report->unheard[i] < owner->info.world_size; i++) {
        reporter->links.failed_link_tests++;
        owner->workers[report->unheard[i]].links.failed_link_tests++;
    }
    if (report->stage == HPD__LINK__STAGE__SHARED)
        dissolve_shm_domain(owner, reporter->info.shm_domain);
    else
        state->between_domains = HPD__ROUTE__BROKER;
    /* Whoever comes first has not just timed out on another's trouble. */
    if (!*state->trouble.text)
        failure_format(&state->trouble, "rank %u %s", reporter->info.rank, report->trouble);
    text_make_printable(state->trouble.text, strlen(state->trouble.text), "");
}

static void insist_on_shm(core *self, job *owner) {
    const worker *first = owner->workers;
    while (!worker_is_member(first))
        first++;
    const worker *apart = first;
    while (!worker_is_member(apart) || apart->info.shm_domain == first->info.shm_domain)
        apart++;
    if (*owner->links.trouble.text)
        job_fail(self, owner, "the route shm was asked for, but %s", owner->links.trouble.text);
    else
        job_fail(self, owner,
                 "the route shm was asked for, but rank %u on %s and rank %u on %s are not on one "
                 "host and in one network namespace",
                 first->info.rank, first->info.host, apart->info.rank, apart->info.host);
}

static void send_answer(core *self, const job *owner, peer_id peer, uint64_t request_id) {
    update_send(self->out, peer, request_id, WIRE_REPLY(LINKED, linked, owner->links.answer));
}

static bool has_lost_echo(const worker *candidate) {
    return candidate->links.has_lost_echo;
}

static bool is_suspect(const worker *candidate) {
    return candidate->links.is_suspect;
}

/* The job can go on without those who do not reach the broker, or on direct links without those
 * who have lost the most greetings. The second are fewer if the fault is on hpd's own host. */
static worker_test *find_cut_off(job *owner) {
    uint32_t most = 0;
    FOR_EACH_WORKER (each, owner)
        most = each->links.failed_link_tests > most ? each->links.failed_link_tests : most;
    FOR_EACH_WORKER (each, owner)
        each->links.is_suspect = worker_is_member(each) && each->links.failed_link_tests == most;
    return job_count(owner, is_suspect) < job_count(owner, has_lost_echo) ? is_suspect
                                                                          : has_lost_echo;
}

/* For members that no route joins. It gives whether the generation is over. A job that cannot
 * recover goes on, as its calls may be small enough to pass. */
static bool resolve_cut(core *self, job *owner) {
    worker_test *is_cut_off = find_cut_off(owner);
    failure why;
    failure_format(&why, "heartbeats pass, but no route carries the data of %s",
                   job_list_ranks(owner, is_cut_off).text);
    bool is_news = owner->links.history.cut_since == 0;
    if (!owner->links.was_stopped && expulsion_of_cut_off(self, owner, is_cut_off))
        return true;
    if (!job_is_protected(owner))
        return false;
    if (is_news)
        events_add(self, owner, (occurrence){.kind = HPD__EVENT__KIND__WAITING, .rank = NO_RANK},
                   "the job waits: %s", why.text);
    if (self->now - owner->links.history.cut_since > owner->info.timeout)
        job_fail(self, owner,
                 "%s; it has waited %g s (HP_TIMEOUT); check the MTU and the firewalls", why.text,
                 owner->info.timeout);
    else
        owner->upheaval = why;
    return true;
}

static void end_stage(core *self, job *owner) {
    linking *state = &owner->links;
    Hpd__Route route_before = owner->info.route;
    if (job_count(owner, has_lost_echo) > 0 && resolve_cut(self, owner))
        return;
    state->reports = 0;
    state->history.overdue = (overdue_wait){0};
    linking_sum_up(owner);
    if (owner->info.asked_route == HPD__ROUTE__SHM && owner->info.route != HPD__ROUTE__SHM) {
        insist_on_shm(self, owner);
        return;
    }

    failure warning = {""};
    if (*state->trouble.text) {
        failure_format(&warning, "%s; falling back to the route %s", state->trouble.text,
                       route_name(state->between_domains));
        update_note(self->out, must_format("job %s: %s", owner->info.name, warning.text));
    }
    Hpd__Linked answer = HPD__LINKED__INIT;
    answer.between_domains = state->between_domains;
    answer.n_members = owner->info.world_size;
    answer.members = job_list_members(owner);
    answer.warning = warning.text;
    state->answer = job_replace_message(state->answer, &answer);
    free(answer.members);
    FOR_EACH_WORKER (each, owner) {
        if (worker_is_member(each))
            send_answer(self, owner, each->peer, each->link_request);
        each->link_request = 0;
    }
    state->trouble.text[0] = '\0';
    if (owner->info.route != route_before)
        records_store_job(self, owner);
}

bool linking_report(call *from) {
    const Hpd__Link *report = from->request->link;
    linking *state = &from->job->links;
    if (!generation_equal(report->generation, &from->job->generation) ||
        !worker_is_member(from->worker) || from->worker->link_request != 0)
        return true;
    bool is_due = state->reports > 0 ? report->stage == state->stage : report->stage > state->stage;
    if (!is_due && state->answer && report->stage <= state->stage) { /* a repeat */
        send_answer(from->core, from->job, from->peer, from->request->id);
        return true;
    }
    if (from->request->id == 0 || !is_due)
        return FAIL(&from->why, "rank %u reports on its links out of turn",
                    from->worker->info.rank);
    if (state->reports == 0)
        state->opened_at = from->core->now;
    state->stage = report->stage;
    from->worker->link_request = from->request->id;
    take_report(from->job, from->worker, report);
    if (++state->reports == job_count(from->job, worker_is_member))
        end_stage(from->core, from->job);
    return true;
}

static bool has_not_reported(const worker *candidate) {
    return worker_is_member(candidate) && candidate->link_request == 0;
}

/* hpd hears it, but what hpd sends is too large for its network. */
static bool is_deaf(const worker *candidate) {
    return has_not_reported(candidate) &&
           candidate->links.reconnections >= RECONNECTIONS_OF_THE_DEAF;
}

static void count_reconnections(job *owner) {
    FOR_EACH_WORKER (each, owner) {
        each->links.reconnections += each->connection != each->links.connection;
        each->links.connection = each->connection;
    }
}

/* A member comes to link when its micro-batch ends, unless it has been waiting anyway. */
static double patience_for_linking(const core *self, const job *owner) {
    return owner->links.history.overdue.stands_still ? fmin(self->config.lease, owner->info.timeout)
                                                     : owner->info.timeout;
}

void linking_check(core *self, job *checked) {
    const linking *state = &checked->links;
    count_reconnections(checked);
    if (state->reports == 0 || !job_is_live(checked) ||
        (job_count(checked, is_deaf) > 0 && expulsion_of_cut_off(self, checked, is_deaf)))
        return;
    bool is_whole = job_count(checked, worker_has_gone) == 0;
    if (is_whole && (self->now - state->opened_at <= patience_for_linking(self, checked) ||
                     expulsion_of_stuck(self, checked, has_not_reported)))
        return;
    if (*state->history.overdue.message.text)
        job_fail(self, checked, "%s", state->history.overdue.message.text);
    else
        job_fail(self, checked, "%s did not finish linking to the other workers",
                 job_list_ranks(checked, has_not_reported).text);
}

/* Starts the workers, and starts them again, as `hpctl run` does. */
#include "referee.h"

static const double REPORT_SECONDS = 0.5;
static const uint64_t FIRST_TICKET = (uint64_t)77 << TICKET_COUNT_BITS;

static void send(world *w, Hpd__Request *request) {
    request->id = ++w->launcher.last_id;
    channel_send(w, w->launcher.base.current, wire_pack_request(request));
}

static void attend(world *w) {
    launcher *self = &w->launcher;
    Hpd__Launched told[MOST_RANKS];
    Hpd__Launched *pointers[MOST_RANKS];
    for (uint32_t rank = 0; rank < w->size; rank++) {
        hpd__launched__init(&told[rank]);
        told[rank].rank = rank;
        told[rank].ticket = self->latest[rank]->ticket;
        told[rank].cause = (char *)(self->is_known_gone[rank] ? "has exited" : "");
        told[rank].may_restart =
            self->is_known_gone[rank] ? self->is_owed_restart[rank] : self->restarts_left > 0;
        pointers[rank] = &told[rank];
    }
    Hpd__Attend report = HPD__ATTEND__INIT;
    report.job_id = self->job_id;
    report.job = (char *)JOB_NAME;
    report.workers = pointers;
    report.n_workers = w->size;
    send(w, WIRE_REQUEST(ATTEND, attend, &report));
}

static void note_change(launcher *self) {
    self->first_current_id = self->last_id + 1;
    self->speaks_at = 0;
}

static void start(world *w, uint32_t rank, uint64_t ticket) {
    launcher *self = &w->launcher;
    self->latest[rank] = process_start(w, rank, ticket);
    self->is_known_gone[rank] = false;
    note_change(self);
}

static void reap(world *w) {
    launcher *self = &w->launcher;
    for (uint32_t rank = 0; rank < w->size; rank++) {
        if (self->latest[rank]->stage != GONE || self->is_known_gone[rank])
            continue;
        self->is_known_gone[rank] = true;
        self->is_owed_restart[rank] = self->latest[rank]->has_failed && self->restarts_left > 0;
        self->restarts_left -= self->is_owed_restart[rank];
        note_change(self);
    }
}

static void take_answer(world *w, const Hpd__Attended *answer) {
    launcher *self = &w->launcher;
    const Hpd__Job *job = answer->job;
    if (!job)
        return;
    self->job_id = job->id;
    bool goes_on = job->state == HPD__JOB__STATE__FORMING ||
                   (job->state == HPD__JOB__STATE__RUNNING && job->phase == HPD__PHASE__PROTECTED);
    for (uint32_t rank = 0; rank < w->size; rank++) {
        process *latest = self->latest[rank];
        bool is_lost = answer->states[rank] == HPD__WORKER__STATE__LOST;
        if (self->is_owed_restart[rank] && goes_on && is_lost)
            start(w, rank, latest->ticket + 1);
        else if (is_lost && latest->stage != GONE && latest->base.frozen_until > w->now &&
                 self->restarts_left > 0 && world_chance(w, 0.5))
            process_end(w, latest, true);
        self->is_owed_restart[rank] = false;
    }
}

static void listen(world *w) {
    launcher *self = &w->launcher;
    bool has_broken;
    for (Hpd__Reply *reply; (reply = channel_receive(w, self->base.current, &has_broken));
         wire_free(reply)) {
        if (reply->body_case == HPD__REPLY__BODY_RESERVED && self->job_id == 0) {
            self->job_id = reply->reserved->job_id;
            for (uint32_t rank = 0; rank < w->size; rank++)
                start(w, rank, FIRST_TICKET);
        } else if (reply->body_case == HPD__REPLY__BODY_ATTENDED &&
                   reply->id >= self->first_current_id) {
            take_answer(w, reply->attended);
        }
    }
}

void launcher_run(world *w) {
    launcher *self = &w->launcher;
    if (self->is_gone)
        return;
    if (self->last_id == 0)
        send(w, WIRE_REQUEST(RESERVE, reserve,
                             (&(Hpd__Reserve){PROTOBUF_C_MESSAGE_INIT(&hpd__reserve__descriptor),
                                              (char *)JOB_NAME, w->size, w->size})));
    listen(w);
    if (self->job_id == 0)
        return;
    reap(w);
    if (w->now >= self->speaks_at) {
        self->speaks_at = w->now + REPORT_SECONDS;
        attend(w);
    }
}

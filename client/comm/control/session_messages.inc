/* The worker's state machine: what it says. */
#include <math.h>

#include "comm/control/session.h"

static const double LONGEST_TICK_INTERVAL = 0.25;
static const double SHORTEST_BEAT_INTERVAL = 0.2;
enum { RECORDS_PER_MESSAGE = 64 };

static packed pack(session *self, Hpd__Request *request, uint64_t id) {
    request->id = id;
    request->rank_slot = self->rank_slot.token != 0 ? &self->rank_slot : NULL;
    request->progress = self->progress;
    return wire_pack_request(request);
}

static uint64_t count_calls(const Hpd__Progress *progress) {
    uint64_t calls = 0;
    for (size_t i = 0; progress && i < progress->n_communicators; i++)
        calls += progress->communicators[i]->calls;
    return calls;
}

static bool has_waits(const Hpd__Progress *progress) {
    return progress && progress->n_waits > 0;
}

void session_take_progress(session *self, Hpd__Progress *progress) {
    self->has_news = self->has_news || has_waits(progress) || has_waits(self->progress) ||
                     count_calls(progress) != count_calls(self->progress);
    wire_free(self->progress);
    self->progress = progress;
}

static double beat_interval(const session *self) {
    return self->lease / WIRE_HEARTBEATS_PER_LEASE;
}

bool session_may_beat(const session *self, double now) {
    return now - self->beat_at >= fmin(SHORTEST_BEAT_INTERVAL, beat_interval(self));
}

double session_tick_interval(const session *self) {
    return fmin(LONGEST_TICK_INTERVAL, beat_interval(self));
}

static size_t list_ranks(const Hpd__Generation *generation, Hpd__Worker__Role role,
                         uint32_t *ranks) {
    size_t count = 0;
    for (uint32_t rank = 0; rank < generation->n_members; rank++)
        if (generation->members[rank]->role == role)
            ranks[count++] = rank;
    return count;
}

/* `ranks` has room for the whole job. */
static void describe_generation(const session *self, Hpd__Rejoin *report, uint32_t *ranks) {
    const Hpd__Generation *generation = self->generation;
    const Hpd__Linked *links = self->registration.links;
    report->generation = generation->id;
    report->active_set = ranks;
    report->n_active_set = list_ranks(generation, HPD__WORKER__ROLE__ACTIVE, report->active_set);
    report->donors = ranks + report->n_active_set;
    report->n_donors = list_ranks(generation, HPD__WORKER__ROLE__DONOR, report->donors);
    report->last_commit = self->last;
    report->holds_state = self->holds_state;
    report->is_linked = self->is_linked;
    bool has_links = links && links->n_members == generation->n_members;
    report->place = (has_links ? links->members : generation->members)[self->rank_slot.rank];
    report->between_domains = generation->route == HPD__ROUTE__BROKER ? HPD__ROUTE__BROKER
                              : has_links                             ? links->between_domains
                                                                      : HPD__ROUTE__DIRECT;
    report->groups = self->registration.groups;
    report->n_groups = self->registration.group_count;
}

static packed pack_rejoin(session *self, double now) {
    uint32_t ranks[WIRE_MAX_WORLD_SIZE];
    Hpd__Join join = *self->registration.join;
    join.job_id = self->rank_slot.job;
    join.rank = (int32_t)self->rank_slot.rank;
    Hpd__Rejoin report = HPD__REJOIN__INIT;
    report.daemon = self->recalled_by;
    report.join = &join;
    report.absence = now - self->lost_at;
    report.mesh = self->registration.mesh;
    if (self->generation)
        describe_generation(self, &report, ranks);
    self->is_recalled = false;
    return pack(self, WIRE_REQUEST(REJOIN, rejoin, &report), 0);
}

static packed pack_restore(session *self) {
    Hpd__Record *records[RECORDS_PER_MESSAGE];
    Hpd__Restore batch = HPD__RESTORE__INIT;
    batch.records = records;
    while (batch.n_records < RECORDS_PER_MESSAGE &&
           self->restored < self->registration.entry_count) {
        records[batch.n_records] = self->registration.entries[self->restored++].record;
        records[batch.n_records++]->author = self->rank_slot.rank;
    }
    if (self->restored == self->registration.entry_count)
        self->restored = SIZE_MAX;
    return pack(self, WIRE_REQUEST(RESTORE, restore, &batch), 0);
}

/* It tells all that holds now, so one that is lost does no harm. */
static packed pack_heartbeat(session *self, double now) {
    Hpd__Heartbeat heartbeat = HPD__HEARTBEAT__INIT;
    if (self->has_fault)
        heartbeat.fault = self->why.text;
    heartbeat.broken_link = self->broken_link.text;
    if (*self->broken_link.text && self->generation)
        heartbeat.generation = self->generation->id;
    heartbeat.abandons_step = session_would_abandon_step(self);
    /* A member without the state is in a recovery, which may wait for long. */
    bool cannot_vote = self->holds_state ? self->is_held : self->is_member;
    heartbeat.asks_to_stop = heartbeat.abandons_step || (self->wishes_to_stop && cannot_vote);
    self->beat_at = now;
    self->has_news = false;
    self->is_urgent = false;
    return pack(self, WIRE_REQUEST(HEARTBEAT, heartbeat, &heartbeat), 0);
}

packed session_next_message(session *self, double now) {
    bool has_joined = self->rank_slot.token != 0;
    if (self->unreachable)
        return (packed){0};
    if (self->is_recalled)
        return pack_rejoin(self, now);
    if (self->restored != SIZE_MAX)
        return pack_restore(self);
    /* Before a Leave, which has no error if the program has cleared it. */
    if (has_joined && self->has_fault && self->is_urgent)
        return pack_heartbeat(self, now);
    if (self->request && self->is_unsent && (has_joined || session_may_beat(self, now))) {
        self->is_unsent = false;
        self->beat_at = has_joined ? self->beat_at : now;
        return pack(self, self->request, self->request_id);
    }
    bool has_news = self->has_news || session_would_abandon_step(self);
    bool is_due = self->is_urgent || now - self->beat_at >= beat_interval(self) ||
                  (has_news && session_may_beat(self, now));
    return has_joined && is_due ? pack_heartbeat(self, now) : (packed){0};
}

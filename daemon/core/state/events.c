/* Adds events to a job's log, works out the time and steps that they have cost, and prunes them. */
#include "daemon/core/state/events.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/program/must.h"

static const double SECONDS_IN_A_DAY = 86400;

static phrase record_name(const Hpd__Event *event) {
    return phrase_format("%" PRIu64, event->serial);
}

static void store(core *self, const core_job *job, Hpd__Event *stored) {
    update_store(self->out, job->info.id, record_name(stored).text,
                 WIRE_RECORD(EVENT, event, stored));
}

double events_horizon(const core *self) {
    return self->config.unix_origin + self->now - self->limits.keep_days * SECONDS_IN_A_DAY;
}

/* Forgets the oldest `count` events. */
static void forget_oldest(core *self, core_job *job, size_t count) {
    for (size_t i = 0; i < count; i++) {
        Hpd__Event *old = job->events.items[i];
        update_erase(self->out, job->info.id, HPD__RECORD__BODY_EVENT, record_name(old).text);
        wire_free(old);
    }
    if (count > 0)
        list_remove(&job->events, 0, count);
}

/* The last event stays, as the next takes its serial from it. */
void events_prune(core *self, core_job *job) {
    size_t excess = 0;
    for (; excess + 1 < job->events.count; excess++) {
        const Hpd__Event *oldest = job->events.items[excess];
        if (job->events.count - excess <= (size_t)self->limits.keep_events &&
            oldest->time >= events_horizon(self))
            break;
    }
    forget_oldest(self, job, excess);
}

void events_add(core *self, core_job *job, event_details details, const char *format, ...) {
    failure message;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message.text, sizeof message.text, format, arguments);
    va_end(arguments);
    text_make_printable(message.text, strlen(message.text), "");

    list *all = &job->events;
    Hpd__Event added = HPD__EVENT__INIT;
    added.serial = all->count > 0 ? ((Hpd__Event *)all->items[all->count - 1])->serial + 1 : 0;
    added.job = job->info.name;
    added.time = self->config.unix_origin + self->now;
    added.kind = details.kind;
    added.rank = details.rank;
    added.steps_done = job->info.steps_done;
    added.text = message.text;
    added.began = details.holds_job_up ? added.time - details.age : 0;
    list_append(all, must(wire_copy(&added.base)));
    store(self, job, &added);
    events_prune(self, job);
    self->event_counts[details.kind]++;
    update_note(self->out, must_format("job %s: %s", job->info.name, message.text));
}

double events_record_costs(core *self, core_job *job, uint64_t steps_done) {
    double longest = 0;
    for (size_t i = 0; i < job->events.count; i++) {
        Hpd__Event *open = job->events.items[i];
        if (open->began == 0 || open->has_cost)
            continue;
        open->has_cost = true;
        open->seconds = fmax(self->config.unix_origin + self->now - open->began, 0);
        open->steps_lost =
            job->info.steps_done > steps_done ? job->info.steps_done - steps_done : 0;
        longest = fmax(longest, open->seconds);
        store(self, job, open);
    }
    return longest;
}

void events_shift_clock(core_job *job, double seconds) {
    for (size_t i = 0; i < job->events.count; i++) {
        Hpd__Event *open = job->events.items[i];
        if (open->began != 0 && !open->has_cost)
            open->began += seconds;
    }
}

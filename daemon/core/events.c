/* Keeps what has happened to each job, and what it has cost. */
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/program/must.h"
#include "daemon/core/handlers.h"

static phrase record_name(const Hpd__Event *event) {
    return phrase_format("%" PRIu64, event->serial);
}

static void store(core *self, const job *owner, Hpd__Event *stored) {
    update_store(self->out, owner->info.id, record_name(stored).text,
                 WIRE_RECORD(EVENT, event, stored));
}

void events_forget(core *self, job *owner, size_t count) {
    for (size_t i = 0; i < count; i++) {
        Hpd__Event *old = owner->events.items[i];
        update_erase(self->out, owner->info.id, HPD__RECORD__BODY_EVENT, record_name(old).text);
        wire_free(old);
    }
    if (count > 0)
        list_remove(&owner->events, 0, count);
}

void events_add(core *self, job *owner, occurrence what, const char *format, ...) {
    failure story;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(story.text, sizeof story.text, format, arguments);
    va_end(arguments);
    text_make_printable(story.text, strlen(story.text), "");

    list *all = &owner->events;
    Hpd__Event added = HPD__EVENT__INIT;
    added.serial = all->count > 0 ? ((Hpd__Event *)all->items[all->count - 1])->serial + 1 : 0;
    added.job = owner->info.name;
    added.time = self->config.unix_origin + self->now;
    added.kind = what.kind;
    added.rank = what.rank;
    added.steps_done = owner->info.steps_done;
    added.text = story.text;
    added.began = what.lasts ? added.time - what.age : 0;
    list_append(all, must(wire_copy(&added.base)));
    store(self, owner, &added);
    retention_prune_events(self, owner);
    self->event_counts[what.kind]++;
    update_note(self->out, must_format("job %s: %s", owner->info.name, story.text));
}

double events_settle(core *self, job *owner, uint64_t steps_done) {
    double longest = 0;
    for (size_t i = 0; i < owner->events.count; i++) {
        Hpd__Event *open = owner->events.items[i];
        if (open->began == 0 || open->has_cost)
            continue;
        open->has_cost = true;
        open->seconds = fmax(self->config.unix_origin + self->now - open->began, 0);
        open->steps_lost =
            owner->info.steps_done > steps_done ? owner->info.steps_done - steps_done : 0;
        longest = fmax(longest, open->seconds);
        store(self, owner, open);
    }
    return longest;
}

void core_set_unix_origin(core *self, double unix_origin) {
    double step = unix_origin - self->config.unix_origin;
    self->config.unix_origin = unix_origin;
    for (size_t i = 0; i < self->jobs.count; i++) {
        const job *owner = self->jobs.items[i];
        for (size_t j = 0; j < owner->events.count; j++) {
            Hpd__Event *open = owner->events.items[j];
            if (open->began != 0 && !open->has_cost)
                open->began += step;
        }
    }
}

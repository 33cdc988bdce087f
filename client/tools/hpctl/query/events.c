/* Makes the rows of `hpctl events`, oldest first. */
#include "hpctl/query/events.h"

#include <inttypes.h>
#include <time.h>

#include "common/report/describe.h"

static phrase describe_time(double unix_seconds) {
    time_t whole = (time_t)unix_seconds;
    struct tm local;
    phrase text = {"-"};
    if (localtime_r(&whole, &local))
        strftime(text.text, sizeof text.text, "%F %T", &local);
    return text;
}

static phrase describe_cost(const Hpd__Event *event) {
    if (!event->has_cost)
        return (phrase){"-"};
    if (event->steps_lost == 0)
        return phrase_format("%.3f s", event->seconds);
    return phrase_format("%.3f s and %" PRIu64 " step%s", event->seconds, event->steps_lost,
                         event->steps_lost == 1 ? "" : "s");
}

static phrase describe_kind(const Hpd__Event *event) {
    return report_name_of(&hpd__event__kind__descriptor, event->kind);
}

void event_rows(table *out, const char *address, const Hpd__Report *report) {
    (void)address;
    for (size_t i = 0; i < report->n_events; i++) {
        const Hpd__Event *event = report->events[i];
        table_add(out, "%s", describe_time(event->time).text);
        table_add(out, "%s", event->job);
        table_add(out, "%" PRIu64, event->steps_done);
        table_add(out, "%s", describe_kind(event).text);
        table_add(out, "%s", describe_cost(event).text);
        table_add(out, "%s", event->text);
    }
}

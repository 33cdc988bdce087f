/* Makes the rows of `hpctl why`: one for every call that a rank is in, or one if it is in none. */
#include "hpctl/query/why.h"

#include "common/report/describe.h"

/* A worker that waits or makes calls is heard from several times a second, and any other every
 * second or so. */
static const double NOTABLE_SILENCE_SECONDS = 3;

static phrase describe_remarks(const Hpd__Report *report, const Hpd__Worker *worker) {
    phrase remarks =
        phrase_format("%s", report_is_straggler(report, worker) ? "the straggler" : "");
    if (worker->silence > NOTABLE_SILENCE_SECONDS)
        text_append(remarks.text, sizeof remarks.text, "%ssilent for %.0f s",
                    *remarks.text ? "; " : "", worker->silence);
    return remarks;
}

static const char *describe_idleness(const Hpd__Report *report, const Hpd__Worker *worker) {
    if (*worker->fate)
        return worker->fate;
    if (worker->state != HPD__WORKER__STATE__JOINED)
        return "has not joined";
    return report->jobs[0]->state == HPD__JOB__STATE__FAILED ? "-" : "computing";
}

static void add_row(table *out, const Hpd__Report *report, const Hpd__Worker *worker,
                    const Hpd__Waiting *wait, bool is_first) {
    rank_list awaited = {0};
    for (size_t i = 0; wait && i < wait->n_awaited; i++)
        rank_list_add(&awaited, wait->awaited[i]);
    table_add(out, "%u", worker->rank);
    table_add(out, "%s%s", wait ? wait->call : describe_idleness(report, worker),
              wait && wait->is_in_background ? ", in the background" : "");
    table_add(out, "%s", awaited.count > 0 ? rank_list_describe(&awaited).text : "-");
    table_add(out, "%s", wait ? phrase_format("%.1f s", wait->seconds).text : "-");
    table_add(out, "%s", is_first ? phrase_format("%.1f s", worker->delay_caused).text : "");
    table_add(out, "%s", is_first ? describe_remarks(report, worker).text : "");
}

void why_rows(table *out, const char *address, const Hpd__Report *report) {
    (void)address;
    size_t next = 0;
    for (size_t rank = 0; rank < report->n_workers; rank++) {
        size_t first = next;
        for (; next < report->n_waits && report->waits[next]->rank == rank; next++)
            add_row(out, report, report->workers[rank], report->waits[next], next == first);
        if (next == first)
            add_row(out, report, report->workers[rank], NULL, true);
    }
    if (*report->jobs[0]->failure)
        table_set_footer(out, "The job has failed: %s", report->jobs[0]->failure);
}

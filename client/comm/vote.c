/* Casts votes. A job without a daemon wins every vote that it is in favour of. */
#include "comm/vote.h"

bool vote_for(hp_ctx *c, Hpd__Vote *vote, ruling *out) {
    job *self = job_of(c);
    if (!self)
        return false;
    ruling given = {.peak_rss = vote->peak_rss, .should_stop = vote->asks_to_stop};
    if (self->control) {
        Hpd__Reply *answer = job_call(c, WIRE_REQUEST(VOTE, vote, vote), HPD__REPLY__BODY_VERDICT);
        if (!answer)
            return false;
        const Hpd__Verdict *verdict = answer->verdict;
        given = (ruling){.peak_rss = verdict->peak_rss,
                         .should_stop = verdict->should_stop,
                         .is_stopped = verdict->is_stopped};
        self->yields = verdict->yields;
        self->is_stopped = verdict->is_stopped;
        wire_free(answer);
    }
    if (out)
        *out = given;
    return true;
}

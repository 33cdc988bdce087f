/* Casts votes. A job without a daemon wins every vote that it is in favour of. */
#include "comm/job/vote.h"

bool vote_for(hp_ctx *c, Hpd__Vote *vote, ruling *out) {
    job *self = job_of(c);
    if (!self)
        return false;
    ruling given = {.peak_rss = vote->peak_rss, .should_stop = vote->asks_to_stop};
    if (self->control) {
        Hpd__Reply *answer = job_call(c, WIRE_REQUEST(VOTE, vote, vote), HPD__REPLY__BODY_DECISION);
        if (!answer)
            return false;
        const Hpd__Decision *decided = answer->decision;
        given = (ruling){.peak_rss = decided->peak_rss,
                         .should_stop = decided->should_stop,
                         .is_stopped = decided->is_stopped};
        self->yields = decided->needs_boundary;
        self->is_stopped = decided->is_stopped;
        wire_free(answer);
    }
    if (out)
        *out = given;
    return true;
}

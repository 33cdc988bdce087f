/* Sends a vote to hpd and takes its commit decision. A job without a daemon commits at once. */
#include "comm/job/vote.h"

bool vote_to_commit(hp_ctx *c, Hpd__Vote *vote, commit_decision *out) {
    job *self = job_of(c);
    if (!self)
        return false;
    commit_decision taken = {.peak_rss = vote->peak_rss, .should_stop = vote->asks_to_stop};
    if (self->control) {
        Hpd__Reply *answer = job_call(c, WIRE_REQUEST(VOTE, vote, vote), HPD__REPLY__BODY_DECISION);
        if (!answer)
            return false;
        const Hpd__Decision *decided = answer->decision;
        taken = (commit_decision){.peak_rss = decided->peak_rss,
                                  .should_stop = decided->should_stop,
                                  .is_stopped = decided->is_stopped};
        self->needs_boundary = decided->needs_boundary;
        self->is_stopped = decided->is_stopped;
        wire_free(answer);
    }
    if (out)
        *out = taken;
    return true;
}

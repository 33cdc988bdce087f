/* Casts votes. A job without a daemon wins every vote that it is in favour of. */
#include "comm/vote.h"

bool vote_for(hp_ctx *c, Hpd__Vote *vote) {
    job *self = job_of(c);
    if (!self || !self->control)
        return ctx_ok(c);
    vote->generation = self->member.generation->id;
    vote->steps_done = self->steps_done;
    Hpd__Reply *answer = job_call(c, WIRE_REQUEST(VOTE, vote, vote), HPD__REPLY__BODY_VERDICT);
    if (!answer)
        return false;
    self->steps_done = answer->verdict->steps_done;
    vote->peak_rss = answer->verdict->peak_rss;
    wire_free(answer);
    return true;
}

void vote_against(hp_ctx *c) {
    job *self = c->job;
    if (!self || !self->control)
        return;
    Hpd__Vote vote = HPD__VOTE__INIT;
    vote.generation = self->member.generation->id;
    vote.error = c->error.text;
    wire_free(control_call(self->control, WIRE_REQUEST(VOTE, vote, &vote), HPD__REPLY__BODY_VERDICT,
                           &(failure){""}));
}

/* Asks hpd whether a step counts. */
#pragma once

#include "comm/job.h"

/* A vote in favour. It fills in the generation and the count of steps, waits for all the others,
 * and puts the largest peak_rss among them in the vote. */
bool vote_for(hp_ctx *c, Hpd__Vote *vote);

/* Fails the job with the context's error. */
void vote_against(hp_ctx *c);

/* What hpd, workers and launchers all need to know of generations, commit decisions and tickets. */
#pragma once

#include <stdbool.h>

#include "common/text/text.h"
#include "proto/hpd.pb-c.h"

/* Whether both name one generation. False if either is NULL. */
bool generation_equal(const Hpd__GenerationId *a, const Hpd__GenerationId *b);

/* Whether `a` is the later generation. NULL is before any. */
bool generation_is_after(const Hpd__GenerationId *a, const Hpd__GenerationId *b);

/* The number of a commit; 0 for NULL, which stands for none. */
static inline uint64_t decision_number(const Hpd__Decision *self) {
    return self ? self->number : 0;
}

/* Whether the decision commits the vote round of that generation and number. */
bool decision_is_for(const Hpd__Decision *self, const Hpd__GenerationId *generation,
                     uint64_t number);

/* Whether a rank that voted for the decision holds the job's state afterwards. */
bool decision_leaves_state_with(const Hpd__Decision *self, uint32_t rank);

/* A ticket names one start of a worker by a launcher. Its low bits count the starts of that rank.
 */
enum { TICKET_COUNT_BITS = 20, TICKET_MOST_STARTS = 1 << TICKET_COUNT_BITS };

/* Whether one launcher gave both tickets for a rank, and `later` afterwards. */
static inline bool ticket_succeeds(uint64_t later, uint64_t earlier) {
    return earlier != 0 && later > earlier && (later ^ earlier) >> TICKET_COUNT_BITS == 0;
}

/* Stands in for a collective call that the other members have made without this worker; see
 * `skips_collectives` in comm/job/job.h. */
#pragma once

#include "comm/collectives/collective.h"
#include "comm/transport/transport.h"

/* Ends a call at once, and alone. Its output is as if every member had brought this one's input,
 * and zeros where this one brings none. A broadcast leaves its buffer as it is. */
void collective_skip(collective *call, const member_list *members);

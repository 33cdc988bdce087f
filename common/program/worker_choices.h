/* How `hpctl run -n auto` asks hptrain for the number of workers.
 *
 * It runs the command once with this flag at its end, which no wrapper drops as it may a variable,
 * and which another program refuses. The flag lists the numbers that suit the machine, the most
 * first, as in "8,7s,6,2,1s". hptrain then trains nothing, but prints one line: its choice, a
 * space, and a reason that goes on from "4 workers, " or is empty. */
#pragma once

#define WORKER_CHOICES_FLAG "--worker-choices="

/* Follows a number at which some worker would straddle NUMA nodes. */
#define WORKER_CHOICES_STRADDLES 's'

/* How `hpctl run -n auto` asks hptrain for the number of workers.
 *
 * It runs the command once with this variable, which lists the numbers that suit the machine, the
 * best first, as in "8,4,2,1". hptrain then trains nothing, but prints one line: its choice, a
 * space, and a reason that goes on from "4 workers, " or is empty. */
#pragma once

#define WORKER_CHOICES_VARIABLE "HP_WORKER_CHOICES"

/* Keeps workers that wait for each other off one core. */
#pragma once

#include "comm/transport/shm/segment.h"

/* Tells the neighbours where this worker runs. */
void cores_note_own(const shm_segment *memory);

/* Whether this worker and a neighbour have last posted from the same core. */
bool cores_are_shared(const shm_segment *memory, uint32_t rank);

/* Moves the calling thread to a core that it may use and no neighbour is on, if there is one. Its
 * affinity ends as it was.
 *
 * Two threads that take turns look to the kernel like one busy thread, so it can leave them
 * together for good while another core idles. */
void cores_move_apart(const shm_segment *memory);

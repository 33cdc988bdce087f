/* Where hosts share no folder, only two of them hold the checkpoints. The others keep a note of
 * which, holders.json, so that a job that starts without those two does not take itself for new. */
#pragma once

#include "checkpoint/checkpoints.h"

/* Who holds a checkpoint that the active workers have just saved. */
held_checkpoint holders_of_save(const hp_checkpoints *self, int64_t step);

/* Writes the note in a folder that gets no checkpoints. Any thread may call it. */
void holders_write_note(const hp_checkpoints *self, int64_t step);

/* What the note in this worker's folder says; all zeros if there is none. */
held_checkpoint holders_read_note(const hp_checkpoints *self);

/* For a job that starts with all its workers, after the search. It fails if the note tells of a
 * better checkpoint on a host that takes no part. */
bool holders_check_note(hp_ctx *c, const hp_checkpoints *self);

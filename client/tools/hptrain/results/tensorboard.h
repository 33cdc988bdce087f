/* A run's TensorBoard events: one file, which has each step and validation once and in order. */
#pragma once

#include <hp/history.h>
#include <stdio.h>

#include "common/files/file.h"

#define TENSORBOARD_FILE_NAME "events.out.tfevents.0.hptrain"

/* All zeros is a closed file. */
typedef struct event_file {
    FILE *stream;
    file_path path;
    int64_t position; /* up to which it is written: twice the steps, and 1 for their validation */
} event_file;

/* Opens the file in `folder`, and makes it agree with the history: it keeps the events that do,
 * drops all later ones, and adds those that are missing. Close it in any case. */
bool tensorboard_open(event_file *self, const char *folder, const hp_history *history,
                      failure *why);
void tensorboard_close(event_file *self);

/* Whether the file is open, and a step or a validation is the next thing that it lacks. */
bool tensorboard_awaits_step(const event_file *self, int64_t step);
bool tensorboard_awaits_validation(const event_file *self, int64_t step);

/* Each appends what the file awaits. */
bool tensorboard_add_step(event_file *self, const hp_step_report *report, failure *why);
bool tensorboard_add_validation(event_file *self, const hp_validation *found, failure *why);

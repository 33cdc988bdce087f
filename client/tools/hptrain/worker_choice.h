/* hptrain's answer when `hpctl run -n auto` asks how many workers suit it; see
 * common/program/worker_choices.h. */
#pragma once

#include "hptrain/invocation/run.h"

/* Takes hpctl's question off the end of the command line, if it is there. Call it first. */
void worker_choice_take_question(int *argc, char **argv);

/* Whether this process has been started only to answer. */
bool worker_choice_is_asked(void);

/* Prints the answer and returns true, if the flags alone decide it. */
bool worker_choice_answer_from_flags(const hptrain_settings *s);

/* Prints the answer for a run that has been prepared as for a dry run. It is a multiple of
 * `tensor_parallel`, the workers that have to share each product. */
hp_status worker_choice_answer(hp_ctx *c, const hptrain_run *self, int64_t tensor_parallel);

/* `hptrain chat`. */
#pragma once

#include "hptrain/invocation/run.h"

/* Answers each line of standard input, until that ends. */
hp_status chat_command(hp_ctx *c, hptrain_run *self);

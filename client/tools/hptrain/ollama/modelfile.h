/* The Modelfile from which Ollama imports a GGUF file. */
#pragma once

#include "hptrain/invocation/run.h"

/* Writes it beside --gguf: as Modelfile, or if that name is taken, as the GGUF's name with
 * .Modelfile. Only an unedited one for the same GGUF is replaced. `begin_token` is the token that
 * Ollama adds by itself, or -1. */
hp_status modelfile_write(hp_ctx *c, const hptrain_run *run, int64_t begin_token);

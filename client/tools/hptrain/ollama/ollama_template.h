/* Translates a chat template for Ollama, which reads Go's templates and not Jinja. */
#pragma once

#include <stdio.h>

#include "hptrain/invocation/run.h"

/* Writes a Modelfile's TEMPLATE, which gives the text of the run's template for a system message
 * and turns, but without `begin_text` at its start. False, with nothing written, if the template
 * does more than put fixed texts between the messages. */
bool ollama_template_write(hp_ctx *c, const hptrain_run *run, const char *begin_text, FILE *out);

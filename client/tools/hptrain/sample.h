/* Generates text from a trained model. */
#pragma once

#include <hp/module.h>

#include "hptrain/settings.h"

/* Prints the prompt and what follows it on standard output. */
hp_status sample_print(hp_ctx *c, hp_module *model, const settings *s);

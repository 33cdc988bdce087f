/* The root of every language model: a decoder, and then the head "lm_head". */
#pragma once

#include "hp/models.h"

/* Creates the root, whose first child has to be the decoder. */
hp_status causal_lm_create(hp_ctx *c, hp_module **out);

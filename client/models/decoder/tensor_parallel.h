/* How tensor parallelism divides a decoder. */
#pragma once

#include "hp/module.h"
#include "models/decoder/config.h"

/* Marks the modules of a model from decoder_create. */
hp_status decoder_split(hp_ctx *c, const decoder_settings *s, hp_module *model);

/* The decoder of Llama and its relatives, built from the data that describes it. */
#pragma once

#include "hp/module.h"
#include "models/decoder/config.h"

/* Adds the decoder and its head to the root `model`, marked for tensor parallelism. */
hp_status decoder_create(hp_ctx *c, const decoder_config *described, hp_module *model);

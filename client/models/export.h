/* What the writers of a model share. */
#pragma once

#include "nn/module.h"

/* All of a parameter of `model` as a plain tensor, with its adapter and its trained token rows
 * merged in. A base weight has its original values. Every worker calls it. */
hp_tensor export_gather_merged(hp_ctx *c, hp_module *model, const parameter *entry);

/* How parameters and buffers get their first values, at once or later. */
#pragma once

#include "nn/module.h"

/* Checks `init`, and records it in *entry, whose site is set. Gives the tensor, on the device that
 * the open scopes ask for, or NULL after an error. */
tensor *init_create(hp_ctx *c, hp_module *owner, parameter *entry, role kind, const shape *of,
                    const hp_init *init);

/* Writes the first values into an entry of `owner`'s own that is not tied. */
void init_again(hp_ctx *c, hp_module *owner, const parameter *entry);

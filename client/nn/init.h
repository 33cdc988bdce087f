/* Initialization: how parameters and buffers get their first values, at once or deferred. */
#pragma once

#include "nn/module.h"

/* Checks `init`, and records it in *entry, whose path is set. Gives the tensor, on the device that
 * hp_init_on_device_begin asks for, or NULL after an error. */
tensor *init_create(hp_ctx *c, hp_module *owner, parameter *entry, role kind, const shape *of,
                    const hp_init *init);

/* Writes the initial values again into a parameter or buffer of `owner` itself that is not tied. */
void init_again(hp_ctx *c, hp_module *owner, const parameter *entry);

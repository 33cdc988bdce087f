/* Building a model without memory, and giving it memory later. */
#pragma once

#include "hp/module.h"

/* Between these two, new parameters are made on `device`, such as "meta" or "cuda", and with
 * `include_buffers` so are new buffers. They nest up to 32 deep. End every one that was begun, also
 * after an error; one that a callback leaves open ends with it. */
HP_API hp_status hp_init_on_device_begin(hp_ctx *c, const char *device, bool include_buffers);
HP_API void hp_init_on_device_end(hp_ctx *c);

/* Moves the parameters and buffers of `m`, and with `recurse` those below it, to `device` without
 * their values. Each stays the same tensor, with its ties, flags, hooks and attributes, but loses
 * its gradient. One that is there already is left alone.
 *
 * Parameters are not initialized: load them, or call hp_module_init_parameters. Buffers are, since
 * weight files seldom hold them. */
HP_API hp_status hp_module_to_empty(hp_ctx *c, hp_module *m, const char *device, bool recurse);

/* Gives the parameters and buffers at and below `m` the values that they would have been made with,
 * to the bit. A tied one gets them with the module that first added it. */
HP_API hp_status hp_module_init_parameters(hp_ctx *c, hp_module *m);

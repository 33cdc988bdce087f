/* Gives a parameter or buffer a layout. */
#pragma once

#include "tensor/tensor.h"

/* It stays the same tensor, but keeps only this worker's part and loses its gradient. Errors name
 * `place`. */
void distribute_in_place(hp_ctx *c, module_path *place, tensor *value, const hp_layout *layout);

/* The same, given that part, whose storage it shares. */
void distribute_adopt(hp_ctx *c, tensor *value, const tensor *part);

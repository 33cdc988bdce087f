/* Turns a module's parameters and buffers into DTensors in place. */
#pragma once

#include "tensor/tensor.h"

/* Gives a parameter or buffer a layout. It stays the same tensor, but keeps only this worker's part
 * and loses its gradient. Errors name `path`. */
void distribute_in_place(hp_ctx *c, module_path *path, tensor *value, const hp_layout *layout);

/* Makes a parameter or buffer share the storage and layout of `part`, and drops its gradient. */
void distribute_adopt(hp_ctx *c, tensor *value, const tensor *part);

/* Fails for a compact parameter that has its values, as those cannot move to another layout. */
bool distribute_check(hp_ctx *c, const tensor *value);

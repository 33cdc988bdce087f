/* Redistributes DTensor inputs and gives their local tensors, for hp_dtensor_local_map and for
 * custom ops with a sharding rule. */
#pragma once

#include "hp/layout.h"

/* Redistributes `inputs` to `layouts`, and gives their local `parts`. An input whose layout is NULL
 * passes through. `of_gradients` may be NULL; see hp_local_map_options. */
void local_map_take_parts(hp_ctx *c, const hp_tensor *inputs, int count,
                          const hp_layout *const *layouts, const hp_layout *const *of_gradients,
                          hp_tensor *parts);

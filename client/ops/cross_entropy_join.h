/* Cross-entropy over classes that are sharded. */
#pragma once

#include "kernels/arguments.h"
#include "tensor/tensor.h"

/* After the kernel has run on this worker's classes, turns the losses and the moments into those
 * of all classes. Three numbers travel for each row, and every member gets the same bits. */
bool cross_entropy_join(hp_ctx *c, const cross_entropy_arguments *own, const tensor *losses,
                        hp_mesh *mesh, axis_set over);

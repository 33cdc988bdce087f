/* The unshard hook, by which a parallel plan stands between a parameter and the code that uses
 * it. */
#pragma once

#include "tensor/tensor.h"

typedef struct unshard_hook {
    object base;
    /* Returns what code that asks for the parameter gets: the parameter itself, its unsharded copy
     * under ZeRO (FSDP), or a stand-in on meta off its pipeline stage. A new reference, or NULL
     * after an error. */
    tensor *(*unshard)(hp_ctx *c, struct unshard_hook *self);
    /* All-gathers the parameter again, for a backward that has saved its unsharded copy. The
     * storage is borrowed; NULL after an error. */
    storage *(*regather)(hp_ctx *c, struct unshard_hook *self);
} unshard_hook;

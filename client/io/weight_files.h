/* The safetensors files of a Hugging Face folder. */
#pragma once

#include "common/files/safetensors.h"
#include "io/file.h"

#define WEIGHTS_NAME "model.safetensors"

/* All zeros is a folder without weights. */
typedef struct weight_files {
    safetensors *files;
    size_t count;
    size_t capacity;
} weight_files;

/* It refuses weights in other formats. Close it in any case. */
bool weight_files_open(hp_ctx *c, weight_files *self, const char *folder);
void weight_files_close(hp_ctx *c, weight_files *self);

/* The file that has the tensor, or NULL. */
const safetensors *weight_files_find(const weight_files *self, const char *name,
                                     stored_tensor *out);

/* A hash of their bytes. Every worker calls it, and those that see the same files share the work. 0
 * after an error. */
uint64_t weight_files_hash(hp_ctx *c, const weight_files *self);

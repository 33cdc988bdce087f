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
    json_t *places;      /* from a tensor's name to its file's number; NULL without an index */
    uint64_t index_hash; /* 0 unless the files have more tensors, among which the index chooses */
} weight_files;

/* Opens the file or the index that is `chosen`, or if that is NULL, model.safetensors or its index.
 * It refuses weights in other formats. Close it in any case. */
bool weight_files_open(hp_ctx *c, weight_files *self, const char *folder, const char *chosen);
void weight_files_close(hp_ctx *c, weight_files *self);

/* Migration: to release 0.1.0 an index only listed the files, and the first with a tensor won. */
void weight_files_migrate_0_1(weight_files *self);

/* The file that has the tensor, or NULL. If the index names a file for it, no other counts. */
const safetensors *weight_files_find(const weight_files *self, const char *name,
                                     stored_tensor *out);

/* A hash of the bytes of some files. Every worker calls it, and those that see the same files share
 * the work. 0 after an error. */
uint64_t weight_files_hash(hp_ctx *c, const safetensors *files, size_t count);

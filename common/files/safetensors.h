/* The safetensors format: the length of a JSON header, that header, and the tensors' bytes. */
#pragma once

#include <jansson.h>

#include "common/files/file.h"
#include "common/layout/tile.h"

/* What a header, or a checkpoint's manifest, says of a tensor. */
typedef struct tensor_info {
    int dtype;              /* 0 if it has none of ours */
    const char *dtype_name; /* as it is written there */
    int rank;
    int64_t sizes[LAYOUT_MAX_DIMENSIONS];
    int64_t count;
} tensor_info;

/* Reads the keys "dtype" and "shape" of an object, which must outlast it. */
bool tensor_info_from_json(const json_t *entry, tensor_info *out);

/* A new object with those two keys, or NULL for lack of memory. */
json_t *tensor_info_to_json(int dtype, const int64_t *sizes, int rank);

/* ---- Reading ---- */

typedef struct safetensors {
    input_file file;
    json_t *entries;
    json_t *metadata; /* or NULL */
    int64_t data_start;
} safetensors;

typedef struct stored_tensor {
    tensor_info info;
    int64_t offset; /* in the file */
    int64_t bytes;
} stored_tensor;

/* Opens a file, and checks its whole header against the file. Close it in any case. */
bool safetensors_open(safetensors *self, const char *path, failure *why);
void safetensors_close(safetensors *self);

/* Finds a tensor by its name. False if the file has none. */
bool safetensors_find(const safetensors *self, const char *name, stored_tensor *out);

/* ---- Writing ---- */

/* A header that is being built; all zeros is an empty one. The tensors' bytes follow it in the
 * order of adding. */
typedef struct safetensors_header {
    json_t *entries;
    json_t *metadata;
    int64_t data_bytes;
    bool lacks_memory;
} safetensors_header;

void safetensors_header_add(safetensors_header *self, const char *name, int dtype,
                            const int64_t *sizes, int rank);
void safetensors_header_set_metadata(safetensors_header *self, const char *key, const char *text);

/* Frees the header, and gives the start of the file, for free(); or NULL for lack of memory. */
char *safetensors_header_finish(safetensors_header *self, size_t *bytes);

/* Frees the header, and writes the start of the file. */
void safetensors_header_write(safetensors_header *self, output_file *file);

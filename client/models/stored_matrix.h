/* Reads rows of the floating matrices in safetensors files, as float32. */
#pragma once

#include "io/weight_files.h"

/* As weight_files_find. A model that was saved without its head lacks the first part of each name,
 * which *name then loses too. */
const safetensors *stored_matrix_find(const weight_files *files, const char **name,
                                      stored_tensor *out);

/* Whether a stored tensor is a floating [rows, columns]. */
bool stored_matrix_is(const stored_tensor *stored, int64_t rows, int64_t columns);

/* Reads one row into `values`. */
bool stored_matrix_read_row(hp_ctx *c, const safetensors *file, const stored_tensor *stored,
                            int64_t row, float *values);

/* Reads all of a matrix, or its transpose, for memory_free; NULL after an error. */
float *stored_matrix_read(hp_ctx *c, const safetensors *file, const stored_tensor *stored,
                          bool transposes);

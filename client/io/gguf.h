/* Writes GGUF, version 3, the file format of llama.cpp: typed keys, a list of tensors, and then the
 * tensors' data. */
#pragma once

#include "io/file.h"

/* The types of tensors, by ggml's numbers. */
typedef enum ggml_type { GGML_F32 = 0, GGML_F16 = 1, GGML_Q4_0 = 2, GGML_Q8_0 = 8 } ggml_type;

/* The bytes of `count` values, which for a quantized type are whole blocks. */
int64_t ggml_bytes(ggml_type type, int64_t count);

/* Converts `count` values, and fills ggml_bytes of `out`. False, with nothing converted, if one is
 * not finite or is too large for the type. */
bool ggml_encode(ggml_type type, const float *values, int64_t count, void *out);

/* A series of keys or of tensors' descriptions, as the file has them. */
typedef struct gguf_section {
    uint64_t count;
    char *bytes;
    size_t length;
    size_t capacity;
    bool lacks_memory;
} gguf_section;

/* A header that is being built; all zeros is an empty one. */
typedef struct gguf_header {
    gguf_section keys;
    gguf_section tensors;
    int64_t data_bytes;
} gguf_header;

void gguf_header_free(gguf_header *self);

void gguf_add_bool(gguf_header *self, const char *key, bool value);
void gguf_add_uint32(gguf_header *self, const char *key, int64_t value);
void gguf_add_float(gguf_header *self, const char *key, double value);
void gguf_add_text(gguf_header *self, const char *key, const char *text);
void gguf_add_int32_array(gguf_header *self, const char *key, const int32_t *values, size_t count);
void gguf_add_float_array(gguf_header *self, const char *key, const float *values, size_t count);

/* Begins an array, whose `count` texts follow by gguf_append_text. */
void gguf_begin_text_array(gguf_header *self, const char *key, size_t count);
void gguf_append_text(gguf_header *self, const char *text, size_t length);

/* Lists a matrix [rows, columns], or with 0 rows a vector. The data follows in the same order. */
void gguf_add_tensor(gguf_header *self, const char *name, ggml_type type, int64_t rows,
                     int64_t columns);

/* Writes the start of the file. */
bool gguf_write_header(hp_ctx *c, const gguf_header *self, output_file *file);

/* Writes the padding that follows each tensor's data. */
void gguf_end_tensor(output_file *file);

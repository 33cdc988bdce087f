/* Lays out a GGUF file's header, and encodes its tensors. Numbers are little-endian. */
#include "io/gguf.h"

#include <float.h>
#include <stdlib.h>
#include <string.h>

#include "common/array.h"
#include "kernels/convert.h"
#include "kernels/math/quantize.h"

enum { VERSION = 3, ALIGNMENT = 32, LARGEST_FLOAT16 = 65504 };

typedef enum gguf_value_type {
    GGUF_UINT32 = 4,
    GGUF_INT32 = 5,
    GGUF_FLOAT32 = 6,
    GGUF_BOOL = 7,
    GGUF_STRING = 8,
    GGUF_ARRAY = 9
} gguf_value_type;

int64_t ggml_bytes(ggml_type type, int64_t count) {
    if (type == GGML_F32 || type == GGML_F16)
        return count * (int64_t)(type == GGML_F32 ? sizeof(float) : sizeof(uint16_t));
    return count / QUANTIZED_BLOCK *
           (int64_t)(type == GGML_Q8_0 ? sizeof(q8_0_block) : sizeof(q4_0_block));
}

/* A block's scale is a float16, so every type but float32 keeps to that range. */
bool ggml_encode(ggml_type type, const float *values, int64_t count, void *out) {
    float extreme = kernel_extreme_value(values, count);
    float largest = type == GGML_F32 ? FLT_MAX : LARGEST_FLOAT16;
    if (!(extreme >= -largest && extreme <= largest))
        return false;
    if (type == GGML_Q8_0)
        kernel_quantize_q8_0(values, count / QUANTIZED_BLOCK, out);
    else if (type == GGML_Q4_0)
        kernel_quantize_q4_0(values, count / QUANTIZED_BLOCK, out);
    else
        convert_span(strided_span_dense(out, type == GGML_F32 ? HP_FLOAT32 : HP_FLOAT16),
                     strided_span_dense((void *)values, HP_FLOAT32), count);
    return true;
}

static void put(gguf_section *self, const void *data, size_t count) {
    if (count == 0)
        return;
    char *bytes = array_reserve(self->bytes, &self->capacity, self->length + count, 1);
    if (!bytes) {
        self->lacks_memory = true;
        return;
    }
    self->bytes = bytes;
    memcpy(bytes + self->length, data, count);
    self->length += count;
}

static void put_uint32(gguf_section *self, uint32_t value) {
    put(self, &value, sizeof value);
}

static void put_uint64(gguf_section *self, uint64_t value) {
    put(self, &value, sizeof value);
}

static void put_text(gguf_section *self, const char *text, size_t length) {
    put_uint64(self, length);
    put(self, text, length);
}

static void begin_entry(gguf_section *self, const char *name) {
    self->count++;
    put_text(self, name, strlen(name));
}

static void begin_key(gguf_header *self, const char *key, gguf_value_type type) {
    begin_entry(&self->keys, key);
    put_uint32(&self->keys, type);
}

static void begin_array(gguf_header *self, const char *key, gguf_value_type type, size_t count) {
    begin_key(self, key, GGUF_ARRAY);
    put_uint32(&self->keys, type);
    put_uint64(&self->keys, count);
}

void gguf_header_free(gguf_header *self) {
    free(self->keys.bytes);
    free(self->tensors.bytes);
}

void gguf_add_bool(gguf_header *self, const char *key, bool value) {
    begin_key(self, key, GGUF_BOOL);
    put(&self->keys, &(uint8_t){value}, sizeof(uint8_t));
}

void gguf_add_uint32(gguf_header *self, const char *key, int64_t value) {
    begin_key(self, key, GGUF_UINT32);
    put_uint32(&self->keys, (uint32_t)value);
}

void gguf_add_float(gguf_header *self, const char *key, double value) {
    begin_key(self, key, GGUF_FLOAT32);
    put(&self->keys, &(float){(float)value}, sizeof(float));
}

void gguf_add_text(gguf_header *self, const char *key, const char *text) {
    begin_key(self, key, GGUF_STRING);
    put_text(&self->keys, text, strlen(text));
}

void gguf_add_int32_array(gguf_header *self, const char *key, const int32_t *values, size_t count) {
    begin_array(self, key, GGUF_INT32, count);
    put(&self->keys, values, count * sizeof *values);
}

void gguf_add_float_array(gguf_header *self, const char *key, const float *values, size_t count) {
    begin_array(self, key, GGUF_FLOAT32, count);
    put(&self->keys, values, count * sizeof *values);
}

void gguf_begin_text_array(gguf_header *self, const char *key, size_t count) {
    begin_array(self, key, GGUF_STRING, count);
}

void gguf_append_text(gguf_header *self, const char *text, size_t length) {
    put_text(&self->keys, text, length);
}

/* ggml lists a tensor's sizes from the innermost. */
void gguf_add_tensor(gguf_header *self, const char *name, ggml_type type, int64_t rows,
                     int64_t columns) {
    gguf_section *all = &self->tensors;
    begin_entry(all, name);
    put_uint32(all, rows > 0 ? 2 : 1);
    put_uint64(all, (uint64_t)columns);
    if (rows > 0)
        put_uint64(all, (uint64_t)rows);
    put_uint32(all, type);
    put_uint64(all, (uint64_t)self->data_bytes);
    self->data_bytes += round_up(ggml_bytes(type, max_i64(rows, 1) * columns), ALIGNMENT);
}

void gguf_end_tensor(output_file *file) {
    static const char ZEROS[ALIGNMENT];
    output_write(file, ZEROS, (size_t)(round_up(file->size, ALIGNMENT) - file->size));
}

bool gguf_write_header(hp_ctx *c, const gguf_header *self, output_file *file) {
    if (self->keys.lacks_memory || self->tensors.lacks_memory)
        return CTX_FAIL(c, HP_ERROR_MEMORY, "out of memory for the header of %s", file->path.text);
    const struct {
        char magic[4];
        uint32_t version;
        uint64_t tensor_count;
        uint64_t key_count;
    } start = {.magic = {'G', 'G', 'U', 'F'},
               .version = VERSION,
               .tensor_count = self->tensors.count,
               .key_count = self->keys.count};
    output_write(file, &start, sizeof start);
    output_write(file, self->keys.bytes, self->keys.length);
    output_write(file, self->tensors.bytes, self->tensors.length);
    gguf_end_tensor(file);
    return ctx_ok(c);
}

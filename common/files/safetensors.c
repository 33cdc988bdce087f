/* Reads and writes the headers of safetensors files. */
#include "common/files/safetensors.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/dtype.h"
#include "common/files/json_plain.h"
#include "common/files/python_json.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "the format is little-endian"
#endif

#define METADATA_KEY "__metadata__"

enum { LENGTH_BYTES = sizeof(uint64_t), ALIGNMENT = 8, LARGEST_HEADER = 100000000 };
static const int64_t MOST_ELEMENTS = (int64_t)1 << 56;

/* safetensors' names of the dtypes, indexed by our numbers. */
static const char *const DTYPE_NAMES[] = {"",    "F32", "F64", "BF16", "F16",
                                          "C64", "I64", "I32", "U8",   "BOOL"};

bool tensor_info_from_json(const json_t *entry, tensor_info *out) {
    const json_t *sizes = json_object_get(entry, "shape");
    *out =
        (tensor_info){.dtype_name = json_string_value(json_object_get(entry, "dtype")), .count = 1};
    if (!out->dtype_name || !json_is_array(sizes) || json_array_size(sizes) > LAYOUT_MAX_DIMENSIONS)
        return false;
    for (int dtype = 1; dtype < (int)COUNT_OF(DTYPE_NAMES); dtype++)
        if (strcmp(out->dtype_name, DTYPE_NAMES[dtype]) == 0)
            out->dtype = dtype;
    for (; (size_t)out->rank < json_array_size(sizes); out->rank++) {
        const json_t *given = json_array_get(sizes, (size_t)out->rank);
        int64_t size = json_is_integer(given) ? json_integer_value(given) : -1;
        if (size < 0 || size > MOST_ELEMENTS / max_i64(out->count, 1))
            return false;
        out->sizes[out->rank] = size;
        out->count *= size;
    }
    return true;
}

json_t *tensor_info_to_json(int dtype, const int64_t *sizes, int rank) {
    json_t *list = json_array();
    for (int dimension = 0; list && dimension < rank; dimension++) {
        if (json_array_append_new(list, json_integer(sizes[dimension])) != 0) {
            json_decref(list);
            return NULL;
        }
    }
    return json_pack("{ss so}", "dtype", DTYPE_NAMES[dtype], "shape", list);
}

bool safetensors_find(const safetensors *self, const char *name, stored_tensor *out) {
    json_t *entry = json_object_get(self->entries, name);
    json_int_t begin;
    json_int_t end;
    if (!tensor_info_from_json(entry, &out->info) ||
        json_unpack(entry, "{s[II!]}", "data_offsets", &begin, &end) != 0 || begin < 0 ||
        end < begin || end > INT64_MAX - self->data_start)
        return false;
    out->offset = self->data_start + begin;
    out->bytes = end - begin;
    return out->info.dtype == 0 ||
           out->bytes == out->info.count * (int64_t)dtype_size(out->info.dtype);
}

typedef struct byte_range {
    int64_t begin;
    int64_t end;
} byte_range;

static int compare_ranges(const void *first, const void *second) {
    const byte_range *a = first;
    const byte_range *b = second;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    return (a->end > b->end) - (a->end < b->end);
}

static bool check_coverage(const safetensors *self, byte_range *ranges, failure *why) {
    const char *path = self->file.path;
    size_t count = 0;
    for (void *at = json_object_iter(self->entries); at;
         at = json_object_iter_next(self->entries, at)) {
        stored_tensor found;
        if (!safetensors_find(self, json_object_iter_key(at), &found))
            return FAIL(why,
                        "%s is damaged: the dtype, shape and offsets of %s do not fit together",
                        path, json_object_iter_key(at));
        ranges[count++] = (byte_range){.begin = found.offset, .end = found.offset + found.bytes};
    }
    qsort(ranges, count, sizeof *ranges, compare_ranges);
    int64_t end = self->data_start;
    for (size_t i = 0; i < count; end = ranges[i++].end)
        if (ranges[i].begin != end)
            return FAIL(why, "%s is damaged: its tensors overlap or leave gaps", path);
    return end == self->file.size ||
           FAIL(why, "%s has %" PRId64 " bytes, but its header tells of %" PRId64 "%s", path,
                self->file.size, end, end > self->file.size ? "; it may have been cut short" : "");
}

static bool read_header(safetensors *self, failure *why) {
    const input_file *file = &self->file;
    uint64_t length = 0;
    if (file->size >= LENGTH_BYTES && !input_read(file, 0, &length, sizeof length, why))
        return false;
    if (length == 0 || length > LARGEST_HEADER || length > (uint64_t)file->size - LENGTH_BYTES)
        return FAIL(why, "%s is not a safetensors file, or has been cut short", file->path);
    self->data_start = LENGTH_BYTES + (int64_t)length;
    char *text = malloc(length);
    if (!text)
        return FAIL(why, "out of memory to read %s", file->path);
    if (input_read(file, LENGTH_BYTES, text, length, why))
        self->entries = python_json_parse(text, length, JSON_REJECT_DUPLICATES,
                                          path_format("the header of %s", file->path).text, why);
    free(text);
    return self->entries &&
           (json_is_object(self->entries) ||
            FAIL(why, "%s is damaged: its header is not a JSON object", file->path));
}

bool safetensors_open(safetensors *self, const char *path, failure *why) {
    *self = (safetensors){0};
    if (!input_open(&self->file, path, why) || !read_header(self, why))
        return false;
    self->metadata = json_incref(json_object_get(self->entries, METADATA_KEY));
    json_object_del(self->entries, METADATA_KEY);
    byte_range *ranges = calloc(json_object_size(self->entries) + 1, sizeof *ranges);
    bool is_sound =
        ranges ? check_coverage(self, ranges, why) : FAIL(why, "out of memory to read %s", path);
    free(ranges);
    return is_sound;
}

void safetensors_close(safetensors *self) {
    input_close(&self->file);
    json_decref(self->entries);
    json_decref(self->metadata);
    *self = (safetensors){0};
}

/* Sets a key, in an object that is made if need be. Takes over `value`. */
static void set_key(safetensors_header *self, json_t **object, const char *key, json_t *value) {
    if (!*object)
        *object = json_object();
    if (json_object_set_new(*object, key, value) != 0)
        self->lacks_memory = true;
}

void safetensors_header_add(safetensors_header *self, const char *name, int dtype,
                            const int64_t *sizes, int rank) {
    json_int_t begin = self->data_bytes;
    json_int_t bytes = (json_int_t)dtype_size(dtype);
    for (int dimension = 0; dimension < rank; dimension++)
        bytes *= sizes[dimension];
    self->data_bytes += bytes;
    json_t *entry = tensor_info_to_json(dtype, sizes, rank);
    self->lacks_memory = self->lacks_memory || !entry;
    set_key(self, &entry, "data_offsets", json_pack("[II]", begin, begin + bytes));
    set_key(self, &self->entries, name, entry);
}

void safetensors_header_set_metadata(safetensors_header *self, const char *key, const char *text) {
    set_key(self, &self->metadata, key, json_string(text));
}

char *safetensors_header_finish(safetensors_header *self, size_t *bytes) {
    safetensors_header_set_metadata(self, "format", "pt"); /* which `transformers` looks for */
    set_key(self, &self->entries, METADATA_KEY, self->metadata);
    size_t needed = self->lacks_memory ? 0 : json_plain_dumpb(self->entries, NULL, 0, JSON_COMPACT);
    uint64_t length = (uint64_t)round_up((int64_t)needed, ALIGNMENT);
    *bytes = LENGTH_BYTES + length;
    char *start = needed > 0 ? malloc(*bytes) : NULL;
    if (start) {
        memcpy(start, &length, sizeof length);
        memset(start + LENGTH_BYTES, ' ', length);
        json_plain_dumpb(self->entries, start + LENGTH_BYTES, needed, JSON_COMPACT);
    }
    json_decref(self->entries);
    *self = (safetensors_header){0};
    return start;
}

void safetensors_header_write(safetensors_header *self, output_file *file) {
    size_t bytes;
    char *start = safetensors_header_finish(self, &bytes);
    if (start)
        output_write(file, start, bytes);
    else
        file->error = ENOMEM;
    free(start);
}

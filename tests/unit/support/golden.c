/* Reads PyTorch's expected values. A safetensors file is a header's length, the header in JSON, and
 * the data. */
#include "support/golden.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

golden golden_open(const char *path) {
    FILE *file = fopen(path, "rb");
    ck_assert_msg(file != NULL, "cannot open %s", path);
    fseek(file, 0, SEEK_END);
    size_t size = (size_t)ftell(file);
    rewind(file);
    golden self = {.file = malloc(size)};
    ck_assert_uint_eq(fread(self.file, 1, size, file), size);
    fclose(file);
    uint64_t header_size;
    memcpy(&header_size, self.file, sizeof header_size);
    self.header = json_loadb(self.file + sizeof header_size, header_size, 0, NULL);
    self.data = self.file + sizeof header_size + header_size;
    ck_assert_ptr_nonnull(self.header);
    return self;
}

void golden_close(golden *self) {
    json_decref(self->header);
    free(self->file);
}

static hp_dtype dtype_named(const char *name) {
    static const char *const NAMES[] = {"",    "F32", "F64", "BF16", "F16",
                                        "C64", "I64", "I32", "U8",   "BOOL"};
    for (size_t dtype = 0; dtype < COUNT_OF(NAMES); dtype++)
        if (strcmp(NAMES[dtype], name) == 0)
            return (hp_dtype)dtype;
    return HP_NO_DTYPE;
}

hp_tensor golden_tensor(const golden *self, const char *format, ...) {
    phrase name;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name.text, sizeof name.text, format, arguments);
    va_end(arguments);
    const json_t *entry = json_object_get(self->header, name.text);
    if (!entry)
        return NULL;
    const json_t *listed = json_object_get(entry, "shape");
    int64_t sizes[HP_MAX_RANK];
    for (size_t i = 0; i < json_array_size(listed); i++)
        sizes[i] = json_integer_value(json_array_get(listed, i));
    const char *data =
        self->data + json_integer_value(json_array_get(json_object_get(entry, "data_offsets"), 0));
    return hp_tensor_from(c, data, dtype_named(json_string_value(json_object_get(entry, "dtype"))),
                          sizes, (int64_t)json_array_size(listed));
}

const char *golden_note(const golden *self, const char *key) {
    return json_string_value(json_object_get(json_object_get(self->header, "__metadata__"), key));
}

/* Walks the schema, and lets the levels of each field's first column say whether the field is there
 * and whether it repeats. This is the record assembly of the Dremel paper, by recursion. */
#include "data/readers/parquet/assembly.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "common/files/python_json.h"
#include "common/text/encoding.h"
#include "io/text_reader.h"

#define MISMATCH "its values do not match those of the other columns"

/* A few bytes of Parquet can stand for a row of any size, so its parts are counted. */
typedef struct row_builder {
    const data_source *source;
    parquet_column *columns;
    size_t values;
    size_t objects;
    size_t text_bytes;
} row_builder;

static json_t *read_field(hp_ctx *c, row_builder *self, const parquet_field *field,
                          uint32_t repetition_level);

static bool check_size(hp_ctx *c, const row_builder *self) {
    return (self->values <= JSON_MOST_VALUES && self->objects <= JSON_MOST_OBJECTS &&
            self->text_bytes <= TEXT_READER_LIMIT) ||
           CTX_FAIL(c, HP_ERROR_FILE,
                    "%s, row %" PRId64 ", is past the limits of a record: %s of text, %d values "
                    "and %d objects",
                    self->source->path, self->source->position,
                    phrase_bytes(TEXT_READER_LIMIT).text, JSON_MOST_VALUES, JSON_MOST_OBJECTS);
}

/* Checks what jansson has said of adding a value, which is 0 for success. */
static bool check_added(hp_ctx *c, row_builder *self, int status) {
    self->values++;
    return ctx_ok(c) &&
           (status == 0 ? check_size(c, self) : data_source_lacks_memory(c, self->source));
}

/* Peeks at an entry that has to be there, with the given repetition level. */
static bool expect_entry(hp_ctx *c, parquet_column *column, uint32_t repetition_level) {
    return (parquet_column_peek(c, column) && column->repetition_level == repetition_level) ||
           parquet_column_reject(c, column, MISMATCH);
}

static void count_parts(row_builder *self, json_t *value) {
    self->values += json_array_size(value) + json_object_size(value);
    self->objects += json_is_object(value);
    for (size_t i = 0; i < json_array_size(value); i++)
        count_parts(self, json_array_get(value, i));
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at))
        count_parts(self, json_object_iter_value(at));
}

/* `datasets` gives the type JSON to any field whose values differ in their type or their keys. */
static json_t *convert_json(hp_ctx *c, row_builder *self, const parquet_field *leaf,
                            parquet_value value) {
    failure why;
    json_t *parsed = python_json_parse((const char *)value.bytes, value.number, JSON_DECODE_ANY,
                                       "its value", &why);
    if (!parsed)
        ctx_set_error(c, HP_ERROR_FILE, "%s, row %" PRId64 ", has \"%s\" of the type JSON, but %s",
                      self->source->path, self->source->position, parquet_field_name(leaf).text,
                      why.text);
    count_parts(self, parsed);
    return parsed;
}

static json_t *convert_text(hp_ctx *c, row_builder *self, const parquet_field *leaf,
                            parquet_value value) {
    const char *text = (const char *)value.bytes;
    self->text_bytes += value.number;
    if (!check_size(c, self))
        return NULL;
    if (utf8_valid_length(text, value.number) == value.number)
        return leaf->element.annotation == ANNOTATION_JSON
                   ? convert_json(c, self, leaf, value)
                   : json_stringn_nocheck(text, value.number);
    ctx_set_error(c, HP_ERROR_FILE,
                  "%s, row %" PRId64 ", has bytes in \"%s\" that are not UTF-8 text",
                  self->source->path, self->source->position, parquet_field_name(leaf).text);
    return NULL;
}

static json_t *convert_real(parquet_type type, uint64_t bits) {
    float narrow;
    double wide;
    memcpy(&narrow, &(uint32_t){(uint32_t)bits}, sizeof narrow);
    memcpy(&wide, &bits, sizeof wide);
    double number = type == PARQUET_FLOAT ? narrow : wide;
    return isfinite(number) ? json_real(number) : json_null();
}

static json_t *convert_integer(const parquet_element *element, uint64_t bits) {
    bool is_unsigned = element->annotation == ANNOTATION_UNSIGNED;
    if (element->type == PARQUET_INT32)
        return json_integer(is_unsigned ? (json_int_t)(uint32_t)bits : (json_int_t)(int32_t)bits);
    return is_unsigned && bits > INT64_MAX ? json_sprintf("%" PRIu64, bits)
                                           : json_integer((json_int_t)bits);
}

static json_t *read_leaf(hp_ctx *c, row_builder *self, const parquet_field *leaf,
                         uint32_t repetition_level) {
    parquet_column *column = &self->columns[leaf->first_column];
    if (!expect_entry(c, column, repetition_level))
        return NULL;
    if (column->definition_level != leaf->definition_level)
        parquet_column_reject(c, column, MISMATCH);
    parquet_value value = parquet_column_take(c, column);
    if (!ctx_ok(c))
        return NULL;
    switch (leaf->element.type) {
    case PARQUET_BYTE_ARRAY:
        return convert_text(c, self, leaf, value);
    case PARQUET_BOOLEAN:
        return json_boolean(value.number);
    case PARQUET_FLOAT:
    case PARQUET_DOUBLE:
        return convert_real(leaf->element.type, value.number);
    default:
        return convert_integer(&leaf->element, value.number);
    }
}

static json_t *read_struct(hp_ctx *c, row_builder *self, const parquet_field *group,
                           uint32_t repetition_level) {
    json_t *result = json_object();
    self->objects++;
    for (const parquet_field *child = group + 1; child < group->next && ctx_ok(c);
         child = child->next) {
        if (child->is_skipped)
            continue;
        const char *name = (const char *)child->element.name.at;
        size_t length = child->element.name.left;
        self->text_bytes += length;
        if (json_object_getn(result, name, length))
            ctx_set_error(c, HP_ERROR_FILE, "%s has two columns named \"%s\"; rename one",
                          self->source->path, parquet_field_name(child).text);
        json_t *value = read_field(c, self, child, repetition_level);
        check_added(c, self, json_object_setn_new_nocheck(result, name, length, value));
    }
    return result;
}

/* Makes an object of a list of structs that have a key and a value each, and frees the list. */
static json_t *convert_map(hp_ctx *c, row_builder *self, json_t *pairs) {
    json_t *result = json_object();
    for (size_t i = 0; i < json_array_size(pairs) && ctx_ok(c); i++) {
        json_t *pair = json_array_get(pairs, i);
        void *first = json_object_iter(pair);
        const json_t *key = json_object_iter_value(first);
        json_t *value = json_object_iter_value(json_object_iter_next(pair, first));
        check_added(c, self,
                    json_object_setn_nocheck(result, json_string_value(key),
                                             json_string_length(key), value));
    }
    json_decref(pairs);
    return result;
}

/* Reads one value of a field that is known to be there. */
static json_t *read_value(hp_ctx *c, row_builder *self, const parquet_field *field,
                          uint32_t repetition_level) {
    if (field->element.child_count == 0)
        return read_leaf(c, self, field, repetition_level);
    if (!field->is_wrapper)
        return read_struct(c, self, field, repetition_level);
    json_t *inner = read_field(c, self, field + 1, repetition_level);
    return field->is_map ? convert_map(c, self, inner) : inner;
}

/* A field that is null, or an empty list, has one entry in each of its columns. */
static void skip_absent(hp_ctx *c, const row_builder *self, const parquet_field *field,
                        uint32_t repetition_level) {
    for (size_t i = field->first_column; i < field->end_column; i++) {
        parquet_column *column = &self->columns[i];
        if (!expect_entry(c, column, repetition_level))
            return;
        if (column->definition_level + 1 != field->definition_level)
            parquet_column_reject(c, column, MISMATCH);
        parquet_column_take(c, column);
    }
}

/* `repetition_level` is the one that the field's first entry in each column must have. */
static json_t *read_field(hp_ctx *c, row_builder *self, const parquet_field *field,
                          uint32_t repetition_level) {
    parquet_column *first = &self->columns[field->first_column];
    parquet_repetition repetition = field->element.repetition;
    if (!expect_entry(c, first, repetition_level))
        return NULL;
    if (repetition != PARQUET_REQUIRED && first->definition_level < field->definition_level) {
        skip_absent(c, self, field, repetition_level);
        return repetition == PARQUET_REPEATED ? json_array() : json_null();
    }
    if (repetition != PARQUET_REPEATED)
        return read_value(c, self, field, repetition_level);
    json_t *array = json_array();
    do {
        json_t *element = read_value(c, self, field, repetition_level);
        check_added(c, self, json_array_append_new(array, element));
        repetition_level = field->repetition_level;
    } while (parquet_column_peek(c, first) && first->repetition_level == repetition_level);
    return array;
}

json_t *parquet_assemble_row(hp_ctx *c, const data_source *source, const parquet_schema *schema,
                             parquet_column *columns) {
    row_builder builder = {.source = source, .columns = columns};
    return read_struct(c, &builder, schema->fields, 0);
}

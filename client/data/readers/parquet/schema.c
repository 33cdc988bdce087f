/* Builds the tree of fields from the footer's list of them, and finds its lists and maps. */
#include "data/readers/parquet/schema.h"

#include <string.h>

#include "common/text/encoding.h"

typedef struct schema_builder {
    parquet_schema *schema;
    byte_cursor in;
    size_t total;
    bool is_too_deep;
} schema_builder;

phrase parquet_field_name(const parquet_field *self) {
    phrase name = phrase_format("%.*s", (int)self->element.name.left, self->element.name.at);
    text_make_printable(name.text, strlen(name.text), "");
    return name;
}

/* A list has three levels, of which the middle one repeats. Older writers let the element itself
 * repeat, which shows in its shape or its name. */
static void find_wrappers(parquet_field *field) {
    parquet_annotation kind = field->element.annotation;
    parquet_field *repeated = field + 1;
    if ((kind != ANNOTATION_LIST && kind != ANNOTATION_MAP) || field->element.child_count != 1 ||
        repeated->element.repetition != PARQUET_REPEATED)
        return;
    field->is_wrapper = true;
    phrase name = parquet_field_name(repeated);
    phrase tuple = phrase_format("%s_tuple", parquet_field_name(field).text);
    if (repeated->element.child_count == 1 && strcmp(name.text, "array") != 0 &&
        strcmp(name.text, tuple.text) != 0)
        repeated->is_wrapper = true;
    const parquet_field *key = repeated + 1;
    field->is_map = kind == ANNOTATION_MAP && repeated->element.child_count == 2 &&
                    key->element.child_count == 0 && key->element.type == PARQUET_BYTE_ARRAY &&
                    key->element.annotation != ANNOTATION_JSON &&
                    key->element.repetition == PARQUET_REQUIRED;
}

static void add_field(schema_builder *self, const parquet_field *parent, int depth) {
    parquet_schema *schema = self->schema;
    parquet_element element = parquet_read_element(&self->in);
    self->is_too_deep |= depth > PARQUET_MOST_DEPTH;
    if (self->is_too_deep || schema->count == self->total ||
        utf8_valid_length((const char *)element.name.at, element.name.left) < element.name.left)
        cursor_break(&self->in);
    if (self->in.is_broken)
        return;
    parquet_field *field = &schema->fields[schema->count++];
    *field = (parquet_field){.element = element, .first_column = schema->column_count};
    if (parent) {
        field->definition_level =
            parent->definition_level + (element.repetition != PARQUET_REQUIRED);
        field->repetition_level =
            parent->repetition_level + (element.repetition == PARQUET_REPEATED);
        schema->column_count += element.child_count == 0;
    }
    for (int32_t i = 0; i < element.child_count && !self->in.is_broken; i++)
        add_field(self, field, depth + 1);
    field->end_column = schema->column_count;
    field->next = schema->fields + schema->count;
    if (parent && !self->in.is_broken)
        find_wrappers(field);
}

/* The name of a leaf's type if that is not read, or NULL. Older writers do not mark their text, so
 * bytes count as text in a field that is wanted. */
static const char *find_unread_type(const parquet_element *leaf, bool is_wanted) {
    if (leaf->annotation == ANNOTATION_DECIMAL)
        return "DECIMAL";
    if (leaf->type == PARQUET_INT96)
        return "INT96";
    if (leaf->type == PARQUET_FIXED_LEN_BYTE_ARRAY)
        return "FIXED_LEN_BYTE_ARRAY";
    bool is_binary = leaf->type == PARQUET_BYTE_ARRAY && leaf->annotation != ANNOTATION_TEXT &&
                     leaf->annotation != ANNOTATION_JSON;
    return is_binary && !is_wanted ? "BYTE_ARRAY" : NULL;
}

/* Skips or refuses a top-level field that has a leaf of a type that is not read. */
static void check_types(hp_ctx *c, const data_source *source, parquet_field *top) {
    byte_cursor name = top->element.name;
    bool is_wanted = source->wants(source, (const char *)name.at, name.left);
    const char *type = NULL;
    for (const parquet_field *field = top; field < top->next && !type; field++)
        if (field->element.child_count == 0)
            type = find_unread_type(&field->element, is_wanted);
    if (!type)
        return;
    for (parquet_field *field = top; field < top->next; field++)
        field->is_skipped = true;
    if (is_wanted)
        ctx_set_error(c, HP_ERROR_FILE,
                      "%s has a column \"%s\" of Parquet's type %s, which is not supported; write "
                      "it as text",
                      source->path, parquet_field_name(top).text, type);
    else
        ctx_warn(c, "%s has a column \"%s\" of Parquet's type %s, which is not used", source->path,
                 parquet_field_name(top).text, type);
}

bool parquet_schema_read(hp_ctx *c, parquet_schema *self, const data_source *source,
                         const parquet_footer *footer) {
    *self = (parquet_schema){0};
    if (footer->element_count > PARQUET_MOST_FIELDS)
        return CTX_FAIL(c, HP_ERROR_FILE, "%s has %zu fields in its schema; the limit is %d",
                        source->path, footer->element_count, PARQUET_MOST_FIELDS);
    self->fields = memory_array(c, footer->element_count, sizeof *self->fields);
    if (!self->fields)
        return false;
    schema_builder builder = {
        .schema = self, .in = footer->elements, .total = footer->element_count};
    add_field(&builder, NULL, 0);
    if (builder.is_too_deep)
        return CTX_FAIL(c, HP_ERROR_FILE, "%s has a schema of more than %d levels", source->path,
                        PARQUET_MOST_DEPTH);
    if (builder.in.is_broken || self->count < builder.total)
        return CTX_FAIL(c, HP_ERROR_FILE, "%s is damaged: its schema is not valid Parquet",
                        source->path);
    bool has_any = false;
    for (parquet_field *top = self->fields + 1; top < self->fields->next && ctx_ok(c);
         top += top->next - top) {
        check_types(c, source, top);
        has_any |= !top->is_skipped;
    }
    return ctx_ok(c) && (has_any || CTX_FAIL(c, HP_ERROR_FILE,
                                             "%s has no column of text or numbers", source->path));
}

void parquet_schema_destroy(hp_ctx *c, parquet_schema *self) {
    memory_free(c, self->fields);
}

/* Picks fields from the Thrift structs of a Parquet file. Each struct's fields have an enumeration
 * here, with the names and numbers of parquet.thrift. */
#include "data/readers/parquet/metadata.h"

#include "data/readers/parquet/thrift.h"

/* Passes a list of structs, and leaves `first` at its first. */
static size_t note_list(byte_cursor *in, thrift_field field, byte_cursor *first) {
    *first = *in;
    thrift_skip(in, field);
    return thrift_struct_list(first, field);
}

parquet_footer parquet_read_footer(byte_cursor *in) {
    enum { SCHEMA = 2, ROW_GROUPS = 4, ENCRYPTION_ALGORITHM = 8 };
    parquet_footer out = {0};
    for (thrift_field field = {0}; thrift_next_field(in, &field);) {
        out.is_encrypted |= field.id == ENCRYPTION_ALGORITHM;
        if (field.id == SCHEMA)
            out.element_count = note_list(in, field, &out.elements);
        else if (field.id == ROW_GROUPS)
            out.row_group_count = note_list(in, field, &out.row_groups);
        else
            thrift_skip(in, field);
    }
    if (out.element_count == 0 || !out.row_groups.at || out.row_groups.is_broken)
        cursor_break(in);
    return out;
}

static parquet_annotation annotation_of_converted_type(int32_t type) {
    enum { UTF8, MAP, MAP_KEY_VALUE, LIST, ENUM, DECIMAL, UINT_8 = 11, UINT_64 = 14, JSON = 19 };
    static const parquet_annotation ANNOTATIONS[] = {
        [UTF8] = ANNOTATION_TEXT, [MAP] = ANNOTATION_MAP,   [MAP_KEY_VALUE] = ANNOTATION_MAP,
        [LIST] = ANNOTATION_LIST, [ENUM] = ANNOTATION_TEXT, [DECIMAL] = ANNOTATION_DECIMAL,
        [JSON] = ANNOTATION_JSON};
    if (type >= UINT_8 && type <= UINT_64)
        return ANNOTATION_UNSIGNED;
    return type <= JSON ? ANNOTATIONS[type] : ANNOTATION_NONE;
}

static parquet_annotation read_integer_type(byte_cursor *in, thrift_field outer) {
    enum { IS_SIGNED = 2 };
    bool is_signed = true;
    for (thrift_field field = thrift_struct(in, outer); thrift_next_field(in, &field);)
        if (field.id == IS_SIGNED)
            is_signed = thrift_boolean(in, field);
        else
            thrift_skip(in, field);
    return is_signed ? ANNOTATION_NONE : ANNOTATION_UNSIGNED;
}

static parquet_annotation read_logical_type(byte_cursor *in, thrift_field outer) {
    enum { STRING = 1, MAP, LIST, ENUM, DECIMAL, INTEGER = 10, JSON = 12 };
    static const parquet_annotation ANNOTATIONS[] = {
        [STRING] = ANNOTATION_TEXT, [MAP] = ANNOTATION_MAP,         [LIST] = ANNOTATION_LIST,
        [ENUM] = ANNOTATION_TEXT,   [DECIMAL] = ANNOTATION_DECIMAL, [JSON] = ANNOTATION_JSON};
    parquet_annotation found = ANNOTATION_NONE;
    for (thrift_field field = thrift_struct(in, outer); thrift_next_field(in, &field);) {
        if (field.id == INTEGER) {
            found = read_integer_type(in, field);
        } else {
            found = field.id >= STRING && field.id <= JSON ? ANNOTATIONS[field.id] : found;
            thrift_skip(in, field);
        }
    }
    return found;
}

parquet_element parquet_read_element(byte_cursor *in) {
    enum { TYPE = 1, REPETITION_TYPE = 3, NAME, NUM_CHILDREN, CONVERTED_TYPE, LOGICAL_TYPE = 10 };
    parquet_element out = {0};
    for (thrift_field field = {0}; thrift_next_field(in, &field);) {
        if (field.id == TYPE)
            out.type = (parquet_type)thrift_count(in, field);
        else if (field.id == REPETITION_TYPE)
            out.repetition = (parquet_repetition)thrift_count(in, field);
        else if (field.id == NAME)
            out.name = thrift_binary(in, field);
        else if (field.id == NUM_CHILDREN)
            out.child_count = thrift_count(in, field);
        else if (field.id == CONVERTED_TYPE)
            out.annotation = annotation_of_converted_type(thrift_count(in, field));
        else if (field.id == LOGICAL_TYPE)
            out.annotation = read_logical_type(in, field);
        else
            thrift_skip(in, field);
    }
    if (!out.name.at || out.type > PARQUET_FIXED_LEN_BYTE_ARRAY ||
        out.repetition > PARQUET_REPEATED)
        cursor_break(in);
    return out;
}

parquet_row_group parquet_read_row_group(byte_cursor *in) {
    enum { COLUMNS = 1, NUM_ROWS = 3 };
    parquet_row_group out = {.rows = -1};
    for (thrift_field field = {0}; thrift_next_field(in, &field);) {
        if (field.id == COLUMNS)
            out.chunk_count = note_list(in, field, &out.chunks);
        else if (field.id == NUM_ROWS)
            out.rows = thrift_integer(in, field);
        else
            thrift_skip(in, field);
    }
    if (out.rows < 0)
        cursor_break(in);
    return out;
}

/* Some writers give 0 as the offset of a page that a chunk does not have. */
static void read_column_metadata(byte_cursor *in, thrift_field outer, parquet_chunk *out) {
    enum { CODEC = 4, NUM_VALUES, DATA_PAGE_OFFSET = 9, DICTIONARY_PAGE_OFFSET = 11 };
    for (thrift_field field = thrift_struct(in, outer); thrift_next_field(in, &field);) {
        if (field.id == CODEC) {
            out->codec = (parquet_codec)thrift_count(in, field);
        } else if (field.id == NUM_VALUES) {
            out->entries = thrift_integer(in, field);
        } else if (field.id == DATA_PAGE_OFFSET || field.id == DICTIONARY_PAGE_OFFSET) {
            int64_t offset = thrift_integer(in, field);
            if (offset > 0 && (out->offset == 0 || offset < out->offset))
                out->offset = offset;
        } else {
            thrift_skip(in, field);
        }
    }
}

parquet_chunk parquet_read_chunk(byte_cursor *in) {
    enum { FILE_PATH = 1, META_DATA = 3 };
    parquet_chunk out = {.entries = -1};
    for (thrift_field field = {0}; thrift_next_field(in, &field);) {
        if (field.id == FILE_PATH)
            out.is_in_other_file = thrift_binary(in, field).left > 0;
        else if (field.id == META_DATA)
            read_column_metadata(in, field, &out);
        else
            thrift_skip(in, field);
    }
    if (out.entries < 0)
        cursor_break(in);
    return out;
}

/* A dictionary page's header has the first two of these fields, and then one that is no integer. */
static void read_header_v1(byte_cursor *in, thrift_field outer, parquet_page_header *out) {
    enum { NUM_VALUES = 1, ENCODING, DEFINITION_LEVEL_ENCODING, REPETITION_LEVEL_ENCODING };
    for (thrift_field field = thrift_struct(in, outer); thrift_next_field(in, &field);) {
        if (field.id == NUM_VALUES)
            out->entries = thrift_count(in, field);
        else if (field.id == ENCODING)
            out->encoding = (parquet_encoding)thrift_count(in, field);
        else if (field.id == DEFINITION_LEVEL_ENCODING && out->type == PAGE_DATA)
            out->definition_encoding = (parquet_encoding)thrift_count(in, field);
        else if (field.id == REPETITION_LEVEL_ENCODING && out->type == PAGE_DATA)
            out->repetition_encoding = (parquet_encoding)thrift_count(in, field);
        else
            thrift_skip(in, field);
    }
}

static void read_header_v2(byte_cursor *in, thrift_field outer, parquet_page_header *out) {
    enum { NUM_VALUES = 1, ENCODING = 4, DEFINITION_BYTES, REPETITION_BYTES, IS_COMPRESSED };
    for (thrift_field field = thrift_struct(in, outer); thrift_next_field(in, &field);) {
        if (field.id == NUM_VALUES)
            out->entries = thrift_count(in, field);
        else if (field.id == ENCODING)
            out->encoding = (parquet_encoding)thrift_count(in, field);
        else if (field.id == DEFINITION_BYTES)
            out->definition_bytes = thrift_count(in, field);
        else if (field.id == REPETITION_BYTES)
            out->repetition_bytes = thrift_count(in, field);
        else if (field.id == IS_COMPRESSED)
            out->is_compressed = thrift_boolean(in, field);
        else
            thrift_skip(in, field);
    }
}

parquet_page_header parquet_read_page_header(byte_cursor *in) {
    enum { TYPE = 1, PLAIN_SIZE, STORED_SIZE, CRC, DATA, DICTIONARY = 7, DATA_V2 };
    parquet_page_header out = {.is_compressed = true};
    for (thrift_field field = {0}; thrift_next_field(in, &field);) {
        out.has_checksum |= field.id == CRC;
        if (field.id == TYPE)
            out.type = (parquet_page_type)thrift_count(in, field);
        else if (field.id == PLAIN_SIZE)
            out.plain_bytes = thrift_count(in, field);
        else if (field.id == STORED_SIZE)
            out.stored_bytes = thrift_count(in, field);
        else if (field.id == CRC)
            out.checksum = (uint32_t)thrift_integer(in, field);
        else if (field.id == DATA || field.id == DICTIONARY)
            read_header_v1(in, field, &out);
        else if (field.id == DATA_V2)
            read_header_v2(in, field, &out);
        else
            thrift_skip(in, field);
    }
    return out;
}

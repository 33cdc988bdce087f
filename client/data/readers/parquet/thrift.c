/* Decodes the fields of Thrift's compact protocol, and skips those that are not known. */
#include "data/readers/parquet/thrift.h"

enum {
    TYPE_STOP,
    TYPE_TRUE,
    TYPE_FALSE,
    TYPE_BYTE,
    TYPE_I16,
    TYPE_I32,
    TYPE_I64,
    TYPE_DOUBLE,
    TYPE_BINARY,
    TYPE_LIST,
    TYPE_SET,
    TYPE_MAP,
    TYPE_STRUCT
};

/* A header's byte has a type in its low half, and a small number in its high half. */
enum { HALF_BYTE = 16, LONG_LIST = 15, MOST_DEPTH = 32 };

static void require(byte_cursor *in, bool condition) {
    if (!condition)
        cursor_break(in);
}

bool thrift_next_field(byte_cursor *in, thrift_field *field) {
    int header = (int)cursor_fixed(in, 1);
    if (header == TYPE_STOP)
        return false;
    int64_t id = header >= HALF_BYTE ? field->id + header / HALF_BYTE : cursor_zigzag(in);
    require(in, id >= INT16_MIN && id <= INT16_MAX);
    *field = (thrift_field){.id = (int16_t)id, .type = header % HALF_BYTE};
    return !in->is_broken;
}

int64_t thrift_integer(byte_cursor *in, thrift_field field) {
    require(in, field.type >= TYPE_I16 && field.type <= TYPE_I64);
    return cursor_zigzag(in);
}

int32_t thrift_count(byte_cursor *in, thrift_field field) {
    int64_t value = thrift_integer(in, field);
    require(in, value >= 0 && value <= INT32_MAX);
    return in->is_broken ? 0 : (int32_t)value;
}

bool thrift_boolean(byte_cursor *in, thrift_field field) {
    require(in, field.type == TYPE_TRUE || field.type == TYPE_FALSE);
    return field.type == TYPE_TRUE;
}

byte_cursor thrift_binary(byte_cursor *in, thrift_field field) {
    require(in, field.type == TYPE_BINARY);
    return cursor_take(in, cursor_varint(in));
}

thrift_field thrift_struct(byte_cursor *in, thrift_field field) {
    require(in, field.type == TYPE_STRUCT);
    return (thrift_field){0};
}

/* Every element has a byte at least, which bounds their number. */
static size_t begin_list(byte_cursor *in, int *element_type) {
    uint64_t header = cursor_fixed(in, 1);
    uint64_t count = header / HALF_BYTE == LONG_LIST ? cursor_varint(in) : header / HALF_BYTE;
    *element_type = (int)(header % HALF_BYTE);
    require(in, count <= in->left);
    return in->is_broken ? 0 : (size_t)count;
}

size_t thrift_struct_list(byte_cursor *in, thrift_field field) {
    require(in, field.type == TYPE_LIST);
    int element_type;
    size_t count = begin_list(in, &element_type);
    require(in, element_type == TYPE_STRUCT || count == 0);
    return in->is_broken ? 0 : count;
}

/* A field has its boolean in its header, but an element of a list or map has a byte. */
static int as_element(int type) {
    return type == TYPE_TRUE || type == TYPE_FALSE ? TYPE_BYTE : type;
}

static void skip(byte_cursor *in, int type, int depth) {
    require(in, depth < MOST_DEPTH);
    if (type == TYPE_BYTE || type == TYPE_DOUBLE) {
        cursor_take(in, type == TYPE_BYTE ? 1 : sizeof(double));
    } else if (type >= TYPE_I16 && type <= TYPE_I64) {
        cursor_varint(in);
    } else if (type == TYPE_BINARY) {
        cursor_take(in, cursor_varint(in));
    } else if (type == TYPE_LIST || type == TYPE_SET) {
        int element;
        for (size_t left = begin_list(in, &element); left > 0 && !in->is_broken; left--)
            skip(in, as_element(element), depth + 1);
    } else if (type == TYPE_MAP) {
        uint64_t left = cursor_varint(in);
        for (int types = left > 0 ? (int)cursor_fixed(in, 1) : 0; left > 0 && !in->is_broken;
             left--) {
            skip(in, as_element(types / HALF_BYTE), depth + 1);
            skip(in, as_element(types % HALF_BYTE), depth + 1);
        }
    } else if (type == TYPE_STRUCT) {
        for (thrift_field field = {0}; thrift_next_field(in, &field);)
            skip(in, field.type, depth + 1);
    } else {
        require(in, type == TYPE_TRUE || type == TYPE_FALSE);
    }
}

void thrift_skip(byte_cursor *in, thrift_field field) {
    skip(in, field.type, 0);
}

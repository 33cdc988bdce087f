/* Reads Thrift's compact protocol, in which Parquet writes its metadata. A value of another type
 * than the one that is asked for breaks the cursor. */
#pragma once

#include "data/readers/parquet/cursor.h"

/* A field of a struct. All zeros stands before the first. */
typedef struct thrift_field {
    int id;
    int type;
} thrift_field;

/* Moves to a struct's next field, whose value the caller then reads or skips. False at the struct's
 * end, and if the cursor is broken. */
bool thrift_next_field(byte_cursor *in, thrift_field *field);

int64_t thrift_integer(byte_cursor *in, thrift_field field);

/* An integer of 32 bits that is not negative, as counts and enumerations are. */
int32_t thrift_count(byte_cursor *in, thrift_field field);

bool thrift_boolean(byte_cursor *in, thrift_field field);
byte_cursor thrift_binary(byte_cursor *in, thrift_field field);

/* Begins a struct, whose fields follow. */
thrift_field thrift_struct(byte_cursor *in, thrift_field field);

/* Begins a list of structs, and gives their number. */
size_t thrift_struct_list(byte_cursor *in, thrift_field field);

void thrift_skip(byte_cursor *in, thrift_field field);

/* Writes protobuf by walking a message's descriptor. */
#include "tape.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/program/must.h"

enum { SMALL_BELOW = 0xc0, EDGE_BELOW = 0xf0, SMALL_VALUES = 8, RAW = 0xff };
enum { VARINT_BITS = 7, VARINT_MORE = 0x80, TAG_SHIFT = 3, LONG_TEXT = 300 };

uint8_t tape_byte(tape *self) {
    if (self->left == 0)
        return 0;
    self->left--;
    return *self->next++;
}

uint64_t tape_integer(tape *self) {
    static const uint64_t EDGES[] = {
        9,          64,         255,         4096,       4097,       65536,
        INT32_MAX,  1ULL << 31, UINT32_MAX,  1ULL << 32, 1ULL << 48, INT64_MAX,
        1ULL << 63, UINT64_MAX, 1 << 30 | 1, /* the communicator from rank 0 to rank 1 */
    };
    uint8_t choice = tape_byte(self);
    if (choice < SMALL_BELOW)
        return choice % SMALL_VALUES;
    if (choice < EDGE_BELOW)
        return EDGES[choice % COUNT_OF(EDGES)];
    uint64_t value = 0;
    for (int bytes = 1 + choice % (int)sizeof value; bytes > 0; bytes--)
        value = value << 8 | tape_byte(self);
    return value;
}

static void append(packed *to, const void *data, size_t size) {
    to->data = must(realloc(to->data, to->size + size + 1));
    if (size > 0)
        memcpy(to->data + to->size, data, size);
    to->size += size;
}

static void append_varint(packed *to, uint64_t value) {
    for (; value >= VARINT_MORE; value >>= VARINT_BITS)
        append(to, &(uint8_t){(uint8_t)(value | VARINT_MORE)}, 1);
    append(to, &(uint8_t){(uint8_t)value}, 1);
}

static void append_raw(tape *self, packed *to) {
    size_t size = tape_byte(self);
    size = size < self->left ? size : self->left;
    append(to, self->next, size);
    self->next += size;
    self->left -= size;
}

static packed take_text(tape *self) {
    static const char *const WORDS[] = {"job", "main", "dp", "tp", "shard", "pp",       "a",
                                        "b",   "",     "\n", "%s", "\xff",  "main[tp]", "None"};
    packed text = {0};
    uint8_t choice = tape_byte(self);
    const char *word = WORDS[choice % COUNT_OF(WORDS)];
    if (choice == RAW)
        append_raw(self, &text);
    else
        for (int copies = choice < EDGE_BELOW ? 1 : LONG_TEXT; copies > 0; copies--)
            append(&text, word, strlen(word));
    return text;
}

static void append_field(tape *self, packed *to, const ProtobufCFieldDescriptor *field) {
    static const double NUMBERS[] = {30, 0, 0.05, 1, 1e9, -1, 1e308, INFINITY, NAN};
    uint64_t tag = field->id << TAG_SHIFT;
    if (field->type == PROTOBUF_C_TYPE_MESSAGE || field->type == PROTOBUF_C_TYPE_STRING) {
        packed inner = field->type == PROTOBUF_C_TYPE_STRING
                           ? take_text(self)
                           : tape_bytes_of(self, field->descriptor);
        append_varint(to, tag | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED);
        append_varint(to, inner.size);
        append(to, inner.data, inner.size);
        free(inner.data);
    } else if (field->type == PROTOBUF_C_TYPE_DOUBLE) {
        append_varint(to, tag | PROTOBUF_C_WIRE_TYPE_64BIT);
        append(to, &NUMBERS[tape_below(self, COUNT_OF(NUMBERS))], sizeof(double));
    } else if (field->type == PROTOBUF_C_TYPE_FIXED64) {
        append_varint(to, tag | PROTOBUF_C_WIRE_TYPE_64BIT);
        append(to, &(uint64_t){tape_integer(self)}, sizeof(uint64_t));
    } else {
        append_varint(to, tag | PROTOBUF_C_WIRE_TYPE_VARINT);
        append_varint(to, tape_integer(self));
    }
}

packed tape_bytes_of(tape *self, const ProtobufCMessageDescriptor *type) {
    packed bytes = {.data = must_allocate(1, 1)};
    for (;;) {
        uint8_t choice = tape_byte(self);
        uint32_t field = choice % (type->n_fields + 1);
        if (choice == RAW)
            append_raw(self, &bytes);
        else if (field > 0)
            append_field(self, &bytes, &type->fields[field - 1]);
        else
            return bytes;
    }
}

void *tape_message(tape *self, const ProtobufCMessageDescriptor *type) {
    packed bytes = tape_bytes_of(self, type);
    void *message = wire_unpack(type, bytes.data, bytes.size);
    free(bytes.data);
    return message;
}

/* Reads a fuzzer's input as a series of choices. A tape that has ended gives zeros. */
#pragma once

#include "common/wire/wire.h"

typedef struct tape {
    const uint8_t *next;
    size_t left;
} tape;

uint8_t tape_byte(tape *self);

static inline uint32_t tape_below(tape *self, uint32_t limit) {
    return tape_byte(self) % limit;
}

/* Mostly small, sometimes at the edge of a type, and sometimes anything. */
uint64_t tape_integer(tape *self);

/* A message's bytes. Changing one byte of the tape tends to change one of its fields, which gets
 * much further than changing a byte of the message. But it may be no message at all. */
packed tape_bytes_of(tape *self, const ProtobufCMessageDescriptor *type);

/* Those bytes as wire_unpack gives them, which may be NULL. */
void *tape_message(tape *self, const ProtobufCMessageDescriptor *type);

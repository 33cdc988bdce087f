/* What the architectures' builders share. */
#include "models/builder.h"

#include <xxhash.h>

uint64_t builder_hash_settings(const void *settings, size_t size) {
    const uint8_t *bytes = settings;
    while (size > 0 && bytes[size - 1] == 0)
        size--;
    return XXH3_64bits(bytes, size);
}

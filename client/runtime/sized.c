/* Copies size-prefixed structs across the library's boundary. */
#include "runtime/sized.h"

#include <string.h>

#include "runtime/context.h"

enum { SIZE_FIELD = sizeof(uint64_t), LARGEST_PLAUSIBLE = 4096 };

/* The size that a caller's struct says it has. 0 after an error. */
static size_t declared_size(hp_ctx *c, const void *theirs, const char *type) {
    uint64_t size;
    memcpy(&size, theirs, sizeof size);
    if (size >= SIZE_FIELD && size <= LARGEST_PLAUSIBLE && size % SIZE_FIELD == 0)
        return size;
    ctx_set_error(c, HP_ERROR_ARGUMENT, "%s.size is %llu; set it to sizeof(%s)", type,
                  (unsigned long long)size, type);
    return 0;
}

bool sized_read(hp_ctx *c, void *ours, size_t our_size, const void *theirs, const char *type) {
    memset(ours, 0, our_size);
    if (!theirs)
        return ctx_ok(c);
    size_t size = declared_size(c, theirs, type);
    memcpy(ours, theirs, size < our_size ? size : our_size);
    for (size_t i = our_size; i < size; i++)
        if (((const char *)theirs)[i] != 0)
            return REJECT(c, "%s sets a field that libhpclient %s does not have", type, HP_VERSION);
    return ctx_ok(c);
}

bool sized_write(hp_ctx *c, void *theirs, const void *ours, size_t our_size, const char *type) {
    if (!theirs)
        return true;
    size_t size = declared_size(c, theirs, type);
    if (size == 0)
        return false;
    memcpy((char *)theirs + SIZE_FIELD, (const char *)ours + SIZE_FIELD,
           (size < our_size ? size : our_size) - SIZE_FIELD);
    return true;
}

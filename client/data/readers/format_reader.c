/* What the readers of all formats ask of their source. */
#include "data/readers/format_reader.h"

#include <string.h>
#include <strings.h>

#include "data/record.h"

bool data_source_wants(const data_source *self, const char *name, size_t length) {
    for (const char *const *column = self->columns; column && *column; column++)
        if (strlen(*column) == length && strncasecmp(*column, name, length) == 0)
            return true;
    return record_is_known_key(name, length);
}

bool data_source_lacks_memory(hp_ctx *c, const data_source *self) {
    return CTX_FAIL(c, HP_ERROR_MEMORY, "out of memory to read %s", self->path);
}

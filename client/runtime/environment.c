/* Reads and checks environment variables. */
#include "runtime/environment.h"

#include <inttypes.h>
#include <stdlib.h>

#include "runtime/context.h"

const char *environment_text(const char *name) {
    const char *text = getenv(name);
    return text && *text ? text : NULL;
}

bool environment_integer(hp_ctx *c, const char *name, int64_t minimum, int64_t maximum,
                         int64_t *value) {
    const char *text = environment_text(name);
    if (!text)
        return true;
    int64_t parsed;
    if (!text_to_integer(text, &parsed) || parsed < minimum || parsed > maximum)
        return REJECT(c, "%s must be a whole number from %" PRId64 " to %" PRId64 ", not \"%s\"",
                      name, minimum, maximum, text);
    *value = parsed;
    return true;
}

bool environment_seconds(hp_ctx *c, const char *name, double *value) {
    const char *text = environment_text(name);
    if (text && !(text_to_number(text, value) && *value > 0))
        return REJECT(c, "%s must be a positive number of seconds, not \"%s\"", name, text);
    return true;
}

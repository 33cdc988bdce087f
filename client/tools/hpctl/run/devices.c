/* Tells each worker its device. hpctl loads no driver: the library turns the local rank into a
 * GPU's number, and finds out whether that GPU works. */
#include "hpctl/run/devices.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/program/flags.h"
#include "common/program/must.h"
#include "common/text/device_name.h"

list devices_parse(const char *given) {
    list names = {0};
    for (const char *rest = given; rest;) {
        size_t length = strcspn(rest, ",");
        char *name = must_format("%.*s", (int)length, rest);
        if (!device_name_is_valid(name))
            flags_reject("--devices takes names with commas between them, each " DEVICE_NAME_FORMS
                         ", not \"%s\"",
                         name);
        list_append(&names, name);
        rest = rest[length] ? rest + length + 1 : NULL;
    }
    return names;
}

const char *devices_assign(const list *names, int64_t local_rank) {
    return names->count > 0 ? names->items[(size_t)local_rank % names->count] : NULL;
}

void devices_add_variables(const list *names, int64_t local_rank, bool is_restarted,
                           list *variables) {
    const char *name = devices_assign(names, local_rank);
    if (name)
        list_append(variables, must_format("HP_DEVICE=%s", name));
    list_append(variables, must_format("HP_LOCAL_RANK=%" PRId64, local_rank));
    if (is_restarted && !getenv("HP_DEVICE_FALLBACK"))
        list_append(variables, must_format("HP_DEVICE_FALLBACK=1"));
}

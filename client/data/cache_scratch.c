/* Opens scratch files in the folder of the token cache. */
#include "data/cache_scratch.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define FALLBACK_FOLDER "/var/tmp"

static int open_nameless(const char *folder) {
    file_path name = path_in(folder, "hp-tokens-XXXXXX");
    int made = *folder ? mkostemp(name.text, O_CLOEXEC) : -1;
    if (made >= 0)
        unlink(name.text);
    return made;
}

int cache_open_scratch(hp_ctx *c, bool is_large) {
    int made = is_large ? open_nameless(cache_folder().text) : memfd_create("tokens", MFD_CLOEXEC);
    if (made < 0 && is_large)
        made = open_nameless(FALLBACK_FOLDER);
    cache_check_written(c, is_large ? FALLBACK_FOLDER : "memory", made >= 0);
    return made;
}

bool cache_check_written(hp_ctx *c, const char *place, bool is_written) {
    return is_written ||
           CTX_FAIL(c, HP_ERROR_FILE, "cannot write the tokens to %s: %s; HP_CACHE_DIR moves them",
                    place, strerror(errno));
}

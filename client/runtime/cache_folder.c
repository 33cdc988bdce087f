/* Finds the cache's folder in the environment. */
#include "runtime/cache_folder.h"

#include "runtime/environment.h"

file_path cache_folder(void) {
    const char *given = environment_text("HP_CACHE_DIR");
    const char *caches = environment_text("XDG_CACHE_HOME");
    const char *home = environment_text("HOME");
    if (given)
        return path_format("%s", given);
    if (caches)
        return path_in(caches, "hpd");
    return home ? path_in(home, ".cache/hpd") : path_format("%s", "");
}

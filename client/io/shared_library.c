/* Finds functions in libraries that are not linked. */
#include "io/shared_library.h"

#include <dlfcn.h>

void *shared_library_find(hp_ctx *c, const shared_library *library, const char *name) {
    if (!ctx_ok(c))
        return NULL;
    void *handle = dlopen(library->soname, RTLD_LAZY | RTLD_LOCAL | RTLD_NODELETE);
    void *found = handle ? dlsym(handle, name) : NULL;
    if (!found)
        ctx_set_error(c, HP_ERROR_STATE, "the data's format needs the package %s: %s",
                      library->package, dlerror());
    if (handle)
        dlclose(handle);
    return found;
}

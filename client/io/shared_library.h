/* Loads a library when a file first needs it, so that other programs neither pay for it nor need it
 * installed. Linking libarchive alone would cost every worker 2 MiB, for libxml2 and ICU. */
#pragma once

#include "runtime/context.h"

typedef struct shared_library {
    const char *soname;
    const char *package; /* Debian's, for messages */
} shared_library;

/* Finds a symbol. The library stays loaded. NULL after recording an error. */
void *shared_library_find(hp_ctx *c, const shared_library *library, const char *name);

/* shared_library_find for a function that the library's header declares. */
#define SHARED_FUNCTION(c, library, name) \
    ((__typeof__(name) *)shared_library_find(c, library, #name))

/* Looks for the toolkit's libraries where its installers, conda and pip put them. */
#include "device/cuda/toolkit.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/macros.h"

enum { OPEN_FLAGS = RTLD_LAZY | RTLD_LOCAL };

/* Under a prefix, as patterns for glob. */
static const char *const FOLDERS[] = {"lib64", "lib", "lib/python3*/*-packages/nvidia/*/lib"};

static void *open_first_match(const char *pattern) {
    glob_t matches;
    void *library = NULL;
    if (glob(pattern, 0, NULL, &matches) == 0) {
        for (size_t i = 0; !library && i < matches.gl_pathc; i++)
            library = dlopen(matches.gl_pathv[i], OPEN_FLAGS);
    }
    globfree(&matches);
    return library;
}

/* A relative prefix is passed over: which code runs must not depend on the working folder. */
static void *open_under(const char *prefix, const char *soname) {
    if (!prefix || prefix[0] != '/')
        return NULL;
    void *library = NULL;
    for (size_t i = 0; !library && i < COUNT_OF(FOLDERS); i++) {
        char pattern[PATH_MAX];
        if (snprintf(pattern, sizeof pattern, "%s/%s/%s", prefix, FOLDERS[i], soname) < PATH_MAX)
            library = open_first_match(pattern);
    }
    return library;
}

static void *open_beside_path(const char *soname) {
    void *library = NULL;
    for (const char *rest = secure_getenv("PATH"); !library && rest && *rest;) {
        int length = (int)strcspn(rest, ":");
        char prefix[PATH_MAX];
        if (length > 0 && snprintf(prefix, sizeof prefix, "%.*s/..", length, rest) < PATH_MAX)
            library = open_under(prefix, soname);
        rest += length + (rest[length] == ':');
    }
    return library;
}

void *toolkit_open(const char *soname) {
    void *library = open_under(secure_getenv("CUDA_HOME"), soname);
    if (!library)
        library = open_under(secure_getenv("CUDA_PATH"), soname);
    if (!library)
        library = dlopen(soname, OPEN_FLAGS);
    if (!library)
        library = open_beside_path(soname);
    return library ? library : open_under("/usr/local/cuda*", soname);
}

void *toolkit_find(toolkit_lookup *self, const char *name) {
    void *found = dlsym(self->library, name);
    if (!found)
        self->missing = name;
    return found;
}

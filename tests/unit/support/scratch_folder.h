/* A folder for one test, which is removed as the test's process exits. */
#pragma once

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>

#include "support/support.h"

static char folder[] = "/tmp/hp-folders-XXXXXX";

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status;
    (void)kind;
    (void)place;
    return remove(path);
}

static void remove_folder(void) {
    nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void make_folder(void) {
    ck_assert_ptr_nonnull(mkdtemp(folder));
    atexit(remove_folder);
}

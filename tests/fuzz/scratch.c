/* Puts inputs in files, for the parsers that read those. */
#include <string.h>
#include <unistd.h>

#include "fuzz.h"

const char *scratch_folder(void) {
    static file_path folder;
    if (!*folder.text) {
        const char *parent = getenv("FUZZ_FOLDER");
        folder = path_in(parent ? parent : P_tmpdir, "hp-fuzz-XXXXXX");
        REQUIRE(mkdtemp(folder.text), folder.text);
    }
    return folder.text;
}

file_path scratch_write(const char *name, const void *data, size_t size) {
    file_path path = path_in(scratch_folder(), name);
    FILE *file = fopen(path.text, "w");
    REQUIRE(file && fwrite(data, 1, size, file) == size && fclose(file) == 0, path.text);
    return path;
}

scratch_part scratch_take(scratch_part *rest) {
    const size_t gap = strlen(SCRATCH_DIVIDER);
    const uint8_t *divider = memmem(rest->data, rest->size, SCRATCH_DIVIDER, gap);
    scratch_part taken = {.data = rest->data,
                          .size = divider ? (size_t)(divider - rest->data) : rest->size};
    size_t used = taken.size + (divider ? gap : 0);
    *rest = (scratch_part){.data = rest->data + used, .size = rest->size - used};
    return taken;
}

void scratch_unpack(scratch_part *rest, const char *const *names) {
    for (; *names; names++) {
        scratch_part file = scratch_take(rest);
        if (file.size > 0)
            scratch_write(*names, file.data, file.size);
        else
            unlink(path_in(scratch_folder(), *names).text);
    }
}

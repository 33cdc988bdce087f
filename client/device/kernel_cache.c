/* Reads and writes the files of compiled kernels. Each is a binary followed by its XXH3-64, as a
 * driver may crash on a damaged one. */
#include "device/kernel_cache.h"

#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "runtime/cache_folder.h"

enum { LARGEST_BINARY = 256 * MIB };

file_path kernel_cache_path(const char *compiler, const char *text) {
    file_path folder = cache_folder();
    if (!*folder.text)
        return folder;
    XXH64_hash_t seed = XXH3_64bits(compiler, strlen(compiler));
    XXH128_hash_t key = XXH3_128bits_withSeed(text, strlen(text), seed);
    return path_format("%s/kernels/%016llx%016llx", folder.text, (unsigned long long)key.high64,
                       (unsigned long long)key.low64);
}

static bool read_checked(const input_file *file, gpu_binary binary) {
    XXH64_hash_t checksum = 0;
    failure ignored;
    return input_read(file, 0, binary.data, binary.bytes, &ignored) &&
           input_read(file, (int64_t)binary.bytes, &checksum, sizeof checksum, &ignored) &&
           checksum == XXH3_64bits(binary.data, binary.bytes);
}

bool kernel_cache_read(const char *path, gpu_binary *out) {
    input_file file = {0};
    gpu_binary found = {0};
    failure ignored;
    if (input_open(&file, path, &ignored) && file.size > (int64_t)sizeof(XXH64_hash_t) &&
        file.size <= LARGEST_BINARY) {
        found.bytes = (size_t)file.size - sizeof(XXH64_hash_t);
        found.data = malloc(found.bytes);
    }
    bool is_whole = found.data && read_checked(&file, found);
    input_close(&file);
    if (is_whole)
        *out = found;
    else
        free(found.data);
    return is_whole;
}

/* The checksum makes up for the lack of an fsync. */
void kernel_cache_write(const char *path, gpu_binary binary) {
    file_path folder = path_format("%s", path);
    failure ignored;
    if (!*path || !folder_make(dirname(folder.text), &ignored))
        return;
    file_path temporary = path_format("%s.XXXXXX", path);
    int descriptor = mkostemp(temporary.text, O_CLOEXEC);
    if (descriptor < 0)
        return;
    XXH64_hash_t checksum = XXH3_64bits(binary.data, binary.bytes);
    bool is_written = write(descriptor, binary.data, binary.bytes) == (ssize_t)binary.bytes &&
                      write(descriptor, &checksum, sizeof checksum) == sizeof checksum;
    if (close(descriptor) != 0 || !is_written || rename(temporary.text, path) != 0)
        unlink(temporary.text);
}

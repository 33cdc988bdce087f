/* Reads a file that is compressed with gzip, zstd, xz or bzip2, from its start to its end. */
#pragma once

#include "io/file.h"

typedef struct decompressor decompressor;

/* Sets `*out` to NULL if the file's first bytes are not those of a compressed one. `file` must stay
 * open. Close `*out` whether or not this succeeds. */
bool decompressor_open(hp_ctx *c, const input_file *file, decompressor **out);

/* NULL is ignored. */
void decompressor_close(hp_ctx *c, decompressor *self);

/* Gives how many bytes it has written, which is fewer than `count` only at the end or after an
 * error. A file that is cut off, or fails its checksum, is an error. */
size_t decompressor_read(hp_ctx *c, decompressor *self, char *out, size_t count);

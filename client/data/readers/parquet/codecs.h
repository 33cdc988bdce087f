/* Decompresses the pages of a Parquet file. */
#pragma once

#include <snappy-c.h>
#include <zstd.h>

#include "data/readers/parquet/metadata.h"
#include "runtime/context.h"

/* The functions that have been loaded so far. All zeros is none. */
typedef struct parquet_codecs {
    __typeof__(snappy_uncompress) *snappy;
    __typeof__(ZSTD_decompress) *zstd;
} parquet_codecs;

/* Loads what a codec needs. It refuses by name one that is not implemented. */
bool parquet_codecs_load(hp_ctx *c, parquet_codecs *self, parquet_codec codec, const char *path);

/* False unless the stored bytes give exactly `length`. */
bool parquet_decompress(const parquet_codecs *self, parquet_codec codec, byte_cursor stored,
                        uint8_t *out, size_t length);

/* Calls snappy, zstd or zlib for a page. */
#include "data/readers/parquet/codecs.h"

#include <string.h>
#include <zlib.h>

#include "io/shared_library.h"

enum { GZIP_OR_ZLIB_WINDOW_BITS = 32 + MAX_WBITS };

static const shared_library SNAPPY = {.soname = "libsnappy.so.1", .package = "libsnappy1v5"};
static const shared_library ZSTD = {.soname = "libzstd.so.1", .package = "libzstd1"};

bool parquet_codecs_load(hp_ctx *c, parquet_codecs *self, parquet_codec codec, const char *path) {
    static const char *const REFUSED[] = {[3] = "LZO", [4] = "Brotli", [5] = "LZ4", [7] = "LZ4"};
    if (codec == CODEC_SNAPPY && !self->snappy)
        self->snappy = SHARED_FUNCTION(c, &SNAPPY, snappy_uncompress);
    if (codec == CODEC_ZSTD && !self->zstd)
        self->zstd = SHARED_FUNCTION(c, &ZSTD, ZSTD_decompress);
    if (codec >= COUNT_OF(REFUSED) || REFUSED[codec])
        return CTX_FAIL(c, HP_ERROR_FILE,
                        "%s is Parquet compressed with %s, which is not supported; write it with "
                        "snappy, zstd or gzip",
                        path, codec < COUNT_OF(REFUSED) ? REFUSED[codec] : "an unknown codec");
    return ctx_ok(c);
}

/* A page may be several gzip members, end to end. */
static bool inflate_page(byte_cursor stored, uint8_t *out, size_t length) {
    z_stream stream = {.next_in = (Bytef *)stored.at,
                       .avail_in = (uInt)stored.left,
                       .next_out = out,
                       .avail_out = (uInt)length};
    bool is_valid = inflateInit2(&stream, GZIP_OR_ZLIB_WINDOW_BITS) == Z_OK;
    while (is_valid && stream.avail_in > 0)
        is_valid = inflate(&stream, Z_FINISH) == Z_STREAM_END && inflateReset(&stream) == Z_OK;
    inflateEnd(&stream);
    return is_valid && stream.avail_out == 0;
}

bool parquet_decompress(const parquet_codecs *self, parquet_codec codec, byte_cursor stored,
                        uint8_t *out, size_t length) {
    if (length == 0)
        return true;
    size_t written = length;
    switch (codec) {
    case CODEC_SNAPPY:
        return self->snappy((const char *)stored.at, stored.left, (char *)out, &written) ==
                   SNAPPY_OK &&
               written == length;
    case CODEC_ZSTD:
        return self->zstd(out, length, stored.at, stored.left) == length;
    case CODEC_GZIP:
        return inflate_page(stored, out, length);
    case CODEC_UNCOMPRESSED:
        break;
    }
    if (stored.left == length)
        memcpy(out, stored.at, length);
    return stored.left == length;
}

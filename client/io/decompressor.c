/* Decompresses with libarchive's raw reader, except that gzip goes through zlib: libarchive does
 * not compare gzip's checksum, and would pass damaged text on. */
#include "io/decompressor.h"

#include <archive.h>
#include <inttypes.h>
#include <string.h>
#include <zlib.h>

#include "io/shared_library.h"

enum { INPUT_BYTES = 1 << 16, MAGIC_BYTES = 10, GZIP_WINDOW_BITS = 16 + MAX_WBITS };

static const shared_library LIBARCHIVE = {.soname = "libarchive.so.13", .package = "libarchive13"};

typedef struct compression {
    const char *name;
    const char *filter; /* libarchive's function that enables it; NULL for zlib */
    size_t magic_offset;
    const char *magic;
    size_t magic_length;
} compression;

#define MAGIC(at, literal) \
    .magic_offset = (at), .magic = (literal), .magic_length = sizeof(literal) - 1
#define FILTER(suffix) .name = #suffix, .filter = "archive_read_support_filter_" #suffix

static const compression COMPRESSIONS[] = {
    {.name = "gzip", MAGIC(0, "\x1F\x8B\x08")},   {FILTER(zstd), MAGIC(0, "\x28\xB5\x2F\xFD")},
    {FILTER(zstd), MAGIC(0, "\x50\x2A\x4D\x18")}, /* as pzstd begins */
    {FILTER(xz), MAGIC(0, "\xFD\x37zXZ\0")},      {FILTER(bzip2), MAGIC(4, "1AY&SY")},
    {FILTER(bzip2), MAGIC(4, "\x17rE8P\x90")}, /* of no text */
};

struct decompressor {
    input_file file; /* the caller's */
    const compression *compression;
    bool has_ended;

    struct archive *archive;
    __typeof__(archive_read_data) *read_data;
    __typeof__(archive_error_string) *error_string;
    __typeof__(archive_filter_bytes) *filter_bytes;
    __typeof__(archive_read_free) *free_archive;

    z_stream gzip;
    bool is_in_member; /* a gzip file may be several, end to end */
    int64_t offset;
    uint8_t input[INPUT_BYTES];
};

static bool reject(hp_ctx *c, const decompressor *self, const char *detail) {
    return CTX_FAIL(c, HP_ERROR_FILE,
                    "%s is cut off or damaged, and cannot be read as %s (%s); copy it again",
                    self->file.path, self->compression->name, detail ? detail : "no valid data");
}

/* libarchive takes whatever follows a stream of bzip2 and is no whole header for the file's end. */
static bool check_end(hp_ctx *c, const decompressor *self) {
    la_int64_t consumed = self->filter_bytes(self->archive, -1);
    return consumed == self->file.size ||
           reject(c, self,
                  phrase_format("no stream begins at byte %" PRId64, (int64_t)consumed).text);
}

static bool open_archive(hp_ctx *c, decompressor *self) {
    __auto_type create = SHARED_FUNCTION(c, &LIBARCHIVE, archive_read_new);
    __auto_type support_raw = SHARED_FUNCTION(c, &LIBARCHIVE, archive_read_support_format_raw);
    __auto_type support_empty = SHARED_FUNCTION(c, &LIBARCHIVE, archive_read_support_format_empty);
    __auto_type open_file = SHARED_FUNCTION(c, &LIBARCHIVE, archive_read_open_fd);
    __auto_type next_header = SHARED_FUNCTION(c, &LIBARCHIVE, archive_read_next_header);
    __auto_type count_filters = SHARED_FUNCTION(c, &LIBARCHIVE, archive_filter_count);
    int (*support_filter)(struct archive *) =
        shared_library_find(c, &LIBARCHIVE, self->compression->filter);
    self->read_data = SHARED_FUNCTION(c, &LIBARCHIVE, archive_read_data);
    self->error_string = SHARED_FUNCTION(c, &LIBARCHIVE, archive_error_string);
    self->filter_bytes = SHARED_FUNCTION(c, &LIBARCHIVE, archive_filter_bytes);
    self->free_archive = SHARED_FUNCTION(c, &LIBARCHIVE, archive_read_free);
    if (!ctx_ok(c))
        return false;
    self->archive = create();
    if (!self->archive)
        return CTX_FAIL(c, HP_ERROR_MEMORY, "out of memory to read %s", self->file.path);
    if (support_filter(self->archive) != ARCHIVE_OK) /* it would run an external program */
        return CTX_FAIL(c, HP_ERROR_FILE, "%s is compressed with %s, which libarchive lacks here",
                        self->file.path, self->compression->name);
    support_raw(self->archive);
    support_empty(self->archive);
    int status = open_file(self->archive, self->file.descriptor, INPUT_BYTES);
    if (status == ARCHIVE_OK)
        status = next_header(self->archive, &(struct archive_entry *){NULL});
    self->has_ended = status == ARCHIVE_EOF;
    if (self->has_ended && !check_end(c, self))
        return false;
    bool is_filtered = count_filters(self->archive) > 1; /* reading the file counts as one */
    return (status >= ARCHIVE_OK && is_filtered) ||
           reject(c, self, self->error_string(self->archive));
}

static size_t read_archive(hp_ctx *c, decompressor *self, char *out, size_t count) {
    la_ssize_t got = self->read_data(self->archive, out, count);
    if (got < 0)
        reject(c, self, self->error_string(self->archive));
    else if (got == 0)
        check_end(c, self);
    self->has_ended = got <= 0;
    return got > 0 ? (size_t)got : 0;
}

static size_t read_gzip(hp_ctx *c, decompressor *self, char *out, size_t count) {
    z_stream *stream = &self->gzip;
    if (stream->avail_in == 0) {
        failure why;
        stream->next_in = self->input;
        stream->avail_in = (uInt)min_i64(self->file.size - self->offset, INPUT_BYTES);
        bool is_read = input_read(&self->file, self->offset, self->input, stream->avail_in, &why);
        self->offset += stream->avail_in;
        self->has_ended = stream->avail_in == 0 && !self->is_in_member;
        if (!file_check(c, is_read, &why) || self->has_ended)
            return 0;
    }
    stream->next_out = (Bytef *)out;
    stream->avail_out = (uInt)count;
    int status = inflate(stream, Z_NO_FLUSH);
    self->is_in_member = status != Z_STREAM_END;
    if (status == Z_STREAM_END)
        inflateReset(stream);
    else if (status != Z_OK)
        reject(c, self, status == Z_BUF_ERROR ? "it ends too soon" : stream->msg);
    return count - stream->avail_out;
}

static const compression *find_compression(const char *start, size_t length) {
    for (const compression *each = COMPRESSIONS; each < COMPRESSIONS + COUNT_OF(COMPRESSIONS);
         each++)
        if (each->magic_offset + each->magic_length <= length &&
            memcmp(start + each->magic_offset, each->magic, each->magic_length) == 0)
            return each;
    return NULL;
}

bool decompressor_open(hp_ctx *c, const input_file *file, decompressor **out) {
    *out = NULL;
    char start[MAGIC_BYTES];
    size_t length = (size_t)min_i64(file->size, sizeof start);
    failure why;
    if (!file_check(c, input_read(file, 0, start, length, &why), &why))
        return false;
    const compression *found = find_compression(start, length);
    decompressor *self = found ? memory_array(c, 1, sizeof *self) : NULL;
    if (!self)
        return ctx_ok(c);
    *out = self;
    self->file = *file;
    self->compression = found;
    if (found->filter)
        return open_archive(c, self);
    return inflateInit2(&self->gzip, GZIP_WINDOW_BITS) == Z_OK ||
           CTX_FAIL(c, HP_ERROR_MEMORY, "out of memory to read %s", file->path);
}

void decompressor_close(hp_ctx *c, decompressor *self) {
    if (!self)
        return;
    if (self->archive)
        self->free_archive(self->archive);
    inflateEnd(&self->gzip);
    memory_free(c, self);
}

size_t decompressor_read(hp_ctx *c, decompressor *self, char *out, size_t count) {
    size_t done = 0;
    while (done < count && !self->has_ended && ctx_ok(c))
        done += (self->archive ? read_archive : read_gzip)(c, self, out + done, count - done);
    return done;
}

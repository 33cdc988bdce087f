/* Positioned reads. Unlike a mapping, they turn a file that shrinks into an error, not a signal. */
#include "io/file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char UTF8_MARK[] = "\xEF\xBB\xBF";

static bool skip_byte_order_mark(hp_ctx *c, text_file *self) {
    char first[sizeof UTF8_MARK] = "";
    if (!text_file_read(c, self, 0, first, (size_t)min_i64(self->size, sizeof first - 1)))
        return false;
    if (memcmp(first, "\xFF\xFE", 2) == 0 || memcmp(first, "\xFE\xFF", 2) == 0)
        return CTX_FAIL(c, HP_ERROR_FILE,
                        "%s is UTF-16; save it as UTF-8, for example with iconv -f UTF-16 -t UTF-8",
                        self->path);
    self->start = strcmp(first, UTF8_MARK) == 0 ? (int64_t)strlen(UTF8_MARK) : 0;
    self->size -= self->start;
    return true;
}

bool text_file_open(hp_ctx *c, text_file *self, const char *path) {
    *self = (text_file){.descriptor = -1, .path = memory_copy_text(c, path)};
    if (!self->path)
        return false;
    self->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* so a FIFO cannot hang it */
    struct stat status;
    if (self->descriptor < 0 || fstat(self->descriptor, &status) != 0)
        return CTX_FAIL(c, HP_ERROR_FILE, "cannot open %s: %s", path, strerror(errno));
    if (!S_ISREG(status.st_mode))
        return CTX_FAIL(c, HP_ERROR_FILE, "%s is %s, not a file", path,
                        S_ISDIR(status.st_mode) ? "a folder" : "a pipe or device");
    self->size = status.st_size;
    return skip_byte_order_mark(c, self);
}

void text_file_close(hp_ctx *c, text_file *self) {
    if (self->path && self->descriptor >= 0)
        close(self->descriptor);
    memory_free(c, self->path);
}

bool text_file_read(hp_ctx *c, const text_file *self, int64_t offset, void *buffer, size_t count) {
    for (size_t done = 0; done < count;) {
        long got = TEMP_FAILURE_RETRY(pread(self->descriptor, (char *)buffer + done, count - done,
                                            self->start + offset + (off_t)done));
        if (got <= 0)
            return CTX_FAIL(c, HP_ERROR_FILE, "cannot read %s: %s", self->path,
                            got < 0 ? strerror(errno) : "it has become shorter");
        done += (size_t)got;
    }
    return true;
}

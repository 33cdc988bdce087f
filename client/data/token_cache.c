/* Finds or makes a corpus's token file. One worker on a host tokenizes large data while the others
 * wait, and later runs find it done. A file in the cache is named by the corpus's name and the
 * tokenizer, so newer tokens replace older. */
#include "data/token_cache.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utf8proc.h>
#include <xxhash.h>

#include "common/clock.h"
#include "data/cache_scratch.h"
#include "tokenizer/regex.h"

static const double STALLED_SECONDS = 60;
static const useconds_t POLL_MICROSECONDS = 20000;

static file_path cached_path(const char *folder, const corpus *source,
                             const hp_tokenizer *tokenizer) {
    uint64_t key =
        XXH3_64bits_withSeed(&source->name_hash, sizeof source->name_hash, tokenizer->info.hash);
    return path_in(folder, phrase_format("%016" PRIx64 ".tokens", key).text);
}

/* Takes the cache's lock. It waits for as long as the file that the lock's holder writes keeps
 * growing. */
static bool take_lock(int lock, const char *growing) {
    off_t size = -1;
    double grown_at = clock_monotonic();
    while (flock(lock, LOCK_EX | LOCK_NB) != 0) {
        if (errno != EWOULDBLOCK || clock_monotonic() - grown_at > STALLED_SECONDS)
            return false;
        struct stat status;
        if (stat(growing, &status) == 0 && status.st_size != size) {
            size = status.st_size;
            grown_at = clock_monotonic();
        }
        usleep(POLL_MICROSECONDS);
    }
    return true;
}

/* Reuses or writes the cached file, under its lock. False, without an error, if the cache cannot be
 * used. It needs no fsync, since a file is checked before each use. */
static bool use_cache(hp_ctx *c, token_file *out, const char *path, const corpus *source,
                      const corpus_encoding *encoding) {
    file_path growing = path_format("%s.part", path);
    int lock =
        open(path_format("%s.lock", path).text, O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (lock < 0)
        return false;
    bool is_usable = take_lock(lock, growing.text);
    if (is_usable && !token_file_reuse(out, path, source, encoding)) {
        int made = open(growing.text, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, S_IRUSR | S_IWUSR);
        is_usable = made >= 0;
        if (is_usable && (!token_file_write(c, out, made, path, source, encoding) ||
                          rename(growing.text, path) != 0))
            unlink(growing.text);
    }
    close(lock);
    return is_usable;
}

/* False, after a warning, if the cache cannot be used. */
static bool fetch_large(hp_ctx *c, token_file *out, const corpus *source,
                        const corpus_encoding *encoding) {
    file_path folder = cache_folder();
    file_path path = cached_path(folder.text, source, encoding->tokenizer);
    if (folder_make(folder.text, &(failure){""}) &&
        (token_file_reuse(out, path.text, source, encoding) ||
         use_cache(c, out, path.text, source, encoding)))
        return true;
    ctx_warn(c, "cannot keep the tokens in \"%s\", so each worker makes its own; set HP_CACHE_DIR",
             folder.text);
    return false;
}

/* Adds what decides the tokens beside the files. Hosts would disagree if some had the tokens that
 * other code made of the same files. */
static uint64_t add_settings(uint64_t state_hash, const corpus_encoding *encoding) {
    phrase all = phrase_format(HP_VERSION " %s %s %d", regex_versions().text,
                               utf8proc_unicode_version(), encoding->chat_template != NULL);
    const char *columns = encoding->columns ? encoding->columns : "";
    return XXH3_64bits_withSeed(columns, strlen(columns),
                                XXH3_64bits_withSeed(all.text, strlen(all.text), state_hash));
}

bool token_cache_fetch(hp_ctx *c, token_file *out, const corpus *files,
                       const corpus_encoding *encoding) {
    corpus source = *files;
    source.state_hash = add_settings(files->state_hash, encoding);
    bool is_large = token_file_is_large(&source);
    if (is_large && fetch_large(c, out, &source, encoding))
        return ctx_ok(c);
    int scratch = cache_open_scratch(c, is_large);
    return scratch >= 0 && token_file_write(c, out, scratch, is_large ? "a scratch file" : "memory",
                                            &source, encoding);
}

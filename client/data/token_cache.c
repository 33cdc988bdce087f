/* Finds or makes a corpus's token file. One worker on a host tokenizes large data while the others
 * wait, and later runs find it done. A file in the cache is named by the corpus's name and the
 * tokenizer, so newer tokens replace older. */
#include "data/token_cache.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utf8proc.h>
#include <xxhash.h>

#include "common/clock.h"
#include "runtime/environment.h"
#include "tokenizer/regex.h"

#define FALLBACK_FOLDER "/var/tmp"

/* Smaller data is tokenized in about the time that it takes to start. */
static const int64_t SMALLEST_CACHED = 4 * MIB;
static const double STALLED_SECONDS = 60;
static const useconds_t POLL_MICROSECONDS = 20000;

static file_path cache_folder(void) {
    const char *given = environment_text("HP_CACHE_DIR");
    const char *caches = environment_text("XDG_CACHE_HOME");
    const char *home = environment_text("HOME");
    if (given)
        return path_format("%s", given);
    if (caches)
        return path_in(caches, "hpd");
    return home ? path_in(home, ".cache/hpd") : path_format("%s", "");
}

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
                      hp_tokenizer *tokenizer) {
    file_path growing = path_format("%s.part", path);
    int lock =
        open(path_format("%s.lock", path).text, O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (lock < 0)
        return false;
    bool is_usable = take_lock(lock, growing.text);
    if (is_usable && !token_file_reuse(out, path, source)) {
        int made = open(growing.text, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, S_IRUSR | S_IWUSR);
        is_usable = made >= 0;
        if (is_usable && (!token_file_write(c, out, made, path, source, tokenizer) ||
                          rename(growing.text, path) != 0))
            unlink(growing.text);
    }
    close(lock);
    return is_usable;
}

static void fetch_large(hp_ctx *c, token_file *out, const corpus *source, hp_tokenizer *tokenizer) {
    file_path folder = cache_folder();
    file_path path = cached_path(folder.text, source, tokenizer);
    if (folder_make(folder.text, &(failure){""}) &&
        (token_file_reuse(out, path.text, source) ||
         use_cache(c, out, path.text, source, tokenizer)))
        return;
    ctx_warn(c, "cannot keep the tokens in \"%s\", so each worker makes its own; set HP_CACHE_DIR",
             folder.text);
    char name[] = FALLBACK_FOLDER "/hp-tokens-XXXXXX";
    int made = mkostemp(name, O_CLOEXEC);
    if (made >= 0)
        unlink(name);
    token_file_write(c, out, made, FALLBACK_FOLDER, source, tokenizer);
}

/* Hosts would disagree if some had the tokens that other code made of the same files. */
static uint64_t add_versions(uint64_t state_hash) {
    phrase all =
        phrase_format(HP_VERSION " %s %s", regex_versions().text, utf8proc_unicode_version());
    return XXH3_64bits_withSeed(all.text, strlen(all.text), state_hash);
}

bool token_cache_fetch(hp_ctx *c, token_file *out, const corpus *files, hp_tokenizer *tokenizer) {
    corpus source = *files;
    source.state_hash = add_versions(files->state_hash);
    if (source.bytes >= SMALLEST_CACHED)
        fetch_large(c, out, &source, tokenizer);
    else
        token_file_write(c, out, memfd_create("tokens", MFD_CLOEXEC), "memory", &source, tokenizer);
    return ctx_ok(c);
}

/* `hpctl keygen`: makes the key of a user or of a daemon. */
#include "hpctl/keygen.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/files/file.h"
#include "common/program/flags.h"
#include "common/program/log.h"
#include "common/wire/contact.h"

static bool make_usual_folder(const char *path, failure *why) {
    const char *slash = strrchr(path, '/');
    return folder_make(path_format("%.*s", (int)(slash - path), path).text, why);
}

/* A key that exists is never replaced: whatever trusts it would be locked out. */
static bool write_secret(const char *path, const key_pair *pair, failure *why) {
    int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (file < 0 && errno == EEXIST)
        return FAIL(why, "%s exists, and is left as it is; --show prints its public key", path);
    bool is_written =
        file >= 0 &&
        dprintf(file, "# A secret key for hpd. Give others only the public one.\n%s\n",
                key_secret_word(pair).text) > 0 &&
        fsync(file) == 0;
    if (!is_written)
        failure_format(why, "cannot write %s: %s", path, strerror(errno));
    if (file >= 0)
        close(file);
    if (file >= 0 && !is_written)
        unlink(path);
    return is_written;
}

static bool make_key(const char *path, key_pair *pair, failure *why) {
    file_path public_path = path_format("%s.pub", path);
    if (!key_generate(pair, why) || !write_secret(path, pair, why))
        return false;
    phrase line = phrase_format("%s\n", key_public_word(&pair->public_key).text);
    if (!file_write(public_path.text, line.text, strlen(line.text), why)) {
        unlink(path);
        return false;
    }
    log_line(LOG_LEVEL_INFO, "the secret key is in %s, and the public one in %s", path,
             public_path.text);
    return true;
}

int keygen_command(int argc, char **argv) {
    bool only_shows = false;
    const flag flags[] = {
        FLAG("show", NULL, "only print the public key of a secret one that exists",
             .on = &only_shows),
    };
    const command_line line = {
        .usage = "keygen [FILE] [OPTIONS]",
        .about = "Makes a secret key in FILE (~/.config/hpd/key), and its public key in "
                 "FILE.pub.\nIt prints the public key, which is what hpd's operator "
                 "authorizes.",
        .flags = flags,
        .flag_count = COUNT_OF(flags)};
    int operand = flags_parse(&line, argc, argv);
    char usual[PATH_MAX];
    bool is_usual = operand == argc;
    if (operand + 1 < argc || (is_usual ? !contact_usual_key_path(usual) : !*argv[operand]))
        flags_reject("keygen takes one file's name, which it needs if HOME is not set");
    const char *path = is_usual ? usual : argv[operand];
    key_pair pair;
    failure why;
    bool has_key =
        only_shows ? key_load_pair(path, &pair, &why)
                   : (!is_usual || make_usual_folder(path, &why)) && make_key(path, &pair, &why);
    if (!has_key) {
        log_line(LOG_LEVEL_ERROR, "%s", why.text);
        return EXIT_FAILURE;
    }
    puts(key_public_word(&pair.public_key).text);
    return fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* Keeps the count of commits as one line of decimal digits, of fixed width so that it is rewritten
 * in place. */
#include "daemon/store/transaction_count.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/files/file.h"
#include "common/text/text.h"

enum { DIGITS = 19 };

static file_path path_beside(const char *database_path) {
    return path_format("%s-count", database_path);
}

int64_t transaction_count_read(const char *database_path) {
    char digits[DIGITS + 1] = "";
    input_file file = {0};
    failure ignored;
    int64_t commits;
    bool is_read = input_open(&file, path_beside(database_path).text, &ignored) &&
                   input_read(&file, 0, digits, DIGITS, &ignored) &&
                   text_to_integer(digits, &commits);
    input_close(&file);
    return is_read ? commits : 0;
}

int transaction_count_open(const char *database_path) {
    return open(path_beside(database_path).text, O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
}

void transaction_count_write(int count_file, int64_t commits) {
    phrase line = phrase_format("%0*" PRId64 "\n", DIGITS, commits);
    (void)!pwrite(count_file, line.text, DIGITS + 1, 0);
}

void transaction_count_remove(const char *database_path) {
    unlink(path_beside(database_path).text);
}

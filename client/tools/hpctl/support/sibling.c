/* Finds the programs that are installed beside hpctl, and runs one for its output. */
#include "hpctl/support/sibling.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/program/must.h"

enum { EXIT_NOT_RUN = 127 };

char *sibling_folder(void) {
    char path[PATH_MAX];
    long length = readlink("/proc/self/exe", path, sizeof path);
    const char *slash = length > 0 ? memrchr(path, '/', (size_t)length) : NULL;
    return slash ? must_format("%.*s", (int)(slash - path), path) : NULL;
}

char *sibling_path(const char *program) {
    char *folder = sibling_folder();
    char *beside = folder ? must_format("%s/%s", folder, program) : NULL;
    free(folder);
    if (beside && access(beside, X_OK) == 0)
        return beside;
    free(beside);
    return must_format("%s", program);
}

static _Noreturn void exec_program(char *const *argv, const char *const *variables, int output) {
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    for (; *variables; variables++)
        putenv((char *)*variables); /* glibc removes a name that has no value */
    execvp(argv[0], argv);
    dprintf(STDERR_FILENO, "cannot run %s: %s", argv[0], strerror(errno));
    _exit(EXIT_NOT_RUN);
}

static void read_all(int source, char *output, size_t size) {
    size_t length = 0;
    for (char next; TEMP_FAILURE_RETRY(read(source, &next, 1)) == 1;)
        if (length + 1 < size)
            output[length++] = next;
    output[length] = '\0';
}

int sibling_run(char *const *argv, const char *const *variables, char *output, size_t size) {
    int ends[2] = {-1, -1};
    pid_t pid = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;
    if (pid == 0)
        exec_program(argv, variables, ends[1]);
    if (pid < 0)
        snprintf(output, size, "cannot run %s: %s", argv[0], strerror(errno));
    close(ends[1]);
    if (pid > 0)
        read_all(ends[0], output, size);
    close(ends[0]);
    int status;
    bool has_exited =
        pid > 0 && TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) == pid && WIFEXITED(status);
    return has_exited ? WEXITSTATUS(status) : -1;
}

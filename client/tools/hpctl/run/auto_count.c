/* Lists the numbers of workers that suit the machine, and runs hptrain once to choose from them. */
#include "hpctl/run/auto_count.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/program/flags.h"
#include "common/program/log.h"
#include "common/program/must.h"
#include "common/program/worker_choices.h"

/* The next number of workers that suits the machine, from `most` down. One always does. */
static int64_t find_choice(const machine *host, int64_t most) {
    while (most > 1 && !places_is_even(host, most))
        most--;
    return most;
}

/* As in "8,4,2,1", for free. */
static char *list_choices(const machine *host, int64_t most) {
    char *text;
    size_t length;
    FILE *out = must(open_memstream(&text, &length));
    for (int64_t count = most; count > 1; count = find_choice(host, count - 1))
        fprintf(out, "%" PRId64 ",", count);
    fputs("1", out);
    fclose(out);
    return must(text);
}

/* Runs in the forked child, as a job of one. The launcher has no threads yet. Only errors are told,
 * as the workers will say the rest again. */
_Noreturn static void exec_hptrain(const launch *self, const char *choices, int answer) {
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    signal(SIGTTOU, SIG_IGN); /* its group is not the terminal's, to which it may write */
    dup2(open(self->input ? self->input : "/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(answer, STDOUT_FILENO);
    unsetenv("HP_DAEMON");
    unsetenv("HP_RANK");
    setenv("HP_WORLD_SIZE", "1", true);
    setenv("HP_LOG", "error", true);
    setenv(WORKER_CHOICES_VARIABLE, choices, true);
    execvp(self->command[0], self->command);
    log_line(LOG_LEVEL_ERROR, "cannot run %s: %s", self->command[0], strerror(errno));
    _exit(EXIT_FAILURE);
}

/* Returns 0 if the process has succeeded, and else hpctl's exit status. */
static int await_end(const launch *self, pid_t asked) {
    bool is_stopped = false;
    int status;
    for (pid_t ended = 0; ended != asked;) {
        struct signalfd_siginfo got = {0};
        poll(&(struct pollfd){.fd = self->signals, .events = POLLIN}, 1, -1);
        if (read(self->signals, &got, sizeof got) != sizeof got)
            continue;
        int number = (int)got.ssi_signo;
        if (number == SIGCHLD) {
            ended = waitpid(asked, &status, WNOHANG);
        } else if (number != SIGURG && number != SIGUSR1 && number != SIGUSR2) {
            is_stopped = true;
            kill(-asked, SIGKILL);
        }
    }
    if (is_stopped)
        return EXIT_STOPPED;
    if (status != 0)
        log_line(LOG_LEVEL_ERROR, "hptrain %s when it was asked how many workers suit it",
                 child_describe_end(&(child){.status = status}).text);
    if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_USAGE)
        return EXIT_USAGE;
    return status == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* The answer is a number, a space and the reason. */
static bool read_answer(launch *self, int file) {
    phrase answer = {""};
    if (pread(file, answer.text, sizeof answer.text - 1, 0) < 0)
        return false;
    char *reason = answer.text;
    const char *number = strsep(&reason, " ");
    if (!reason || !text_to_integer(number, &self->count) || self->count < 1 ||
        self->count > WIRE_MAX_WORLD_SIZE)
        return false;
    self->auto_reason = phrase_format("%.*s", (int)strcspn(reason, "\n"), reason);
    return true;
}

static int ask_hptrain(launch *self) {
    char *choices = list_choices(&self->host, self->count);
    int answer = memfd_create("answer", MFD_CLOEXEC);
    pid_t asked = answer >= 0 ? fork() : -1;
    if (asked == 0)
        exec_hptrain(self, choices, answer);
    int status = EXIT_FAILURE;
    if (asked > 0) {
        setpgid(asked, asked); /* so that the group exists, whichever runs first */
        status = await_end(self, asked);
    } else {
        log_line(LOG_LEVEL_ERROR, "cannot start a process: %s", strerror(errno));
    }
    if (status == EXIT_SUCCESS && !read_answer(self, answer)) {
        log_line(LOG_LEVEL_ERROR, "%s has not said how many workers suit it; give -n a number",
                 self->command[0]);
        status = EXIT_FAILURE;
    }
    close(answer);
    free(choices);
    return status;
}

int auto_count_choose(launch *self, bool is_hptrain) {
    int64_t most = places_most_workers(&self->host, self->threads);
    self->count = find_choice(&self->host, min_i64(most, WIRE_MAX_WORLD_SIZE));
    int status = is_hptrain ? ask_hptrain(self) : EXIT_SUCCESS;
    if (self->count < self->min_workers) {
        self->count = self->min_workers;
        self->auto_reason = phrase_format("as --min-workers asks");
    }
    return status;
}

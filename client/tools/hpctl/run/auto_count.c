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

/* The most workers to offer. Fewer are better if they keep within NUMA nodes, down to half as many;
 * but with a fixed number of threads they leave cores unused, and then only an eighth may go. */
static int64_t find_first_choice(const launch *self) {
    const machine *host = &self->host;
    int64_t most =
        find_choice(host, min_i64(places_most_workers(host, self->threads), WIRE_MAX_WORLD_SIZE));
    int64_t least = most - most / (self->threads > 0 ? 8 : 2);
    for (int64_t count = most; count >= least; count--)
        if (places_is_even(host, count) && !places_straddle_nodes(host, count))
            return count;
    return most;
}

/* As in "--worker-choices=4,3s,2,1s", for free. With a fixed number of threads none is marked, as
 * hptrain would give up cores to avoid it. */
static char *list_choices(const launch *self) {
    char *text;
    size_t length;
    FILE *out = must(open_memstream(&text, &length));
    fputs(WORKER_CHOICES_FLAG, out);
    for (int64_t count = self->count; count > 0; count = find_choice(&self->host, count - 1)) {
        fprintf(out, "%s%" PRId64, count < self->count ? "," : "", count);
        if (self->threads == 0 && places_straddle_nodes(&self->host, count))
            fputc(WORKER_CHOICES_STRADDLES, out);
    }
    fclose(out);
    return must(text);
}

/* Runs in the forked child, as a job of one. The launcher has no threads yet. Only errors are told,
 * as the workers will say the rest again. */
_Noreturn static void exec_hptrain(const launch *self, char *choices, int answer) {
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
    if (self->devices.count > 0)
        setenv("HP_DEVICE", self->devices.items[0], true);
    list words = {0};
    for (char *const *word = self->command; *word; word++)
        list_append(&words, *word);
    list_append(&words, choices);
    list_append(&words, NULL);
    char **argv = (char **)words.items;
    execvp(argv[0], argv);
    log_line(LOG_LEVEL_ERROR, "cannot run %s: %s", argv[0], strerror(errno));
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
    char *choices = list_choices(self);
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
    int status = EXIT_SUCCESS;
    if (self->devices.count > 1) {
        self->count = min_i64((int64_t)self->devices.count, WIRE_MAX_WORLD_SIZE);
        self->auto_reason = phrase_format("as --devices names so many");
    } else {
        self->count = find_first_choice(self);
        status = is_hptrain ? ask_hptrain(self) : EXIT_SUCCESS;
    }
    if (self->count < self->min_workers) {
        self->count = self->min_workers;
        self->auto_reason = phrase_format("as --min-workers asks");
    }
    return status;
}

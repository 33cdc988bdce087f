/* Forks, signals and reaps the launcher's child processes. */
#include "hpctl/run/child.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { EXEC_FAILED = 127 };

static bool is_overridden(const list *variables, const char *inherited) {
    for (size_t i = 0; i < variables->count; i++)
        if (strncmp(variables->items[i], inherited, strcspn(inherited, "=") + 1) == 0)
            return true;
    return false;
}

static list build_environment(const list *variables) {
    list all = {0};
    for (char **inherited = environ; *inherited; inherited++)
        if (!is_overridden(variables, *inherited))
            list_append(&all, *inherited);
    for (size_t i = 0; i < variables->count; i++)
        list_append(&all, variables->items[i]);
    list_append(&all, NULL);
    return all;
}

/* Runs in the forked child. The launcher has threads, so this may call only what is safe in a
 * signal handler. The child holds the reaper's pipe until exec, so the reaper cannot act before it
 * has heard of it. */
_Noreturn static void exec_child(const child_config *config, const list *environment,
                                 const int outputs[2], int report) {
    setpgid(0, 0);
    reaper_watch(config->reaper, getpid());
    prctl(PR_SET_PDEATHSIG, SIGKILL); /* in case the reaper is killed too */
    /* This fails only if the launcher has lost those CPUs since, and then any others will do. */
    if (config->cpus.mask)
        sched_setaffinity(0, config->cpus.bytes, config->cpus.mask);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    signal(SIGPIPE, SIG_DFL);
    dup2(open(config->input ? config->input : "/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(outputs[0], STDOUT_FILENO);
    dup2(outputs[1], STDERR_FILENO);
    execvpe(config->argv[0], config->argv, (char **)environment->items);
    int cause = errno;
    TEMP_FAILURE_RETRY(write(report, &cause, sizeof cause));
    _exit(EXEC_FAILED);
}

/* Returns 0 once the program runs, or else errno. */
static int spawn(child *self, const child_config *config, const int outputs[2]) {
    int report[2];
    if (pipe2(report, O_CLOEXEC) != 0)
        return errno;
    list environment = build_environment(&config->variables);
    self->pid = fork();
    if (self->pid == 0)
        exec_child(config, &environment, outputs, report[1]);
    int cause = self->pid < 0 ? errno : 0;
    close(report[1]);
    TEMP_FAILURE_RETRY(read(report[0], &cause, sizeof cause));
    close(report[0]);
    list_clear(&environment, NULL);
    if (cause != 0 && self->pid > 0) {
        reaper_forget(config->reaper, self->pid);
        waitpid(self->pid, NULL, 0);
    }
    return cause;
}

bool child_start(child *self, const child_config *config, failure *why) {
    int outputs[2] = {
        forwarder_open(&self->output[0], config->console, STDOUT_FILENO, config->prefix, why),
        forwarder_open(&self->output[1], config->console, STDERR_FILENO, config->prefix, why)};
    if (outputs[0] >= 0 && outputs[1] >= 0) {
        int cause = spawn(self, config, outputs);
        self->is_running =
            cause == 0 || FAIL(why, "cannot run %s: %s", config->argv[0], strerror(cause));
    }
    for (size_t i = 0; i < COUNT_OF(outputs); i++) {
        if (outputs[i] >= 0)
            close(outputs[i]);
        if (!self->is_running)
            forwarder_finish(&self->output[i]);
    }
    return self->is_running;
}

void child_signal(const child *self, int signal_number) {
    if (self->is_running)
        kill(-self->pid, signal_number);
}

bool child_is_stopped(const child *self) {
    siginfo_t stopped = {0};
    return self->is_running &&
           waitid(P_PID, (id_t)self->pid, &stopped, WSTOPPED | WNOHANG | WNOWAIT) == 0 &&
           stopped.si_pid != 0;
}

bool child_reap(child *self, const reaper *cleanup) {
    /* Until it is reaped, its number cannot pass to a stranger's group. */
    siginfo_t ended = {0};
    if (!self->is_running ||
        waitid(P_PID, (id_t)self->pid, &ended, WEXITED | WNOHANG | WNOWAIT) != 0 ||
        ended.si_pid == 0)
        return false;
    child_signal(self, SIGKILL);
    reaper_forget(cleanup, self->pid);
    waitpid(self->pid, &self->status, 0);
    self->is_running = false;
    for (size_t i = 0; i < COUNT_OF(self->output); i++)
        forwarder_finish(&self->output[i]);
    return true;
}

phrase child_describe_end(const child *self) {
    if (WIFEXITED(self->status))
        return phrase_format("exited with status %d", WEXITSTATUS(self->status));
    const char *name = sigabbrev_np(WTERMSIG(self->status));
    if (!name)
        return phrase_format("was killed by signal %d", WTERMSIG(self->status));
    return phrase_format("was killed by SIG%s%s", name,
                         WCOREDUMP(self->status) ? " and dumped core" : "");
}

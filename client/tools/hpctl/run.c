/* `hpctl run`: starts a daemon if none is named, and then the workers. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "common/program/flags.h"
#include "common/program/log.h"
#include "common/program/must.h"
#include "common/route.h"
#include "hpctl/commands.h"
#include "hpctl/launch.h"
#include "hpctl/private.h"

static const double DEFAULT_GRACE = 30;

/* Gives the named daemon's address, or NULL. */
static const char *parse_arguments(int argc, char **argv, launch *self) {
    const char *daemon = getenv("HP_DAEMON");
    const flag flags[] = {
        {"workers", "N", "how many to start on this host", 'n', .integer = &self->count,
         .minimum = 1, .maximum = WIRE_MAX_WORLD_SIZE},
        {"job", "NAME", "the job's name (the program's, and a number)", .text = &self->job},
        {"world-size", "N", "workers on all hosts together (N)", .integer = &self->world_size,
         .minimum = 1, .maximum = WIRE_MAX_WORLD_SIZE},
        {"daemon", "ENDPOINT", "the hpd to use (HP_DAEMON, or else a private one)",
         .text = &daemon},
        {"route", "ROUTE", "how collectives travel: " ROUTE_NAMES, .text = &self->route},
        {"grace", "SECONDS", "time that workers get to stop before they are killed (30)",
         .number = &self->grace, .maximum = 86400},
    };
    const command_line line = {
        "run -n N [OPTIONS] -- PROGRAM ARGS...",
        "Starts N copies of a program as the workers of one job, and waits for them.", flags,
        COUNT_OF(flags), .takes_command = true};
    self->command = argv + flags_parse(&line, argc, argv);
    bool has_daemon = daemon && *daemon;
    if (self->world_size == 0)
        self->world_size = self->count;
    if (self->count == 0 || !self->command[0])
        flags_reject("run needs %s",
                     self->count == 0 ? "-n, the number of workers" : "a program to run");
    if (self->world_size < self->count)
        flags_reject("--world-size %" PRId64 " is less than -n %" PRId64, self->world_size,
                     self->count);
    if (self->world_size > self->count && (!has_daemon || !self->job))
        flags_reject("a job on several hosts needs the same --daemon and --job on each");
    if (self->job && !text_is_name(self->job))
        flags_reject("--job takes 1 to %d bytes of printable UTF-8", NAME_SIZE - 1);
    if (self->route && !route_parse(self->route, &(Hpd__Route){0}))
        flags_reject("--route is \"%s\"; the routes are " ROUTE_NAMES, self->route);
    return has_daemon ? daemon : NULL;
}

/* They are blocked before any thread or child exists, so that none can slip past. */
static bool take_signals(launch *self, failure *why) {
    static const int TAKEN[] = {SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2};
    sigset_t set;
    sigemptyset(&set);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
    for (size_t i = 0; i < COUNT_OF(TAKEN); i++) {
        struct sigaction inherited;
        sigaction(TAKEN[i], NULL, &inherited);
        if (TAKEN[i] == SIGHUP && inherited.sa_handler == SIG_IGN)
            continue;              /* under nohup */
        signal(TAKEN[i], SIG_DFL); /* a shell's background job has SIGINT ignored */
        sigaddset(&set, TAKEN[i]);
    }
    sigprocmask(SIG_BLOCK, &set, NULL);
    self->signals = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
    return self->signals >= 0 || FAIL(why, "cannot watch for signals: %s", strerror(errno));
}

/* A pipe or socket must not take the number of a standard descriptor that we were started without.
 */
static void fill_standard_descriptors(void) {
    for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; descriptor++)
        if (fcntl(descriptor, F_GETFD) < 0)
            open("/dev/null", O_RDWR);
}

static bool has_own_folder(char *path, size_t size) {
    long length = readlink("/proc/self/exe", path, size - 1);
    char *slash = length > 0 ? memrchr(path, '/', (size_t)length) : NULL;
    if (slash)
        *slash = '\0';
    return slash != NULL;
}

/* hpd and hptrain are found beside hpctl, even if that is not on the PATH. */
static void extend_path(void) {
    char folder[PATH_MAX];
    if (!has_own_folder(folder, sizeof folder))
        return;
    const char *path = getenv("PATH");
    char *extended = must_format("%s:%s", path ? path : "/usr/bin:/bin", folder);
    setenv("PATH", extended, true);
    free(extended);
}

static bool start_daemon(launch *self, char *address, char *folder, failure *why) {
    char own_folder[PATH_MAX];
    char *beside =
        must_format("%s/hpd", has_own_folder(own_folder, sizeof own_folder) ? own_folder : "");
    char *argv[] = {access(beside, X_OK) == 0 ? beside : "hpd",
                    "--listen",
                    address,
                    "--state-dir",
                    folder,
                    NULL};
    child_config config = {argv, .prefix = "", .janitor = &self->janitor,
                           .console = &self->console};
    if (!getenv("HP_LOG"))
        list_append(&config.variables, "HP_LOG=warning");
    bool started = child_start(&self->daemon, &config, why);
    list_clear(&config.variables, NULL);
    free(beside);
    return started;
}

static bool reserve_ranks(launch *self, failure *why) {
    Hpd__Reserve reserve = HPD__RESERVE__INIT;
    reserve.job = (char *)self->job;
    reserve.world_size = (uint32_t)self->world_size;
    reserve.count = (uint32_t)self->count;
    connection_send(&self->hpd, WIRE_REQUEST(RESERVE, reserve, &reserve));
    Hpd__Reply *answer =
        connection_await(&self->hpd, HPD__REPLY__BODY_RESERVED, self->signals, why);
    if (!answer)
        return false;
    bool is_whole = answer->reserved->n_ranks == reserve.count;
    self->job_id = answer->reserved->job_id;
    if (is_whole)
        memcpy(self->ranks, answer->reserved->ranks, reserve.count * sizeof *self->ranks);
    wire_free(answer);
    return is_whole || FAIL(why, "hpd reserved the wrong number of ranks");
}

static bool start_worker(launch *self, int64_t index, failure *why) {
    phrase prefix = phrase_format("[%u] ", self->ranks[index]);
    child_config config = {self->command, .prefix = prefix.text, .janitor = &self->janitor,
                           .console = &self->console};
    list *variables = &config.variables;
    list_append(variables, must_format("HP_DAEMON=%s", self->hpd.address));
    list_append(variables, must_format("HP_JOB=%s", self->job));
    list_append(variables, must_format("HP_JOB_ID=%" PRIu64, self->job_id));
    list_append(variables, must_format("HP_RANK=%u", self->ranks[index]));
    list_append(variables, must_format("HP_WORLD_SIZE=%" PRId64, self->world_size));
    if (self->route)
        list_append(variables, must_format("HP_ROUTE=%s", self->route));
    /* Otherwise OpenBLAS starts a thread for every CPU in every worker, and we use none of them. */
    if (!getenv("OPENBLAS_NUM_THREADS"))
        list_append(variables, must_format("OPENBLAS_NUM_THREADS=1"));
    bool started = child_start(&self->workers[index], &config, why);
    list_clear(variables, free);
    return started;
}

/* `folder` is NULL unless the daemon is to be a private one. */
static bool start(launch *self, char *address, char *folder, failure *why) {
    if (!janitor_start(&self->janitor, folder, why))
        return false;
    if (folder && !start_daemon(self, address, folder, why))
        return false;
    if (!connection_open(&self->hpd, address, why) || !reserve_ranks(self, why))
        return false;
    for (int64_t i = 0; i < self->count; i++)
        if (!start_worker(self, i, why))
            return false;
    return true;
}

static phrase default_job_name(const char *program) {
    const char *slash = strrchr(program, '/');
    phrase name = phrase_format("%.64s-%d", slash ? slash + 1 : program, getpid());
    text_make_printable(name.text, strlen(name.text), "");
    return name;
}

int run_command(int argc, char **argv) {
    launch self = {.grace = DEFAULT_GRACE};
    const char *named = parse_arguments(argc, argv, &self);
    phrase default_name = default_job_name(self.command[0]);
    if (!self.job)
        self.job = default_name.text;
    fill_standard_descriptors();
    extend_path();
    failure why;
    char *folder = NULL;
    if (!take_signals(&self, &why) || (!named && !(folder = private_make_folder(&why)))) {
        log_line(LOG_LEVEL_ERROR, "%s", why.text);
        return EXIT_FAILURE;
    }
    char *address = named ? must_format("%s", named) : private_address(folder);
    self.ranks = must_allocate((size_t)self.count, sizeof *self.ranks);
    self.workers = must_allocate((size_t)self.count, sizeof *self.workers);
    bool started = start(&self, address, folder, &why);
    if (!started)
        console_say(&self.console, "%s", why.text);
    int status = launch_supervise(&self, !started);
    janitor_finish(&self.janitor);
    free(self.workers);
    free(self.ranks);
    free(address);
    free(folder);
    return status;
}

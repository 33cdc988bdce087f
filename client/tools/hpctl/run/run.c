/* `hpctl run`: starts a daemon if none is named, and then the workers. */
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/program/flags.h"
#include "common/program/log.h"
#include "common/program/must.h"
#include "common/system/resource_limits.h"
#include "common/wire/generation.h"
#include "common/wire/route.h"
#include "hpctl/checkpoint.h"
#include "hpctl/run/launch.h"
#include "hpctl/support/private_daemon.h"
#include "hpctl/support/sibling.h"

static const double DEFAULT_GRACE = 30;
static const double DEFAULT_TIMEOUT = 300;
enum { MOST_RESTARTS = 1000000, NOT_GIVEN = -1 };
enum { ASKING_INTERVAL_MS = 100, FILES_PER_WORKER = 2, OTHER_FILES = 16 };
_Static_assert((int)MOST_RESTARTS < (int)TICKET_MOST_STARTS, "a ticket counts the starts");

/* Also behind a program such as `env` or `numactl`. */
static bool runs_hptrain(char *const *command) {
    for (; *command; command++)
        if (strcmp(basename(*command), "hptrain") == 0)
            return true;
    return false;
}

/* A program is run again from its start only if it is known to train, or the user has asked. */
static restart_policy choose_policy(const launch *self, int64_t max_restarts) {
    bool is_hptrain = runs_hptrain(self->command);
    if (max_restarts != NOT_GIVEN)
        return (restart_policy){.left = max_restarts,
                                .most_each = max_restarts,
                                .takes_any_error = true,
                                .may_start_over = max_restarts > 0,
                                .is_hptrain = is_hptrain};
    return (restart_policy){.left = USUAL_RESTARTS_EACH * self->count,
                            .most_each = USUAL_RESTARTS_EACH,
                            .may_start_over = is_hptrain || self->min_workers > 0,
                            .may_shrink = true,
                            .is_hptrain = is_hptrain};
}

/* The workers read these too, and say what is wrong with them. */
static void read_environment(launch *self) {
    const char *fewest = getenv("HP_MIN_WORKERS");
    const char *timeout = getenv("HP_TIMEOUT");
    int64_t count;
    double seconds;
    if (self->min_workers == 0 && fewest && text_to_integer(fewest, &count) && count >= 1 &&
        count <= self->world_size)
        self->min_workers = count;
    if (timeout && text_to_number(timeout, &seconds) && seconds > 0)
        self->timeout = seconds;
}

/* Gives the named daemon's address, or NULL. */
static const char *parse_arguments(int argc, char **argv, launch *self) {
    const char *daemon = getenv("HP_DAEMON");
    int64_t max_restarts = NOT_GIVEN;
    const flag flags[] = {
        FLAG("workers", "N", "how many to start on this host", .letter = 'n',
             .integer = &self->count, .minimum = 1, .maximum = WIRE_MAX_WORLD_SIZE),
        FLAG("job", "NAME", "the job's name (the program's, and a number)", .text = &self->job),
        FLAG("world-size", "N", "workers on all hosts together (N)", .integer = &self->world_size,
             .minimum = 1, .maximum = WIRE_MAX_WORLD_SIZE),
        FLAG("min-workers", "N",
             "the fewest with which the job goes on (all that can be restarted)",
             .integer = &self->min_workers, .minimum = 1, .maximum = WIRE_MAX_WORLD_SIZE),
        FLAG("max-restarts", "N", "how often in all a lost worker is started again (3 for each)",
             .integer = &max_restarts, .maximum = MOST_RESTARTS),
        FLAG("daemon", "ENDPOINT", "the hpd to use (HP_DAEMON, or else a private one)",
             .text = &daemon),
        FLAG("route", "ROUTE", "how collectives travel: " ROUTE_NAMES, .text = &self->route),
        FLAG("grace", "SECONDS", "time that workers get to stop before they are killed (30)",
             .number = &self->grace, .maximum = 86400),
    };
    const command_line line = {
        .usage = "run -n N [OPTIONS] -- PROGRAM ARGS...",
        .about = "Starts N copies of a program as the workers of one job, and waits for them.",
        .flags = flags,
        .flag_count = COUNT_OF(flags),
        .takes_command = true};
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
    if (self->min_workers > self->world_size)
        flags_reject("--min-workers %" PRId64 " is more than the job's %" PRId64 " workers",
                     self->min_workers, self->world_size);
    if (self->world_size > self->count && (!has_daemon || !self->job))
        flags_reject("a job on several hosts needs the same --daemon and --job on each");
    if (self->job && !text_is_name(self->job))
        flags_reject("--job takes 1 to %d bytes of printable UTF-8", NAME_SIZE - 1);
    if (self->route && !route_parse(self->route, &(Hpd__Route){0}))
        flags_reject("--route is \"%s\"; the routes are " ROUTE_NAMES, self->route);
    read_environment(self);
    self->restarts.policy = choose_policy(self, max_restarts);
    return has_daemon ? daemon : NULL;
}

/* They are blocked before any thread or child exists, so that none can slip past. */
static bool take_signals(launch *self, failure *why) {
    static const int TAKEN[] = {SIGCHLD, SIGINT,  SIGTERM, SIGHUP,
                                SIGQUIT, SIGUSR1, SIGUSR2, SIGURG};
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

static void extend_path(void) {
    char *folder = sibling_folder();
    if (!folder)
        return;
    const char *path = getenv("PATH");
    char *extended = must_format("%s:%s", path ? path : "/usr/bin:/bin", folder);
    setenv("PATH", extended, true);
    free(extended);
    free(folder);
}

/* Its workers are all on this host, where no other user can overhear them. */
bool launch_start_daemon(launch *self, failure *why) {
    char *beside = sibling_path("hpd");
    char *argv[] = {beside,       "--listen",          self->address, "--state-dir",
                    self->folder, "--trusted-network", NULL};
    child_config config = {
        .argv = argv, .prefix = "", .reaper = &self->reaper, .console = &self->console};
    if (!getenv("HP_LOG"))
        list_append(&config.variables, "HP_LOG=warning");
    bool started = child_start(&self->daemon, &config, why);
    list_clear(&config.variables, NULL);
    free(beside);
    return started;
}

/* hpd's answer once it has ranks to give, for wire_free; or NULL with `why`. A signal ends the
 * wait. */
static Hpd__Reply *await_ranks(launch *self, Hpd__Reserve *reserve, failure *why) {
    double deadline = clock_monotonic() + self->timeout;
    for (bool is_first = true;; is_first = false) {
        connection_send(&self->hpd, WIRE_REQUEST(RESERVE, reserve, reserve));
        Hpd__Reply *answer =
            connection_await(&self->hpd, HPD__REPLY__BODY_RESERVED, self->signals, why);
        if (!answer || !*answer->reserved->delay)
            return answer;
        if (is_first)
            log_line(LOG_LEVEL_INFO, "waiting: %s", answer->reserved->delay);
        failure_format(why, "gave up waiting: %s", answer->reserved->delay);
        wire_free(answer);
        struct pollfd signals = {.fd = self->signals, .events = POLLIN};
        if (poll(&signals, 1, ASKING_INTERVAL_MS) != 0 || clock_monotonic() > deadline)
            return NULL;
    }
}

static bool reserve_ranks(launch *self, failure *why) {
    Hpd__Reserve reserve = HPD__RESERVE__INIT;
    reserve.job = (char *)self->job;
    reserve.world_size = (uint32_t)self->world_size;
    reserve.count = (uint32_t)self->count;
    reserve.min_workers = (uint32_t)self->min_workers;
    reserve.may_start_over = self->restarts.policy.may_start_over;
    reserve.may_wait = true;
    Hpd__Reply *answer = await_ranks(self, &reserve, why);
    if (!answer)
        return false;
    bool is_whole = answer->reserved->n_ranks == reserve.count;
    self->job_id = answer->reserved->job_id;
    for (size_t i = 0; is_whole && i < reserve.count; i++)
        self->restarts.workers[i].rank = answer->reserved->ranks[i];
    wire_free(answer);
    return is_whole || FAIL(why, "hpd reserved the wrong number of ranks");
}

bool launch_start_worker(launch *self, local_worker *vacant, failure *why) {
    phrase prefix = phrase_format("[%u] ", vacant->rank);
    restarts_note_start(vacant);
    child_config config = {.argv = self->command,
                           .prefix = prefix.text,
                           .reaper = &self->reaper,
                           .console = &self->console};
    list *variables = &config.variables;
    list_append(variables, must_format("HP_DAEMON=%s", self->address));
    list_append(variables, must_format("HP_JOB=%s", self->job));
    list_append(variables, must_format("HP_JOB_ID=%" PRIu64, self->job_id));
    list_append(variables, must_format("HP_LAUNCHER_PID=%d", getpid()));
    list_append(variables, must_format("HP_RANK=%u", vacant->rank));
    list_append(variables, must_format("HP_TICKET=%" PRIu64, vacant->ticket));
    list_append(variables, must_format("HP_WORLD_SIZE=%" PRId64, self->world_size));
    if (self->min_workers > 0)
        list_append(variables, must_format("HP_MIN_WORKERS=%" PRId64, self->min_workers));
    if (self->route)
        list_append(variables, must_format("HP_ROUTE=%s", self->route));
    /* Otherwise OpenBLAS starts a thread for every CPU in every worker, and we use none of them. */
    if (!getenv("OPENBLAS_NUM_THREADS"))
        list_append(variables, must_format("OPENBLAS_NUM_THREADS=1"));
    bool started = child_start(launch_process_of(self, vacant), &config, why);
    if (!started) {
        restarts_note_end(&self->restarts, vacant, W_EXITCODE(EXIT_FAILURE, 0),
                          "could not be started");
        vacant->is_restartable = false;
    }
    list_clear(variables, free);
    return started;
}

static bool start(launch *self, failure *why) {
    uint64_t random = 0;
    if (getrandom(&random, sizeof random, 0) != sizeof random)
        return FAIL(why, "cannot draw a ticket: %s", strerror(errno));
    if (!reaper_start(&self->reaper, self->folder, why))
        return false;
    if (self->folder && !launch_start_daemon(self, why))
        return false;
    if (!connection_open(&self->hpd, self->address, why) || !reserve_ranks(self, why))
        return false;
    FOR_EACH_LOCAL_WORKER (each, &self->restarts) {
        each->ticket = (random << TICKET_COUNT_BITS) & INT64_MAX;
        if (!launch_start_worker(self, each, why))
            return false;
    }
    return true;
}

static phrase default_job_name(const char *program) {
    const char *slash = strrchr(program, '/');
    phrase name = phrase_format("%.64s-%d", slash ? slash + 1 : program, getpid());
    text_make_printable(name.text, strlen(name.text), "");
    return name;
}

int run_command(int argc, char **argv) {
    launch self = {.grace = DEFAULT_GRACE, .timeout = DEFAULT_TIMEOUT};
    const char *named = parse_arguments(argc, argv, &self);
    phrase default_name = default_job_name(self.command[0]);
    if (!self.job)
        self.job = default_name.text;
    extend_path();
    failure why;
    if (!resource_check_for_zmq(OTHER_FILES + FILES_PER_WORKER * self.count, &why) ||
        !take_signals(&self, &why) || (!named && !(self.folder = private_make_folder(&why)))) {
        log_line(LOG_LEVEL_ERROR, "%s", why.text);
        return EXIT_FAILURE;
    }
    self.address = named ? must_format("%s", named) : private_address(self.folder);
    self.restarts.count = self.count;
    self.restarts.workers = must_allocate((size_t)self.count, sizeof *self.restarts.workers);
    self.workers = must_allocate((size_t)self.count, sizeof *self.workers);
    bool started = start(&self, &why);
    if (!started)
        console_say(&self.console, "%s", why.text);
    int status = launch_supervise(&self, !started);
    reaper_finish(&self.reaper);
    free(self.restarts.workers);
    free(self.workers);
    free(self.address);
    free(self.folder);
    return status;
}

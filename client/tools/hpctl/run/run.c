/* `hpctl run`: reads the flags, takes over the signals, and starts and supervises a launch. */
#include "hpctl/run/run.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "common/program/flags.h"
#include "common/program/log.h"
#include "common/program/must.h"
#include "common/program/standard_input.h"
#include "common/system/resource_limits.h"
#include "common/wire/generation.h"
#include "common/wire/route.h"
#include "hpctl/run/auto_count.h"
#include "hpctl/run/binding.h"
#include "hpctl/run/devices.h"
#include "hpctl/run/supervisor.h"
#include "hpctl/support/private_daemon.h"
#include "hpctl/support/sibling.h"

static const double DEFAULT_GRACE = 30;
static const double DEFAULT_TIMEOUT = 300;
enum { MOST_RESTARTS = 1000000, NOT_GIVEN = -1 };
enum { FILES_PER_WORKER = 2, OTHER_FILES = 16 };
_Static_assert((int)MOST_RESTARTS < (int)TICKET_MOST_STARTS, "a ticket counts the starts");

/* Whether the command is hptrain, also behind a program such as `env` or `numactl`. */
static bool runs_hptrain(char *const *command) {
    for (; *command; command++)
        if (strcmp(basename(*command), "hptrain") == 0)
            return true;
    return false;
}

/* Whether the command is hptrain with its data on standard input, as in --data - and --data=-. */
static bool wants_input(char *const *command) {
    bool is_named = false;
    for (char *const *word = command; *word; word++) {
        const char *equals = strchr(*word, '=');
        const char *value = equals ? equals + 1 : word[1];
        size_t length = strcspn(*word, "=");
        bool is_data = length >= strlen("--data") && (strncmp(*word, "--data", length) == 0 ||
                                                      strncmp(*word, "--val-data", length) == 0);
        is_named |= is_data && value && standard_input_is_named(value);
    }
    return is_named && runs_hptrain(command);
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

/* The workers read these variables too, and say what is wrong with them. */
static void read_environment(launch *self) {
    const char *threads = getenv("HP_THREADS");
    const char *timeout = getenv("HP_TIMEOUT");
    int64_t count;
    double seconds;
    if (threads && text_to_integer(threads, &count) && count >= 1 && count <= INT32_MAX)
        self->threads = count;
    if (timeout && text_to_number(timeout, &seconds) && seconds > 0)
        self->timeout = seconds;
}

static void read_min_workers(launch *self) {
    const char *fewest = getenv("HP_MIN_WORKERS");
    int64_t count;
    if (self->min_workers == 0 && fewest && text_to_integer(fewest, &count) && count >= 1 &&
        count <= self->world_size)
        self->min_workers = count;
}

/* The flags that a launch does not keep. */
typedef struct run_request {
    const char *workers;
    const char *devices; /* or NULL */
    const char *daemon;  /* NULL for a private one */
    int64_t max_restarts;
    bool is_dry_run;
} run_request;

static run_request parse_arguments(int argc, char **argv, launch *self) {
    run_request asked = {.daemon = getenv("HP_DAEMON"), .max_restarts = NOT_GIVEN};
    const flag flags[] = {
        FLAG("workers", "N", "how many to start on this host, or auto", .letter = 'n',
             .text = &asked.workers),
        FLAG("job", "NAME", "the job's name (the program's, and a number)", .text = &self->job),
        FLAG("world-size", "N", "workers on all hosts together (N)", .integer = &self->world_size,
             .minimum = 1, .maximum = WIRE_MAX_WORLD_SIZE),
        FLAG("min-workers", "N",
             "the fewest with which the job goes on (all that can be restarted)",
             .integer = &self->min_workers, .minimum = 1, .maximum = WIRE_MAX_WORLD_SIZE),
        FLAG("max-restarts", "N", "how often in all a lost worker is started again (3 for each)",
             .integer = &asked.max_restarts, .maximum = MOST_RESTARTS),
        FLAG("daemon", "ENDPOINT", "the hpd to use (HP_DAEMON, or else a private one)",
             .text = &asked.daemon),
        FLAG("route", "ROUTE", "how collectives travel: " ROUTE_NAMES, .text = &self->route),
        FLAG("grace", "SECONDS", "time that workers get to stop before they are killed (30)",
             .number = &self->grace, .maximum = 86400),
        FLAG("devices", "LIST", "for the workers in turn, as in cuda or cuda:2,cpu (HP_DEVICE)",
             .text = &asked.devices),
        FLAG("no-bind", NULL, "let every worker run on all CPUs, not on cores of its own",
             .on = &self->is_unbound),
        FLAG("dry-run", NULL, "print each worker's cores and threads, and start none",
             .on = &asked.is_dry_run),
    };
    const command_line line = {
        .usage = "run -n N [OPTIONS] -- PROGRAM ARGS...",
        .about = "Starts N copies of a program as the workers of one job, and waits for them.",
        .flags = flags,
        .flag_count = COUNT_OF(flags),
        .takes_command = true};
    self->command = argv + flags_parse(&line, argc, argv);
    if (asked.daemon && !*asked.daemon)
        asked.daemon = NULL;
    return asked;
}

/* Leaves the count and the world size 0 for -n auto. */
static void read_count(launch *self, const char *workers) {
    if (strcmp(workers, "auto") == 0) {
        if (self->world_size > 0)
            flags_reject("-n auto is for a job on one host; with --world-size, give -n a number");
        return;
    }
    if (!text_to_integer(workers, &self->count) || self->count < 1 ||
        self->count > WIRE_MAX_WORLD_SIZE)
        flags_reject("-n takes auto, or a whole number from 1 to %d, not \"%s\"",
                     WIRE_MAX_WORLD_SIZE, workers);
    if (self->world_size == 0)
        self->world_size = self->count;
    if (self->world_size < self->count)
        flags_reject("--world-size %" PRId64 " is less than -n %" PRId64, self->world_size,
                     self->count);
    if (self->min_workers > self->world_size)
        flags_reject("--min-workers %" PRId64 " is more than the job's %" PRId64 " workers",
                     self->min_workers, self->world_size);
}

static void check_arguments(launch *self, const run_request *asked) {
    if (!asked->workers || !self->command[0])
        flags_reject("run needs %s",
                     asked->workers ? "a program to run" : "-n, the number of workers");
    read_count(self, asked->workers);
    if (asked->devices)
        self->devices = devices_parse(asked->devices);
    if (self->count > 0 && (int64_t)self->devices.count > self->count)
        flags_reject("--devices names %zu, which is more than -n %" PRId64, self->devices.count,
                     self->count);
    if (asked->is_dry_run && self->is_unbound)
        flags_reject("--dry-run prints where the workers are bound, so it takes no --no-bind");
    if (self->world_size > self->count && (!asked->daemon || !self->job))
        flags_reject("a job on several hosts needs the same --daemon and --job on each");
    if (self->job && !text_is_name(self->job))
        flags_reject("--job takes 1 to %d bytes of printable UTF-8", NAME_SIZE - 1);
    if (self->route && !route_parse(self->route, &(Hpd__Route){0}))
        flags_reject("--route is \"%s\"; the routes are " ROUTE_NAMES, self->route);
}

/* Routes the signals to a signalfd. They are blocked before any thread or child exists, so that
 * none can slip past. */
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

static phrase default_job_name(const char *program) {
    const char *slash = strrchr(program, '/');
    phrase name = phrase_format("%.64s-%d", slash ? slash + 1 : program, getpid());
    text_make_printable(name.text, strlen(name.text), "");
    return name;
}

/* Settles the number of workers and their places. Returns 0, or the exit status. */
static int place_workers(launch *self) {
    bool is_auto = self->count == 0;
    failure why;
    if (self->is_unbound && !is_auto)
        return EXIT_SUCCESS;
    if (!machine_discover(&self->host, &why)) {
        log_line(LOG_LEVEL_ERROR, "%s", why.text);
        return EXIT_FAILURE;
    }
    int status = is_auto ? auto_count_choose(self, runs_hptrain(self->command)) : EXIT_SUCCESS;
    if (status != EXIT_SUCCESS)
        return status;
    self->places = places_make(&self->host, self->count, self->threads);
    if (is_auto) {
        self->world_size = self->count;
        binding_report_count(&self->host, &self->places, self->auto_reason.text);
    }
    return EXIT_SUCCESS;
}

/* Starts the workers, and gives the exit status once all have ended. */
static int run_workers(launch *self, const run_request *asked) {
    failure why;
    if (!resource_check_for_zmq(OTHER_FILES + FILES_PER_WORKER * self->count, &why) ||
        (!asked->daemon && !(self->folder = private_daemon_make_folder(&why)))) {
        log_line(LOG_LEVEL_ERROR, "%s", why.text);
        return EXIT_FAILURE;
    }
    self->address =
        asked->daemon ? must_format("%s", asked->daemon) : private_daemon_address(self->folder);
    read_min_workers(self);
    self->restarts.policy = choose_policy(self, asked->max_restarts);
    self->restarts.count = self->count;
    self->restarts.workers = must_allocate((size_t)self->count, sizeof *self->restarts.workers);
    self->processes = must_allocate((size_t)self->count, sizeof *self->processes);
    bool started = launch_start(self, &why);
    if (!started)
        console_say(&self->console, "%s", why.text);
    int status = supervisor_run(self, !started);
    reaper_finish(&self->reaper);
    free(self->restarts.workers);
    free(self->processes);
    free(self->address);
    free(self->folder);
    return status;
}

int run_command(int argc, char **argv) {
    launch self = {.grace = DEFAULT_GRACE, .timeout = DEFAULT_TIMEOUT};
    run_request asked = parse_arguments(argc, argv, &self);
    check_arguments(&self, &asked);
    read_environment(&self);
    phrase default_name = default_job_name(self.command[0]);
    if (!self.job)
        self.job = default_name.text;
    extend_path();
    failure why;
    self.input = wants_input(self.command) ? STANDARD_INPUT_PATH : NULL;
    if ((self.input && !standard_input_spool(&why)) || !take_signals(&self, &why)) {
        log_line(LOG_LEVEL_ERROR, "%s", why.text);
        return EXIT_FAILURE;
    }
    int status = place_workers(&self);
    if (status == EXIT_SUCCESS && asked.is_dry_run)
        binding_print(&self.host, &self.places, &self.devices);
    else if (status == EXIT_SUCCESS)
        status = run_workers(&self, &asked);
    places_destroy(&self.places);
    machine_destroy(&self.host);
    list_clear(&self.devices, free);
    return status;
}

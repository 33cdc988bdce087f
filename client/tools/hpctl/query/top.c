/* `hpctl top`: redraws the speed and loss of the live jobs, or the times of one job's ranks. */
#include "hpctl/query/top.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/program/flags.h"
#include "common/program/log.h"
#include "common/program/must.h"
#include "common/report/describe.h"
#include "hpctl/query/events.h"
#include "hpctl/query/keyboard.h"
#include "hpctl/support/connection.h"
#include "hpctl/support/private_daemon.h"

#define CLEAR_SCREEN_AND_CUT_LINES "\033[H\033[J\033[?7l"
#define WRAP_LINES "\033[?7h"

static const uint32_t ALL_COLUMNS = UINT32_MAX;

enum {
    BAR_WIDTH = 20,
    EVENTS_SHOWN = 5,
    LINES_AROUND_JOBS = 5,
    LINES_AROUND_RANKS = 10 + EVENTS_SHOWN
};

typedef struct screen {
    const char *job;    /* or NULL */
    const char *daemon; /* or NULL */
    double interval;
    bool is_once;
    size_t height;
    int width; /* 0 unless the output is a terminal */
} screen;

/* Prints a table at the terminal's width. `elastic` has a bit for each column of text that may be
 * cut short. */
static void print_fitted(const screen *self, table *rows, uint32_t elastic) {
    rows->most_width = self->width;
    rows->elastic = elastic;
    table_finish(rows);
}

static size_t rows_that_fit(const screen *self, size_t other_lines) {
    return self->height > other_lines ? self->height - other_lines : 1;
}

static void add_job(table *out, const Hpd__Job *job) {
    bool is_stepping = job->steps_per_second > 0;
    table_add(out, "%s", job->name);
    table_add(out, "%s", job->owner);
    table_add(out, "%s", report_job_state(job).text);
    table_add(out, "%u/%u", job->workers, job->world_size);
    table_add(out, "%" PRIu64, job->steps_done);
    table_add(out, "%s", report_job_loss(job).text);
    table_add(out, "%s",
              is_stepping ? phrase_format("%.0f ms", 1000 / job->steps_per_second).text : "-");
    table_add(out, "%s", is_stepping ? phrase_format("%.0f", job->targets_per_second).text : "-");
    table_add(out, "%s", is_stepping ? phrase_format("%.0f%%", 100 * job->wait_share).text : "-");
}

/* A job's trouble would not fit beside its numbers, so it has a line below them. */
static void print_jobs(const screen *self, const Hpd__Report *report) {
    enum { JOB, OWNER };
    table rows = table_start("JOB OWNER STATE WORKERS STEP LOSS STEP-TIME TARGETS/S WAITING");
    table troubles = {.columns = 2};
    size_t lines = 0;
    size_t left_out = 0;
    for (size_t i = 0; i < report->n_jobs; i++) {
        const Hpd__Job *job = report->jobs[i];
        const char *trouble = report_job_is_live(job) ? report_job_shortage(job) : job->failure;
        if (!self->job && !report_job_is_live(job))
            continue;
        lines += *trouble ? 2 : 1;
        if (!self->job && lines > rows_that_fit(self, LINES_AROUND_JOBS)) {
            left_out++;
            continue;
        }
        add_job(&rows, job);
        if (*trouble) {
            table_add(&troubles, "%s:", job->name);
            table_add(&troubles, "%s", trouble);
        }
    }
    if (left_out > 0)
        table_set_footer(&rows, "and %zu more", left_out);
    print_fitted(self, &rows, 1 << JOB | 1 << OWNER);
    print_fitted(self, &troubles, ALL_COLUMNS);
}

static phrase draw_bar(const Hpd__RankTiming *timing) {
    double whole = timing->recent_compute + timing->recent_wait;
    phrase bar = {""};
    for (int i = 0; whole > 0 && i < BAR_WIDTH; i++)
        bar.text[i] = (i + 0.5) / BAR_WIDTH < timing->recent_compute / whole ? '#' : '.';
    return bar;
}

static void print_ranks(const screen *self, const Hpd__Report *report) {
    enum { HOST = 1, REMARKS = 5 };
    table rows = table_start("RANK HOST COMPUTE WAIT BUSY REMARKS");
    size_t shown = (size_t)min_i64((int64_t)report->n_workers,
                                   (int64_t)rows_that_fit(self, LINES_AROUND_RANKS));
    for (size_t rank = 0; rank < shown; rank++) {
        const Hpd__Worker *worker = report->workers[rank];
        Hpd__RankTiming timing = report_timing_of(report, worker);
        const char *role = report_worker_role(report, worker);
        if (strcmp(role, "crew") == 0)
            role = report_is_straggler(report, worker) ? "the straggler" : "";
        table_add(&rows, "%u", worker->rank);
        table_add(&rows, "%s", worker->pid ? worker->host : "-");
        table_add(&rows, "%.1f ms", 1000 * timing.recent_compute);
        table_add(&rows, "%.1f ms", 1000 * timing.recent_wait);
        table_add(&rows, "%s", draw_bar(&timing).text);
        table_add(&rows, "%s", *worker->fate ? worker->fate : role);
    }
    if (shown < report->n_workers)
        table_set_footer(&rows, "and %zu more", report->n_workers - shown);
    print_fitted(self, &rows, 1 << HOST | 1 << REMARKS);
}

static void print_report(const screen *self, const char *address, const Hpd__Report *report) {
    const Hpd__Daemon *daemon = report->daemon;
    table title = {.columns = 1};
    table_add(&title, "hpd %s, up %s; live jobs: %u, workers: %u; at %s", daemon->version,
              phrase_duration(clock_unix() - daemon->started).text, daemon->live_jobs,
              daemon->workers, address);
    table_add(&title, "%s", "");
    print_fitted(self, &title, ALL_COLUMNS);
    print_jobs(self, report);
    putchar('\n');
    if (!self->job)
        return;
    print_ranks(self, report);
    putchar('\n');
    enum { EVENT_JOB = 1, EVENT_DETAILS = 5 };
    table events = table_start(EVENT_HEADINGS);
    event_rows(&events, address, report);
    print_fitted(self, &events, 1 << EVENT_JOB | 1 << EVENT_DETAILS);
}

static Hpd__Reply *ask(const screen *self, const char *address, failure *why) {
    Hpd__Query question = HPD__QUERY__INIT;
    question.kind = self->job ? HPD__QUERY__KIND__OVERVIEW : HPD__QUERY__KIND__JOBS;
    question.job = (char *)(self->job ? self->job : "");
    question.most = EVENTS_SHOWN;
    return connection_ask_once(address, &question, why);
}

/* Draws the screen. It goes out in one write, so that it neither flickers nor is cut short by
 * Ctrl-C. False if there was nothing to show. */
static bool draw(const screen *self, failure *why) {
    list addresses = {0};
    private_daemon_list(self->daemon, &addresses, why);
    if (!self->is_once)
        fputs(CLEAR_SCREEN_AND_CUT_LINES, stdout);
    bool has_shown = false;
    for (size_t i = 0; i < addresses.count; i++) {
        Hpd__Reply *answer = ask(self, addresses.items[i], why);
        bool is_wanted = answer && (!self->job || answer->report->n_jobs > 0);
        if (is_wanted)
            print_report(self, addresses.items[i], answer->report);
        else if (answer)
            failure_format(why, "you have no job named \"%s\"; hpctl jobs lists them", self->job);
        has_shown = has_shown || is_wanted;
        wire_free(answer);
    }
    if (!self->is_once)
        fputs(WRAP_LINES, stdout);
    list_clear(&addresses, free);
    return fflush(stdout) == 0 ? has_shown : FAIL(why, "cannot write to standard output");
}

static screen parse_arguments(int argc, char **argv) {
    screen self = {.daemon = getenv("HP_DAEMON"), .interval = 1, .height = INT32_MAX};
    const flag flags[] = {
        FLAG("daemon", "ENDPOINT",
             "whom to ask (HP_DAEMON, or your private daemons and the system's)",
             .text = &self.daemon),
        FLAG("interval", "SECONDS", "between updates (1)", .number = &self.interval, .minimum = 0.1,
             .maximum = 3600),
        FLAG("once", NULL, "print it once, as when the output is not a terminal",
             .on = &self.is_once),
    };
    const command_line line = {
        .usage = "top [JOB] [OPTIONS]",
        .about = "Shows the live jobs, or each rank of one, until q or Ctrl-C. Times are for "
                 "a\nstep, over the last seconds.",
        .flags = flags,
        .flag_count = COUNT_OF(flags)};
    int operand = flags_parse(&line, argc, argv);
    if (operand + 1 < argc)
        flags_reject("unexpected argument \"%s\"", argv[operand + 1]);
    self.job = argv[operand];
    self.is_once = self.is_once || !isatty(STDOUT_FILENO);
    return self;
}

static void measure_terminal(screen *self) {
    struct winsize terminal;
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &terminal) != 0)
        return;
    self->width = terminal.ws_col;
    if (!self->is_once && terminal.ws_row > 0)
        self->height = terminal.ws_row;
}

int top_command(int argc, char **argv) {
    static char frame[256 * KIB];
    screen self = parse_arguments(argc, argv);
    setvbuf(stdout, frame, _IOFBF, sizeof frame);
    if (!self.is_once)
        keyboard_quit_on_q();
    for (bool is_first = true;; is_first = false) {
        measure_terminal(&self);
        failure why;
        bool has_shown = draw(&self, &why);
        if (!has_shown)
            log_line(LOG_LEVEL_ERROR, "%s", why.text);
        if (self.is_once || ferror(stdout) || (is_first && !has_shown)) /* later, hpd may be back */
            return has_shown ? EXIT_SUCCESS : EXIT_FAILURE;
        struct timespec pause = clock_to_timespec(self.interval);
        nanosleep(&pause, NULL);
    }
}

/* Runs a query command: asks each daemon, and prints what they report. */
#include "hpctl/query/query.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/program/flags.h"
#include "common/program/log.h"
#include "common/program/must.h"
#include "common/report/describe.h"
#include "common/text/text.h"
#include "hpctl/query/views.h"
#include "hpctl/support/connection.h"
#include "hpctl/support/private_daemon.h"

enum { JSON_DIGITS = 15 };

typedef struct query_options {
    const view *view;
    const char *job;    /* NULL if the query is about all */
    const char *layout; /* the one to draw, or NULL */
    const char *daemon; /* NULL to look for them */
    bool as_json;
    list addresses;
    Hpd__Reply **answers; /* for each address; NULL where there is none to show */
} query_options;

static query_options parse_arguments(int argc, char **argv) {
    query_options self = {.view = view_find(argv[0]), .daemon = getenv("HP_DAEMON")};
    if (!self.view)
        flags_reject("unknown command \"%s\"", argv[0]);
    bool takes_job =
        self.view->kind != HPD__QUERY__KIND__JOBS && self.view->kind != HPD__QUERY__KIND__STATUS;
    bool needs_job = takes_job && self.view->kind != HPD__QUERY__KIND__EVENTS;
    bool takes_layout = self.view->kind == HPD__QUERY__KIND__LAYOUTS;
    const flag flags[] = {
        FLAG("daemon", "ENDPOINT",
             "whom to ask (HP_DAEMON, or your private daemons and the system's)",
             .text = &self.daemon),
        FLAG("json", NULL, "print a JSON array", .on = &self.as_json),
    };
    const char *job_operand = needs_job ? " JOB" : " [JOB]";
    phrase usage = phrase_format("%s%s%s [OPTIONS]", argv[0], takes_job ? job_operand : "",
                                 takes_layout ? " [NAME]" : "");
    int operand = flags_parse(&(command_line){.usage = usage.text,
                                              .about = self.view->about,
                                              .flags = flags,
                                              .flag_count = COUNT_OF(flags)},
                              argc, argv);
    if (needs_job && operand == argc)
        flags_reject("%s needs a job's name", self.view->command);
    if (takes_job && operand < argc)
        self.job = argv[operand++];
    if (takes_layout && operand < argc)
        self.layout = argv[operand++];
    if (operand < argc)
        flags_reject("unexpected argument \"%s\"", argv[operand]);
    return self;
}

static Hpd__Reply *ask(const query_options *self, const char *address) {
    Hpd__Query question = HPD__QUERY__INIT;
    question.kind = self->view->kind;
    question.job = (char *)(self->job ? self->job : "");
    question.layout = (char *)(self->layout ? self->layout : "");
    failure why;
    Hpd__Reply *answer = connection_ask_once(address, &question, &why);
    if (!answer)
        log_line(LOG_LEVEL_ERROR, "%s", why.text);
    return answer;
}

static bool is_likelier_meant(const Hpd__Job *a, const Hpd__Job *b) {
    if (report_job_is_live(a) != report_job_is_live(b))
        return report_job_is_live(a);
    return a->created > b->created;
}

/* Keeps the answer of one daemon: that with a live job of the name, and then with the newest. */
static bool choose_job(query_options *self) {
    Hpd__Reply **best = NULL;
    for (Hpd__Reply **answer = self->answers; answer < self->answers + self->addresses.count;
         answer++)
        if (*answer && (*answer)->report->n_jobs > 0 &&
            (!best || is_likelier_meant((*answer)->report->jobs[0], (*best)->report->jobs[0])))
            best = answer;
    for (Hpd__Reply **answer = self->answers; answer < self->answers + self->addresses.count;
         answer++) {
        if (answer == best)
            continue;
        wire_free(*answer);
        *answer = NULL;
    }
    if (!best)
        log_line(LOG_LEVEL_ERROR,
                 "there is no job named \"%s\" that you may see; hpctl jobs lists them", self->job);
    bool lacks_layout = best && self->layout && (*best)->report->n_layouts == 0;
    if (lacks_layout)
        log_line(LOG_LEVEL_ERROR, "job %s has no tensor named \"%s\"", self->job, self->layout);
    return best && !lacks_layout;
}

static void add_objects(const query_options *self, json_t *objects, size_t daemon) {
    size_t first = json_array_size(objects);
    self->view->add_objects(objects, self->answers[daemon]->report);
    bool spans_daemons =
        self->view->kind == HPD__QUERY__KIND__JOBS || self->view->kind == HPD__QUERY__KIND__STATUS;
    for (size_t i = first; spans_daemons && i < json_array_size(objects); i++)
        json_object_set_new(json_array_get(objects, i), "daemon",
                            json_string(self->addresses.items[daemon]));
}

static bool print_answers(const query_options *self) {
    json_t *objects = must(json_array());
    bool draws = self->layout || !self->view->add_rows;
    table rows = table_start(draws ? "" : self->view->headings);
    for (size_t i = 0; i < self->addresses.count; i++) {
        if (self->answers[i] && self->as_json)
            add_objects(self, objects, i);
        else if (self->answers[i] && draws)
            self->view->draw(self->answers[i]->report);
        else if (self->answers[i])
            self->view->add_rows(&rows, self->addresses.items[i], self->answers[i]->report);
    }
    if (self->as_json) {
        json_dumpf(objects, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(JSON_DIGITS));
        putchar('\n');
        list_clear(&rows.cells, free);
    }
    table_finish(&rows);
    json_decref(objects);
    if (fflush(stdout) == 0)
        return true;
    log_line(LOG_LEVEL_ERROR, "cannot write the answer: %s", strerror(errno));
    return false;
}

/* Asks every daemon, and tells whether there is something to show. */
static bool ask_all(query_options *self) {
    failure why;
    if (!private_daemon_list(self->daemon, &self->addresses, &why))
        log_line(LOG_LEVEL_ERROR, "%s", why.text);
    self->answers = must_allocate(self->addresses.count, sizeof(Hpd__Reply *));
    size_t answered = 0;
    for (size_t i = 0; i < self->addresses.count; i++) {
        self->answers[i] = ask(self, self->addresses.items[i]);
        answered += self->answers[i] != NULL;
    }
    return answered > 0 && (!self->job || choose_job(self));
}

static void query_destroy(query_options *self) {
    for (size_t i = 0; i < self->addresses.count; i++)
        wire_free(self->answers[i]);
    free(self->answers);
    list_clear(&self->addresses, free);
}

int query_command(int argc, char **argv) {
    query_options self = parse_arguments(argc, argv);
    bool shown = ask_all(&self) && print_answers(&self);
    query_destroy(&self);
    return shown ? EXIT_SUCCESS : EXIT_FAILURE;
}

char *query_locate_job(const char *daemon, const char *job) {
    query_options self = {.view = view_find("workers"), .job = job, .daemon = daemon};
    char *address = NULL;
    bool is_found = ask_all(&self);
    for (size_t i = 0; is_found && !address && i < self.addresses.count; i++)
        if (self.answers[i])
            address = must_format("%s", (const char *)self.addresses.items[i]);
    query_destroy(&self);
    return address;
}

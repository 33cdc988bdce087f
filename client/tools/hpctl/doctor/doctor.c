/* `hpctl doctor`: checks the keys and the daemon, and then runs the checks of the host and its
 * peers. */
#include "hpctl/doctor/doctor.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/program/flags.h"
#include "hpctl/doctor/host.h"
#include "hpctl/doctor/peers.h"
#include "hpctl/support/connection.h"
#include "hpctl/support/private_daemon.h"

/* Checks the user's keys. False if hpd cannot even be tried. */
static bool check_keys(checkup *self, const char *address) {
    contact daemon;
    failure why;
    bool is_tcp = wire_after_scheme(address, WIRE_TCP) != NULL;
    if (!contact_resolve(&daemon, address, NULL, NULL, &why)) {
        checkup_note(self, is_tcp ? "keys" : "daemon", HEALTH_BROKEN, "%s", why.text);
        return false;
    }
    if (daemon.has_keys)
        checkup_note(self, "keys", HEALTH_GOOD, "yours is %s",
                     key_public_word(&daemon.own.public_key).text);
    else if (is_tcp)
        checkup_note(self, "keys", HEALTH_POOR,
                     "none, which suits only an hpd started with --insecure; otherwise run hpctl "
                     "keygen, and set HP_SERVER_KEY");
    else
        checkup_note(self, "keys", HEALTH_GOOD, "none are needed on a Unix socket");
    return true;
}

static void note_daemon(checkup *self, const char *address, const Hpd__Daemon *daemon) {
    bool is_alike = strcmp(daemon->version, HP_VERSION) == 0;
    checkup_note(
        self, "daemon", is_alike ? HEALTH_GOOD : HEALTH_POOR, "hpd %s at %s knows you as %s%s%s",
        daemon->version, address, daemon->caller, daemon->is_admin ? ", an admin" : "",
        is_alike ? "" : "; this is " HP_VERSION ", so install the same release on every host");
}

/* Checks one daemon. Gives its answer, for wire_free, if it has the job. */
static Hpd__Reply *check_daemon(checkup *self, const char *address, const char *job) {
    if (!check_keys(self, address))
        return NULL;
    Hpd__Query question = HPD__QUERY__INIT;
    question.kind = job ? HPD__QUERY__KIND__WORKERS : HPD__QUERY__KIND__STATUS;
    question.job = (char *)(job ? job : "");
    connection daemon;
    failure why;
    Hpd__Reply *answer =
        connection_open(&daemon, address, &why) ? connection_ask(&daemon, &question, &why) : NULL;
    bool is_refused = *daemon.refusal.text;
    connection_close(&daemon);
    if (!answer) {
        checkup_note(self, "daemon", HEALTH_BROKEN, "%s%s", why.text,
                     is_refused ? "" : " (see systemctl status hpd on its host, and any firewall)");
        return NULL;
    }
    note_daemon(self, address, answer->report->daemon);
    if (answer->report->n_jobs > 0)
        return answer;
    wire_free(answer);
    return NULL;
}

static void examine(checkup *self, const char *named, const char *job) {
    list addresses = {0};
    Hpd__Reply *with_job = NULL;
    private_daemon_list(named, &addresses, &(failure){""});
    if (addresses.count == 0)
        checkup_note(self, "daemon", HEALTH_POOR,
                     "none is running, so hpctl run will start its own; for several hosts, run "
                     "systemctl start hpd, or set HP_DAEMON");
    for (size_t i = 0; i < addresses.count && !with_job; i++)
        with_job = check_daemon(self, addresses.items[i], job);
    list_clear(&addresses, free);
    doctor_check_host(self);
    doctor_check_address(self, named);
    if (with_job)
        doctor_check_peers(self, with_job->report);
    else if (job)
        checkup_note(self, "peers", HEALTH_BROKEN,
                     "no job of yours named \"%s\" was found; hpctl jobs lists them", job);
    wire_free(with_job);
}

int doctor_command(int argc, char **argv) {
    const char *daemon = getenv("HP_DAEMON");
    const flag flags[] = {
        FLAG("daemon", "ENDPOINT",
             "the hpd to try (HP_DAEMON, or your private daemons and the system's)",
             .text = &daemon),
    };
    const command_line line = {
        .usage = "doctor [JOB] [OPTIONS]",
        .about = "Checks that this host can train well, and with a job, that it reaches "
                 "that job's\nworkers. It exits 1 if it finds a problem, but not for a "
                 "warning.",
        .flags = flags,
        .flag_count = COUNT_OF(flags)};
    int operand = flags_parse(&line, argc, argv);
    if (operand + 1 < argc)
        flags_reject("unexpected argument \"%s\"", argv[operand + 1]);
    checkup self = {HEALTH_GOOD};
    examine(&self, daemon && *daemon ? daemon : NULL, argv[operand]);
    return self.worst == HEALTH_BROKEN || ferror(stdout) ? EXIT_FAILURE : EXIT_SUCCESS;
}

/* hpd's entry point: sets the process up and serves, or only checks the settings. */
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "common/program/descriptors.h"
#include "common/program/log.h"
#include "common/wire/wire.h"
#include "daemon/server.h"
#include "daemon/systemd.h"

enum { KEPT_FREE_BYTES = 32 * MIB };

static void prepare_process(void) {
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* so that the write fails, and is reported */
    /* Each client takes a descriptor, and the usual soft limit is 1,024. */
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    /* Every chunk is a fresh allocation. Given back to the system, each would fault in again. */
    mallopt(M_MMAP_THRESHOLD, (int)WIRE_MAX_REQUEST);
    mallopt(M_TRIM_THRESHOLD, KEPT_FREE_BYTES);
}

static bool describe_settings(const policy *checked) {
    printf("%s is valid", checked->settings.config);
    if (checked->settings.server_key)
        printf(", and authorizes %zu key%s", checked->keys.entries.count,
               checked->keys.entries.count == 1 ? "" : "s");
    return putchar('\n') != EOF;
}

int main(int argc, char **argv) {
    descriptors_open_standard();
    failure why = {"cannot write to standard output"};
    policy *rules = policy_load(argc, argv, false, &why);
    bool succeeded = false;
    if (rules && rules->settings.check_config) {
        succeeded = describe_settings(rules);
    } else if (rules) {
        prepare_process();
        succeeded = server_run(rules, argc, argv, &why);
    }
    if (!succeeded) {
        log_line(LOG_LEVEL_ERROR, "%s", why.text);
        systemd_notify_status(why.text);
    }
    policy_destroy(rules);
    return succeeded ? EXIT_SUCCESS : EXIT_FAILURE;
}

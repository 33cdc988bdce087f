/* hpd's command line and process settings. */
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "common/program/flags.h"
#include "common/program/log.h"
#include "common/wire.h"
#include "daemon/endpoint.h"
#include "daemon/server.h"

enum { DEFAULT_LEASE_SECONDS = 10, DEFAULT_BROKER_MIB = 32 };

static void parse_arguments(int argc, char **argv, server_config *config) {
    bool insecure = false;
    const char *route = "auto";
    int64_t broker_mib = DEFAULT_BROKER_MIB;
    const flag flags[] = {
        {"listen", "ENDPOINT",
         "ipc://PATH or tcp://HOST:PORT; may repeat (" WIRE_SYSTEM_ENDPOINT ")",
         .texts = &config->addresses},
        {"state-dir", "DIR", "where jobs, meshes and layouts are stored (in memory only)",
         .text = &config->state_directory},
        {"insecure", NULL, "allow TCP, which has no authentication or encryption", .on = &insecure},
        {"lease", "SECONDS", "silence after which a worker counts as dead (10)",
         .number = &config->lease, .minimum = 0.5, .maximum = 3600},
        {"route", "ROUTE", "for every job: " ROUTE_NAMES " (auto)", .text = &route},
        {"broker-memory", "MIB", "most collective data held for one job (32)",
         .integer = &broker_mib, .minimum = 1, .maximum = 65536},
    };
    const command_line line = {"[OPTIONS]",
                               "Holds training jobs, their meshes and layouts, and sums their "
                               "gradients.\nRuns in the foreground until SIGINT or SIGTERM.",
                               flags, COUNT_OF(flags)};
    int operand = flags_parse(&line, argc, argv);
    if (operand < argc)
        flags_reject("unexpected argument \"%s\"", argv[operand]);
    if (!route_parse(route, &config->route))
        flags_reject("--route is \"%s\"; the routes are " ROUTE_NAMES, route);
    config->broker_memory = (size_t)broker_mib * MIB;
    if (config->addresses.count == 0)
        list_append(&config->addresses, WIRE_SYSTEM_ENDPOINT);
    failure why;
    for (size_t i = 0; i < config->addresses.count; i++)
        if (!endpoint_check(config->addresses.items[i], insecure, &why))
            flags_reject("%s", why.text);
}

static void prepare_process(void) {
    signal(SIGPIPE, SIG_IGN);
    /* ZeroMQ aborts if it has no descriptor for a new connection. */
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    /* Every chunk is a fresh allocation. Given back to the system, each would fault in again. */
    mallopt(M_MMAP_THRESHOLD, (int)WIRE_MAX_REQUEST);
    mallopt(M_TRIM_THRESHOLD, (int)(DEFAULT_BROKER_MIB * MIB));
}

int main(int argc, char **argv) {
    server_config config = {.lease = DEFAULT_LEASE_SECONDS};
    parse_arguments(argc, argv, &config);
    prepare_process();
    failure why;
    bool served = server_run(&config, &why);
    if (!served)
        log_line(LOG_LEVEL_ERROR, "%s", why.text);
    list_clear(&config.addresses, NULL);
    return served ? EXIT_SUCCESS : EXIT_FAILURE;
}

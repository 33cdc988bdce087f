/* Reads hpd's settings. One table gives the flags, their help, and the keys of the configuration
 * file. */
#include "daemon/config/settings.h"

#include <libgen.h>
#include <stdlib.h>
#include <string.h>

#include "common/files/file.h"
#include "common/program/config_file.h"
#include "common/program/flags.h"
#include "common/wire/wire.h"
#include "daemon/config/endpoint.h"

enum { COMMAND_LINE_ONLY = 3 }; /* so many flags, at the table's start, are no keys of the file */
enum { MILLION = 1000000, MOST_LAYOUTS = 250000, SMALLEST_MAX_MESSAGE = 64 * KIB };

/* The flags are read before the file, to find it, and again after, to override it. */
typedef enum settings_source { FLAGS, FILE_OF_SETTINGS } settings_source;

static bool apply_flags(settings_source from, daemon_settings *self, const flag *flags,
                        size_t count, int argc, char **argv, failure *why) {
    const config_form form = {.program = "hpd",
                              .flags = flags + COMMAND_LINE_ONLY,
                              .flag_count = count - COMMAND_LINE_ONLY};
    if (from == FILE_OF_SETTINGS)
        return config_file_read(self->config, &form, &self->texts, why);
    const command_line line = {
        .usage = "[OPTIONS]",
        .about =
            "Holds training jobs, their meshes and layouts, and sums their gradients.\nRuns in the "
            "foreground until SIGINT or SIGTERM. SIGHUP reloads keys and limits.",
        .flags = flags,
        .flag_count = count};
    int operand = flags_parse(&line, argc, argv);
    if (operand < argc)
        flags_reject("unexpected argument \"%s\"", argv[operand]);
    return true;
}

static bool read_from(settings_source from, daemon_settings *self, int argc, char **argv,
                      failure *why) {
    core_limits *limits = &self->limits;
    const flag flags[] = {
        FLAG("config", "FILE", "lines of NAME = VALUE, named as these flags, which override them",
             .text = &self->config),
        FLAG("check-config", NULL, "only check the settings and keys (of " USUAL_CONFIG_PATH ")",
             .on = &self->check_config),
        FLAG("transient", NULL, "exit once its jobs are over, and remove its socket's empty folder",
             .on = &self->transient),
        FLAG("listen", "ENDPOINT",
             "ipc://PATH or tcp://HOST:PORT; may repeat (" WIRE_SYSTEM_ENDPOINT ")",
             .texts = &self->listen),
        FLAG("state-dir", "DIR", "where jobs, meshes and layouts are stored (in memory only)",
             .text = &self->state_dir),
        FLAG("http", "[HOST:]PORT", "serve the page, /metrics and /healthz (on 127.0.0.1)",
             .text = &self->http),
        FLAG("server-key", "FILE", "hpd's secret key for TCP, from hpctl keygen",
             .text = &self->server_key),
        FLAG("authorized-keys", "FILE", "who may connect over TCP, in lines of NAME ROLE KEY",
             .text = &self->authorized_keys),
        FLAG("admin", "USER", "a local user who may read and stop every job; may repeat",
             .texts = &self->admins),
        FLAG("viewer", "USER", "a local user who may read every job over HTTP; may repeat",
             .texts = &self->viewers),
        FLAG("http-public", NULL, "let anyone read every job over HTTP", .on = &self->http_public),
        FLAG("trusted-network", NULL,
             "authenticate the links between workers, but do not encrypt them",
             .on = &self->trusted_network),
        FLAG("insecure", NULL, "allow TCP without keys, and let everyone do everything",
             .on = &self->insecure),
        FLAG("lease", "SECONDS", "silence after which a worker counts as dead (10)",
             .number = &self->lease, .minimum = 0.5, .maximum = 3600),
        FLAG("route", "ROUTE", "for every job: " ROUTE_NAMES " (auto)", .text = &self->route_name),
        FLAG("broker-memory", "SIZE", "most collective data held for one job, from 1M to 64G (32M)",
             .bytes = &self->broker_memory, .minimum = MIB, .maximum = 65536 * MIB),
        FLAG("max-message", "SIZE", "the largest request, from 64K to 4M (2M)",
             .bytes = &self->max_message, .minimum = SMALLEST_MAX_MESSAGE,
             .maximum = WIRE_MAX_REQUEST),
        FLAG("max-connections", "N", "of all clients; a worker has one or two (40000)",
             .integer = &self->max_connections, .minimum = 1, .maximum = MILLION),
        FLAG("max-jobs", "N", "live jobs (1024)", .integer = &limits->max_jobs, .maximum = MILLION),
        FLAG("max-jobs-per-user", "N", "live jobs of one user (256)",
             .integer = &limits->max_jobs_per_user, .minimum = 1, .maximum = MILLION),
        FLAG("max-workers", "N", "in all live jobs together (16384)",
             .integer = &limits->max_workers, .minimum = 1, .maximum = MILLION),
        FLAG("max-workers-per-user", "N", "in the live jobs of one user (8192)",
             .integer = &limits->max_workers_per_user, .minimum = 1, .maximum = MILLION),
        FLAG("max-world-size", "N", "workers in one job (4096)", .integer = &limits->max_world_size,
             .minimum = 1, .maximum = WIRE_MAX_WORLD_SIZE),
        FLAG("max-layouts", "N", "registered tensors of one job (100000)",
             .integer = &limits->max_layouts, .minimum = 1, .maximum = MOST_LAYOUTS),
        FLAG("keep-jobs", "N", "ended jobs to remember (100)", .integer = &limits->keep_jobs,
             .minimum = 1, .maximum = 10000),
        FLAG("keep-events", "N", "events to remember of each job (1000)",
             .integer = &limits->keep_events, .minimum = 1, .maximum = 10000),
        FLAG("keep-days", "DAYS", "how long to remember both (30)", .number = &limits->keep_days,
             .minimum = 0.001, .maximum = 36500),
    };
    return apply_flags(from, self, flags, COUNT_OF(flags), argc, argv, why);
}

/* A flag that may repeat replaces all of the file's lines of that name. */
static bool add_file(daemon_settings *self, int argc, char **argv, failure *why) {
    list *const lists[] = {&self->listen, &self->admins, &self->viewers};
    bool is_flagged[COUNT_OF(lists)];
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        is_flagged[i] = lists[i]->count > 0;
    if (!read_from(FILE_OF_SETTINGS, self, argc, argv, why))
        return false;
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        if (is_flagged[i])
            list_clear(lists[i], NULL);
    return read_from(FLAGS, self, argc, argv, why);
}

static bool check_users(const list *users, const char *setting, failure *why) {
    for (size_t i = 0; i < users->count; i++)
        if (strpbrk(users->items[i], ", \t"))
            return FAIL(why, "%s is \"%s\"; name one user, and repeat it for more", setting,
                        (const char *)users->items[i]);
    return true;
}

static bool check_state_dir(const char *path, failure *why) {
    file_path copy = path_format("%s", path);
    return path_is_folder(path) || (!path_exists(path) && path_is_folder(dirname(copy.text))) ||
           FAIL(why, "the state directory %s is not a folder, and cannot be made in one", path);
}

static bool check_together(daemon_settings *self, failure *why) {
    if (!route_parse(self->route_name, &self->route))
        return FAIL(why, "--route is \"%s\"; the routes are " ROUTE_NAMES, self->route_name);
    if (self->insecure && (self->server_key || self->authorized_keys))
        return FAIL(why, "--insecure would make the keys useless; give one or the other");
    if (!self->server_key != !self->authorized_keys)
        return FAIL(why, "--server-key and --authorized-keys are needed together");
    if (!check_users(&self->admins, "admin", why) || !check_users(&self->viewers, "viewer", why))
        return false;
    if (self->state_dir && !check_state_dir(self->state_dir, why))
        return false;
    if (self->http && !endpoint_check_http(self->http, why))
        return false;
    if (self->listen.count == 0)
        list_append(&self->listen, WIRE_SYSTEM_ENDPOINT);
    for (size_t i = 0; i < self->listen.count; i++)
        if (!endpoint_check(self->listen.items[i], self->insecure || self->server_key, why))
            return false;
    return true;
}

bool settings_load(daemon_settings *out, int argc, char **argv, bool is_reload, failure *why) {
    *out = (daemon_settings){.lease = 10,
                             .route_name = "auto",
                             .broker_memory = 32 * MIB,
                             .max_message = 2 * MIB,
                             .max_connections = 40000,
                             .limits = DEFAULT_LIMITS};
    read_from(FLAGS, out, argc, argv, why);
    if (out->check_config && !out->config)
        out->config = USUAL_CONFIG_PATH;
    if (out->config && !add_file(out, argc, argv, why))
        return false;
    failure cause;
    if (check_together(out, &cause))
        return true;
    if (!out->config && !is_reload)
        flags_reject("%s", cause.text);
    return FAIL(why, "%s: %s", out->config ? out->config : "the flags", cause.text);
}

void settings_clear(daemon_settings *self) {
    list_clear(&self->listen, NULL);
    list_clear(&self->admins, NULL);
    list_clear(&self->viewers, NULL);
    list_clear(&self->texts, free);
}

static bool differ(const char *a, const char *b) {
    return a && b ? strcmp(a, b) != 0 : a != b;
}

static bool lists_differ(const list *a, const list *b) {
    for (size_t i = 0; i < a->count && i < b->count; i++)
        if (differ(a->items[i], b->items[i]))
            return true;
    return a->count != b->count;
}

const char *settings_find_fixed_change(const daemon_settings *running,
                                       const daemon_settings *reloaded) {
    const struct {
        const char *name;
        bool differs;
    } FIXED[] = {
        {"listen", lists_differ(&running->listen, &reloaded->listen)},
        {"state-dir", differ(running->state_dir, reloaded->state_dir)},
        {"http", differ(running->http, reloaded->http)},
        {"server-key", differ(running->server_key, reloaded->server_key)},
        {"insecure", running->insecure != reloaded->insecure},
        {"trusted-network", running->trusted_network != reloaded->trusted_network},
        {"lease", running->lease != reloaded->lease},
        {"route", running->route != reloaded->route},
        {"broker-memory", running->broker_memory != reloaded->broker_memory},
    };
    for (size_t i = 0; i < COUNT_OF(FIXED); i++)
        if (FIXED[i].differs)
            return FIXED[i].name;
    return NULL;
}

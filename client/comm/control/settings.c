/* Gathers a job's settings from hp_job_options and the HP_* variables, and checks them. */
#include "comm/control/settings.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "comm/control/launcher.h"
#include "common/wire/wire.h"
#include "runtime/context.h"
#include "runtime/environment.h"
#include "runtime/sized.h"

static const double DEFAULT_TIMEOUT = 300;

static bool resolve_text(hp_ctx *c, char out[NAME_SIZE], const char *option, const char *variable) {
    const char *text = option ? option : environment_text(variable);
    if (!text)
        return true;
    if (!text_is_name(text))
        return REJECT(c, "%s must be 1 to %d bytes of printable UTF-8", variable, NAME_SIZE - 1);
    text_copy(out, NAME_SIZE, text);
    return true;
}

static bool resolve_numbers(hp_ctx *c, const hp_job_options *options, job_settings *out) {
    if (options->world_size < 0 || options->world_size > WIRE_MAX_WORLD_SIZE)
        return REJECT(c, "the world size is %" PRId64 "; 1 to %d are allowed", options->world_size,
                      WIRE_MAX_WORLD_SIZE);
    if (options->rank && *options->rank < 0)
        return REJECT(c, "the rank is %" PRId64 ", but ranks count from 0", *options->rank);
    if (!isfinite(options->timeout) || options->timeout < 0)
        return REJECT(c, "the timeout must be a positive number of seconds, not %g",
                      options->timeout);
    out->rank = options->rank ? *options->rank : -1;
    out->world_size = options->world_size;
    out->min_workers = options->min_workers;
    out->timeout = options->timeout > 0 ? options->timeout : DEFAULT_TIMEOUT;
    return (options->rank ||
            environment_integer(c, "HP_RANK", 0, WIRE_MAX_WORLD_SIZE - 1, &out->rank)) &&
           (options->world_size > 0 ||
            environment_integer(c, "HP_WORLD_SIZE", 1, WIRE_MAX_WORLD_SIZE, &out->world_size)) &&
           (options->timeout > 0 || environment_seconds(c, "HP_TIMEOUT", &out->timeout)) &&
           (options->min_workers != 0 ||
            environment_integer(c, "HP_MIN_WORKERS", 1, WIRE_MAX_WORLD_SIZE, &out->min_workers)) &&
           (options->name || (environment_integer(c, "HP_JOB_ID", 1, INT64_MAX, &out->job_id) &&
                              environment_integer(c, "HP_TICKET", 1, INT64_MAX, &out->ticket)));
}

static bool parse_ports(const char *text, int ports[2]) {
    phrase lowest = phrase_format("%s", text);
    char *highest = strchr(lowest.text, '-');
    if (highest)
        *highest++ = '\0';
    int64_t range[2];
    if (!text_to_integer(lowest.text, &range[0]) ||
        !text_to_integer(highest ? highest : lowest.text, &range[1]))
        return false;
    ports[0] = (int)range[0];
    ports[1] = (int)range[1];
    return range[0] >= 1 && range[0] <= range[1] && range[1] <= UINT16_MAX;
}

static bool resolve_links(hp_ctx *c, const hp_job_options *options, job_settings *out) {
    const char *route = options->route ? options->route : environment_text("HP_ROUTE");
    const char *ports = options->ports ? options->ports : environment_text("HP_PORTS");
    if (route && !route_parse(route, &out->route))
        return REJECT(c, "HP_ROUTE is \"%s\"; the routes are " ROUTE_NAMES, route);
    if (ports && !parse_ports(ports, out->ports))
        return REJECT(c, "HP_PORTS is \"%s\"; write a range such as 7100-7199", ports);
    return resolve_text(c, out->interface, options->interface, "HP_INTERFACE");
}

static bool resolve_daemon(hp_ctx *c, const hp_job_options *options, job_settings *out) {
    char endpoint[NAME_SIZE] = "";
    failure why;
    if (!resolve_text(c, endpoint, options->daemon, "HP_DAEMON"))
        return false;
    return !*endpoint ||
           contact_resolve(&out->daemon, endpoint, options->key, options->server_key, &why) ||
           REJECT(c, "%s", why.text);
}

static bool reject_missing(hp_ctx *c, const launcher *found, const char *what, const char *remedy) {
    return REJECT(c, "this is rank %" PRId64 " under %s (%s), which does not tell %s: set %s",
                  found->rank, found->name, found->rank_variable, what, remedy);
}

/* A rank that is given, or another world size, says that the launcher's ranks are not the job's. */
static bool take_from_launcher(hp_ctx *c, job_settings *s) {
    launcher found = {0};
    if (s->rank < 0 && s->world_size != 1 && !launcher_find(c, &found))
        return false;
    if (!found.name ||
        (s->world_size > 0 && found.world_size > 0 && s->world_size != found.world_size))
        return true;
    s->rank = found.rank;
    if (s->world_size == 0)
        s->world_size = found.world_size;
    if (!*s->name)
        text_copy(s->name, sizeof s->name, found.job.text);
    bool has_daemon = *s->daemon.endpoint;
    if (s->world_size == 0)
        return reject_missing(c, &found, "the number of workers",
                              "HP_WORLD_SIZE, to 1 if each works alone");
    if (s->world_size > 1 && !has_daemon)
        return reject_missing(c, &found, "where hpd is",
                              "HP_DAEMON, or HP_WORLD_SIZE=1 if each works alone");
    if (has_daemon && !*s->name)
        return reject_missing(c, &found, "the job's name", "HP_JOB");
    return s->rank < s->world_size ||
           REJECT(c, "%s is %" PRId64 ", but the job has %" PRId64 " workers (HP_WORLD_SIZE)",
                  found.rank_variable, s->rank, s->world_size);
}

/* A user keeps HP_DAEMON set for hpctl. That alone does not make a program part of a job. */
static void forget_idle_daemon(const hp_job_options *options, job_settings *s) {
    if (!options->daemon && !*s->name && s->world_size == 0 && s->rank < 0)
        *s->daemon.endpoint = '\0';
}

static bool check_together(hp_ctx *c, const job_settings *s) {
    bool has_daemon = *s->daemon.endpoint;
    if (!has_daemon && (s->world_size > 1 || s->rank > 0))
        return REJECT(
            c, "a job of several workers needs hpd: set HP_DAEMON, or start them with hpctl run");
    if (has_daemon && (!*s->name || s->world_size == 0))
        return REJECT(
            c, "HP_DAEMON is set, but not %s: set it too, or start the workers with hpctl run",
            *s->name ? "HP_WORLD_SIZE" : "HP_JOB");
    if (has_daemon && s->rank >= s->world_size)
        return REJECT(
            c, "HP_RANK is %" PRId64 ", but HP_WORLD_SIZE is %" PRId64 " and ranks count from 0",
            s->rank, s->world_size);
    if (has_daemon && (s->min_workers < 0 || s->min_workers > s->world_size))
        return REJECT(
            c, "HP_MIN_WORKERS is %" PRId64 ", but must be from 1 to HP_WORLD_SIZE, %" PRId64,
            s->min_workers, s->world_size);
    return true;
}

bool settings_resolve(hp_ctx *c, const hp_job_options *given, job_settings *out) {
    hp_job_options options;
    *out = (job_settings){0};
    if (gethostname(out->host, sizeof out->host) != 0 || !text_is_name(out->host))
        text_copy(out->host, sizeof out->host, "localhost");
    if (!SIZED_READ(c, &options, given, "hp_job_options") || !resolve_daemon(c, &options, out) ||
        !resolve_text(c, out->name, options.name, "HP_JOB") ||
        !resolve_text(c, out->host, NULL, "HP_HOST") || !resolve_numbers(c, &options, out) ||
        !resolve_links(c, &options, out) || !take_from_launcher(c, out))
        return false;
    forget_idle_daemon(&options, out);
    return check_together(c, out);
}

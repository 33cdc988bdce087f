/* hpd's event loop: feeds the core its events, stores the writes that it returns, and then sends
 * its messages. */
#include "daemon/server.h"

#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/program/log.h"
#include "common/system/resource_limits.h"
#include "daemon/broker/broker.h"
#include "daemon/http/http.h"
#include "daemon/net/descriptor_budget.h"
#include "daemon/net/socket_lock.h"
#include "daemon/store/store.h"
#include "daemon/systemd.h"

enum { TICK_MS = 100, MICROSECONDS = 1000000 };

static const double LONGEST_IDLENESS = 60; /* of a transient hpd, in seconds */

/* Less than this many seconds may only be the time between reading the two clocks. */
static const double SMALLEST_CLOCK_STEP = 0.25;

typedef struct server {
    const policy *first; /* has the settings that hold until hpd stops */
    policy *reloaded;    /* or NULL */
    int argc;
    char **argv;

    uv_loop_t loop;
    uv_timer_t tick;
    uv_signal_t interrupt;
    uv_signal_t terminate;
    uv_signal_t hang_up;
    store *store;
    core *core;
    router *router;
    broker *broker;
    http *http;
    double unix_origin; /* as the core has it */
    double notifies_at;
    double needed_at;       /* when it last had a live job, or else started */
    bool lacks_descriptors; /* the last caller was refused for that */
    bool failed;
    failure *why;
} server;

static const policy *policy_of(const server *self) {
    return self->reloaded ? self->reloaded : self->first;
}

static void announce(server *self, const update *result) {
    for (size_t i = 0; i < result->notes.count; i++)
        log_line(LOG_LEVEL_INFO, "%s", (char *)result->notes.items[i]);
    for (size_t i = 0; i < result->messages.count; i++) {
        const update_message *message = result->messages.items[i];
        router_send(self->router, message->peer, message->reply, NULL);
    }
}

/* An operator, NTP or a suspend can move the wall clock against the monotonic one. */
static void follow_wall_clock(server *self) {
    double origin = clock_unix() - clock_monotonic();
    if (fabs(origin - self->unix_origin) < SMALLEST_CLOCK_STEP)
        return;
    self->unix_origin = origin;
    core_set_unix_origin(self->core, origin);
}

/* After a failed write the core is ahead of the disk, and must not be heard from again. */
static void step(server *self, const core_event *event) {
    if (self->failed)
        return;
    follow_wall_clock(self);
    update result = {0};
    core_handle_event(self->core, event, clock_monotonic(), &result);
    self->failed = !store_apply(self->store, &result.writes, self->why);
    if (self->failed)
        uv_stop(&self->loop);
    else
        announce(self, &result);
    update_clear(&result);
}

static Hpd__Request *read_request(const server *self, zmq_msg_t *header, failure *why) {
    size_t size = zmq_msg_size(header);
    int64_t most = policy_of(self)->settings.max_message;
    if (size > (size_t)most) {
        failure_format(why, "the request has %zu bytes, and hpd takes %s (max-message)", size,
                       phrase_bytes((double)most).text);
        return NULL;
    }
    Hpd__Request *request = wire_unpack(&hpd__request__descriptor, zmq_msg_data(header), size);
    if (!request)
        failure_format(why, "the message is not a request in hpd's protocol");
    return request;
}

static void on_message(void *user, peer_id peer, const char *credential, zmq_msg_t *parts,
                       int count) {
    server *self = user;
    failure why;
    principal caller;
    Hpd__Request *request = read_request(self, parts, &why);
    if (!request)
        router_refuse(self->router, peer, 0, why.text);
    else if (!policy_identify(policy_of(self), credential, &caller))
        router_refuse(self->router, peer, request->id, "hpd's operator has revoked your key");
    else if (broker_serves(request))
        broker_take(self->broker, peer, &caller, request, parts + 1, count - 1);
    else
        step(self, &(core_event){
                       .kind = CORE_REQUEST, .peer = peer, .request = request, .caller = &caller});
    wire_free(request);
}

/* When hpd is full an admin still gets in, to do something about it, and so does the owner of a
 * live job, whose workers may be coming back. */
static bool has_room_for(const server *self, const principal *caller) {
    enum { CONNECTIONS_PER_WORKER = 3 }; /* its own two, and its launcher's */
    const daemon_settings *given = &policy_of(self)->settings;
    int64_t connections = router_count_connections(self->router);
    if (connections <= given->max_connections || (caller->is_admin && !given->insecure))
        return true;
    core_load load = core_measure_load(self->core, caller);
    return load.own_jobs > 0 &&
           connections <= given->max_connections + CONNECTIONS_PER_WORKER * load.workers;
}

static bool has_descriptor_for_caller(server *self) {
    int64_t most = descriptor_budget_find().connections;
    bool has_one = router_count_connections(self->router) <= most;
    if (!has_one && !self->lacks_descriptors)
        log_line(LOG_LEVEL_WARNING,
                 "refusing clients: the limit on open files (ulimit -n) is %" PRId64
                 ", which leaves room for %" PRId64 " connections",
                 resource_most_files(), most);
    self->lacks_descriptors = !has_one;
    return has_one;
}

static zap_status on_caller(void *user, const zap_request *request, phrase *credential) {
    server *self = user;
    const policy *rules = policy_of(self);
    principal caller;
    if (!policy_admit(rules, request, credential) ||
        !policy_identify(rules, credential->text, &caller))
        return ZAP_DENIED;
    return has_descriptor_for_caller(self) && has_room_for(self, &caller) ? ZAP_ADMITTED : ZAP_BUSY;
}

static void on_lost(void *user, peer_id peer) {
    step(user, &(core_event){.kind = CORE_PEER_LOST, .peer = peer});
}

static void on_fault(void *user, uint64_t job, const char *reason) {
    step(user, &(core_event){.kind = CORE_FAULT, .job = job, .reason = reason});
}

static Hpd__Report *report_status(const server *self) {
    Hpd__Query query = HPD__QUERY__INIT;
    query.kind = HPD__QUERY__KIND__STATUS;
    return core_report(self->core, &(principal){.name = ""}, &query, clock_monotonic());
}

/* Whether a transient hpd may exit. The workers of a job that has failed may still want to hear
 * why. */
static bool has_served_its_purpose(server *self) {
    Hpd__Report *report = report_status(self);
    const uint64_t *events = report->daemon->event_counts;
    bool has_live_job = report->daemon->live_jobs > 0;
    bool has_ended_job = events[HPD__EVENT__KIND__FINISHED] + events[HPD__EVENT__KIND__STOPPED] +
                             events[HPD__EVENT__KIND__FAILED] >
                         0;
    wire_free(report);
    if (has_live_job || self->needed_at == 0)
        self->needed_at = clock_monotonic();
    return !has_live_job && ((has_ended_job && router_count_connections(self->router) == 0) ||
                             clock_monotonic() - self->needed_at > LONGEST_IDLENESS);
}

static void notify_systemd(server *self) {
    Hpd__Report *report = report_status(self);
    systemd_notify_status(phrase_format("Live jobs: %u, workers: %u", report->daemon->live_jobs,
                                        report->daemon->workers)
                              .text);
    wire_free(report);
    systemd_notify_watchdog();
    self->notifies_at = clock_monotonic() + systemd_watchdog_interval();
}

static void on_tick(uv_timer_t *timer) {
    server *self = timer->data;
    step(self, &(core_event){.kind = CORE_TICK});
    broker_tick(self->broker);
    http_tick(self->http);
    if (clock_monotonic() >= self->notifies_at)
        notify_systemd(self);
    if (self->first->settings.transient && has_served_its_purpose(self))
        uv_stop(&self->loop);
}

static void on_stop_signal(uv_signal_t *handle, int number) {
    log_line(LOG_LEVEL_INFO, "stopping on SIG%s", sigabbrev_np(number));
    uv_stop(handle->loop);
}

static void adopt(server *self, policy *loaded) {
    const char *fixed = settings_find_fixed_change(&self->first->settings, &loaded->settings);
    if (!fixed && memcmp(&self->first->server_key, &loaded->server_key, sizeof(key_pair)) != 0)
        fixed = "server-key";
    if (fixed)
        log_line(LOG_LEVEL_WARNING, "%s has changed, which takes effect only after a restart",
                 fixed);
    loaded->settings.insecure = self->first->settings.insecure;
    policy_destroy(self->reloaded);
    self->reloaded = loaded;
    core_set_limits(self->core, &loaded->settings.limits);
    http_set_policy(self->http, loaded);
    log_line(LOG_LEVEL_INFO, "reloaded the settings; authorized keys: %zu",
             loaded->keys.entries.count);
}

static void on_reload_signal(uv_signal_t *handle, int number) {
    (void)number;
    server *self = handle->data;
    failure why;
    systemd_notify_reloading();
    policy *loaded = policy_load(self->argc, self->argv, true, &why);
    if (loaded && self->first->settings.server_key && !loaded->settings.server_key) {
        failure_format(&why, "doing without keys takes a restart");
        policy_destroy(loaded);
        loaded = NULL;
    }
    if (loaded)
        adopt(self, loaded);
    else
        log_line(LOG_LEVEL_ERROR, "%s; keeping the settings and keys as they were", why.text);
    systemd_notify_ready();
}

static void watch_signal(server *self, uv_signal_t *handle, uv_signal_cb take, int number) {
    uv_signal_init(&self->loop, handle);
    handle->data = self;
    uv_signal_start(handle, take, number);
}

static bool load_state(server *self, const daemon_settings *given) {
    double now = clock_monotonic();
    self->unix_origin = clock_unix() - now;
    core_config config = {.pid = (uint32_t)getpid(),
                          .lease = given->lease,
                          .route = given->route,
                          .trusts_network = given->trusted_network || given->insecure,
                          .tolerates_silence = given->transient,
                          .unix_origin = self->unix_origin};
    config.identity = (uint64_t)(clock_unix() * MICROSECONDS);
    self->store = store_open(given->state_dir, &config.epoch, self->why);
    if (!self->store)
        return false;
    self->core = core_create(&config, now);
    core_set_limits(self->core, &given->limits);
    return store_load(self->store, self->core, self->why);
}

static bool listen_for_clients(server *self, const daemon_settings *given) {
    self->router = router_open(
        &self->loop,
        &(router_handlers){
            .on_caller = on_caller, .on_message = on_message, .on_lost = on_lost, .user = self},
        self->why);
    if (!self->router)
        return false;
    self->broker = broker_create(&(broker_config){.core = self->core,
                                                  .router = self->router,
                                                  .memory_per_job = (size_t)given->broker_memory,
                                                  .on_fault = on_fault,
                                                  .user = self});
    if (given->http &&
        !(self->http = http_open(
              &self->loop,
              &(http_config){.core = self->core, .router = self->router, .policy = self->first},
              given->http, self->why)))
        return false;
    for (size_t i = 0; i < given->listen.count; i++)
        if (!router_listen(self->router, given->listen.items[i], self->first, self->why))
            return false;
    return true;
}

static bool start(server *self) {
    const daemon_settings *given = &self->first->settings;
    watch_signal(self, &self->interrupt, on_stop_signal, SIGINT);
    watch_signal(self, &self->terminate, on_stop_signal, SIGTERM);
    watch_signal(self, &self->hang_up, on_reload_signal, SIGHUP);
    if (!load_state(self, given) || !listen_for_clients(self, given))
        return false;
    uv_timer_init(&self->loop, &self->tick);
    self->tick.data = self;
    uv_timer_start(&self->tick, on_tick, TICK_MS, TICK_MS);
    systemd_notify_ready();
    return true;
}

static void close_handle(uv_handle_t *handle, void *unused) {
    (void)unused;
    uv_close(handle, NULL);
}

static void stop(server *self) {
    systemd_notify_stopping();
    uv_walk(&self->loop, close_handle, NULL);
    uv_run(&self->loop, UV_RUN_DEFAULT);
    uv_loop_close(&self->loop);
    http_close(self->http);
    broker_destroy(self->broker);
    router_close(self->router);
    if (self->first->settings.transient)
        socket_remove_folder(self->first->settings.listen.items[0]);
    core_destroy(self->core);
    store_close(self->store);
    policy_destroy(self->reloaded);
}

bool server_run(const policy *first, int argc, char **argv, failure *why) {
    server self = {.first = first, .argc = argc, .argv = argv, .why = why};
    if (!descriptor_budget_check(first->settings.listen.count, why))
        return false;
    int status = uv_loop_init(&self.loop);
    if (status != 0)
        return FAIL(why, "cannot start the event loop: %s", uv_strerror(status));
    self.failed = !start(&self);
    if (!self.failed)
        uv_run(&self.loop, UV_RUN_DEFAULT);
    stop(&self);
    return !self.failed;
}

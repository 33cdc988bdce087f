/* The shell around the core: feeds it events from the loop, and carries out its updates. */
#include "daemon/server.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/program/log.h"
#include "daemon/broker.h"
#include "daemon/store.h"

enum { TICK_MS = 100, MICROSECONDS = 1000000 };

typedef struct server {
    uv_loop_t loop;
    uv_timer_t tick;
    uv_signal_t interrupt;
    uv_signal_t terminate;
    store *store;
    core *core;
    router *router;
    broker *broker;
    bool failed;
    failure *why;
} server;

static void announce(server *self, const update *result) {
    for (size_t i = 0; i < result->notes.count; i++)
        log_line(LOG_LEVEL_INFO, "%s", (char *)result->notes.items[i]);
    for (size_t i = 0; i < result->messages.count; i++) {
        const update_message *message = result->messages.items[i];
        router_send(self->router, message->peer, message->reply, NULL);
    }
}

/* After a failed write the core is ahead of the disk, and must not be heard from again. */
static void step(server *self, const core_event *event) {
    if (self->failed)
        return;
    update result = {0};
    core_step(self->core, event, clock_monotonic(), &result);
    self->failed = !store_apply(self->store, &result.writes, self->why);
    if (self->failed)
        uv_stop(&self->loop);
    else
        announce(self, &result);
    update_clear(&result);
}

static void refuse_unreadable(server *self, peer_id peer) {
    update refusal = {0};
    update_send_refusal(&refusal, peer, 0, "the message is not a request in hpd's protocol");
    announce(self, &refusal);
    update_clear(&refusal);
}

static void on_message(void *user, peer_id peer, zmq_msg_t *parts, int count) {
    server *self = user;
    Hpd__Request *request =
        wire_unpack(&hpd__request__descriptor, zmq_msg_data(parts), zmq_msg_size(parts));
    if (!request)
        refuse_unreadable(self, peer);
    else if (broker_serves(request))
        broker_take(self->broker, peer, request, parts + 1, count - 1);
    else
        step(self, &(core_event){.kind = CORE_REQUEST, .peer = peer, .request = request});
    wire_free(request);
}

static void on_lost(void *user, peer_id peer) {
    step(user, &(core_event){.kind = CORE_PEER_LOST, .peer = peer});
}

static void on_fault(void *user, uint64_t job, const char *reason) {
    step(user, &(core_event){.kind = CORE_FAULT, .job = job, .reason = reason});
}

static void on_tick(uv_timer_t *timer) {
    server *self = timer->data;
    step(self, &(core_event){.kind = CORE_TICK});
    broker_tick(self->broker);
}

static void on_signal(uv_signal_t *handle, int number) {
    log_line(LOG_LEVEL_INFO, "stopping on SIG%s", sigabbrev_np(number));
    uv_stop(handle->loop);
}

static void watch_signal(server *self, uv_signal_t *handle, int number) {
    uv_signal_init(&self->loop, handle);
    uv_signal_start(handle, on_signal, number);
}

static bool load_state(server *self, const server_config *config) {
    double now = clock_monotonic();
    core_config settings = {.pid = (uint32_t)getpid(),
                            .lease = config->lease,
                            .route = config->route,
                            .unix_origin = clock_unix() - now};
    settings.identity = (uint64_t)(clock_unix() * MICROSECONDS);
    self->store = store_open(config->state_directory, &settings.epoch, self->why);
    if (!self->store)
        return false;
    self->core = core_create(&settings, now);
    return store_load(self->store, self->core, self->why);
}

static bool start(server *self, const server_config *config) {
    watch_signal(self, &self->interrupt, SIGINT);
    watch_signal(self, &self->terminate, SIGTERM);
    if (!load_state(self, config))
        return false;
    self->router =
        router_open(&self->loop, &(router_handlers){on_message, on_lost, self}, self->why);
    if (!self->router)
        return false;
    self->broker = broker_create(
        &(broker_config){self->core, self->router, config->broker_memory, on_fault, self});
    for (size_t i = 0; i < config->addresses.count; i++)
        if (!router_listen(self->router, config->addresses.items[i], self->why))
            return false;
    uv_timer_init(&self->loop, &self->tick);
    self->tick.data = self;
    uv_timer_start(&self->tick, on_tick, TICK_MS, TICK_MS);
    return true;
}

static void close_handle(uv_handle_t *handle, void *unused) {
    (void)unused;
    uv_close(handle, NULL);
}

static void stop(server *self) {
    uv_walk(&self->loop, close_handle, NULL);
    uv_run(&self->loop, UV_RUN_DEFAULT);
    uv_loop_close(&self->loop);
    broker_destroy(self->broker);
    router_close(self->router);
    core_destroy(self->core);
    store_close(self->store);
}

bool server_run(const server_config *config, failure *why) {
    server self = {.why = why};
    int status = uv_loop_init(&self.loop);
    if (status != 0)
        return FAIL(why, "cannot start the event loop: %s", uv_strerror(status));
    self.failed = !start(&self, config);
    if (!self.failed)
        uv_run(&self.loop, UV_RUN_DEFAULT);
    stop(&self);
    return !self.failed;
}

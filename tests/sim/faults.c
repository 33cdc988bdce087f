/* Injects faults, at random moments and just as hpd commits. */
#include "faults.h"

#include <math.h>

#include "hpd.h"
#include "network.h"
#include "process.h"
#include "referee.h"

static const double LONGEST_CALM_SECONDS = 1.5;
static const double LONGEST_OUTAGE_SECONDS = 2.5 * LEASE;
static const double RATE_AT_COMMITS = 0.08;

static void disturb(const world *w, client *victim, double until) {
    victim->disturbed_until = fmax(victim->disturbed_until, fmax(until, w->now) + 3 * LEASE);
}

static double draw_end(world *w) {
    return w->now + world_draw(w, LONGEST_OUTAGE_SECONDS);
}

static void kill_worker(world *w, process *victim) {
    process_end(w, victim, true);
}

static void freeze_worker(world *w, process *victim) {
    victim->base.frozen_until = draw_end(w) + (world_chance(w, 0.3) ? 2 * LEASE : 0);
    disturb(w, &victim->base, victim->base.frozen_until);
}

/* Freezes all workers, as SIGSTOP would or a host that sleeps. */
static void freeze_workers(world *w, process *bystander) {
    (void)bystander;
    double until = w->now + LEASE + 2 * world_draw(w, LONGEST_OUTAGE_SECONDS);
    FOR_EACH_PROCESS (each, w) {
        each->base.frozen_until = until;
        disturb(w, &each->base, until);
    }
}

static void cut_worker_off(world *w, process *victim) {
    victim->base.cut_until = draw_end(w);
    disturb(w, &victim->base, victim->base.cut_until);
}

static void reset_connection(world *w, process *victim) {
    if (w->daemon.frozen_until > w->now)
        return;
    disturb(w, &victim->base, w->now);
    channel_break(w, victim->base.current);
}

static void break_link(world *w, process *victim) {
    (void)w;
    if (victim->stage == IN_COLLECTIVE)
        session_break_link(&victim->session, "a link broke");
}

static void flip_bit(world *w, process *victim) {
    (void)w;
    victim->own.is_corrupt = true;
}

static void raise_error(world *w, process *victim) {
    if (victim->stage != IN_COLLECTIVE)
        return;
    referee_excuse_failure(w);
    session_give_up(&victim->session, "the program has failed");
}

static void kill_hpd(world *w, process *bystander) {
    (void)bystander;
    Hpd__Job *job = w->daemon.core ? hpd_describe_job(w) : NULL;
    w->has_failed = w->has_failed || (job && job->state == HPD__JOB__STATE__FAILED);
    wire_free(job);
    hpd_crash(w, false);
    w->daemon.starts_at = world_chance(w, 0.5) ? w->now : draw_end(w);
}

static void kill_hpd_and_its_disk(world *w, process *bystander) {
    kill_hpd(w, bystander);
    hpd_crash(w, true);
    w->daemon.lost_disk_at = w->now;
    if (w->has_failed) /* workers that have not heard so may bring some of the job back */
        referee_excuse_failure(w);
}

static void kill_all_but_the_launcher(world *w, process *bystander) {
    kill_hpd_and_its_disk(w, bystander);
    FOR_EACH_PROCESS (each, w)
        if (each->stage != GONE)
            kill_worker(w, each);
}

static void freeze_hpd(world *w, process *bystander) {
    (void)bystander;
    w->daemon.frozen_until = draw_end(w);
    FOR_EACH_PROCESS (each, w)
        disturb(w, &each->base, w->daemon.frozen_until);
}

static void kill_launcher(world *w, process *bystander) {
    (void)bystander;
    if (!w->launcher.is_gone)
        channel_close(w, w->launcher.base.current);
    w->launcher.is_gone = true;
}

static void give_order(world *w, Hpd__Order__Kind kind, uint32_t rank) {
    Hpd__Order order = {PROTOBUF_C_MESSAGE_INIT(&hpd__order__descriptor), .kind = kind,
                        .job = (char *)JOB_NAME, .rank = rank};
    channel_send(w, w->operator.current, wire_pack_request(WIRE_REQUEST(ORDER, order, &order)));
}

static void drain_worker(world *w, process *victim) {
    give_order(w, HPD__ORDER__KIND__DRAIN, victim->rank);
    w->launcher.restarts.policy.left = 0; /* a job that needs it again later has no claim to one */
}

static void pause_job(world *w, process *bystander) {
    (void)bystander;
    give_order(w, HPD__ORDER__KIND__PAUSE, 0);
    w->resumes_at = draw_end(w);
}

static void stop_job(world *w, process *bystander) {
    (void)bystander;
    give_order(w, HPD__ORDER__KIND__STOP, 0);
}

typedef struct fault_kind {
    const char *name;
    double weight;
    void (*strike)(world *w, process *victim);
} fault_kind;

static const fault_kind FAULTS[] = {
    {.name = "kill", .weight = 20, .strike = kill_worker},
    {.name = "freeze", .weight = 12, .strike = freeze_worker},
    {.name = "freeze all, with", .weight = 3, .strike = freeze_workers},
    {.name = "cut off", .weight = 12, .strike = cut_worker_off},
    {.name = "reset the connection of", .weight = 6, .strike = reset_connection},
    {.name = "break a link of", .weight = 4, .strike = break_link},
    {.name = "flip a bit of", .weight = 2, .strike = flip_bit},
    {.name = "raise an error in", .weight = 0.5, .strike = raise_error},
    {.name = "kill hpd, beside", .weight = 18, .strike = kill_hpd},
    {.name = "kill hpd and its disk, beside", .weight = 6, .strike = kill_hpd_and_its_disk},
    {.name = "kill hpd, its disk and all, with", .weight = 1, .strike = kill_all_but_the_launcher},
    {.name = "freeze hpd, beside", .weight = 5, .strike = freeze_hpd},
    {.name = "kill the launcher of", .weight = 1, .strike = kill_launcher},
    {.name = "drain", .weight = 5, .strike = drain_worker},
    {.name = "pause the job of", .weight = 4, .strike = pause_job},
    {.name = "stop the job of", .weight = 1, .strike = stop_job},
};

static process *draw_victim(world *w) {
    process *victim = NULL;
    int alive = 0;
    FOR_EACH_PROCESS (each, w)
        if (each->stage != GONE && world_draw(w, ++alive) < 1)
            victim = each;
    return victim;
}

static bool can_everybody_recover(const world *w) {
    FOR_EACH_PROCESS (each, w)
        if (each->stage != GONE && !each->can_recover && each->stage != LEAVING &&
            !each->is_newcomer)
            return false;
    return referee_knows_of_trainer(w);
}

static void strike(world *w) {
    process *victim = draw_victim(w);
    if (!victim)
        return;
    double total = 0;
    for (size_t i = 0; i < COUNT_OF(FAULTS); i++)
        total += FAULTS[i].weight;
    size_t chosen = 0;
    for (double drawn = world_draw(w, total); (drawn -= FAULTS[chosen].weight) > 0;)
        chosen++;
    /* Restarts carry a job through its start, as long as hpd keeps track of that. */
    bool is_starting = !can_everybody_recover(w);
    w->has_troubled_start = w->has_troubled_start || is_starting;
    w->faults_left--;
    world_trace(w, "FAULT: %s pid %u", FAULTS[chosen].name, victim->pid);
    FAULTS[chosen].strike(w, victim);
    if (is_starting && w->daemon.lost_disk_at > 0)
        referee_excuse_failure(w);
    if (w->daemon.lost_disk_at > 0 && w->launcher.is_gone) /* then nobody may know of the job */
        referee_excuse_failure(w);
}

void faults_run(world *w) {
    if (w->resumes_at > 0 && w->now >= w->resumes_at) {
        give_order(w, HPD__ORDER__KIND__RESUME, 0);
        w->resumes_at = w->now + 1; /* the order may be lost */
    }
    for (bool has_broken = false, has_more = true; has_more;) {
        Hpd__Reply *ignored = channel_receive(w, w->operator.current, &has_broken);
        has_more = ignored != NULL;
        wire_free(ignored);
    }
    if (w->faults_left == 0 || w->now < w->fault_at)
        return;
    /* Faults come in bursts, since it is a second one that tests the recovery from the first. */
    w->fault_at = w->now + world_draw(w, world_chance(w, 0.4) ? 0.1 : LONGEST_CALM_SECONDS);
    strike(w);
}

void faults_consider_commit(world *w) {
    if (referee_knows_of_trainer(w) && world_chance(w, RATE_AT_COMMITS))
        w->fault_at = w->now;
}

/* One simulated job: hpd's real core and the workers' real sessions, between which everything else
 * is made up from a seed. That is the clock, the network, the disk, a launcher, an operator and the
 * program that the workers run. */
#pragma once

#include "comm/control/session.h"
#include "common/layout/layout.h"
#include "daemon/core/core.h"
#include "hpctl/run/restarts.h"

#define JOB_NAME "job"
enum { MOST_RANKS = 6, STEPS = 8, LEASE = 2, TIMEOUT = 30 };

/* The messages on their way in one direction of a connection. */
typedef struct wire_queue {
    list packets;
    double busy_until;
} wire_queue;

/* A socket that reconnects by itself, as ZeroMQ's does. */
typedef struct channel {
    struct client *owner;
    peer_id peer; /* of its connection, or 0 while it has none */
    wire_queue up;
    wire_queue down;
    bool is_broken; /* which its owner learns after the last of `down` */
    bool is_closed; /* which hpd learns after the last of `up` */
} channel;

/* What workers, launchers and operators have in common. */
typedef struct client {
    channel *current;
    double frozen_until;
    double cut_until;
    double disturbed_until; /* by any fault, with time to get over it */
} client;

/* Stands for the weights. The digest is of every commit that has gone into them. */
typedef struct weights {
    uint64_t steps_done;
    uint64_t digest;
    bool is_corrupt;
    bool is_stopped; /* travels with the weights, in the replay log */
} weights;

/* Where a worker's program is. */
typedef enum stage {
    STARTING,
    JOINING,
    ENTERING, /* a generation */
    LINKING,
    DESCRIBING, /* its mesh */
    READYING,
    IN_COLLECTIVE, /* waiting for the other members */
    VOTING,
    LEAVING,
    GONE
} stage;

typedef struct process {
    client base;
    uint32_t pid;
    uint32_t rank;
    uint64_t ticket;
    uint64_t job_id;
    session session;
    channel *retired;
    stage stage;
    double busy_until;
    bool has_failed; /* it has exited with an error, or was killed */
    double ended_at;

    Hpd__Generation *generation; /* the one that it has entered */
    bool holds_state;            /* as it entered that */
    bool is_newcomer;            /* it has joined a job that trains */
    bool has_trainer;
    bool can_recover;
    bool is_ready;
    bool needs_boundary;
    weights own;
    weights next; /* its weights after a recovery */

    /* Its open request. */
    Hpd__Request request;
    Hpd__Join join;
    Hpd__Link link;
    Hpd__Ready ready;
    Hpd__Vote vote;
    Hpd__Leave leave;
    phrase checksum;
} process;

typedef struct launcher {
    client base;
    bool is_gone;
    uint64_t job_id; /* 0 until the ranks are reserved */
    uint64_t last_id;
    uint64_t first_current_id;
    double speaks_at;
    double unknown_since; /* hpd has not known the job, or 0 */
    restarts restarts;
    local_worker workers[MOST_RANKS];
    process *latest[MOST_RANKS];
} launcher;

typedef struct hpd {
    core *core; /* NULL while it is down */
    uint64_t epoch;
    uint64_t identity;
    list disk;           /* of update_write */
    double lost_disk_at; /* when it last lost its disk; or 0 */
    double starts_at;
    double frozen_until;
    double ticks_at;
} hpd;

typedef struct world {
    uint64_t seed;
    uint64_t random;
    bool is_verbose;
    double now;
    uint32_t size;
    uint32_t min_workers; /* or 0 */
    bool is_sharded;      /* so that no worker has a copy of another's state */
    Hpd__Route route;
    mesh_description mesh;
    double latency;        /* the longest usual delay of a message */
    double duplicate_rate; /* of messages */

    hpd daemon;
    launcher launcher;
    client operator;
    list processes;
    list channels;
    peer_id last_peer;

    int faults_left;
    bool has_troubled_start;
    bool has_failed; /* the job, under an hpd that has since been killed */
    double fault_at;
    double resumes_at; /* when the operator resumes a job that it has paused */
    struct referee *referee;
} world;

// NOLINTBEGIN(bugprone-macro-parentheses): `name` is one that it declares
#define FOR_EACH_PROCESS(name, w)                                             \
    for (size_t at_##name = 0; at_##name < (w)->processes.count; at_##name++) \
        for (process *name = (w)->processes.items[at_##name]; name; name = NULL)
// NOLINTEND(bugprone-macro-parentheses)

/* A random number from 0 up to, but without, `limit`. */
double world_draw(world *w, double limit);
static inline bool world_chance(world *w, double probability) {
    return world_draw(w, 1) < probability;
}

/* Prints a line of the trace, if that was asked for. */
void world_trace(const world *w, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Runs a schedule to its end, and returns the number of its faults. The referee ends the program
 * if it finds a rule broken. */
int world_run(uint64_t seed, bool is_verbose, bool *has_finished);

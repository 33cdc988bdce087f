/* What a worker asks of hpd, and in which order: that of hp_job_join, and of a trainer that takes
 * some steps and finishes. */
#include "program.h"

#include <inttypes.h>
#include <xxhash.h>

#include "common/program/must.h"
#include "process.h"
#include "referee.h"

static const double LONGEST_WORK_SECONDS = 0.3;
enum { AUDIT_INTERVAL = 3 };

static void ask(const world *w, process *self, stage waits_in, const Hpd__Request *request) {
    self->stage = waits_in;
    self->request = *request;
    session_ask(&self->session, &self->request, w->now);
}

static void join(world *w, process *self) {
    session_destroy(&self->session);
    session_init(&self->session, "hpd", TIMEOUT, w->now);
    hpd__join__init(&self->join);
    self->join.job = (char *)JOB_NAME;
    self->join.job_id = self->job_id;
    self->join.world_size = w->size;
    self->join.rank = (int32_t)self->rank;
    self->join.token = 1000 + self->pid;
    self->join.host = (char *)"host";
    self->join.pid = self->pid;
    self->join.kernels = (char *)"plain";
    self->join.timeout = TIMEOUT;
    self->join.route = w->route;
    self->join.min_workers = w->min_workers;
    self->join.ticket = self->ticket;
    ask(w, self, JOINING, WIRE_REQUEST(JOIN, join, &self->join));
}

static void leave(const world *w, process *self) {
    hpd__leave__init(&self->leave);
    if (*self->session.why.text && !self->session.is_dismissed)
        self->leave.error = self->session.why.text;
    ask(w, self, LEAVING, WIRE_REQUEST(LEAVE, leave, &self->leave));
}

static Hpd__Worker__Role role_of(const process *self) {
    return self->generation->members[self->rank]->role;
}

static void vote(world *w, process *self, Hpd__Vote__Kind kind) {
    const weights *judged = kind == HPD__VOTE__KIND__RECOVERY ? &self->next : &self->own;
    bool is_audit = kind == HPD__VOTE__KIND__AUDIT || kind == HPD__VOTE__KIND__BOUNDARY;
    self->checksum = phrase_format("%s", is_audit && judged->is_corrupt ? "wrong" : "right");
    hpd__vote__init(&self->vote);
    self->vote.kind = kind;
    self->vote.steps_done = judged->steps_done;
    self->vote.checksum = self->checksum.text;
    self->vote.held_part = w->is_sharded ? self->rank + 1 : 1;
    self->vote.is_complete = kind == HPD__VOTE__KIND__FINISH && judged->steps_done == STEPS;
    self->vote.mesh = kind == HPD__VOTE__KIND__CREATE_TRAINER ? &w->mesh.mesh : NULL;
    ask(w, self, VOTING, WIRE_REQUEST(VOTE, vote, &self->vote));
    if (self->session.request)
        referee_see_vote(w, self);
}

/* Computes for a while, and then enters the collective that precedes a vote of that kind. */
static void begin_work(world *w, process *self, Hpd__Vote__Kind kind) {
    self->stage = IN_COLLECTIVE;
    self->vote.kind = kind;
    self->busy_until = w->now + world_draw(w, LONGEST_WORK_SECONDS);
}

static void begin_operation(world *w, process *self, bool may_audit) {
    if (self->own.steps_done == STEPS || self->own.is_stopped)
        vote(w, self, HPD__VOTE__KIND__FINISH);
    else if (self->needs_boundary && self->vote.kind != HPD__VOTE__KIND__BOUNDARY)
        vote(w, self, HPD__VOTE__KIND__BOUNDARY);
    else if (may_audit && self->own.steps_done % AUDIT_INTERVAL == AUDIT_INTERVAL - 1)
        vote(w, self, HPD__VOTE__KIND__AUDIT);
    else
        begin_work(w, self, HPD__VOTE__KIND__STEP);
}

static void report_link(const world *w, process *self, Hpd__Link__Stage reached) {
    hpd__link__init(&self->link);
    self->link.stage = reached;
    ask(w, self, LINKING, WIRE_REQUEST(LINK, link, &self->link));
}

static void describe_mesh(world *w, process *self) {
    ask(w, self, DESCRIBING, WIRE_REQUEST(MESH, mesh, &w->mesh.mesh));
}

static void enter_generation(world *w, process *self) {
    session *state = &self->session;
    if (!state->generation || state->has_entered)
        return;
    wire_free(self->generation);
    self->generation = must(wire_copy(&state->generation->base));
    self->holds_state = state->holds_state;
    session_enter(state);
    world_trace(w, "pid %u enters generation %" PRIu64 " in role %d, %s state", self->pid,
                self->generation->id->counter, role_of(self),
                self->holds_state ? "with" : "without");
    if (role_of(self) != HPD__WORKER__ROLE__STANDBY) {
        referee_see_entry(w, self);
        report_link(w, self, HPD__LINK__STAGE__ARRIVED);
    } else if (!self->has_trainer) {
        describe_mesh(w, self);
    }
}

static void go_on_from_link(world *w, process *self) {
    if (self->link.stage == HPD__LINK__STAGE__ARRIVED) {
        report_link(w, self, HPD__LINK__STAGE__LISTENED);
        return;
    }
    self->session.is_linked = self->session.has_entered;
    if (self->has_trainer)
        begin_work(w, self, HPD__VOTE__KIND__RECOVERY);
    else
        describe_mesh(w, self);
}

static void make_trainer(world *w, process *self) {
    self->has_trainer = true;
    if (role_of(self) == HPD__WORKER__ROLE__ACTIVE) {
        vote(w, self, HPD__VOTE__KIND__CREATE_TRAINER);
        return;
    }
    self->can_recover = true;
    hpd__ready__init(&self->ready);
    self->ready.mesh = &w->mesh.mesh;
    ask(w, self, READYING, WIRE_REQUEST(READY, ready, &self->ready));
}

static void apply_decision(world *w, process *self, const Hpd__Decision *decision) {
    Hpd__Vote__Kind kind = self->vote.kind;
    referee_see_commit(w, self, decision);
    world_trace(w, "pid %u learns of commit %" PRIu64 ", of kind %d", self->pid, decision->number,
                kind);
    self->needs_boundary = decision->needs_boundary;
    self->can_recover = kind != HPD__VOTE__KIND__FINISH;
    if (kind == HPD__VOTE__KIND__RECOVERY)
        self->own = self->next;
    if (kind == HPD__VOTE__KIND__STEP) {
        const uint64_t name[] = {decision->generation->daemon, decision->generation->counter,
                                 decision->number};
        self->own.digest = XXH3_64bits_withSeed(name, sizeof name, self->own.digest);
        self->own.steps_done++;
        self->own.is_stopped = decision->is_stopped;
    }
    if (kind == HPD__VOTE__KIND__FINISH)
        leave(w, self);
    else if (role_of(self) == HPD__WORKER__ROLE__DONOR)
        self->stage = ENTERING;
    else
        begin_operation(w, self,
                        kind == HPD__VOTE__KIND__STEP || kind == HPD__VOTE__KIND__RECOVERY);
}

static void take_answer(world *w, process *self, const Hpd__Reply *answer) {
    if (self->stage == JOINING || self->stage == READYING)
        self->stage = ENTERING;
    else if (self->stage == LINKING)
        go_on_from_link(w, self);
    else if (self->stage == DESCRIBING)
        make_trainer(w, self);
    else
        apply_decision(w, self, answer->decision);
}

static void take_interruption(world *w, process *self) {
    if (self->can_recover || !self->has_trainer) {
        self->stage = ENTERING;
        self->vote.kind = HPD__VOTE__KIND__RECOVERY;
        return;
    }
    failure_format(&self->session.why, "rank %u was interrupted without a trainer", self->rank);
    leave(w, self);
}

static void run_collective(world *w, process *self) {
    Hpd__Vote__Kind kind = self->vote.kind;
    if (session_is_interrupted(&self->session, NULL))
        take_interruption(w, self);
    else if (referee_join_collective(w, self, kind == HPD__VOTE__KIND__RECOVERY, &self->next))
        vote(w, self, kind);
}

void program_run(world *w, process *self) {
    session *state = &self->session;
    if (self->busy_until > w->now || state->request)
        return;
    Hpd__Reply *answer = state->answer;
    state->answer = NULL;
    bool is_answered = answer && answer->body_case != HPD__REPLY__BODY_REFUSAL;
    if (self->stage == STARTING)
        join(w, self);
    else if (self->stage == LEAVING || (state->failed && state->rank_slot.token == 0))
        process_end(w, self, self->stage == LEAVING ? *self->leave.error : !state->is_dismissed);
    else if (is_answered)
        take_answer(w, self, answer);
    else if (state->failed)
        leave(w, self);
    else if (self->stage == ENTERING)
        enter_generation(w, self);
    else if (self->stage == IN_COLLECTIVE)
        run_collective(w, self);
    else
        take_interruption(w, self);
    wire_free(answer);
}

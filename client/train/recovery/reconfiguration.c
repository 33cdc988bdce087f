/* Brings a new generation to where the last one stood. Nothing that the job cannot do without is
 * given up before hpd has committed that, so a recovery can itself be cut short at any point. */
#include <math.h>

#include "checkpoint/checkpoints.h"
#include "comm/job/active_set.h"
#include "comm/job/vote.h"
#include "train/trainer.h"

/* What a member tells the others. */
typedef struct testimony {
    claim state;
    bool has_voted; /* for the job's last commit */
    bool is_cut_short;
    bool has_changed_model;
    bool is_in_act;
    position reached;
    witness seen;
} testimony;

/* One attempt. */
typedef struct recovery {
    hp_trainer *trainer;
    healing members; /* the crew and the donors */
    claim *claims;
    agenda next;
    witness seen;
    phrase source; /* of the state, unless that is the peers */
} recovery;

bool recovery_say_ready(hp_ctx *c, hp_trainer *self, const char *lack) {
    mesh_description full;
    mesh_describe_full(self->work.plan->mesh, &full);
    Hpd__Ready ready = HPD__READY__INIT;
    ready.mesh = &full.mesh;
    ready.awaits_newcomer = *lack != '\0';
    ready.reason = (char *)lack;
    Hpd__Reply *answer = job_call(c, WIRE_REQUEST(READY, ready, &ready), HPD__REPLY__BODY_DONE);
    bool goes_on = answer && !answer->done->is_stopped;
    self->is_ready = self->is_ready || answer;
    wire_free(answer);
    return goes_on;
}

static bool move_to_new_place(hp_ctx *c, hp_trainer *self) {
    const membership *member = &self->job->member;
    if (self->has == WORTH_ALL && !member->holds_state) {
        const Hpd__Decision *last = member->generation->last_commit;
        /* The job has gone back while this worker was away, and will find what it saves. */
        if (last && (int64_t)last->steps_done < self->optimizer->steps_done)
            last_save_as_precaution(c, self);
        self->has = WORTH_NOTHING;
    }
    if (self->has == WORTH_NOTHING)
        stash_clear(c, &self->kept);
    else if (!stash_fill(c, &self->kept, self->work.plan, self->optimizer))
        return false;
    bool has_moved = false;
    return job_is_outside(c) ||
           (parallel_reconfigure(c, self->work.plan, member->generation->mesh, &has_moved) &&
            optimizer_allocate(c, self->optimizer, has_moved));
}

static bool knows_more(const testimony *a, const testimony *b) {
    if (a->has_voted != b->has_voted)
        return a->has_voted;
    if (position_is_after(&b->reached, &a->reached))
        return false;
    return position_is_after(&a->reached, &b->reached) || a->is_in_act > b->is_in_act;
}

/* A worker whose program was cut short between two steps may have made only some of that program's
 * changes to the model. If there are any, its state is neither that of the step nor of the next. */
static void discard_half_changed(hp_ctx *c, recovery *self, const testimony *all) {
    bool has_changes = false;
    for (int64_t member = 0; member < self->members.count; member++)
        has_changes |= all[member].state.has == WORTH_ALL && all[member].has_changed_model;
    for (int64_t member = 0; has_changes && member < self->members.count; member++)
        if (all[member].is_cut_short)
            self->claims[member].has = WORTH_NOTHING;
    if (has_changes && self->trainer->is_cut_short) {
        self->trainer->has = WORTH_NOTHING;
        stash_clear(c, &self->trainer->kept);
    }
}

static void learn_agenda(hp_ctx *c, recovery *self, const testimony *all) {
    int64_t teacher = 0;
    for (int64_t member = 1; member < self->members.count; member++)
        if (knows_more(&all[member], &all[teacher]))
            teacher = member;
    hp_comm_options options = {sizeof options, .group = self->members.group,
                               .label = "the job's agenda"};
    metrics_line *last = &self->trainer->metrics.last;
    metrics_line line = all[teacher].has_voted ? *last : (metrics_line){0};
    self->next = self->trainer->agenda;
    self->seen = all[teacher].seen;
    for (int i = 0; i < ANCHORS; i++)
        hp_comm_broadcast(c, self->trainer->anchors[i],
                          (int64_t)anchor_bytes(self->trainer->optimizer), HP_UINT8, teacher,
                          &options);
    hp_comm_broadcast(c, &self->next, sizeof self->next, HP_UINT8, teacher, &options);
    if (hp_comm_broadcast(c, &line, sizeof line, HP_UINT8, teacher, &options) == HP_OK)
        *last = line;
    metrics_pack_recorded(&self->trainer->metrics, &line);
    if (hp_comm_broadcast(c, &line, sizeof line, HP_UINT8, teacher, &options) == HP_OK)
        metrics_unpack_recorded(&self->trainer->metrics, &line);
}

static bool confer(hp_ctx *c, recovery *self) {
    hp_trainer *trainer = self->trainer;
    hp_group *group = crew_with_donors(c, trainer->job);
    if (!group)
        return false;
    int64_t count = hp_group_size(c, group);
    testimony *all = memory_array(c, (size_t)count + 1, sizeof *all);
    self->claims = memory_array(c, (size_t)count, sizeof *self->claims);
    self->members = (healing){.plan = trainer->work.plan,
                              .optimizer = trainer->optimizer,
                              .group = group,
                              .claims = self->claims,
                              .count = count,
                              .own = hp_group_member(c, group),
                              .taken = WORTH_ALL};
    if (all && self->claims) {
        testimony *own = &all[count];
        own->state = (claim){.has = trainer->has,
                             .is_in_crew = !job_is_outside(c),
                             .steps_done = trainer->kept.steps_done,
                             .held_at = trainer->kept.spot,
                             .moves_to = mesh_own_location(trainer->work.plan->mesh)};
        own->has_voted = trainer->job->member.holds_state;
        own->is_cut_short = trainer->is_cut_short;
        own->has_changed_model = trainer->agenda.has_changed_model;
        own->is_in_act = trainer->agenda.pending != ACT_NONE;
        own->reached = trainer->agenda.reached;
        own->seen = rollback_testify(c, trainer);
        hp_comm_all_gather(
            c, own, all, sizeof *own, HP_UINT8,
            &(hp_comm_options){sizeof(hp_comm_options), .group = group, .label = "who has what"});
        for (int64_t member = 0; member < count; member++)
            self->claims[member] = all[member].state;
        if (ctx_ok(c))
            discard_half_changed(c, self, all);
        learn_agenda(c, self, all);
    }
    memory_free(c, all);
    return ctx_ok(c);
}

static healing leave_donors_out(recovery *self) {
    const job *joined = self->trainer->job;
    healing crew = self->members;
    crew.group = joined->world;
    crew.count = 0;
    crew.own = joined->place;
    for (int64_t member = 0; member < self->members.count; member++)
        if (self->claims[member].is_in_crew)
            self->claims[crew.count++] = self->claims[member];
    return crew;
}

static bool may_anybody_return(const job *joined) {
    for (int64_t rank = 0; rank < joined->world_size; rank++)
        if (joined->member.generation->members[rank]->may_return)
            return true;
    return false;
}

/* Saves that were made while this worker was away, or before it came. */
static void learn_of_saves(const hp_trainer *self) {
    const Hpd__Decision *last = self->job->member.generation->last_commit;
    if (self->checkpoints && last &&
        (int64_t)last->checkpoint_step > self->checkpoints->best_known.step)
        self->checkpoints->best_known = (held_checkpoint){.step = (int64_t)last->checkpoint_step};
}

static bool find_state(hp_ctx *c, recovery *self) {
    hp_trainer *trainer = self->trainer;
    bool can_heal = heal_is_possible(c, &self->members);
    learn_of_saves(trainer);
    if (can_heal && trainer->has != WORTH_ALL)
        trainer->has = WORTH_NOTHING;
    if (can_heal)
        heal(c, &self->members, &trainer->kept);
    else if (may_anybody_return(trainer->job)) /* with the part that this one's would fit */
        last_save_as_precaution(c, trainer);
    if (job_is_outside(c) || !parallel_reconfigure_groups(c, trainer->work.plan) ||
        (trainer->checkpoints && !checkpoints_reconfigure(c, trainer->checkpoints)) ||
        (can_heal && !rollback_finds_later_checkpoint(c, trainer)))
        return ctx_ok(c);
    healing crew = leave_donors_out(self);
    if (self->next.pending == ACT_NONE && self->next.reached.turns > 0)
        self->next.pending = ACT_STEP; /* all were cut short, and have called for a step since */
    if (self->seen.steps_done > self->next.before_rollback.steps_done)
        self->next.before_rollback = self->seen;
    return rollback_run(c, trainer, &crew, &self->next, &self->source);
}

static bool settle(hp_ctx *c, recovery *self) {
    hp_trainer *trainer = self->trainer;
    phrase checksum = describe_hash(self->next.start.weights_hash);
    Hpd__Vote vote = trainer_make_vote(trainer, HPD__VOTE__KIND__RECOVERY);
    vote.checksum = checksum.text;
    vote.subject = self->source.text;
    if (!vote_for(c, &vote, NULL))
        return false;
    stash_clear(c, &trainer->kept);
    trainer->has = job_is_outside(c) ? WORTH_NOTHING : WORTH_ALL;
    trainer->last_loss = NAN;
    trainer->agenda = self->next;
    trainer->agenda.has_mixed_kernels |= trainer->job->has_mixed_kernels;
    trainer->is_cut_short = false;
    trainer->waits_for_holders_since = 0;
    bool jumps = trainer->optimizer->steps_done > trainer->agenda.reached.steps_done;
    if (jumps)
        agenda_jump(&trainer->agenda, trainer->optimizer->steps_done);
    return job_is_outside(c) || (!jumps && trainer->agenda.pending == ACT_NONE) ||
           keepsake_take(c, &trainer->as_recovered, trainer->optimizer, !jumps);
}

static void tell_of_recovery(hp_ctx *c, const recovery *self) {
    const job *joined = self->trainer->job;
    const Hpd__Decision *before = joined->member.generation->last_commit;
    int64_t steps_done = self->trainer->optimizer->steps_done;
    int64_t lost = before ? (int64_t)before->steps_done - steps_done : 0;
    if (trainer_abandons(self->trainer) && lost == 0)
        return;
    ctx_warn(
        c, "%s; going on after step %" PRId64 " on %" PRId64 " of %" PRId64 " workers%s%s%s",
        joined->member.generation->cause, steps_done, joined->size, joined->world_size,
        *self->source.text ? ", from " : "", self->source.text,
        lost > 0
            ? phrase_format(", which costs %" PRId64 " step%s", lost, lost == 1 ? "" : "s").text
            : "");
}

static void try_once(hp_ctx *c, hp_trainer *trainer) {
    recovery self = {.trainer = trainer};
    keepsake_return(c, &trainer->as_recovered, trainer->optimizer);
    trainer_free_parts(c, trainer);
    trainer->undecided = NULL;
    if (!trainer->is_ready)
        recovery_say_ready(c, trainer, "");
    bool has_state = ctx_ok(c) && crew_enter_next(c, trainer->job) &&
                     move_to_new_place(c, trainer) && confer(c, &self) && find_state(c, &self);
    memory_free(c, self.claims);
    if (has_state && !job_is_outside(c))
        trainer_make_parts(c, trainer);
    if (has_state && hp_job_leads(c) &&
        mesh_register_reconfigured(c, trainer->work.plan->mesh->whole))
        metrics_take_over(c, &trainer->metrics);
    if (has_state && settle(c, &self) && hp_job_leads(c))
        tell_of_recovery(c, &self);
}

bool recovery_run(hp_ctx *c, hp_trainer *self) {
    do {
        hp_error_clear(c);
        try_once(c, self);
        job_drain_collectives(c);
    } while (ctx_ok(c) ? job_is_outside(c) : job_may_recover(c));
    return ctx_ok(c);
}

/* Fills in what each of a trainer's votes tells hpd of the worker. */
#include "checkpoint/checkpoints.h"
#include "train/trainer.h"

replica_part trainer_own_part(const hp_trainer *self) {
    mesh_location own = mesh_own_location(self->work.plan->mesh);
    return replica_part_at(self->work.plan, &own);
}

Hpd__Vote trainer_make_vote(const hp_trainer *self, Hpd__Vote__Kind kind) {
    Hpd__Vote vote = HPD__VOTE__INIT;
    vote.kind = kind;
    vote.steps_done = (uint64_t)self->optimizer->steps_done;
    if (!job_is_outside(self->context)) {
        vote.part = (uint32_t)trainer_own_part(self).number;
        vote.held_part = vote.part + 1;
        vote.checkpoint_step = self->checkpoints ? (uint64_t)self->checkpoints->best_known.step : 0;
    }
    return vote;
}

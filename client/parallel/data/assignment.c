/* Deals micro-batches so that their gradients can be summed in the fixed tree. */
#include "parallel/data/assignment.h"

#include "parallel/zero/zero.h"

assignment assignment_of(const parallel_plan *plan, int64_t micro_batches) {
    axis_set team = shards_take_gradients(plan) ? plan->sharding_axes : 0;
    assignment self = {.micro_batches = micro_batches,
                       .teams = plan->data_axes & ~team,
                       .team_size = mesh_count(plan->mesh, team),
                       .turn = mesh_own_member(plan->mesh, team)};
    int32_t teams = mesh_count(plan->mesh, self.teams);
    self.share = tree_share(micro_batches, teams, mesh_own_member(plan->mesh, self.teams));
    bool gathers_with_other_teams = plan->sharding_axes & self.teams;
    self.rounds = gathers_with_other_teams ? divide_up(micro_batches, teams)
                                           : divide_up(self.share.count, self.team_size);
    return self;
}

span deal_round(const assignment *self, int64_t round) {
    int64_t done = min_i64(round * self->team_size, self->share.count);
    return (span){.first = self->share.first + done,
                  .count = min_i64(self->team_size, self->share.count - done)};
}

int64_t deal_own(const assignment *self, int64_t round) {
    span all = deal_round(self, round);
    return self->turn < all.count ? all.first + self->turn : -1;
}

int64_t deal_count_own(const assignment *self) {
    return tree_share(self->share.count, self->team_size, self->turn).count;
}

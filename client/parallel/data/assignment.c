/* Assigns micro-batches to workers in contiguous ranges, so that their gradients can be summed in
 * the step's fixed tree. */
#include "parallel/data/assignment.h"

assignment assignment_of(const parallel_plan *plan, int64_t micro_batches) {
    axis_set group_axes = parallel_shards_gradients(plan) ? plan->sharding_axes : 0;
    assignment self = {.micro_batches = micro_batches,
                       .all_reduce_axes = plan->data_axes & ~group_axes,
                       .group_size = mesh_count(plan->mesh, group_axes),
                       .group_rank = mesh_own_member(plan->mesh, group_axes)};
    int32_t groups = mesh_count(plan->mesh, self.all_reduce_axes);
    self.range =
        tree_share(micro_batches, groups, mesh_own_member(plan->mesh, self.all_reduce_axes));
    /* Under ZeRO 1 several groups all-gather together, and so need the same number of rounds. */
    bool all_gathers_with_other_groups = plan->sharding_axes & self.all_reduce_axes;
    self.rounds = all_gathers_with_other_groups ? divide_up(micro_batches, groups)
                                                : divide_up(self.range.count, self.group_size);
    return self;
}

span assignment_round(const assignment *self, int64_t round) {
    int64_t done = min_i64(round * self->group_size, self->range.count);
    return (span){.first = self->range.first + done,
                  .count = min_i64(self->group_size, self->range.count - done)};
}

int64_t assignment_own_micro_batch(const assignment *self, int64_t round) {
    span all = assignment_round(self, round);
    return self->group_rank < all.count ? all.first + self->group_rank : -1;
}

int64_t assignment_own_count(const assignment *self) {
    return tree_share(self->range.count, self->group_size, self->group_rank).count;
}

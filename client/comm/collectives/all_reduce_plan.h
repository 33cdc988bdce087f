/* Who holds which subtrees of a reduction, and who stands for each host. It is kept from call to
 * call. */
#pragma once

#include "comm/collectives/collective.h"

/* A subtree that one member brings. */
typedef struct leaf {
    int32_t member;
    int additions;           /* in the whole tree */
    int additions_in_branch; /* in its branch alone */
} leaf;

/* A subtree that the members of one host can join without the others. */
typedef struct branch {
    int32_t host;
    int additions;
    int64_t first_leaf;
    int64_t leaf_count;
} branch;

/* A host is named by its first member. With one level, every member counts as a host of its own. */
struct fold_plan {
    bool has_two_levels;
    int32_t *host_of;
    int32_t *by_host;    /* the members, with those of a host together */
    int32_t *host_start; /* for each host, its place in that */
    int32_t *host_size;

    /* For the calls that have these terms: */
    int32_t terms;
    int32_t first_holder;
    leaf *leaves;
    int64_t leaf_count;
    branch *branches;
    int64_t branch_count;
    int own_leaves;
    int most_leaves;      /* of any member */
    reduce_term *joining; /* room for a term for each leaf */
};

/* The plan must be zeroed, and fold_plan_destroy follows in either case. Both fail only for lack of
 * memory. */
bool fold_plan_init(fold_plan *self, const exchange *x);
bool fold_plan_for_call(fold_plan *self, const roster *members, const signature *call);

void fold_plan_destroy(fold_plan *self);

/* The member of `host` that stands for it toward the owner of a slice. A host's members take turns.
 */
static inline int32_t fold_plan_proxy(const fold_plan *self, int32_t host, int32_t owner) {
    return self->host_of[owner] == host
               ? owner
               : self->by_host[self->host_start[host] + owner % self->host_size[host]];
}

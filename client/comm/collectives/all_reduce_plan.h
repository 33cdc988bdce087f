/* The plan of a communicator's all-reduces: which members share a host, and who holds which
 * subtrees of the summation tree (common/reduce/tree.h). It is kept from call to call. */
#pragma once

#include "comm/collectives/exchange.h"

/* A subtree that one member brings. The additions are as tree_push counts them. */
typedef struct tree_leaf {
    int32_t member;
    int additions;           /* in the whole tree */
    int additions_in_branch; /* in its branch alone */
} tree_leaf;

/* A subtree that the members of one host can reduce without the others. */
typedef struct tree_branch {
    int32_t host;
    int additions;
    int64_t first_leaf;
    int64_t leaf_count;
} tree_branch;

/* A host is named by its first member. With one level, every member counts as a host of its own. */
typedef struct all_reduce_plan {
    bool has_two_levels; /* it is hierarchical: first inside each host, then between hosts */
    int32_t *host_of;    /* by member */
    int32_t *by_host;    /* the members, with those of a host together */
    int32_t *host_start; /* by host: where its members begin in `by_host` */
    int32_t *host_size;

    /* The rest is for the calls that have this many terms, the first of them on `first_member`. */
    int32_t terms;
    int32_t first_member;
    tree_leaf *leaves;
    int64_t leaf_count;
    tree_branch *branches;
    int64_t branch_count;
    int own_leaves;
    int most_leaves;       /* of any member */
    reduce_term *operands; /* room for one for each leaf */
} all_reduce_plan;

/* Groups the members by host. The plan must be zeroed, and all_reduce_plan_destroy follows even
 * after a failure. False for lack of memory. */
bool all_reduce_plan_init(all_reduce_plan *self, const exchange *x);

/* Cuts the tree for a call, unless it is the last call's. False for lack of memory. */
bool all_reduce_plan_for_call(all_reduce_plan *self, const member_list *members,
                              const signature *call);

void all_reduce_plan_destroy(all_reduce_plan *self);

/* The member that stands for `host` toward the owner of a slice. Its members share that work. */
static inline int32_t all_reduce_plan_proxy(const all_reduce_plan *self, int32_t host,
                                            int32_t owner) {
    return self->host_of[owner] == host
               ? owner
               : self->by_host[self->host_start[host] + owner % self->host_size[host]];
}

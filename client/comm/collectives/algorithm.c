/* Chooses between the two collective algorithms, all_reduce.c and all_to_all.c, and the broker. */
#include "comm/collectives/algorithm.h"

#include "comm/collectives/all_reduce.h"
#include "comm/collectives/all_to_all.h"

/* Up to this many bytes in all, the root of a broadcast sends the whole buffer to everyone. */
static const size_t SMALL_BROADCAST_BYTES = 256 * KIB;

/* Besides the reductions, these are the calls that would send the same data over TCP many times. */
static bool is_better_in_slices(const member_list *members, const all_reduce_plan *plan,
                                const signature *call) {
    if (call->kind == HPD__CALL__KIND__ALL_GATHER)
        return plan->has_two_levels;
    if (call->kind != HPD__CALL__KIND__BROADCAST)
        return call->terms > 0;
    size_t sent = (size_t)call->count * dtype_size(call->dtype);
    return members->route == HPD__ROUTE__DIRECT && members->count > 2 &&
           sent > SMALL_BROADCAST_BYTES / (size_t)members->count;
}

bool algorithm_run(exchange *x, all_reduce_plan *plan, const collective *call) {
    exchange_begin(x, &call->signature);
    if (x->has_failed)
        return exchange_end(x);
    if (exchange_delegate(x, collective_subtrees(call), call->output))
        all_reduce_observe_whole(x, call);
    else if (call->signature.kind == HPD__CALL__KIND__BARRIER)
        exchange_round(x);
    else if (is_better_in_slices(&x->members, plan, &call->signature))
        all_reduce_run(x, plan, call);
    else
        all_to_all_run(x, call);
    return exchange_end(x);
}

/* All-reduce as a pipelined reduce-scatter and all-gather. Each member owns a slice: it receives
 * the others' terms for it, reduces them and sends the result to all. A small call takes one round
 * instead, in which everyone reduces everything. The rounds go through exchange.c, so this is the
 * all-reduce over TCP (transport/tcp/) as well as over shared memory (transport/shm/).
 *
 * Where hosts have several members there are two levels. On each other host a slice has a proxy,
 * which reduces the host's terms on the way in and forwards the result on the way out, so a slice
 * crosses the network once for each host and not for each member. */
#include "comm/collectives/all_reduce.h"

#include <string.h>

#include "comm/transport/shm/segment.h"
#include "kernels/streaming.h"

enum { SLICE_ALIGNMENT = 16, MOST_STAGES = 5 };

/* An observer gets a result in blocks that the first-level cache holds. */
enum { OBSERVED_ELEMENTS = 4096 };

/* Buffers in shared memory are read in place and use no slot, so their rounds can be larger. */
static const size_t IN_PLACE_ROUND_BYTES = 4 * MIB;

/* One call, as the stages see it. */
typedef struct all_reduce_call {
    exchange *x;
    const all_reduce_plan *plan;
    const collective *call;
    Hpd__Call__Kind kind;
    reducer how;
    int32_t self;
    int32_t host;
    size_t size;          /* of an element */
    size_t wide_size;     /* of an element of a partial result */
    int64_t slice_length; /* in elements */
    int64_t piece_length; /* of a slice, that go through the stages together */
} all_reduce_call;

/* Whether the slices are the parts that the caller has given, and not the algorithm's choice. */
static bool has_parts(const all_reduce_call *a) {
    return a->kind == HPD__CALL__KIND__REDUCE_SCATTER || a->kind == HPD__CALL__KIND__ALL_GATHER;
}

static span slice_of(const all_reduce_call *a, int32_t owner) {
    return has_parts(a)
               ? collective_part(a->call, owner)
               : span_piece((span){.count = a->call->signature.count}, a->slice_length, owner);
}

static span piece_of(const all_reduce_call *a, int32_t owner, int64_t index) {
    return span_piece(slice_of(a, owner), a->piece_length, index);
}

static size_t bytes_of(const all_reduce_call *a, span elements) {
    return (size_t)elements.count * a->size;
}

static char *output_at(const all_reduce_call *a, int32_t owner, span elements) {
    return collective_output_at(a->call, owner, elements.first);
}

static void put_leaves(const all_reduce_call *a, int32_t member, int32_t owner, span elements) {
    for (int i = 0; i < a->plan->own_leaves && elements.count > 0; i++) {
        const char *terms = a->call->subtrees ? (const char *)a->call->subtrees[i] +
                                                    (size_t)elements.first * a->size
                                              : collective_input_at(a->call, owner, elements.first);
        exchange_put(a->x, member, terms, bytes_of(a, elements));
    }
}

static void reduce_operands(const all_reduce_call *a, int64_t term_count, bool is_whole, void *out,
                            span elements) {
    if (a->x->has_failed)
        return;
    if (term_count > 1)
        reduce_terms(a->how, a->plan->operands, term_count, is_whole, out, (size_t)elements.count);
    else if (out != a->plan->operands[0].data)
        memcpy(out, a->plan->operands[0].data, bytes_of(a, elements));
}

/* Stage: sends this member's terms to each slice's owner, or to its proxy on this host. */
static void send_leaves(void *work, int64_t index) {
    const all_reduce_call *a = work;
    for (int32_t owner = 0; owner < a->x->members.count; owner++)
        put_leaves(a,
                   a->plan->has_two_levels ? all_reduce_plan_proxy(a->plan, a->host, owner) : owner,
                   owner, piece_of(a, owner, index));
}

/* A branch of one leaf travels in its own dtype, and any other as a wide partial result. */
static size_t branch_bytes(const all_reduce_call *a, const tree_branch *reduced, span elements) {
    return (size_t)elements.count * (reduced->leaf_count > 1 ? a->wide_size : a->size);
}

static void reduce_branch(const all_reduce_call *a, const tree_branch *reduced, int32_t owner,
                          span elements) {
    for (int64_t i = 0; i < reduced->leaf_count; i++) {
        const tree_leaf *part = &a->plan->leaves[reduced->first_leaf + i];
        a->plan->operands[i] =
            (reduce_term){.data = exchange_take(a->x, part->member, bytes_of(a, elements)),
                          .additions = part->additions_in_branch};
    }
    void *partial = exchange_scratch(a->x, branch_bytes(a, reduced, elements));
    reduce_operands(a, reduced->leaf_count, false, partial, elements);
    exchange_put(a->x, owner, partial, branch_bytes(a, reduced, elements));
}

/* Stage: as a proxy, reduces this host's terms of a slice and sends them to its owner. */
static void reduce_on_host(void *work, int64_t index) {
    const all_reduce_call *a = work;
    for (int32_t owner = 0; owner < a->x->members.count; owner++) {
        span elements = piece_of(a, owner, index);
        if (elements.count == 0 || all_reduce_plan_proxy(a->plan, a->host, owner) != a->self)
            continue;
        for (int64_t i = 0; i < a->plan->branch_count; i++)
            if (a->plan->branches[i].host == a->host)
                reduce_branch(a, &a->plan->branches[i], owner, elements);
    }
}

/* Whether `member` gets a slice's result from its owner, and not by way of a proxy. */
static bool hears_from(const all_reduce_call *a, int32_t member, int32_t owner) {
    if (a->kind == HPD__CALL__KIND__REDUCE)
        return member == a->call->signature.root;
    int32_t host = a->plan->host_of[member];
    return host == a->plan->host_of[owner] || member == all_reduce_plan_proxy(a->plan, host, owner);
}

/* The root of a broadcast has the result already, in a buffer that may be read-only. */
static bool is_source(const all_reduce_call *a, int32_t member) {
    return a->kind == HPD__CALL__KIND__BROADCAST && member == a->call->signature.root;
}

static void send_result(const all_reduce_call *a, const void *result, span elements) {
    for (int32_t member = 0; member < a->x->members.count; member++)
        if (member != a->self && !is_source(a, member) && hears_from(a, member, a->self))
            exchange_put(a->x, member, result, bytes_of(a, elements));
}

static void *place_for_result(const all_reduce_call *a, span elements) {
    if (a->kind == HPD__CALL__KIND__REDUCE_SCATTER)
        return output_at(a, a->self, (span){.first = elements.first - slice_of(a, a->self).first});
    if (!signature_gives_result_to(&a->call->signature, a->self))
        return exchange_scratch(a->x, bytes_of(a, elements));
    return output_at(a, a->self, elements);
}

static void reduce_branches(const all_reduce_call *a, void *result, span elements) {
    if (a->plan->operands[0].is_wide && !a->x->has_failed)
        reduce_terms(a->how, a->plan->operands, a->plan->branch_count, true, result,
                     (size_t)elements.count);
    else
        reduce_operands(a, a->plan->branch_count, true, result, elements);
}

static void reduce_and_observe(const all_reduce_call *a, span elements) {
    for (int64_t index = 0; index * OBSERVED_ELEMENTS < elements.count; index++) {
        span block = span_piece(elements, OBSERVED_ELEMENTS, index);
        char *result = output_at(a, a->self, block);
        reduce_branches(a, result, block);
        const void *upcoming = NULL; /* the terms of another member */
        for (int64_t i = 0; i < a->plan->branch_count; i++) {
            reduce_term *operand = &a->plan->operands[i];
            bool is_in_place = operand->data == result;
            operand->data =
                (const char *)operand->data + branch_bytes(a, &a->plan->branches[i], block);
            upcoming = is_in_place ? upcoming : operand->data;
        }
        a->call->observe(a->call->observer_user, result, block.count, true, upcoming);
    }
}

/* Stage: reduces this member's slice, which ends the reduce-scatter and begins the all-gather. */
static void reduce_own_slice(void *work, int64_t index) {
    const all_reduce_call *a = work;
    span elements = piece_of(a, a->self, index);
    if (elements.count == 0)
        return;
    for (int64_t i = 0; i < a->plan->branch_count; i++) {
        const tree_branch *part = &a->plan->branches[i];
        int32_t from = all_reduce_plan_proxy(a->plan, part->host, a->self);
        a->plan->operands[i] =
            (reduce_term){.data = exchange_take(a->x, from, branch_bytes(a, part, elements)),
                          .additions = part->additions,
                          .is_wide = part->leaf_count > 1};
    }
    void *result = place_for_result(a, elements);
    if (a->call->observe && !a->x->has_failed)
        reduce_and_observe(a, elements);
    else
        reduce_branches(a, result, elements);
    if (a->kind != HPD__CALL__KIND__REDUCE_SCATTER)
        send_result(a, result, elements);
}

/* Stage: begins an all-gather that has no reduction before it. */
static void send_own_part(void *work, int64_t index) {
    const all_reduce_call *a = work;
    span elements = piece_of(a, a->self, index);
    if (elements.count == 0)
        return;
    memmove(output_at(a, a->self, elements),
            (const char *)a->call->input + (size_t)(index * a->piece_length) * a->size,
            bytes_of(a, elements));
    send_result(a, output_at(a, a->self, elements), elements);
}

/* What the observer has seen is not needed again soon, so the copy goes past the cache. */
static void copy_and_observe(const all_reduce_call *a, const char *result, int32_t owner,
                             span elements) {
    for (int64_t index = 0; index * OBSERVED_ELEMENTS < elements.count; index++) {
        span block = span_piece(elements, OBSERVED_ELEMENTS, index);
        streaming_copy(output_at(a, owner, block), result, bytes_of(a, block));
        a->call->observe(a->call->observer_user, result, block.count, false, NULL);
        result += bytes_of(a, block);
    }
}

static void take_result(const all_reduce_call *a, int32_t from, int32_t owner, span elements) {
    const void *result = exchange_take(a->x, from, bytes_of(a, elements));
    if (result && a->call->observe)
        copy_and_observe(a, result, owner, elements);
    else if (result)
        memcpy(output_at(a, owner, elements), result, bytes_of(a, elements));
}

static void forward_on_host(const all_reduce_call *a, int32_t owner, span elements) {
    const int32_t *on_host = a->plan->by_host + a->plan->host_start[a->host];
    for (int32_t i = 0; i < a->plan->host_size[a->host]; i++)
        if (on_host[i] != a->self && !is_source(a, on_host[i]))
            exchange_put(a->x, on_host[i], output_at(a, owner, elements), bytes_of(a, elements));
}

/* Stage: takes the results that come from their owners, and as a proxy forwards them. */
static void take_from_owners(void *work, int64_t index) {
    const all_reduce_call *a = work;
    for (int32_t owner = 0; owner < a->x->members.count; owner++) {
        span elements = piece_of(a, owner, index);
        if (owner == a->self || elements.count == 0 || !hears_from(a, a->self, owner))
            continue;
        if (!is_source(a, a->self))
            take_result(a, owner, owner, elements);

        if (a->kind != HPD__CALL__KIND__REDUCE && a->plan->host_of[owner] != a->host)
            forward_on_host(a, owner, elements);
    }
}

/* Stage: takes the results that proxies have forwarded. */
static void take_from_proxies(void *work, int64_t index) {
    const all_reduce_call *a = work;
    for (int32_t owner = 0; owner < a->x->members.count; owner++) {
        span elements = piece_of(a, owner, index);
        if (elements.count > 0 && !is_source(a, a->self) && !hears_from(a, a->self, owner))
            take_result(a, all_reduce_plan_proxy(a->plan, a->host, owner), owner, elements);
    }
}

static int list_stages(const all_reduce_call *a, exchange_stage **stages) {
    int count = 0;
    if (a->kind == HPD__CALL__KIND__ALL_GATHER) {
        stages[count++] = send_own_part;
    } else {
        stages[count++] = send_leaves;
        if (a->plan->has_two_levels)
            stages[count++] = reduce_on_host;
        stages[count++] = reduce_own_slice;
    }
    if (a->kind == HPD__CALL__KIND__REDUCE_SCATTER)
        return count;
    stages[count++] = take_from_owners;
    if (a->plan->has_two_levels && a->kind != HPD__CALL__KIND__REDUCE)
        stages[count++] = take_from_proxies;
    return count;
}

/* The most elements in a piece with which one round holds a piece for every stage. */
static int64_t longest_piece(const all_reduce_call *a, size_t round_bytes) {
    int64_t leaves = a->kind == HPD__CALL__KIND__ALL_GATHER ? 0 : a->plan->most_leaves;
    int64_t for_each_member = a->plan->has_two_levels ? 3 * leaves + 2 : leaves + 1;
    int64_t others = max_i64(a->x->members.count - !a->plan->has_two_levels, 1);
    size_t size = a->plan->has_two_levels ? a->wide_size : a->size;
    return max_i64((int64_t)(round_bytes / size) / (others * for_each_member), 1);
}

static bool lies_in_segment(const all_reduce_call *a) {
    const shm_segment *memory = a->x->links->memory;
    bool is_inside = memory && shm_segment_contains(memory, a->call->output);
    for (int i = 0; is_inside && i < a->plan->own_leaves; i++)
        is_inside = shm_segment_contains(memory, a->call->subtrees[i]);
    return is_inside;
}

/* Takes a round to find out whether all members' buffers are in shared memory. */
static bool all_lie_in_segments(const all_reduce_call *a) {
    bool own = lies_in_segment(a);
    for (int32_t member = 0; member < a->x->members.count; member++)
        exchange_put(a->x, member, &own, sizeof own);
    exchange_round(a->x);
    bool all = true;
    for (int32_t member = 0; member < a->x->members.count; member++) {
        const uint8_t *theirs = exchange_take(a->x, member, sizeof own);
        all = all && theirs && *theirs;
    }
    return all;
}

static int64_t slice_length_of(const exchange *x, const collective *call) {
    return round_up(divide_up(call->signature.count, x->members.count), SLICE_ALIGNMENT);
}

static void run_in_slices(all_reduce_call *a) {
    exchange *x = a->x;
    a->slice_length = slice_length_of(x, a->call);
    bool may_read_in_place = a->call->subtrees && x->members.count > 1;
    bool is_all_in_place =
        may_read_in_place && x->members.route == HPD__ROUTE__SHM && all_lie_in_segments(a);
    x->is_read_in_place = may_read_in_place;
    a->piece_length = longest_piece(a, is_all_in_place ? IN_PLACE_ROUND_BYTES : x->limits.bytes);
    int64_t longest = 0;
    for (int32_t owner = 0; owner < x->members.count; owner++)
        longest = max_i64(longest, slice_of(a, owner).count);
    exchange_stage *stages[MOST_STAGES];
    exchange_pipeline(x, stages, list_stages(a, stages), divide_up(longest, a->piece_length), a);
    if (may_read_in_place)
        exchange_round(x); /* so that no neighbour still reads this member's buffers */
}

void all_reduce_observe_whole(const exchange *x, const collective *call) {
    if (!call->observe || x->has_failed)
        return;
    for (int32_t owner = 0; owner < x->members.count; owner++) {
        span slice =
            span_piece((span){.count = call->signature.count}, slice_length_of(x, call), owner);
        if (slice.count > 0)
            call->observe(call->observer_user, collective_output_at(call, owner, slice.first),
                          slice.count, owner == x->members.self, NULL);
    }
}

/* The result may overwrite the terms before the others have them, so the items are copied. */
static void run_in_one_round(const all_reduce_call *a) {
    const signature *call = &a->call->signature;
    span all = {.count = call->count};
    a->x->is_zero_copy = false;
    for (int i = 0; i < a->plan->own_leaves; i++)
        for (int32_t member = 0; member < a->x->members.count; member++)
            if (signature_gives_result_to(call, member))
                exchange_put(a->x, member, collective_subtrees(a->call)[i], bytes_of(a, all));
    exchange_round(a->x);
    if (all.count == 0 || !signature_gives_result_to(call, a->self))
        return;
    for (int64_t i = 0; i < a->plan->leaf_count; i++) {
        const tree_leaf *part = &a->plan->leaves[i];
        a->plan->operands[i] =
            (reduce_term){.data = exchange_take(a->x, part->member, bytes_of(a, all)),
                          .additions = part->additions};
    }
    reduce_operands(a, a->plan->leaf_count, true, a->call->output, all);
    all_reduce_observe_whole(a->x, a->call);
}

void all_reduce_run(exchange *x, all_reduce_plan *plan, const collective *call) {
    if (!all_reduce_plan_for_call(plan, &x->members, &call->signature))
        exchange_fail(x, "ran out of memory");
    if (x->has_failed)
        return;
    reducer how = signature_reducer(&call->signature);
    all_reduce_call a = {.x = x,
                         .plan = plan,
                         .call = call,
                         .kind = call->signature.kind,
                         .how = how,
                         .self = x->members.self,
                         .host = plan->host_of[x->members.self],
                         .size = dtype_size(how.dtype),
                         .wide_size = dtype_size(reducer_wide_dtype(how))};
    size_t small = x->slowest->one_round_bytes;
    size_t bytes = bytes_of(&a, (span){.count = call->signature.count});
    bool is_small = bytes <= small &&
                    bytes * (size_t)plan->most_leaves * (size_t)(x->members.count - 1) <= small;
    if (is_small && !has_parts(&a))
        run_in_one_round(&a);
    else
        run_in_slices(&a);
}

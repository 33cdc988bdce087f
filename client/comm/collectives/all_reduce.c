/* Reduce-scatter, then all-gather. Each member owns a slice: it gets the others' terms for it,
 * joins them and shares the result.
 *
 * Where hosts have several members there are two levels. On each other host a slice has a proxy,
 * which joins the host's terms on the way in and passes the result round on the way out, so a slice
 * crosses the network once for each host and not for each member. */
#include <string.h>

#include "comm/collectives/all_reduce_plan.h"

enum { SLICE_ALIGNMENT = 16, MOST_STAGES = 5 };

/* While a member sends no more than this, one round in which everyone joins everything is faster.
 */
static const size_t SMALL_SHM_BYTES = 16 * KIB;
static const size_t SMALL_DIRECT_BYTES = 128 * KIB;

/* What is lent in shared memory takes no room in a round. */
static const size_t LENT_ROUND_BYTES = 4 * MIB;

typedef struct fold {
    exchange *x;
    const fold_plan *plan;
    const collective *call;
    Hpd__Call__Kind kind;
    reducer how;
    int32_t self;
    int32_t host;
    size_t size;      /* of an element */
    size_t wide_size; /* likewise, in a partial result */
    int64_t slice_length;
    int64_t piece_length;
} fold;

static bool has_parts(const fold *f) {
    return f->kind == HPD__CALL__KIND__REDUCE_SCATTER || f->kind == HPD__CALL__KIND__ALL_GATHER;
}

static span slice_of(const fold *f, int32_t owner) {
    return has_parts(f) ? collective_part(f->call, owner)
                        : span_piece((span){.first = 0, .count = f->call->signature.count},
                                     f->slice_length, owner);
}

static span piece_of(const fold *f, int32_t owner, int64_t index) {
    return span_piece(slice_of(f, owner), f->piece_length, index);
}

static size_t bytes_of(const fold *f, span elements) {
    return (size_t)elements.count * f->size;
}

static char *output_at(const fold *f, int32_t owner, span elements) {
    return collective_output_at(f->call, owner, elements.first);
}

static void put_leaves(const fold *f, int32_t member, int32_t owner, span elements) {
    for (int i = 0; i < f->plan->own_leaves && elements.count > 0; i++) {
        const char *terms = f->call->subtrees
                                ? collective_subtree(f->call, i) + (size_t)elements.first * f->size
                                : collective_input_at(f->call, owner, elements.first);
        exchange_put(f->x, member, terms, bytes_of(f, elements));
    }
}

static void join(const fold *f, int64_t term_count, bool is_whole, void *out, span elements) {
    if (f->x->has_failed)
        return;
    if (term_count > 1)
        reduce_terms(f->how, f->plan->joining, term_count, is_whole, out, (size_t)elements.count);
    else if (out != f->plan->joining[0].data)
        memcpy(out, f->plan->joining[0].data, bytes_of(f, elements));
}

static void offer_leaves(void *work, int64_t index) {
    const fold *f = work;
    for (int32_t owner = 0; owner < f->x->members.count; owner++)
        put_leaves(f, f->plan->has_two_levels ? fold_plan_proxy(f->plan, f->host, owner) : owner,
                   owner, piece_of(f, owner, index));
}

/* A branch of one leaf travels as it is. */
static size_t branch_bytes(const fold *f, const branch *joined, span elements) {
    return (size_t)elements.count * (joined->leaf_count > 1 ? f->wide_size : f->size);
}

static void join_branch(const fold *f, const branch *joined, int32_t owner, span elements) {
    for (int64_t i = 0; i < joined->leaf_count; i++) {
        const leaf *part = &f->plan->leaves[joined->first_leaf + i];
        f->plan->joining[i] =
            (reduce_term){.data = exchange_take(f->x, part->member, bytes_of(f, elements)),
                          .additions = part->additions_in_branch};
    }
    void *partial = exchange_scratch(f->x, branch_bytes(f, joined, elements));
    join(f, joined->leaf_count, false, partial, elements);
    exchange_put(f->x, owner, partial, branch_bytes(f, joined, elements));
}

static void join_on_host(void *work, int64_t index) {
    const fold *f = work;
    for (int32_t owner = 0; owner < f->x->members.count; owner++) {
        span elements = piece_of(f, owner, index);
        if (elements.count == 0 || fold_plan_proxy(f->plan, f->host, owner) != f->self)
            continue;
        for (int64_t i = 0; i < f->plan->branch_count; i++)
            if (f->plan->branches[i].host == f->host)
                join_branch(f, &f->plan->branches[i], owner, elements);
    }
}

/* Whether `member` gets a slice's result from its owner, and not by way of a proxy. */
static bool hears_from(const fold *f, int32_t member, int32_t owner) {
    if (f->kind == HPD__CALL__KIND__REDUCE)
        return member == f->call->signature.root;
    int32_t host = f->plan->host_of[member];
    return host == f->plan->host_of[owner] || member == fold_plan_proxy(f->plan, host, owner);
}

/* The root of a broadcast has the result already, in a buffer that may be read-only. */
static bool is_source(const fold *f, int32_t member) {
    return f->kind == HPD__CALL__KIND__BROADCAST && member == f->call->signature.root;
}

static void share(const fold *f, const void *result, span elements) {
    for (int32_t member = 0; member < f->x->members.count; member++)
        if (member != f->self && !is_source(f, member) && hears_from(f, member, f->self))
            exchange_put(f->x, member, result, bytes_of(f, elements));
}

static void *place_for_result(const fold *f, span elements) {
    if (f->kind == HPD__CALL__KIND__REDUCE_SCATTER)
        return output_at(f, f->self, (span){.first = elements.first - slice_of(f, f->self).first});
    if (!signature_gives_result_to(&f->call->signature, f->self))
        return exchange_scratch(f->x, bytes_of(f, elements));
    return output_at(f, f->self, elements);
}

static void join_slice(void *work, int64_t index) {
    const fold *f = work;
    span elements = piece_of(f, f->self, index);
    if (elements.count == 0)
        return;
    for (int64_t i = 0; i < f->plan->branch_count; i++) {
        const branch *part = &f->plan->branches[i];
        int32_t from = fold_plan_proxy(f->plan, part->host, f->self);
        f->plan->joining[i] =
            (reduce_term){.data = exchange_take(f->x, from, branch_bytes(f, part, elements)),
                          .additions = part->additions,
                          .is_wide = part->leaf_count > 1};
    }
    void *result = place_for_result(f, elements);
    if (f->plan->joining[0].is_wide && !f->x->has_failed)
        reduce_terms(f->how, f->plan->joining, f->plan->branch_count, true, result,
                     (size_t)elements.count);
    else
        join(f, f->plan->branch_count, true, result, elements);
    if (f->kind != HPD__CALL__KIND__REDUCE_SCATTER)
        share(f, result, elements);
}

static void offer_own_part(void *work, int64_t index) {
    const fold *f = work;
    span elements = piece_of(f, f->self, index);
    if (elements.count == 0)
        return;
    memmove(output_at(f, f->self, elements),
            (const char *)f->call->input + (size_t)(index * f->piece_length) * f->size,
            bytes_of(f, elements));
    share(f, output_at(f, f->self, elements), elements);
}

static void take_result(const fold *f, int32_t from, int32_t owner, span elements) {
    const void *result = exchange_take(f->x, from, bytes_of(f, elements));
    if (result)
        memcpy(output_at(f, owner, elements), result, bytes_of(f, elements));
}

static void pass_round_host(const fold *f, int32_t owner, span elements) {
    const int32_t *on_host = f->plan->by_host + f->plan->host_start[f->host];
    for (int32_t i = 0; i < f->plan->host_size[f->host]; i++)
        if (on_host[i] != f->self && !is_source(f, on_host[i]))
            exchange_put(f->x, on_host[i], output_at(f, owner, elements), bytes_of(f, elements));
}

static void take_from_owners(void *work, int64_t index) {
    const fold *f = work;
    for (int32_t owner = 0; owner < f->x->members.count; owner++) {
        span elements = piece_of(f, owner, index);
        if (owner == f->self || elements.count == 0 || !hears_from(f, f->self, owner))
            continue;
        if (!is_source(f, f->self))
            take_result(f, owner, owner, elements);

        if (f->kind != HPD__CALL__KIND__REDUCE && f->plan->host_of[owner] != f->host)
            pass_round_host(f, owner, elements);
    }
}

static void take_from_proxies(void *work, int64_t index) {
    const fold *f = work;
    for (int32_t owner = 0; owner < f->x->members.count; owner++) {
        span elements = piece_of(f, owner, index);
        if (elements.count > 0 && !is_source(f, f->self) && !hears_from(f, f->self, owner))
            take_result(f, fold_plan_proxy(f->plan, f->host, owner), owner, elements);
    }
}

static int list_stages(const fold *f, exchange_stage **stages) {
    int count = 0;
    if (f->kind == HPD__CALL__KIND__ALL_GATHER) {
        stages[count++] = offer_own_part;
    } else {
        stages[count++] = offer_leaves;
        if (f->plan->has_two_levels)
            stages[count++] = join_on_host;
        stages[count++] = join_slice;
    }
    if (f->kind == HPD__CALL__KIND__REDUCE_SCATTER)
        return count;
    stages[count++] = take_from_owners;
    if (f->plan->has_two_levels && f->kind != HPD__CALL__KIND__REDUCE)
        stages[count++] = take_from_proxies;
    return count;
}

/* So that a round holds a piece for every stage. */
static int64_t longest_piece(const fold *f, size_t round_bytes) {
    int64_t leaves = f->kind == HPD__CALL__KIND__ALL_GATHER ? 0 : f->plan->most_leaves;
    int64_t for_each_member = f->plan->has_two_levels ? 3 * leaves + 2 : leaves + 1;
    int64_t others = max_i64(f->x->members.count - !f->plan->has_two_levels, 1);
    size_t size = f->plan->has_two_levels ? f->wide_size : f->size;
    return max_i64((int64_t)(round_bytes / size) / (others * for_each_member), 1);
}

static bool lies_in_segment(const fold *f) {
    const shm_segment *memory = f->x->links->memory;
    bool is_inside =
        memory &&
        mapping_holds(&memory->own, (uintptr_t)f->call->output - (uintptr_t)memory->own.head, 1);
    for (int i = 0; is_inside && i < f->plan->own_leaves; i++)
        is_inside = mapping_holds(&memory->own,
                                  (uintptr_t)f->call->subtrees[i] - (uintptr_t)memory->own.head, 1);
    return is_inside;
}

/* Takes a round. */
static bool all_lie_in_segments(const fold *f) {
    bool own = lies_in_segment(f);
    for (int32_t member = 0; member < f->x->members.count; member++)
        exchange_put(f->x, member, &own, sizeof own);
    exchange_round(f->x);
    bool all = true;
    for (int32_t member = 0; member < f->x->members.count; member++) {
        const uint8_t *theirs = exchange_take(f->x, member, sizeof own);
        all = all && theirs && *theirs;
    }
    return all;
}

static void run_in_slices(fold *f) {
    exchange *x = f->x;
    f->slice_length =
        round_up(divide_up(f->call->signature.count, x->members.count), SLICE_ALIGNMENT);
    bool may_lend = f->call->subtrees && x->members.count > 1;
    bool lends_all = may_lend && x->members.route == HPD__ROUTE__SHM && all_lie_in_segments(f);
    x->lends_shared = may_lend;
    f->piece_length = longest_piece(f, lends_all ? LENT_ROUND_BYTES : x->round_bytes);
    int64_t longest = 0;
    for (int32_t owner = 0; owner < x->members.count; owner++)
        longest = max_i64(longest, slice_of(f, owner).count);
    exchange_stage *stages[MOST_STAGES];
    exchange_pipeline(x, stages, list_stages(f, stages), divide_up(longest, f->piece_length), f);
    if (may_lend)
        exchange_round(x);
}

/* The result may overwrite the terms before the others have them, so nothing is lent. */
static void run_in_one_round(const fold *f) {
    const signature *call = &f->call->signature;
    span all = {.first = 0, .count = call->count};
    f->x->lends = false;
    for (int i = 0; i < f->plan->own_leaves; i++)
        for (int32_t member = 0; member < f->x->members.count; member++)
            if (signature_gives_result_to(call, member))
                exchange_put(f->x, member, collective_subtree(f->call, i), bytes_of(f, all));
    exchange_round(f->x);
    if (all.count == 0 || !signature_gives_result_to(call, f->self))
        return;
    for (int64_t i = 0; i < f->plan->leaf_count; i++) {
        const leaf *part = &f->plan->leaves[i];
        f->plan->joining[i] =
            (reduce_term){.data = exchange_take(f->x, part->member, bytes_of(f, all)),
                          .additions = part->additions};
    }
    join(f, f->plan->leaf_count, true, f->call->output, all);
}

void fold_run(exchange *x, fold_plan *plan, const collective *call) {
    if (!fold_plan_for_call(plan, &x->members, &call->signature))
        exchange_note(x, FAIL(x->watch.why, "ran out of memory"));
    if (x->has_failed)
        return;
    reducer how = signature_reducer(&call->signature);
    fold f = {.x = x,
              .plan = plan,
              .call = call,
              .kind = call->signature.kind,
              .how = how,
              .self = x->members.self,
              .host = plan->host_of[x->members.self],
              .size = dtype_size(how.dtype),
              .wide_size = dtype_size(reducer_wide_dtype(how))};
    size_t small = x->members.route == HPD__ROUTE__SHM ? SMALL_SHM_BYTES : SMALL_DIRECT_BYTES;
    size_t bytes = bytes_of(&f, (span){.first = 0, .count = call->signature.count});
    bool is_small = bytes <= small &&
                    bytes * (size_t)plan->most_leaves * (size_t)(x->members.count - 1) <= small;
    if (is_small && !has_parts(&f))
        run_in_one_round(&f);
    else
        run_in_slices(&f);
}

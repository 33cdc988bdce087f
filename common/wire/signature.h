/* The signature of a collective call: all that its members must agree on. */
#pragma once

#include "common/failure.h"
#include "common/reduce/reduce.h"
#include "common/reduce/tree.h"
#include "common/text/text.h"
#include "common/wire/communicator_id.h"
#include "proto/hpd.pb-c.h"

/* The protocol's Call as a fixed struct, which can lie in shared memory. Fields that a kind does
 * not use are 0. */
typedef struct signature {
    uint64_t sequence;
    int64_t count;
    uint64_t counts_hash;
    int32_t terms;
    int32_t root;
    uint16_t kind;
    uint16_t dtype;
    uint32_t op;
    char label[NAME_SIZE];
} signature;

/* The `counts_hash` of parts that begin at `starts`, one for each member. It is never 0. */
uint64_t signature_hash_parts(const int64_t *starts, int64_t members);

/* The size of a signature without the unused end of its label. */
size_t signature_bytes(const signature *self);

bool signature_equal(const signature *a, const signature *b);

/* Converts a signature to the protocol's Call, which points to its label. */
Hpd__Call signature_to_call(const signature *self);

/* Converts a Call to a signature. Values past the fields' ranges come out as unknown ones. */
signature signature_from_call(const Hpd__Call *call);

static inline reducer signature_reducer(const signature *self) {
    return (reducer){.dtype = self->dtype, .op = (int)self->op, .terms = self->terms};
}

/* Whether hpd computes the call on the broker route, rather than relaying it. */
static inline bool signature_is_summed(const signature *self) {
    return self->kind == HPD__CALL__KIND__ALL_REDUCE || self->kind == HPD__CALL__KIND__REDUCE ||
           self->kind == HPD__CALL__KIND__BROADCAST;
}

/* The terms that a member brings to an all-reduce, reduce, reduce-scatter or broadcast. */
span signature_terms_of(const signature *self, int64_t members, int64_t member);

/* Whether a member gets the whole result of an all-reduce, reduce or broadcast. */
bool signature_gives_result_to(const signature *self, int64_t member);

/* The name of a reduction's op, such as "sum", or "unknown". */
const char *signature_op_name(uint32_t op);

/* Describes a call from the side of `rank`, as in `all-reduce 3 "loss" (sum of 4 float32)`. */
phrase signature_describe(const signature *self, uint64_t communicator_id, uint32_t rank);

/* Names two calls that differ, the lower rank's first, so that every worker says the same. */
void signature_explain_mismatch(failure *why, uint64_t communicator_id, uint32_t rank,
                                const signature *call, uint32_t other_rank, const signature *other);

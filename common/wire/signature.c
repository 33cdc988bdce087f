/* Compares, converts and describes the signatures of collective calls. */
#include "common/wire/signature.h"

#include <inttypes.h>
#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "common/dtype.h"

uint64_t signature_hash_parts(const int64_t *starts, int64_t members) {
    return XXH3_64bits(starts, (size_t)members * sizeof *starts) | 1;
}

size_t signature_bytes(const signature *self) {
    return offsetof(signature, label) + strlen(self->label) + 1;
}

bool signature_equal(const signature *a, const signature *b) {
    return memcmp(a, b, signature_bytes(a)) == 0;
}

Hpd__Call signature_to_call(const signature *self) {
    Hpd__Call call = HPD__CALL__INIT;
    call.sequence = self->sequence;
    call.kind = self->kind;
    call.label = (char *)self->label;
    call.dtype = self->dtype;
    call.op = self->op;
    call.count = self->count;
    call.counts_hash = self->counts_hash;
    call.terms = self->terms;
    call.root = self->root;
    return call;
}

static uint16_t narrow(uint32_t value) {
    return value < UINT16_MAX ? (uint16_t)value : UINT16_MAX;
}

signature signature_from_call(const Hpd__Call *call) {
    signature self = {.sequence = call->sequence,
                      .count = call->count,
                      .counts_hash = call->counts_hash,
                      .terms = call->terms,
                      .root = call->root,
                      .kind = narrow(call->kind),
                      .dtype = narrow(call->dtype),
                      .op = call->op};
    text_copy(self.label, sizeof self.label, call->label);
    return self;
}

span signature_terms_of(const signature *self, int64_t members, int64_t member) {
    if (self->kind == HPD__CALL__KIND__BROADCAST)
        return (span){.count = member == self->root};
    int64_t skipped = self->kind == HPD__CALL__KIND__REDUCE_SCATTER ? self->root : 0;
    return member < skipped ? (span){0}
                            : tree_share(self->terms, members - skipped, member - skipped);
}

bool signature_gives_result_to(const signature *self, int64_t member) {
    if (self->kind == HPD__CALL__KIND__BROADCAST)
        return member != self->root;
    return self->kind == HPD__CALL__KIND__ALL_REDUCE ||
           (self->kind == HPD__CALL__KIND__REDUCE && member == self->root);
}

static const struct {
    const char *name;
    const char *root_word; /* NULL if it has no root */
    bool reduces;
} KINDS[] = {
    [HPD__CALL__KIND__BARRIER] = {.name = "barrier"},
    [HPD__CALL__KIND__ALL_REDUCE] = {.name = "all-reduce", .reduces = true},
    [HPD__CALL__KIND__REDUCE] = {.name = "reduce", .root_word = "to", .reduces = true},
    [HPD__CALL__KIND__REDUCE_SCATTER] = {.name = "reduce-scatter", .reduces = true},
    [HPD__CALL__KIND__ALL_GATHER] = {.name = "all-gather"},
    [HPD__CALL__KIND__BROADCAST] = {.name = "broadcast", .root_word = "from"},
    [HPD__CALL__KIND__GATHER] = {.name = "gather", .root_word = "to"},
    [HPD__CALL__KIND__SCATTER] = {.name = "scatter", .root_word = "from"},
    [HPD__CALL__KIND__ALL_TO_ALL] = {.name = "all-to-all"},
    [HPD__CALL__KIND__SEND] = {.name = "send"},
};

const char *signature_op_name(uint32_t op) {
    static const char *const NAMES[] = {"sum", "mean",        "product",    "min",
                                        "max", "bitwise and", "bitwise or", "bitwise xor"};
    return op < COUNT_OF(NAMES) ? NAMES[op] : "unknown";
}

static phrase describe_data(const signature *self) {
    phrase data = {""};
    if (KINDS[self->kind].reduces)
        data = phrase_format("%s of ", signature_op_name(self->op));
    if (self->kind != HPD__CALL__KIND__ALL_TO_ALL)
        text_append(data.text, sizeof data.text, "%" PRId64 " ", self->count);
    text_append(data.text, sizeof data.text, "%s", dtype_name(self->dtype));
    if (self->counts_hash != 0)
        text_append(data.text, sizeof data.text, " in parts whose sizes have hash %08" PRIx32,
                    (uint32_t)self->counts_hash);
    if (KINDS[self->kind].root_word)
        text_append(data.text, sizeof data.text, " %s member %d", KINDS[self->kind].root_word,
                    self->root);
    return data;
}

enum { LABEL_BYTES_SHOWN = 100 };

phrase signature_describe(const signature *self, uint64_t communicator_id, uint32_t rank) {
    if (self->kind >= COUNT_OF(KINDS))
        return phrase_format("a call of unknown kind");
    uint32_t pair[2];
    bool is_pair = communicator_id_is_pair(communicator_id, pair);
    bool receives = is_pair && rank == pair[1];
    phrase out =
        phrase_format("%s %" PRIu64, receives ? "receive" : KINDS[self->kind].name, self->sequence);
    if (*self->label)
        text_append(out.text, sizeof out.text, " \"%.*s\"", LABEL_BYTES_SHOWN, self->label);
    if (strlen(self->label) > LABEL_BYTES_SHOWN)
        text_append(out.text, sizeof out.text, " (cut, with hash %08" PRIx32 ")",
                    (uint32_t)XXH3_64bits(self->label, strlen(self->label)));
    if (is_pair)
        text_append(out.text, sizeof out.text, " %s rank %u", receives ? "from" : "to",
                    pair[!receives]);
    if (self->kind != HPD__CALL__KIND__BARRIER)
        text_append(out.text, sizeof out.text, " (%s)", describe_data(self).text);
    if (communicator_id_group(communicator_id) != WORLD_GROUP)
        text_append(out.text, sizeof out.text, " in group %u",
                    communicator_id_group(communicator_id));
    text_make_printable(out.text, strlen(out.text), "");
    return out;
}

void signature_explain_mismatch(failure *why, uint64_t communicator_id, uint32_t rank,
                                const signature *call, uint32_t other_rank,
                                const signature *other) {
    if (rank > other_rank) {
        signature_explain_mismatch(why, communicator_id, other_rank, other, rank, call);
        return;
    }
    failure_format(why, "rank %u is in %s, but rank %u is in %s", rank,
                   signature_describe(call, communicator_id, rank).text, other_rank,
                   signature_describe(other, communicator_id, other_rank).text);
    if (call->kind == other->kind && call->terms != other->terms)
        text_append(why->text, sizeof why->text, ", of %d terms and not %d", other->terms,
                    call->terms);
}

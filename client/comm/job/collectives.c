/* The public collectives, hp_comm_all_reduce and the rest: checks their arguments, and turns each
 * into a call on a communicator. The algorithms are in comm/collectives/. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "comm/job/work.h"
#include "runtime/sized.h"

/* What a buffer holds on a member that uses it. */
typedef enum buffer_extent { NOTHING, WHOLE, OWN_PART, ALL_PARTS } buffer_extent;
typedef enum buffer_users { EVERYONE, ROOT, ALL_BUT_ROOT } buffer_users;

typedef struct buffer_rule {
    buffer_extent holds;
    buffer_users used_by;
} buffer_rule;

typedef struct call_rules {
    const char *name;
    buffer_rule input;
    buffer_rule output;
    bool reduces;
} call_rules;

static const call_rules RULES[] = {
    [HPD__CALL__KIND__BARRIER] = {.name = "barrier"},
    [HPD__CALL__KIND__ALL_REDUCE] = {.name = "all-reduce",
                                     .input = {.holds = WHOLE},
                                     .output = {.holds = WHOLE},
                                     .reduces = true},
    [HPD__CALL__KIND__REDUCE] = {.name = "reduce",
                                 .input = {.holds = WHOLE},
                                 .output = {.holds = WHOLE, .used_by = ROOT},
                                 .reduces = true},
    [HPD__CALL__KIND__REDUCE_SCATTER] = {.name = "reduce-scatter",
                                         .input = {.holds = ALL_PARTS},
                                         .output = {.holds = OWN_PART},
                                         .reduces = true},
    [HPD__CALL__KIND__ALL_GATHER] = {.name = "all-gather",
                                     .input = {.holds = OWN_PART},
                                     .output = {.holds = ALL_PARTS}},
    [HPD__CALL__KIND__BROADCAST] = {.name = "broadcast",
                                    .input = {.holds = WHOLE},
                                    .output = {.holds = WHOLE}},
    [HPD__CALL__KIND__GATHER] = {.name = "gather",
                                 .input = {.holds = OWN_PART},
                                 .output = {.holds = ALL_PARTS, .used_by = ROOT}},
    [HPD__CALL__KIND__SCATTER] = {.name = "scatter",
                                  .input = {.holds = ALL_PARTS, .used_by = ROOT},
                                  .output = {.holds = OWN_PART}},
    [HPD__CALL__KIND__ALL_TO_ALL] = {.name = "all-to-all",
                                     .input = {.holds = ALL_PARTS},
                                     .output = {.holds = ALL_PARTS}},
    [HPD__CALL__KIND__SEND] = {.name = "send",
                               .input = {.holds = WHOLE, .used_by = ROOT},
                               .output = {.holds = WHOLE, .used_by = ALL_BUT_ROOT}},
};

/* A caller's arguments. Those that a call does not have are 0. */
typedef struct call_request {
    Hpd__Call__Kind kind;
    const void *input;
    void *output;
    int64_t count;
    hp_dtype dtype;
    hp_comm_op op;
    int64_t member; /* the root or the peer */
    bool receives;
} call_request;

static bool check_count(hp_ctx *c, int64_t count) {
    return (count >= 0 && count <= WIRE_MAX_ELEMENTS) ||
           REJECT(c, "a count must be from 0 to 2^48, not %" PRId64, count);
}

static bool check_values(hp_ctx *c, const call_request *asked, const hp_comm_options *options,
                         const member_list *members) {
    const call_rules *rules = &RULES[asked->kind];
    bool has_parts = rules->input.holds == ALL_PARTS || rules->output.holds == ALL_PARTS;
    if (options->label && *options->label && !text_is_name(options->label))
        return REJECT(c, "a label must be at most %d bytes of printable UTF-8", NAME_SIZE - 1);
    if (options->counts && !has_parts)
        return REJECT(c, "it has no parts, so it takes no list of counts");
    if (!options->receive_counts !=
        !(options->counts && asked->kind == HPD__CALL__KIND__ALL_TO_ALL))
        return REJECT(c,
                      "receive_counts belongs with the counts of an all-to-all, which needs both");
    if ((options->input_parts && rules->input.holds != ALL_PARTS) ||
        (options->output_parts && rules->output.holds != ALL_PARTS))
        return REJECT(c, "a list of addresses is only for a buffer with a part for each member");
    if (!isfinite(options->timeout) || options->timeout < 0)
        return REJECT(c, "the timeout must be a positive number of seconds, not %g",
                      options->timeout);
    if (asked->member < 0 || asked->member >= members->count)
        return REJECT(c, "there is no member %" PRId64 " in a group of %d", asked->member,
                      members->count);
    if (asked->kind == HPD__CALL__KIND__SEND && asked->member == members->self)
        return REJECT(c, "member %d cannot be its own peer", members->self);
    if (asked->kind != HPD__CALL__KIND__BARRIER && dtype_size(asked->dtype) == 0)
        return REJECT(c, "%d is not an hp_dtype", asked->dtype);
    if (rules->reduces && !reducer_is_valid((reducer){.dtype = asked->dtype, .op = asked->op}))
        return REJECT(c, "%s has no op %d (%s)", dtype_name(asked->dtype), asked->op,
                      signature_op_name(asked->op));
    return options->counts || check_count(c, asked->count);
}

static bool add_up(hp_ctx *c, const int64_t *counts, int64_t each, int32_t members,
                   int64_t *starts) {
    starts[0] = 0;
    for (int32_t member = 0; member < members; member++) {
        int64_t count = counts ? counts[member] : each;
        if (!check_count(c, count) || !check_count(c, starts[member] + count))
            return false;
        starts[member + 1] = starts[member] + count;
    }
    return true;
}

static bool are_equal(const int64_t *counts, int32_t members) {
    for (int32_t member = 1; member < members; member++)
        if (counts[member] != counts[0])
            return false;
    return true;
}

/* Works out where the parts begin. Gives the block that holds those lists, if any. */
static int64_t *lay_out_parts(hp_ctx *c, collective *call, const hp_comm_options *options,
                              int32_t members) {
    signature *described = &call->signature;
    bool is_all_to_all = described->kind == HPD__CALL__KIND__ALL_TO_ALL;
    if (!is_all_to_all && (!options->counts || are_equal(options->counts, members))) {
        described->count = options->counts ? options->counts[0] : described->count;
        check_count(c, described->count);
        return NULL;
    }
    int64_t *starts = memory_array(c, (size_t)members + 1, 2 * sizeof *starts);
    if (!starts || !add_up(c, options->counts, described->count, members, starts))
        return starts;
    call->starts = starts;
    if (is_all_to_all) {
        call->output_starts = starts + members + 1;
        add_up(c, options->receive_counts, described->count, members, starts + members + 1);
    }
    described->count = is_all_to_all ? 0 : starts[members];
    described->counts_hash = is_all_to_all ? 0 : signature_hash_parts(starts, members);
    return starts;
}

static bool copy_addresses(hp_ctx *c, const collective *call, const int64_t *starts,
                           const void *given, int32_t members, void **copy) {
    memcpy(copy, given, (size_t)members * sizeof *copy);
    for (int32_t member = 0; member < members; member++)
        if (!copy[member] &&
            (starts ? starts[member + 1] - starts[member] : call->signature.count) > 0)
            return REJECT(c, "the part for member %d is NULL", member);
    return true;
}

/* Copies the addresses of parts that lie apart. Gives the block that holds them, if any. */
static void **take_addresses(hp_ctx *c, collective *call, const hp_comm_options *options,
                             int32_t members) {
    bool has_any = (options->input_parts || options->output_parts) && ctx_ok(c);
    void **copies = has_any ? memory_array(c, (size_t)members, 2 * sizeof *copies) : NULL;
    const int64_t *output_starts = call->output_starts ? call->output_starts : call->starts;
    if (copies && options->input_parts &&
        copy_addresses(c, call, call->starts, options->input_parts, members, copies))
        call->input_parts = copies;
    if (copies && options->output_parts &&
        copy_addresses(c, call, output_starts, options->output_parts, members, copies + members))
        call->output_parts = copies + members;
    return copies;
}

/* The addresses of a buffer on this member, and of its own data inside it. */
typedef struct buffer_range {
    uintptr_t first;
    uintptr_t end;
    uintptr_t own;
} buffer_range;

static buffer_range find_range(const collective *call, const member_list *members, buffer_rule rule,
                               const void *buffer, const int64_t *starts) {
    bool is_root = members->self == call->signature.root;
    if (rule.holds == NOTHING || rule.used_by == (is_root ? ALL_BUT_ROOT : ROOT))
        return (buffer_range){0};
    span own = collective_part(call, members->self);
    int64_t count = rule.holds == OWN_PART ? own.count : call->signature.count;
    if (rule.holds == ALL_PARTS)
        count = starts ? starts[members->count] : members->count * count;
    size_t size = dtype_size(call->signature.dtype);
    uintptr_t first = (uintptr_t)buffer;
    return (buffer_range){.first = first,
                          .end = first + (size_t)count * size,
                          .own = first + (rule.holds == ALL_PARTS ? (size_t)own.first * size : 0)};
}

static bool check_buffers(hp_ctx *c, const collective *call, const member_list *members) {
    const call_rules *rules = &RULES[call->signature.kind];
    buffer_range input = find_range(call, members, rules->input, call->input, call->starts);
    buffer_range output = find_range(call, members, rules->output, call->output,
                                     call->output_starts ? call->output_starts : call->starts);
    if (call->input_parts)
        input = (buffer_range){0};
    if (call->output_parts)
        output = (buffer_range){0};
    if ((input.end > 0 && !call->input) || (output.end > 0 && !call->output))
        return REJECT(c, "the %s is NULL", input.end > 0 && !call->input ? "input" : "output");
    bool overlap = input.first < input.end && output.first < output.end &&
                   input.first < output.end && output.first < input.end;
    return !overlap || (input.own == output.own && !call->output_starts) ||
           REJECT(c, "the input and the output overlap");
}

static communicator *choose_communicator(hp_ctx *c, const hp_group *group,
                                         const call_request *asked) {
    int32_t self = group_members(group)->self;
    int32_t peer = (int32_t)asked->member;
    if (asked->kind != HPD__CALL__KIND__SEND)
        return group->communicator;
    return asked->receives ? group_pair(c, group, peer, self) : group_pair(c, group, self, peer);
}

static void submit(hp_ctx *c, const call_request *asked, const hp_comm_options *options,
                   communicator *used) {
    const member_list *members = &used->exchange.members;
    collective call = {
        .signature =
            {
                .count = asked->count,
                .terms = RULES[asked->kind].reduces ? members->count
                                                    : asked->kind == HPD__CALL__KIND__BROADCAST,
                .root = asked->kind == HPD__CALL__KIND__SEND ? 0 : (int32_t)asked->member,
                .kind = (uint16_t)asked->kind,
                .dtype = (uint16_t)asked->dtype,
                .op = asked->op,
            },
        .input = asked->input,
        .output = asked->output,
        .timeout = options->timeout,
        .is_deferred = options->is_deferred != 0,
    };
    if (options->label)
        memcpy(call.signature.label, options->label, strlen(options->label));
    call_lists lists = {.starts = lay_out_parts(c, &call, options, members->count)};
    lists.addresses = take_addresses(c, &call, options, members->count);
    if (ctx_ok(c) && check_buffers(c, &call, members)) {
        c->op_name = NULL; /* the job's errors name the call themselves */
        work_submit(c, used, &call, lists, options->work);
    } else {
        call_lists_free(c, lists);
    }
}

static hp_status run(hp_ctx *c, const call_request *asked, const hp_comm_options *given) {
    hp_comm_options options;
    SIZED_READ(c, &options, given, "hp_comm_options");
    if (options.work)
        *options.work = NULL;
    if (!ctx_ok(c))
        return hp_check(c);
    const char *outer = c->op_name;
    c->op_name = asked->receives ? "receive" : RULES[asked->kind].name;
    const hp_group *group = group_resolve(c, options.group);
    communicator *used = group && check_values(c, asked, &options, group_members(group))
                             ? choose_communicator(c, group, asked)
                             : NULL;
    if (used)
        submit(c, asked, &options, used);
    c->op_name = outer;
    return c->status;
}

hp_status hp_comm_all_reduce(hp_ctx *c, const void *input, void *output, int64_t count,
                             hp_dtype dtype, hp_comm_op op, const hp_comm_options *options) {
    call_request asked = {.kind = HPD__CALL__KIND__ALL_REDUCE,
                          .input = input,
                          .output = output,
                          .count = count,
                          .dtype = dtype,
                          .op = op};
    return run(c, &asked, options);
}

hp_status hp_comm_reduce(hp_ctx *c, const void *input, void *output, int64_t count, hp_dtype dtype,
                         hp_comm_op op, int64_t root, const hp_comm_options *options) {
    call_request asked = {.kind = HPD__CALL__KIND__REDUCE,
                          .input = input,
                          .output = output,
                          .count = count,
                          .dtype = dtype,
                          .op = op,
                          .member = root};
    return run(c, &asked, options);
}

hp_status hp_comm_reduce_scatter(hp_ctx *c, const void *input, void *output, int64_t count,
                                 hp_dtype dtype, hp_comm_op op, const hp_comm_options *options) {
    call_request asked = {.kind = HPD__CALL__KIND__REDUCE_SCATTER,
                          .input = input,
                          .output = output,
                          .count = count,
                          .dtype = dtype,
                          .op = op};
    return run(c, &asked, options);
}

hp_status hp_comm_all_gather(hp_ctx *c, const void *input, void *output, int64_t count,
                             hp_dtype dtype, const hp_comm_options *options) {
    call_request asked = {.kind = HPD__CALL__KIND__ALL_GATHER,
                          .input = input,
                          .output = output,
                          .count = count,
                          .dtype = dtype};
    return run(c, &asked, options);
}

hp_status hp_comm_gather(hp_ctx *c, const void *input, void *output, int64_t count, hp_dtype dtype,
                         int64_t root, const hp_comm_options *options) {
    call_request asked = {.kind = HPD__CALL__KIND__GATHER,
                          .input = input,
                          .output = output,
                          .count = count,
                          .dtype = dtype,
                          .member = root};
    return run(c, &asked, options);
}

hp_status hp_comm_scatter(hp_ctx *c, const void *input, void *output, int64_t count, hp_dtype dtype,
                          int64_t root, const hp_comm_options *options) {
    call_request asked = {.kind = HPD__CALL__KIND__SCATTER,
                          .input = input,
                          .output = output,
                          .count = count,
                          .dtype = dtype,
                          .member = root};
    return run(c, &asked, options);
}

hp_status hp_comm_all_to_all(hp_ctx *c, const void *input, void *output, int64_t count,
                             hp_dtype dtype, const hp_comm_options *options) {
    call_request asked = {.kind = HPD__CALL__KIND__ALL_TO_ALL,
                          .input = input,
                          .output = output,
                          .count = count,
                          .dtype = dtype};
    return run(c, &asked, options);
}

hp_status hp_comm_broadcast(hp_ctx *c, void *buffer, int64_t count, hp_dtype dtype, int64_t root,
                            const hp_comm_options *options) {
    call_request asked = {.kind = HPD__CALL__KIND__BROADCAST,
                          .input = buffer,
                          .output = buffer,
                          .count = count,
                          .dtype = dtype,
                          .member = root};
    return run(c, &asked, options);
}

hp_status hp_comm_barrier(hp_ctx *c, const hp_comm_options *options) {
    call_request asked = {.kind = HPD__CALL__KIND__BARRIER};
    return run(c, &asked, options);
}

hp_status hp_comm_send(hp_ctx *c, const void *input, int64_t count, hp_dtype dtype, int64_t peer,
                       const hp_comm_options *options) {
    call_request asked = {.kind = HPD__CALL__KIND__SEND,
                          .input = input,
                          .count = count,
                          .dtype = dtype,
                          .member = peer};
    return run(c, &asked, options);
}

hp_status hp_comm_receive(hp_ctx *c, void *output, int64_t count, hp_dtype dtype, int64_t peer,
                          const hp_comm_options *options) {
    call_request asked = {.kind = HPD__CALL__KIND__SEND,
                          .output = output,
                          .count = count,
                          .dtype = dtype,
                          .member = peer,
                          .receives = true};
    return run(c, &asked, options);
}

bool hp_comm_probe(hp_ctx *c, int64_t peer, const hp_comm_options *given) {
    enum { SENDER = 0 }; /* its number in a pair's communicator */
    hp_comm_options options;
    const hp_group *group = SIZED_READ(c, &options, given, "hp_comm_options") && job_check(c)
                                ? group_resolve(c, options.group)
                                : NULL;
    if (!group)
        return false;
    const member_list *members = group_members(group);
    if (peer < 0 || peer >= members->count || peer == members->self)
        return REJECT(c, "probe: member %d has no peer %" PRId64 " in a group of %d", members->self,
                      peer, members->count);
    communicator *pair = group_pair(c, group, (int32_t)peer, members->self);
    if (!pair || c->comm->job->skips_collectives)
        return false;
    bool has_begun;
    failure why;
    return communicator_probe(pair, SENDER, &has_begun, &why) ? has_begun : job_report(c, why.text);
}

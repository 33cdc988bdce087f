/* Drives hpd's core without sockets, and reads what it does as a trace. Peer n is rank n - 1. */
#include <stdlib.h>

#include "daemon/core/core.h"
#include "support/support.h"

enum { LEASE = 10, TIMEOUT = 30, EPOCH = 7, LAUNCHER = 9 };

static core *daemon_core;
static double now;
static uint64_t last_id;
static char trace[2048];

static void trace_message(const update_message *message) {
    Hpd__Reply *reply =
        wire_unpack(&hpd__reply__descriptor, message->reply.data, message->reply.size);
    text_append(
        trace, sizeof trace, "%s%d<%s", *trace ? " " : "", (int)message->peer,
        protobuf_c_message_descriptor_get_field(&hpd__reply__descriptor, reply->body_case)->name);
    if (reply->body_case == HPD__REPLY__BODY_REFUSAL)
        text_append(trace, sizeof trace, "(%s)", reply->refusal->reason);
    if (reply->body_case == HPD__REPLY__BODY_DECISION)
        text_append(trace, sizeof trace, "(%d)", (int)reply->decision->steps_done);
    if (reply->body_case == HPD__REPLY__BODY_JOINED)
        text_append(trace, sizeof trace, "(%u)", reply->joined->rank_slot->rank);
    for (size_t i = 0; reply->body_case == HPD__REPLY__BODY_MESH && i < reply->mesh->n_ranks; i++)
        text_append(trace, sizeof trace, ":%u", reply->mesh->ranks[i]);
    wire_free(reply);
}

static const char *step(core_event event) {
    if (!daemon_core)
        daemon_core = core_create(&(core_config){.epoch = EPOCH, .pid = 1, .lease = LEASE}, now);
    update out = {0};
    core_handle_event(daemon_core, &event, now, &out);
    *trace = '\0';
    if (out.writes.count > 0)
        text_append(trace, sizeof trace, "store");
    for (size_t i = 0; i < out.messages.count; i++)
        trace_message(out.messages.items[i]);
    update_clear(&out);
    return trace;
}

static const char *send_as(peer_id peer, uint64_t id, Hpd__Request *request) {
    Hpd__RankSlot rank_slot = HPD__RANK_SLOT__INIT;
    rank_slot.job = 1;
    rank_slot.rank = (uint32_t)peer - 1;
    rank_slot.token = 100 + peer;
    request->version = HPD__PROTOCOL__VERSION;
    request->id = id;
    request->rank_slot = &rank_slot;
    return step((core_event){.kind = CORE_REQUEST,
                             .peer = peer,
                             .request = request,
                             .caller = &(principal){.name = "user"}});
}

static const char *join_as(peer_id peer, int32_t rank, uint32_t world_size, const char *host) {
    Hpd__Join join = {PROTOBUF_C_MESSAGE_INIT(&hpd__join__descriptor),
                      .job = "j",
                      .job_id = 1,
                      .world_size = world_size,
                      .rank = rank,
                      .token = 100 + peer,
                      .host = (char *)host,
                      .pid = 50 + (uint32_t)peer,
                      .kernels = "k",
                      .device = "",
                      .release = "r",
                      .timeout = TIMEOUT};
    return send_as(peer, ++last_id, WIRE_REQUEST(JOIN, join, &join));
}

static void form_job(uint32_t size) {
    for (uint32_t rank = 0; rank < size; rank++)
        join_as(rank + 1, (int32_t)rank, size, "h");
}

static Hpd__Vote yes(uint64_t steps_done) {
    static Hpd__GenerationId generation = {PROTOBUF_C_MESSAGE_INIT(&hpd__generation_id__descriptor),
                                           .epoch = EPOCH, .counter = 1};
    Hpd__Vote vote = HPD__VOTE__INIT;
    vote.generation = &generation;
    vote.steps_done = steps_done;
    vote.number = steps_done + 1;
    return vote;
}

static const char *cast(peer_id peer, uint64_t id, Hpd__Vote vote) {
    return send_as(peer, id, WIRE_REQUEST(VOTE, vote, &vote));
}

static const char *leave(peer_id peer) {
    return send_as(peer, ++last_id, WIRE_REQUEST(LEAVE, leave, &(Hpd__Leave)HPD__LEAVE__INIT));
}

static const char *declare_mesh(peer_id peer, uint32_t outer, uint32_t inner) {
    Hpd__Axis axes[] = {
        {PROTOBUF_C_MESSAGE_INIT(&hpd__axis__descriptor), .name = "dp", .size = outer},
        {PROTOBUF_C_MESSAGE_INIT(&hpd__axis__descriptor), .name = "tp", .size = inner}};
    Hpd__Mesh mesh = {PROTOBUF_C_MESSAGE_INIT(&hpd__mesh__descriptor), .name = "m", .n_axes = 2,
                      .axes = (Hpd__Axis *[]){&axes[0], &axes[1]}};
    return send_as(peer, ++last_id, WIRE_REQUEST(MESH, mesh, &mesh));
}

static const char *register_weight(peer_id peer, Hpd__Dtype dtype, int64_t rows) {
    Hpd__Placement replicate = HPD__PLACEMENT__INIT;
    Hpd__Layout layout = {PROTOBUF_C_MESSAGE_INIT(&hpd__layout__descriptor),
                          .name = "w",
                          .n_shape = 2,
                          .shape = (int64_t[]){rows, 4},
                          .dtype = dtype,
                          .mesh = "m",
                          .n_placements = 2,
                          .placements = (Hpd__Placement *[]){&replicate, &replicate}};
    Hpd__Layouts batch = {PROTOBUF_C_MESSAGE_INIT(&hpd__layouts__descriptor), .n_layouts = 1,
                          .layouts = (Hpd__Layout *[]){&layout}};
    return send_as(peer, ++last_id, WIRE_REQUEST(LAYOUTS, layouts, &batch));
}

static const char *reserve(uint32_t world_size, uint32_t count) {
    Hpd__Reserve request = {PROTOBUF_C_MESSAGE_INIT(&hpd__reserve__descriptor), .job = "j",
                            .world_size = world_size, .count = count};
    return send_as(LAUNCHER, ++last_id, WIRE_REQUEST(RESERVE, reserve, &request));
}

/* Ticks, with heartbeats from peers 1 to `beating`, until a tick refuses somebody. */
static double seconds_until_refusal(peer_id beating) {
    double start = now;
    do {
        now += 0.5;
        for (peer_id peer = 1; peer <= beating; peer++)
            send_as(peer, 0,
                    WIRE_REQUEST(HEARTBEAT, heartbeat, &(Hpd__Heartbeat)HPD__HEARTBEAT__INIT));
    } while (!strstr(step((core_event){.kind = CORE_TICK}), "refusal") && now - start < 1000);
    return now - start;
}

#define EXPECT_IN(text, part) ck_assert_msg(strstr(text, part) != NULL, "%s", trace)

TEST(a_job_is_stored_and_starts_when_its_last_worker_joins) {
    ck_assert_str_eq(join_as(2, 1, 2, "h"), "store 2<joined(1)");
    ck_assert_str_eq(join_as(1, -1, 2, "h"), "store 1<joined(0) 1<generation 2<generation");
}

TEST(a_repeated_join_keeps_its_rank_but_a_second_claim_is_refused) {
    join_as(1, -1, 3, "h");
    ck_assert_str_eq(join_as(1, -1, 3, "h"), "1<joined(0)");
    ck_assert_str_eq(join_as(2, 0, 3, "h"), "2<refusal(rank 0 of job j is taken by pid 51 on h)");
    ck_assert_str_eq(join_as(2, 1, 2, "h"), "2<refusal(job j exists with world size 3, not 2)");
    ck_assert_str_eq(join_as(2, 1, 3, "h"), "2<joined(1)");
}

TEST(a_step_commits_when_all_have_voted_and_stores_nothing) {
    form_job(3);
    ck_assert_str_eq(cast(2, 20, yes(0)), "");
    ck_assert_str_eq(cast(1, 20, yes(0)), "");
    ck_assert_str_eq(cast(3, 20, yes(0)), "1<decision(1) 2<decision(1) 3<decision(1)");
}

TEST(a_repeated_vote_counts_once_and_gets_its_decision_again) {
    form_job(2);
    cast(1, 20, yes(0));
    ck_assert_str_eq(cast(1, 20, yes(0)), "");
    cast(2, 20, yes(0));
    ck_assert_str_eq(cast(2, 21, yes(1)), "");
    ck_assert_str_eq(cast(1, 20, yes(0)), "1<decision(1)");
    ck_assert_str_eq(cast(1, 21, yes(1)), "1<decision(2) 2<decision(2)");
}

TEST(one_workers_fault_fails_the_step_for_all) {
    form_job(2);
    cast(1, 20, yes(0));
    Hpd__Heartbeat no = {PROTOBUF_C_MESSAGE_INIT(&hpd__heartbeat__descriptor),
                         .fault = "rank 1: broken"};
    ck_assert_str_eq(send_as(2, 0, WIRE_REQUEST(HEARTBEAT, heartbeat, &no)),
                     "store 1<refusal(job j failed: rank 1: broken) 2<refusal(job j failed: rank "
                     "1: broken) 2<done");
}

TEST(replicas_with_different_checksums_do_not_commit) {
    form_job(2);
    Hpd__Vote vote = yes(0);
    vote.checksum = "a";
    cast(1, 20, vote);
    vote.checksum = "b";
    EXPECT_IN(cast(2, 20, vote),
              "replicas differ in the vote on step 1: rank 0 has a, but rank 1 has b");
}

TEST(a_vote_from_another_generation_or_a_stranger_is_fenced) {
    form_job(2);
    Hpd__Vote vote = yes(0);
    vote.generation = &(Hpd__GenerationId){PROTOBUF_C_MESSAGE_INIT(&hpd__generation_id__descriptor),
                                           .epoch = EPOCH - 1, .counter = 1};
    ck_assert_str_eq(cast(1, 20, vote), "");
    EXPECT_IN(cast(3, 20, yes(0)), "3<refusal(hpd does not know this worker");
    ck_assert_str_eq(cast(2, 20, yes(0)), "");
}

TEST(a_lost_connection_fails_the_job_at_once) {
    form_job(2);
    ck_assert_str_eq(
        step((core_event){.kind = CORE_PEER_LOST, .peer = 2}),
        "store 1<refusal(job j failed: rank 1 (pid 52 on h) died or lost its connection to hpd)");
}

TEST(a_silent_worker_ends_with_its_lease) {
    form_job(2);
    ck_assert_double_eq(seconds_until_refusal(1), LEASE + 0.5);
    EXPECT_IN(trace, "rank 1 (pid 52 on h) was silent for 10 s");
}

TEST(time_that_hpd_itself_was_stopped_is_not_held_against_workers) {
    form_job(2);
    now += 5 * LEASE;
    ck_assert_str_eq(step((core_event){.kind = CORE_TICK}), "");
}

TEST(a_live_worker_that_never_votes_is_named_at_the_timeout) {
    form_job(3);
    cast(2, 20, yes(0));
    ck_assert_double_eq(seconds_until_refusal(3), TIMEOUT + 0.5);
    EXPECT_IN(trace, "rank 1 waited 30 s (HP_TIMEOUT) for ranks 0, 2 in the vote on step 1");
}

TEST(workers_that_never_join_are_named_at_the_timeout) {
    reserve(3, 3);
    now += 10 * TIMEOUT; /* nobody waits yet */
    join_as(1, 0, 3, "h");
    ck_assert_double_eq(seconds_until_refusal(1), TIMEOUT + 0.5);
    EXPECT_IN(trace, "ranks 1, 2 did not join within 30 s");
}

TEST(leaving_fails_the_job_only_if_somebody_then_waits) {
    form_job(2);
    ck_assert_str_eq(leave(2), "store 2<done");
    EXPECT_IN(cast(1, 20, yes(0)), "rank 0 waits in the vote on step 1, but rank 1 left the job");
}

TEST(a_worker_that_leaves_as_lost_is_named_with_its_reason_and_not_its_error) {
    form_job(2);
    Hpd__Leave lost = {PROTOBUF_C_MESSAGE_INIT(&hpd__leave__descriptor), .error = "an error",
                       .loss = "has lost its device cuda:0"};
    EXPECT_IN(send_as(2, ++last_id, WIRE_REQUEST(LEAVE, leave, &lost)),
              "1<refusal(job j failed: rank 1 (pid 52 on h) has lost its device cuda:0)");
}

TEST(a_mesh_keeps_each_hosts_ranks_together_and_must_fit_the_job) {
    for (peer_id peer = 1; peer <= 4; peer++)
        join_as(peer, -1, 4, peer % 2 ? "a" : "b");
    ck_assert_str_eq(declare_mesh(1, 3, 2),
                     "1<refusal(mesh m (dp=3,tp=2) has 6 places, but the job has 4 workers)");
    ck_assert_str_eq(declare_mesh(1, 2, 2), "store 1<mesh:0:2:1:3");
    ck_assert_str_eq(declare_mesh(2, 2, 2), "2<mesh:0:2:1:3");
    EXPECT_IN(declare_mesh(3, 4, 1),
              "workers disagree on m: rank 0 has dp=2,tp=2, but rank 2 has dp=4,tp=1");
}

TEST(ranks_that_disagree_on_a_shape_are_both_named_and_told) {
    form_job(2);
    declare_mesh(1, 2, 1);
    ck_assert_str_eq(register_weight(2, HPD__DTYPE__FLOAT32, 3), "store 2<done");
    EXPECT_IN(register_weight(1, HPD__DTYPE__FLOAT32, 5),
              "2<refusal(job j failed: workers disagree on w: rank 0 has float32 [5, 4]");
    EXPECT_IN(trace, "but rank 1 has float32 [3, 4]");
}

TEST(ranks_that_disagree_on_a_dtype_are_refused) {
    form_job(2);
    declare_mesh(1, 2, 1);
    register_weight(1, HPD__DTYPE__FLOAT32, 3);
    EXPECT_IN(register_weight(2, HPD__DTYPE__FLOAT64, 3), "but rank 1 has float64 [3, 4]");
}

TEST(an_impossible_layout_is_refused_and_harms_nothing) {
    form_job(2);
    EXPECT_IN(register_weight(1, HPD__DTYPE__FLOAT32, 3), "which job j does not have");
    declare_mesh(1, 2, 1);
    EXPECT_IN(register_weight(1, HPD__DTYPE__FLOAT32, INT64_MAX), "impossible shape");
    EXPECT_IN(register_weight(1, (Hpd__Dtype)99, 3), "unknown dtype 99");
    ck_assert_str_eq(register_weight(1, HPD__DTYPE__FLOAT32, 3), "store 1<done");
}

TEST(a_worker_that_starts_after_its_job_has_failed_is_told_why) {
    ck_assert_str_eq(reserve(2, 2), "store 9<reserved");
    Hpd__Launched ended = {PROTOBUF_C_MESSAGE_INIT(&hpd__launched__descriptor), .rank = 1,
                           .ticket = 1, .cause = "exited with status 3"};
    Hpd__LauncherReport launcher_report = {
        PROTOBUF_C_MESSAGE_INIT(&hpd__launcher_report__descriptor),
        .job_id = 1,
        .job = "j",
        .n_workers = 1,
        .workers = (Hpd__Launched *[]){&ended},
        .gives_up = ""};
    send_as(LAUNCHER, ++last_id, WIRE_REQUEST(LAUNCHER_REPORT, launcher_report, &launcher_report));
    ck_assert_str_eq(join_as(1, 0, 2, "h"),
                     "1<refusal(job j failed: rank 1 never joined: it exited with status 3)");
}

TEST(reserved_ranks_are_not_given_away_and_go_with_their_launcher) {
    reserve(3, 2);
    ck_assert_str_eq(join_as(3, -1, 3, "h"), "3<joined(2)");
    EXPECT_IN(step((core_event){.kind = CORE_PEER_LOST, .peer = LAUNCHER}),
              "3<refusal(job j failed: rank 0 never joined: it lost its launcher)");
}

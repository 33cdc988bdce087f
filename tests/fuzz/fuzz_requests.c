/* Fuzzes hpd's core and broker with requests, among ticks, lost connections and restarts. Most get
 * the rank slot, generation and vote round that their client has heard of, as they would otherwise
 * all be refused at once. */
#include <string.h>

#include "common/layout/layout.h"
#include "common/program/must.h"
#include "fuzz.h"
#include "stage.h"
#include "tape.h"

enum { MOST_PAYLOADS = 3, MOST_MOVES = 100 };

/* What a request is made with, beside its fields. */
typedef struct send_options {
    uint8_t clients; /* a bit for each that sends it */
    bool is_as_given;
    bool is_stranger;
    int payloads;
    size_t payload_bytes;
} send_options;

static void set_copy(void *field, const ProtobufCMessage *value) {
    void **place = field;
    wire_free(*place);
    *place = must(wire_copy(value));
}

static void *find_generation_field(Hpd__Request *request) {
    switch (request->body_case) {
    case HPD__REQUEST__BODY_HEARTBEAT:
        return &request->heartbeat->generation;
    case HPD__REQUEST__BODY_VOTE:
        return &request->vote->generation;
    case HPD__REQUEST__BODY_LINK:
        return &request->link->generation;
    case HPD__REQUEST__BODY_GROUP:
        return &request->group->generation;
    case HPD__REQUEST__BODY_REJOIN:
        return &request->rejoin->generation;
    case HPD__REQUEST__BODY_OFFER:
        return &request->offer->generation;
    case HPD__REQUEST__BODY_PROBE:
        return &request->probe->generation;
    default:
        return NULL;
    }
}

/* Adds the expected values to the numbers that the tape gave, so that 0 is right and others are
 * near. */
static void make_plausible(const stage *hpd, stage_client *sender, Hpd__Request *request) {
    request->version = HPD__PROTOCOL__VERSION;
    request->id += ++sender->requests;
    set_copy(&request->rank_slot, &sender->rank_slot.base);
    if (find_generation_field(request))
        set_copy(find_generation_field(request), &sender->generation.base);
    if (request->progress)
        request->progress->generation += sender->generation.counter;
    Hpd__Request__BodyCase body = request->body_case;
    if (body == HPD__REQUEST__BODY_VOTE && request->vote) {
        request->vote->number += sender->commits + 1;
        request->vote->steps_done += sender->steps_done;
    }
    if (body == HPD__REQUEST__BODY_REJOIN)
        request->rejoin->daemon += hpd->identity;
    if (body == HPD__REQUEST__BODY_LAUNCHER_REPORT)
        request->launcher_report->job_id += sender->rank_slot.job;
    if (body == HPD__REQUEST__BODY_CHUNK)
        request->chunk->member += sender->rank_slot.rank;
    if (body == HPD__REQUEST__BODY_PIECE) {
        request->piece->from += sender->rank_slot.rank;
        request->piece->to ^= sender->rank_slot.rank;
    }
    if (body == HPD__REQUEST__BODY_FINISH)
        request->finish->member += sender->rank_slot.rank;
}

static void deliver(stage *hpd, peer_id peer, const Hpd__Request *request,
                    const send_options *how) {
    principal caller = {.name = how->is_stranger ? "stranger" : "user"};
    if (!broker_serves(request)) {
        stage_step(hpd,
                   &(core_event){
                       .kind = CORE_REQUEST, .peer = peer, .request = request, .caller = &caller});
        return;
    }
    zmq_msg_t payloads[MOST_PAYLOADS];
    for (int i = 0; i < how->payloads; i++) {
        zmq_msg_init_size(&payloads[i], how->payload_bytes);
        memset(zmq_msg_data(&payloads[i]), 1, how->payload_bytes);
    }
    broker_take(hpd->broker, peer, &caller, request, payloads, how->payloads);
    for (int i = 0; i < how->payloads; i++)
        zmq_msg_close(&payloads[i]);
}

/* Each client sends its own copy. A Join without a name, or a Rejoin without a Join, gets the usual
 * one. */
static void send_from_each(stage *hpd, const Hpd__Request *base, const send_options *how,
                           const Hpd__Join *usual) {
    for (int i = 0; i < STAGE_CLIENTS; i++) {
        if (!(how->clients >> i & 1))
            continue;
        stage_client *sender = &hpd->clients[i];
        Hpd__Request *request = must(wire_copy(&base->base));
        Hpd__Join own = *usual;
        own.rank = i;
        own.token += (uint64_t)i;
        own.job_id = request->body_case == HPD__REQUEST__BODY_REJOIN ? sender->rank_slot.job : 0;
        if (request->body_case == HPD__REQUEST__BODY_JOIN && !*request->join->job)
            set_copy(&request->join, &own.base);
        if (request->body_case == HPD__REQUEST__BODY_REJOIN && !request->rejoin->join)
            set_copy(&request->rejoin->join, &own.base);
        if (!how->is_as_given)
            make_plausible(hpd, sender, request);
        deliver(hpd, (peer_id)i + 1, request, how);
        wire_free(request);
    }
}

static void send_any(stage *hpd, tape *input, const Hpd__Join *usual) {
    uint8_t bits = tape_byte(input);
    send_options how = {
        .clients = (uint8_t)~bits, .is_as_given = bits >> 4 == 1, .is_stranger = bits >> 4 == 2};
    Hpd__Request *request = tape_message(input, &hpd__request__descriptor);
    if (request && request->body_case >= HPD__REQUEST__BODY_CHUNK &&
        request->body_case <= HPD__REQUEST__BODY_PIECE) {
        how.payloads = (int)tape_below(input, MOST_PAYLOADS + 1);
        how.payload_bytes = tape_byte(input);
    }
    if (request)
        send_from_each(hpd, request, &how, usual);
    wire_free(request);
}

/* The first clients join one job, and may then make a trainer, so that it is protected. */
static void start_job(stage *hpd, tape *input, const Hpd__Join *usual, mesh_description *mesh) {
    const send_options all = {.clients = (uint8_t)((1 << usual->world_size) - 1)};
    Hpd__Vote create_trainer = HPD__VOTE__INIT;
    create_trainer.kind = HPD__VOTE__KIND__CREATE_TRAINER;
    create_trainer.mesh = &mesh->mesh;
    send_from_each(hpd, WIRE_REQUEST(JOIN, join, &(Hpd__Join)HPD__JOIN__INIT), &all, usual);
    if (tape_below(input, 2) == 0)
        return;
    send_from_each(hpd, WIRE_REQUEST(MESH, mesh, &mesh->mesh), &all, usual);
    send_from_each(hpd, WIRE_REQUEST(VOTE, vote, &create_trainer), &all, usual);
}

static void let_time_pass(stage *hpd, tape *input) {
    static const double SECONDS[] = {0.1, 0.5, 1};
    double step = SECONDS[tape_below(input, COUNT_OF(SECONDS))];
    for (uint32_t ticks = 1 + tape_below(input, 8); ticks > 0; ticks--) {
        hpd->now += step;
        stage_step(hpd, &(core_event){.kind = CORE_TICK});
        broker_tick(hpd->broker);
    }
}

static Hpd__Join choose_job(tape *input, mesh_description *mesh) {
    static const char *const MESHES[] = {"dp=2", "dp=1", "dp=3", "dp=2,tp=2", "dp=2,shard=2"};
    mesh_parse(mesh, MESH_USUAL_NAME, MESHES[tape_below(input, COUNT_OF(MESHES))], &(failure){""});
    Hpd__Join join = HPD__JOIN__INIT;
    join.job = (char *)"job";
    join.host = (char *)"a";
    join.kernels = (char *)"b";
    join.token = 1;
    join.timeout = 4;
    join.world_size = (uint32_t)mesh_count_places(&mesh->mesh);
    join.min_workers = tape_below(input, join.world_size + 1);
    join.route = tape_below(input, HPD__ROUTE__SHM + 1);
    join.shm_namespace = tape_below(input, 2);
    return join;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    enum { START, TIME, LOSS, RESTART, NEW_TOKENS, MOVES = 12 /* the others are requests */ };
    tape input = {.next = data, .left = size};
    stage hpd;
    mesh_description mesh;
    Hpd__Join usual = choose_job(&input, &mesh);
    stage_open(&hpd);
    for (int moves = 0; input.left > 0 && moves < MOST_MOVES; moves++) {
        uint32_t move = tape_below(&input, MOVES);
        if (move == START)
            start_job(&hpd, &input, &usual, &mesh);
        else if (move == TIME)
            let_time_pass(&hpd, &input);
        else if (move == LOSS)
            stage_step(&hpd, &(core_event){.kind = CORE_PEER_LOST,
                                           .peer = 1 + tape_below(&input, STAGE_CLIENTS)});
        else if (move == RESTART)
            stage_restart(&hpd, tape_below(&input, 2));
        else if (move == NEW_TOKENS)
            usual.token += STAGE_CLIENTS;
        else
            send_any(&hpd, &input, &usual);
    }
    stage_restart(&hpd, false);
    stage_close(&hpd);
    return 0;
}

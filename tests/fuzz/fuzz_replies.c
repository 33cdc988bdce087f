/* Fuzzes hpd's replies to a worker's session, which asks what a program would. */
#include "comm/control/session.h"
#include "fuzz.h"
#include "tape.h"

enum { TIMEOUT = 5, MOST_AT_ONCE = 100 };

static void send_all(session *self, double now) {
    for (int count = 0;; count++) {
        packed sent = session_next_message(self, now);
        if (!sent.data)
            return;
        free(sent.data);
        REQUIRE(count < MOST_AT_ONCE, "the session does not stop talking");
    }
}

/* An id of 1 stands for that of the open request. */
static void receive(session *self, tape *input, double now) {
    Hpd__Reply *reply = tape_message(input, &hpd__reply__descriptor);
    if (!reply)
        return;
    reply->id = reply->id == 1 ? self->request_id : reply->id;
    session_receive(self, reply, now);
}

static void give_rank_slot(session *self, double now) {
    Hpd__RankSlot rank_slot = HPD__RANK_SLOT__INIT;
    rank_slot.token = 1;
    Hpd__Joined joined = HPD__JOINED__INIT;
    joined.rank_slot = &rank_slot;
    joined.lease = 2;
    Hpd__Reply *reply = wire_copy(&WIRE_REPLY(JOINED, joined, &joined)->base);
    reply->id = self->request_id;
    session_receive(self, reply, now);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    enum {
        JOINED_REPLY,
        ASK,
        ENTER,
        TIME,
        DISCONNECT,
        BREAK,
        GIVE_UP,
        MOVES = 12 /* others are replies */
    };
    tape input = {.next = data, .left = size};
    Hpd__Join join = HPD__JOIN__INIT;
    join.world_size = 1 + tape_below(&input, 3);
    Hpd__Request *const requests[] = {WIRE_REQUEST(VOTE, vote, &(Hpd__Vote)HPD__VOTE__INIT),
                                      WIRE_REQUEST(LINK, link, &(Hpd__Link)HPD__LINK__INIT),
                                      WIRE_REQUEST(GROUP, group, &(Hpd__Group)HPD__GROUP__INIT),
                                      WIRE_REQUEST(MESH, mesh, &(Hpd__Mesh)HPD__MESH__INIT),
                                      WIRE_REQUEST(FACT, fact, &(Hpd__Fact)HPD__FACT__INIT),
                                      WIRE_REQUEST(LEAVE, leave, &(Hpd__Leave)HPD__LEAVE__INIT)};
    session self;
    double now = 1;
    session_init(&self, "here", TIMEOUT, now);
    session_ask(&self, WIRE_REQUEST(JOIN, join, &join), now);
    while (input.left > 0) {
        uint32_t move = tape_below(&input, MOVES);
        if (move == JOINED_REPLY)
            give_rank_slot(&self, now);
        else if (move == ASK && !self.request && self.rank_slot.token != 0)
            session_ask(&self, requests[tape_below(&input, COUNT_OF(requests))], now);
        else if (move == ENTER && self.generation)
            session_enter(&self);
        else if (move == TIME)
            session_tick(&self, now += 0.9);
        else if (move == DISCONNECT)
            session_disconnect(&self, now);
        else if (move == BREAK)
            session_break_link(&self, "broken");
        else if (move == GIVE_UP)
            session_give_up(&self, "given up");
        else
            receive(&self, &input, now);
        send_all(&self, now);
    }
    session_destroy(&self);
    return 0;
}

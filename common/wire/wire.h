/* Packs and unpacks the protocol's messages. */
#pragma once

#include <stdbool.h>

#include "common/macros.h"
#include "proto/hpd.pb-c.h"

#define WIRE_IPC "ipc://"
#define WIRE_TCP "tcp://"
#define WIRE_SYSTEM_ENDPOINT WIRE_IPC "/run/hpd/hpd.sock"

#define WIRE_MAX_REQUEST (4 * MIB) /* bytes in one frame to hpd */
#define WIRE_MAX_REPLY (64 * MIB)

#define WIRE_MAX_ELEMENTS ((int64_t)1 << 48) /* in a collective */

enum { WIRE_MAX_WORLD_SIZE = 4096, WIRE_MAX_GROUPS = 4096, WIRE_HEARTBEATS_PER_LEASE = 10 };

/* A pointer to an envelope around one body, which lasts to the end of the enclosing block:
 * WIRE_REQUEST(VOTE, vote, &my_vote). */
#define WIRE_REQUEST(CASE, field, body)                                  \
    (&(Hpd__Request){PROTOBUF_C_MESSAGE_INIT(&hpd__request__descriptor), \
                     .body_case = HPD__REQUEST__BODY_##CASE, .field = (body)})
#define WIRE_REPLY(CASE, field, body)                                \
    (&(Hpd__Reply){PROTOBUF_C_MESSAGE_INIT(&hpd__reply__descriptor), \
                   .body_case = HPD__REPLY__BODY_##CASE, .field = (body)})
#define WIRE_RECORD(CASE, field, body)                                 \
    (&(Hpd__Record){PROTOBUF_C_MESSAGE_INIT(&hpd__record__descriptor), \
                    .body_case = HPD__RECORD__BODY_##CASE, .field = (body)})

/* A serialized message. `data` comes from malloc, and is NULL if memory ran out. */
typedef struct packed {
    uint8_t *data;
    size_t size;
} packed;

packed wire_pack(const ProtobufCMessage *message);

/* These two set the message's protocol version, and pack it. */
packed wire_pack_request(Hpd__Request *request);
packed wire_pack_reply(Hpd__Reply *reply);

/* A message for wire_free, or NULL if the bytes are malformed or would take too much memory. */
void *wire_unpack(const ProtobufCMessageDescriptor *type, const void *data, size_t size);

/* A deep copy for wire_free, or NULL. */
void *wire_copy(const ProtobufCMessage *message);

void wire_free(void *message);

/* The rest of an endpoint that begins with `scheme`, or NULL. */
const char *wire_after_scheme(const char *endpoint, const char *scheme);

/* Packs messages, and unpacks them under a memory budget. */
#include "common/wire/wire.h"

#include <stdlib.h>
#include <string.h>

/* Our messages grow about 6 times when unpacked. Crafted ones reach 67. The base is for a list of
 * vacant ranks. */
enum { BUDGET_GROWTH = 16, BUDGET_BASE = 1024 * 1024 };

packed wire_pack(const ProtobufCMessage *message) {
    packed result = {.size = protobuf_c_message_get_packed_size(message)};
    result.data = malloc(result.size + 1);
    if (result.data)
        protobuf_c_message_pack(message, result.data);
    return result;
}

packed wire_pack_request(Hpd__Request *request) {
    request->version = HPD__PROTOCOL__VERSION;
    return wire_pack(&request->base);
}

packed wire_pack_reply(Hpd__Reply *reply) {
    reply->version = HPD__PROTOCOL__VERSION;
    return wire_pack(&reply->base);
}

static void *allocate_from_budget(void *remaining_bytes, size_t size) {
    size_t *remaining = remaining_bytes;
    if (size > *remaining)
        return NULL;
    *remaining -= size;
    return malloc(size);
}

static void release(void *remaining_bytes, void *memory) {
    (void)remaining_bytes;
    free(memory);
}

void *wire_unpack(const ProtobufCMessageDescriptor *type, const void *data, size_t size) {
    size_t remaining = BUDGET_BASE + BUDGET_GROWTH * size;
    ProtobufCAllocator allocator = {
        .alloc = allocate_from_budget, .free = release, .allocator_data = &remaining};
    return protobuf_c_message_unpack(type, &allocator, size, data);
}

void *wire_copy(const ProtobufCMessage *message) {
    packed bytes = wire_pack(message);
    if (!bytes.data)
        return NULL;
    void *copy = protobuf_c_message_unpack(message->descriptor, NULL, bytes.size, bytes.data);
    free(bytes.data);
    return copy;
}

void wire_free(void *message) {
    if (message)
        protobuf_c_message_free_unpacked(message, NULL);
}

const char *wire_after_scheme(const char *endpoint, const char *scheme) {
    size_t length = strlen(scheme);
    return strncmp(endpoint, scheme, length) == 0 ? endpoint + length : NULL;
}

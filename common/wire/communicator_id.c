/* Packs a communicator's group and ranks into its id, as the protocol defines it. */
#include "common/wire/communicator_id.h"

enum { GROUP_SHIFT = 32, PAIR_BIT = 1 << 30, RANK_BITS = 15, RANK_MASK = (1 << RANK_BITS) - 1 };

uint64_t communicator_id_of_group(uint32_t group) {
    return (uint64_t)group << GROUP_SHIFT;
}

uint64_t communicator_id_of_pair(uint32_t group, uint32_t sender, uint32_t receiver) {
    return communicator_id_of_group(group) | PAIR_BIT | sender << RANK_BITS | receiver;
}

uint32_t communicator_id_group(uint64_t communicator_id) {
    return (uint32_t)(communicator_id >> GROUP_SHIFT);
}

bool communicator_id_is_pair(uint64_t communicator_id, uint32_t ranks[2]) {
    ranks[0] = (uint32_t)(communicator_id >> RANK_BITS & RANK_MASK);
    ranks[1] = (uint32_t)(communicator_id & RANK_MASK);
    return communicator_id & PAIR_BIT;
}

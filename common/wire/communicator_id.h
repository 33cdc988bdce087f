/* A lane is an ordered series of calls: those of one group, or the sends from one of its members to
 * another. Lanes do not wait for each other. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { WORLD_GROUP = 0 };

uint64_t communicator_id_of_group(uint32_t group);
uint64_t communicator_id_of_pair(uint32_t group, uint32_t sender, uint32_t receiver);
uint32_t communicator_id_group(uint64_t communicator_id);

/* If the lane is a pair's, gives the ranks of the sender and the receiver. */
bool communicator_id_is_pair(uint64_t communicator_id, uint32_t ranks[2]);

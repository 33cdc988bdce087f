/* The ids of communicators. A communicator is an ordered series of calls: those of one group, or
 * the sends from one of its members to another. Communicators do not wait for each other. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { WORLD_GROUP = 0 };

uint64_t communicator_id_of_group(uint32_t group);
uint64_t communicator_id_of_pair(uint32_t group, uint32_t sender, uint32_t receiver);

/* The group that a communicator belongs to. */
uint32_t communicator_id_group(uint64_t communicator_id);

/* Whether the communicator is a pair's. If so, `ranks` gets the ranks of the sender and the
 * receiver. */
bool communicator_id_is_pair(uint64_t communicator_id, uint32_t ranks[2]);

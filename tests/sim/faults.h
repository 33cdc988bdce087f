/* The simulator's fault injection. */
#pragma once

#include "world.h"

/* Strikes if a fault is due, and acts as the operator. */
void faults_run(world *w);

/* May bring the next fault forward to a commit, which is when a fault is most telling. */
void faults_consider_commit(world *w);

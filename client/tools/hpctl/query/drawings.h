/* Meshes and layouts as grids of text on standard output. */
#pragma once

#include "proto/hpd.pb-c.h"

/* Draws each of a report's meshes, with the rank and host at every place. */
void draw_meshes(const Hpd__Report *report);

/* Draws the report's first layout, with the ranks that hold each block. */
void draw_layout(const Hpd__Report *report);

/* The view for `hpctl why`: who waits for whom, and who has been the straggler. */
#pragma once

#include "hpctl/query/table.h"
#include "proto/hpd.pb-c.h"

void why_rows(table *out, const char *address, const Hpd__Report *report);

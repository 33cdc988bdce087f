/* Decides whether hpd may listen at an address. */
#pragma once

#include "common/failure.h"
#include "common/text/text.h"

/* Whether the address has a form that hpd serves. */
bool endpoint_check(const char *address, bool may_use_tcp, failure *why);

/* As endpoint_check, for HTTP's [HOST:]PORT, where the port may be * for a free one. */
bool endpoint_check_http(const char *address, failure *why);

/* Splits an HTTP address into its host and its port. Gives the port, with "0" for a free one. */
phrase endpoint_split_http(const char *address, phrase *host);

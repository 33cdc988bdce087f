/* hpd's /metrics, for Prometheus. */
#pragma once

#include "daemon/http/request.h"

/* The metrics in Prometheus's text format. */
http_response metrics_get(const http_request *request);

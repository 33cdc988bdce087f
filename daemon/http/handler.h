/* What hpd serves at each path over HTTP. */
#pragma once

#include "daemon/http/request.h"

/* Answers a GET request. */
http_response handler_get(const http_request *request);

/* The static files of hpd's web page. */
#pragma once

#include "daemon/http/request.h"

/* Gives the file at a path. False if the page has no such file. */
bool assets_get(const char *path, http_response *out);

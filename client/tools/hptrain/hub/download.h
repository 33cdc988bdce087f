/* Brings one file's contents into the cache. */
#pragma once

#include "hptrain/hub/cache.h"
#include "hptrain/hub/http.h"

/* Makes the blob of the file that `described` is the hub's answer on, unless the cache has it. A
 * download that is cut off stays in the cache, and the next goes on from there. */
bool hub_download(hub_client *client, const hub_cache *cache, const char *commit, const char *file,
                  const hub_answer *described, failure *why);

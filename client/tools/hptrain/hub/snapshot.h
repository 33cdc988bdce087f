/* The files of one commit of a model that hptrain reads, from the cache or else from the hub. */
#pragma once

#include "common/program/list.h"
#include "hptrain/hub/cache.h"
#include "hptrain/hub/http.h"

typedef struct hub_snapshot {
    hub_client client;
    hub_cache cache;
    const char *revision;
    phrase commit;        /* "" until it is known */
    bool needs_tokenizer; /* if the commit has one */
    bool needs_weights;
    bool needs_terms; /* its card and licence, if they can be had */
    bool is_hub_away; /* a step has made do with the cache, so later ones that can will too */
    list not_found;   /* of names: the files that a server has denied, without naming the commit */
} hub_snapshot;

void hub_snapshot_close(hub_snapshot *self);

/* Each of these takes one step. A failure does not name the model. */

/* Sets `commit` to the revision's, as the hub tells it, or else as the cache remembers it. */
bool hub_snapshot_resolve(hub_snapshot *self, failure *why);

/* Fetches the small files: the settings of the model or adapter, the tokenizer, the template and
 * the terms. */
bool hub_snapshot_fetch_settings(hub_snapshot *self, failure *why);

/* After hub_snapshot_fetch_settings: fetches the weights of the model or adapter, if they are
 * needed. They come last, so a snapshot that has them lacks nothing else. */
bool hub_snapshot_fetch_weights(hub_snapshot *self, failure *why);

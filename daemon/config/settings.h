/* hpd's settings, from its flags and its configuration file. */
#pragma once

#include "common/failure.h"
#include "common/program/list.h"
#include "common/wire/route.h"
#include "daemon/core/state/config.h"

#define USUAL_CONFIG_PATH "/etc/hpd/hpd.conf"

/* Each field has the name of its flag. A text that is not set is NULL. */
typedef struct daemon_settings {
    const char *config;
    bool check_config;
    bool transient;

    /* These hold until hpd stops: */
    list listen;
    const char *state_dir;
    const char *http;
    const char *server_key;
    bool insecure;
    bool trusted_network;
    double lease;
    Hpd__Route route;
    int64_t broker_memory; /* bytes */

    /* A reload changes these: */
    const char *authorized_keys;
    list admins;
    list viewers;
    bool http_public;
    int64_t max_message; /* bytes */
    int64_t max_connections;
    core_limits limits;

    const char *route_name;
    list texts; /* from the file, which the fields above point into */
} daemon_settings;

/* Reads the flags and the file. A flag overrides the file. Wrong flags exit as in flags_parse,
 * except in a reload. Clear `out` whether or not it succeeds. */
bool settings_load(daemon_settings *out, int argc, char **argv, bool is_reload, failure *why);
void settings_clear(daemon_settings *self);

/* The first setting that differs though a reload cannot change it, or NULL. */
const char *settings_find_fixed_change(const daemon_settings *running,
                                       const daemon_settings *reloaded);

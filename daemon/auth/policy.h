/* Who a client is, and what it may do: hpd's settings together with the keys that they name. */
#pragma once

#include <sys/types.h>

#include "common/wire/zap.h"
#include "daemon/auth/keyring.h"
#include "daemon/config/settings.h"
#include "daemon/core/core.h"

typedef struct policy {
    daemon_settings settings;
    keyring keys;
    key_pair server_key;
} policy;

/* Loads the settings and the keys, or gives NULL with `why`. It exits as settings_load does. */
policy *policy_load(int argc, char **argv, bool is_reload, failure *why);
void policy_destroy(policy *self);

/* Makes the next bind of `socket`, to `address`, ask callers who they are. */
void policy_guard(const policy *self, void *socket, const char *address);

/* Whether a caller may connect. The credential that it gets then comes with each of its messages.
 */
bool policy_admit(const policy *self, const zap_request *request, phrase *credential);

/* Finds who has a credential. False if the credential's key has been revoked since. `out` borrows
 * from the policy and the credential. */
bool policy_identify(const policy *self, const char *credential, principal *out);

/* Finds who a caller over HTTP is, given its user if that is known. `out` borrows `name`. */
void policy_identify_http(const policy *self, const uid_t *user, phrase *name, principal *out);

/* Turns Unix credentials and keys into names and roles. A key's name means the same person as the
 * local user of that name. */
#include "daemon/auth/policy.h"

#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/program/log.h"
#include "common/program/must.h"
#include "common/wire/wire.h"

#define DOMAIN_LOCAL "local"
#define DOMAIN_REMOTE "remote"
#define LOCAL_ADDRESS "localhost:"

/* The first character of a credential. A name or a key follows. */
enum {
    CREDENTIAL_ANYONE = '*',
    CREDENTIAL_OPERATOR = 'o',
    CREDENTIAL_USER = 'u',
    CREDENTIAL_KEY = 'k'
};

/* No user or key has such a name. */
static const principal ANYONE = {.name = "(anyone)", .is_admin = true};
static const principal UNKNOWN_USER = {.name = "(unknown)", .is_admin = false};

policy *policy_load(int argc, char **argv, bool is_reload, failure *why) {
    policy *self = must_allocate(1, sizeof *self);
    const daemon_settings *given = &self->settings;
    if (settings_load(&self->settings, argc, argv, is_reload, why) &&
        (!given->server_key || (key_load_pair(given->server_key, &self->server_key, why) &&
                                keyring_load(&self->keys, given->authorized_keys, why))))
        return self;
    policy_destroy(self);
    return NULL;
}

void policy_destroy(policy *self) {
    if (!self)
        return;
    settings_clear(&self->settings);
    keyring_clear(&self->keys);
    free(self);
}

void policy_guard(const policy *self, void *socket, const char *address) {
    if (wire_after_scheme(address, WIRE_IPC))
        zap_guard(socket, DOMAIN_LOCAL);
    else if (self->settings.insecure)
        zap_guard(socket, DOMAIN_REMOTE);
    else
        zap_guard_with_key(socket, DOMAIN_REMOTE, &self->server_key);
}

/* Root and hpd's own user could read its database anyway. */
static phrase credential_of_user(uid_t user) {
    char kind = user == 0 || user == geteuid() ? CREDENTIAL_OPERATOR : CREDENTIAL_USER;
    const struct passwd *known = getpwuid(user);
    if (known && text_is_name(known->pw_name))
        return phrase_format("%c%s", kind, known->pw_name);
    return phrase_format("%cuid-%u", kind, user);
}

static bool admit_local(const char *address, phrase *credential) {
    const char *peer_ids = wire_after_scheme(address, LOCAL_ADDRESS);
    int64_t user;
    if (!peer_ids ||
        !text_to_integer(phrase_format("%.*s", (int)strcspn(peer_ids, ":"), peer_ids).text, &user))
        return false;
    *credential = credential_of_user((uid_t)user);
    return true;
}

bool policy_admit(const policy *self, const zap_request *request, phrase *credential) {
    bool is_local = strcmp(request->domain.text, DOMAIN_LOCAL) == 0;
    if (self->settings.insecure) {
        *credential = phrase_format("%c", CREDENTIAL_ANYONE);
        return true;
    }
    if (is_local || !request->has_key)
        return is_local && admit_local(request->address.text, credential);
    *credential = phrase_format("%c%s", CREDENTIAL_KEY, key_to_wire(&request->key).text);
    if (keyring_find(&self->keys, credential->text + 1))
        return true;
    log_line(LOG_LEVEL_WARNING, "refused %s, whose key %s is not authorized", request->address.text,
             key_public_word(&request->key).text);
    return false;
}

static bool is_listed(const list *names, const char *name) {
    for (size_t i = 0; i < names->count; i++)
        if (strcmp(names->items[i], name) == 0)
            return true;
    return false;
}

bool policy_identify(const policy *self, const char *credential, principal *out) {
    const char *rest = credential + 1;
    const keyring_entry *entry =
        *credential == CREDENTIAL_KEY ? keyring_find(&self->keys, rest) : NULL;
    if (entry)
        *out = (principal){.name = entry->name, .is_admin = entry->is_admin};
    else if (*credential == CREDENTIAL_OPERATOR || *credential == CREDENTIAL_USER)
        *out = (principal){.name = rest,
                           .is_admin = *credential == CREDENTIAL_OPERATOR ||
                                       is_listed(&self->settings.admins, rest)};
    else if (*credential == CREDENTIAL_ANYONE)
        *out = ANYONE;
    else
        return false;
    return true;
}

/* HTTP only reads, so there an admin is whoever may read every job. */
void policy_identify_http(const policy *self, const uid_t *user, phrase *name, principal *out) {
    *out = UNKNOWN_USER;
    if (user) {
        *name = credential_of_user(*user);
        policy_identify(self, name->text, out);
    }
    out->is_admin = out->is_admin || self->settings.insecure || self->settings.http_public ||
                    (user && is_listed(&self->settings.viewers, out->name));
}

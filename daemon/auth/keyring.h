/* The authorized keys: a file with a line `NAME ROLE KEY` for each. */
#pragma once

#include "common/program/list.h"
#include "common/wire/keys.h"

typedef struct keyring_entry {
    char key[KEY_WIRE_SIZE]; /* as from key_to_wire */
    char name[NAME_SIZE];
    bool is_admin;
} keyring_entry;

/* All zeros is an empty keyring. */
typedef struct keyring {
    list entries;
    void *by_key;
} keyring;

/* Reads the file. Clear the keyring whether or not this succeeds. */
bool keyring_load(keyring *out, const char *path, failure *why);
void keyring_clear(keyring *self);

/* A key's entry, or NULL if the key is not authorized. */
const keyring_entry *keyring_find(const keyring *self, const char *key);

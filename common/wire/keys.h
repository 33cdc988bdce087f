/* CURVE keys, and the words and files that hold them.
 *
 * A key is one word, such as "hpd1-public-" and 64 hexadecimal digits. So it is safe in a shell,
 * and a secret one cannot be taken for a public one. A key's file has that word on a line of its
 * own, and may have comments that begin with '#'. */
#pragma once

#include "common/failure.h"
#include "common/text/text.h"

enum { KEY_BYTES = 32, KEY_WIRE_SIZE = 41 /* with its NUL */ };

typedef struct curve_key {
    uint8_t bytes[KEY_BYTES];
} curve_key;

typedef struct key_pair {
    curve_key public_key;
    curve_key secret_key;
} key_pair;

bool key_generate(key_pair *out, failure *why);

phrase key_public_word(const curve_key *public_key);
phrase key_secret_word(const key_pair *pair);

/* Parses a public key's word. `why` never quotes the word, which may be a secret. */
bool key_parse_public(const char *word, curve_key *out, failure *why);

/* These two load a key. `source` is a file's path or the word itself. A secret that every user can
 * read is refused. */
bool key_load_public(const char *source, curve_key *out, failure *why);
bool key_load_pair(const char *source, key_pair *out, failure *why);

/* The short form that the protocol uses, which is ZeroMQ's Z85. */
phrase key_to_wire(const curve_key *key);
bool key_from_wire(const char *text, curve_key *out);

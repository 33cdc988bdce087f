/* libcurl and libcrypto, loaded when they are first needed. With the libraries that they bring in,
 * they would cost every start of hptrain about 6 MiB and 10 ms. */
#pragma once

#include <curl/curl.h>
#include <openssl/evp.h>

#include "common/failure.h"

typedef struct curl_library {
    __typeof__(curl_easy_init) *init;
    __typeof__(curl_easy_cleanup) *cleanup;
    __typeof__(curl_easy_reset) *reset;
    __typeof__(curl_easy_setopt) *setopt;
    __typeof__(curl_easy_perform) *perform;
    __typeof__(curl_easy_getinfo) *getinfo;
    __typeof__(curl_easy_strerror) *strerror;
} curl_library;

typedef struct crypto_library {
    __typeof__(EVP_MD_CTX_new) *create;
    __typeof__(EVP_MD_CTX_free) *destroy;
    __typeof__(EVP_sha1) *sha1;
    __typeof__(EVP_sha256) *sha256;
    __typeof__(EVP_DigestInit) *init;
    __typeof__(EVP_DigestUpdate) *update;
    __typeof__(EVP_DigestFinal) *final;
} crypto_library;

/* Each library then stays loaded until the program ends. */
bool curl_library_load(curl_library *out, failure *why);
bool crypto_library_load(crypto_library *out, failure *why);

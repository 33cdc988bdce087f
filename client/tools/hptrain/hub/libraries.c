/* Fills the tables of libcurl's and libcrypto's functions through dlopen. */
#include "hptrain/hub/libraries.h"

#include <dlfcn.h>
#include <openssl/opensslv.h>

#define CURL_SONAME "libcurl.so.4"
#define CRYPTO_SONAME "libcrypto.so." OPENSSL_MSTR(OPENSSL_SHLIB_VERSION)

/* Sets a table's field to the function of this name, and yields whether there is one. */
#define FIND(library, field, name) ((*(void **)&(field) = dlsym(library, #name)) != NULL)

static bool fail_to_load(const char *package, failure *why) {
    return FAIL(why, "the hub needs %s; install it, or give a folder (%s)", package, dlerror());
}

bool curl_library_load(curl_library *out, failure *why) {
    void *library = dlopen(CURL_SONAME, RTLD_LAZY | RTLD_LOCAL);
    return (library && FIND(library, out->init, curl_easy_init) &&
            FIND(library, out->cleanup, curl_easy_cleanup) &&
            FIND(library, out->reset, curl_easy_reset) &&
            FIND(library, out->setopt, curl_easy_setopt) &&
            FIND(library, out->perform, curl_easy_perform) &&
            FIND(library, out->getinfo, curl_easy_getinfo) &&
            FIND(library, out->strerror, curl_easy_strerror)) ||
           fail_to_load("libcurl", why);
}

bool crypto_library_load(crypto_library *out, failure *why) {
    void *library = dlopen(CRYPTO_SONAME, RTLD_LAZY | RTLD_LOCAL);
    return (library && FIND(library, out->create, EVP_MD_CTX_new) &&
            FIND(library, out->destroy, EVP_MD_CTX_free) && FIND(library, out->sha1, EVP_sha1) &&
            FIND(library, out->sha256, EVP_sha256) && FIND(library, out->init, EVP_DigestInit) &&
            FIND(library, out->update, EVP_DigestUpdate) &&
            FIND(library, out->final, EVP_DigestFinal)) ||
           fail_to_load("OpenSSL", why);
}

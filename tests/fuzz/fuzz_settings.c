/* The files that an operator writes: hpd's settings, its authorized keys, and a key. */
#include <sys/stat.h>

#include "daemon/auth/keyring.h"
#include "daemon/config/settings.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    file_path path = scratch_write("file", data, size);
    chmod(path.text, S_IRUSR | S_IWUSR);

    failure why = {""};
    daemon_settings read;
    REQUIRE(settings_load(&read, 3, (char *[]){"hpd", "--config", path.text, NULL}, false, &why) ||
                *why.text,
            "");
    settings_clear(&read);

    keyring keys;
    keyring_load(&keys, path.text, &why);
    keyring_clear(&keys);

    key_load_public(path.text, &(curve_key){0}, &why);
    key_load_pair(path.text, &(key_pair){0}, &why);
    return 0;
}

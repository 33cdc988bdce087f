/* The files that an operator writes: hpd's settings, its authorized keys, a key, and hptrain's
 * flags. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "common/program/config_file.h"
#include "daemon/auth/keyring.h"
#include "daemon/config/settings.h"
#include "fuzz.h"

/* The file's prompt, or NULL. It points into `texts`. */
static const char *read_prompt(const char *path, list *texts) {
    const char *prompt = NULL;
    const flag entry = FLAG("prompt", "TEXT", "", .text = &prompt);
    const config_form form = {
        .program = "hptrain", .flags = &entry, .flag_count = 1, .takes_any_text = true};
    return config_file_read(path, &form, texts, &(failure){""}) ? prompt : NULL;
}

/* Any text that is written as a value is read back as it was. */
static void check_round_trip(const uint8_t *data, size_t size, list *texts) {
    char *value = strndup((const char *)data, size);
    char *line;
    size_t length;
    FILE *file = open_memstream(&line, &length);
    config_file_write_entry(file, "prompt", value);
    fclose(file);
    const char *read = read_prompt(scratch_write("written", line, length).text, texts);
    REQUIRE(read && strcmp(read, value) == 0, line);
    free(line);
    free(value);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    file_path path = scratch_write("file", data, size);
    chmod(path.text, S_IRUSR | S_IWUSR);

    failure why = {""};
    daemon_settings read;
    REQUIRE(settings_load(&read, 3, (char *[]){"hpd", "--config", path.text, NULL}, false, &why) ||
                *why.text,
            "");
    settings_clear(&read);

    list texts = {0};
    read_prompt(path.text, &texts);
    check_round_trip(data, size, &texts);
    list_clear(&texts, free);

    keyring keys;
    keyring_load(&keys, path.text, &why);
    keyring_clear(&keys);

    key_load_public(path.text, &(curve_key){0}, &why);
    key_load_pair(path.text, &(key_pair){0}, &why);
    return 0;
}

/* Generates CURVE keys, writes them as text, and reads them from text and files. */
#include "common/wire/keys.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zmq.h>

#include "common/text/encoding.h"

#define PREFIX "hpd1-"
#define BLANKS " \t\r\n"

enum { DIGITS = 2 * KEY_BYTES, LONGEST_FILE = 4096 };

typedef enum key_kind { PUBLIC, SECRET } key_kind;

static const char *const KIND_NAMES[] = {"public", "secret"};
static const char HEXADECIMAL[] = "0123456789abcdef";

phrase key_to_wire(const curve_key *key) {
    phrase text;
    zmq_z85_encode(text.text, key->bytes, KEY_BYTES);
    return text;
}

bool key_from_wire(const char *text, curve_key *out) {
    return strlen(text) == KEY_WIRE_SIZE - 1 && zmq_z85_decode(out->bytes, text) != NULL;
}

bool key_generate(key_pair *out, failure *why) {
    char public_text[KEY_WIRE_SIZE];
    char secret_text[KEY_WIRE_SIZE];
    if (zmq_curve_keypair(public_text, secret_text) != 0)
        return FAIL(why, "cannot make a key: this ZeroMQ was built without CURVE");
    return key_from_wire(public_text, &out->public_key) &&
           key_from_wire(secret_text, &out->secret_key);
}

static phrase spell(key_kind kind, const curve_key *key) {
    phrase word = phrase_format(PREFIX "%s-", KIND_NAMES[kind]);
    for (int i = 0; i < KEY_BYTES; i++)
        text_append(word.text, sizeof word.text, "%02x", key->bytes[i]);
    return word;
}

phrase key_public_word(const curve_key *public_key) {
    return spell(PUBLIC, public_key);
}

phrase key_secret_word(const key_pair *pair) {
    return spell(SECRET, &pair->secret_key);
}

/* The digits of a key's word; NULL if the word does not begin as a key of that kind. */
static const char *find_digits(const char *word, key_kind kind) {
    phrase start = phrase_format(PREFIX "%s-", KIND_NAMES[kind]);
    return strncmp(word, start.text, strlen(start.text)) == 0 ? word + strlen(start.text) : NULL;
}

static int digit_value(char digit) {
    return (int)(strchr(HEXADECIMAL, digit) - HEXADECIMAL);
}

static bool parse(const char *word, key_kind kind, curve_key *out, failure *why) {
    key_kind other = kind == PUBLIC ? SECRET : PUBLIC;
    const char *digits = find_digits(word, kind);
    if (find_digits(word, other))
        return FAIL(why,
                    "this is a %s key, but a %s one is needed; hpctl keygen puts the public "
                    "one in the file that ends in .pub",
                    KIND_NAMES[other], KIND_NAMES[kind]);
    if (!digits)
        return FAIL(why,
                    "this is not a key from hpctl keygen, which would begin with " PREFIX "%s-",
                    KIND_NAMES[kind]);
    if (strlen(digits) != DIGITS || strspn(digits, HEXADECIMAL) != DIGITS)
        return FAIL(why, "the key is damaged: it should end in %d hexadecimal digits", DIGITS);
    for (size_t i = 0; i < KEY_BYTES; i++)
        out->bytes[i] = (uint8_t)(digit_value(digits[2 * i]) << 4 | digit_value(digits[2 * i + 1]));
    return true;
}

bool key_parse_public(const char *word, curve_key *out, failure *why) {
    return parse(word, PUBLIC, out, why);
}

static bool parse_file(char *text, key_kind kind, curve_key *out, failure *why) {
    bool is_found = false;
    for (char *line; (line = strsep(&text, "\r\n"));) {
        line[strcspn(line, "#")] = '\0';
        for (char *word; (word = strsep(&line, BLANKS));) {
            if (!*word)
                continue;
            if (is_found)
                return FAIL(why, "there is more in it than one key");
            if (!parse(word, kind, out, why))
                return false;
            is_found = true;
        }
    }
    return is_found || FAIL(why, "there is no key in it");
}

static bool read_file(const char *path, key_kind kind, curve_key *out, failure *why) {
    char bytes[LONGEST_FILE];
    struct stat status;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    bool is_open = descriptor >= 0 && fstat(descriptor, &status) == 0;
    long size = is_open ? TEMP_FAILURE_RETRY(read(descriptor, bytes, LONGEST_FILE)) : -1;
    failure_format(why, "%s", strerror(errno));
    if (descriptor >= 0)
        close(descriptor);
    if (size < 0)
        return false;
    if (size == LONGEST_FILE)
        return FAIL(why, "it is too long to be a key's file");
    char text[TEXT_DECODED_GROWTH * LONGEST_FILE + 1];
    failure cause;
    if (!text_decode_file(bytes, (size_t)size, text, &cause))
        return FAIL(why, "it %s", cause.text);
    if (!parse_file(text, kind, out, why))
        return false;
    return kind == PUBLIC || !(status.st_mode & S_IROTH) ||
           FAIL(why, "every user can read this secret; mend that with chmod 600");
}

static bool load(const char *source, key_kind kind, curve_key *out, failure *why) {
    const char *word = source + strspn(source, BLANKS);
    if (find_digits(word, PUBLIC) || find_digits(word, SECRET))
        return parse_file(phrase_format("%s", word).text, kind, out, why);
    failure cause;
    if (read_file(source, kind, out, &cause))
        return true;
    if (strstr(source, PREFIX "secret-"))
        return FAIL(why, "there is something before the key, such as a quote");
    return FAIL(why, "%s: %s", source, cause.text);
}

bool key_load_public(const char *source, curve_key *out, failure *why) {
    return load(source, PUBLIC, out, why);
}

bool key_load_pair(const char *source, key_pair *out, failure *why) {
    char public_text[KEY_WIRE_SIZE];
    if (!load(source, SECRET, &out->secret_key, why))
        return false;
    if (zmq_curve_public(public_text, key_to_wire(&out->secret_key).text) != 0)
        return FAIL(why, "cannot use a key: this ZeroMQ was built without CURVE");
    return key_from_wire(public_text, &out->public_key);
}

/* Reads the HF_ variables and the token file, with huggingface_hub's defaults and precedence. */
#include "hptrain/hub/environment.h"

#include <ctype.h>
#include <fnmatch.h>
#include <math.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/program/lines.h"
#include "common/program/must.h"
#include "common/text/text.h"

static const char USUAL_ENDPOINT[] = "https://huggingface.co";
static const char BLANKS[] = " \t\r\n";
enum { USUAL_SECONDS = 10, MOST_SECONDS = 86400 };

/* The value of the first of two variables that is not empty, or NULL. `second` may be NULL. */
static const char *read_variable(const char *first, const char *second) {
    const char *value = getenv(first);
    if ((!value || !*value) && second)
        value = getenv(second);
    return value && *value ? value : NULL;
}

static bool is_true(const char *value) {
    return value && fnmatch("@(1|on|yes|true)", value, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

static file_path expand_tilde(const char *path) {
    if (path[0] != '~' || (path[1] != '/' && path[1] != '\0'))
        return path_format("%s", path);
    const char *home = read_variable("HOME", NULL);
    const struct passwd *user = home ? NULL : getpwuid(getuid());
    if (user)
        home = user->pw_dir;
    return path_format("%s%s", home ? home : "~", path + 1);
}

/* `given`, or if that is NULL the file or folder of this name in HF_HOME. */
static file_path find_in_home(const char *given, const char *name) {
    const char *home = read_variable("HF_HOME", NULL);
    const char *caches = read_variable("XDG_CACHE_HOME", NULL);
    if (given)
        return expand_tilde(given);
    if (home)
        return expand_tilde(path_in(home, name).text);
    return expand_tilde(path_format("%s/huggingface/%s", caches ? caches : "~/.cache", name).text);
}

static bool read_seconds(const char *name, long *seconds, failure *why) {
    const char *value = read_variable(name, NULL);
    double number = USUAL_SECONDS;
    if (value && (!text_to_number(value, &number) || number <= 0))
        return FAIL(why, "%s takes a number of seconds above 0, not \"%s\"", name, value);
    *seconds = (long)fmin(ceil(number), MOST_SECONDS);
    return true;
}

static bool read_endpoint(hub_environment *self, failure *why) {
    const char *given = read_variable("HF_ENDPOINT", NULL);
    self->endpoint = path_format("%s", given ? given : USUAL_ENDPOINT);
    char *url = self->endpoint.text;
    for (size_t length = strlen(url); length > 0 && url[length - 1] == '/'; length--)
        url[length - 1] = '\0';
    return fnmatch("http?(s)://?*", url, FNM_EXTMATCH | FNM_CASEFOLD) == 0 ||
           FAIL(why, "HF_ENDPOINT has to begin with https:// or http://, as in %s", USUAL_ENDPOINT);
}

bool hub_environment_read(hub_environment *out, failure *why) {
    const char *bundle = read_variable("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE");
    *out = (hub_environment){
        .cache = find_in_home(read_variable("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"), "hub"),
        .is_offline = is_true(read_variable("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE")),
        .certificates = bundle ? bundle : read_variable("CURL_CA_BUNDLE", NULL)};
    return read_endpoint(out, why) &&
           read_seconds("HF_HUB_ETAG_TIMEOUT", &out->answer_seconds, why) &&
           read_seconds("HF_HUB_DOWNLOAD_TIMEOUT", &out->stall_seconds, why);
}

const char *hub_environment_host(const hub_environment *self) {
    const char *host = strstr(self->endpoint.text, "://") + strlen("://");
    const char *after_password = strrchr(host, '@');
    return after_password ? after_password + 1 : host;
}

/* A token goes into a header, so it must be one word of ASCII. */
static bool take_token(const char *text, const char *source, char **token, failure *why) {
    text += strspn(text, BLANKS);
    int length = 0;
    while (isgraph((unsigned char)text[length]))
        length++;
    if (text[length + (int)strspn(text + length, BLANKS)] != '\0')
        return FAIL(why, "%s should hold a token of the hub, and nothing else", source);
    *token = length > 0 ? must_format("%.*s", length, text) : NULL;
    return true;
}

bool hub_environment_read_token(char **token, failure *why) {
    *token = NULL;
    if (is_true(read_variable("HF_HUB_DISABLE_IMPLICIT_TOKEN", NULL)))
        return true;
    const char *given = read_variable("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN");
    if (given)
        return take_token(given, "HF_TOKEN", token, why);
    file_path path = find_in_home(read_variable("HF_TOKEN_PATH", NULL), "token");
    if (access(path.text, R_OK) != 0) /* as in a shared HF_HOME, where it is another user's */
        return true;
    line_reader lines;
    lines_open(&lines, path.text, "#", why);
    const char *line = lines_next(&lines);
    bool is_taken = !line || take_token(line, path.text, token, why);
    return lines_close(&lines) && is_taken;
}

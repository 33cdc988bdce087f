/* Chooses a model's files by the names that `transformers` asks for, and fetches those that the
 * cache knows nothing of. The hub is asked for no listing. */
#include "hptrain/hub/snapshot.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/files/python_json.h"
#include "common/program/log.h"
#include "common/program/must.h"
#include "common/text/encoding.h"
#include "hptrain/hub/download.h"
#include "hptrain/hub/names.h"

#define MODEL_SETTINGS "config.json"
#define MODEL_WEIGHTS "model.safetensors"
#define ADAPTER_SETTINGS "adapter_config.json"
#define ADAPTER_WEIGHTS "adapter_model.safetensors"
#define INDEX_ENDING ".index.json"
#define TOKENIZER "tokenizer.json"

enum { LARGEST_JSON_MIB = 64 };

static const char *const BESIDE_TOKENIZER[] = {"generation_config.json",
                                               "tokenizer_config.json",
                                               "special_tokens_map.json",
                                               "added_tokens.json",
                                               "chat_template.jinja",
                                               "chat_template.json",
                                               "additional_chat_templates/tool_use.jinja"};

/* These are not read. But one of them shows that the model does not take bytes as tokens. */
static const char *const OTHER_TOKENIZERS[] = {"tokenizer.model", "vocab.json", "vocab.txt",
                                               "tekken.json"};

/* The card names the licence, and a model that is made from this one passes both on. */
static const char *const TERMS[] = {"README.md", "LICENSE",   "LICENSE.txt",  "LICENSE.md",
                                    "NOTICE",    "NOTICE.md", "USE_POLICY.md"};

/* ---- Asking the hub ---- */

/* With `has_fallback` the first failure counts, so that a host without a network starts quickly. */
static hub_answer describe(hub_client *client, const char *revision, const char *file,
                           bool has_fallback) {
    hub_answer answer;
    int failures = 0;
    do
        answer = hub_client_describe(client, revision, file);
    while (!has_fallback && hub_client_await_retry(client, &answer, ++failures));
    return answer;
}

static void fall_back(hub_snapshot *self, const failure *cause) {
    self->is_hub_away = true;
    log_line(LOG_LEVEL_WARNING, "taking %s as the cache has it, since %s", self->client.model,
             cause->text);
}

bool hub_snapshot_resolve(hub_snapshot *self, failure *why) {
    const hub_environment *environment = self->client.environment;
    phrase cached = hub_cache_read_ref(&self->cache, self->revision);
    if (environment->is_offline) {
        self->commit = cached;
        return *cached.text ||
               FAIL(why, "HF_HUB_OFFLINE is set, and the cache %s does not have its revision %s",
                    environment->cache.text, self->revision);
    }
    hub_answer answer = describe(&self->client, self->revision, MODEL_SETTINGS, *cached.text);
    if (answer.outcome == HUB_NO_FILE && !*answer.commit.text)
        answer = describe(&self->client, self->revision, ADAPTER_SETTINGS, *cached.text);
    bool is_answered = answer.outcome == HUB_OK || answer.outcome == HUB_NO_FILE;
    if (is_answered && *answer.commit.text) {
        self->commit = answer.commit;
        return true;
    }
    const char *host = hub_environment_host(environment);
    *why = answer.why;
    if (answer.outcome == HUB_OK)
        failure_format(why, "%s tells no commit for it; is HF_ENDPOINT a hub?", host);
    if (answer.outcome == HUB_NO_FILE)
        failure_format(why, "%s has no such model with a " MODEL_SETTINGS " at the revision %s",
                       host, self->revision);
    if (answer.outcome == HUB_NO_REVISION)
        return FAIL(why, "%s has no revision %s of it", host, self->revision);
    if (*cached.text)
        fall_back(self, why);
    self->commit = cached;
    return *cached.text;
}

/* ---- One pass over the files ---- */

typedef struct fetch_pass {
    hub_snapshot *snapshot;
    bool is_offline;   /* a file that the cache does not know of counts as absent */
    bool has_fallback; /* the cache has all that cannot be done without */
    int lock;          /* on the commit, from the first file that the hub is asked for; or -1 */
    bool has_failed;   /* the first failure sticks */
    bool lacks_a_file; /* which the hub has described, so the cache will not do instead */
    failure *why;
} fetch_pass;

static file_presence look_up(const fetch_pass *self, const char *file) {
    const hub_snapshot *snapshot = self->snapshot;
    for (size_t i = 0; i < snapshot->not_found.count; i++)
        if (strcmp(snapshot->not_found.items[i], file) == 0)
            return FILE_ABSENT;
    return hub_cache_find(&snapshot->cache, snapshot->commit.text, file);
}

/* The cache remembers for good, and a mirror may deny a file only because it lacks it for now. */
static bool note_absent(hub_snapshot *self, const char *file, const hub_answer *answer,
                        failure *why) {
    if (*answer->commit.text)
        return hub_cache_note_absent(&self->cache, self->commit.text, file, why);
    list_append(&self->not_found, must_format("%s", file));
    return true;
}

static bool ask_hub(fetch_pass *self, const char *file, failure *why) {
    hub_snapshot *snapshot = self->snapshot;
    const char *commit = snapshot->commit.text;
    hub_answer answer = describe(&snapshot->client, commit, file, self->has_fallback);
    if (answer.outcome == HUB_NO_FILE)
        return note_absent(snapshot, file, &answer, why);
    if (answer.outcome != HUB_OK)
        return FAIL(why, "%s", answer.why.text);
    self->lacks_a_file =
        !hub_download(&snapshot->client, &snapshot->cache, commit, file, &answer, why) ||
        !hub_cache_link(&snapshot->cache, commit, file, answer.checksum.text, why);
    return !self->lacks_a_file;
}

/* The commit's lock lets one of a host's workers make all the requests, and the others none. */
static bool learn_of(fetch_pass *self, const char *file, failure *why) {
    const hub_snapshot *snapshot = self->snapshot;
    if (self->lock < 0)
        self->lock = hub_cache_lock(&snapshot->cache, snapshot->commit.text,
                                    snapshot->client.is_cancelled, why);
    return self->lock >= 0 && (look_up(self, file) != FILE_UNKNOWN || ask_hub(self, file, why));
}

/* Fetches a file if the commit has it, and returns whether the snapshot has it now. */
static bool fetch(fetch_pass *self, const char *file) {
    failure cause;
    if (!self->has_failed && !self->is_offline && look_up(self, file) == FILE_UNKNOWN &&
        !learn_of(self, file, &cause)) {
        self->has_failed = true;
        failure_format(self->why, "%s: %s", file, cause.text);
    }
    return !self->has_failed && look_up(self, file) == FILE_PRESENT;
}

static void report_missing(fetch_pass *self, const char *file, const char *advice) {
    const hub_snapshot *snapshot = self->snapshot;
    if (self->has_failed)
        return;
    self->has_failed = true;
    if (look_up(self, file) == FILE_ABSENT)
        failure_format(self->why, "its commit %s has no %s%s", snapshot->commit.text, file, advice);
    else
        failure_format(self->why, "HF_HUB_OFFLINE is set, and the cache %s does not have its %s",
                       snapshot->client.environment->cache.text, file);
}

static void require(fetch_pass *self, const char *file) {
    if (!fetch(self, file))
        report_missing(self, file, "");
}

/* ---- Which files ---- */

/* One of the snapshot's JSON files, or NULL after a failure. */
static json_t *read_json(fetch_pass *self, const char *file) {
    const hub_snapshot *snapshot = self->snapshot;
    file_path path =
        path_in(hub_cache_snapshot(&snapshot->cache, snapshot->commit.text).text, file);
    input_file input;
    json_t *root = NULL;
    if (input_open(&input, path.text, self->why) &&
        ((size_t)input.size <= LARGEST_JSON_MIB * MIB ||
         FAIL(self->why, "%s is larger than %d MiB", file, LARGEST_JSON_MIB))) {
        size_t size = (size_t)input.size;
        char *text = must_allocate(size + 1, 1);
        if (input_read(&input, 0, text, size, self->why)) {
            size_t mark = utf8_mark_length(text, size);
            root = python_json_parse(text + mark, size - mark, JSON_DECODE_INT_AS_REAL, file,
                                     self->why);
        }
        free(text);
    }
    input_close(&input);
    self->has_failed = !root;
    return root;
}

/* Whether the name that one of the model's files has for another can be fetched. */
static bool check_name(fetch_pass *self, const char *source, const char *name) {
    if (!self->has_failed && !(name && hub_is_path(name))) {
        self->has_failed = true;
        failure_format(self->why, "%s names \"%s\", which is not in its folder", source,
                       name ? name : "");
    }
    return !self->has_failed;
}

static void require_shards(fetch_pass *self, const char *index_name) {
    json_t *index = read_json(self, index_name);
    const char *tensor;
    json_t *shard;
    json_object_foreach (json_object_get(index, "weight_map"), tensor, shard)
        if (check_name(self, index_name, json_string_value(shard)))
            require(self, json_string_value(shard));
    json_decref(index);
}

/* With `are_optional`, as beside an adapter, the commit may have none. */
static void choose_model_weights(fetch_pass *self, bool are_optional) {
    json_t *settings = read_json(self, MODEL_SETTINGS);
    const char *chosen = json_string_value(json_object_get(settings, "transformers_weights"));
    if (chosen && check_name(self, MODEL_SETTINGS, chosen)) {
        require(self, chosen);
        if (!self->has_failed && strstr(chosen, INDEX_ENDING))
            require_shards(self, chosen);
    } else if (!fetch(self, MODEL_WEIGHTS)) {
        if (fetch(self, MODEL_WEIGHTS INDEX_ENDING))
            require_shards(self, MODEL_WEIGHTS INDEX_ENDING);
        else if (!are_optional)
            report_missing(self, MODEL_WEIGHTS,
                           ", nor an index of its shards; weights in other formats are not read, "
                           "and --from-scratch starts from random ones");
    }
    json_decref(settings);
}

static void choose_weights(fetch_pass *self) {
    if (!self->snapshot->needs_weights)
        return;
    bool is_adapter = fetch(self, ADAPTER_SETTINGS);
    if (fetch(self, MODEL_SETTINGS))
        choose_model_weights(self, is_adapter);
    if (is_adapter)
        require(self, ADAPTER_WEIGHTS);
}

static void choose_tokenizer(fetch_pass *self) {
    for (size_t i = 0; i < COUNT_OF(BESIDE_TOKENIZER); i++)
        fetch(self, BESIDE_TOKENIZER[i]);
    bool is_found = fetch(self, TOKENIZER);
    for (size_t i = 0; !is_found && i < COUNT_OF(OTHER_TOKENIZERS); i++)
        is_found = fetch(self, OTHER_TOKENIZERS[i]);
    /* Without the weights, nothing else shows that an earlier download came to its end. */
    if (!is_found && look_up(self, TOKENIZER) == FILE_UNKNOWN && !self->snapshot->needs_weights)
        report_missing(self, TOKENIZER, "");
}

static void choose_settings(fetch_pass *self) {
    bool is_model = fetch(self, MODEL_SETTINGS);
    bool is_adapter = fetch(self, ADAPTER_SETTINGS);
    if (!is_model && !is_adapter)
        report_missing(self, MODEL_SETTINGS, "");
    if (self->snapshot->needs_tokenizer)
        choose_tokenizer(self);
}

/* huggingface_hub notes few of the files that are absent, so a snapshot of its making can serve
 * although the hub, which cannot be reached, would be asked for more. */
static bool run_passes(hub_snapshot *self, void (*choose)(fetch_pass *), failure *why) {
    fetch_pass offline = {.snapshot = self, .is_offline = true, .lock = -1, .why = why};
    choose_settings(&offline);
    choose_weights(&offline);
    if (self->client.environment->is_offline || (self->is_hub_away && !offline.has_failed))
        return !offline.has_failed;
    fetch_pass online = {
        .snapshot = self, .has_fallback = !offline.has_failed, .lock = -1, .why = why};
    choose(&online);
    if (online.lock >= 0)
        close(online.lock);
    bool falls_back = online.has_failed && online.has_fallback && !online.lacks_a_file &&
                      !*self->client.is_cancelled;
    if (falls_back)
        fall_back(self, why);
    return !online.has_failed || falls_back;
}

/* A mirror may have only what `transformers` reads, and training does not depend on these files. */
static void fetch_terms(hub_snapshot *self) {
    failure why;
    fetch_pass pass = {.snapshot = self, .has_fallback = true, .lock = -1, .why = &why};
    for (size_t i = 0; i < COUNT_OF(TERMS); i++)
        fetch(&pass, TERMS[i]);
    if (pass.lock >= 0)
        close(pass.lock);
    if (pass.has_failed)
        log_line(LOG_LEVEL_WARNING, "the tuned model may lack the licence of %s: %s",
                 self->client.model, why.text);
}

bool hub_snapshot_fetch_settings(hub_snapshot *self, failure *why) {
    if (!run_passes(self, choose_settings, why))
        return false;
    if (self->needs_terms && !self->client.environment->is_offline && !self->is_hub_away)
        fetch_terms(self);
    return true;
}

bool hub_snapshot_fetch_weights(hub_snapshot *self, failure *why) {
    return run_passes(self, choose_weights, why);
}

void hub_snapshot_close(hub_snapshot *self) {
    hub_client_close(&self->client);
    list_clear(&self->not_found, free);
}

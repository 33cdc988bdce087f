/* Has a job's workers agree on a commit, and keeps their calls going while some of them download.
 */
#include "hptrain/hub/hub.h"

#include <hp/hp.h>
#include <pthread.h>
#include <string.h>

#include "common/clock.h"
#include "common/program/log.h"
#include "hptrain/hub/names.h"
#include "hptrain/hub/snapshot.h"

/* Well below any HP_TIMEOUT. */
static const double ROUND_SECONDS = 0.1;

typedef bool fetch_step(hub_snapshot *snapshot, failure *why);

typedef struct model_fetch {
    hub_model *model;
    const char *advice;
    hub_environment environment;
    hub_snapshot snapshot;
    atomic_bool is_cancelled;
    fetch_step *step; /* that is being taken, on a thread of its own; it sets the next two */
    bool has_succeeded;
    failure why;
} model_fetch;

/* The name may as well be a mistyped path, so the message tells of both meanings. */
static hp_status report_failure(hp_ctx *c, const model_fetch *self) {
    failure message;
    const char *name = self->model->name;
    if (*self->snapshot.commit.text)
        failure_format(&message, "cannot get %s from the hub: %s%s", name, self->why.text,
                       self->advice);
    else
        failure_format(&message, "there is no folder %s, and the hub does not give it: %s%s", name,
                       self->why.text, self->advice);
    return hp_fail(c, HP_ERROR_FILE, message.text);
}

/* ---- Waiting for each other ---- */

static bool is_alone(const hp_ctx *c) {
    return hp_job_size(c) == 1 || hp_job_is_newcomer(c);
}

/* Whether `holds` is true on any worker. False after an error. */
static bool holds_anywhere(hp_ctx *c, bool holds) {
    int64_t any = holds;
    if (!is_alone(c))
        hp_comm_all_reduce(c, &any, &any, 1, HP_INT64, HP_COMM_MAX,
                           &(hp_comm_options){sizeof(hp_comm_options), .label = "--model"});
    return any && hp_check(c) == HP_OK;
}

static void *take_step(void *user) {
    model_fetch *self = user;
    self->has_succeeded = self->step(&self->snapshot, &self->why);
    return NULL;
}

/* Takes a step, unless it is NULL, and waits until every worker has taken its own. They meet in
 * short rounds meanwhile, so that no call times out, and a job that fails ends the downloads. */
static hp_status take_step_together(hp_ctx *c, model_fetch *self, fetch_step *step) {
    self->step = step;
    pthread_t thread;
    bool is_busy = step && hp_check(c) == HP_OK;
    if (is_busy && pthread_create(&thread, NULL, take_step, self) != 0)
        return hp_fail(c, HP_ERROR_MEMORY, "cannot start a thread to fetch the model");
    do {
        struct timespec until = clock_to_timespec(clock_unix() + ROUND_SECONDS);
        if (is_busy && pthread_timedjoin_np(thread, NULL, &until) == 0) {
            is_busy = false;
            if (!self->has_succeeded)
                report_failure(c, self);
        }
    } while (holds_anywhere(c, is_busy));
    if (is_busy) {
        self->is_cancelled = true;
        pthread_join(thread, NULL);
    }
    return hp_check(c);
}

/* ---- The commit ---- */

/* Takes the commit that the job has for this revision, or if it has none gives it this worker's. */
static void share_commit(hp_ctx *c, model_fetch *self) {
    const hub_model *model = self->model;
    if (!*model->name)
        return;
    phrase fact = phrase_format("the commit of %s at %s", model->name, model->revision);
    text_make_printable(fact.text, strlen(fact.text), "");
    const char *agreed = hp_job_agreed(c, fact.text);
    if (hub_is_commit(agreed))
        self->snapshot.commit = phrase_format("%s", agreed);
    else if (*self->snapshot.commit.text)
        hp_job_agree(c, fact.text, self->snapshot.commit.text);
}

static void resolve_if(hp_ctx *c, model_fetch *self, bool may_ask) {
    bool asks = may_ask && *self->model->name && !*self->snapshot.commit.text;
    take_step_together(c, self, asks ? hub_snapshot_resolve : NULL);
    share_commit(c, self);
    holds_anywhere(c, false);
    share_commit(c, self);
}

/* Returns whether the commit is the revision's latest, and not one that the job had already. Others
 * than the leader ask the hub only if that has named another model, or a folder. */
static bool settle_commit(hp_ctx *c, model_fetch *self) {
    share_commit(c, self);
    bool is_latest = !*self->snapshot.commit.text;
    resolve_if(c, self, is_alone(c) || hp_job_leads(c));
    resolve_if(c, self, true);
    return is_latest;
}

/* ---- The files ---- */

/* Refuses a model that cannot be built before its weights are downloaded. */
static void check_architecture(hp_ctx *c, const char *folder) {
    if (!path_exists(path_in(folder, "config.json").text))
        return;
    hp_model_options options = {.size = sizeof options, .from_scratch = true, .is_quiet = true};
    hp_module *model = NULL;
    hp_init_on_device_begin(c, "meta", true);
    hp_model_create(c, folder, &options, &model);
    hp_init_on_device_end(c);
    hp_module_destroy(c, model);
}

/* It comes after the files, so that a download that is cut off leaves the older commit in use. */
static void remember_revision(const model_fetch *self, bool is_latest) {
    const hub_snapshot *snapshot = &self->snapshot;
    bool is_known = *hub_cache_read_ref(&snapshot->cache, snapshot->revision).text;
    failure why;
    if (!hub_is_commit(snapshot->revision) && (is_latest || !is_known) &&
        !hub_cache_write_ref(&snapshot->cache, snapshot->revision, snapshot->commit.text, &why))
        log_line(LOG_LEVEL_WARNING, "%s", why.text);
}

static void fetch_files(hp_ctx *c, model_fetch *self) {
    hub_model *model = self->model;
    hub_snapshot *snapshot = &self->snapshot;
    bool is_latest = settle_commit(c, self);
    bool is_named = *model->name;
    if (is_named && hp_check(c) == HP_OK) {
        text_copy(model->commit, sizeof model->commit, snapshot->commit.text);
        model->folder = hub_cache_snapshot(&snapshot->cache, model->commit);
        if (hp_job_leads(c))
            log_line(LOG_LEVEL_INFO, "taking %s at commit %s", model->name, model->commit);
    }
    take_step_together(c, self, is_named ? hub_snapshot_fetch_settings : NULL);
    if (is_named && snapshot->needs_weights && hp_check(c) == HP_OK)
        check_architecture(c, model->folder.text);
    take_step_together(c, self, is_named ? hub_snapshot_fetch_weights : NULL);
    if (is_named && hp_check(c) == HP_OK)
        remember_revision(self, is_latest);
}

hp_status hub_fetch(hp_ctx *c, hub_model *model, const hub_fetch_options *options) {
    model_fetch self = {.model = model, .advice = options->advice};
    if (*model->name && !hub_environment_read(&self.environment, &self.why))
        return report_failure(c, &self);
    const char *commit = hub_is_commit(model->revision) ? model->revision : model->commit;
    self.snapshot =
        (hub_snapshot){.client = {.environment = &self.environment,
                                  .model = model->name,
                                  .is_cancelled = &self.is_cancelled},
                       .cache = hub_cache_locate(self.environment.cache.text, model->name),
                       .revision = model->revision,
                       .commit = phrase_format("%s", commit),
                       .needs_tokenizer = options->needs_tokenizer,
                       .needs_weights = options->needs_weights,
                       .needs_terms = options->needs_terms};
    share_commit(c, &self);
    if (holds_anywhere(c, *model->name))
        fetch_files(c, &self);
    hub_snapshot_close(&self.snapshot);
    return hp_check(c);
}

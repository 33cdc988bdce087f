/* Finds what a path means, and builds the JSON that the page shows. */
#include "daemon/http/site.h"

#include <string.h>

#include "common/clock.h"
#include "common/program/must.h"
#include "common/report/json.h"

#define JOBS_PATH "/api/jobs"

enum { MOST_ROWS = 200, JSON_DIGITS = 15 };

resource resource_plain(http_status status, const char *line) {
    return (resource){
        .status = status, .type = "text/plain; charset=utf-8", .text = must_format("%s\n", line)};
}

Hpd__Report *site_ask(const site *self, const principal *visitor, Hpd__Query__Kind kind,
                      uint64_t job_id) {
    Hpd__Query query = HPD__QUERY__INIT;
    query.kind = kind;
    query.job_id = job_id;
    query.most = MOST_ROWS;
    return core_report(self->core, visitor, &query, clock_monotonic());
}

static json_t *list_objects(report_lister *add, const Hpd__Report *report) {
    json_t *array = must(json_array());
    add(array, report);
    return array;
}

/* Takes over both. */
static resource resource_json(json_t *value, Hpd__Report *source) {
    char *text = must(json_dumps(must(value), JSON_COMPACT | JSON_REAL_PRECISION(JSON_DIGITS)));
    json_decref(value);
    wire_free(source);
    return (resource){.status = HTTP_OK, .type = "application/json", .text = text};
}

static resource get_jobs(const site *self, const principal *visitor) {
    Hpd__Report *report = site_ask(self, visitor, HPD__QUERY__KIND__JOBS, 0);
    return resource_json(json_pack("{sf so so}", "now", clock_unix(), "daemon",
                                   report_daemon_object(report->daemon), "jobs",
                                   list_objects(report_add_jobs, report)),
                         report);
}

static resource get_job(const site *self, const principal *visitor, const char *id_text) {
    int64_t id = 0;
    Hpd__Report *report = text_to_integer(id_text, &id) && id != 0
                              ? site_ask(self, visitor, HPD__QUERY__KIND__OVERVIEW, (uint64_t)id)
                              : NULL;
    if (!report || report->n_jobs == 0) {
        wire_free(report);
        return resource_plain(HTTP_NOT_FOUND, "there is no such job, or it is not yours");
    }
    return resource_json(
        json_pack("{so so so so so si so so}", "job", report_job_object(report->jobs[0]), "workers",
                  list_objects(report_add_workers, report), "waits",
                  list_objects(report_add_waits, report), "meshes",
                  list_objects(report_add_meshes, report), "layouts",
                  list_objects(report_add_layouts, report), "layout_count", report->layout_count,
                  "events", list_objects(report_add_events, report), "curve",
                  list_objects(report_add_samples, report)),
        report);
}

resource site_get(const site *self, const principal *visitor, const char *path) {
    resource asset;
    if (assets_get(path, &asset))
        return asset;
    /* It comes from the event loop, which stops at the first write that fails. */
    if (strcmp(path, "/healthz") == 0)
        return resource_plain(HTTP_OK, "ok");
    if (strcmp(path, "/metrics") == 0)
        return metrics_get(self, visitor);
    if (strcmp(path, JOBS_PATH) == 0)
        return get_jobs(self, visitor);
    if (strncmp(path, JOBS_PATH "/", strlen(JOBS_PATH "/")) == 0)
        return get_job(self, visitor, path + strlen(JOBS_PATH "/"));
    return resource_plain(HTTP_NOT_FOUND, "hpd serves /, /metrics, /healthz and " JOBS_PATH);
}

/* Dispatches a request by its path, and builds the JSON of /api. */
#include "daemon/http/handler.h"

#include <string.h>

#include "common/clock.h"
#include "common/program/must.h"
#include "common/report/json.h"
#include "daemon/http/assets.h"
#include "daemon/http/metrics.h"

#define JOBS_PATH "/api/jobs"

enum { JSON_DIGITS = 15 };

static json_t *list_objects(report_lister *add, const Hpd__Report *report) {
    json_t *array = must(json_array());
    add(array, report);
    return array;
}

/* Takes over `value`, and the report that it was made from. */
static http_response respond_with_json(json_t *value, Hpd__Report *source) {
    char *text = must(json_dumps(must(value), JSON_COMPACT | JSON_REAL_PRECISION(JSON_DIGITS)));
    json_decref(value);
    wire_free(source);
    return (http_response){.status = HTTP_OK, .type = "application/json", .text = text};
}

static http_response get_jobs(const http_request *request) {
    Hpd__Report *report = http_request_query(request, HPD__QUERY__KIND__JOBS, 0);
    return respond_with_json(json_pack("{sf so so}", "now", clock_unix(), "daemon",
                                       report_daemon_object(report->daemon), "jobs",
                                       list_objects(report_add_jobs, report)),
                             report);
}

static http_response get_job(const http_request *request, const char *id_text) {
    int64_t id = 0;
    Hpd__Report *report =
        text_to_integer(id_text, &id) && id != 0
            ? http_request_query(request, HPD__QUERY__KIND__OVERVIEW, (uint64_t)id)
            : NULL;
    if (!report || report->n_jobs == 0) {
        wire_free(report);
        return http_response_plain(HTTP_NOT_FOUND, "there is no such job, or it is not yours");
    }
    return respond_with_json(
        json_pack("{so so so so so si so so}", "job", report_job_object(report->jobs[0]), "workers",
                  list_objects(report_add_workers, report), "waits",
                  list_objects(report_add_waits, report), "meshes",
                  list_objects(report_add_meshes, report), "layouts",
                  list_objects(report_add_layouts, report), "layout_count", report->layout_count,
                  "events", list_objects(report_add_events, report), "curve",
                  list_objects(report_add_samples, report)),
        report);
}

http_response handler_get(const http_request *request) {
    const char *path = request->path;
    http_response asset;
    if (assets_get(path, &asset))
        return asset;
    /* The answer comes from the event loop, which stops at the first write that fails. */
    if (strcmp(path, "/healthz") == 0)
        return http_response_plain(HTTP_OK, "ok");
    if (strcmp(path, "/metrics") == 0)
        return metrics_get(request);
    if (strcmp(path, JOBS_PATH) == 0)
        return get_jobs(request);
    if (strncmp(path, JOBS_PATH "/", strlen(JOBS_PATH "/")) == 0)
        return get_job(request, path + strlen(JOBS_PATH "/"));
    return http_response_plain(HTTP_NOT_FOUND, "hpd serves /, /metrics, /healthz and " JOBS_PATH);
}

/* Queries the core on behalf of an HTTP request, and builds plain responses. */
#include "daemon/http/request.h"

#include "common/clock.h"
#include "common/program/must.h"

enum { MOST_ROWS = 200 };

http_response http_response_plain(http_status status, const char *line) {
    return (http_response){
        .status = status, .type = "text/plain; charset=utf-8", .text = must_format("%s\n", line)};
}

Hpd__Report *http_request_query(const http_request *self, Hpd__Query__Kind kind, uint64_t job_id) {
    Hpd__Query query = HPD__QUERY__INIT;
    query.kind = kind;
    query.job_id = job_id;
    query.most = MOST_ROWS;
    return core_report(self->core, self->caller, &query, clock_monotonic());
}

/* Keeps each user to their own jobs. */
#include <string.h>

#include "daemon/core/handlers.h"

bool access_owns(const principal *caller, const job *meant) {
    return strcmp(caller->name, meant->info.owner) == 0;
}

bool access_may_read(const principal *caller, const job *meant) {
    return caller->is_admin || access_owns(caller, meant);
}

job *access_find_readable(const core *self, const principal *caller, const char *name) {
    for (size_t i = self->jobs.count; i-- > 0;) {
        job *candidate = self->jobs.items[i];
        if (strcmp(candidate->info.name, name) == 0 && access_may_read(caller, candidate))
            return candidate;
    }
    return NULL;
}

static bool check_id(call *from, uint64_t id) {
    const job *meant = job_by_id(from->core, id);
    return !meant || access_owns(from->caller, meant) ||
           FAIL(&from->why, "that job belongs to another user (you are %s)", from->caller->name);
}

/* Live jobs have different names, whoever owns them. */
static bool check_name(call *from, const char *name) {
    const job *newest = job_by_name(from->core, name);
    return !newest || !job_is_live(newest) || access_owns(from->caller, newest) ||
           FAIL(&from->why, "job %s belongs to another user (you are %s); %s", name,
                from->caller->name,
                from->caller->is_admin ? "an admin can only stop it" : "choose another name");
}

static bool check_join(call *from, const Hpd__Join *join) {
    return !join || (check_name(from, join->job) && check_id(from, join->job_id));
}

bool access_check(call *from) {
    const Hpd__Request *request = from->request;
    if (request->rank_slot && !check_id(from, request->rank_slot->job))
        return false;
    switch (request->body_case) {
    case HPD__REQUEST__BODY_JOIN:
        return check_join(from, request->join);
    case HPD__REQUEST__BODY_REJOIN:
        return check_join(from, request->rejoin->join);
    case HPD__REQUEST__BODY_RESERVE:
        return check_name(from, request->reserve->job);
    case HPD__REQUEST__BODY_DECLARE:
        return check_name(from, request->declare->job);
    case HPD__REQUEST__BODY_LAUNCHER_REPORT:
        return check_id(from, request->launcher_report->job_id);
    default:
        return true;
    }
}

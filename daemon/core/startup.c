/* Starts a job once it has its workers, and starts it over if it loses one before it trains. Until
 * then the workers hold nothing that they could not make again, and no call of theirs can be
 * repeated, so their launchers replace them all. */
#include "daemon/core/handlers.h"

/* How long a job that could start waits for the rest of its workers. */
static const double LAST_CALL_SECONDS = 3;

static bool is_absent(const worker *slot) {
    return !worker_is_present(slot);
}

/* Its worker has gone, and no launcher will bring another. */
static bool is_given_up(const core *self, const worker *slot) {
    return is_absent(slot) && slot->info.state != HPD__WORKER__STATE__VACANT &&
           !launch_has_promised(slot) && !launch_is_unheard(self, slot);
}

bool startup_is_hopeless(const core *self, const job *forming) {
    uint32_t possible = 0;
    FOR_EACH_WORKER (each, forming)
        possible += !is_given_up(self, each);
    return possible < job_min_workers(forming) && !forming->may_be_running;
}

static bool expects_more(const core *self, const job *forming) {
    FOR_EACH_WORKER (each, forming)
        if (launch_will_fill(self, each))
            return true;
    return false;
}

/* A job that starts without all its workers has only newcomers, which set up alone. */
static void start(core *self, job *forming, uint32_t present) {
    bool is_full = present == forming->info.world_size;
    forming->info.state = HPD__JOB__STATE__RUNNING;
    forming->info.phase = is_full ? HPD__PHASE__SETTING_UP : HPD__PHASE__PROTECTED;
    forming->info.is_declared = false;
    meshes_place_declared(self, forming);
    events_add(self, forming, (occurrence){.kind = HPD__EVENT__KIND__STARTED, .rank = NO_RANK},
               "started on %u of %u workers", present, forming->info.world_size);
    generation_start(self, forming, "the job has started");
    launch_send_news(self, forming);
}

void startup_review(core *self, job *forming) {
    uint32_t present = job_count(forming, worker_is_present);
    double waited = self->now - forming->first_joined_at;
    /* A job has no timeout until somebody waits in it. */
    bool is_overdue = forming->info.timeout > 0 && waited > forming->info.timeout;
    bool has_waited_enough =
        is_overdue || (waited > LAST_CALL_SECONDS && !expects_more(self, forming));
    if (present == forming->info.world_size ||
        (present >= job_min_workers(forming) && has_waited_enough))
        start(self, forming, present);
    else if (startup_is_hopeless(self, forming))
        job_fail(self, forming, "%s", forming->cause.text);
    else if (is_overdue)
        job_fail(self, forming, "%s did not join within %g s (HP_TIMEOUT)",
                 job_list_ranks(forming, is_absent).text, forming->info.timeout);
}

bool startup_can_repeat(const core *self, const job *troubled) {
    if (troubled->info.state != HPD__JOB__STATE__RUNNING ||
        troubled->info.phase != HPD__PHASE__SETTING_UP)
        return false;
    uint32_t returning = 0;
    FOR_EACH_WORKER (each, troubled) {
        bool would_return = launch_is_unheard(self, each) ||
                            (each->launcher && each->may_start_over &&
                             (worker_is_present(each) || launch_has_promised(each)));
        if (each->info.state == HPD__WORKER__STATE__LEFT ||
            (worker_is_present(each) && !would_return))
            return false;
        returning += would_return;
    }
    return returning >= job_min_workers(troubled);
}

/* What an operator has declared stays. */
static void forget_definitions(core *self, const job *owner, catalog *known) {
    catalog declared = {0};
    for (size_t i = 0; i < known->records.count; i++) {
        const Hpd__Record *each = known->records.items[i];
        if (each->author == OPERATOR)
            catalog_add(&declared, each);
        else
            update_erase(self->out, owner->info.id, each->body_case, catalog_record_name(each));
    }
    catalog_clear(known);
    *known = declared;
}

/* It gets a refusal and no dismissal, so that no script around it takes its end for a success. */
static void send_back(core *self, worker *survivor, const char *cause) {
    failure fate;
    failure_format(&fate, "has to start again, since %s", cause);
    survivor->info.state = HPD__WORKER__STATE__RESTARTING;
    job_set_text(&survivor->info.fate, fate.text);
    failure reason;
    failure_format(&reason, "the job starts over, since %s", cause);
    update_send_refusal(self->out, survivor->peer, 0, reason.text);
}

void startup_repeat(core *self, job *troubled, const char *cause) {
    Hpd__Job *info = &troubled->info;
    failure_format(&troubled->cause, "%s", cause);
    FOR_EACH_WORKER (each, troubled) {
        if (worker_is_present(each))
            send_back(self, each, troubled->cause.text);
        worker_clear_business(each);
        each->info.role = HPD__WORKER__ROLE__STANDBY;
        each->is_awaited = false;
        each->holds_state = false;
    }
    forget_definitions(self, troubled, &troubled->meshes);
    forget_definitions(self, troubled, &troubled->layouts);
    forget_definitions(self, troubled, &troubled->facts);
    info->state = HPD__JOB__STATE__FORMING;
    info->abandoned_generation = troubled->generation.counter;
    info->mesh = job_replace_message(info->mesh, NULL);
    info->last_commit = job_replace_message(info->last_commit, NULL);
    troubled->ballot = (ballot){0};
    troubled->upheaval = (failure){""};
    troubled->may_be_running = false;
    troubled->first_joined_at = self->now;
    linking_begin(troubled);
    records_store_all(self, troubled);
    events_add(self, troubled, (occurrence){.kind = HPD__EVENT__KIND__WAITING, .rank = NO_RANK},
               "the job starts over, as it had not begun to train");
    launch_send_news(self, troubled);
}

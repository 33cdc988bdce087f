/* hptrain: trains, measures, runs and exports a language model through the public API alone. */
#include <hp/hp.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>

#include "common/program/descriptors.h"
#include "common/program/flags.h"
#include "common/program/log.h"
#include "common/text/text.h"
#include "hptrain/chat.h"
#include "hptrain/eval.h"
#include "hptrain/export.h"
#include "hptrain/sample.h"
#include "hptrain/setup/adapters.h"
#include "hptrain/setup/device.h"
#include "hptrain/setup/moved_inputs.h"
#include "hptrain/setup/origin.h"
#include "hptrain/setup/piped_data.h"
#include "hptrain/setup/trial.h"
#include "hptrain/setup/unfinished.h"
#include "hptrain/stop.h"
#include "hptrain/tokenize.h"
#include "hptrain/train.h"
#include "hptrain/verify.h"
#include "hptrain/worker_choice.h"

enum { EXIT_STOPPED = 3 };

static void join(hp_ctx *c, hptrain_run *self) {
    hptrain_settings *s = &self->settings;
    if (hp_job_join(c, NULL) != HP_OK)
        return;
    if (hp_job_is_newcomer(c) && (s->command != COMMAND_TRAIN || s->is_dry_run || s->verifies))
        run_fail(c, HP_ERROR_STATE,
                 "only training can go on without some of a job's workers, or take one late");
    if (hp_job_size(c) > 1 && (s->command == COMMAND_CHAT || s->command == COMMAND_EXPORT))
        run_reject_flags(c, self, "hptrain %s runs as one process; start it without a launcher",
                         settings_command_name(s->command));
    if (s->workers == 0)
        s->workers = hp_job_size(c);
    if (s->workers != hp_job_size(c) && !s->is_dry_run)
        run_reject_flags(c, self, "--mesh has %" PRId64 " workers, but the job has %" PRId64,
                         s->workers, hp_job_size(c));
    self->axes = s->mesh ? phrase_format("%s", s->mesh) : trial_data_parallel_axes(s->workers);
}

static hp_status open_inputs(hp_ctx *c, hptrain_run *self) {
    if (hp_check(c) == HP_OK && piped_data_open(c, self) == HP_OK &&
        origin_open(c, self) == HP_OK && unfinished_open(c, self) == HP_OK)
        adapters_open(c, self);
    return hp_check(c);
}

/* The checkpoints come first, as they may show that no input is needed. */
static void verify_run(hp_ctx *c, hptrain_run *self) {
    checkpoint_span span;
    bool only_chooses = worker_choice_is_asked();
    bool is_prepared = span_open(c, self, &span) == HP_OK &&
                       (only_chooses || span_choose_mesh(c, self, &span) == HP_OK) &&
                       moved_inputs_find(c, self) == HP_OK && open_inputs(c, self) == HP_OK &&
                       train_prepare(c, self) == HP_OK;
    if (is_prepared && only_chooses)
        worker_choice_answer(c, self, span.tensor_parallel);
    else if (is_prepared)
        verify_steps(c, self, &span);
    span_explain_removal(c, self, &span);
    span_close(&span);
}

int main(int argc, char **argv) {
    descriptors_open_standard();
    signal(SIGXFSZ, SIG_IGN); /* so that a write past `ulimit -f` fails, and is reported */
    static hp_status (*const COMMANDS[])(hp_ctx *, hptrain_run *) = {
        [COMMAND_TRAIN] = train_command,   [COMMAND_EVAL] = eval_command,
        [COMMAND_SAMPLE] = sample_command, [COMMAND_TOKENIZE] = tokenize_command,
        [COMMAND_CHAT] = chat_command,     [COMMAND_EXPORT] = export_command};
    worker_choice_take_question(&argc, argv);
    hptrain_run self = {.settings = settings_parse(argc, argv),
                        .arguments = argv + 1,
                        .info = {sizeof self.info},
                        .tokens = {sizeof self.tokens}};
    if (worker_choice_is_asked() && worker_choice_answer_from_flags(&self.settings))
        return EXIT_SUCCESS;
    self.settings.is_dry_run |= worker_choice_is_asked();
    if (self.settings.command == COMMAND_TRAIN)
        signal(SIGPIPE, SIG_IGN); /* a run outlives the reader of its log */
    hp_ctx *c = device_create_context(&self);
    if (!worker_choice_is_asked())
        device_warn_of_flags(c, &self);
    join(c, &self);
    if (self.settings.verifies)
        verify_run(c, &self);
    else if (open_inputs(c, &self) == HP_OK)
        COMMANDS[self.settings.command](c, &self);
    if (hp_check(c) == HP_DISMISSED && (hp_job_is_stopped(c) || stop_was_signalled()))
        self.is_stopped = true;
    hp_job_leave(c);
    bool failed = hp_check(c) != HP_OK && hp_check(c) != HP_DISMISSED;
    if (hp_check(c) != HP_OK)
        log_line(failed ? LOG_LEVEL_ERROR : LOG_LEVEL_INFO, "%s", hp_error(c));
    device_advise(c, &self);
    hp_ctx_destroy(c);
    free(self.trained_tokens);
    if (self.is_misused)
        return EXIT_USAGE;
    if (self.is_stopped)
        return EXIT_STOPPED;
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

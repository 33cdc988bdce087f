/* Writes, reads and checks holders.json, which names the hosts that hold the checkpoints. */
#include "checkpoint/holders.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static file_path note_path(const hp_checkpoints *self) {
    return path_in(self->folder.text, "holders.json");
}

static void add_host(held_checkpoint *self, const char *host) {
    text_append(self->hosts.text, sizeof self->hosts.text, "%shost %s",
                *self->hosts.text ? " and " : "", host);
}

held_checkpoint holders_of_save(const hp_checkpoints *self, int64_t step) {
    held_checkpoint made = {.step = step};
    for (int i = 0; self->map.holder_count > 1 && i < self->map.holder_count; i++)
        add_host(&made, self->map.holder_hosts[i].text);
    return made;
}

/* The checkpoint counts without the note, so a failure to write that is no error. */
void holders_write_note(const hp_checkpoints *self, int64_t step) {
    const phrase *hosts = self->map.holder_hosts;
    json_t *note =
        json_pack("{sI s[ss]}", "step", (json_int_t)step, "hosts", hosts[0].text, hosts[1].text);
    char *text = json_dumps(note, 0);
    if (text)
        file_write(note_path(self).text, text, strlen(text), &(failure){""});
    free(text);
    json_decref(note);
}

static held_checkpoint read_note(const hp_checkpoints *self, phrase hosts[MOST_HOLDERS]) {
    json_t *note = json_load_file(note_path(self).text, 0, NULL);
    json_int_t step;
    const char *names[MOST_HOLDERS];
    held_checkpoint found = {0};
    if (json_unpack(note, "{sI s[ss]}", "step", &step, "hosts", &names[0], &names[1]) == 0)
        found.step = max_i64(step, 0);
    for (int i = 0; found.step > 0 && i < MOST_HOLDERS; i++) {
        hosts[i] = phrase_format("%s", names[i]);
        add_host(&found, names[i]);
    }
    json_decref(note);
    return found;
}

held_checkpoint holders_read_note(const hp_checkpoints *self) {
    phrase hosts[MOST_HOLDERS];
    return read_note(self, hosts);
}

static bool takes_part(const job *joined, const char *host) {
    for (int64_t place = 0; place < joined->size; place++)
        if (strcmp(job_host_of(joined, place), host) == 0)
            return true;
    return false;
}

bool holders_check_note(hp_ctx *c, const hp_checkpoints *self) {
    phrase hosts[MOST_HOLDERS];
    held_checkpoint noted = read_note(self, hosts);
    if (noted.step == 0 || noted.step <= self->newest.step)
        return ctx_ok(c);
    for (int i = 0; i < MOST_HOLDERS; i++)
        if (!takes_part(self->job, hosts[i].text))
            return CTX_FAIL(c, HP_ERROR_STATE,
                            "the checkpoint of step %" PRId64 " was saved on %s, and no host of "
                            "this job has it; run with host %s, or copy it here, or give it up "
                            "by deleting %s on every host",
                            noted.step, noted.hosts.text, hosts[i].text, note_path(self).text);
    unlink(note_path(self).text); /* both hosts are here, and have it no more */
    return ctx_ok(c);
}

/* Keeps each tensor until its send has ended. */
#include "parallel/pipeline/p2p.h"

#include <inttypes.h>

#include "tensor/copy.h"

typedef struct sending {
    struct sending *next;
    hp_work *work;
    tensor *contents;
    int64_t round;
} sending;

/* So that stages whose shapes have drifted apart fail by name. */
static phrase make_label(const handoff *way, const tensor *t) {
    return phrase_format("%s, round %" PRId64 ": %.160s", way->label, way->round,
                         tensor_summary(t).text);
}

void handoff_send(hp_ctx *c, outbox *mail, const handoff *to, tensor *t) {
    sending *added = ctx_ok(c) && !c->mode.is_dry_run ? memory_array(c, 1, sizeof *added) : NULL;
    if (!added)
        return;
    *(mail->first ? &mail->last->next : &mail->first) = added;
    mail->last = added;
    added->round = to->round;
    tensor *dense = tensor_dense(c, t, t->dtype);
    added->contents = dense ? tensor_alias(c, dense) : NULL; /* which holds no graph */
    object_release(c, dense);
    if (!added->contents)
        return;
    phrase label = make_label(to, t);
    hp_comm_send(c, tensor_host_data(c, added->contents), tensor_local_count(t), t->dtype, to->peer,
                 &(hp_comm_options){sizeof(hp_comm_options), .group = to->group,
                                    .label = label.text, .work = &added->work});
}

tensor *handoff_receive(hp_ctx *c, const handoff *from, hp_dtype dtype, const shape *of,
                        const hp_layout *layout) {
    const device *where = c->mode.is_dry_run ? &meta_device : &cpu_device;
    tensor *t = ctx_ok(c) ? tensor_create_laid_out(c, dtype, of, layout, where) : NULL;
    if (!t)
        return NULL;
    c->tensor->bytes_received += (double)tensor_local_bytes(t);
    phrase label = make_label(from, t);
    if (where == &meta_device ||
        hp_comm_receive(c, tensor_host_data(c, t), tensor_local_count(t), dtype, from->peer,
                        &(hp_comm_options){sizeof(hp_comm_options), .group = from->group,
                                           .label = label.text}) == HP_OK)
        return t;
    object_release(c, t);
    return NULL;
}

void handoff_await(hp_ctx *c, outbox *mail, int64_t round) {
    while (mail->first && (mail->first->round < round || hp_work_is_done(mail->first->work))) {
        sending *done = mail->first;
        mail->first = done->next;
        hp_work_wait(c, done->work);
        object_release(c, done->contents);
        memory_free(c, done);
    }
}

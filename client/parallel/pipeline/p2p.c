/* Sends and receives a pipeline's activations and gradients, and keeps each tensor until its send
 * has ended. */
#include "parallel/pipeline/p2p.h"

#include <inttypes.h>

#include "tensor/copy.h"

typedef struct pending_send {
    struct pending_send *next;
    hp_work *work;
    tensor *contents;
    int64_t round;
} pending_send;

/* The label has the tensor's shape, so that stages that disagree on it fail by name. */
static phrase make_label(const p2p_channel *channel, const tensor *t) {
    return phrase_format("%s, round %" PRId64 ": %.160s", channel->label, channel->round,
                         tensor_summary(t).text);
}

void p2p_send(hp_ctx *c, p2p_sends *sends, const p2p_channel *to, tensor *t) {
    pending_send *added =
        ctx_ok(c) && !c->mode.is_dry_run ? memory_array(c, 1, sizeof *added) : NULL;
    if (!added)
        return;
    *(sends->first ? &sends->last->next : &sends->first) = added;
    sends->last = added;
    added->round = to->round;
    tensor *dense = tensor_dense(c, t, t->dtype);
    added->contents = dense ? tensor_alias(c, dense) : NULL; /* an alias holds no graph */
    object_release(c, dense);
    if (!added->contents)
        return;
    phrase label = make_label(to, t);
    hp_comm_send(c, tensor_host_data(c, added->contents), tensor_local_count(t), t->dtype, to->peer,
                 &(hp_comm_options){sizeof(hp_comm_options), .group = to->group,
                                    .label = label.text, .work = &added->work});
}

/* Blocks unless there is a `work` to fill. Returns a new reference, or NULL after an error. */
static tensor *receive(hp_ctx *c, const p2p_channel *from, hp_dtype dtype, const shape *of,
                       const hp_layout *layout, hp_work **work) {
    const device *where = c->mode.is_dry_run ? &meta_device : &cpu_device;
    tensor *t = ctx_ok(c) ? tensor_create_laid_out(c, dtype, of, layout, where) : NULL;
    if (!t)
        return NULL;
    c->tensor->bytes_received += (double)tensor_local_bytes(t);
    phrase label = make_label(from, t);
    if (where == &meta_device ||
        hp_comm_receive(c, tensor_host_data(c, t), tensor_local_count(t), dtype, from->peer,
                        &(hp_comm_options){sizeof(hp_comm_options), .group = from->group,
                                           .label = label.text, .work = work}) == HP_OK)
        return t;
    object_release(c, t);
    return NULL;
}

tensor *p2p_receive(hp_ctx *c, const p2p_channel *from, hp_dtype dtype, const shape *of,
                    const hp_layout *layout) {
    return receive(c, from, dtype, of, layout, NULL);
}

p2p_receipt p2p_start_receive(hp_ctx *c, const p2p_channel *from, hp_dtype dtype, const shape *of,
                              const hp_layout *layout) {
    p2p_receipt started = {0};
    started.contents = receive(c, from, dtype, of, layout, &started.work);
    return started;
}

tensor *p2p_finish_receive(hp_ctx *c, p2p_receipt *self) {
    p2p_receipt finished = *self;
    *self = (p2p_receipt){0};
    if (hp_work_wait(c, finished.work) == HP_OK)
        return finished.contents;
    object_release(c, finished.contents);
    return NULL;
}

void p2p_wait(hp_ctx *c, p2p_sends *sends, int64_t round) {
    while (sends->first && (sends->first->round < round || hp_work_is_done(sends->first->work))) {
        pending_send *done = sends->first;
        sends->first = done->next;
        hp_work_wait(c, done->work);
        object_release(c, done->contents);
        memory_free(c, done);
    }
}

/* Sends and receives a pipeline's activations and gradients, and keeps each tensor until its send
 * has ended. */
#include "parallel/pipeline/p2p.h"

#include <inttypes.h>

#include "tensor/copy.h"
#include "tensor/transfer.h"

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
    tensor *on_host = dense ? tensor_to(c, dense, &cpu_device) : NULL;
    added->contents = on_host ? tensor_alias(c, on_host) : NULL; /* an alias holds no graph */
    object_release(c, on_host);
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

/* As tensor_to, but it takes over the reference. NULL for either leaves the tensor as it is. */
static tensor *move_to(hp_ctx *c, tensor *received, const device *where) {
    if (!received || !where)
        return received;
    tensor *moved = tensor_to(c, received, where);
    object_release(c, received);
    return moved;
}

tensor *p2p_receive(hp_ctx *c, const p2p_channel *from, hp_dtype dtype, const shape *of,
                    const hp_layout *layout, const device *where) {
    return move_to(c, receive(c, from, dtype, of, layout, NULL), where);
}

p2p_receipt p2p_start_receive(hp_ctx *c, const p2p_channel *from, hp_dtype dtype, const shape *of,
                              const hp_layout *layout, const device *where) {
    p2p_receipt started = {.destination = where};
    started.contents = receive(c, from, dtype, of, layout, &started.work);
    return started;
}

tensor *p2p_finish_receive(hp_ctx *c, p2p_receipt *self) {
    p2p_receipt finished = *self;
    *self = (p2p_receipt){0};
    if (hp_work_wait(c, finished.work) == HP_OK)
        return move_to(c, finished.contents, finished.destination);
    object_release(c, finished.contents);
    return NULL;
}

void p2p_broadcast(hp_ctx *c, const tensor *t, int root, const hp_comm_options *options) {
    bool is_root = hp_group_member(c, options->group) == root;
    host_staging staged = host_staging_begin(c, t, is_root ? HOST_READ : HOST_WRITE);
    hp_comm_broadcast(c, staged.data, tensor_local_count(t), t->dtype, root, options);
    host_staging_end(c, &staged);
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

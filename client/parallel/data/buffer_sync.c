/* Synchronizes buffers across workers. Each buffer has a table with a row for every micro-batch. A
 * worker fills its own rows and leaves the rest zero, so an all-reduce of the tables gathers them
 * exactly. */
#include "parallel/data/buffer_sync.h"

#include <string.h>

#include "comm/job/group.h"
#include "tensor/transfer.h"

/* A row holds the micro-batch's updates joined into one: buffer = keep * buffer + addend. */
enum { ROW_IS_USED, ROW_KEEP, ROW_ADDEND };

typedef struct synced_buffer {
    parameter buffer;
    tensor *table; /* float64; made when the buffer is first updated */
    void *table_data;
    /* While an update is due, the buffer or a copy of it in host memory, where the tables are. It
     * holds a reference. */
    tensor *on_host;
    bool is_due; /* some worker has updated the buffer in this step */
    collective call;
} synced_buffer;

struct buffer_sync {
    object base;
    buffer_update_hook hook;
    int64_t micro_batches;
    int64_t open_row;
    bool is_silent;

    int64_t count;
    synced_buffer entries[];
};

static void finalize(hp_ctx *c, void *object_pointer) {
    buffer_sync *self = object_pointer;
    for (int64_t i = 0; i < self->count; i++) {
        object_release(c, self->entries[i].table);
        object_release(c, self->entries[i].on_host);
    }
}

static bool make_table(hp_ctx *c, const buffer_sync *self, synced_buffer *entry) {
    int64_t row_length = ROW_ADDEND + tensor_count(entry->buffer.value);
    shape rows = {.rank = 2, .sizes = {self->micro_batches, row_length}};
    if (!entry->table)
        entry->table = tensor_create_zeros(c, HP_FLOAT64, &rows);
    entry->table_data = tensor_host_data_or_null(c, entry->table);
    return entry->table != NULL;
}

static double *row_of(const synced_buffer *entry, int64_t row) {
    return (double *)entry->table_data + row * entry->table->strides[0];
}

static tensor addend_of(const synced_buffer *entry, int64_t row, storage *holder) {
    return tensor_over(holder, row_of(entry, row) + ROW_ADDEND, HP_FLOAT64,
                       &entry->buffer.value->shape);
}

static void defer_update(hp_ctx *c, buffer_update_hook *hook, tensor *buffer, double keep,
                         tensor *addend) {
    buffer_sync *self = (buffer_sync *)((char *)hook - offsetof(buffer_sync, hook));
    synced_buffer *entry = self->entries;
    while (entry < self->entries + self->count && entry->buffer.value != buffer)
        entry++;
    if (entry == self->entries + self->count || self->open_row == BUFFER_SYNC_SEALED) {
        ctx_set_error(c, HP_ERROR_STATE,
                      "in a trainer's step only the model's own buffers can be updated, and only "
                      "by the forward pass");
        return;
    }
    if (self->is_silent || !make_table(c, self, entry))
        return;
    double *row = row_of(entry, self->open_row);
    row[ROW_KEEP] = row[ROW_IS_USED] != 0 ? keep * row[ROW_KEEP] : keep;
    row[ROW_IS_USED] = 1;
    storage holder;
    tensor joined = addend_of(entry, self->open_row, &holder);
    tensor *on_host = tensor_to(c, addend, &cpu_device);
    if (on_host)
        buffer_update_now(c, &joined, keep, on_host);
    object_release(c, on_host);
}

buffer_sync *buffer_sync_create(hp_ctx *c, const parameter_list *buffers, int64_t micro_batches,
                                bool silent) {
    buffer_sync *self =
        object_create(c, sizeof *self + buffers->count * sizeof(synced_buffer), finalize);
    if (!self)
        return NULL;
    self->hook.defer = defer_update;
    self->micro_batches = micro_batches;
    self->is_silent = silent;
    self->count = (int64_t)buffers->count;
    for (size_t i = 0; i < buffers->count; i++)
        self->entries[i].buffer = buffers->items[i];
    return self;
}

void buffer_sync_begin_step(buffer_sync *self) {
    for (int64_t i = 0; i < self->count; i++)
        if (self->entries[i].table)
            memset(self->entries[i].table_data, 0, tensor_bytes(self->entries[i].table));
}

buffer_update_hook *buffer_sync_open(buffer_sync *self, int64_t index) {
    self->open_row = index;
    return &self->hook;
}

void buffer_sync_seal(buffer_sync *self, double *updated) {
    for (int64_t i = 0; i < self->count; i++)
        updated[i] +=
            self->entries[i].table ? row_of(&self->entries[i], self->open_row)[ROW_IS_USED] : 0;
    self->open_row = BUFFER_SYNC_SEALED;
}

/* Fails if two workers have written one row: their updates were added, but should have followed
 * each other. */
static bool check_rows(hp_ctx *c, const buffer_sync *self, const synced_buffer *entry) {
    for (int64_t row = 0; entry->is_due && row < self->micro_batches; row++)
        if (row_of(entry, row)[ROW_IS_USED] > 1)
            return CTX_FAIL(c, HP_ERROR_STATE, "%s is updated by several stages of the pipeline",
                            entry->buffer.path->text);
    return true;
}

bool buffer_sync_share(hp_ctx *c, buffer_sync *self, const double *updated) {
    const hp_group *world = hp_job_size(c) > 1 ? c->comm->job->world : NULL;
    for (int64_t i = 0; i < self->count; i++) {
        synced_buffer *entry = &self->entries[i];
        entry->is_due = updated[i] > 0;
        if (!entry->is_due || !make_table(c, self, entry))
            continue;
        object_release(c, entry->on_host);
        entry->on_host = tensor_to(c, entry->buffer.value, &cpu_device);
        entry->call.signature =
            group_sum_of(HP_FLOAT64, tensor_count(entry->table), hp_job_size(c));
        entry->call.input = entry->table_data;
        entry->call.output = entry->table_data;
        group_start(c, world, &entry->call, entry->buffer.path->text);
    }
    bool is_sound = group_wait(c, world, NULL);
    for (int64_t i = 0; is_sound && i < self->count; i++)
        is_sound = check_rows(c, self, &self->entries[i]);
    return is_sound;
}

static void apply_row(hp_ctx *c, const synced_buffer *entry, int64_t row) {
    double *numbers = row_of(entry, row);
    /* Summing with other workers' zeros has turned -0 into 0, so a lone worker does too. */
    for (int64_t i = ROW_KEEP; i < entry->table->strides[0]; i++)
        numbers[i] += 0;
    storage holder;
    tensor addend = addend_of(entry, row, &holder);
    if (numbers[ROW_IS_USED] != 0)
        buffer_update_now(c, entry->on_host, numbers[ROW_KEEP], &addend);
}

void buffer_sync_apply(hp_ctx *c, const buffer_sync *self) {
    for (const synced_buffer *entry = self->entries; entry < self->entries + self->count; entry++) {
        if (!entry->is_due)
            continue;
        for (int64_t row = 0; row < self->micro_batches; row++)
            apply_row(c, entry, row);
        tensor *buffer = entry->buffer.value;
        if (entry->on_host != buffer) {
            if (!tensor_upload(c, buffer, 0, tensor_data(entry->on_host), tensor_bytes(buffer)))
                tensor_abandon_gpu(buffer, "an update of the buffers failed halfway");
            storage_note_change(buffer->storage);
        }
    }
}

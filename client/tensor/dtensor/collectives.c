/* Runs a DTensor's all-gathers, all-to-alls, reduce-scatters and all-reduces. Local tensors are
 * packed in a staging buffer, unless they lie in host memory as the collective needs them. */
#include "tensor/dtensor/collectives.h"

#include <inttypes.h>

#include "hp/dtensor.h"
#include "tensor/transfer.h"

/* The sending or the receiving side of a collective: a local tensor, divided by the members' tiles
 * under the other side's layout. */
typedef struct collective_side {
    tensor local;
    tile own;
    const tensor *paired; /* the other side's DTensor */
    axis_set over;
    int32_t members; /* how many parts there are: one each, or one that goes to all */
    int64_t *counts; /* the elements of each part */
    int64_t total;
    char *buffer; /* the local tensor's own memory, unless `is_staged` */
    bool is_staged;
} collective_side;

static tile tile_of_member(const collective_side *self, int32_t member) {
    int32_t coordinates[MESH_MAX_AXES];
    mesh_place_of(self->paired->layout->mesh, self->over, member, coordinates);
    return tile_at(self->paired->layout, &self->paired->shape, coordinates);
}

static collective_side open_side(hp_ctx *c, const tensor *t, const tensor *paired, axis_set over,
                                 int32_t members) {
    collective_side self = {.local = tensor_local(t),
                            .own = tile_own(t->layout, &t->shape),
                            .paired = paired,
                            .over = over,
                            .members = members,
                            .counts = memory_array(c, (size_t)members, sizeof(int64_t))};
    for (int32_t member = 0; self.counts && member < members; member++) {
        tile theirs = tile_of_member(&self, member);
        self.is_staged =
            self.is_staged || !overlap_is_packed(&self.local, &self.own, &theirs, self.total);
        self.counts[member] = overlap_count(&self.own, &theirs);
        self.total += self.counts[member];
    }
    self.is_staged = (self.is_staged || tensor_is_on_gpu(t)) && !tensor_is_meta(t);
    if (!tensor_is_meta(t))
        self.buffer = self.is_staged ? memory_allocate(c, (size_t)self.total * dtype_size(t->dtype))
                                     : tensor_host_data(c, &self.local);
    return self;
}

/* A GPU's tensor comes to the host whole, so that there is one wait and not one for each box. */
static void pack(hp_ctx *c, const collective_side *self) {
    if (!self->is_staged || !ctx_ok(c))
        return;
    host_staging source = host_staging_begin(c, &self->local, HOST_READ);
    char *next = self->buffer;
    for (int32_t member = 0; ctx_ok(c) && member < self->members; member++) {
        tile theirs = tile_of_member(self, member);
        overlap_pack(c, next, source.on_host, &self->own, &theirs);
        next += (size_t)self->counts[member] * dtype_size(self->local.dtype);
    }
    host_staging_end(c, &source);
}

static void unpack(hp_ctx *c, const collective_side *self) {
    const char *next = self->buffer;
    for (int32_t member = 0; self->is_staged && ctx_ok(c) && member < self->members; member++) {
        tile theirs = tile_of_member(self, member);
        overlap_unpack(c, next, &self->local, &self->own, &theirs);
        next += (size_t)self->counts[member] * dtype_size(self->local.dtype);
    }
}

static void close_side(hp_ctx *c, const collective_side *self) {
    if (self->is_staged)
        memory_free(c, self->buffer);
    memory_free(c, self->counts);
}

static void log_line(hp_ctx *c, const char *name, const hp_mesh *mesh, axis_set over, int64_t bytes,
                     const char *subject) {
    c->tensor->bytes_received += (double)bytes;
    if (!c->tensor->traffic_log || !ctx_ok(c))
        return;
    failure line;
    ctx_describe(c, &line, "%s over %s, %" PRId64 " bytes: %s", name,
                 mesh_describe_axes(mesh, over).text, bytes, subject);
    fprintf(c->tensor->traffic_log, "%s\n", line.text);
}

typedef struct dtensor_call {
    hp_comm_options options;
    /* The label has the op and the layouts, so that ranks that disagree on those fail by name. */
    phrase label;
} dtensor_call;

/* Logs a call in which this worker receives `elements`, and fills in its options. Returns false on
 * meta, where nothing is sent, and after an error. */
static bool prepare_call(hp_ctx *c, dtensor_call *out, const char *name, const tensor *to,
                         const hp_layout *from, axis_set over, int64_t elements) {
    hp_mesh *mesh = to->layout->mesh;
    phrase subject = phrase_format("%s from %s to %s", shape_describe(&to->shape).text,
                                   from ? layout_describe(from, to->shape.rank).text : "one worker",
                                   layout_describe(to->layout, to->shape.rank).text);
    log_line(c, name, mesh, over, elements * (int64_t)dtype_size(to->dtype), subject.text);
    out->label = phrase_format("%s: %s", c->op_name ? c->op_name : "redistribute", subject.text);
    out->options = (hp_comm_options){sizeof out->options,
                                     .group = tensor_is_meta(to) ? NULL : mesh_group(c, mesh, over),
                                     .label = out->label.text};
    return out->options.group && ctx_ok(c);
}

void dtensor_exchange(hp_ctx *c, const tensor *to, const tensor *from, axis_set over,
                      bool is_same_for_all) {
    const hp_mesh *mesh = from->layout->mesh;
    int32_t members = mesh_count(mesh, over);
    collective_side out = open_side(c, from, to, over, is_same_for_all ? 1 : members);
    collective_side in = open_side(c, to, from, over, members);
    int64_t kept = ctx_ok(c) ? in.counts[mesh_own_member(mesh, over)] : 0;
    pack(c, &out);
    dtensor_call call;
    if (prepare_call(c, &call, is_same_for_all ? "all-gather" : "all-to-all", to, from->layout,
                     over, in.total - kept)) {
        call.options.counts = is_same_for_all ? in.counts : out.counts;
        call.options.receive_counts = is_same_for_all ? NULL : in.counts;
        (is_same_for_all ? hp_comm_all_gather : hp_comm_all_to_all)(c, out.buffer, in.buffer, 0,
                                                                    to->dtype, &call.options);
    }
    unpack(c, &in);
    close_side(c, &in);
    close_side(c, &out);
}

void dtensor_reduce(hp_ctx *c, const tensor *to, const tensor *from, int axis) {
    axis_set over = 1U << axis;
    int32_t members = from->layout->mesh->sizes[axis];
    bool scatters = to->layout->shards & over;
    hp_comm_op op = (hp_comm_op)from->layout->placements[axis].op;
    collective_side out = open_side(c, from, to, over, scatters ? members : 1);
    collective_side in = open_side(c, to, from, over, 1);
    int64_t received = in.total * (members - 1);
    pack(c, &out);
    dtensor_call call;
    if (prepare_call(c, &call, scatters ? "reduce-scatter" : "all-reduce", to, from->layout, over,
                     scatters ? received : 2 * received / members)) {
        call.options.counts = scatters ? out.counts : NULL;
        (scatters ? hp_comm_reduce_scatter : hp_comm_all_reduce)(
            c, out.buffer, in.buffer, out.total, to->dtype, op, &call.options);
    }
    unpack(c, &in);
    close_side(c, &in);
    close_side(c, &out);
}

void dtensor_broadcast(hp_ctx *c, const tensor *whole, const hp_layout *bound_for) {
    axis_set over = mesh_all_axes(bound_for->mesh);
    tensor described = *whole;
    described.layout = bound_for;
    bool is_root = mesh_own_member(bound_for->mesh, over) == 0;
    dtensor_call call;
    if (!prepare_call(c, &call, "broadcast", &described, NULL, over,
                      is_root ? 0 : tensor_count(whole)))
        return;
    host_staging staged = host_staging_begin(c, whole, is_root ? HOST_READ : HOST_WRITE);
    hp_comm_broadcast(c, staged.data, tensor_count(whole), whole->dtype, 0, &call.options);
    host_staging_end(c, &staged);
}

void dtensor_all_gather_numbers(hp_ctx *c, hp_mesh *mesh, axis_set over, const char *subject,
                                double *all, int64_t count) {
    hp_comm_options options = {sizeof options, .group = mesh_group(c, mesh, over),
                               .label = subject};
    log_line(c, "all-gather", mesh, over,
             (mesh_count(mesh, over) - 1) * count * (int64_t)sizeof *all, subject);
    hp_comm_all_gather(c, all + mesh_own_member(mesh, over) * count, all, count, HP_FLOAT64,
                       &options);
}

void dtensor_sum_sizes(hp_ctx *c, hp_mesh *mesh, axis_set over, int64_t *size) {
    hp_comm_options options = {sizeof options, .group = mesh_group(c, mesh, over),
                               .label = "the size of a dimension"};
    log_line(c, "all-reduce", mesh, over, (mesh_count(mesh, over) - 1) * (int64_t)sizeof *size,
             options.label);
    hp_comm_all_reduce(c, size, size, 1, HP_INT64, HP_COMM_SUM, &options);
}

hp_status hp_dtensor_set_debug_log(hp_ctx *c, FILE *log) {
    if (c)
        c->tensor->traffic_log = log;
    return hp_check(c);
}

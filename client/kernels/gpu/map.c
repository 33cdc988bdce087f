/* Chooses the GPU kernel for an elementwise map, and describes the operands to it. */
#include "kernels/map.h"

#include <string.h>

#include "device/launch.h"
#include "kernels/gpu/elements.h"
#include "kernels/gpu/map_types.h"

_Static_assert((int)MAP_MAX_RANK == HP_MAX_RANK && MAP_OPERANDS == 1 + MAP_MAX_INPUTS,
               "a plan has room for any map");

static const gpu_kernel FLOATS = {.source = "kernels/gpu/map.cl", .name = "map_floats"};
static const gpu_kernel INTEGERS = {.source = "kernels/gpu/map.cl", .name = "map_integers"};
static const gpu_kernel QUADS = {.source = "kernels/gpu/map.cl", .name = "map_quads"};
static const gpu_kernel NARROW_INT64 = {.source = "kernels/gpu/map.cl", .name = "narrow_int64"};
static const gpu_kernel FUNCTIONS = {.source = "kernels/gpu/map_functions.cl",
                                     .name = "map_functions"};

/* What a kernel holds an element as, between loading and storing it. */
typedef enum map_domain { IN_BITS, IN_INTEGERS, IN_FLOATS } map_domain;

static bool is_integral(hp_dtype dtype) {
    return element_of(dtype) >= ELEMENT_INT64;
}

static bool is_float(hp_dtype dtype) {
    return element_of(dtype) != ELEMENT_NONE && !is_integral(dtype);
}

static map_domain domain_of(const map *m) {
    if (m->loops)
        return m->loop_dtype == HP_INT64 ? IN_INTEGERS : IN_FLOATS;
    const map_array *to = &m->arrays[0];
    const map_array *from = &m->arrays[1];
    if (from->is_host_scalar || from->dtype == to->dtype) /* float32 keeps its bits as a float */
        return to->dtype == HP_FLOAT32 ? IN_FLOATS : IN_BITS;
    return is_integral(to->dtype) && is_integral(from->dtype) ? IN_INTEGERS : IN_FLOATS;
}

bool map_runs_on_gpu(const map *m) {
    map_domain domain = domain_of(m);
    if (domain == IN_BITS)
        return true;
    if (m->loops && (m->loops->on_gpu == MAP_NOT_ON_GPU ||
                     (m->loop_dtype != HP_FLOAT32 && m->loop_dtype != HP_INT64)))
        return false;
    for (const map_array *each = m->arrays; each <= m->arrays + m->input_count; each++)
        if (!each->is_host_scalar && !is_integral(each->dtype) &&
            !(domain == IN_FLOATS && is_float(each->dtype)))
            return false;
    return true;
}

/* The integer element that has the size of `dtype`'s. */
static int32_t element_of_size(hp_dtype dtype) {
    size_t size = dtype_size(dtype);
    return size == sizeof(uint8_t)    ? ELEMENT_UINT8
           : size == sizeof(uint16_t) ? ELEMENT_UINT16
           : size == sizeof(uint32_t) ? ELEMENT_INT32
                                      : ELEMENT_INT64;
}

static map_operand describe(const map *m, const map_array *array, map_domain domain) {
    map_operand operand = {.element = ELEMENT_NONE};
    if (array->is_host_scalar) {
        /* Hosts are little-endian, so a narrower value lands in the low bits. */
        hp_dtype wanted = m->loops ? m->loop_dtype : m->arrays[0].dtype;
        _Alignas(int64_t) char value[sizeof(int64_t)] = {0};
        convert_span(strided_span_dense(value, wanted),
                     strided_span_dense(array->data, array->dtype), 1);
        memcpy(&operand.value, value, sizeof value);
        return operand;
    }
    operand.element = domain == IN_BITS ? element_of_size(array->dtype) : element_of(array->dtype);
    memcpy(operand.strides, array->strides, (size_t)m->rank * sizeof *array->strides);
    return operand;
}

/* Whether an array is made of aligned quads of floats along the last dimension. */
static bool has_quads(const map *m, const map_array *array) {
    if (array->is_host_scalar)
        return true;
    for (int dimension = 0; dimension < m->rank - 1; dimension++)
        if (array->strides[dimension] % QUAD != 0)
            return false;
    return is_float(array->dtype) && array->strides[m->rank - 1] == 1 &&
           is_aligned_for_quads(array->data, array->dtype);
}

/* Turns a plan in floats into one for map_quads, if that kernel can do it. */
static bool plan_quads(const map *m, map_plan *plan) {
    int last = m->rank - 1;
    if (plan->op > MAP_DIV || m->sizes[last] % QUAD != 0)
        return false;
    for (int i = 0; i <= m->input_count; i++)
        if (!has_quads(m, &m->arrays[i]))
            return false;
    plan->items /= QUAD;
    plan->sizes[last] /= QUAD;
    for (int i = 0; i <= m->input_count; i++)
        plan->operands[i].strides[last] *= QUAD;
    return true;
}

/* Chooses the kernel of a map in floats, and adapts the plan to it. */
static const gpu_kernel *choose_for_floats(const map *m, map_plan *plan) {
    if (plan->op >= MAP_FIRST_FUNCTION)
        return &FUNCTIONS;
    if (!m->loops && m->arrays[1].dtype == HP_INT64 && m->arrays[0].dtype != HP_FLOAT32)
        return &NARROW_INT64;
    return plan_quads(m, plan) ? &QUADS : &FLOATS;
}

/* Has the driver do a plain copy or a fill with zero bits, which needs no kernel compiled. */
static bool copy_by_driver(hp_ctx *c, const map *m, const map_plan *plan) {
    const map_array *to = &m->arrays[0];
    const map_array *from = &m->arrays[1];
    if (m->loops || m->rank > 1 || to->strides[0] != 1)
        return false;
    size_t bytes = (size_t)plan->items * dtype_size(to->dtype);
    if (from->is_host_scalar) {
        bool is_zero = plan->operands[1].value == 0;
        if (is_zero)
            gpu_zero(c, gpu_current(c), to->data, bytes);
        return is_zero;
    }
    uintptr_t target = (uintptr_t)to->data;
    uintptr_t source = (uintptr_t)from->data;
    bool are_apart = target + bytes <= source || source + bytes <= target;
    bool is_plain = are_apart && from->dtype == to->dtype && from->strides[0] == 1;
    if (is_plain)
        gpu_copy(c, gpu_current(c), to->data, from->data, bytes);
    return is_plain;
}

void gpu_map(hp_ctx *c, const map *m) {
    if (!map_runs_on_gpu(m)) {
        ctx_set_error(c, HP_ERROR_ARGUMENT, "%s has no kernel for this op from %s to %s",
                      gpu_current(c)->device.name, dtype_name(m->arrays[1].dtype),
                      dtype_name(m->arrays[0].dtype));
        return;
    }
    map_domain domain = domain_of(m);
    map_plan plan = {.items = 1, .rank = m->rank, .op = m->loops ? m->loops->on_gpu : MAP_COPY};
    for (int dimension = 0; dimension < m->rank; dimension++) {
        plan.sizes[dimension] = m->sizes[dimension];
        plan.items *= m->sizes[dimension];
    }
    const void *data[MAP_OPERANDS] = {0};
    for (int i = 0; i <= m->input_count; i++) {
        plan.operands[i] = describe(m, &m->arrays[i], domain);
        data[i] = m->arrays[i].is_host_scalar ? NULL : m->arrays[i].data;
    }
    if (plan.items == 0 || copy_by_driver(c, m, &plan))
        return;
    const gpu_kernel *kernel = domain == IN_FLOATS ? choose_for_floats(m, &plan) : &INTEGERS;
    gpu_launch(c, kernel, gpu_grid_for(plan.items, MAP_THREADS), MAP_THREADS,
               GPU_ARGUMENTS(gpu_buffer(data[0]), gpu_buffer(data[1]), gpu_buffer(data[2]),
                             gpu_buffer(data[3]), GPU_STRUCT_OF(plan)));
}

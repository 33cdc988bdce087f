/* OpenCL's memory, with addresses. A buffer has none that the host could know, so each is given a
 * range of the host's address space that allows no access. A pointer into that range then stands
 * for a buffer and an offset, and following it faults, even where the device is the CPU. */
#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "common/array.h"
#include "device/opencl/stream.h"

/* The buffer in whose range an address lies, or at whose end. */
static opencl_buffer *find_buffer(const opencl_buffer_list *list, const void *address) {
    for (size_t i = 0; i < list->count; i++)
        if ((uintptr_t)address - (uintptr_t)list->items[i].address <= list->items[i].bytes)
            return &list->items[i];
    return NULL;
}

/* Takes the buffer that begins at `address` off the list. */
static opencl_buffer remove_buffer(opencl_buffer_list *list, const void *address) {
    size_t i = 0;
    while (list->items[i].address != address)
        i++;
    opencl_buffer removed = list->items[i];
    list->items[i] = list->items[--list->count];
    return removed;
}

bool opencl_locate(const opencl_stream *self, const void *address, size_t bytes, opencl_place *out,
                   failure *why) {
    const opencl_buffer *found = find_buffer(&self->buffers, address);
    if (!found)
        return FAIL(why, "%p is no address on this device", address);
    *out = (opencl_place){.buffer = found->handle,
                          .offset = (size_t)((const char *)address - found->address)};
    return bytes <= found->bytes - out->offset ||
           FAIL(why, "%zu bytes at %p go beyond their allocation", bytes, address);
}

/* ---- Allocation ---- */

/* While memory is being asked for, a lack of resources is one of memory. */
static gpu_status allocation_status(cl_int result, const char *call, failure *why) {
    gpu_status status = opencl_status(result, call, why);
    return result == CL_OUT_OF_RESOURCES ? GPU_OUT_OF_MEMORY : status;
}

/* Also makes room in the list for the buffer. */
static gpu_status create_buffer(opencl_stream *self, opencl_buffer_list *list, cl_ulong flags,
                                opencl_buffer *made, failure *why) {
    opencl_buffer *items =
        array_reserve(list->items, &list->capacity, list->count + 1, sizeof *items);
    cl_int result = CL_OUT_OF_HOST_MEMORY;
    if (items) {
        list->items = items;
        made->handle = self->cl->CreateBuffer(self->context, flags, made->bytes, NULL, &result);
    }
    return allocation_status(result, "clCreateBuffer", why);
}

/* A driver finds a buffer its memory at the first use, which is too late to free any for it. */
static gpu_status make_resident(opencl_stream *self, cl_mem buffer, failure *why) {
    cl_event moved = NULL;
    cl_int result = self->cl->EnqueueMigrateMemObjects(
        self->side_queue, 1, &buffer, CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED, 0, NULL, &moved);
    if (result == CL_SUCCESS) {
        if (self->cl->WaitForEvents(1, &moved) != CL_SUCCESS)
            result = CL_MEM_OBJECT_ALLOCATION_FAILURE;
        self->cl->ReleaseEvent(moved);
    }
    return allocation_status(result, "clEnqueueMigrateMemObjects", why);
}

/* The byte beyond the buffer keeps its end from being the start of another. */
static gpu_status reserve_range(opencl_buffer *buffer, failure *why) {
    buffer->address = mmap(NULL, buffer->bytes + 1, PROT_NONE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (buffer->address != MAP_FAILED)
        return GPU_OK;
    failure_format(why, "cannot reserve addresses: %s", strerror(errno));
    return GPU_OUT_OF_MEMORY;
}

gpu_status opencl_allocate(gpu_stream *stream, size_t bytes, void **out, failure *why) {
    opencl_stream *self = opencl_stream_of(stream);
    opencl_buffer made = {.bytes = bytes};
    gpu_status status = create_buffer(self, &self->buffers, CL_MEM_READ_WRITE, &made, why);
    if (status != GPU_OK)
        return status;
    status = make_resident(self, made.handle, why);
    if (status == GPU_OK)
        status = reserve_range(&made, why);
    if (status != GPU_OK) {
        self->cl->ReleaseMemObject(made.handle);
        return status;
    }
    self->buffers.items[self->buffers.count++] = made;
    *out = made.address;
    return GPU_OK;
}

void opencl_free(gpu_stream *stream, void *address) {
    opencl_stream *self = opencl_stream_of(stream);
    opencl_buffer freed = remove_buffer(&self->buffers, address);
    self->cl->ReleaseMemObject(freed.handle);
    munmap(freed.address, freed.bytes + 1);
}

/* OpenCL has no call that pins memory, but drivers pin a host buffer that is mapped. */
gpu_status opencl_allocate_pinned(gpu_stream *stream, size_t bytes, void **out, failure *why) {
    opencl_stream *self = opencl_stream_of(stream);
    opencl_buffer made = {.bytes = bytes};
    gpu_status status =
        create_buffer(self, &self->pinned, CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR, &made, why);
    if (status != GPU_OK)
        return status;
    cl_int result = CL_SUCCESS;
    made.address =
        self->cl->EnqueueMapBuffer(self->side_queue, made.handle, true, CL_MAP_READ | CL_MAP_WRITE,
                                   0, bytes, 0, NULL, NULL, &result);
    if (result != CL_SUCCESS) {
        self->cl->ReleaseMemObject(made.handle);
        return allocation_status(result, "clEnqueueMapBuffer", why);
    }
    self->pinned.items[self->pinned.count++] = made;
    *out = made.address;
    return GPU_OK;
}

void opencl_free_pinned(gpu_stream *stream, void *memory) {
    opencl_stream *self = opencl_stream_of(stream);
    opencl_buffer freed = remove_buffer(&self->pinned, memory);
    self->cl->EnqueueUnmapMemObject(self->side_queue, freed.handle, memory, 0, NULL, NULL);
    self->cl->Finish(self->side_queue);
    self->cl->ReleaseMemObject(freed.handle);
}

/* ---- Copies ---- */

gpu_status opencl_upload(gpu_stream *stream, void *to, const void *from, size_t bytes,
                         failure *why) {
    opencl_stream *self = opencl_stream_of(stream);
    opencl_place target;
    if (!opencl_locate(self, to, bytes, &target, why))
        return GPU_REFUSED;
    cl_int result = self->cl->EnqueueWriteBuffer(self->queue, target.buffer, false, target.offset,
                                                 bytes, from, 0, NULL, NULL);
    return opencl_status(result, "clEnqueueWriteBuffer", why);
}

gpu_status opencl_download(gpu_stream *stream, void *to, const void *from, size_t bytes,
                           failure *why) {
    opencl_stream *self = opencl_stream_of(stream);
    opencl_place source;
    if (!opencl_locate(self, from, bytes, &source, why))
        return GPU_REFUSED;
    cl_int result = self->cl->EnqueueReadBuffer(self->queue, source.buffer, false, source.offset,
                                                bytes, to, 0, NULL, NULL);
    return opencl_status(result, "clEnqueueReadBuffer", why);
}

gpu_status opencl_copy(gpu_stream *stream, void *to, const void *from, size_t bytes, failure *why) {
    opencl_stream *self = opencl_stream_of(stream);
    opencl_place target;
    opencl_place source;
    if (!opencl_locate(self, to, bytes, &target, why) ||
        !opencl_locate(self, from, bytes, &source, why))
        return GPU_REFUSED;
    cl_int result = self->cl->EnqueueCopyBuffer(self->queue, source.buffer, target.buffer,
                                                source.offset, target.offset, bytes, 0, NULL, NULL);
    return opencl_status(result, "clEnqueueCopyBuffer", why);
}

gpu_status opencl_zero(gpu_stream *stream, void *to, size_t bytes, failure *why) {
    static const char ZEROS[16];
    opencl_stream *self = opencl_stream_of(stream);
    opencl_place target;
    if (!opencl_locate(self, to, bytes, &target, why))
        return GPU_REFUSED;
    size_t pattern = sizeof ZEROS; /* the widest that divides the offset and the size */
    while ((target.offset | bytes) % pattern != 0)
        pattern /= 2;
    cl_int result = self->cl->EnqueueFillBuffer(self->queue, target.buffer, ZEROS, pattern,
                                                target.offset, bytes, 0, NULL, NULL);
    return opencl_status(result, "clEnqueueFillBuffer", why);
}

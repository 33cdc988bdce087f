/* The mock's device memory and pinned memory, and the copies between them. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "mock.h"

typedef struct mock_allocation {
    struct mock_allocation *next;
    char *start;
    size_t bytes;
} mock_allocation;

static mock_allocation *on_device;
static mock_allocation *pinned;

static bool contains(const mock_allocation *list, const char *address, size_t bytes) {
    for (; list; list = list->next) {
        if (address >= list->start && address + bytes <= list->start + list->bytes)
            return true;
    }
    return false;
}

bool mock_is_on_device(const void *address, size_t bytes) {
    return contains(on_device, address, bytes);
}

bool mock_is_pinned(const void *address, size_t bytes) {
    return contains(pinned, address, bytes);
}

void mock_expose_memory(bool is_exposed) {
    for (const mock_allocation *each = on_device; each; each = each->next)
        mprotect(each->start, each->bytes, is_exposed ? PROT_READ | PROT_WRITE : PROT_NONE);
}

static void *add_allocation(mock_allocation **list, size_t bytes, int protection) {
    REQUIRE(bytes > 0, "an allocation must not be empty");
    mock_allocation *added = malloc(sizeof *added);
    char *start = mmap(NULL, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    REQUIRE(added && start != MAP_FAILED, "the host must have the memory");
    *added = (mock_allocation){.next = *list, .start = start, .bytes = bytes};
    *list = added;
    mock_count_objects(1);
    return start;
}

/* It does not wait, so queued work that uses the memory faults later. */
static void remove_allocation(mock_allocation **list, const void *start) {
    while (*list && (*list)->start != start)
        list = &(*list)->next;
    mock_allocation *found = *list;
    REQUIRE(found, "only the start of an allocation can be freed");
    *list = found->next;
    munmap(found->start, found->bytes);
    free(found);
    mock_count_objects(-1);
}

static void *to_address(CUdeviceptr pointer) {
    return (void *)(uintptr_t)pointer;
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t bytes) {
    MOCK_ENTER();
    *address = (uintptr_t)add_allocation(&on_device, bytes, PROT_NONE);
    return CUDA_SUCCESS;
}

CUresult cuMemFree_v2(CUdeviceptr address) {
    MOCK_ENTER();
    remove_allocation(&on_device, to_address(address));
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes) {
    MOCK_ENTER();
    const char *taken = getenv("MOCK_CUDA_TAKEN");
    size_t used = taken ? strtoull(taken, NULL, 10) : 0;
    for (const mock_allocation *each = on_device; each; each = each->next)
        used += each->bytes;
    *total_bytes = MOCK_MEMORY_BYTES;
    *free_bytes = used < *total_bytes ? *total_bytes - used : 0;
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **memory, size_t bytes, unsigned flags) {
    MOCK_ENTER();
    REQUIRE((flags & ~CU_MEMHOSTALLOC_PORTABLE) == 0, "the flags must be known");
    *memory = add_allocation(&pinned, bytes, PROT_READ | PROT_WRITE);
    return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *memory) {
    MOCK_ENTER();
    remove_allocation(&pinned, memory);
    return CUDA_SUCCESS;
}

/* A copy, or with no source a fill. */
typedef struct mock_transfer {
    void *to;
    const void *from;
    size_t bytes;
    unsigned char value;
} mock_transfer;

static void run_transfer(const void *arguments) {
    const mock_transfer *t = arguments;
    if (t->from)
        memcpy(t->to, t->from, t->bytes);
    else
        memset(t->to, t->value, t->bytes);
}

static CUresult queue_transfer(CUstream stream, mock_transfer t) {
    mock_enqueue(stream, run_transfer, &t, sizeof t);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
    MOCK_ENTER();
    REQUIRE(mock_is_on_device(to_address(to), bytes), "the target must be on the device");
    REQUIRE(mock_is_pinned(from, bytes), "the source must be pinned, or the call may wait");
    return queue_transfer(stream,
                          (mock_transfer){.to = to_address(to), .from = from, .bytes = bytes});
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
    MOCK_ENTER();
    REQUIRE(mock_is_pinned(to, bytes), "the target must be pinned, or the call waits");
    REQUIRE(mock_is_on_device(to_address(from), bytes), "the source must be on the device");
    return queue_transfer(stream,
                          (mock_transfer){.to = to, .from = to_address(from), .bytes = bytes});
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    MOCK_ENTER();
    REQUIRE(mock_is_on_device(to_address(to), bytes) && mock_is_on_device(to_address(from), bytes),
            "both sides must be on the device");
    REQUIRE(to + bytes <= from || from + bytes <= to, "the sides must not overlap");
    return queue_transfer(
        stream, (mock_transfer){.to = to_address(to), .from = to_address(from), .bytes = bytes});
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
    MOCK_ENTER();
    REQUIRE(mock_is_on_device(to_address(to), count), "the target must be on the device");
    return queue_transfer(stream,
                          (mock_transfer){.to = to_address(to), .bytes = count, .value = value});
}

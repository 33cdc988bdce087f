/* Creates a worker's shared-memory segment, allocates from it, and maps those of its neighbours. */
#include "comm/transport/shm/segment.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/mman.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "comm/control/fork_guard.h"
#include "comm/transport/futex.h"
#include "runtime/context.h"

static const size_t SMALLEST_BYTES = 32 * MIB;
enum { SEGMENTS_IN_ADDRESS_SPACE = 16 };

static size_t whole_pages(size_t bytes) {
    return (size_t)round_up((int64_t)bytes, sysconf(_SC_PAGESIZE));
}

static void unmap(shm_mapping *mapped) {
    if (mapped->head)
        munmap(mapped->head, mapped->bytes);
    mapped->head = NULL;
}

void shm_segment_detach_all(shm_segment *self) {
    for (int64_t rank = 0; self->neighbours && rank < self->world_size; rank++)
        unmap(&self->neighbours[rank]);
}

static void finalize(hp_ctx *c, void *object_pointer) {
    shm_segment *self = object_pointer;
    shm_segment_detach_all(self);
    unmap(&self->own);
    if (self->descriptor >= 0)
        close(self->descriptor);
    memory_free(c, self->neighbours);
}

/* Address space for `bytes` that begins where a huge page can, or NULL. */
static char *reserve_aligned(size_t bytes) {
    char *start = mmap(NULL, bytes + HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return NULL;
    size_t skipped = HUGE_PAGE - (uintptr_t)start % HUGE_PAGE;
    munmap(start, skipped);
    munmap(start + skipped + whole_pages(bytes), HUGE_PAGE - skipped);
    return start + skipped;
}

static bool map_file(shm_mapping *out, int descriptor, size_t bytes, int protection) {
    void *memory = reserve_aligned(bytes);
    if (!memory)
        return false;
    if (mmap(memory, bytes, protection, MAP_SHARED | MAP_NORESERVE | MAP_FIXED, descriptor, 0) ==
        MAP_FAILED) {
        munmap(memory, bytes);
        return false;
    }
    madvise(memory, bytes, MADV_DONTDUMP);
    madvise(memory, bytes, MADV_DONTFORK);
    *out = (shm_mapping){.head = memory, .bytes = bytes};
    return true;
}

/* Growing a file past its limit would be a signal, not an error. */
static size_t largest_allowed(void) {
    size_t bytes = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < bytes)
        bytes = limit.rlim_cur;
    if (getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur / SEGMENTS_IN_ADDRESS_SPACE < bytes)
        bytes = limit.rlim_cur / SEGMENTS_IN_ADDRESS_SPACE;
    return bytes - bytes % whole_pages(1);
}

static bool open_file(shm_segment *self, failure *why) {
    size_t bytes = largest_allowed();
    if (bytes < SMALLEST_BYTES)
        return FAIL(why,
                    "has no shared memory: its limits on file size and address space (ulimit -f, "
                    "-v) allow only %s",
                    phrase_bytes((double)bytes).text);
    self->descriptor = memfd_create("hp-segment", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    fork_guard_add(self->descriptor);
    bool is_open =
        self->descriptor >= 0 && ftruncate(self->descriptor, (off_t)bytes) == 0 &&
        fcntl(self->descriptor, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0 &&
        map_file(&self->own, self->descriptor, bytes, PROT_READ | PROT_WRITE) &&
        shm_segment_allocate(self, sizeof(shm_segment_head), true);
    return is_open || FAIL(why, "has no shared memory: %s", strerror(errno));
}

shm_segment *shm_segment_create(hp_ctx *c, int64_t world_size, failure *why) {
    failure_format(why, "is out of memory");
    shm_segment *self = object_create(c, sizeof *self, finalize);
    if (!self)
        return NULL;
    self->descriptor = -1;
    self->world_size = world_size;
    self->neighbours = memory_array(c, (size_t)world_size, sizeof *self->neighbours);
    if (self->neighbours && open_file(self, why))
        return self;
    object_release(c, self);
    return NULL;
}

/* A file that could shrink would turn a read into SIGBUS. */
bool shm_segment_attach(shm_segment *self, uint32_t rank, int descriptor, failure *why) {
    struct stat status;
    int seals = fcntl(descriptor, F_GET_SEALS);
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(descriptor, &status) != 0 ||
        (size_t)status.st_size < sizeof(shm_segment_head))
        return FAIL(why, "was given memory by rank %u that is not sealed", rank);
    return map_file(&self->neighbours[rank], descriptor, (size_t)status.st_size, PROT_READ) ||
           FAIL(why, "cannot map the shared memory of rank %u: %s", rank, strerror(errno));
}

static bool allocate_pages(const shm_segment *self, size_t offset, size_t bytes) {
    return TEMP_FAILURE_RETRY(fallocate(self->descriptor, 0, (off_t)offset, (off_t)bytes)) == 0;
}

/* Asks for the huge pages that the next `bytes` complete. A neighbour maps and unmaps each of them
 * at the cost of one small page. Few systems give them to shared memory at a fault, but Linux
 * makes one on request from a range that has any page. Rings stay out of them, as a neighbour keeps
 * those mapped. */
static void ask_for_huge_pages(const shm_segment *self, size_t bytes) {
    size_t first = self->used - self->used % HUGE_PAGE;
    if (first < self->essential_end)
        first += HUGE_PAGE;
    for (size_t end = first + HUGE_PAGE; end <= self->used + bytes; end += HUGE_PAGE)
        if (!allocate_pages(self, end - whole_pages(1), whole_pages(1)) ||
            madvise((char *)self->own.head + end - HUGE_PAGE, HUGE_PAGE, MADV_COLLAPSE) != 0)
            return;
}

void *shm_segment_allocate(shm_segment *self, size_t bytes, bool essential) {
    size_t rounded = whole_pages(bytes);
    errno = ENOMEM;
    if (self->used + rounded > (essential ? self->own.bytes : self->own.bytes / 2))
        return NULL;
    if (!essential)
        ask_for_huge_pages(self, rounded);
    if (!allocate_pages(self, self->used, rounded))
        return NULL;
    void *memory = (char *)self->own.head + self->used;
    self->used += rounded;
    if (essential)
        self->essential_end = self->used;
    return memory;
}

void shm_segment_free(void *memory, size_t bytes) {
    madvise(memory, whole_pages(bytes), MADV_REMOVE);
}

void shm_segment_publish_ring(shm_segment *self, uint64_t communicator_id, const void *ring) {
    shm_segment_head *head = self->own.head;
    unsigned count = head->ring_count;
    head->rings[count].communicator_id = communicator_id;
    head->rings[count].offset = (uint64_t)((const char *)ring - (char *)head);
    head->ring_count = count + 1;
    futex_wake(&head->ring_count);
}

static const void *ring_at(const shm_mapping *theirs, unsigned index, uint64_t communicator_id,
                           size_t bytes) {
    uint64_t offset = theirs->head->rings[index].offset;
    bool is_wanted = theirs->head->rings[index].communicator_id == communicator_id &&
                     offset % _Alignof(shm_segment_head) == 0 &&
                     shm_mapping_holds(theirs, offset, bytes);
    return is_wanted ? (const char *)theirs->head + offset : NULL;
}

const void *shm_segment_find_ring(const shm_segment *self, uint32_t rank, uint64_t communicator_id,
                                  size_t bytes) {
    const shm_mapping *theirs = &self->neighbours[rank];
    const void *found = NULL;
    for (unsigned i = 0; !found && i < theirs->head->ring_count && i < SHM_SEGMENT_MAX_RINGS; i++)
        found = ring_at(theirs, i, communicator_id, bytes);
    return found;
}

const void *shm_segment_await_ring(const shm_segment *self, uint32_t rank, uint64_t communicator_id,
                                   size_t bytes, watchdog *waiting) {
    const shm_mapping *theirs = &self->neighbours[rank];
    for (unsigned seen = 0;; seen++) {
        while (seen == theirs->head->ring_count || seen == SHM_SEGMENT_MAX_RINGS) {
            if (!watchdog_check(waiting, (int32_t)rank))
                return NULL;
            futex_wait(&theirs->head->ring_count, seen, WATCHDOG_POLL_SECONDS);
        }
        const void *found = ring_at(theirs, seen, communicator_id, bytes);
        if (found)
            return found;
    }
}

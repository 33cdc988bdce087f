/* The mock's streams and events. A stream's work runs as late as it can, and no further than the
 * event that is awaited, so a missing wait shows as stale data. */
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#include "common/float_mode.h"
#include "mock.h"

typedef struct mock_work {
    struct mock_work *next;
    void (*run)(const void *arguments);
    alignas(max_align_t) char arguments[];
} mock_work;

struct CUstream_st {
    mock_work *first;
    mock_work **end;
    int64_t queued;
    int64_t finished;
};

struct CUevent_st {
    CUstream stream; /* NULL until it is recorded */
    int64_t place;
    bool was_queried;
};

void mock_enqueue(CUstream stream, void (*run)(const void *arguments), const void *arguments,
                  size_t bytes) {
    REQUIRE(stream, "the default stream must be left to the program");
    mock_work *work = malloc(sizeof *work + bytes);
    REQUIRE(work, "the host must have the memory");
    work->next = NULL;
    work->run = run;
    memcpy(work->arguments, arguments, bytes);
    *stream->end = work;
    stream->end = &work->next;
    stream->queued++;
}

static void run_until(CUstream stream, int64_t place) {
    float_mode before = float_mode_enter(FLOAT_MODE_IEEE);
    mock_expose_memory(true);
    for (; stream->finished < place; stream->finished++) {
        mock_work *work = stream->first;
        stream->first = work->next;
        work->run(work->arguments);
        free(work);
    }
    if (!stream->first)
        stream->end = &stream->first;
    mock_expose_memory(false);
    float_mode_set(before);
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    MOCK_ENTER();
    REQUIRE((flags & ~CU_STREAM_NON_BLOCKING) == 0, "the flags must be known");
    *stream = calloc(1, sizeof **stream);
    REQUIRE(*stream, "the host must have the memory");
    (*stream)->end = &(*stream)->first;
    mock_count_objects(1);
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
    MOCK_ENTER();
    run_until(stream, stream->queued);
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy_v2(CUstream stream) {
    MOCK_ENTER();
    run_until(stream, stream->queued);
    free(stream);
    mock_count_objects(-1);
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    MOCK_ENTER();
    REQUIRE((flags & ~(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING)) == 0,
            "the flags must be known");
    *event = calloc(1, sizeof **event);
    REQUIRE(*event, "the host must have the memory");
    mock_count_objects(1);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    MOCK_ENTER();
    *event = (struct CUevent_st){.stream = stream, .place = stream->queued};
    return CUDA_SUCCESS;
}

/* The first query finds pending work not done. The second runs it, so that polling ends. */
CUresult cuEventQuery(CUevent event) {
    MOCK_ENTER();
    REQUIRE(event->stream, "the event must have been recorded");
    if (event->stream->finished < event->place && !event->was_queried) {
        event->was_queried = true;
        return CUDA_ERROR_NOT_READY;
    }
    run_until(event->stream, event->place);
    return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
    MOCK_ENTER();
    REQUIRE(event->stream, "the event must have been recorded");
    run_until(event->stream, event->place);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent event) {
    MOCK_ENTER();
    free(event);
    mock_count_objects(-1);
    return CUDA_SUCCESS;
}

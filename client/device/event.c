/* Records events on a GPU's stream, and waits for them. */
#include "device/state.h"

gpu_status gpu_event_mark(gpu *g, gpu_event *event, failure *why) {
    gpu_event_free(event);
    gpu_poll_fault_file(g);
    if (gpu_is_lost(g)) {
        failure_format(why, "%s", gpu_loss(g));
        return GPU_LOST;
    }
    gpu_marker *marker = NULL;
    gpu_status status = g->driver->event_record(g->stream, &marker, why);
    if (gpu_note_status(g, status, why))
        *event = (gpu_event){.gpu = g, .marker = marker};
    return status;
}

bool gpu_event_record(hp_ctx *c, gpu *g, gpu_event *event) {
    failure why;
    return gpu_check(c, g, gpu_event_mark(g, event, &why), &why);
}

bool gpu_event_is_done(const gpu_event *event) {
    gpu *g = event->gpu;
    if (!g || gpu_is_lost(g))
        return true;
    bool is_done = false;
    failure why;
    gpu_note_status(g, g->driver->event_query(g->stream, event->marker, &is_done, &why), &why);
    return is_done || gpu_is_lost(g);
}

bool gpu_event_wait_in_background(const gpu_event *event, failure *why) {
    gpu *g = event->gpu;
    if (!g)
        return true;
    /* Whatever has made a wait fail, nothing that was queued can be trusted after it. */
    if (!gpu_is_lost(g) && g->driver->event_wait(g->stream, event->marker, why) != GPU_OK)
        gpu_note_status(g, GPU_LOST, why);
    gpu_poll_fault_file(g);
    return !gpu_is_lost(g) || FAIL(why, "%s", gpu_loss(g));
}

bool gpu_event_wait(hp_ctx *c, const gpu_event *event) {
    if (!event->gpu)
        return true;
    event->gpu->counters.waits++;
    failure why;
    return gpu_event_wait_in_background(event, &why) || gpu_require_working(c, event->gpu);
}

void gpu_event_free(gpu_event *event) {
    if (event->gpu)
        event->gpu->driver->event_free(event->gpu->stream, event->marker);
    *event = (gpu_event){0};
}

bool gpu_synchronize(hp_ctx *c, gpu *g) {
    gpu_event end = {0};
    bool is_done = gpu_event_record(c, g, &end) && gpu_event_wait(c, &end);
    gpu_event_free(&end);
    return is_done;
}

void gpu_drain(gpu *g) {
    gpu_marker *end = NULL;
    failure why;
    if (!gpu_note_status(g, g->driver->event_record(g->stream, &end, &why), &why))
        return;
    gpu_note_status(g, g->driver->event_wait(g->stream, end, &why), &why);
    g->driver->event_free(g->stream, end);
}

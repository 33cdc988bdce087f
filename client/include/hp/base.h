/* The types that every other header uses. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define HP_API extern "C" __attribute__((visibility("default")))
#else
#define HP_API __attribute__((visibility("default")))
#endif

typedef enum hp_status {
    HP_OK = 0,
    HP_ERROR_ARGUMENT = 1, /* a value, shape, handle or setting that cannot be used */
    HP_ERROR_STATE = 2,    /* a call that does not fit what came before it */
    HP_ERROR_MEMORY = 3,
    HP_ERROR_FILE = 4,    /* a file that cannot be read, understood or written */
    HP_ERROR_JOB = 5,     /* hpd or another worker failed, refused or could not be reached */
    HP_ERROR_NUMERIC = 6, /* a result that is not finite */
    HP_ERROR_USER = 7,    /* for callbacks to report their own failures */
    /* Nothing has failed, but the job has no more work for this worker: it was drained, or the job
     * was stopped or has finished without it. It sticks as an error does. */
    HP_DISMISSED = 8,
    HP_ERROR_DEVICE = 9 /* a GPU cannot be opened, does not compute exactly, or is lost */
} hp_status;

typedef struct hp_ctx hp_ctx;

/* A handle, never to be dereferenced. Using one after its scope has ended is an error. */
typedef struct hp_tensor_handle *hp_tensor;

/* A payload's destructor. It is called once, when the library is done with the payload, also if the
 * call that took the payload fails. */
typedef void (*hp_destructor)(void *payload);

/* The general callback: fills `outputs` from `inputs`, in a scope of its own. To fail, it returns
 * hp_fail(...). An error that it leaves in the context counts whatever it returns. */
typedef hp_status (*hp_function)(hp_ctx *c, void *payload, const hp_tensor *inputs,
                                 int64_t input_count, hp_tensor *outputs, int64_t output_count);

typedef struct hp_callback {
    uint64_t size;
    hp_function function;
    void *payload;
    hp_destructor destroy;
} hp_callback;

#ifndef __cplusplus
/* Writes the two arguments of a list of tensors: hp_cat(c, HP_TENSORS(a, b), 0). */
#define HP_TENSORS(...)               \
    (const hp_tensor[]){__VA_ARGS__}, \
        (int64_t)(sizeof((const hp_tensor[]){__VA_ARGS__}) / sizeof(hp_tensor))

/* Writes the two arguments of a list of sizes or dimensions: hp_reshape(c, x, HP_INTS(2, -1)). */
#define HP_INTS(...)                \
    (const int64_t[]){__VA_ARGS__}, \
        (int64_t)(sizeof((const int64_t[]){__VA_ARGS__}) / sizeof(int64_t))
#endif

/* Plain memory on the device where kernels run: the current GPU, or else the host. It is for
 * kernel functions that are built from others, and so are written once for both. */
#pragma once

#include "hp/base.h"

/* Uninitialized memory for kernel_free, which ignores NULL. NULL after an error. */
void *kernel_allocate(hp_ctx *c, size_t bytes);
void kernel_free(hp_ctx *c, void *memory);

/* The functions below do nothing after an error. Only a download waits for a GPU. */
void kernel_upload(hp_ctx *c, void *to, const void *host, size_t bytes);
void kernel_download(hp_ctx *c, void *host, const void *from, size_t bytes);
void kernel_copy(hp_ctx *c, void *to, const void *from, size_t bytes);
void kernel_zero(hp_ctx *c, void *to, size_t bytes);

/* The names by which users choose the device that a worker computes on. */
#pragma once

#include <stdbool.h>

#define DEVICE_NAME_FORMS "cpu, cuda, cuda:N, opencl or opencl:N"

/* Whether `name` has one of those forms. The device need not exist. */
bool device_name_is_valid(const char *name);

/* Whether `name` is a kind of GPU without a number, which leaves the choice to the local rank. */
bool device_name_is_gpu_kind(const char *name);

/* All of libhpclient. These rules hold everywhere:
 *
 * - The first error sticks to the context. After it, calls do nothing: those that give a tensor
 *   give a poison handle, and those that give a status give that error's. So a stretch of calls
 *   needs one check. Calls that free something still work.
 * - A tensor argument is borrowed. A tensor result belongs to the innermost scope. NULL means
 *   "absent", and is allowed only where a contract says so.
 * - An object made by hp_..._create belongs to its context, which destroys it in the end. It can be
 *   destroyed earlier, and then lasts for as long as other objects use it.
 * - An options struct begins with its own size. NULL stands for all the defaults, and so does zero
 *   in a field unless its comment says otherwise.
 * - A negative dimension counts from the last.
 * - A context serves one thread at a time. */
#pragma once

#include "hp/autograd.h"
#include "hp/checkpoint.h"
#include "hp/collectives.h"
#include "hp/context.h"
#include "hp/data.h"
#include "hp/dtensor.h"
#include "hp/functional.h"
#include "hp/job.h"
#include "hp/kv_cache.h"
#include "hp/layers.h"
#include "hp/layout.h"
#include "hp/lora.h"
#include "hp/mesh.h"
#include "hp/meta.h"
#include "hp/models.h"
#include "hp/module.h"
#include "hp/ops.h"
#include "hp/optimizer.h"
#include "hp/parallel.h"
#include "hp/planning.h"
#include "hp/recompute.h"
#include "hp/registry.h"
#include "hp/tensor.h"
#include "hp/tokenizer.h"
#include "hp/trainer.h"
#include "hp/wrappers.h"

/* All of libhpclient. These rules hold everywhere:
 *
 * - A name is hp_noun_verb. Those that a model's code has on every line are short: the ops, under
 *   PyTorch's names; hp_number, hp_integer, hp_call, hp_parameter, hp_buffer, hp_backward,
 *   hp_gradients, hp_recompute and hp_swap; and those for errors and handles.
 * - The first error sticks to the context. After it, calls do nothing: those that give a tensor
 *   give a poison handle, those that give a status give that error's, and the rest give 0, false,
 *   NULL or "". So a stretch of calls needs one check. Calls that free something still work, and
 *   so do those that cannot fail, such as hp_job_rank.
 * - Arguments are borrowed, except for a payload that comes with a destructor. NULL means "absent",
 *   and is allowed where a contract says so, and for an object that an error has left unmade.
 * - Everything that the library gives belongs to the context, and ends with it at the latest:
 *   - a tensor, a node or a text that is made for the call ends with the innermost scope;
 *   - a handle from hp_keep ends with hp_release, and an hp_work with hp_work_wait;
 *   - what hp_..._create makes ends with hp_..._destroy, or later if another object still uses it;
 *   - a mesh, group or layout is never ended sooner, and asking again gives the same one.
 * - A struct other than hp_placement begins with its own size, which the caller sets. For options,
 *   NULL stands for all the defaults, and so does zero in a field unless its comment differs.
 * - A hash that the library gives stays the same in later releases, so a checkpoint can require it.
 * - A negative dimension counts from the last.
 * - A context serves one thread at a time. A call concerns this worker alone, unless its contract
 *   or its header says that every worker makes it. */
#pragma once

#include "hp/architecture.h"
#include "hp/autograd.h"
#include "hp/chat.h"
#include "hp/checkpoint.h"
#include "hp/collectives.h"
#include "hp/context.h"
#include "hp/data.h"
#include "hp/device.h"
#include "hp/dtensor.h"
#include "hp/functional.h"
#include "hp/gguf.h"
#include "hp/history.h"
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

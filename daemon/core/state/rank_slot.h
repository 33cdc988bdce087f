/* Rank slots: who has each rank of a job, and whether a launcher will bring a worker for it. */
#pragma once

#include "daemon/core/state/job.h"

/* Whether a launcher has said that it will bring a worker for a slot that lacks one. */
bool rank_slot_is_promised(const core_worker *slot);

/* Whether the slot is promised by a launcher that has been heard within a lease. */
bool rank_slot_will_be_filled(const core *self, const core_worker *slot);

/* Whether hpd has just restarted, and the slot may have a launcher that is yet to report. */
bool rank_slot_awaits_launcher(const core *self, const core_worker *slot);

/* Whether any worker may take the slot, and not only its launcher's. */
bool rank_slot_is_free(const core *self, const core_worker *slot);

/* A free slot, or NULL. One whose worker may still return comes last. */
core_worker *rank_slot_find_free(const core *self, const core_job *job);

/* Makes a slot as it was before any worker had it. It keeps its launcher. */
void rank_slot_vacate(core_worker *slot);

/* Gives the request's sender a slot, which no other worker has any more. */
void rank_slot_assign(core_rpc *rpc, core_worker *slot, const Hpd__Join *join);

/* Tells a worker which slot it has. */
void rank_slot_send_joined(core *self, const core_job *job, const core_worker *worker,
                           uint64_t request_id);

/* Prompts the launchers of the job's slots to report now, and so learn how the job stands. */
void rank_slot_notify_launchers(core *self, const core_job *job);

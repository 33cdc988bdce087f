/* Serves launchers such as `hpctl run`: reserves ranks for their workers, and hears how those
 * processes fare. */
#pragma once

#include "daemon/core/state/job.h"

/* Handles a Reserve request. */
bool launcher_handle_reserve(core_rpc *rpc);

/* Handles a LauncherReport request. */
bool launcher_handle_report(core_rpc *rpc);

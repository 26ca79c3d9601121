// Work for several threads, on a machine where other programs may hold some of the cores.
//
// The caller always works, and other threads join in when they get to run. Nobody waits for a thread that has not
// begun: the caller plays its part too. So members should take their tasks from a common stock, and return at once if
// they find it empty.
#pragma once

#include "effnet/kernels/platform/callback.h"

namespace effnet {

// thread_count(), or 1 for a thread that is already a member of a team.
int team_size();

// Calls work(member) once for each member below `size`, which team_size() gave. An exception reaches the caller, once
// all have returned.
void run_as_team(int size, Callback<void(int member)> work);

}  // namespace effnet

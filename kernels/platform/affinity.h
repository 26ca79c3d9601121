// Which cores a process may run on. On a system other than Linux these tell and do nothing.
#pragma once

#include <vector>

namespace effnet {

// Their numbers, in rising order.
std::vector<int> allowed_cores();

// Lets this thread, and those that it starts from now on, use all the cores that the parent process may.
void adopt_cores_of_parent();

}  // namespace effnet

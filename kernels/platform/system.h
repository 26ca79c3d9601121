// What effnet asks of the operating system beyond POSIX. All calls that only Linux has are in system.cpp.
#pragma once

#include <cstddef>
#include <string>

namespace effnet {

// The cores that this process may use, within its affinity mask and its cgroup's quota.
int available_cores();

// How many threads the kernels and the image decoders use. Results do not depend on it.
int thread_count();
// 0 asks for the default: OMP_NUM_THREADS if that is set, and otherwise available_cores().
void set_thread_count(int threads);

// The memory that this process can still take, within its cgroup's limit and its own resource limits.
size_t available_memory();
// What it could take on an empty machine. A choice that changes results goes by this, so that it repeats.
size_t granted_memory();
size_t peak_resident_memory();
// The L3 caches that thread_count() threads can reach. 32 MiB where the system does not tell.
size_t last_level_cache_bytes();

// Whether the machine has an NVIDIA card, usable or not.
bool has_nvidia_card();
// Such as "580.65.06". Empty where the system does not tell.
std::string nvidia_driver_release();

// Zeroed pages straight from the system, huge ones where it has them. Null if there are none.
void* allocate_pages(size_t bytes);
void release_pages(void* pages, size_t bytes);

// The program or the shared library that holds effnet's code. Empty where the system does not tell.
std::string code_file();

}  // namespace effnet

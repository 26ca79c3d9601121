#include "effnet/kernels/platform/system.h"

#include <dlfcn.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "effnet/kernels/platform/affinity.h"

namespace effnet {
namespace {

namespace fs = std::filesystem;

// The index-th word of a file, if it is a positive number. Cgroups write "max" or -1 for no limit.
std::optional<double> number_in(const fs::path& file, int index = 0) {
  std::ifstream in(file);
  std::string word;
  for (int i = 0; i <= index; ++i) in >> word;
  const double value = in ? std::strtod(word.c_str(), nullptr) : 0;
  return value > 0 ? std::optional(value) : std::nullopt;
}

// The number after `key` in a file of "key number" lines.
std::optional<double> field_in(const fs::path& file, const std::string& key) {
  std::ifstream in(file);
  double value = 0;
  for (std::string word; in >> word;) {
    if (word == key && in >> value) return value;
  }
  return std::nullopt;
}

// This process's cgroup and all above it, since each may set a limit. Version 1 has a tree for each controller.
std::vector<fs::path> cgroup_folders(const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream in("/proc/self/cgroup");
  for (std::string line; std::getline(in, line);) {  // number:controllers:path
    const size_t first = line.find(':'), second = line.find(':', first + 1);
    const std::string controllers = line.substr(first + 1, second - first - 1);
    if (!controllers.empty() && (',' + controllers + ',').find(',' + controller + ',') == std::string::npos) continue;
    folders.push_back(fs::path("/sys/fs/cgroup") / controllers);
    for (const fs::path& part : fs::path(line.substr(second + 1)).relative_path()) {
      folders.push_back(folders.back() / part);
    }
  }
  return folders;
}

struct MemoryLimit {
  double bytes, used;
};

// The machine's, the cgroups' and the process's own. Cached files do not count as used: the system gives them up.
std::vector<MemoryLimit> memory_limits() {
  const double installed = static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGESIZE));
  const double unused = field_in("/proc/meminfo", "MemAvailable:").value_or(installed / 1024) * 1024;
  std::vector<MemoryLimit> limits{{installed, installed - unused}};
  for (const fs::path& group : cgroup_folders("memory")) {
    if (const auto limit = number_in(group / "memory.max")) {
      limits.push_back({*limit, field_in(group / "memory.stat", "anon").value_or(0)});
    } else if (const auto old_limit = number_in(group / "memory.limit_in_bytes")) {
      limits.push_back({*old_limit, field_in(group / "memory.stat", "total_rss").value_or(0)});
    }
  }
  for (const auto& [resource, used] : {std::pair{RLIMIT_AS, "VmSize:"}, std::pair{RLIMIT_DATA, "VmData:"}}) {
    rlimit limit{};
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) continue;
    limits.push_back({static_cast<double>(limit.rlim_cur), field_in("/proc/self/status", used).value_or(0) * 1024});
  }
  return limits;
}

std::atomic<int> chosen_threads{0};

}  // namespace

int available_cores() {
  const std::vector<int> allowed = allowed_cores();
  double cores = allowed.empty() ? std::max(std::thread::hardware_concurrency(), 1U) : allowed.size();
  for (const fs::path& group : cgroup_folders("cpu")) {
    auto quota = number_in(group / "cpu.max"), period = number_in(group / "cpu.max", 1);
    if (!quota) quota = number_in(group / "cpu.cfs_quota_us"), period = number_in(group / "cpu.cfs_period_us");
    if (quota && period) cores = std::min(cores, std::ceil(*quota / *period));
  }
  return static_cast<int>(cores);
}

#ifdef __linux__
std::vector<int> allowed_cores() {
  cpu_set_t set;
  std::vector<int> cores;
  if (sched_getaffinity(0, sizeof set, &set) != 0) return cores;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &set)) cores.push_back(core);
  }
  return cores;
}

void adopt_cores_of_parent() {
  cpu_set_t set;
  if (sched_getaffinity(getppid(), sizeof set, &set) == 0) sched_setaffinity(0, sizeof set, &set);
}
#else
std::vector<int> allowed_cores() { return {}; }
void adopt_cores_of_parent() {}
#endif

int thread_count() {
  // Clusters set OpenMP's variable for every program that has threads.
  static const int by_default = [] {
    const char* given = std::getenv("OMP_NUM_THREADS");
    const int threads = given != nullptr ? std::atoi(given) : 0;
    return threads > 0 ? threads : available_cores();
  }();
  const int chosen = chosen_threads;
  return chosen > 0 ? chosen : by_default;
}

void set_thread_count(int threads) { chosen_threads = threads; }

size_t available_memory() {
  double bytes = INFINITY;
  for (const MemoryLimit& limit : memory_limits()) bytes = std::min(bytes, limit.bytes - limit.used);
  return static_cast<size_t>(std::max(bytes, 0.0));
}

size_t granted_memory() {
  double bytes = INFINITY;
  for (const MemoryLimit& limit : memory_limits()) bytes = std::min(bytes, limit.bytes);
  return static_cast<size_t>(bytes);
}

// A large processor has one L3 for each group of cores.
size_t last_level_cache_bytes() {
  std::set<std::string> groups;
  size_t kilobytes = 0;
  for (int core = 0;; ++core) {
    const std::string cache = "/sys/devices/system/cpu/cpu" + std::to_string(core) + "/cache/index3/";
    std::string group;
    if (!(std::ifstream(cache + "shared_cpu_list") >> group)) break;
    if (groups.insert(group).second) std::ifstream(cache + "size") >> kilobytes;
  }
  return kilobytes > 0 ? std::min<size_t>(groups.size(), thread_count()) * kilobytes << 10 : size_t{32} << 20;
}

size_t peak_resident_memory() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
#ifdef __APPLE__
  return usage.ru_maxrss;
#else
  return static_cast<size_t>(usage.ru_maxrss) * 1024;
#endif
}

bool has_nvidia_card() {
  std::error_code ignored;
  return fs::exists("/dev/nvidiactl", ignored) || fs::exists("/usr/lib/wsl/lib/libcuda.so.1", ignored);
}

std::string nvidia_driver_release() {
  std::string release;
  std::ifstream("/sys/module/nvidia/version") >> release;
  return release;
}

void* allocate_pages(size_t bytes) {
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return nullptr;
#ifdef MADV_HUGEPAGE
  madvise(pages, bytes, MADV_HUGEPAGE);
#endif
  return pages;
}

void release_pages(void* pages, size_t bytes) { munmap(pages, bytes); }

#ifdef __APPLE__
std::string code_file() {
  Dl_info image{};
  return dladdr(reinterpret_cast<const void*>(&code_file), &image) != 0 ? fs::absolute(image.dli_fname).string() : "";
}
#else
// Each line is a range of addresses, four more fields, and the file that is mapped there.
std::string code_file() {
  const auto address = reinterpret_cast<uintptr_t>(&code_file);
  std::ifstream maps("/proc/self/maps");
  uintptr_t begin = 0, end = 0;
  char dash = 0;
  for (std::string rest; maps >> std::hex >> begin >> dash >> end && std::getline(maps, rest);) {
    if (address >= begin && address < end) return rest.substr(std::min(rest.find('/'), rest.size()));
  }
  return {};
}
#endif

}  // namespace effnet

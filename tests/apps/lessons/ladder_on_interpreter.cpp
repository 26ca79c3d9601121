// Lesson 8 without a card, where there is nvcc: the interpreter runs the ladder's PTX. It names the source lines of a
// race or a stray index, and counts what each kernel asks of memory.
#include <fmt/core.h>

#include <filesystem>
#include <fstream>

#include "effnet/apps/lessons/ladder/ladder.h"
#include "effnet/apps/lessons/lesson.h"
#include "effnet/apps/study/report/table.h"
#include "effnet/tests/simulator/ptx/interpreter/catalogue.h"
#include "effnet/tests/simulator/ptx/interpreter/inspector.h"
#include "effnet/tests/simulator/simulator.h"

namespace effnet::ladder {

// slips.cu has these.
void racy_depthwise(Gpu& gpu, const Depthwise& job);
void conflicting_depthwise(Gpu& gpu, const Depthwise& job);

namespace {

using simulator::ptx::Inspector;
using simulator::ptx::MemoryKind;
using simulator::ptx::SourceLine;

constexpr int kBeyondInterpreter = 3;  // the status at which `make kernel` turns to the host shim

// "my.cu:17"
std::string place_of(const SourceLine& line) {
  return fmt::format("{}:{}", std::filesystem::path(line.file).filename().string(), line.number);
}

std::string text_of(const SourceLine& line) {
  std::ifstream file(line.file);
  std::string text;
  for (int i = 0; i < line.number; ++i) std::getline(file, text);
  return text.erase(0, text.find_first_not_of(" \t"));
}

// What would order the two accesses of this race.
const char* remedy_for(const std::string& race) {
  if (race.find("between blocks") != std::string::npos)
    return "Blocks run in any order, so no block may touch what another one writes.";
  return "Either may come first. Put __syncthreads() between them, or give each thread a place of its own.";
}

void explain(const Inspector::Mistake& mistake) {
  const auto show = [](const char* who, const SourceLine& line) {
    fmt::print("    {} at {}\n        {}\n", who, place_of(line), text_of(line));
  };
  fmt::print("FAULT: {}\n", mistake.what);
  if (!mistake.rival) return show("It happens", mistake.line);
  show(mistake.rival->writes ? "One thread writes" : "One thread reads", mistake.rival->line);
  show(mistake.writes ? "and another writes the same place" : "and another reads the same place", mistake.line);
  fmt::print("    {}\n", remedy_for(mistake.what));
}

std::vector<report::Cell> with_memory_cells(std::vector<report::Cell> cells, const Inspector::Cost& cost,
                                            bool has_shared) {
  const bool has_global = cost.bytes_moved > 0;
  cells.emplace_back(has_global ? fmt::format("{:.2f}", 1e-6 * cost.bytes_moved) : "-");
  cells.emplace_back(has_global ? fmt::format("{:.0f}%", 100.0 * cost.bytes_used / cost.bytes_moved) : "-");
  cells.emplace_back(has_shared ? std::to_string(cost.bank_conflicts) : "-");
  return cells;
}

report::Table costs_by_line(const Inspector& inspector) {
  constexpr const char* kMemories[] = {"global", "shared", "local"};
  report::Table table{.title = "Your kernel, line by line",
                      .header = {"line", "access", "code", "requests", "MB moved", "used", "conflicts"},
                      .word_columns = 3};
  for (const auto& [site, cost] : inspector.costs) {
    const std::string access =
        fmt::format("{} {}", kMemories[static_cast<int>(site.memory)], site.writes ? "store" : "load");
    table.add(with_memory_cells({std::to_string(site.line.number), access, report::shorten(text_of(site.line), 40),
                                 std::to_string(cost.requests)},
                                cost, site.memory == MemoryKind::shared));
    if (site.memory == MemoryKind::local) {
      table.note =
          "An array that is indexed at run time cannot be in registers. It lies in local memory, which is as slow as "
          "global.";
    }
  }
  return table;
}

// Prints and draws the counts. Returns false if an answer is wrong.
bool count_costs(const std::vector<Rung>& all, Device card, Inspector& inspector) {
  const Problem problem({1, 28, 28, 240}, {5, 1}, card);
  report::Table lines,
      table{.title = "Counted on a layer of B0: 28 x 28 x 240, filters of 5 x 5",
            .header = {"rung", "instructions", "loads an output", "MB moved", "used", "conflicts"},
            .note = fmt::format("Instructions and requests count once a warp. Each request moves whole sectors of 32 "
                                "bytes, from a cache or "
                                "from global memory, and a coalesced one uses all of them. x, y and the filters are "
                                "{:.2f} MB. A conflict is "
                                "an extra turn at a bank of shared memory. These are counts, and not times.",
                                1e-6 * static_cast<double>(2 * problem.x.bytes() + problem.weight.bytes()))};
  std::vector<lessons::DotPlot::Line> instructions, megabytes;
  for (const Rung& rung : all) {
    Tensor y = problem.new_output();
    card.synchronize();
    inspector.costs.clear();
    inspector.instructions = 0;
    rung.run(problem, problem.x, y);
    card.synchronize();
    Inspector::Cost total;
    uint64_t loads = 0;
    bool has_shared = false;
    for (const auto& [site, cost] : inspector.costs) {
      total += cost;
      loads += site.writes ? 0 : cost.lanes;
      has_shared = has_shared || site.memory == MemoryKind::shared;
    }
    table.add(with_memory_cells(
        {rung.name, std::to_string(inspector.instructions), fmt::format("{:.1f}", 1.0 * loads / y.size())}, total,
        has_shared));
    lines = costs_by_line(inspector);
    if (!rung.activates) {
      instructions.push_back(lessons::bar(rung.name, 1e-6 * inspector.instructions));
      megabytes.push_back(lessons::bar(rung.name, 1e-6 * total.bytes_moved));
    }
    if (const std::string fault = problem.fault_in(y, rung.activates); !fault.empty()) {
      fmt::print("  {:<22}WRONG on a larger layer: {}\n", rung.name, fault);
      return false;
    }
  }
  fmt::print("\n{}\n{}", report::as_text(table), report::as_text(lines));
  if (all.size() == 1) return true;  // a slip, and not the ladder

  lessons::Lesson lesson("8-ladder");
  for (int rung = 1; rung < 4; ++rung) {
    const auto is_less = [&](const auto& bars) {
      return bars.at(rung).values[0].value < bars[rung - 1].values[0].value;
    };
    lesson.check(is_less(instructions) && is_less(megabytes),
                 "each rung runs fewer instructions and moves fewer bytes than the one before");
  }
  return lesson.finish({lessons::draw_bars("Bytes that the requests move", "MB", megabytes),
                        lessons::draw_bars("Instructions", "millions, counted once a warp", instructions)}) == 0;
}

int climb(const std::string& slip) {
  simulator::ptx::ptx_groups() = {"product", "ladder"};
  Inspector inspector;
  try {
    // With few multiprocessors, the shipped kernel plans for one image as it would for a batch on a large card.
    const Device card = Device::cuda(simulator::add_card({.multiprocessors = 1}));
    fmt::print("Under the PTX interpreter, which checks kernels on the CPU and does not time them:\n");
    const std::vector<Rung> all =
        slip.empty() ? rungs(card)
                     : std::vector{rung_of("slip", slip == "--racy" ? racy_depthwise : conflicting_depthwise)};
    return check_rungs(all, card) && count_costs(all, card, inspector) ? 0 : 1;
  } catch (const std::exception& error) {
    const std::string what = error.what();
    if (what.find("the interpreter ") != std::string::npos) {
      fmt::print("NOT RUN: {}\n", what);
      return kBeyondInterpreter;
    }
    inspector.mistake ? explain(*inspector.mistake) : fmt::print("FAULT: {}\n", what);
    return 1;
  }
}

}  // namespace
}  // namespace effnet::ladder

int main(int argc, char** argv) { return effnet::ladder::climb(argc > 1 ? argv[1] : ""); }

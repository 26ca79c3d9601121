// PTX is not what a card runs: ptxas turns it into machine code, SASS, and may then spill registers and move accesses.
// These tests read that code as nvdisasm prints it.
#include <algorithm>
#include <array>
#include <cstdio>
#include <memory>
#include <set>
#include <sstream>

#include "effnet/tests/simulator/ptx/interpreter/catalogue.h"
#include "effnet/tests/support/support.h"

namespace effnet::simulator::ptx {
namespace {

struct MachineInstruction {
  std::string opcode;  // without its modifiers
  std::string target;  // a label, if it may jump
  bool goes_on;        // to the next instruction, at least sometimes
};

struct MachineCode {
  std::vector<MachineInstruction> instructions;
  std::map<std::string, size_t> labels;

  // "/*0a30*/  @P3 BRA `(.L_x_1) ;". A call counts as a jump that may not be taken, and so stands for its return too.
  void add(const std::string& line) {
    std::istringstream words(line.substr(line.find("*/") + 2));
    std::string word, operand;
    words >> word;
    const bool is_guarded = word.starts_with('@');
    if (is_guarded) words >> word;
    words >> operand;
    MachineInstruction& added = instructions.emplace_back(MachineInstruction{word.substr(0, word.find_first_of(".;"))});
    REQUIRE_MESSAGE(added.opcode != "BRX", "a computed jump cannot be followed");
    const size_t label = line.find("`(") + 2;
    if (added.opcode == "BRA" || added.opcode == "CALL")
      added.target = line.substr(label, line.find(')', label) - label);
    const bool ends =
        added.opcode == "EXIT" || added.opcode == "RET" || (added.opcode == "BRA" && operand.starts_with('`'));
    added.goes_on = is_guarded || !ends;
  }

  // The instructions that can come after this one, short of any with the opcode `stop`.
  std::set<size_t> after(size_t start, const std::string& stop = "") const {
    std::set<size_t> reached;
    for (std::vector<size_t> open{start}; !open.empty();) {
      const size_t at = open.back();
      open.pop_back();
      const auto reach = [&](size_t next) {
        if (next < instructions.size() && instructions[next].opcode != stop && reached.insert(next).second)
          open.push_back(next);
      };
      if (instructions[at].goes_on) reach(at + 1);
      if (!instructions[at].target.empty()) reach(labels.at(instructions[at].target));
    }
    return reached;
  }

  // A loop is the stretch from a label to a jump back to it. A kernel that fills the register file may keep a few
  // addresses in memory, which costs little if it only happens around its inner loops, and seldom.
  bool spills_in_hot_loop() const {
    constexpr size_t kInstructionsForOneSpill = 100;
    std::vector<std::pair<size_t, size_t>> loops;
    for (size_t i = 0; i < instructions.size(); ++i) {
      if (instructions[i].opcode == "BRA" && labels.at(instructions[i].target) <= i)
        loops.emplace_back(labels.at(instructions[i].target), i);
    }
    return std::ranges::any_of(loops, [&](const auto& loop) {
      const auto is_inside = [&](const auto& other) {
        return other != loop && other.first >= loop.first && other.second <= loop.second;
      };
      const size_t allowed =
          std::ranges::any_of(loops, is_inside) ? (loop.second - loop.first) / kInstructionsForOneSpill : 0;
      size_t spills = 0;
      for (size_t i = loop.first; i < loop.second; ++i) {
        const bool is_local = instructions[i].opcode == "LDL" || instructions[i].opcode == "STL";
        spills += is_local && after(i).contains(i) ? 1 : 0;
      }
      return spills > allowed;
    });
  }

  // ACQBULK is griddepcontrol.wait.
  bool has_before_wait(const std::set<std::string>& opcodes) const {
    return std::ranges::any_of(after(0, "ACQBULK"), [&](size_t i) { return opcodes.contains(instructions[i].opcode); });
  }
};

// By readable_name().
std::map<std::string, MachineCode> disassemble(int architecture) {
  std::map<std::string, MachineCode> kernels;
  for (const std::filesystem::path& file : compiled_files(architecture)) {
    const testing::ScopedVariable tool("TOOL", EFFNET_NVDISASM), cubin("CUBIN", file.string() + ".cubin");
    const std::unique_ptr<FILE, int (*)(FILE*)> output(popen(R"("$TOOL" --print-code "$CUBIN")", "r"), pclose);
    MachineCode* kernel = nullptr;
    for (std::array<char, 8192> buffer; std::fgets(buffer.data(), buffer.size(), output.get()) != nullptr;) {
      const std::string line = buffer.data(), label = line.substr(0, line.find(":\n"));
      if (line.starts_with(".text.")) kernel = &kernels[readable_name(label.substr(6))];
      if (kernel != nullptr && label != line) kernel->labels[label] = kernel->instructions.size();
      if (kernel != nullptr && testing::contains(line, "*/")) kernel->add(line);
    }
  }
  REQUIRE(kernels.size() == catalogue(architecture).size());
  return kernels;
}

bool has_disassembler() {
  if (std::filesystem::exists(EFFNET_NVDISASM)) return true;
  testing::skip("it needs nvdisasm, which the toolkit or `pip install nvidia-cuda-nvdisasm` provides");
  return false;
}

// The folded kernels load their weights meanwhile, which the interpreter's search for races covers.
void check_accesses_before_wait(const std::string& name, const MachineCode& code) {
  const bool stores_early = name == "planted::writes_early" || name == "planted::never_waits";
  CHECK(code.has_before_wait({"STG", "ST", "ATOMG", "ATOM", "RED", "REDG"}) == stores_early);
  if (!name.starts_with("folded::"))
    CHECK(code.has_before_wait({"LDG", "LD", "LDGSTS"}) == (name == "planted::reads_early"));
}

TEST_CASE("no kernel spills registers in a hot loop, or touches memory before it has waited for the previous one") {
  if (!has_disassembler()) return;
  for (const int architecture : {75, 80, 90}) {
    for (const auto& entry : disassemble(architecture)) {
      INFO(entry.first, " for sm_", architecture);
      CHECK(entry.second.spills_in_hot_loop() == (entry.first == "planted::spills_in_loop"));
      if (architecture == 90) check_accesses_before_wait(entry.first, entry.second);
    }
  }
}

}  // namespace
}  // namespace effnet::simulator::ptx

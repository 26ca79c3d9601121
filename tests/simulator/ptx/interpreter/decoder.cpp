// From PTX's text to a Program. It reads what nvcc writes, which is a small part of what the manual allows.
#include <algorithm>
#include <limits>
#include <map>

#include "effnet/kernels/view.h"
#include "effnet/tests/simulator/ptx/interpreter/operations.h"
#include "effnet/tests/simulator/runtime/executor.h"

namespace effnet::simulator::ptx {
namespace {

using Words = std::vector<std::string>;

Words split(std::string_view text, std::string_view separators) {
  Words words;
  for (size_t begin = 0, end = 0; (begin = text.find_first_not_of(separators, end)) != std::string::npos;) {
    end = text.find_first_of(separators, begin);
    words.emplace_back(text.substr(begin, end - begin));
  }
  return words;
}

std::string without_comments(std::string_view text) {
  std::string kept;
  for (const std::string& line : split(text, "\n")) {
    kept += line.substr(0, line.find("//")) + (line.starts_with("\t.loc\t") ? "; " : " ");  // that has no semicolon
  }
  return kept;
}

// Of a type such as ".f32".
int bytes_of(const std::string& type) { return type == ".pred" ? 4 : std::stoi(type.substr(2)) / 8; }

const Operation& operation_named(const std::string& opcode) {
  static const Operations& table = *[] {
    auto* all = new Operations{
        {"bra", {.flow = Flow::branch}}, {"bra.uni", {.flow = Flow::branch}}, {"ret", {.flow = Flow::exit}}};
    for (const auto add : {add_arithmetic, add_conversions, add_memory_accesses, add_collectives}) add(*all);
    return all;
  }();
  const auto found = table.find(opcode);
  if (found == table.end()) throw Fault("the interpreter does not know the opcode " + opcode);
  return found->second;
}

class Decoder {
 public:
  explicit Decoder(const Declarations& declarations) : declarations_(declarations) {}

  Program run(const std::string& source) {
    Slot special = 0;
    for (const std::string name : {"%tid.", "%ntid.", "%ctaid.", "%nctaid."}) {
      for (const char axis : {'x', 'y', 'z'}) registers_[name + axis] = {special++, 4};
    }
    const std::string text = without_comments(source);
    for (const std::string& parameter : split(text.substr(1, text.find(')') - 1), ","))
      declare_parameter(split(parameter, " \t[]"));
    for (const std::string& statement : split(std::string_view(text).substr(text.find('{')), ";")) read(statement);
    for (const auto& [place, label] : branches_) program_.code[place].offset = labels_.at(label);
    program_.code.push_back({.flow = Flow::exit});
    return std::move(program_);
  }

 private:
  struct Register {
    Slot slot;
    int bytes;
  };

  // ".param .u64 NAME" or ".param .align 8 .b8 NAME[80]". A pointer may say more between its type and its name.
  void declare_parameter(const Words& words) {
    if (words.empty()) return;
    const bool is_array = words[1] == ".align";
    const size_t bytes = is_array ? std::stoul(words[5]) : bytes_of(words[1]),
                 alignment = is_array ? std::stoul(words[2]) : bytes;
    const auto& earlier = program_.parameters;
    const size_t offset =
        earlier.empty() ? 0 : kernels::round_up(earlier.back().offset + earlier.back().bytes, alignment);
    symbols_[is_array ? words[4] : words.back()] = offset;
    program_.parameters.push_back({offset, bytes});
  }

  // ".reg .b32 %r<384>" or ".reg .b16 a, b". The second kind is local to some braces, whose end need not be noticed.
  void declare_registers(const Words& words) {
    const int bytes = std::max(4, bytes_of(words[1]));
    for (size_t i = 2; i < words.size(); ++i) {
      const std::string name = words[i].substr(0, words[i].find('<'));
      if (std::exchange(widths_[name], bytes) != bytes) registers_.erase(name);
    }
  }

  // ".shared .align 4 .b8 NAME 800", or the same with ".local". A single value has its type, and no length.
  void declare_array(const Words& words) {
    const bool is_shared = words[0] == ".shared";
    size_t& end = is_shared ? program_.static_shared_bytes : program_.local_bytes;
    const size_t start = kernels::round_up<size_t>(end, std::stoul(words.at(2)));
    symbols_[words.at(4)] = start + (is_shared ? kSharedStart : 0);
    end = kernels::round_up<size_t>(start + bytes_of(words[3]) * (words.size() > 5 ? std::stoul(words[5]) : 1), 16);
  }

  // ".loc FILE LINE COLUMN", and for inlined code "function_name NAME inlined_at FILE LINE COLUMN". Code from a header
  // counts as the line that calls it.
  void locate(const Words& words) {
    const std::string& file = declarations_.files.at(std::stoi(words.at(1)));
    const auto key = [&](size_t first) { return Words(words.begin() + first, words.begin() + first + 3); };
    const auto caller = words.size() > 7 ? located_.find(key(words.size() - 3)) : located_.end();
    if (!file.ends_with(".cu") && caller != located_.end()) {
      line_ = caller->second;
    } else if (words.at(2) != "0") {
      line_ = {file, std::stoi(words[2])};
    }
    located_[key(1)] = line_;
  }

  Register new_register(int bytes) {
    if (program_.slots + 2 > std::numeric_limits<Slot>::max()) throw Fault("the kernel has too many values");
    return {static_cast<Slot>(std::exchange(program_.slots, program_.slots + bytes / 4)), bytes};
  }

  Register constant(uint64_t value, int bytes) {
    const std::pair key(value, bytes);
    if (!constants_.contains(key)) {
      constants_[key] = new_register(bytes);
      program_.constants.push_back({constants_[key].slot, bytes, value});
    }
    return constants_[key];
  }

  // A constant is made as wide as is `wanted`.
  Register operand(const std::string& name, int wanted) {
    if (const auto known = registers_.find(name); known != registers_.end()) return known->second;
    if (name.starts_with("0f") || name.starts_with("0d"))
      return constant(std::stoull(name.substr(2), nullptr, 16), wanted);
    if (name[0] == '-' || std::isdigit(name[0]) != 0) return constant(std::stoull(name, nullptr, 0), wanted);
    if (symbols_.contains(name)) return constant(symbols_[name], wanted);
    if (declarations_.dynamic_shared.contains(name)) {  // it follows the static arrays
      program_.static_shared_bytes = kernels::round_up<size_t>(program_.static_shared_bytes, 128);
      return constant(kSharedStart + program_.static_shared_bytes, wanted);
    }
    if (name == "_") return new_register(wanted);
    for (const std::string& family : {name, name.substr(0, name.find_first_of("0123456789"))}) {
      if (widths_.contains(family)) return registers_[name] = new_register(widths_[family]);
    }
    throw Fault("the interpreter does not know the operand " + name);
  }

  void read(const std::string& statement) {
    Words words = split(statement, " \t,{}[]|");
    for (; !words.empty() && words[0].ends_with(':'); words.erase(words.begin())) {
      labels_[words[0].substr(0, words[0].size() - 1)] = static_cast<int>(program_.code.size());
    }
    if (words.empty() || words[0] == ".pragma") return;
    if (words[0] == ".loc") return locate(words);
    if (words[0] == ".shared" || words[0] == ".local") return declare_array(words);
    if (words[0] == ".reg") return declare_registers(words);

    Instruction instruction{.statement = static_cast<uint32_t>(program_.statements.size())};
    program_.lines.push_back(line_);
    std::string& written = program_.statements.emplace_back();
    for (const std::string& word : words) written += (written.empty() ? "" : " ") + word;
    if (words[0][0] == '@') {
      instruction.is_guarded = true;
      instruction.guard_is_negated = words[0][1] == '!';
      instruction.guard = operand(words[0].substr(instruction.guard_is_negated ? 2 : 1), 4).slot;
      words.erase(words.begin());
    }
    std::string opcode = words[0];
    words.erase(words.begin());
    // Two opcodes have several forms. A mov may join two halves or part them, and a shuffle may have a second result.
    if (opcode.starts_with("mov.") && words.size() == 3) {
      opcode += statement.find('{', statement.find(opcode)) < statement.find(',') ? " apart" : " together";
    }
    if (opcode.starts_with("shfl.") && words.size() == 5) words.insert(words.begin() + 1, "_");
    // A reader's kernel gets these loads from __restrict__. The library's, which have no lines, must do without.
    if (opcode.starts_with("ld.global.nc.") && !declarations_.files.empty()) opcode.erase(9, 3);
    if (opcode.find(".volatile.") == 2) opcode.erase(2, 9);  // it restrains the compiler, and orders nothing
    emit(instruction, opcode, words);
  }

  // A load, a store or a conversion may name a register of another width than its type's. It gets a cvt beside it.
  void emit(Instruction instruction, const std::string& opcode, const Words& operands) {
    const Operation& operation = operation_named(opcode);
    instruction.execute = operation.execute;
    instruction.flow = operation.flow;
    if (operation.flow == Flow::branch) {
      branches_.emplace_back(program_.code.size(), operands.at(0));
      return program_.code.push_back(instruction);
    }
    if (operands.size() != operation.bytes.size()) {
      throw Fault("the interpreter does not know the opcode " + opcode + " with " + std::to_string(operands.size()) +
                  " operands");
    }
    const auto conversion = [&](Register to, Register from, bool is_signed) {
      Instruction added = instruction;
      added.execute =
          operation_named(to.bytes == 4 ? "cvt.u32.u64" : (is_signed ? "cvt.s64.s32" : "cvt.u64.u32")).execute;
      added.flow = Flow::plain;
      added.is_counted = false;
      added.operands = {to.slot, from.slot};
      return added;
    };
    std::vector<Instruction> afterwards;
    for (int i = 0; i < std::ssize(operands); ++i) {
      const size_t plus = operands[i].find('+');
      if (plus != std::string::npos) instruction.offset = std::stoi(operands[i].substr(plus + 1));
      const int bytes = operation.bytes[i];
      const Register named = operand(operands[i].substr(0, plus), bytes);
      const Register used = named.bytes == bytes ? named : new_register(bytes);
      instruction.operands.at(i) = used.slot;
      if (named.bytes == bytes) continue;
      if (i < operation.results) {
        afterwards.push_back(conversion(named, used, operation.is_signed));
      } else {
        program_.code.push_back(conversion(used, named, false));
      }
    }
    program_.code.push_back(instruction);
    program_.code.insert(program_.code.end(), afterwards.begin(), afterwards.end());
  }

  const Declarations& declarations_;
  Program program_;
  SourceLine line_;
  std::map<Words, SourceLine> located_;
  std::unordered_map<std::string, Register> registers_;
  std::unordered_map<std::string, int> widths_, labels_;
  std::unordered_map<std::string, uint64_t> symbols_;
  std::map<std::pair<uint64_t, int>, Register> constants_;
  std::vector<std::pair<size_t, std::string>> branches_;
};

}  // namespace

Program decode(const std::string& text, const Declarations& declarations) { return Decoder(declarations).run(text); }

}  // namespace effnet::simulator::ptx

// A borrowed function. Unlike std::function it never allocates, and it must not outlive what it was made from.
#pragma once

#include <type_traits>

namespace effnet {

template <class Signature>
class Callback;

template <class Result, class... Arguments>
class Callback<Result(Arguments...)> {
 public:
  Callback() = default;

  template <class Function, class = std::enable_if_t<!std::is_same_v<Function, Callback>>>
  Callback(const Function& function)
      : function_(&function), call_([](const void* erased, Arguments... arguments) -> Result {
          return (*static_cast<const Function*>(erased))(arguments...);
        }) {}

  explicit operator bool() const { return call_ != nullptr; }
  Result operator()(Arguments... arguments) const { return call_(function_, arguments...); }

 private:
  const void* function_ = nullptr;
  Result (*call_)(const void*, Arguments...) = nullptr;
};

}  // namespace effnet

// Help with a misspelt word.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace effnet {

// ". Did you mean NAME?" for the nearest of `known`, or nothing if none is near.
std::string suggestion(std::string_view word, const std::vector<std::string_view>& known);

// "a, b or c"
std::string list_of_choices(const std::vector<std::string_view>& choices);

}  // namespace effnet

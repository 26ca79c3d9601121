// Any bytes are either refused as a recipe with an Error, or give one that survives being written and read.
#include <cstdlib>

#include "effnet/apps/study/recipe/recipe.h"
#include "effnet/kernels/platform/error.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace effnet;
  Recipe recipe;
  try {
    recipe = parse_recipe({reinterpret_cast<const char*>(data), size}, "recipe.toml");
    validate(recipe);
  } catch (const Error&) {
    return 0;
  }
  if (parse_recipe(to_toml(recipe), "recipe.toml") != recipe) std::abort();
  return 0;
}

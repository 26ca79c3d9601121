#include "effnet/models/onnx/export.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "effnet/apps/cli/commands.h"
#include "effnet/apps/study/recipe/settings.h"
#include "effnet/apps/study/requests.h"

namespace effnet::cli {
namespace {

struct Export {
  std::string source, file;
  bool overwrite = false;
  RecipeFlags flags;

  void declare(CLI::App& app) {
    app.add_option("MODEL", source, kModelHelp)->required();
    app.add_option("FILE", file, "The file to write; its name ends in .onnx")->required();
    app.add_flag("--overwrite", overwrite, "Replace FILE if it exists");
    flags.add(app, {"model"});
  }

  void run(Console& console) const {
    check_new_file(file, ".onnx", overwrite);
    const Model model = stored_model(source, flags.recipe(), Device::cpu(), console);
    export_onnx(model, file);

    const int size = model.preprocessing.size;
    const metrics::Json summary{{"file", file}, {"size", size}, {"classes", model.classes}};
    console.print(console.json ? metrics::dump(summary)
                               : fmt::format("{}: images [batch, 3, {}, {}] -> probabilities [batch, {}]\n",
                                             report::printable(file), size, size, model.classes.size()));
  }
};

}  // namespace

void add_export(CLI::App& app, Console& console) {
  add_command<Export>(app, console, "export", "Write a model as ONNX, for other runtimes");
}

}  // namespace effnet::cli

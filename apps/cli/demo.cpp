#include <fmt/core.h>

#include "effnet/apps/cli/commands.h"
#include "effnet/apps/study/study.h"
#include "effnet/data/image/phantoms.h"
#include "effnet/kernels/platform/system.h"

namespace effnet::cli {
namespace {

struct Demo {
  std::string data, out;
  RecipeFlags flags;

  void declare(CLI::App& app) {
    app.add_option("DATA", data, "Your own images, in place of the synthetic ones");
    app.add_option("--out", out, "A new folder for the images and the run; by default a new one in runs/")
        ->type_name("FOLDER")
        ->check(CLI::NonexistentPath);
    flags.add_all(app);
  }

  void run(Console& console) const {
    std::optional<UnusedPath> unused;
    const std::filesystem::path folder = out.empty() ? unused.emplace("runs/demo").path() : std::filesystem::path(out);
    Study study{.data = data.empty() ? folder / "phantoms" : std::filesystem::path(data), .out = folder / "run"};
    study.recipe.test_fraction = 0.2;
    if (data.empty()) study.recipe.size = PhantomOptions().size;
    study.recipe = flags.recipe(study.recipe);
    if (data.empty()) {
      set_thread_count(study.recipe.threads);
      const size_t count = write_phantoms(study.data).size();
      console.note(fmt::format("Drew {} synthetic chest phantoms in {}. They are not X-rays of anyone.", count,
                               study.data.string()));
    }
    console.print(run_study(study, console));
    console.note(fmt::format("Open {0}/report.html, or try: effnet predict {0} {1} --heatmaps {2}", study.out.string(),
                             data.empty() ? (study.data / "test/nodule").string() : "IMAGE",
                             (folder / "heatmaps").string()));
  }
};

}  // namespace

void add_demo(CLI::App& app, Console& console) {
  add_command<Demo>(app, console, "demo", "Fine-tune EfficientNet-B0 on synthetic chest phantoms");
}

}  // namespace effnet::cli

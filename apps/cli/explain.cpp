#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "effnet/apps/cli/commands.h"
#include "effnet/apps/study/card/machine.h"
#include "effnet/apps/study/explain/journey_page.h"
#include "effnet/apps/study/explain/subject.h"
#include "effnet/apps/study/explain/summary.h"
#include "effnet/apps/study/infer/grad_cam.h"

namespace effnet::cli {
namespace {

// The document's layers begin with the backbone's blocks.
void add_changes(metrics::Json& document, const explain::Changes& changes) {
  document["since"] = changes.origin;
  for (size_t i = 0; const explain::BlockChange& block : changes.blocks) {
    document["layers"][i++]["change"] = {{"weights", metrics::as_json(block.weights)},
                                         {"statistics", metrics::as_json(block.statistics)},
                                         {"similarity", metrics::as_json(block.similarity)}};
  }
}

struct Explain {
  std::string source, image_file, out, heat_map_of, start, job = "infer";
  std::optional<double> phi;
  bool timed = true, overwrite = false;
  int batch_size = 0;
  RecipeFlags flags;

  void declare(CLI::App& app) {
    app.add_option("MODEL", source, std::string(kModelHelp) + ", or just a backbone's name [efficientnet_b0]");
    CLI::Option* image =
        app.add_option("IMAGE", image_file, "Write a page that follows this image through the network");
    app.add_option("--out", out, "The page [explain.html, or explain-2.html, ...]")->type_name("FILE")->needs(image);
    app.add_flag("--overwrite", overwrite, "Replace the file that --out names")->needs("--out");
    app.add_option("--heatmap-of", heat_map_of, "The class or finding to explain [what is flagged, or the likeliest]")
        ->type_name("CLASS")
        ->needs(image);
    app.add_option("--since", start, "Show what changed since these weights [those that a run started from]")
        ->type_name("WEIGHTS")
        ->needs(image);
    app.add_option("--phi", phi, "Scale B0's width, depth and size together: each step doubles the arithmetic");
    app.add_option("--job", job, "What bytes and times are for [infer]")->check(CLI::IsMember({"infer", "train"}));
    app.add_option("--batch-size", batch_size, "Of the timings [1; 2 for training; 32 on a GPU]")
        ->check(CLI::Range(1, 4096));
    app.add_flag("--time,!--no-time", timed, "Time each layer [true]");
    flags.add(app, {"width", "depth", "size", "model", "device", "check", "threads"});
  }

  std::filesystem::path page_path(std::optional<UnusedPath>& unused) const {
    if (out.empty()) return unused.emplace("explain", ".html").path();
    if (!overwrite && std::filesystem::exists(std::filesystem::symlink_status(out))) {
      throw Error(out + " exists already. Choose another --out, or pass --overwrite");
    }
    return out;
  }

  void run(Console& console) const {
    const bool follows_image = !image_file.empty();
    std::optional<UnusedPath> unused;
    const std::filesystem::path page = follows_image ? page_path(unused) : "";
    const Image image = follows_image ? read_image(image_file) : Image();
    const Recipe recipe = flags.recipe();
    on_machine(recipe, console, {}, [&](const Machine& machine) { explain_on(machine, recipe, image, page, console); });
  }

  std::optional<int> target_among(const std::vector<std::string>& classes) const {
    if (heat_map_of.empty()) return std::nullopt;
    return heat_map_class(classes, heat_map_of);
  }

  // A run's first weights may be gone or out of reach. The rest of the page is still worth having.
  std::optional<explain::Origin> origin_of(const Model& model, Console& console) const {
    try {
      return explain::origin_of(model, source, start, console);
    } catch (const Error& error) {
      if (!start.empty()) throw;
      console.note(fmt::format("The page leaves out what training changed: {}. --since can name the first weights.",
                               error.what()));
      return std::nullopt;
    }
  }

  void explain_on(const Machine& machine, const Recipe& recipe, const Image& image, const std::filesystem::path& page,
                  Console& console) const {
    const bool follows_image = !image_file.empty();
    const explain::Subject subject =
        explain::open_subject({source, phi, follows_image, recipe}, machine.device(), console);
    const std::optional<int> target =
        follows_image && subject.model ? target_among(subject.model->classes) : std::nullopt;
    const explain::Survey survey =
        explain::survey(subject.architecture, {job == "train" ? explain::Job::train : explain::Job::infer, timed,
                                               batch_size, machine.device(), console.reporter({"timing", "layers"})});
    metrics::Json document = explain::as_json(survey);
    if (follows_image && subject.model) {
      const explain::Journey journey = explain::follow(*subject.model, image, target);
      std::optional<explain::Changes> changes;
      if (const auto origin = origin_of(*subject.model, console))
        changes = explain::changes_since(*origin, *subject.model, journey.picture);
      const std::vector<std::string>& classes = subject.model->classes;
      write_file(
          page, explain::journey_page(journey, survey, classes, std::filesystem::path(image_file).filename(), changes));
      document["label"] = classes[journey.label];
      document["probability"] = journey.probabilities[journey.label];
      document["heatmap_of"] = classes[journey.target];
      if (changes) add_changes(document, *changes);
      if (journey.has_findings) {
        document["findings"] = metrics::Json::array();
        for (const int k : journey.flagged) document["findings"].push_back(classes[k]);
      }
      document["page"] = page.string();
    }
    console.print(console.json ? metrics::dump(document) : explain::as_text(survey));
    if (follows_image) console.note("Wrote " + page.string() + ".");
  }
};

}  // namespace

void add_explain(CLI::App& app, Console& console) {
  add_command<Explain>(app, console, "explain",
                       "Show a network's layers and their costs, or follow an image through it");
}

}  // namespace effnet::cli

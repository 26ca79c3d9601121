#include "effnet/apps/study/run/run_folder.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "effnet/apps/study/report/report.h"
#include "effnet/kernels/platform/error.h"
#include "effnet/models/model.h"
#include "effnet/models/weights/description.h"
#include "effnet/tensor/io/json.h"

namespace effnet {
namespace {

namespace fs = std::filesystem;

// `read` takes the fields of a JSON file.
template <class Read>
auto read_state_file(const fs::path& file, const Read& read) {
  try {
    return read(parse_json_object(read_file(file), file.string()));
  } catch (const nlohmann::json::exception& error) {
    throw Error(fmt::format("{} is damaged: {}", file.string(), error.what()));
  }
}

template <class Match>
std::vector<fs::path> entries_below(const fs::path& folder, const Match& match) {
  std::vector<fs::path> found;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (match(entry.path())) found.push_back(entry.path());
  }
  return found;
}

// But for what a run leaves when it is killed before its first file.
bool is_unused(const fs::path& folder) {
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.path() != folder / "state" && !AtomicFile::is_temporary(entry.path())) return false;
  }
  return true;
}

// Those that change no weight.
bool may_change(const RecipeKey& key) {
  return key.group == KeyGroup::machine || key.name == "by" || key.name == "rank_by";
}

}  // namespace

std::optional<fs::path> beside_model(const fs::path& source, const char* name) {
  const fs::path file = (source.filename() == kModelFileName ? source.parent_path() : source) / name;
  std::error_code not_a_folder;
  return fs::exists(file, not_a_folder) ? std::optional(file) : std::nullopt;
}

Recipe RunPlan::defaults() const {
  Recipe recipe;
  if (version < 3) {
    recipe.head_start = HeadStart::zero;
    recipe.labels = LabelCount::one;
    recipe.resampling = Resampling::linear;
    recipe.calibrate = false;
    recipe.batch_size = 32;
    recipe.freeze_blocks = recipe.start_size = 0;
    recipe.head_lr = 1;
    recipe.warp = 0.8;
  }
  if (version < 2) {
    recipe.keep_head = recipe.adapt_to_batch = false;
    recipe.balance = Balance::none;
    recipe.horizontal_flip = 0.5;
  }
  return recipe;
}

Recipe RunPlan::as_of_its_version(Recipe loaded) const {
  if (version > 2) return loaded;
  if (!chooses("head_start")) loaded.head_start = HeadStart::zero;
  if (!chooses("weights") && loaded.weights == kClassicWeights) loaded.weights.clear();
  return loaded;
}

bool RunPlan::chooses(std::string_view key) const {
  const auto varies_it = [&](const std::string& variation) {
    const std::string name = variation.substr(0, variation.find('='));
    return name != "recipe" && recipe_key(name).name == key;
  };
  return std::ranges::count(fixed_keys, key) > 0 || std::ranges::any_of(variations, varies_it);
}

std::optional<RunPlan> stored_plan(const fs::path& folder) {
  const fs::path file = folder / run_files::kPlan;
  if (!fs::exists(file)) return std::nullopt;
  return read_state_file(file, [&](const nlohmann::json& json) {
    RunPlan plan{.version = json.at("format_version")};
    if (plan.version > kRunFormatVersion) {
      throw Error(fmt::format("{} has run format {}, and this effnet reads up to {}. Upgrade effnet", folder.string(),
                              plan.version, kRunFormatVersion));
    }
    plan.recipe = parse_recipe(json.at("recipe").get<std::string>(), file.string(), plan.defaults());
    json.at("variations").get_to(plan.variations);
    plan.fixed_keys = json.value("fixed_keys", std::vector<std::string>());
    return plan;
  });
}

std::string to_json_text(const ExternalSet& external) {
  return metrics::dump({{"path", fs::absolute(external.path).string()}, {"keys", external.keys}});
}

ExternalSet stored_external(const fs::path& folder) {
  if (!fs::exists(folder / run_files::kExternal)) return {};
  return read_state_file(folder / run_files::kExternal, [](const nlohmann::json& json) {
    return ExternalSet{json.at("path").get<std::string>(), json.at("keys")};
  });
}

metrics::Json external_results(const fs::path& folder) {
  if (!fs::exists(folder / report::kMetricsFile)) return {};
  const auto is_wanted = [](int depth, metrics::Json::parse_event_t event, const metrics::Json& parsed) {
    return depth != 1 || event != metrics::Json::parse_event_t::key || parsed == "external";
  };
  const auto json =
      metrics::Json::parse(read_file(folder / report::kMetricsFile), is_wanted, /*allow_exceptions=*/false);
  return json.contains("external") ? json["external"] : metrics::Json();
}

RunFolder::RunFolder(fs::path path, const RunPlan& plan, bool resume) : path_(std::move(path)), plan_(plan) {
  if (path_.empty()) throw UsageError("--out needs the name of a folder");
  if (!fs::exists(path_)) return;
  if (!fs::is_directory(path_))
    throw Error(fmt::format("{} is a file. --out takes a new or empty folder", path_.string()));
  const std::optional<RunPlan> stored = stored_plan(path_);
  is_new_ = !stored;
  if (stored && !resume) {
    throw Error(
        fmt::format("{} holds a run already. Pass --resume to go on with it, or choose another --out", path_.string()));
  }
  claim();
  if (!stored) return;
  plan_.version = stored->version;
  plan_.recipe = plan_.as_of_its_version(plan_.recipe);
  const int more_epochs = take_more_epochs(*stored);
  check_same_plan(*stored);
  adopt(*stored, more_epochs);
}

RunFolder::RunFolder(fs::path path, const RunPlan& plan, Guest /*guest*/)
    : path_(std::move(path)), plan_(plan), is_new_(false), is_guest_(true) {
  if (const std::optional<RunPlan> stored = stored_plan(path_)) adopt(*stored, take_more_epochs(*stored));
}

void RunFolder::adopt(RunPlan stored, int more_epochs) {
  is_plan_stored_ =
      more_epochs == 0 && stored.recipe.by == plan_.recipe.by && stored.recipe.rank_by == plan_.recipe.rank_by;
  for (const RecipeKey& key : recipe_keys()) {
    if (may_change(key)) std::visit([&](auto field) { stored.recipe.*field = plan_.recipe.*field; }, key.field);
  }
  plan_ = std::move(stored);
  if (more_epochs > 0) plan_.recipe.extend_to.push_back(more_epochs);
}

void RunFolder::claim() {
  if (!lock_.emplace(path_, false).held()) throw Error(fmt::format("another process is writing to {}", path_.string()));
  if (is_new_ && !is_unused(path_))
    throw Error(fmt::format("{} is not empty. --out takes a new or empty folder", path_.string()));
  for (const fs::path& file : entries_below(path_, AtomicFile::is_temporary)) fs::remove(file);
}

// A finished run may be given more epochs than it had. They become an extension, so that its recipe still repeats it.
// The same command may come again, to resume that. Leaves the plan with the stored epochs, and returns any new total.
int RunFolder::take_more_epochs(const RunPlan& stored) {
  Recipe& recipe = plan_.recipe;
  const std::vector<int>& extensions = stored.recipe.extend_to;
  if (recipe.extend_to.empty()) recipe.extend_to = extensions;
  if (!fs::exists(path_ / report::kMetricsFile) || recipe.is_classical() || recipe.epochs == stored.recipe.epochs)
    return 0;
  int trained = extensions.empty() ? 0 : extensions.back();
  for (const fs::path& file :
       entries_below(path_, [](const fs::path& entry) { return entry.filename() == run_files::kRecipe; }))
    trained = std::max(trained, load_recipe(file, stored.defaults()).epochs);
  if (recipe.epochs < trained) return 0;
  const int wanted = std::exchange(recipe.epochs, stored.recipe.epochs);
  return wanted > trained ? wanted : 0;
}

// The machine and the report may change. Any other setting must be as it was asked for, or as it was then resolved. A
// default that has changed since is no change that the user made.
void RunFolder::check_same_plan(const RunPlan& stored) const {
  const fs::path file = path_ / run_files::kRecipe;
  const Recipe resolved = fs::exists(file) ? load_recipe(file, stored.defaults()) : stored.recipe;
  std::string changes;
  for (const RecipeKey& key : recipe_keys()) {
    const std::string now = key.toml_value(plan_.recipe), asked = key.toml_value(stored.recipe);
    const bool is_default =
        now == key.toml_value({}) && asked == key.toml_value(stored.defaults()) && !plan_.chooses(key.name);
    if (may_change(key) || now == asked || now == key.toml_value(resolved) || is_default) continue;
    changes += fmt::format("{}{} was {} and is now {}", changes.empty() ? "" : "; ", key.name, asked, now);
  }
  if (changes.empty() && plan_.variations != stored.variations) {
    changes = "its --vary was " + (stored.variations.empty() ? "not given" : nlohmann::json(stored.variations).dump());
  }
  if (changes.empty()) return;
  throw Error(fmt::format("cannot resume {} with other settings: {}. Undo the change, or choose another --out",
                          path_.string(), changes));
}

void RunFolder::make_folder(const fs::path& folder) {
  if (fs::create_directories(folder)) made_.push_back(folder);
}

void RunFolder::begin() {
  if (!lock_) {
    make_folder(path_);
    claim();
  }
  if (!std::exchange(is_plan_stored_, true)) {
    write(run_files::kPlan, metrics::dump({{"format_version", plan_.version},
                                           {"recipe", to_toml(plan_.recipe)},
                                           {"variations", plan_.variations},
                                           {"fixed_keys", plan_.fixed_keys}}));
  }
}

void RunFolder::write(const fs::path& name, std::string_view bytes) {
  if (!is_guest_ && name != run_files::kPlan) begin();
  fs::path folder = path_;
  for (const fs::path& part : name.parent_path()) make_folder(folder /= part);
  write_file(path_ / name, bytes);
  made_.push_back(path_ / name);
}

RunFolder::~RunFolder() {
  if (!is_new_ || made_.empty()) return;
  try {
    // A file that this process did not make is another rank's, whose work needs the plan.
    const auto is_result = [&](const fs::path& file) {
      return file.extension() == ".safetensors" || (fs::is_regular_file(file) && std::ranges::count(made_, file) == 0);
    };
    if (!entries_below(path_, is_result).empty()) return;
    std::for_each(made_.rbegin(), made_.rend(), [](const fs::path& path) { fs::remove(path); });
  } catch (const fs::filesystem_error&) {  // what cannot be removed stays
  }
}

std::optional<Seen> seen_by(const fs::path& source) {
  const std::optional<fs::path> pictures = beside_model(source, run_files::kFingerprints);
  if (source.empty() || !pictures) return std::nullopt;
  const std::optional<fs::path> patients = beside_model(source, run_files::kPatients);
  return Seen{parse_fingerprints(read_file(*pictures)),
              patients ? KnownPatients::parse(read_file(*patients)) : KnownPatients()};
}

Threshold run_threshold(const fs::path& source, const std::vector<std::string>& classes) {
  const std::optional<fs::path> file = beside_model(source, run_files::kThreshold);
  try {
    return file ? parse_threshold(read_file(*file), classes) : Threshold();
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}", file.value_or("").string(), error.what()));
  }
}

}  // namespace effnet

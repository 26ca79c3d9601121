// The settings and the whole jobs. effnet/_jobs.py runs these on a thread of their own.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "effnet/apps/python/relay.h"
#include "effnet/apps/study/compare_runs.h"
#include "effnet/apps/study/evaluation.h"
#include "effnet/apps/study/requests.h"
#include "effnet/data/image/phantoms.h"
#include "effnet/kernels/platform/system.h"

namespace effnet::python {

RestoreThreads::~RestoreThreads() { set_thread_count(chosen); }

namespace {

using Texts = std::vector<std::string>;
using TextByName = std::map<std::string, std::string>;

const char* kind_of(const RecipeKey& key) {
  const auto kind = []<class T>(T Recipe::*) {
    if (std::is_same_v<T, bool>) return "bool";
    if (std::is_same_v<T, int>) return "int";
    if (std::is_same_v<T, double>) return "float";
    if (std::is_same_v<T, std::vector<int>>) return "ints";
    return std::is_same_v<T, Texts> ? "strs" : "str";
  };
  return std::visit(kind, key.field);
}

void bind_keys(nb::module_& core) {
  nb::enum_<KeyUse>(core, "KeyUse")
      .value("training", KeyUse::training)
      .value("external", KeyUse::external)
      .value("evaluation", KeyUse::evaluation)
      .value("audit", KeyUse::audit)
      .value("listing", KeyUse::listing)
      .value("prediction", KeyUse::prediction)
      .value("new_model", KeyUse::new_model);

  nb::class_<RecipeKey>(core, "Key")
      .def_prop_ro("name", [](const RecipeKey& key) { return std::string(key.name); })
      .def_prop_ro("help", [](const RecipeKey& key) { return std::string(key.help); })
      .def_prop_ro("group", [](const RecipeKey& key) { return std::string(title_of(key.group)); })
      .def_prop_ro("kind", kind_of)
      .def_prop_ro("default", [](const RecipeKey& key) { return key.toml_value({}); })
      .def_prop_ro("choices", [](const RecipeKey& key) {
        const std::vector<std::string_view> words = key.choices();
        return Texts(words.begin(), words.end());
      });
  core.def("key_named", [](const std::string& name) { return recipe_key(name); });
  core.def("keys_for", [](KeyUse use) {
    std::vector<RecipeKey> keys;
    for (const std::string_view name : keys_for(use)) keys.push_back(recipe_key(name));
    return keys;
  });

  nb::class_<GivenKeys>(core, "GivenKeys")
      .def("__init__", [](GivenKeys* self, const std::string& recipe, const TextByName& values) {
        GivenKeys keys{recipe};
        for (const auto& [name, text] : values) keys.values[&recipe_key(name)] = text;
        new (self) GivenKeys(std::move(keys));
      });
}

// The JSON, the text, the page, and the folder that has them.
using Outcome = std::tuple<std::string, std::string, std::string, std::string>;

Outcome outcome_of(const report::Report& report, const std::string& folder = {}) {
  return {metrics::dump(*report.json), report.text, report.html, folder};
}

// Runs draw from the device's one stream of random numbers, so two at once would not be what their seeds say.
std::unique_lock<std::timed_mutex> wait_for_other_runs(Relay& relay) {
  static std::timed_mutex training;
  std::unique_lock lock(training, std::defer_lock);
  while (!lock.try_lock_for(std::chrono::milliseconds(100))) relay.stop_if_requested();
  return lock;
}

Outcome study(Relay& relay, const std::string& command, const std::string& data, const std::string& out,
              const GivenKeys& keys, const Texts& variations, const std::string& external,
              const TextByName& external_keys, bool resume) {
  const auto turn = wait_for_other_runs(relay);
  const FinishedStudy finished =
      run_request({command, data, out, keys, variations, {}, external, external_keys, resume}, relay).value();
  return outcome_of(finished.report, finished.folder);
}

Outcome evaluate(Relay& relay, const std::string& model, const std::string& data, bool all_splits,
                 const GivenKeys& keys, const std::string& out, const std::map<std::string, float>& thresholds,
                 bool ensemble) {
  return outcome_of(run_evaluation({model, data, all_splits, keys.over(), out, thresholds, ensemble}, relay), out);
}

Outcome audit(Relay& relay, const Texts& sources, const GivenKeys& keys) {
  return outcome_of(run_audit(sources, keys.over(), relay));
}

Outcome compare(const Texts& runs, const Texts& names, const std::string& positive, const Texts& by,
                const std::string& data, const std::string& out) {
  return outcome_of(compare_runs({{runs.begin(), runs.end()}, names, positive, by, data, out}), out);
}

void draw_phantoms(const std::string& folder, int train, int test, int size, uint64_t seed) {
  if (std::max(train, test) > 100'000 || size < 16 || size > kMaxInputSize)
    throw UsageError("phantoms are from 16 to 4096 pixels wide, and a class has at most 100,000");
  if (std::filesystem::exists(folder) && !std::filesystem::is_empty(folder))
    throw Error(folder + " is not empty. Phantoms go to a new or empty folder");
  write_phantoms(folder, {train, test, size, seed});
}

}  // namespace

void bind_jobs(nb::module_& core) {
  bind_keys(core);
  nb::class_<Relay>(core, "Relay")
      .def(nb::init<int>())
      .def("take_text", &Relay::take_text)
      .def("request_stop", &Relay::request_stop)
      .def("erase_bar", &Relay::erase_bar)
      .def("note", &Relay::note)
      .def("progress", [](Relay& relay, const std::string& title, int64_t done, int64_t total) {
        relay.progress({title, "images"}, done, total);
      });

  using Job = nb::call_guard<WithoutPython, RestoreThreads>;
  core.def("study", study, Job());
  core.def("evaluate", evaluate, Job());
  core.def("audit", audit, Job());
  core.def("compare", compare, Job());
  core.def("write_phantoms", draw_phantoms, nb::call_guard<WithoutPython>());
  core.def(
      "list_inputs",
      [](Relay& relay, const Texts& inputs, const GivenKeys& keys) { return list_inputs(inputs, keys.over(), relay); },
      nb::call_guard<WithoutPython>());

  core.def(
      "set_threads",
      [](int count) {
        validate({.threads = count});
        set_thread_count(RestoreThreads::chosen = count);
      },
      "count"_a, "How many threads tensors and models use; 0 for every core. A job has its own setting, `threads`.");
}

}  // namespace effnet::python

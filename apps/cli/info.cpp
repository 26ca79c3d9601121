#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "effnet/apps/cli/commands.h"
#include "effnet/apps/study/run/run_folder.h"
#include "effnet/data/image/image.h"
#include "effnet/kernels/platform/system.h"
#include "effnet/models/backbones/registry.h"
#include "effnet/models/classical/pipeline.h"
#include "effnet/models/onnx/export.h"

namespace effnet::cli {
namespace {

struct Info {
  void declare(CLI::App& /*app*/) {}

  void run(Console& console) const {
    std::string why_no_gpu, models;
    const Device best = Device::best(&why_no_gpu);
    for (const KnownBackbone& backbone : known_backbones()) models += (models.empty() ? "" : " ") + backbone.name;
    const metrics::Json info{
        {"version", EFFNET_VERSION},
        {"cpu", Device::cpu().description()},
        {"memory", fmt::format("{:.1f} GiB available", static_cast<double>(available_memory()) / (1 << 30))},
        {"gpu", best.is_host() ? "none: " + why_no_gpu : best.description()},
        {"dicom", reads_dicom() ? "yes" : "left out of this build (EFFNET_DICOM)"},
        {"onnx", exports_onnx() ? "yes" : "left out of this build (EFFNET_ONNX)"},
        {"xgboost",
         classical::obstacle(classical::Kind::xgboost, 0).empty() ? "yes" : "left out of this build (EFFNET_XGBOOST)"},
        {"mpi", ClusterJob::is_supported() ? "yes" : "left out of this build (EFFNET_MPI)"},
        {"models", models}};
    report::Table table{.word_columns = 2};
    for (const auto& item : info.items()) table.add({item.key(), item.value().get<std::string>()});
    console.print(console.json ? metrics::dump(info) : report::as_text(table));
  }
};

}  // namespace

void add_info(CLI::App& app, Console& console) {
  add_command<Info>(app, console, "info", "Show the devices, features and version");
}

}  // namespace effnet::cli

// What effnet.Model holds: an open model on its device.
#include <fmt/core.h>

#include <algorithm>
#include <shared_mutex>

#include "effnet/apps/python/layers.h"
#include "effnet/apps/python/relay.h"
#include "effnet/apps/study/card/machine.h"
#include "effnet/apps/study/infer/batches.h"
#include "effnet/apps/study/infer/ensemble.h"
#include "effnet/apps/study/infer/inference_step.h"
#include "effnet/apps/study/infer/prediction_text.h"
#include "effnet/apps/study/recipe/settings.h"
#include "effnet/apps/study/recipe/suggestion.h"
#include "effnet/apps/study/requests.h"
#include "effnet/data/image/resize.h"
#include "effnet/models/onnx/export.h"
#include "effnet/models/weights/source.h"
#include "effnet/tensor/parallel.h"

namespace effnet::python {
namespace {

// A file's name, its bytes, or [height][width][channels] of u8, u16 or f32: as effnet/_images.py gives them.
using Pixels = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu, nb::ndim<3>>;
using GivenImage = std::variant<std::string, nb::bytes, Pixels>;

// Valid while `image` lives.
ImageSource source_of(const GivenImage& image) {
  if (const auto* name = std::get_if<std::string>(&image)) return std::filesystem::path(*name);
  if (const auto* bytes = std::get_if<nb::bytes>(&image)) return EncodedImage{{bytes->c_str(), bytes->size()}};
  const auto& pixels = std::get<Pixels>(image);
  const auto side = [&](size_t axis) { return static_cast<int>(std::min<size_t>(pixels.shape(axis), INT_MAX)); };
  PixelView view{.height = side(0), .width = side(1), .channels = side(2)};
  if (pixels.dtype() == nb::dtype<uint8_t>()) view.samples = static_cast<const uint8_t*>(pixels.data());
  if (pixels.dtype() == nb::dtype<uint16_t>()) view.samples = static_cast<const uint16_t*>(pixels.data());
  if (pixels.dtype() == nb::dtype<float>()) view.samples = static_cast<const float*>(pixels.data());
  return view;
}

// Some of the images of one call from Python, which hands over a few at a time.
class ImageRun {
 public:
  ImageRun(const std::vector<GivenImage>& images, size_t first) : first_(first) {
    sources_.reserve(images.size());
    for (const GivenImage& image : images) sources_.push_back(source_of(image));
  }

  size_t size() const { return sources_.size(); }
  // Empty for an image in memory.
  std::string path(size_t index) const {
    const auto* file = std::get_if<std::filesystem::path>(&sources_[index]);
    return file != nullptr ? file->string() : "";
  }

  std::vector<InputImage> decode(size_t begin, size_t count, const Preprocessing& preprocessing, bool may_skip) const {
    std::vector<InputImage> inputs(count);
    for_each_item(std::ssize(inputs), [&](int64_t i) {
      try {
        inputs[i].image = fit_to_input(image_from(sources_[begin + i]), preprocessing);
      } catch (const Error& error) {
        inputs[i].error = error.what();
        if (path(begin + i).empty()) inputs[i].error += fmt::format(" (the image at index {})", first_ + begin + i);
        if (!may_skip) throw Error(inputs[i].error);
      }
    });
    return inputs;
  }

  std::vector<Image> pictures(const Preprocessing& preprocessing) const {
    std::vector<Image> all;
    for (InputImage& input : decode(0, size(), preprocessing, false)) all.push_back(std::move(input.image));
    return all;
  }

 private:
  std::vector<ImageSource> sources_;
  size_t first_;
};

Tensor tensor_of_image(const Image& image) {
  Tensor pixels = Tensor::empty({image.height, image.width, image.channels}, Device::cpu(), DType::u8);
  pixels.upload(image.pixels.data());
  return pixels;
}

// A prediction puts the network into evaluation mode, which must not end a user's training in silence.
class BackToTraining {
 public:
  explicit BackToTraining(Module* network) {
    if (network == nullptr) return;
    network->visit(
        [&](const std::string& /*name*/, Module& module) { modes_.emplace_back(&module, module.is_training()); });
  }
  ~BackToTraining() {
    for (const auto& [module, was_training] : modes_) {
      if (module->is_training() != was_training) module->train(was_training);
    }
  }
  BackToTraining(const BackToTraining&) = delete;
  BackToTraining& operator=(const BackToTraining&) = delete;

 private:
  std::vector<std::pair<Module*, bool>> modes_;  // the outer ones first
};

class OpenModel {
 public:
  // A stored model, or with `classes` a new one.
  OpenModel(Relay& relay, std::string source, bool is_ensemble, const std::vector<std::string>& classes,
            const GivenKeys& keys)
      : source_(std::move(source)), is_ensemble_(is_ensemble), recipe_(keys.over()) {
    const Machine machine(recipe_, relay);
    try {
      if (!is_ensemble)
        model_ = classes.empty() ? stored_model(source_, recipe_, machine.device(), relay)
                                 : model_for(recipe_, classes, relay);
    } catch (const NotANetwork&) {
      if (!classes.empty()) throw;
    }
    open_on(machine.device(), relay);
    if (classes.empty()) {
      used_ = announce_model(source_, is_ensemble, relay);
    } else {
      model_->network->train();
    }
    takes_turns_ = !device_.is_host() || !classes.empty();
  }

  nb::dict facts() const {
    const Threshold& threshold = classifier_->threshold;
    std::map<std::string, float> thresholds;
    for (const Threshold& each : threshold.findings)
      thresholds[each.positive] = each.value.value_or(Threshold::kEvenOdds);
    if (threshold.value) thresholds[threshold.positive] = *threshold.value;
    const int size = classifier_->preprocessing().size;
    nb::dict all;
    all["name"] = classifier_->name();
    all["classes"] = classifier_->classes();
    all["size"] = size;
    all["has_findings"] = classifier_->has_findings();
    all["thresholds"] = thresholds;
    // Beside a card, the cores decode one stretch of batches while it works on another.
    all["images_at_once"] = InferenceStep::batch_size(size, device_) * (device_.is_host() ? 1 : 32);
    return all;
  }
  std::string device() const { return device_.name(); }

  // The probabilities, how many images are unfamiliar, and if asked for each one's JSON.
  template <bool kWantsJson>
  std::tuple<Tensor, int, std::vector<std::string>> predict(Relay& relay, const std::vector<GivenImage>& images,
                                                            size_t first) {
    const ImageRun run(images, first);
    return use(relay, [&] {
      const int64_t classes = std::ssize(classifier_->classes());
      Tensor table = Tensor::full({std::ssize(run), classes}, NAN);
      int unfamiliar = 0;
      std::vector<std::string> items;
      const auto decode = [&](size_t begin, size_t count) {
        return run.decode(begin, count, classifier_->preprocessing(), recipe_.skip_unreadable);
      };
      const auto receive = [&](size_t begin, std::span<const InputImage> inputs, std::span<Answer> answers) {
        const auto text = kWantsJson ? std::optional(PredictionText(*classifier_, used_)) : std::nullopt;
        for (size_t i = 0; i < inputs.size(); ++i) {
          const Answer& answer = answers[i];
          std::ranges::copy(answer.probabilities, table.mutable_data() + (begin + i) * classes);
          if (answer.is_unfamiliar()) ++unfamiliar;
          if (!inputs[i].error.empty()) relay.note(inputs[i].error + ".");
          if (!text) continue;
          items.push_back(text->json({run.path(begin + i), inputs[i].error, inputs[i].image, answer.probabilities,
                                      answer.label, answer.flagged, answer.strangeness}));
        }
      };
      answer_in_batches(*classifier_, device_, run.size(), decode, receive);
      return std::tuple(table, unfamiliar, items);
    });
  }

  Tensor features(Relay& relay, const std::vector<GivenImage>& images, size_t first) {
    const Model& model = network_for("features()");
    const ImageRun run(images, first);
    return use(relay, [&] {
      const std::vector<Image> pictures = run.pictures(model.preprocessing);
      InferenceStep step(*model.network, device_, {.features = true});
      const size_t batch = step.batch_rows(model.preprocessing.size);
      std::vector<Tensor> rows;
      for (size_t begin = 0; begin < pictures.size(); begin += batch) {
        const std::span part = std::span(pictures).subspan(begin, std::min(batch, pictures.size() - begin));
        rows.push_back(step.logits(to_input(part, model.preprocessing, device_)));
      }
      return concatenate(rows, 0);
    });
  }

  Tensor preprocess(const std::vector<GivenImage>& images, size_t first) const {
    const Preprocessing& preprocessing = network_for("preprocess()").preprocessing;
    const ImageRun run(images, first);
    const WithoutPython scope;
    return to_input(run.pictures(preprocessing), preprocessing, device_);
  }

  // The class, the map, the picture under it, and that as a PNG file.
  std::tuple<std::string, Tensor, Tensor, nb::bytes> heat_map(Relay& relay, const GivenImage& image,
                                                              std::optional<int> target) {
    const ImageSource source = source_of(image);
    std::string label, png;
    const auto [map, picture] = use(relay, [&] {
      const ExplainedImage explained = explain_image(*classifier_, source, target);
      label = classifier_->classes().at(explained.target);
      png = encode_png(explained.picture);
      return std::pair(Tensor::from({explained.map.height, explained.map.width}, explained.map.values),
                       tensor_of_image(explained.picture));
    });
    return {label, map, picture, nb::bytes(png.data(), png.size())};
  }

  void write(Relay& relay, const std::string& file, bool is_onnx, bool overwrite) {
    const Model& model = network_for(is_onnx ? "export()" : "save()");
    check_new_file(file, is_onnx ? ".onnx" : ".safetensors", overwrite);
    use(relay, [&] {
      // The ONNX graph is traced on the CPU, where the network may not be.
      Model copy = model;
      if (is_onnx) {
        copy.network = unset_network(model.network->architecture());
        copy.network->load_state(model.network->state());
      }
      (is_onnx ? export_onnx : save_model)(copy, file);
      return true;
    });
  }

  // From now on Python may change the network at any time, so predictions take turns with the engine.
  Layer network() {
    const Model& model = network_for("`network`");
    const WithoutPython scope;
    const std::unique_lock no_predictions(predicting_);
    takes_turns_ = true;
    return {model.network};
  }

 private:
  void open_on(Device device, Monitor& monitor) {
    if (model_) model_->network->to(device);
    classifier_ = model_ ? network_classifier(*model_, device)
                         : (is_ensemble_ ? stored_ensemble : stored_classifier)(source_, recipe_, device, monitor);
    device_ = device;
  }

  const Model& network_for(const char* purpose) const {
    if (model_) return *model_;
    throw UsageError(fmt::format("{} needs a single network, and {} is {}", purpose, source_,
                                 is_ensemble_ ? "open as an ensemble" : "a classical classifier"));
  }

  // Returns work(), which runs with the model's settings. The CPU takes over from a card that fails its check.
  template <class Work>
  std::invoke_result_t<Work> use(Relay& relay, const Work& work) {
    WithoutPython scope;
    const std::shared_lock beside_others(predicting_);
    if (takes_turns_) scope.enter_engine();
    Recipe recipe = recipe_;
    if (device_.is_host()) recipe.device = DeviceChoice::cpu;
    if (recipe.threads == 0) recipe.threads = RestoreThreads::chosen;
    const RestoreThreads threads;
    return on_machine(recipe, relay, {}, [&](const Machine& machine) {
      const BackToTraining mode(takes_turns_ && model_ ? model_->network.get() : nullptr);
      if (machine.device() != device_) open_on(machine.device(), relay);
      return work();
    });
  }

  std::string source_, used_;
  bool is_ensemble_;
  Recipe recipe_;
  Device device_ = Device::cpu();
  std::optional<Model> model_;  // unless it is an ensemble or a classical classifier
  std::unique_ptr<ImageClassifier> classifier_;
  std::shared_mutex predicting_;
  bool takes_turns_ = false;
};

}  // namespace

void bind_model(nb::module_& core) {
  nb::class_<OpenModel>(core, "OpenModel")
      .def(nb::init<Relay&, std::string, bool, const std::vector<std::string>&, const GivenKeys&>(),
           nb::call_guard<WithoutPython, RestoreThreads>())
      .def("facts", &OpenModel::facts, nb::sig("def facts(self) -> dict[str, typing.Any]"))
      .def("device", &OpenModel::device)
      .def("probabilities", &OpenModel::predict<false>)
      .def("answers", &OpenModel::predict<true>)
      .def("features", &OpenModel::features)
      .def("preprocess", &OpenModel::preprocess)
      .def("heat_map", &OpenModel::heat_map, nb::arg(), nb::arg(), nb::arg().none())
      .def("write", &OpenModel::write)
      .def("network", &OpenModel::network);
  core.def("class_named", [](const std::vector<std::string>& classes, const std::string& name) {
    if (const int place = find_class(classes, name); place >= 0) return place;
    throw UsageError(fmt::format("{} is not {}", name, list_of_choices({classes.begin(), classes.end()})));
  });
  core.def("read_image", [](const GivenImage& image) {
    const ImageSource source = source_of(image);
    const WithoutPython scope;
    return tensor_of_image(image_from(source));
  });
}

}  // namespace effnet::python

#include "effnet/data/loader.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "effnet/kernels/backend.h"
#include "effnet/kernels/platform/error.h"

namespace effnet {
namespace {

enum LoaderStream { kOrderStream, kTransformStream };

// Where each batch starts, and where the last ends.
std::vector<int> batch_starts(int count, int64_t batch_size, bool training) {
  std::vector<int> starts;
  for (int64_t start = 0; start < count; start += batch_size) starts.push_back(start);
  if (training && starts.size() > 1 && batch_size > 1) {
    const int64_t last = count - starts.back(), both = batch_size + last;
    if (both == 3) {  // one alone has no variance
      starts.pop_back();
    } else if (2 * last < batch_size) {
      starts.back() = count - both / 2;
    }
  }
  starts.push_back(count);
  return starts;
}

// Writes to the start of a tensor that has room for the largest batch.
template <class Value>
void upload_front(Tensor& tensor, const std::vector<Value>& values) {
  tensor.device().backend().upload(tensor.mutable_view().data, values.data(), values.size() * sizeof(Value));
}

void upload_rows(Tensor& tensor, const Tensor& table, const std::vector<int32_t>& rows) {
  std::vector<float> values;
  const int64_t width = table.size(1);
  for (const int row : rows) values.insert(values.end(), table.data() + row * width, table.data() + (row + 1) * width);
  upload_front(tensor, values);
}

Tensor room_for_rows(const Tensor& table, const ImageCache& cache, int count) {
  if (!table) return {};
  if (table.rank() != 2 || table.size(0) != cache.count() || table.dtype() != DType::f32 || !table.device().is_host())
    throw Error(fmt::format("a loader's targets and mask must be f32 [{}, classes] on the CPU", cache.count()));
  return Tensor::empty({count, table.size(1)}, cache.device());
}

Tensor room_for_transforms(int64_t count, Device device) {
  return Tensor::empty({count, sizeof(kernels::ImageTransform)}, device, DType::u8);
}

// `pixels` is u8 [any][size][size][channels].
Tensor run_augment(const Tensor& pixels, const Tensor& transforms, int count, const Preprocessing& preprocessing,
                   Tensor images = {}) {
  const int size = preprocessing.size;
  const Shape shape{count, size, size, 3};
  if (!images) images = Tensor::empty(shape, pixels.device());
  if (images.shape() != shape || images.device() != pixels.device()) {
    throw Error(fmt::format("a batch of {} on {} does not fit a tensor of {} on {}", to_string(shape),
                            pixels.device().name(), to_string(images.shape()), images.device().name()));
  }
  kernels::Augment args{.batch = count,
                        .height = size,
                        .width = size,
                        .channels = static_cast<int>(pixels.size(-1)),
                        .images = pixels.view().as<uint8_t>(),
                        .transforms = transforms.view().as<kernels::ImageTransform>(),
                        .output = images.mutable_data()};
  for (int c = 0; c < 3 && preprocessing.normalization == Normalization::standard; ++c) {
    args.mean[c] = preprocessing.mean[c];
    args.inverse_deviation[c] = 1 / preprocessing.deviation[c];
  }
  pixels.device().kernels().augment(args);
  return images;
}

}  // namespace

std::vector<Example> examples_of(const Dataset& set, std::span<const int> indices) {
  std::vector<Example> examples;
  for (const int i : indices) examples.push_back({i, set.samples.at(i).label});
  return examples;
}

Loader::Loader(const ImageCache& cache, std::vector<Example> examples, const Preprocessing& preprocessing,
               const LoaderOptions& options)
    : cache_(&cache), examples_(std::move(examples)), preprocessing_(preprocessing), options_(options) {
  if (options.batch_size < 1)
    throw UsageError(fmt::format("the batch size must be at least 1, and is {}", options.batch_size));
  if (options.part < 0 || options.part >= options.parts)
    throw UsageError(fmt::format("there is no part {} among {}", options.part, options.parts));
  if (preprocessing.size != cache.size()) {
    throw Error(fmt::format("the cache holds images of {} pixels a side, and the model takes {}", cache.size(),
                            preprocessing.size));
  }
  for (const Example& example : examples_) {
    if (example.image < 0 || example.image >= cache.count()) {
      throw Error(fmt::format("there is no image {} in a cache of {}", example.image, cache.count()));
    }
  }
  options.augmentation.validate();
  if (options.repeat_augmentation) options.repeat_augmentation->validate();

  plan(0);
  starts_ = batch_starts(order_.size(), int64_t{options.batch_size} * options.parts, options.training);
  int largest = 1;
  for (int batch = 0; batch < batch_count(); ++batch) largest = std::max(largest, rows_of_part(batch).count);
  transforms_ = room_for_transforms(largest, cache.device());
  labels_ = Tensor::empty({largest}, cache.device(), DType::i32);
  targets_ = {room_for_rows(options.targets.values, cache, largest),
              room_for_rows(options.targets.mask, cache, largest)};
  pixels_ = cache.device_pixels()
                ? cache.device_pixels()
                : Tensor::empty({largest, cache.size(), cache.size(), cache.channels()}, cache.device(), DType::u8);
}

// Even parts. A short batch leaves the last of them empty, where it would otherwise give batch norm single pictures.
Loader::Rows Loader::rows_of_part(int batch) const {
  const int whole = batch_size(batch);
  const int parts = std::clamp(whole / std::min(options_.batch_size, 2), 1, options_.parts);
  const auto start = [&](int part) { return static_cast<int>(int64_t{whole} * std::min(part, parts) / parts); };
  return {start(options_.part), start(options_.part + 1) - start(options_.part)};
}

int Loader::part_example_count() const {
  int count = 0;
  for (int batch = 0; batch < batch_count(); ++batch) count += rows_of_part(batch).count;
  return count;
}

void Loader::plan(int epoch) {
  Random random = Random(options_.seed).fork(kOrderStream).fork(epoch);
  order_.clear();
  for (const Example& example : examples_) order_.push_back({example});
  if (options_.balance) {
    std::map<int, std::vector<Example>> classes;
    size_t largest = 0;
    for (const Example& example : examples_) {
      classes[example.label].push_back(example);
      largest = std::max(largest, classes[example.label].size());
    }
    // Going round a shuffled class repeats all its examples equally often, give or take one.
    for (auto& [label, members] : classes) {
      random.shuffle(members);
      for (size_t i = members.size(); i < largest; ++i) order_.push_back({members[i % members.size()], true});
    }
  }
  if (options_.training) random.shuffle(order_);
  planned_epoch_ = epoch;
}

void Loader::stage(int epoch, int batch) {
  if (batch < 0 || batch >= batch_count())
    throw Error(fmt::format("there is no batch {} among {}", batch, batch_count()));
  if (epoch != planned_epoch_) plan(epoch);
  const bool on_device = static_cast<bool>(cache_->device_pixels());
  const Random random = Random(options_.seed).fork(kTransformStream).fork(epoch);
  std::vector<kernels::ImageTransform> transforms;
  std::vector<int32_t> images, labels;
  staged_.clear();
  for (int place = starts_[batch]; place < starts_[batch + 1]; ++place) staged_.push_back(order_[place].example);
  rows_ = rows_of_part(batch);
  if (rows_.count == 0) return;
  const int first = starts_[batch] + rows_.first;
  for (int place = first; place < first + rows_.count; ++place) {
    const auto [example, repeat] = order_[place];
    const Augmentation& settings =
        repeat && options_.repeat_augmentation ? *options_.repeat_augmentation : options_.augmentation;
    transforms.push_back(draw_transform(settings, preprocessing_.normalization, cache_->size(),
                                        cache_->levels(example.image), random.fork(place)));
    transforms.back().image = on_device ? example.image : place - first;
    images.push_back(example.image);
    labels.push_back(example.label);
  }
  upload_front(transforms_, transforms);
  upload_front(labels_, labels);
  if (targets_.values) upload_rows(targets_.values, options_.targets.values, images);
  if (targets_.mask) upload_rows(targets_.mask, options_.targets.mask, images);
  if (on_device) return;
  if (cache_->device().is_host()) return cache_->copy_pixels(images, pixels_.mutable_view().as<uint8_t>());
  host_pixels_.resize(images.size() * cache_->size() * cache_->size() * cache_->channels());
  cache_->copy_pixels(images, host_pixels_.data());
  upload_front(pixels_, host_pixels_);
}

Tensor Loader::images(const Tensor& into) const {
  if (rows_.count == 0) throw Error("Loader::images() comes after stage(), for a part that is not empty");
  return run_augment(pixels_, transforms_, rows_.count, preprocessing_, into);
}

Tensor Loader::labels() const { return labels_.alias({rows_.count}); }

Targets Loader::targets() const {
  const auto staged = [&](const Tensor& room) { return room ? room.alias({rows_.count, room.size(1)}) : Tensor(); };
  return {targets_.values ? staged(targets_.values) : labels(), staged(targets_.mask)};
}

Tensor to_input(std::span<const Image> images, const Preprocessing& preprocessing, Device device) {
  if (images.empty()) throw Error("to_input() needs at least one image");
  const int size = preprocessing.size;
  const bool grey = std::all_of(images.begin(), images.end(), [](const Image& image) { return image.channels == 1; });
  std::vector<uint8_t> bytes;
  std::vector<kernels::ImageTransform> transforms;
  for (const Image& image : images) {
    if (image.height != size || image.width != size) {
      throw Error(
          fmt::format("an image of {} x {} pixels does not fit a model that takes {} a side. Call fit_to_input() first",
                      image.width, image.height, size));
    }
    const Image same = grey ? image : to_rgb(image);
    bytes.insert(bytes.end(), same.pixels.begin(), same.pixels.end());
    transforms.push_back(draw_transform({}, preprocessing.normalization, size, levels_of(image), Random(0)));
    transforms.back().image = transforms.size() - 1;
  }
  Tensor pixels = Tensor::empty({std::ssize(images), size, size, grey ? 1 : 3}, device, DType::u8);
  Tensor records = room_for_transforms(images.size(), device);
  pixels.upload(bytes.data());
  records.upload(transforms.data());
  return run_augment(pixels, records, images.size(), preprocessing);
}

}  // namespace effnet

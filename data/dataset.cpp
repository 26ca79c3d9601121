#include "effnet/data/dataset.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <set>
#include <unordered_map>

#include "effnet/data/listing.h"
#include "effnet/data/text.h"
#include "effnet/kernels/error.h"
#include "effnet/tensor/files.h"

namespace effnet {
namespace {

Listing list_manifest(const std::filesystem::path& source, const DatasetOptions& options) {
  Listing listing = parse_manifest(read_file(source), source, options);
  const auto exists = [&](const ListedImage& image) {
    std::error_code ignored;
    return std::filesystem::exists(listing.root / image.name, ignored);
  };
  if (std::none_of(listing.images.begin(), listing.images.end(), exists)) {
    const ListedImage& first = listing.images.front();
    throw Error(
        fmt::format("none of the files in {} exists: row {} leads to {}. Paths start in the manifest's folder, unless "
                    "--image-root names another",
                    source.string(), first.row, (listing.root / first.name).string()));
  }
  return listing;
}

// Sets often come as folders with a manifest beside them. To pass over its patients would let them leak across splits.
void adopt_patients(Listing& listing, const DatasetOptions& options) {
  std::set<std::filesystem::path> manifests;
  for (const auto& entry : std::filesystem::directory_iterator(listing.root)) {
    if (text::is_one_of(text::lower_case(entry.path().extension().string()), {".csv", ".tsv"})) manifests.insert(entry);
  }
  for (const std::filesystem::path& manifest : manifests) {
    std::unordered_map<std::string, PatientKey> patients;
    try {
      for (const ListedImage& row : parse_manifest(read_file(manifest), manifest, options).images) {
        if (row.patient != 0) patients.emplace(std::filesystem::path(row.name).lexically_normal(), row.patient);
      }
    } catch (const Error&) {
      continue;  // some other table
    }
    int adopted = 0;
    for (ListedImage& image : listing.images) {
      auto entry = patients.find(image.name);
      if (entry == patients.end()) entry = patients.find(image.name.substr(image.name.rfind('/') + 1));
      if (entry == patients.end() || image.patient != 0) continue;
      image.patient = entry->second;
      ++adopted;
    }
    if (adopted == 0) continue;
    listing.notes.push_back(
        fmt::format("Took the patients of {} from {}", text::counted(adopted, "image"), manifest.filename().string()));
  }
  const auto has_patient = [](const ListedImage& image) { return image.patient != 0; };
  if (!options.patient_column.empty() && std::none_of(listing.images.begin(), listing.images.end(), has_patient)) {
    throw Error(fmt::format("--patient-column needs a manifest, and {} is a folder. Pass the CSV file instead",
                            listing.source.string()));
  }
}

}  // namespace

std::string_view to_string(Split split) {
  constexpr std::string_view kNames[] = {"", "train", "val", "test"};
  return kNames[static_cast<int>(split)];
}

int Dataset::patient_count() const {
  std::set<int> patients;
  for (const Sample& sample : samples) patients.insert(sample.patient);
  return patients.size() - patients.count(-1);
}

PatientKey Dataset::patient_key(int sample) const {
  const int patient = samples[sample].patient;
  return patient >= 0 && patient < std::ssize(patient_keys) ? patient_keys[patient] : 0;
}

bool Dataset::has(Split split) const {
  return std::any_of(samples.begin(), samples.end(), [&](const Sample& sample) { return sample.split == split; });
}

std::vector<int> Dataset::all_indices() const {
  std::vector<int> all(samples.size());
  std::iota(all.begin(), all.end(), 0);
  return all;
}

std::vector<int> Dataset::indices(Split split) const {
  std::vector<int> some = all_indices();
  std::erase_if(some, [&](int i) { return samples[i].split != split; });
  return some;
}

std::vector<int> Dataset::class_counts(std::span<const int> indices) const {
  std::vector<int> counts(classes.size());
  for (const int i : indices) ++counts[samples[i].label];
  return counts;
}

std::vector<Fingerprint> Dataset::fingerprints_of(std::span<const int> indices) const {
  require_decoded();
  std::vector<Fingerprint> some;
  for (const int i : indices) some.push_back(fingerprints[i]);
  return some;
}

void Dataset::require_decoded() const {
  if (!is_decoded())
    throw Error(fmt::format("{} is not decoded yet. Make an ImageCache of it, or call examine()", source.string()));
}

Dataset read_dataset(const std::filesystem::path& source, const DatasetOptions& options) {
  if (std::error_code ignored; !std::filesystem::is_directory(source, ignored)) {
    return number_listing(list_manifest(source, options), options);
  }
  Listing listing = list_folders(source);
  adopt_patients(listing, options);
  return number_listing(std::move(listing), options);
}

void keep_split(Dataset& set, Split split) {
  if (set.is_decoded()) throw Error("keep_split() comes before a set is decoded");
  if (!set.has(split)) throw Error(fmt::format("{} has no {} split", set.source.string(), to_string(split)));
  std::erase_if(set.samples, [&](const Sample& sample) { return sample.split != split; });
  const std::vector<int> counts = set.class_counts(set.all_indices());
  std::vector<std::string> present;
  for (size_t label = 0; label < counts.size(); ++label) {
    if (counts[label] > 0) present.push_back(set.classes[label]);
  }
  match_classes(set, present);
}

}  // namespace effnet

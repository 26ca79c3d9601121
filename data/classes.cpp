// Classes are matched by name and never by position, so a split or a model that lacks one cannot shift the others.
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include "effnet/data/listing.h"
#include "effnet/data/names.h"
#include "effnet/data/patients.h"
#include "effnet/data/text.h"
#include "effnet/kernels/error.h"
#include "effnet/models/architecture.h"

namespace effnet {
namespace {

// "Viral Pneumonia" and "viral_pneumonia" are one class. Single letters keep their case, for the sake of alphabets.
std::string class_key(std::string_view name) {
  name = text::trim(name);
  std::string key = name.size() == 1 ? std::string(name) : text::lower_case(name);
  std::replace(key.begin(), key.end(), '_', ' ');
  return key;
}

// One for each class, by key.
struct ListedClass {
  const ListedImage* example;  // whose label is the class's name: the first, or the first training image
  std::set<std::string> spellings;
};
using ListedClasses = std::map<std::string, ListedClass>;

ListedClasses classes_in(const Listing& listing) {
  ListedClasses classes;
  for (const ListedImage& image : listing.images) {
    ListedClass& entry = classes.try_emplace(class_key(image.label), ListedClass{&image}).first->second;
    if (image.split == Split::train && entry.example->split != Split::train) entry.example = &image;
    entry.spellings.emplace(text::trim(image.label));
  }
  return classes;
}

void require_class(const Listing& listing, const ListedClasses& classes, const std::string& name,
                   std::string_view option) {
  if (classes.contains(class_key(name))) return;
  std::vector<std::string> names;
  for (const auto& [key, entry] : classes) names.push_back(entry.example->label);
  throw Error(fmt::format("{} names {}, which is not a class of {} (its classes: {})", option, name,
                          listing.source.string(), text::listed(names)));
}

void rename_classes(Listing& listing, const DatasetOptions& options) {
  if (options.map.empty()) return;
  const ListedClasses classes = classes_in(listing);
  std::map<std::string, std::string> renamed;
  for (const auto& [from, to] : options.map) {
    if (!options.allow_absent_classes) require_class(listing, classes, from, "--map");
    if (renamed.emplace(class_key(from), to).first->second != to)
      throw UsageError(fmt::format("--map gives {} two new names", from));
  }
  for (ListedImage& image : listing.images) {
    const auto entry = renamed.find(class_key(image.label));
    if (entry == renamed.end()) continue;
    image.label = entry->second;
    image.row = 0;  // the user has vouched for this label
  }
}

void select_classes(Listing& listing, const DatasetOptions& options) {
  if (options.classes.empty()) return;
  const ListedClasses classes = classes_in(listing);
  std::set<std::string> wanted;
  for (const std::string& name : options.classes) {
    if (!options.allow_absent_classes) require_class(listing, classes, name, "--classes");
    wanted.insert(class_key(name));
  }
  if (std::none_of(wanted.begin(), wanted.end(), [&](const std::string& key) { return classes.contains(key); })) {
    require_class(listing, classes, options.classes.front(), "--classes");
  }
  const size_t others =
      std::erase_if(listing.images, [&](const ListedImage& image) { return !wanted.contains(class_key(image.label)); });
  if (others > 0) listing.notes.push_back(fmt::format("Left out {} of other classes", text::counted(others, "image")));
}

// Bars and semicolons part labels, as in "Effusion|Mass", and so does a list's comma. Any other comma does so only
// between names that are classes too: "Pneumonia, viral" is one label.
bool is_several_labels(const std::string& label, const ListedClasses& classes) {
  if (label.find_first_of("|;") < label.size() - 1) return true;
  if (label.find(',') == std::string::npos) return false;
  if (label.starts_with('[')) return true;
  for (size_t start = 0; start < label.size();) {
    const size_t end = std::min(label.find(',', start), label.size());
    if (!classes.contains(class_key(label.substr(start, end - start)))) return false;
    start = end + 1;
  }
  return true;
}

void check_classes(const Listing& listing, const ListedClasses& classes) {
  const std::string source = listing.source;
  if (classes.size() > kMaxClasses) {
    throw Error(fmt::format("{} has {} classes, and the limit is {}. Is the right column the label?", source,
                            classes.size(), kMaxClasses));
  }
  const ListedImage* first_with_several = nullptr;
  for (const auto& [key, entry] : classes) {
    const ListedImage& image = *entry.example;
    if (utf8_length(image.label) < image.label.size()) {
      throw Error(
          image.row > 0
              ? fmt::format("the label in row {} of {} is not UTF-8 text. Save the file as \"CSV UTF-8\"", image.row,
                            source)
              : fmt::format("the class of {} is not named in UTF-8. Rename it", (listing.root / image.name).string()));
    }
    const bool is_earlier = first_with_several == nullptr || image.row < first_with_several->row;
    if (image.row > 0 && is_earlier && is_several_labels(image.label, classes)) first_with_several = &image;
  }
  if (first_with_several == nullptr) return;
  throw Error(fmt::format(
      "row {} of {} has several labels, {}, and effnet takes one an image. Keep one, or pass --classes or --map",
      first_with_several->row, source, first_with_several->label));
}

void apply_patient_pattern(Dataset& set, const DatasetOptions& options) {
  const int fitted = add_patients(set, patients_by_pattern(set, options.patient_pattern), "--patient-pattern");
  if (fitted == set.size()) return;
  const auto other =
      std::find_if(set.samples.begin(), set.samples.end(), [](const Sample& s) { return s.patient < 0; });
  if (fitted == 0 && !options.allow_absent_classes) {
    throw Error(
        fmt::format("--patient-pattern '{}' tells no patients apart in names such as {}. Put brackets around the part "
                    "that names the patient",
                    options.patient_pattern, other->name));
  }
  set.notes.push_back(
      fmt::format("--patient-pattern finds no patient for {}", text::counted(set.size() - fitted, "image")));
}

// Where the user finds a class: "xrays/test/Covid" or "the label Covid of labels.csv".
std::string unknown_class_error(const Dataset& set, const Sample& sample, const std::vector<std::string>& classes) {
  const std::string& name = set.classes[sample.label];
  const std::string verdict = fmt::format("is not a class of this model (its classes: {})", text::listed(classes));
  std::filesystem::path folder = set.root;
  for (const std::filesystem::path& part : std::filesystem::path(sample.name)) {
    folder /= part;
    if (set.source == set.root && class_key(part.string()) == class_key(name)) {
      return fmt::format("{} {}. Rename the folder or pass --map", folder.string(), verdict);
    }
  }
  return fmt::format("the label {} of {} {}. Change it or pass --map", name, set.source.string(), verdict);
}

}  // namespace

std::pair<std::string, std::string> parse_class_mapping(std::string_view text) {
  const size_t sign = text.find('=', 1);  // a name may begin with one
  if (sign == std::string_view::npos || text::trim(text.substr(sign + 1)).empty()) {
    throw UsageError(fmt::format("--map takes OLD=NEW, not \"{}\"", text));
  }
  return {std::string(text::trim(text.substr(0, sign))), std::string(text::trim(text.substr(sign + 1)))};
}

Dataset number_listing(Listing listing, const DatasetOptions& options) {
  rename_classes(listing, options);
  select_classes(listing, options);
  const ListedClasses classes = classes_in(listing);
  check_classes(listing, classes);

  Dataset set{.source = listing.source, .root = listing.root, .notes = std::move(listing.notes)};
  for (const auto& [key, entry] : classes) {
    set.classes.emplace_back(text::trim(entry.example->label));
    if (entry.spellings.size() == 1) continue;
    set.notes.push_back(
        fmt::format("Took {} for one class", text::listed({entry.spellings.begin(), entry.spellings.end()})));
  }
  std::sort(set.classes.begin(), set.classes.end());
  std::unordered_map<std::string, int> labels;
  for (const std::string& name : set.classes) labels.emplace(class_key(name), labels.size());
  std::vector<PatientKey> patients;
  for (ListedImage& image : listing.images) {
    set.samples.push_back({std::move(image.name), labels.at(class_key(image.label)), image.split});
    patients.push_back(image.patient);
  }
  if (!options.patient_pattern.empty() && !listing.is_run_split) apply_patient_pattern(set, options);
  add_patients(set, patients, set.source.filename().string());
  return set;
}

int find_class(const std::vector<std::string>& classes, std::string_view name) {
  auto place = std::find(classes.begin(), classes.end(), name);
  if (place == classes.end()) {
    place = std::find_if(classes.begin(), classes.end(),
                         [key = class_key(name)](const auto& other) { return class_key(other) == key; });
  }
  return place == classes.end() ? -1 : static_cast<int>(place - classes.begin());
}

void match_classes(Dataset& set, const std::vector<std::string>& classes) {
  std::vector<int> places;
  for (const std::string& name : set.classes) places.push_back(find_class(classes, name));
  for (const Sample& sample : set.samples) {
    if (places[sample.label] < 0) throw Error(unknown_class_error(set, sample, classes));
  }
  for (Sample& sample : set.samples) sample.label = places[sample.label];
  set.classes = classes;
}

}  // namespace effnet

#include <sys/stat.h>

#include "effnet/data/dataset/digest.h"
#include "effnet/tests/data/pictures.h"

namespace effnet::testing {

TEST_CASE("litter is ignored and is never a class") {
  ImageFolder folder;
  folder.add({"B/2.png", "B/1.JPEG", "A/nested/3", "A/._3.png", "__MACOSX/A/4.png", ".ipynb_checkpoints/5.png",
              "A/.ipynb_checkpoints/6.png"});
  for (const char* name : {".DS_Store", "A/Thumbs.db", "README.md", "B/README", "docs/notes.txt"})
    folder.write(name, "text");
  std::filesystem::create_directory(folder / "Empty");
  const Dataset set = read_dataset(folder.path());
  CHECK(summary(set) == ":A:3 :B:1.JPEG :B:2.png");
  CHECK(set.classes == Names{"A", "B"});
}

TEST_CASE("splits and classes are known in any spelling, and matched by name") {
  ImageFolder folder;
  folder.add({"Train/Covid/1.png", "Train/Normal/2.png", "Train/Viral Pneumonia/3.png", "TEST/COVID/4.png",
              "TEST/viral_pneumonia/5.png", "validation/normal/6.png", "TEST/loose.png", "extra/A/7.png"});
  std::filesystem::create_directory(folder / "TEST/Normal");
  Dataset set = read_dataset(folder.path());
  CHECK(summary(set) ==
        "test:Covid:4.png test:Viral Pneumonia:5.png train:Covid:1.png train:Normal:2.png train:Viral Pneumonia:3.png "
        "val:Normal:6.png");
  CHECK(mentions(set.notes, "Took COVID, Covid for one class"));
  CHECK(mentions(set.notes, "Left out the folder extra"));
  CHECK(mentions(set.notes, "1 image lying outside"));

  keep_split(set, Split::test);
  CHECK(set.classes == Names{"Covid", "Viral Pneumonia"});
  match_classes(set, {"viral pneumonia", "Other", "covid"});
  CHECK(set.samples[0].label == 2);
  CHECK(set.samples[1].label == 0);
  CHECK_ERROR(
      "TEST/COVID is not a class of this model (its classes: Normal, Pneumonia). Rename the folder or pass --map",
      match_classes(set, {"Normal", "Pneumonia"}));
}

TEST_CASE("other layouts are understood or refused") {
  ImageFolder folder;
  SUBCASE("masks beside images") {
    folder.add({"A/images/1.png", "A/masks/1.png", "B/images/2.png", "B/lung masks/2.png"});
    CHECK(summary(read_dataset(folder.path())) == ":A:1.png :B:2.png");
    CHECK(list_images(std::array{folder.path()}).size() == 2);
    CHECK_ERROR("images and their masks", read_dataset(folder / "A"));
  }
  SUBCASE("classes named after masks") {
    folder.add({"mask/1.png", "no_mask/2.png"});
    CHECK(summary(read_dataset(folder.path())) == ":mask:1.png :no_mask:2.png");
  }
  SUBCASE("masks in files of their own") {
    folder.add({"A/1.png", "A/1_mask.png", "A/1_mask_2.png", "B/2.png", "B/mask-2.png", "B/oxygen_mask.png"});
    folder.add("B/lungs_seg.png", Image::black(8, 8, 1));
    CHECK(summary(read_dataset(folder.path())) == ":A:1.png :B:2.png :B:oxygen_mask.png");
  }
  SUBCASE("masks beside the classes") {
    folder.add({"A/1.png", "B/2.png", "LungMasks/A/1.png", "ski_mask/3.png"});
    folder.add("ground_truth/1.png", Image::black(8, 8, 1));
    CHECK(summary(read_dataset(folder.path())) == ":A:1.png :B:2.png :ski_mask:3.png");
  }
  SUBCASE("heat maps") {
    folder.add({"A/1.png", "A/1.heatmap.png", "B/2.png", "maps/2.heatmap-2.png"});
    CHECK(summary(read_dataset(folder.path())) == ":A:1.png :B:2.png");
    CHECK(list_images(std::array{folder.path()}).size() == 2);
    CHECK(read_dataset(folder.write("all.csv", "path,label\nA/1.png,A\nA/1.heatmap.png,A\n")).size() == 1);
  }
  SUBCASE("splits with a prefix or a suffix") {
    folder.add(
        {"seg_pred/seg_pred/0.png", "seg_test/seg_test/A/1.png", "seg_train/seg_train/A/2.png", "Val2017/A/3.png"});
    CHECK(summary(read_dataset(folder.path())) == "val:A:3.png test:A:1.png train:A:2.png");
  }
  SUBCASE("such splits without classes") {
    folder.add({"xray_train/1.png", "xray_test/2.png"});
    CHECK_ERROR("no class folders", read_dataset(folder.path()));
  }
  SUBCASE("classes that mention splits") {
    folder.add({"bullet_train/1.png", "cat/2.png", "test_tube/3.png"});
    CHECK(read_dataset(folder.path()).classes.size() == 3);
  }
  SUBCASE("folders of archives") {
    folder.add({"images_001/A/1.png", "images_002/images/A/2.png", "images_002/images/B/3.png"});
    CHECK(summary(read_dataset(folder.path())) == ":A:1.png :A:2.png :B:3.png");
  }
  SUBCASE("archives without classes") {
    folder.add({"images_001/images/1.png", "images_002/images/2.png"});
    folder.write("entries.csv", "");
    CHECK_ERROR("entries.csv", read_dataset(folder.path()));
  }
  SUBCASE("a class named train") {
    folder.add({"bus/1.png", "train/2.png"});
    CHECK(summary(read_dataset(folder.path())) == ":bus:1.png :train:2.png");
  }
  SUBCASE("an unpacked archive") {
    folder.add({"set/set/train/A/1.png", "set/set/valid/A/2.png"});
    CHECK(summary(read_dataset(folder.path())) == "train:A:1.png val:A:2.png");
  }
  SUBCASE("splits inside classes") {
    folder.add({"A/train/1.png", "A/test/2.png", "B/train/3.png"});
    CHECK(summary(read_dataset(folder.path())) == "test:A:2.png train:A:1.png train:B:3.png");
  }
  SUBCASE("a split beside classes") {
    folder.add({"A/1.png", "test/A/2.png"});
    CHECK_ERROR("folders named like splits", read_dataset(folder.path()));
  }
  SUBCASE("no classes") {
    CHECK_ERROR("has no images", read_dataset(folder.path()));
    folder.add({"1.png"});
    CHECK_ERROR("images but no class folders", read_dataset(folder.path()));
    CHECK_ERROR("absent: No such file", read_dataset(folder / "absent"));
    CHECK_ERROR("neither a folder nor UTF-8 text", read_dataset(folder / "1.png"));
  }
}

TEST_CASE("symbolic links are followed once") {
  ImageFolder folder;
  folder.add({"set/A/1.png", "set/B/2.png", "elsewhere/3.png", "unrelated/4.png"});
  for (const auto& [link, target] :
       std::vector<std::pair<std::string, std::string>>{{"set/A/loop", ".."},
                                                        {"set/A/above", "../.."},
                                                        {"set/A/sibling", "../B"},
                                                        {"set/A/self", "self"},
                                                        {"set/C", "../elsewhere"},
                                                        {"set/D", "../elsewhere"},
                                                        {"elsewhere/back", "../set"},
                                                        {"set/B/5.png", "../../unrelated/4.png"}}) {
    std::filesystem::create_symlink(target, folder / link);
  }
  CHECK(summary(read_dataset(folder / "set")) == ":A:1.png :B:2.png :B:5.png :C:3.png");
}

TEST_CASE("classes can be picked, renamed and merged") {
  ImageFolder folder;
  folder.add({"Bacterial/1.png", "Covid/2.png", "Normal/3.png", "Viral/4.png"});
  DatasetOptions options{.map = {parse_class_mapping("bacterial=Pneumonia"), parse_class_mapping("Viral = Pneumonia")},
                         .classes = {"pneumonia", "Normal"}};
  CHECK(summary(read_dataset(folder.path(), options)) == ":Pneumonia:1.png :Normal:3.png :Pneumonia:4.png");
  options.classes.emplace_back("Flu");
  CHECK_ERROR("--classes names Flu", read_dataset(folder.path(), options));
  options.map.emplace_back("Cold", "Normal");
  CHECK_ERROR("--map names Cold", read_dataset(folder.path(), options));
  options.allow_absent_classes = true;
  CHECK(read_dataset(folder.path(), options).size() == 3);
  CHECK_ERROR("OLD=NEW", parse_class_mapping("Viral"));
}

TEST_CASE("a folder takes its patients from a manifest in it") {
  ImageFolder folder;
  folder.add({"A/1.png", "A/2.png", "B/3.png"});
  folder.write("results.csv", "epoch,loss\n1,2\n");
  folder.write("labels.csv", "path,label,patient\n./A/1.png,A,p7\nA/2.png,A,\nB/3.png,B,p7\n");
  const Dataset set = folder.examined();
  CHECK(mentions(set.notes, "patients of 2 images from labels.csv"));
  CHECK(set.samples[0].group == set.samples[2].group);
  CHECK(set.samples[0].group != set.samples[1].group);
}

TEST_CASE("a manifest's files are found by their names") {
  ImageFolder folder;
  folder.add({"set/images_001/images/007.png", "set/images_002/1.2.3.png", "set/train/x.png", "set/test/x.png"});
  const auto read = [&](const std::string& rows) {
    return read_dataset(folder.write("set/list.csv", "path,label\n" + rows));
  };
  CHECK(summary(read("7,A\n1.2.3,B\n")) == ":A:007.png :B:1.2.3.png");
  CHECK(read("set/train/x.png,A\n").samples[0].name == "train/x.png");
  CHECK_ERROR("fits both test/x.png and train/x.png", read("x,A\n"));
  CHECK_ERROR("none of the files", read("val/x.png,A\n"));
}

TEST_CASE("a pipe in a manifest is an unreadable file") {
  ImageFolder folder;
  folder.add({"1.png"});
  REQUIRE(mkfifo((folder / "pipe").c_str(), 0600) == 0);
  folder.write("labels.csv", "path,label\n1.png,A\npipe,A\n");
  CHECK(contains(folder.examined("labels.csv").unreadable.at(0).reason, "pipe"));
}

TEST_CASE("a run of format version 1 keeps the files and groups that it had") {
  ImageFolder folder;
  folder.add({"A/person1_a.png", "A/person1_a_mask.png", "B/person1_b.png"});
  Dataset then{.source = folder.path(),
               .root = folder.path(),
               .classes = {"A", "B"},
               .samples = {{"A/person1_a.png", 0}, {"A/person1_a_mask.png", 0}, {"B/person1_b.png", 1}},
               .is_version_1 = true};
  examine(then);
  const std::string digest = dataset_digest(then);
  REQUIRE(digest.starts_with("A/person1_a.png,A,,"));
  Dataset resumed = read_dataset_again(digest, folder.path());
  examine(resumed);
  CHECK_FALSE(dataset_change(digest, resumed));
  CHECK(resumed.samples.at(2).group == 2);
  CHECK(read_dataset_again(dataset_digest(folder.examined()), folder.path()).size() == 2);
}

TEST_CASE("images are listed for prediction in the order given") {
  ImageFolder folder;
  folder.add({"b/2.png", "b/deep/1.png", "b/.hidden.png", "a.png"});
  std::filesystem::create_directory(folder / "empty");
  CHECK(list_images(std::array{folder / "b", folder / "a.png"}) ==
        Names{folder / "b/2.png", folder / "b/deep/1.png", folder / "a.png"});
  CHECK_ERROR("empty has no images", list_images(std::array{folder / "empty"}));
}

TEST_CASE("a digest names what changed in a set") {
  ImageFolder folder;
  folder.add({"set/A/1.png", "set/A/2.png", "set/=B/3.png"});
  const std::string digest = dataset_digest(folder.examined("set"));
  std::filesystem::rename(folder / "set", folder / "moved");
  const auto change = [&] { return dataset_change(digest, folder.examined("moved")).value_or("none"); };
  CHECK(change() == "none");
  Dataset renamed = read_dataset(folder / "moved", {.map = {{"=B", "C"}}});
  examine(renamed);
  CHECK(dataset_change(digest, renamed).value_or("") == "=B/3.png was =B and is now C");
  folder.add({"moved/A/2.png"});
  CHECK(change() == "A/2.png has other pixels");
  std::filesystem::remove(folder / "moved/A/2.png");
  CHECK(change() == "A/2.png was removed");
  folder.add({"moved/A/0.png"});
  CHECK(change() == "A/0.png was added (and 1 more change)");
}

}  // namespace effnet::testing

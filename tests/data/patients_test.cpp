#include "effnet/data/dataset/patients.h"

#include "effnet/data/audit/audit.h"
#include "effnet/data/split/split.h"
#include "effnet/tests/data/pictures.h"

namespace effnet::testing {
namespace {

using Numbers = std::vector<int>;

Numbers patients_of(const Dataset& set) {
  Numbers patients;
  for (const Sample& sample : set.samples) patients.push_back(sample.patient);
  return patients;
}

}  // namespace

TEST_CASE("a patient's number compares as a number, and a placeholder is no patient") {
  for (const char* name : {"007", "7.0", " 7 ", "+7", "7,0", "0.7E+1"}) CHECK(patient_key(name) == patient_key("7"));
  CHECK(patient_key("1,234") == patient_key("1234"));
  CHECK(patient_key("M\u00fcller") == patient_key("MU\u0308LLER"));
  CHECK(patient_key("12345678901234567890") != patient_key("12345678901234567891"));
  CHECK(patient_key("1_12") != patient_key("11_2"));
  for (const char* name : {"", "Unknown", "ANONYMIZED", "not known", "#N/A", "xxxx", "?", "-1", "PATIENT_ID"})
    CHECK_MESSAGE(patient_key(name) == 0, name);
  for (const char* name : {"0", "anon17", "x", "Nono"}) CHECK_MESSAGE(patient_key(name) != 0, name);
}

TEST_CASE("one name on nearly every image is a placeholder") {
  ImageFolder folder;
  folder.add_many("A", 12);
  std::string rows = "path,label,patient\nA/100.png,A,\n";
  for (int i = 101; i < 112; ++i) rows += "A/" + std::to_string(i) + ".png,A,Site 12\n";
  const Dataset set = read_dataset(folder.write("labels.csv", rows));
  CHECK(set.patient_count() == 0);
  CHECK(mentions(set.notes, "one PatientID for all"));
}

TEST_CASE("a table beside the images gives their patients, wherever it lies and whatever it lacks") {
  ImageFolder folder;
  folder.add({"data/set/A/a1.png", "data/set/A/a2.png", "data/set/B/b1.png"});
  folder.write("data/results.csv", "epoch,loss\n1,2\n");
  for (const auto& [file, rows] : std::vector<std::pair<std::string, std::string>>{
           {"data/set/labels.csv", "path,label,patient\n./A/a1.png,A,p7\nA/a2.png,A,p8\nB/b1.png,B,p7\n"},
           {"data/docs/meta.tsv", "Title\nPatient No.\tscan\tage\n7\ta1\t3\n8\tA2\t3\n007\tb1\t3\n"},
           {"data/x.csv", "MRN;where\nx1;C:\\old\\a1.dcm\nx2;C:\\old\\a2.dcm\nx1;C:\\old\\b1.dcm\n"},
           {"above.csv", "subject_id,file\n1,data/set/A/a1.png\n2,a2.png\n1,B/b1.png\n"}}) {
    const std::filesystem::path table = folder.write(file, rows);
    INFO(table);
    CHECK(patients_of(folder.examined("data")) == Numbers{0, 1, 0});
    std::filesystem::remove(table);
  }
  folder.write("data/patients.csv", "patient,file\n1,a1.png\n2,a2.png\n1,b1.png\n");
  folder.write("data/labels.csv", "path,label\nset/A/a1.png,A\nset/A/a2.png,A\nset/B/b1.png,B\n");
  CHECK(patients_of(folder.examined("data/labels.csv")) == Numbers{0, 1, 0});
}

TEST_CASE("files of one name are told apart by the rest of their rows") {
  ImageFolder folder;
  folder.add({"A/1.png", "A/2.png", "B/1.png"});
  folder.write("meta.csv", "age,image,finding,patient\n2,1,a,p\n1,2,a,q\n1,1,b,q\n");
  CHECK(patients_of(folder.examined()) == Numbers{0, 1, 1});
  folder.write("meta.csv", "image,patient\n1.png,p\n2.png,q\n1.png,q\n");
  CHECK_ERROR("meta.csv and row 2 both fit A/1.png", folder.examined());
}

TEST_CASE("a table that cannot be used stops the run") {
  ImageFolder folder;
  folder.add({"A/ann/1.png", "A/bob/2.png", "B/ann/3.png"});
  const auto with_table = [&](std::string_view rows) {
    folder.write("meta.csv", rows);
    return folder.examined();
  };
  CHECK_ERROR("meta.csv is neither a folder nor UTF-8", with_table(std::string_view("\xff\xfep\0a\0", 6)));
  CHECK_ERROR("meta.csv is not UTF-8", with_table("file,patient\n1.png,M\xfcller\n"));
  CHECK_ERROR("stray quote", with_table("file,patient\n1.png,\"7\n2.png,8\n"));
  CHECK_ERROR("meta.csv has patients, but no column of it names the images", with_table("patient,age\np,1\n"));
  CHECK(patients_of(with_table("patient,age\nAnn,1\nBob,2\n")) == Numbers{0, 1, 0});
}

TEST_CASE("the public sets' paths name their patients") {
  for (const Names& files : std::vector<Names>{
           {"A/00000061_012.png", "A/00000062_012.png", "B/00000061_013.png"},
           {"A/patient00001/study1/a.png", "A/patient00002/study1/a.png", "B/patient00001/study2/a.png"},
           {"A/p10/p10000032/s1/a.png", "A/p10/p10000033/s2/a.png", "B/p10/p10000032/s3/a.png"},
           {"A/person123_virus_1.png", "A/person124_virus_2.png", "B/person123_bacteria_3.png"},
           {"A/NORMAL2-IM-0115-0001.png", "A/NORMAL2-IM-0116-0001.png", "B/NORMAL2-IM-0115-0001-0002.png"},
           {"A/sub-S03044_ses-E1.png", "A/sub-S03045_ses-E1.png", "B/sub-S03044_ses-E2.png"}}) {
    INFO(files[0]);
    ImageFolder folder;
    folder.add(files);
    CHECK(patients_of(folder.examined()) == Numbers{0, 1, 0});
  }
  ImageFolder folder;
  folder.add({"person1/20200101_001.png", "person1/20200101_002.png", "person2/p12.png"});
  CHECK(folder.examined().patient_count() == 0);
}

TEST_CASE("a table's name for a patient also serves the images that it leaves out") {
  ImageFolder folder;
  folder.add({"A/person1_a.png", "A/person2_a.png", "B/person1_b.png"});
  folder.write("meta.csv", "file,patient\nperson1_a.png,ann\n");
  CHECK(patients_of(folder.examined()) == Numbers{0, 1, 0});
}

TEST_CASE("a pattern finds the patient in any other name") {
  ImageFolder folder;
  folder.add({"A/x7-1.png", "A/x8-1.png", "B/x007-2.png", "B/y.png"});
  const auto with = [&](const char* pattern) { return read_dataset(folder.path(), {.patient_pattern = pattern}); };
  CHECK(patients_of(with("^x([0-9]+)-")) == Numbers{0, 1, 0, -1});
  CHECK(mentions(with("^x([0-9]+)-").notes, "no patient for 1 image"));
  CHECK_ERROR("tells no patients apart", with("z([0-9]+)"));
  CHECK_ERROR("takes a regular expression", with("("));
}

TEST_CASE("a run recognises its patients in another set, and stores no name") {
  ImageFolder folder;
  folder.add({"first/A/00000061_000.png", "first/B/00000062_000.png", "second/1.png", "second/2.png", "second/3.png"});
  folder.write("second/labels.csv", "path,label,patient\n1.png,A,61\n2.png,A,63\n3.png,A,\n");
  const Dataset first = folder.examined("first"), second = folder.examined("second/labels.csv");
  KnownPatients known, of_other_run;
  known.add(first, first.all_indices());
  of_other_run.add(first, first.all_indices());
  const std::string bytes = known.serialize();
  CHECK_FALSE(contains(of_other_run.serialize(), bytes.substr(bytes.size() - 20)));
  const KnownPatients parsed = KnownPatients::parse(bytes);
  CHECK(std::array{parsed.contains(second, 0), parsed.contains(second, 1), parsed.contains(second, 2)} ==
        std::array{true, false, false});
  CHECK_ERROR("damaged", KnownPatients::parse(bytes.substr(0, bytes.size() - 5)));

  const Audit audit = audit_datasets(std::array{&first, &second});
  CHECK(audit.patients_in_sets.size() == 1);
  CHECK(mentions(audit.findings, "Sets 1 and 2 share 1 patient"));
}

TEST_CASE("the group numbers in a run's split are nobody's patients") {
  ImageFolder folder;
  folder.add({"A/00000001_000.png", "B/00000000_000.png"});
  const Dataset set = folder.examined();
  for (const char* name : {"run/recipe.toml", "run/state/run.json"}) folder.write(name, "");
  folder.write("run/split.csv", manifest_of(set, split_dataset(set)));
  const Dataset again = folder.examined(), split = folder.examined("run/split.csv");
  CHECK(again.patient_keys == set.patient_keys);
  CHECK(audit_datasets(std::array{&set, &split}).patients_in_sets.empty());
}

}  // namespace effnet::testing

#include "effnet/tensor/allocator.h"
#include "effnet/tensor/io/files.h"
#include "effnet/tests/support/tensors.h"

using namespace effnet;
using namespace effnet::testing;

TEST_CASE("handles and aliases share values, and clones do not") {
  Tensor x = Tensor::from({2, 2}, {1, 2, 3, 4});
  const Tensor handle = x, row = x.alias({2}, 2), copy = x.clone();
  x.accumulate(copy);
  CHECK(handle.is(x));
  CHECK(row.values() == std::vector<float>{6, 8});
  CHECK(copy.values() == std::vector<float>{1, 2, 3, 4});
  CHECK(x.to(Device::reference()).values() == std::vector<float>{2, 4, 6, 8});
  CHECK(Tensor::labels({3, -1}).values() == std::vector<float>{3, -1});
}

TEST_CASE("misuse of a tensor is an error that gives the shapes") {
  CHECK_ERROR("[2, 0]", Tensor::zeros({2, 0}));
  CHECK_ERROR("fit in memory", Tensor::empty({1 << 30, 1 << 30, 1 << 30}));
  CHECK_ERROR("out of memory", Tensor::empty({1 << 22, 1 << 22}));
  CHECK_ERROR("3 values do not fill the shape [2, 2]", Tensor::from({2, 2}, {1, 2, 3}));
  CHECK_ERROR("[2] is not a single number", Tensor::zeros({2}).item());
  CHECK_ERROR("has no axis 1", Tensor::zeros({2}).size(1));
  CHECK_ERROR("does not lie in [4]", Tensor::zeros({4}).alias({3}, 2));
  CHECK_ERROR("i32 was given where f32", Tensor::labels({1}).data());
  CHECK_ERROR("not there", Tensor::zeros({2}).grad().shape());
}

TEST_CASE("a 16-bit copy follows every write") {
  Tensor flat = Tensor::full({64}, 1);
  const Tensor part = flat.alias({32}, 32);
  CHECK(*static_cast<const uint16_t*>(part.rounded(DType::bf16)) == 0x3f80);
  flat.accumulate(Tensor::full({64}, 1));
  CHECK(*static_cast<const uint16_t*>(part.rounded(DType::bf16)) == 0x4000);
}

TEST_CASE("random numbers follow the seed and have the right moments") {
  CHECK(Random(1).fork(2).bits() == Random(1).fork(2).bits());
  CHECK(Random(1).fork(2).bits() != Random(2).fork(1).bits());
  CHECK(kernels::random_bits(0, 0) == 0xe220a8397b1dcdaf);  // SplitMix64's first output
  Random random(3);
  double sum = 0, squares = 0;
  for (const float value : Tensor::normal({40000}, random, 2).values()) sum += value, squares += value * value;
  CHECK(std::fabs(sum / 40000) < 0.04);
  CHECK(std::fabs(squares / 40000 - 4) < 0.12);
}

TEST_CASE("the allocator's pieces never overlap, and all memory comes back") {
  const auto backend = kernels::open_reference_backend();
  Allocator allocator(*backend);
  Random random(5);
  std::vector<MemoryRange> live;
  for (int i = 0; i < 3000; ++i) {
    if (!live.empty() && random.chance(0.47)) {
      random.shuffle(live);
      allocator.release(live.back());
      REQUIRE(allocator.is_free(live.back()));
      live.pop_back();
      continue;
    }
    const MemoryRange piece = allocator.allocate(1 + random.below(int64_t{1} << random.below(22)));
    REQUIRE(!allocator.is_free(piece));
    REQUIRE(reinterpret_cast<uintptr_t>(piece.begin) % kernels::kAlignment == 0);
    for (const MemoryRange& other : live) {
      REQUIRE((piece.begin + piece.bytes <= other.begin || other.begin + other.bytes <= piece.begin));
    }
    live.push_back(piece);
  }
  for (const MemoryRange& piece : live) allocator.release(piece);
  allocator.release_unused_segments();
  CHECK(allocator.in_use() == 0);
  CHECK(allocator.reserved() == 0);
}

TEST_CASE("a file is replaced whole or not at all") {
  const TemporaryFolder folder;
  write_file(folder / "a", "old");
  {
    AtomicFile file(folder / "a");
    file.append("half");
  }
  CHECK(read_file(folder / "a") == "old");
  CHECK(std::distance(std::filesystem::directory_iterator(folder.path()), {}) == 1);
  CHECK_ERROR("No such file", read_file(folder / "b"));
  CHECK_ERROR("Is a directory", read_file(folder.path()));

  const FileLock first(folder.path(), false);
  CHECK(first.held());
  CHECK(!FileLock(folder.path(), false).held());
}

TEST_CASE("memory that is borrowed or lent outlives its other holder, and may change unannounced") {
  auto values = std::make_shared<std::vector<float>>(4, 2.F);
  const Tensor borrowed = Tensor::borrow({values, values->data()}, {2, 2}, DType::f32);
  const uint64_t before = borrowed.version();
  (*values)[3] = 5;
  values.reset();
  CHECK(borrowed.values() == std::vector<float>{2, 2, 2, 5});
  CHECK(borrowed.version() != before);

  const Tensor own = borrowed.clone();
  std::shared_ptr<void> loan = own.alias({2}, 2).lend();
  const uint64_t while_lent = own.version();
  static_cast<float*>(loan.get())[0] = 7;
  loan.reset();
  const uint64_t after = own.version();
  CHECK(own.values() == std::vector<float>{2, 2, 7, 5});
  CHECK(after != while_lent);
  CHECK(own.version() == after);
}

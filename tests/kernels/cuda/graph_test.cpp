// The back end's own calls: memory and graphs.
#include <stdexcept>

#include "effnet/tests/kernels/cuda/card.h"
#include "effnet/tests/support/support.h"

namespace effnet::testing {
namespace {

TEST_CASE("copies take any alignment, and an upload's source can be reused at once") {
  const auto card = test_card();
  if (!card) return;
  Backend& backend = card->backend();
  Tensor buffer = Tensor::zeros({16}, *card, DType::u8);
  char* const bytes = buffer.mutable_view().as<char>();
  std::string text = "abcdefg";
  backend.upload(bytes + 1, text.data(), 7);
  text = "XYZ";
  backend.upload(bytes + 8, text.data(), 3);
  text.assign(14, '-');
  backend.copy(bytes + 11, bytes + 2, 3);
  backend.zero(bytes + 3, 1);
  backend.download(text.data(), bytes + 1, 13);
  CHECK(text == std::string("ab\0defgXYZbcd-", 14));
}

TEST_CASE("a graph records without running, and keeps its scratch memory when that grows") {
  const auto card = test_card();
  if (!card) return;
  const auto backend = open_cuda_backend(0);
  const Tensor ones = Tensor::full({1 << 18}, 1, *card);
  Tensor total = Tensor::zeros({1}, *card);
  card->synchronize();
  const auto sum = [&](int64_t count) {
    backend->plain().reduce({Reduction::sum, 1, count, 1, ones.view(), total.mutable_data()});
  };
  const auto result = [&] { return backend->synchronize(), total.item(); };

  sum(20'000);
  const auto graph = backend->capture([&] {
    backend->release(backend->allocate(64));
    sum(19'000);
  });
  CHECK(result() == 20'000);
  const size_t before = backend->scratch_bytes();
  sum(ones.size());
  sum(ones.size());
  CHECK(backend->scratch_bytes() > before);
  CHECK(result() == ones.size());
  graph->replay();
  CHECK(result() == 19'000);
}

TEST_CASE("a capture that fails leaves the back end usable") {
  const auto card = test_card();
  if (!card) return;
  Backend& backend = card->backend();
  Tensor value = Tensor::zeros({1}, *card);
  float* const data = value.mutable_data();
  float host = 0;
  const auto count = [&] { backend.plain().affine(data, data, 1, 1, 1); };
  const auto capture = [&](const std::function<void()>& mistake) { backend.capture([&] { count(), mistake(); }); };
  CHECK_ERROR("cannot upload", capture([&] { backend.upload(data, &host, 4); }));
  CHECK_ERROR("cannot download", capture([&] { backend.download(&host, data, 4); }));
  CHECK_ERROR("cannot wait", capture([&] { backend.synchronize(); }));
  CHECK_ERROR("cannot capture another", capture([&] { backend.capture(count); }));
  CHECK_ERROR("the caller's", capture([] { throw std::runtime_error("the caller's"); }));
  const auto graph = backend.capture(count);
  CHECK_ERROR("cannot replay", capture([&] { graph->replay(); }));
  graph->replay();
  count();
  CHECK(value.item() == 2);
}

}  // namespace
}  // namespace effnet::testing

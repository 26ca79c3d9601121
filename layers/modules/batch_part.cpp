#include "effnet/layers/modules/batch_part.h"

#include <utility>

namespace effnet {
namespace {

thread_local int64_t first_row_of_part = 0;

}  // namespace

BatchPart::BatchPart(int64_t first_row) : before_(std::exchange(first_row_of_part, first_row)) {}
BatchPart::~BatchPart() { first_row_of_part = before_; }

int64_t BatchPart::first_row() { return first_row_of_part; }

}  // namespace effnet

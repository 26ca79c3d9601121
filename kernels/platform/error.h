// The exceptions that effnet throws. A message says what was wrong and what to do, and has no final full stop.
#pragma once

#include <stdexcept>

namespace effnet {

class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A setting that can never be right. The command exits with status 2.
class UsageError : public Error {
 public:
  using Error::Error;
};

class OutOfMemory : public Error {
 public:
  using Error::Error;
};

// CUDA finds nothing to run on. That is no news to a user without a card, unlike a card that cannot be used.
class NoCard : public Error {
 public:
  using Error::Error;
};

// A loss, a gradient or a model's output is NaN or infinite.
class Diverged : public Error {
 public:
  using Error::Error;
};

// A card has given a wrong answer, so nothing that it computes can be relied on.
class CardFault : public Error {
 public:
  using Error::Error;
};

// It fails its check in every mode, before a job has relied on it.
class CardRejected : public CardFault {
 public:
  using CardFault::CardFault;
};

}  // namespace effnet

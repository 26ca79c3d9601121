// What `effnet check` does: it checks a device for a recipe's training and inference, whatever was found before, and
// goes down the ladder of card_trust.h until a mode passes.
#pragma once

#include <string>
#include <vector>

#include "effnet/apps/study/card/card_check.h"
#include "effnet/apps/study/metrics/json.h"
#include "effnet/apps/study/monitor.h"
#include "effnet/apps/study/recipe/recipe.h"

namespace effnet {

struct CardReport {
  struct Attempt {
    std::string flags, job;  // as flags_for() and CardJob::name() give them
    Findings findings;
  };

  std::string device, identity;
  std::string unusable_card;  // why a card that is there cannot be opened, in which case the CPU was checked
  std::vector<Attempt> attempts;
  std::string verdict;  // a sentence

  // In the mode that was asked for.
  bool passed() const;
  // To paste into a bug report. It names no file and no user.
  std::string text() const;
  metrics::Json json() const;
};

CardReport report_on_card(const Recipe& recipe, Monitor& monitor);

}  // namespace effnet

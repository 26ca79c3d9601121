// An audit's findings for people and for programs.
#pragma once

#include <span>
#include <string>

#include "effnet/apps/study/report/report.h"
#include "effnet/data/audit/audit.h"

namespace effnet::report {

// For a report's page: findings and counts, without files or patients. `sets` are the ones that were audited.
void add_audit(Context& context, std::span<const Dataset* const> sets, const Audit& audit);
void add_audit(Context& context, const Dataset& set, const Audit& audit);

// For the owner of the data, so they name the files. The text names the first few of each kind, and the JSON all.
std::string audit_text(std::span<const Dataset* const> sets, const Audit& audit);
metrics::Json audit_json(std::span<const Dataset* const> sets, const Audit& audit);

}  // namespace effnet::report

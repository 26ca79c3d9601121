// The functions of XGBoost's C interface that boosting.cpp calls. They are a plugin (kernels/platform/plugin.h).
#pragma once

#include <xgboost/c_api.h>

namespace effnet::classical {

struct XgboostCalls {
  static constexpr const char* kName = "xgboost";

  decltype(&XGBGetLastError) last_error;
  decltype(&XGDMatrixCreateFromMat_omp) create_matrix;
  decltype(&XGDMatrixFree) free_matrix;
  decltype(&XGBoosterCreate) create_booster;
  decltype(&XGBoosterFree) free_booster;
  decltype(&XGBoosterSetParam) set;
  decltype(&XGBoosterPredict) predict;
  decltype(&XGBoosterBoostOneIter) boost;
  decltype(&XGBoosterSaveModelToBuffer) save;
};

}  // namespace effnet::classical

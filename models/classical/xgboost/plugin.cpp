#include "effnet/models/classical/xgboost/calls.h"

extern "C" const effnet::classical::XgboostCalls effnet_plugin{
    .last_error = XGBGetLastError,
    .create_matrix = XGDMatrixCreateFromMat_omp,
    .free_matrix = XGDMatrixFree,
    .create_booster = XGBoosterCreate,
    .free_booster = XGBoosterFree,
    .set = XGBoosterSetParam,
    .predict = XGBoosterPredict,
    .boost = XGBoosterBoostOneIter,
    .save = XGBoosterSaveModelToBuffer,
};

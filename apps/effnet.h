// Everything that a program usually needs. docs/library.md has examples.
#pragma once

#include "effnet/apps/study/evaluation.h"
#include "effnet/apps/study/fit.h"
#include "effnet/apps/study/prediction.h"
#include "effnet/apps/study/predictor.h"
#include "effnet/apps/study/study.h"
#include "effnet/data/loader.h"
#include "effnet/data/split.h"
#include "effnet/layers/linear.h"
#include "effnet/layers/loss.h"
#include "effnet/layers/mbconv.h"
#include "effnet/layers/pool.h"
#include "effnet/models/efficientnet.h"
#include "effnet/models/model.h"
#include "effnet/optim/optimizer.h"
#include "effnet/optim/schedule.h"
#include "effnet/tensor/graph.h"

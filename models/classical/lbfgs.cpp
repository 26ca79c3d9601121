#include "effnet/models/classical/lbfgs.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace effnet::classical {
namespace {

using Point = std::vector<double>;

constexpr size_t kRememberedMoves = 10;
constexpr int kMaxMoves = 1000, kMaxHalvings = 20;

double dot(const Point& a, const Point& b) { return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0); }

// y + factor x
Point plus_scaled(Point y, double factor, const Point& x) {
  for (size_t i = 0; i < y.size(); ++i) y[i] += factor * x[i];
  return y;
}

struct Move {
  Point step, gradient_change;
  double curvature;  // their dot product
};

// The gradient times the inverse of a Hessian that agrees with the moves: Nocedal's two loops.
Point newton_step(const Point& gradient, const std::vector<Move>& moves) {
  Point step = gradient;
  std::vector<double> shares(moves.size());
  for (size_t i = moves.size(); i-- > 0;) {
    shares[i] = dot(moves[i].step, step) / moves[i].curvature;
    step = plus_scaled(std::move(step), -shares[i], moves[i].gradient_change);
  }
  const double scale = moves.empty()
                           ? 1 / std::sqrt(dot(gradient, gradient))
                           : moves.back().curvature / dot(moves.back().gradient_change, moves.back().gradient_change);
  for (double& element : step) element *= scale;
  for (size_t i = 0; i < moves.size(); ++i) {
    const double share = shares[i] - dot(moves[i].gradient_change, step) / moves[i].curvature;
    step = plus_scaled(std::move(step), share, moves[i].step);
  }
  return step;
}

}  // namespace

std::vector<double> minimize(const Objective& objective, size_t size, double tolerance) {
  Point x(size), gradient(size), next, next_gradient(size);
  double value = objective(x, gradient);
  std::vector<Move> moves;
  const auto is_small = [&](double element) { return std::abs(element) <= tolerance; };
  for (int count = 0; count < kMaxMoves && !std::ranges::all_of(gradient, is_small); ++count) {
    // Armijo's rule: halve the step until the function falls by a small share of what its slope promises.
    const Point step = newton_step(gradient, moves);
    const double enough = 1e-4 * dot(step, gradient), before = value;
    for (int halvings = 0;; ++halvings) {
      if (halvings == kMaxHalvings) return x;
      const double length = std::ldexp(1, -halvings);
      next = plus_scaled(x, -length, step);
      value = objective(next, next_gradient);
      if (value < before - length * enough) break;
    }

    Move move{plus_scaled(next, -1, x), plus_scaled(next_gradient, -1, gradient)};
    move.curvature = dot(move.step, move.gradient_change);
    if (move.curvature > 0) moves.push_back(std::move(move));
    if (moves.size() > kRememberedMoves) moves.erase(moves.begin());
    x.swap(next);
    gradient.swap(next_gradient);
  }
  return x;
}

}  // namespace effnet::classical

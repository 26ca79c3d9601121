#include "effnet/apps/study/report/plot.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "effnet/apps/study/report/numbers.h"
#include "effnet/apps/study/report/table.h"

namespace effnet::report {
namespace {

using metrics::Point;

// In pixels. A plot is about as wide as a phone, so that its text is legible there too.
constexpr double kPlotWidth = 360, kPlotTop = 32, kPlotRight = kPlotWidth - 16, kLetterWidth = 6.6;

// Of middling lightness, to show on white and on black. The first five also differ for colour-blind readers.
constexpr std::array<const char*, kPlotColours> kPalette = {"#2f7fd1", "#e8871e", "#17a07c", "#cc6ba7", "#7cc0ea",
                                                            "#d1483f", "#8b6fd6", "#9aa520", "#a2714f", "#858d96"};

std::string colour_of(size_t series) { return kPalette[series % kPalette.size()]; }

Markup text_at(Point at, const char* anchor, const Markup& text, std::vector<Attribute> more = {}) {
  more.insert(more.end(), {{"x", at.x}, {"y", at.y}, {"text-anchor", anchor}});
  return element("text", more, text);
}

// The whole of a long name shows under the pointer.
Markup fitted(const std::string& name, int letters) {
  const std::string shown = shorten(name, letters);
  return shown == printable(name) ? Markup(shown) : Markup(shown) + element("title", {}, name);
}

Attribute turned(double degrees, Point about) {
  return {"transform", fmt::format("rotate({} {:.1f} {:.1f})", degrees, about.x, about.y)};
}

Markup segment(Point from, Point to, std::vector<Attribute> style) {
  style.insert(style.end(), {{"x1", from.x}, {"y1", from.y}, {"x2", to.x}, {"y2", to.y}});
  return element("line", style);
}

Markup grid_line(Point from, Point to) { return segment(from, to, {{"stroke", "currentColor"}, {"opacity", 0.14}}); }

Markup dashed_line(Point from, Point to) {
  return segment(from, to, {{"stroke", "currentColor"}, {"opacity", 0.55}, {"stroke-dasharray", "4 3"}});
}

Markup dot(Point at, double radius, std::vector<Attribute> style) {
  style.insert(style.end(), {{"cx", at.x}, {"cy", at.y}, {"r", radius}});
  return element("circle", style);
}

// Maps an axis's values to pixels, with ticks at multiples of 1, 2 or 5 times a power of ten. A logarithmic one
// works with the values' logarithms, and has its ticks at whole ones.
class Scale {
 public:
  Scale(const Axis& axis, const std::vector<double>& values, double from, double to, int most_steps = 6)
      : unit_(axis.unit), from_(from), to_(to) {
    double least = metrics::undefined, most = metrics::undefined;
    for (const double value : values) {
      if (!std::isfinite(place_of(value))) continue;
      least = std::fmin(least, place_of(value));
      most = std::fmax(most, place_of(value));
    }
    low_ = axis.low ? place_of(*axis.low) : (metrics::is_defined(least) ? least : 0);
    high_ = axis.high ? place_of(*axis.high) : (metrics::is_defined(most) ? most : 1);
    if (high_ - low_ < 1e-9 * std::max(1.0, std::abs(high_))) {
      const double room = std::max(unit_ == Axis::percent ? 0.1 : 1.0, std::abs(high_) / 10);
      if (low_ >= room && !axis.low) {
        low_ -= room;
      } else {
        high_ += room;
      }
    }
    const double rough =
        std::max((high_ - low_) / most_steps, unit_ == Axis::whole || unit_ == Axis::logarithmic ? 1.0 : 0.0);
    const double power = std::pow(10, std::floor(std::log10(rough)));
    step_ = power * (rough <= power ? 1 : rough <= 2 * power ? 2 : rough <= 5 * power ? 5 : 10);
    if (unit_ == Axis::whole) return;
    if (!axis.low) low_ = step_ * std::floor(low_ / step_ + 1e-9);
    if (!axis.high) high_ = step_ * std::ceil(high_ / step_ - 1e-9);
  }

  double operator()(double value) const {
    return from_ + (to_ - from_) * std::clamp((place_of(value) - low_) / (high_ - low_), 0.0, 1.0);
  }

  std::vector<double> ticks() const {
    std::vector<double> values;
    for (auto i = std::llround(std::ceil(low_ / step_ - 1e-9)); i * step_ <= high_ + 1e-9 * step_; ++i) {
      values.push_back(unit_ == Axis::logarithmic ? std::pow(10, i * step_) : i * step_);
    }
    return values;
  }

  Markup label(double tick, Point at, const char* anchor) const {
    std::string text = unit_ == Axis::percent ? fmt::format("{:g}%", 100 * tick) : fmt::format("{:g}", tick);
    if (unit_ == Axis::logarithmic && tick < 5e-4) text = fmt::format("1e{:.0f}", std::log10(tick));
    return text_at(at, anchor, text, {{"opacity", 0.72}, {"font-size", 11}});
  }

 private:
  double place_of(double value) const {
    if (unit_ != Axis::logarithmic) return value;
    return value <= 0 ? -HUGE_VAL : std::log10(value);
  }

  Axis::Unit unit_;
  double from_, to_, low_, high_, step_;
};

class Canvas {
 public:
  explicit Canvas(const std::string& title, double width = kPlotWidth) : drawing_{.title = title, .width = width} {
    const int letters = static_cast<int>(width / 8.4);
    add(text_at({8, 18}, "start", fitted(title, letters), {{"font-size", 13}, {"font-weight", "600"}}));
  }

  void add(const Markup& shape) { drawing_.shapes += shape; }
  // What follows goes below this.
  void reach(double y) { drawing_.height = y; }

  void x_axis(const Axis& axis, const Scale& x, double left, double bottom) {
    for (const double tick : x.ticks()) {
      add(grid_line({x(tick), kPlotTop}, {x(tick), bottom}) + x.label(tick, {x(tick), bottom + 16}, "middle"));
    }
    add(text_at({(left + kPlotRight) / 2, bottom + 33}, "middle", axis.title));
    reach(bottom + 40);
  }

  // Entries flow like words. One without a colour is the dashed line.
  void legend_entry(const std::string& name, const std::string& remark, const std::string& colour) {
    constexpr int kLetters = 34;
    const std::string after = remark.empty() ? "" : " " + remark;
    const double width = 32 + kLetterWidth * display_width(shorten(name, kLetters) + after);
    if (legend_x_ == 0 || legend_x_ + width > drawing_.width + 4) {
      legend_x_ = 10;
      drawing_.height += 17;
    }
    const Point from = {legend_x_, drawing_.height - 8}, to = {legend_x_ + 14, from.y};
    add(colour.empty() ? dashed_line(from, to) : segment(from, to, {{"stroke", colour}, {"stroke-width", 4}}));
    add(text_at({to.x + 5, to.y + 4}, "start", fitted(name, kLetters) + element("tspan", {{"opacity", 0.72}}, after)));
    legend_x_ += width;
  }

  Drawing finish() {
    drawing_.height += 6;
    return std::move(drawing_);
  }

 private:
  Drawing drawing_;
  double legend_x_ = 0;
};

bool is_finite(Point point) { return std::isfinite(point.x) && std::isfinite(point.y); }

Markup series_shapes(const Series& series, const std::string& colour, const Scale& x, const Scale& y) {
  metrics::Curve pixels;
  for (const Point& point : series.points) {
    if (!is_finite(point)) continue;
    if (series.style == Series::steps && !pixels.empty()) pixels.push_back({pixels.back().x, y(point.y)});
    pixels.push_back({x(point.x), y(point.y)});
  }
  std::string corners;
  for (const Point& pixel : metrics::thin(pixels, 0.5)) corners += fmt::format("{:.1f},{:.1f} ", pixel.x, pixel.y);
  Markup shapes = element(
      "polyline",
      {{"points", corners}, {"fill", "none"}, {"stroke", colour}, {"stroke-width", 1.8}, {"stroke-linejoin", "round"}});
  if (series.style == Series::dotted_line || pixels.size() == 1) {
    for (const Point& pixel : pixels) shapes += dot(pixel, 2.6, {{"fill", colour}});
  }
  for (size_t i = 0; i < series.labels.size(); ++i) {
    if (!is_finite(series.points[i])) continue;
    const Point at = {x(series.points[i].x), y(series.points[i].y) - 7};
    shapes += text_at(at, "middle", series.labels[i], {{"font-size", 10}, {"opacity", 0.72}});
  }
  if (series.ringed && *series.ringed < series.points.size() && is_finite(series.points[*series.ringed])) {
    const Point at = series.points[*series.ringed];
    shapes += dot({x(at.x), y(at.y)}, 4.5, {{"fill", "none"}, {"stroke", colour}, {"stroke-width", 1.8}});
  }
  return element("g", {}, element("title", {}, series.name) + shapes);
}

// Its value follows it, or lies in it where there is no room.
Markup bar(double left, Point end, double value, const std::string& colour) {
  const bool inside = end.x > kPlotRight - 40;
  const std::string text = std::abs(value) >= 100 ? fmt::format("{:.0f}", value) : fmt::format("{:.3g}", value);
  return segment({left, end.y}, end, {{"stroke", colour}, {"stroke-width", 13}}) +
         text_at({end.x + (inside ? -4 : 4), end.y + 4}, inside ? "end" : "start", text,
                 {{"font-size", 11}, {"fill", inside ? "white" : "currentColor"}});
}

double widest(const std::vector<std::string>& names, int letters) {
  int width = 0;
  for (const std::string& name : names) width = std::max(width, display_width(shorten(name, letters)));
  return width * kLetterWidth;
}

std::vector<Attribute> svg_attributes(const Drawing& drawing) {
  return {{"xmlns", "http://www.w3.org/2000/svg"},
          {"viewBox", fmt::format("0 0 {:.0f} {:.0f}", drawing.width, drawing.height)},
          {"width", std::round(drawing.width)},
          {"height", std::round(drawing.height)},
          {"role", "img"},
          {"aria-label", drawing.title},
          {"font-family", "Helvetica, Arial, sans-serif"},
          {"font-size", 12},
          {"fill", "currentColor"}};
}

}  // namespace

Markup Drawing::svg() const { return element("svg", svg_attributes(*this), shapes); }

std::string Drawing::file() const {
  std::vector<Attribute> attributes = svg_attributes(*this);
  attributes.emplace_back("color", "#1c2128");
  const Markup paper = element("rect", {{"width", "100%"}, {"height", "100%"}, {"fill", "white"}});
  return element("svg", attributes, paper + shapes).str() + '\n';
}

Drawing draw(const LinePlot& plot) {
  constexpr double kLeft = 56, kBottom = 242;
  std::vector<double> xs, ys;
  for (const Series& series : plot.series) {
    for (const Point& point : series.points) {
      xs.push_back(point.x);
      ys.push_back(point.y);
    }
  }
  const Scale x(plot.x, xs, kLeft, kPlotRight), y(plot.y, ys, kBottom, kPlotTop);

  Canvas canvas(plot.title);
  canvas.x_axis(plot.x, x, kLeft, kBottom);
  for (const double tick : y.ticks()) {
    canvas.add(grid_line({kLeft, y(tick)}, {kPlotRight, y(tick)}) + y.label(tick, {kLeft - 6, y(tick) + 4}, "end"));
  }
  const Point side = {15, (kPlotTop + kBottom) / 2};
  canvas.add(text_at(side, "middle", plot.y.title, {turned(-90, side)}));
  if (plot.diagonal) canvas.add(dashed_line({kLeft, kBottom}, {kPlotRight, kPlotTop}));
  for (size_t i = 0; i < plot.series.size(); ++i) {
    const Series& series = plot.series[i];
    canvas.add(series_shapes(series, colour_of(i), x, y));
    if (plot.series.size() <= kPlotColours && !series.name.empty())
      canvas.legend_entry(series.name, series.remark, colour_of(i));
  }
  if (plot.mark) {
    canvas.add(dashed_line({x(*plot.mark), kPlotTop}, {x(*plot.mark), kBottom}));
    canvas.legend_entry(plot.mark_name, "", "");
  }
  return canvas.finish();
}

Drawing draw(const DotPlot& plot) {
  std::vector<std::string> labels;
  std::vector<double> values;
  for (const DotPlot::Line& row : plot.rows) {
    labels.push_back(row.label);
    for (const metrics::Estimate& one : row.values) values.insert(values.end(), {one.value, one.low, one.high});
  }
  // Long labels stand above their rows, and short ones beside them.
  const bool above = widest(labels, 48) > 110;
  const double left = above ? 24 : widest(labels, 48) + 20, label_height = above ? 16 : 0;
  const double lane = plot.bars ? 14 : (plot.series.size() > 3 ? 5 : 8);
  const double lanes = lane * static_cast<double>(std::max<size_t>(1, plot.series.size()));
  const double pitch = label_height + lanes + 14, bottom = kPlotTop + pitch * static_cast<double>(plot.rows.size());
  const Scale x(plot.x, values, left, kPlotRight);

  Canvas canvas(plot.title);
  canvas.x_axis(plot.x, x, left, bottom);
  for (size_t r = 0; r < plot.rows.size(); ++r) {
    const double top = kPlotTop + pitch * static_cast<double>(r);
    canvas.add(grid_line({left, top + pitch}, {kPlotRight, top + pitch}));
    canvas.add(above ? text_at({left + 4, top + 15}, "start", fitted(labels[r], 48))
                     : text_at({left - 10, top + pitch / 2 + 4}, "end", labels[r]));
    for (size_t s = 0; s < plot.rows[r].values.size(); ++s) {
      const metrics::Estimate& one = plot.rows[r].values[s];
      const double y = top + label_height + 7 + lane * (static_cast<double>(s) + 0.5);
      if (metrics::is_defined(one.low)) {
        canvas.add(segment({x(one.low), y}, {x(one.high), y}, {{"stroke", colour_of(s)}, {"stroke-width", 1.8}}));
      }
      if (!metrics::is_defined(one.value)) continue;
      canvas.add(plot.bars ? bar(left, {x(one.value), y}, one.value, colour_of(s))
                           : dot({x(one.value), y}, 3.6, {{"fill", colour_of(s)}}));
    }
  }
  for (size_t s = 0; s < plot.series.size(); ++s) canvas.legend_entry(plot.series[s], "", colour_of(s));
  return canvas.finish();
}

Drawing draw(const MatrixPlot& plot) {
  constexpr int kLetters = 16;
  const auto size = static_cast<double>(plot.labels.size());
  const double names = widest(plot.labels, kLetters), left = names + 32;
  const double cell = std::clamp((kPlotRight - left) / size, 32.0, 104.0),
               tall = std::min(cell, 210 / std::min(size, 7.0));
  const double right = left + cell * size, bottom = kPlotTop + tall * size;
  const bool slanted = names > cell + 4;

  Canvas canvas(plot.title, std::max(kPlotWidth, right + 8));
  for (size_t r = 0; r < plot.labels.size(); ++r) {
    const double top = kPlotTop + tall * static_cast<double>(r);
    const auto total = static_cast<double>(std::accumulate(plot.counts[r].begin(), plot.counts[r].end(), int64_t{0}));
    for (size_t c = 0; c < plot.labels.size(); ++c) {
      const int64_t count = plot.counts[r][c];
      const double share = static_cast<double>(count) / total, x = left + cell * static_cast<double>(c);
      // Right answers are blue and mistakes orange, never so deep that the text is lost.
      canvas.add(element("rect", {{"x", x + 1},
                                  {"y", top + 1},
                                  {"width", cell - 2},
                                  {"height", tall - 2},
                                  {"rx", 3},
                                  {"fill", count == 0 ? "currentColor" : colour_of(r == c ? 0 : 1)},
                                  {"opacity", count == 0 ? 0.04 : 0.12 + 0.5 * share}}));
      const bool with_share = tall >= 40 && count > 0;
      const Point middle = {x + cell / 2, top + tall / 2 + (with_share ? -1 : 4)};
      canvas.add(text_at(middle, "middle", std::to_string(count),
                         {{"font-size", tall >= 40 ? 15.0 : 11.0}, {"opacity", count == 0 ? 0.45 : 1}}));
      if (with_share) {
        canvas.add(text_at({middle.x, middle.y + 14}, "middle", figure_text(share), {{"font-size", 10}}));
      }
    }
    const Markup name = fitted(plot.labels[r], kLetters);
    const Point below = {left + cell * (static_cast<double>(r) + 0.5), bottom + (slanted ? 12 : 16)};
    canvas.add(text_at({left - 6, top + tall / 2 + 4}, "end", name));
    canvas.add(slanted ? text_at(below, "end", name, {turned(-35, below)}) : text_at(below, "middle", name));
  }
  const Point side = {15, (kPlotTop + bottom) / 2};
  const double foot = bottom + (slanted ? 26 + 0.57 * names : 35);
  canvas.add(text_at(side, "middle", plot.rows_title, {turned(-90, side), {"opacity", 0.72}}));
  canvas.add(text_at({(left + right) / 2, foot}, "middle", plot.columns_title, {{"opacity", 0.72}}));
  canvas.reach(foot + 4);
  return canvas.finish();
}

Drawing draw(const GridPlot& plot) {
  constexpr double kSide = 224, kLeft = (kPlotWidth - kSide) / 2, kFaintest = 0.12;
  const double cell = kSide / plot.columns;
  const double bottom = kPlotTop + cell * std::ceil(static_cast<double>(plot.values.size()) / plot.columns);
  const Scale shade({.low = plot.least, .high = plot.most, .unit = Axis::logarithmic},
                    {plot.values.begin(), plot.values.end()}, kFaintest, 1);
  const auto box = [](Point corner, double width, double height, const std::string& colour, double opacity) {
    return element("rect", {{"x", corner.x},
                            {"y", corner.y},
                            {"width", width},
                            {"height", height},
                            {"fill", colour},
                            {"opacity", opacity}});
  };
  Canvas canvas(plot.title);
  canvas.add(box({kLeft, kPlotTop}, kSide, bottom - kPlotTop, "currentColor", 0.03));
  for (int i = 0; i < std::ssize(plot.values); ++i) {
    const int row = i / plot.columns, column = i % plot.columns;
    if (plot.values[i] > 0)
      canvas.add(
          box({kLeft + cell * column, kPlotTop + cell * row}, cell - 1, cell - 1, colour_of(0), shade(plot.values[i])));
  }
  const std::vector<double> ticks = shade.ticks();
  const double pitch = kSide / static_cast<double>(ticks.size());
  for (int i = 0; i < std::ssize(ticks); ++i) {
    canvas.add(box({kLeft + pitch * i, bottom + 8}, pitch - 1, 8, colour_of(0), shade(ticks[i])) +
               shade.label(ticks[i], {kLeft + pitch * (i + 0.5), bottom + 29}, "middle"));
  }
  canvas.add(text_at({kPlotWidth / 2, bottom + 46}, "middle", plot.values_title));
  canvas.reach(bottom + 50);
  return canvas.finish();
}

Drawing side_by_side(const std::vector<Drawing>& parts) {
  Drawing whole{.title = parts.at(0).title};
  for (const Drawing& part : parts) {
    whole.shapes += element("g", {{"transform", fmt::format("translate({:.0f})", whole.width)}}, part.shapes);
    whole.width += part.width;
    whole.height = std::max(whole.height, part.height);
  }
  return whole;
}

}  // namespace effnet::report

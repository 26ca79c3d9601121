// Four kinds of plot, drawn as SVG. They need no style sheet, and their text takes the colour of the page around them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "effnet/apps/study/metrics/curves.h"
#include "effnet/apps/study/report/markup.h"

namespace effnet::report {

// So many series have a colour of their own and a place in the legend.
constexpr int kPlotColours = 10;

struct Axis {
  std::string title;
  // By default, round numbers beyond the data.
  std::optional<double> low, high;
  enum Unit { plain, percent, whole, logarithmic } unit = plain;
};

struct Series {
  std::string name;  // for the legend, where one without a name has no entry
  // Points that are not finite are left out.
  metrics::Curve points;
  // With `steps`, a point's y holds from the x of the point before it.
  enum Style { line, dotted_line, steps } style = line;
  // The point to draw a ring around.
  std::optional<size_t> ringed;
  // Follows the name in the legend, and is never cut short.
  std::string remark;
  // None, or one to write beside each point.
  std::vector<std::string> labels;
};

struct LinePlot {
  std::string title;
  Axis x, y;
  std::vector<Series> series;
  // A dashed line from corner to corner.
  bool diagonal = false;
  // A dashed upright line, and what it is called in the legend.
  std::optional<double> mark;
  std::string mark_name;
};

// Labelled rows, each with a dot and its interval for every series.
struct DotPlot {
  struct Line {
    std::string label;
    std::vector<metrics::Estimate> values;
  };
  std::string title;
  Axis x;
  std::vector<std::string> series;
  std::vector<Line> rows;
  // Bars from the axis's start, each with its value, in place of dots.
  bool bars = false;
};

// A square table of counts, each cell shaded by its share of its row.
struct MatrixPlot {
  std::string title, rows_title, columns_title;
  std::vector<std::string> labels;
  std::vector<std::vector<int64_t>> counts;
};

// Rows of values from 0 up, each as a cell that is shaded on a logarithmic scale. A cell of 0 stays blank.
struct GridPlot {
  std::string title, values_title;
  int columns = 1;
  std::vector<float> values;
  // The ends of the scale; by default, powers of ten beyond the data.
  std::optional<double> least, most;
};

struct Drawing {
  std::string title;
  double width = 0, height = 0;
  Markup shapes;

  // For a page.
  Markup svg() const;
  // A file of its own, black on white.
  std::string file() const;
};

Drawing draw(const LinePlot& plot);
Drawing draw(const DotPlot& plot);
Drawing draw(const MatrixPlot& plot);
Drawing draw(const GridPlot& plot);

// As one drawing, with the first one's title.
Drawing side_by_side(const std::vector<Drawing>& parts);

}  // namespace effnet::report

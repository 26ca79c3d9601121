#include <algorithm>
#include <limits>

#include "effnet/apps/study/report/markup.h"
#include "effnet/apps/study/report/numbers.h"
#include "effnet/apps/study/report/overlay.h"
#include "effnet/apps/study/report/plot.h"
#include "effnet/apps/study/report/table.h"
#include "effnet/data/dataset/text.h"
#include "effnet/data/image/resize.h"
#include "effnet/tests/support/support.h"

namespace effnet::report {
namespace {

using testing::contains;

constexpr double kInfinite = std::numeric_limits<double>::infinity();

Image grey_picture(int height, int width) {
  Image picture = Image::black(height, width, 1);
  std::fill(picture.pixels.begin(), picture.pixels.end(), 100);
  return picture;
}

TEST_CASE("text is escaped in content and in attributes") {
  CHECK(element("p", {{"title", "\"a\" <b>"}, {"x", 1.256}}, "<b>&é\x1b\xff").str() ==
        "<p title=\"&quot;a&quot; &lt;b&gt;\" x=\"1.26\">&lt;b&gt;&amp;é \uFFFD</p>");
}

TEST_CASE("data addresses hold RFC 4648's examples") {
  CHECK(data_address("a/b", "foobar") == "data:a/b;base64,Zm9vYmFy");
  CHECK(data_address("a/b", "fooba") == "data:a/b;base64,Zm9vYmE=");
  CHECK(data_address("a/b", "foob") == "data:a/b;base64,Zm9vYg==");
  CHECK(data_address("a/b", "\xfb\xff") == "data:a/b;base64,+/8=");
}

TEST_CASE("a figure is never rounded to perfection, nor is an undefined one shown as a number") {
  CHECK(figure_text(0.9734) == "97.3%");
  CHECK(figure_text(0.9998) == "99.98%");
  CHECK(figure_text(0.0002) == "0.02%");
  CHECK(figure_text(1) == "100.0%");
  CHECK(figure_text(0.99996, Kind::area) == "0.99996");
  CHECK(figure_text(metrics::undefined) == "undefined");
  CHECK(figure_text(kInfinite, Kind::ratio) == "infinite");
  CHECK(cell_of(metrics::Estimate{25, 9.5, kInfinite}, Kind::ratio).detail == "(9.50–∞)");
  CHECK(text::counted(1'002'003, "class") == "1,002,003 classes");
}

TEST_CASE("a terminal's columns line up, whatever the letters") {
  Table table = {.title = "Title", .header = {"Class", "F1"}, .note = "Note."};
  table.add({"Pne\u0301u", {"5.0%", "(1.0–9.0)"}});
  table.add({"肺炎肺", {"100.0%", "± 1"}});
  table.add({"a\nb", "-"});
  CHECK(as_text(table) ==
        "Title\n"
        "  Class                 F1\n"
        "  ------  ----------------\n"
        "  Pne\u0301u      5.0% (1.0–9.0)\n"
        "  肺炎肺  100.0% ± 1\n"
        "  a b          -\n"
        "  Note.\n");
  CHECK(shorten("éééééé", 4) == "ééé…");
  CHECK(wrap(std::string(98, 'a') + " b c", "  ") == std::string(98, 'a') + " b\n  c\n");
}

TEST_CASE("a table too wide for a terminal continues below") {
  const std::string wide(60, '9');
  Table table;
  table.add({"name", wide, wide, "1"});
  CHECK(as_text(table) == "  name  " + wide + "\n\n  name  " + wide + "  1\n");
}

TEST_CASE("a line runs between the corners that its values name") {
  const Axis unit = {.low = 0, .high = 1};
  const Drawing drawing = draw(LinePlot{.x = unit, .y = unit, .series = {{.points = {{0, 0}, {0.5, 1}, {1, 1}}}}});
  CHECK(contains(drawing.file(), "points=\"56.0,242.0 200.0,32.0 344.0,32.0 \""));
}

TEST_CASE("plots of flat, huge, missing or no values have finite coordinates") {
  for (const double value : {0.0, 1.0, 1e30, 1e-30, kInfinite, metrics::undefined}) {
    for (const Axis::Unit unit : {Axis::plain, Axis::percent, Axis::whole, Axis::logarithmic}) {
      const Axis axis = {.unit = unit};
      const std::string svg =
          draw(LinePlot{.x = axis, .y = axis, .series = {{.points = {{1, value}}, .ringed = 0}}}).file() +
          draw(DotPlot{.x = axis, .series = {"a"}, .rows = {{"b", {{value, value, value}}}}}).file();
      CHECK_MESSAGE(!contains(svg, "nan"), value);
      CHECK_MESSAGE(!contains(svg, "inf"), value);
    }
  }
  CHECK(!contains(draw(LinePlot{}).file() + draw(MatrixPlot{.labels = {"a"}, .counts = {{0}}}).file(), "nan"));
}

TEST_CASE("an overlay is brightest at the centre of the hottest cell, smooth, and clear where there is no heat") {
  HeatMap map = {.height = 5, .width = 7, .values = std::vector(35, -1.F)};
  map.values[1 * 7 + 5] = 0.003F;
  const Image tinted = overlay(grey_picture(5 * 31, 7 * 31), map);
  REQUIRE(tinted.channels == 3);
  const auto green = [&](int y, int x) { return static_cast<int>(tinted.row(y)[3 * x + 1]); };
  int most = 0, steepest = 0;
  for (int y = 0; y < tinted.height; ++y) {
    for (int x = 1; x < tinted.width; ++x) {
      most = std::max(most, green(y, x));
      steepest = std::max(steepest, std::abs(green(y, x) - green(y, x - 1)));
    }
  }
  CHECK(most > 180);
  CHECK(green(31 + 15, 5 * 31 + 15) == most);
  CHECK(steepest < 16);
  CHECK(green(140, 10) == 100);
}

TEST_CASE("a heat map without heat changes nothing") {
  const Image picture = grey_picture(8, 9);
  CHECK(overlay(picture, {1, 2, {0, std::nanf("")}}) == to_rgb(picture));
  CHECK_ERROR("cannot have 1 values", overlay(picture, {2, 2, {1}}));
}

TEST_CASE("a legend lies below the picture, shows the label and the peak, and takes any text") {
  const Image picture = to_rgb(grey_picture(40, 600));
  const auto legend = [&](float peak, const std::string& label) { return with_legend(picture, {1, 1, {peak}}, label); };
  const Image whole = legend(1, "Covid");
  CHECK(cut_out(whole, {0, 0, 40, 600}) == picture);
  CHECK(whole != legend(1, "Normal"));
  CHECK(whole != legend(2, "Covid"));
  CHECK(legend(1, "a肺\n\x7f") == legend(1, "a???"));
  CHECK(legend(0, std::string(5000, 'W')).height == whole.height);
  CHECK(with_legend(grey_picture(9, 3), {1, 1, {1e30F}}, "").width == kLegendWidth);
}

TEST_CASE("an illustration is small and keeps the picture's shape") {
  const Image shown = decode_image(illustrate(0, grey_picture(600, 300), {1, 1, {1}}).overlaid).image;
  CHECK(shown.height == 256);
  CHECK(shown.width == 128);
  CHECK(shown.channels == 3);
}

}  // namespace
}  // namespace effnet::report

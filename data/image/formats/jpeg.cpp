#include <cstdio>  // before jpeglib.h, which needs FILE

#include <jerror.h>
#include <jpeglib.h>

#include "effnet/data/image/formats/formats.h"

namespace effnet::formats {
namespace {

struct JpegReader {
  // Each scan of a progressive file is a pass over the whole picture. Real files have about ten.
  static constexpr int kMaxScans = 500;

  jpeg_decompress_struct info{};
  jpeg_error_mgr errors{};
  jpeg_progress_mgr progress{};
  std::jmp_buf landing{};

  JpegReader() {
    info.err = jpeg_std_error(&errors);
    info.client_data = this;
    errors.error_exit = fail;
    // libjpeg only warns of missing data, and paints the rest of the picture grey.
    errors.emit_message = [](j_common_ptr common, int /*level*/) {
      if (common->err->msg_code == JWRN_JPEG_EOF || common->err->msg_code == JWRN_HIT_MARKER) fail(common);
    };
    progress.progress_monitor = [](j_common_ptr common) {
      if (static_cast<JpegReader*>(common->client_data)->info.input_scan_number > kMaxScans) fail(common);
    };
    run([&] { jpeg_create_decompress(&info); });
    info.progress = &progress;
  }
  ~JpegReader() { jpeg_destroy_decompress(&info); }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;

  static void fail(j_common_ptr common) { std::longjmp(static_cast<JpegReader*>(common->client_data)->landing, 1); }

  template <class Calls>
  void run(const Calls& calls) {
    if (survives(landing, calls)) return;
    if (errors.msg_code == JWRN_JPEG_EOF) throw Error(kCutShort);
    if (errors.msg_code == JERR_IMAGE_TOO_BIG) check_image_size(info.image_height, info.image_width);
    if (info.input_scan_number > kMaxScans) throw Error(fmt::format("the JPEG has more than {} scans", kMaxScans));
    char message[JMSG_LENGTH_MAX];
    errors.format_message(reinterpret_cast<j_common_ptr>(&info), message);
    throw Error(fmt::format("the JPEG is damaged or of an unusual kind ({})", message));
  }

  int orientation() const {
    for (auto* marker = info.marker_list; marker != nullptr; marker = marker->next) {
      const std::string_view block(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (block.starts_with("Exif")) return exif_orientation(block);
    }
    return 1;
  }
};

// JPEG stores the inks inverted, as Photoshop first did: 255 is none.
void inks_to_rgb(std::span<uint8_t> row) {
  for (size_t i = 0; i < row.size(); i += 4) {
    for (int c = 0; c < 3; ++c) row[i + c] = (row[i + c] * row[i + 3] + 127) / 255;
  }
}

}  // namespace

DecodedImage decode_jpeg(std::string_view bytes) {
  JpegReader reader;
  jpeg_decompress_struct& info = reader.info;
  reader.run([&] {
    jpeg_mem_src(&info, bytes_of(bytes), bytes.size());
    jpeg_save_markers(&info, JPEG_APP0 + 1, 0xffff);
    jpeg_read_header(&info, TRUE);
  });
  check_image_size(info.image_height, info.image_width);
  if (info.out_color_space == JCS_UNKNOWN) throw Error("the JPEG is neither grey, RGB nor CMYK");

  RowCollector rows(info.image_height, info.image_width, info.num_components);
  std::vector<uint8_t> row(info.image_width * info.num_components);
  reader.run([&] {
    jpeg_start_decompress(&info);
    for (JSAMPROW pixels = row.data(); info.output_scanline < info.output_height;) {
      jpeg_read_scanlines(&info, &pixels, 1);
      if (info.out_color_space == JCS_CMYK) inks_to_rgb(row);
      rows.add(pixels);
    }
  });
  return {turn_upright(rows.finish(), reader.orientation())};
}

}  // namespace effnet::formats

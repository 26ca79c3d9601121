#include <webp/demux.h>

#include <memory>

#include "effnet/data/image/formats/formats.h"

namespace effnet::formats {

// The decoder of animations also reads still pictures. Of an animation, the first frame is taken.
DecodedImage decode_webp(std::string_view bytes) {
  constexpr const char* kBadWebp = "the WebP is cut short or damaged";
  int width = 0, height = 0;
  if (WebPGetInfo(bytes_of(bytes), bytes.size(), &width, &height) == 0) throw Error(kBadWebp);
  check_image_size(height, width);

  const WebPData data{bytes_of(bytes), bytes.size()};
  const std::unique_ptr<WebPAnimDecoder, void (*)(WebPAnimDecoder*)> decoder(WebPAnimDecoderNew(&data, nullptr),
                                                                             WebPAnimDecoderDelete);
  uint8_t* rgba = nullptr;
  int timestamp = 0;
  if (!decoder || WebPAnimDecoderGetNext(decoder.get(), &rgba, &timestamp) == 0) throw Error(kBadWebp);

  int orientation = 1;
  if (WebPChunkIterator exif; WebPDemuxGetChunk(WebPAnimDecoderGetDemuxer(decoder.get()), "EXIF", 1, &exif) != 0) {
    orientation = exif_orientation({reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size});
    WebPDemuxReleaseChunkIterator(&exif);
  }
  return {turn_upright(collect_rows(rgba, height, width, 4), orientation)};
}

}  // namespace effnet::formats

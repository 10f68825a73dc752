// From the bytes of a file to an upright image with the channels and dtype that were asked for.

#include <algorithm>
#include <new>

#include <wick/create.h>

#include "src/cuda/ops/for_components.h"
#include "src/image/decoder.h"
#include "src/image/on_gpu.h"
#include "src/io/foreign.h"

namespace wick {
namespace image {

void Encoded::refuse(const std::string& problem) const { throw Error(ErrorKind::io, subject + " " + problem + "."); }

void Encoded::refuse_as_cut_off(const char* format) const {
  refuse("is cut off: its " + std::to_string(bytes.size()) + " bytes end inside the " + format +
         " image; download or copy it again");
}

void Encoded::refuse_as_damaged(const char* format, const std::string& reason) const {
  refuse(std::string("is a damaged or unsupported ") + format + " image: " + reason);
}

void Encoded::refuse_for_want_of(const char* format, const char* package) const {
  refuse(std::string("is a ") + format + " image, and this wick was built without the library for those; install " +
         package + " and build wick again, or convert the image to PNG");
}

void Encoded::run_out_of_memory() const {
  throw Error(ErrorKind::out_of_memory, subject + " cannot be decoded: this process is out of memory.");
}

void Encoded::check_size(int64_t height, int64_t width) const {
  if (height <= 0 || width <= 0) refuse("is damaged: it has no pixels");
  if (height * width <= options.max_pixels) return;
  refuse("is " + std::to_string(width) + " pixels wide and " + std::to_string(height) + " high, past the limit of " +
         std::to_string(options.max_pixels) + " pixels; if you trust it, raise max_pixels");
}

void Trap::refuse(const Encoded& file, const char* format) const {
  if (ran_out) file.refuse_as_cut_off(format);
  file.refuse_as_damaged(format, reason);
}

namespace {

using Decoder = Decoded (*)(const Encoded&);

constexpr const char* known_formats = "a JPEG, PNG, BMP, GIF or WebP image";
constexpr size_t magic_bytes = 18;

/// Null for any other format.
Decoder decoder_for(std::string_view start) {
  start = start.substr(0, magic_bytes);
  if (start.starts_with("\xff\xd8\xff")) return decode_jpeg;
  if (start.starts_with("\x89PN")) return decode_png;
  if (start.starts_with("GIF8")) return decode_gif;
  // Text can start with "BM" too, but has no zero byte.
  if (start.starts_with("BM") && (start.size() < magic_bytes || start.find('\0') != start.npos)) return decode_bmp;
  if (start.starts_with("RIFF") && (start.size() < 12 || start.substr(8, 4) == "WEBP")) return decode_webp;
  return nullptr;
}

/// Looks up each position of `rows` in the palette.
Tensor coloured(const Tensor& rows, const Palette& palette) {
  Tensor colours = empty({rows.size(0), rows.size(1), palette.has_alpha ? 4 : 3, 1}, uint8);
  uint8_t* out = colours.data<uint8_t>();
  for (const uint8_t position : std::span(rows.data<const uint8_t>(), static_cast<size_t>(rows.numel()))) {
    const Palette::Colour colour = palette.colours[position];
    *out++ = colour.red;
    *out++ = colour.green;
    *out++ = colour.blue;
    if (palette.has_alpha) *out++ = colour.alpha;
  }
  return colours;
}

/// Stored rows as [height, width, channels, bytes] of the upright image. Strides may be negative.
struct Upright {
  const uint8_t* first;
  int64_t height, width, channels, depth;
  int64_t down, across;

  Upright(const Tensor& rows, int orientation)
      : first(rows.data<const uint8_t>()),
        height(rows.size(0)),
        width(rows.size(1)),
        channels(rows.size(2)),
        depth(rows.size(3)),
        down(width * channels * depth),
        across(channels * depth) {
    const auto reverse = [&](int64_t size, int64_t& stride) {
      first += (size - 1) * stride;
      stride = -stride;
    };
    if (orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8) reverse(width, across);
    if (orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7) reverse(height, down);
    if (orientation < 5) return;
    std::swap(height, width);
    std::swap(down, across);
  }
};

/// Writes contiguous pixels of that many channels. Bytes keep the high half of 16 bits, and gray is Pillow's.
template <class T>
void convert_pixels(T* out, int64_t channels, const Upright in) {
  const bool is_deep = in.depth == 2 && std::is_same_v<T, float>;
  const uint32_t opaque = is_deep ? 0xffff : 0xff;
  const int64_t colour_step = in.channels >= 3 ? in.depth : 0;
  const auto read = [&](const uint8_t* at) -> uint32_t { return is_deep ? at[0] << 8 | at[1] : at[0]; };
  const auto write = [&](uint32_t value) {
    if constexpr (std::is_same_v<T, float>) {
      *out++ = static_cast<float>(value) / static_cast<float>(opaque);
    } else {
      *out++ = static_cast<T>(value);
    }
  };
  for (int64_t y = 0; y < in.height; ++y) {
    for (int64_t x = 0; x < in.width; ++x) {
      const uint8_t* pixel = in.first + y * in.down + x * in.across;
      const uint32_t red = read(pixel), green = read(pixel + colour_step), blue = read(pixel + 2 * colour_step);
      if (channels >= 3) {
        write(red);
        write(green);
        write(blue);
      } else {
        write((red * 19595 + green * 38470 + blue * 7471 + 0x8000) >> 16);
      }
      if (channels % 2 == 0) write(in.channels % 2 == 0 ? read(pixel + (in.channels - 1) * in.depth) : opaque);
    }
  }
}

/// An image that is alone in its batch.
Tensor decode_alone_on_gpu(const char* name, Tensor content, std::string subject, const ImageOptions& options) {
  detail::require_vendor(name, options.device, detail::Vendor::nvjpeg);
  const FileForGpu file(std::move(content), std::move(subject), options);
  const DecodedOnGpu decoded({&file, 1}, options);
  // A copy, since wick must be careful ever after with memory whose address it has given away.
  return decoded.images()[0].permute({1, 2, 0}).contiguous().clone().permute({2, 0, 1});
}

}  // namespace

Tensor read_image_file(const std::string& path) {
  const io::InputFile file("load_image", path);
  if (decoder_for(file.read_text(0, std::min<uint64_t>(file.size(), magic_bytes))) == nullptr) {
    io::refuse_foreign(file, known_formats);
  }
  Tensor content = empty({static_cast<int64_t>(file.size())}, uint8);
  file.read(0, std::as_writable_bytes(std::span(content.data<uint8_t>(), file.size())));
  file.check_unchanged(file.status());
  return content;
}

std::string subject_for(const std::string& path) { return "load_image: " + io::quoted_path(path); }

Tensor decode_on_cpu(const Encoded& file) {
  const ImageOptions& options = file.options;
  const Decoder decoder = decoder_for({reinterpret_cast<const char*>(file.bytes.data()), file.bytes.size()});
  if (decoder == nullptr) file.refuse("was changed while it was read; try again");
  if (options.dtype != uint8 && options.dtype != float32) {
    throw Error(ErrorKind::dtype, file.subject + " cannot be given as " + to_string(options.dtype) +
                                      "; ask for uint8 or float32, and convert that.");
  }
  const bool wants_indices = options.mode == ImageMode::indices;
  if (wants_indices && options.dtype != uint8) {
    throw Error(ErrorKind::dtype, file.subject + " gives its indices only as uint8; ask for that, and convert it.");
  }
  Decoded image;
  try {
    image = decoder(file);
  } catch (const std::bad_alloc&) {
    file.run_out_of_memory();
  }
  if (wants_indices && !image.palette) {
    file.refuse(
        "has no palette, and so no indices; if it is a mask that holds its classes as grays, use ImageMode::gray");
  }
  if (image.palette && !wants_indices) image.rows = coloured(image.rows, *image.palette);
  const int orientation = options.apply_exif_orientation ? image.orientation : 1;
  const Upright upright(image.rows, orientation);
  static_assert(static_cast<int>(ImageMode::gray) == 1 && static_cast<int>(ImageMode::rgb_alpha) == 4);
  const bool keeps_channels = wants_indices || options.mode == ImageMode::unchanged;
  const int64_t channels = keeps_channels ? upright.channels : static_cast<int64_t>(options.mode);
  if (orientation == 1 && channels == upright.channels && upright.depth == 1 && options.dtype == uint8) {
    return image.rows.squeeze(3).permute({2, 0, 1});
  }
  const Tensor pixels = empty({upright.height, upright.width, channels}, options.dtype);
  if (options.dtype == uint8) {
    convert_pixels(pixels.data<uint8_t>(), channels, upright);
  } else {
    convert_pixels(pixels.data<float>(), channels, upright);
  }
  return pixels.permute({2, 0, 1});
}

}  // namespace image

Tensor load_image(const std::string& path, const ImageOptions& options) {
  const Tensor content = image::read_image_file(path);
  if (options.device.is_cuda())
    return image::decode_alone_on_gpu("load_image", content, image::subject_for(path), options);
  return image::decode_on_cpu({image::bytes_of(content), options, image::subject_for(path)});
}

Tensor decode_image(std::span<const std::byte> bytes, const ImageOptions& options) {
  const image::Encoded file{
      {reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()}, options, "decode_image: the data"};
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  if (bytes.empty()) file.refuse("is empty");
  if (image::decoder_for(text) == nullptr) {
    file.refuse(std::string("is not ") + image::known_formats + ": it starts with " +
                io::quoted_text(text.substr(0, 24)));
  }
  if (options.device.is_cuda())
    return image::decode_alone_on_gpu("decode_image", tensor(file.bytes), file.subject, options);
  return image::decode_on_cpu(file);
}

}  // namespace wick

#include "tools/wick/inspect_command.h"

#include <sys/stat.h>

#include <algorithm>
#include <cmath>
#include <fstream>

#include <wick/io.h>
#include <wick/ops.h>

#include "src/io/text.h"
#include "tools/wick/gpu_commands.h"
#include "tools/wick/json_output.h"

namespace wick::cli {
namespace {

/// What the elements are like. The range leaves out NaNs and infinities, and is null if nothing else is there.
struct Values {
  Json min, max;
  int64_t nans = 0, infinities = 0;

  void add(const Tensor& piece) {
    if (!is_floating_point(piece.dtype())) {
      const Tensor numbers = piece.dtype() == boolean ? piece.to(uint8) : piece;
      return widen_range(amin(numbers).item<int64_t>(), amax(numbers).item<int64_t>());
    }
    double least = amin(piece).item<double>(), most = amax(piece).item<double>();
    if (!std::isfinite(least) || !std::isfinite(most)) {
      nans += sum(isnan(piece)).item<int64_t>();
      infinities += sum(isinf(piece)).item<int64_t>();
      const Tensor is_finite = isfinite(piece);
      least = amin(where(is_finite, piece, INFINITY)).item<double>();
      most = amax(where(is_finite, piece, -INFINITY)).item<double>();
    }
    if (least <= most) widen_range(least, most);
  }

  template <class T>
  void widen_range(T least, T most) {
    min = min.is_null() ? least : std::min(least, min.get<T>());
    max = max.is_null() ? most : std::max(most, max.get<T>());
  }
};

double elements_of(const TensorInfo& info) {
  double count = 1;
  for (const int64_t size : info.shape) count *= static_cast<double>(size);
  return count;
}

/// With an "error" in place of the values if the tensor cannot be loaded.
Json describe(const TensorFile& file, const TensorInfo& info, bool headers_only) {
  Json json = {{"name", info.name},
               {"dtype", info.dtype ? Json(to_string(*info.dtype)) : Json()},
               {"stored_dtype", info.stored_dtype},
               {"shape", std::vector(info.shape.begin(), info.shape.end())}};
  if (headers_only) return json;
  try {
    Values values;
    file.for_each_piece(info.name, [&](const Tensor& piece) { values.add(piece); });
    json.update({{"min", values.min}, {"max", values.max}, {"nans", values.nans}, {"infinities", values.infinities}});
  } catch (const Error& error) {
    json["error"] = error.what();
  }
  return json;
}

std::string number_text(const Json& tensor, const char* key) {
  const auto number = tensor.find(key);
  if (number == tensor.end() || number->is_null()) return "-";
  if (!number->is_number_float()) return std::to_string(number->get<int64_t>());
  char digits[32];
  std::snprintf(digits, sizeof digits, "%g", number->get<double>());
  return digits;
}

using Row = std::vector<std::string>;

/// The first three columns are text, and the rest numbers.
void print_table(const std::vector<Row>& rows) {
  constexpr size_t text_columns = 3, widest = 80;
  const auto letters_in = [](const std::string& text) {
    return static_cast<size_t>(
        std::count_if(text.begin(), text.end(), [](char byte) { return (byte & 0xc0) != 0x80; }));
  };
  std::vector<size_t> widths(rows[0].size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < widths.size(); ++i) widths[i] = std::clamp(letters_in(row[i]), widths[i], widest);
  }
  for (const Row& row : rows) {
    std::string line;
    for (size_t i = 0; i < widths.size(); ++i) {
      const std::string padding(widths[i] - std::min(widths[i], letters_in(row[i])), ' ');
      line.append(i == 0 ? "" : "  ").append(i < text_columns ? row[i] + padding : padding + row[i]);
    }
    std::puts(line.substr(0, line.find_last_not_of(' ') + 1).c_str());
  }
}

/// A GGUF file's arrays are long, so only their lengths are shown.
std::string field_text(const MetadataField& field) {
  if (field.is_array()) return "array of " + std::to_string(field.size()) + " " + field.stored_type();
  return field.stored_type() == "string" ? io::quoted_text(field.text()) : field.json();
}

void print_metadata(const TensorFile& file) {
  const auto print_line = [](const std::string& key, const std::string& value) {
    std::printf("  %s: %s\n", io::escaped(key).c_str(), value.c_str());
  };
  for (const auto& [key, field] : file.fields()) print_line(key, field_text(field));
  if (!file.fields().empty()) return;
  for (const auto& [key, value] : file.metadata()) print_line(key, io::quoted_text(value));
}

Json metadata_json(const TensorFile& file) {
  if (file.fields().empty()) return Json::object_t(file.metadata().begin(), file.metadata().end());
  Json::object_t fields;
  // The keys differ, so they are appended with no search.
  for (const auto& [key, field] : file.fields()) fields.emplace_back(key, Json::parse(field.json()));
  return fields;
}

void print_tensors(const InspectOptions& options, const TensorFile& file, const Json& described) {
  std::vector<Row> rows = {{"name", "dtype", "shape", "min", "max", "NaN", "inf"}};
  double elements = 0;
  for (const TensorInfo& info : file.tensors()) {
    const Json& tensor = described[rows.size() - 1];
    Row& row = rows.emplace_back();
    row = {info.name.empty() ? "\"\"" : io::escaped(info.name),
           io::escaped(info.stored_dtype) + (is_widened(info) ? " as " + to_string(*info.dtype) : ""),
           to_string(info.shape)};
    for (const char* key : {"min", "max", "nans", "infinities"}) row.push_back(number_text(tensor, key));
    elements += elements_of(info);
  }
  if (options.headers_only) rows[0].resize(3);
  std::printf("%s: %zu tensor%s, %.0f element%s\n", io::escaped(options.path).c_str(), described.size(),
              described.size() == 1 ? "" : "s", elements, elements == 1 ? "" : "s");
  print_metadata(file);
  std::puts("");
  print_table(rows);
}

int inspect_tensors(const InspectOptions& options, const TensorFile& file) {
  Json described = Json::array();
  for (const TensorInfo& info : file.tensors()) described.push_back(describe(file, info, options.headers_only));
  if (options.json) {
    print({{"path", options.path}, {"metadata", metadata_json(file)}, {"tensors", described}});
  } else {
    print_tensors(options, file, described);
  }
  int status = 0;
  for (const Json& tensor : described) {
    if (!tensor.contains("error")) continue;
    std::fflush(stdout);
    std::fprintf(stderr, "wick: %s\n", tensor["error"].get<std::string>().c_str());
    status = 1;
  }
  return status;
}

/// Whether the inspector of binaries reads this file, or can say better what it is.
bool starts_like_binary(const std::string& path) {
  struct stat status = {};
  // Opening a pipe would wait for a writer.
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return false;
  char start[16] = {};
  std::ifstream(path, std::ios::binary).read(start, sizeof start - 1);
  const auto magics = {"\177ELF", "!<arch>", "\x50\xed\x55\xba", "!<thin>",
                       "#!",      "MZ",      "\xcf\xfa\xed\xfe", "/* GNU ld"};
  return std::any_of(magics.begin(), magics.end(),
                     [&](const char* magic) { return std::string_view(start).starts_with(magic); });
}

}  // namespace

bool is_widened(const TensorInfo& info) {
  return info.dtype && *info.dtype != boolean && to_string(*info.dtype) != info.stored_dtype;
}

int run_inspect(const InspectOptions& options) {
  if (options.gpu) return inspect_gpu_code(options);
  std::optional<TensorFile> file;
  try {
    file.emplace(options.path);
  } catch (const Error&) {
    if (starts_like_binary(options.path)) return inspect_gpu_code(options);
    throw;
  }
  return inspect_tensors(options, *file);
}

}  // namespace wick::cli

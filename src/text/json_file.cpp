// Reads tokenizer.json, and the names of the special tokens from the files beside it.

#include <cerrno>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <filesystem>

#include "src/text/description.h"
#include "src/text/errors.h"

namespace wick::text::detail {
namespace {

constexpr size_t most_json_bytes = size_t{1} << 28;

/// The `tokenizers` package rounds a decimal twice: its digits to a double, and then their quotient by a power of ten.
/// That last bit decides between splits of a word that have equal scores, so wick reads scores in the same way.
double score_as_the_package_reads_it(double exact, std::string_view decimal) {
  uint64_t digits = 0;
  double divisor = 1;
  bool is_fraction = false;
  for (const char letter : decimal.substr(decimal.starts_with('-') ? 1 : 0)) {
    if (letter == 'e' || letter == 'E' || digits >= UINT64_MAX / 10 || divisor >= 1e22) return exact;
    if (letter < '0' || letter > '9') {
      is_fraction = true;
      continue;
    }
    digits = digits * 10 + (letter - '0');
    if (is_fraction) divisor *= 10;
  }
  return std::copysign(static_cast<double>(digits) / divisor, exact);
}

/// Takes the parser's events. The entries of model.vocab and model.merges go straight into their lists.
class DescriptionReader final : public nlohmann::json::json_sax_t {
 public:
  Description result;

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool binary(binary_t&) override { return false; }
  bool number_unsigned(uint64_t value) override { return number_integer(std::min<uint64_t>(value, INT64_MAX)); }

  bool number_integer(int64_t value) override {
    if (list_ == List::scored) return add_score(static_cast<double>(value));
    if (list_ != List::ids) return add(value);
    result.vocabulary.add(key_, value);
    return true;
  }

  bool number_float(double value, const std::string& decimal) override {
    return list_ == List::scored ? add_score(score_as_the_package_reads_it(value, decimal)) : add(value);
  }

  bool string(std::string& value) override {
    if (list_ == List::merges && !is_in_pair_) {
      result.add_merge(value);
    } else if (list_ == List::merges) {
      result.merges.push_back(value);
      ++pair_size_;
    } else if (list_ == List::scored && is_in_pair_ && pair_size_++ == 0) {
      result.vocabulary.add(value, result.vocabulary.end());
    } else {
      add(value);
    }
    return true;
  }

  bool key(std::string& name) override {
    key_ = name;
    if (open_.size() == 1) is_in_model_ = name == "model";
    return true;
  }

  bool start_object(size_t) override { return open(nlohmann::json::object()); }
  bool end_object() override { return close(); }

  bool start_array(size_t) override {
    if ((list_ != List::merges && list_ != List::scored) || is_in_pair_) return open(nlohmann::json::array());
    is_in_pair_ = true;
    pair_size_ = 0;
    return true;
  }

  bool end_array() override {
    if (!is_in_pair_) return close();
    if (pair_size_ != 2) refuse_entry();
    is_in_pair_ = false;
    return true;
  }

  bool parse_error(size_t, const std::string&, const nlohmann::json::exception& error) override {
    // Leaves out the library's code for the error, and its quotation from the file.
    std::string_view message = error.what();
    message = message.substr(0, message.find("; last read"));
    refuse_file("it is cut off, or is not valid JSON: " + io::escaped(message.substr(message.find("] ") + 2, 200)));
  }

 private:
  enum class List { none, ids, scored, merges };
  static constexpr size_t most_depth = 32;

  [[noreturn]] void refuse_entry() const {
    refuse_file(list_ == List::merges ? "its model.merges has an entry that is not a pair of tokens"
                                      : "its model.vocab has an entry that is not a token with its id or score");
  }

  nlohmann::json& place(nlohmann::json value) {
    if (list_ != List::none) refuse_entry();
    if (open_.empty()) return result.parts = std::move(value);
    nlohmann::json& parent = *open_.back();
    return parent.is_array() ? parent.emplace_back(std::move(value)) : parent[key_] = std::move(value);
  }

  bool add(nlohmann::json value) {
    place(std::move(value));
    return true;
  }

  bool add_score(double score) {
    if (!is_in_pair_ || pair_size_++ != 1) refuse_entry();
    result.scores.push_back(score);
    return true;
  }

  bool open(nlohmann::json container) {
    if (open_.size() == most_depth) refuse_file("it is nested more than " + std::to_string(most_depth) + " deep");
    const bool is_array = container.is_array();
    const bool is_of_model = is_in_model_ && open_.size() == 2 && open_.back()->is_object();
    open_.push_back(&place(std::move(container)));
    if (is_of_model && key_ == "vocab") list_ = is_array ? List::scored : List::ids;
    if (is_of_model && key_ == "merges" && is_array) list_ = List::merges;
    return true;
  }

  bool close() {
    open_.pop_back();
    list_ = List::none;
    return true;
  }

  std::vector<nlohmann::json*> open_;
  std::string key_;
  List list_ = List::none;
  bool is_in_model_ = false;
  bool is_in_pair_ = false;
  int pair_size_ = 0;
};

void check_json_size(uintmax_t bytes) {
  if (bytes > most_json_bytes) refuse_file("it is larger than 256 MiB, which no tokenizer.json is");
}

/// All of a file, or only its first bytes if it is GGUF.
std::string read_unless_gguf(const std::filesystem::path& path) {
  const auto close = [](std::FILE* file) { std::fclose(file); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "rbe"), close);
  if (!file) refuse_file(std::string("it cannot be opened: ") + std::strerror(errno));
  std::error_code has_no_size;  // As for a pipe.
  const uintmax_t size = std::filesystem::file_size(path, has_no_size);
  std::string content, piece(size_t{1} << 16, '\0');
  while (std::feof(file.get()) == 0 && !content.starts_with("GGUF")) {
    check_json_size(has_no_size || content.empty() ? content.size() : size);
    content.append(piece, 0, std::fread(piece.data(), 1, piece.size(), file.get()));
    if (std::ferror(file.get()) != 0) refuse_file(std::string("it cannot be read: ") + std::strerror(errno));
  }
  return content;
}

/// Names what people pass by mistake.
void check_looks_like_json(std::string_view content) {
  if (content.empty()) refuse_file("it is empty");
  if (content.starts_with("\xff\xfe") || content.starts_with("\xfe\xff") || content.substr(1).starts_with('\0')) {
    refuse_file("it is UTF-16, or not text at all; save a tokenizer.json as UTF-8");
  }
  if (content.starts_with("version https://git-lfs"))
    refuse_file("it is only a pointer of Git LFS; run `git lfs pull`");
  if (content.starts_with("\xef\xbb\xbf")) content.remove_prefix(3);
  const size_t start = content.find_first_not_of(" \t\r\n");
  if (start == std::string_view::npos || content[start] != '{') {
    refuse_file("it is neither a tokenizer.json nor a GGUF file, for it starts with " + quoted_text(content, 20));
  }
  if (content[content.find_last_not_of(" \t\r\n")] != '}') refuse_file("it is cut off, or has more text after its end");
}

/// A file that is read earlier has the last word.
void read_named_tokens(const std::filesystem::path& path, NamedTokens& named) {
  if (std::error_code unused; !std::filesystem::exists(path, unused)) return;
  try {
    const Description file = describe_json(read_unless_gguf(path));
    for (const auto& [key, token] :
         {std::pair{"bos_token", &named.bos}, std::pair{"eos_token", &named.eos}, std::pair{"pad_token", &named.pad}}) {
      const Part entry = Part(file.parts)[key];
      if (entry && !*token) *token = entry.is_text() ? entry.text() : entry["content"].text();
    }
  } catch (const Error& error) {
    refuse_file("the " + path.filename().string() + " beside it is at fault: " + error.what());
  }
}

/// The folder's tokenizer.json, or else its only GGUF file.
std::filesystem::path tokenizer_in(const std::filesystem::path& folder) {
  std::error_code unused;
  if (std::filesystem::exists(folder / "tokenizer.json", unused)) return folder / "tokenizer.json";
  std::vector<std::filesystem::path> ggufs;
  for (const auto& entry : std::filesystem::directory_iterator(folder, unused)) {
    if (entry.path().extension() == ".gguf") ggufs.push_back(entry.path());
  }
  if (ggufs.size() > 1) refuse_file("the folder has no tokenizer.json, and several GGUF files; name one of them");
  if (ggufs.empty()) {
    refuse_file(
        "the folder has no tokenizer.json and no GGUF file; from older files, `transformers` writes one with "
        "AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER)");
  }
  return ggufs[0];
}

}  // namespace

Description describe_json(std::string_view json) {
  check_json_size(json.size());
  check_looks_like_json(json);
  DescriptionReader reader;
  nlohmann::json::sax_parse(json.data(), json.data() + json.size(), &reader);
  return std::move(reader.result);
}

Description describe_path(const std::string& path) {
  std::error_code unused;
  const std::filesystem::path file =
      std::filesystem::is_directory(path, unused) ? tokenizer_in(path) : std::filesystem::path(path);
  const std::string content = read_unless_gguf(file);
  if (content.starts_with("GGUF")) return describe_gguf(file);
  Description description = describe_json(content);
  for (const char* name : {"tokenizer_config.json", "special_tokens_map.json"}) {
    read_named_tokens(file.parent_path() / name, description.named);
  }
  return description;
}

}  // namespace wick::text::detail

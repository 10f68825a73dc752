#include "src/watch/csv.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <iterator>
#include <optional>

#include "src/io/file.h"

namespace wick::watch {
namespace {

/// Some spreadsheets skip blanks before they look for a formula. An apostrophe gets another so that it can be read
/// back.
bool needs_apostrophe(std::string_view name) { return name.find_first_of("=+-@ \t\r\n'") == 0; }

/// With the fewest digits that give the same number back.
template <class Number, class... Format>
void append_field(std::string& row, Number number, Format... format) {
  char text[32];
  row.append(1, ',').append(text, std::to_chars(text, std::end(text), number, format...).ptr);
}

/// Takes a comma and a number off the end of `row`. False if it does not end so.
template <class Number>
bool take_last_field(std::string_view& row, Number& number) {
  const size_t comma = row.rfind(',');
  if (comma == std::string_view::npos) return false;
  const char* end = row.data() + row.size();
  const auto [stop, error] = std::from_chars(row.data() + comma + 1, end, number);
  row = row.substr(0, comma);
  return error == std::errc() && stop == end;
}

/// `row` is without its line end. A spreadsheet that has saved the file may have dropped the quotes.
std::optional<Record> parse_row(std::string_view row) {
  Record record;
  if (!take_last_field(row, record.time) || !take_last_field(row, record.value) || !take_last_field(row, record.step)) {
    return std::nullopt;
  }
  if (row.size() >= 2 && row.starts_with('"') && row.ends_with('"')) row = row.substr(1, row.size() - 2);
  if (row.starts_with('\'')) row.remove_prefix(1);
  for (size_t i = 0; i < row.size(); ++i) {
    record.name += row[i];
    if (row[i] != '"') continue;
    if (row.substr(i, 2) != "\"\"") return std::nullopt;
    ++i;
  }
  return record;
}

/// Whether `text` could be what `csv_row` starts with. A stray quote makes all later rows look like one that has no
/// end.
bool is_start_of_a_row(std::string_view text) {
  const size_t line_end = text.rfind('\n');
  if (line_end == std::string_view::npos) return true;
  // A line may end only within the name, where quotes come in pairs.
  for (size_t i = 1; i < line_end; ++i) {
    if (text[i] != '"') continue;
    if (text[i + 1] != '"') return false;
    ++i;
  }
  return text.starts_with('"');
}

}  // namespace

std::string csv_row(const Record& record) {
  std::string row = needs_apostrophe(record.name) ? "\"'" : "\"";
  for (const char letter : record.name) row.append(letter == '"' ? 2 : 1, letter);
  row += '"';
  append_field(row, record.step);
  append_field(row, std::isnan(record.value) ? std::abs(record.value) : record.value);  // Few readers know "-nan".
  append_field(row, record.time, std::chars_format::fixed, 3);
  return row += '\n';
}

WholeRows read_csv(const char* op, const std::string& path, detail::FunctionRef<void(const Record&)> visit) {
  constexpr uint64_t piece = 1 << 16;
  const io::InputFile file(op, path);
  uint64_t whole_bytes = 0, rows = 0;
  const auto refuse = [&] {
    file.refuse(detail::message("cannot be continued, since its row ", rows + 1,
                                " is not one that a log writes; mend or move the file, or log to another folder"));
  };

  std::string row;
  bool is_in_quotes = false;
  for (uint64_t offset = 0; offset < file.size(); offset += piece) {
    for (const char letter : file.read_text(offset, std::min(piece, file.size() - offset))) {
      if (letter == '"') is_in_quotes = !is_in_quotes;
      if (letter != '\n' || is_in_quotes) {
        row += letter;
        continue;
      }
      whole_bytes += row.size() + 1;
      if (row.ends_with('\r')) row.pop_back();
      if (rows == 0) {
        if (row.starts_with("\xef\xbb\xbf")) row.erase(0, 3);  // A spreadsheet marks UTF-8 that way.
        if (row + '\n' != csv_header) refuse();
      } else if (const std::optional<Record> record = parse_row(row)) {
        visit(*record);
      } else if (!row.empty()) {
        refuse();
      }
      ++rows;
      row.clear();
    }
  }
  // The time comes last, and has had ten digits since 2001. So a row with such a time has lost nothing that matters.
  if (const std::optional<Record> last = parse_row(row); rows > 0 && last && last->time >= 1e9) {
    visit(*last);
    return {file.size(), true};
  }
  if (rows == 0 ? !csv_header.starts_with(row) : !is_start_of_a_row(row)) refuse();
  return {whole_bytes, false};
}

}  // namespace wick::watch

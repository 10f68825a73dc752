#pragma once

// A log's table, which has a row for each record:
//
//     name,step,value,time
//     "loss",100,0.25,1767225600.125
//
// A name is always in quotes. If a spreadsheet would take it for a formula, it gets an apostrophe in front.

#include <cstdint>
#include <string>
#include <string_view>

#include "src/core/function_ref.h"
#include "src/watch/record.h"

namespace wick::watch {

inline constexpr std::string_view csv_header = "name,step,value,time\n";

std::string csv_row(const Record& record);

/// The part of a table that holds its header and whole rows.
struct WholeRows {
  uint64_t bytes;
  bool lacks_line_end;  ///< Some editors save a file that way.
};

/// Calls `visit` for each row. It leaves out a last row which was cut off, as by a full disk. Any other damage throws
/// an error that names `op`.
WholeRows read_csv(const char* op, const std::string& path, detail::FunctionRef<void(const Record&)> visit);

}  // namespace wick::watch

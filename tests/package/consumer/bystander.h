#pragma once

#include <string>

/// Prints a line. Its symbol holds the name of `std::string`, which a flag of libstdc++ changes.
void announce(const std::string& line);

#include "bystander.h"

#include <cstdio>

void announce(const std::string& line) { std::puts(line.c_str()); }

#pragma once

#include "check.h"

namespace api {}  // namespace api

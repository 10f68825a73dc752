#pragma once

/// Marks a namespace body as part of the library's binary interface. All else is built with hidden visibility.
#define WICK_API [[gnu::visibility("default")]]

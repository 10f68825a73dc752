// The public API as programs spell it: every name and overload, each call with all of its default arguments and with
// none, and every struct's fields in order. Whatever would break a user's build breaks this one. So a line that has to
// change is a break, which needs an upgrade step in CHANGELOG.md if the docs showed that spelling.
//
// coverage_test.py lists the names that have no line yet.
//
// The uses are compiled and linked, but not run. Only the options' default values are checked at run time.

#include "adapters.h"
#include "arrays.h"
#include "core.h"
#include "defaults.h"
#include "elementwise.h"
#include "files.h"
#include "gpu.h"
#include "layers.h"
#include "methods.h"
#include "modules.h"
#include "nn.h"
#include "ops.h"
#include "second.h"
#include "training.h"
#include "watch.h"
#ifdef HAS_EIGEN
#include "eigen.h"
#endif
#ifdef HAS_IMAGE
#include "image.h"
#endif
#ifdef HAS_LINALG
#include "linalg.h"
#endif
#ifdef HAS_ONNX
#include "onnx.h"
#endif
#ifdef HAS_TEXT
#include "text.h"
#endif

int main() { return api::count_changed_defaults() == 0 ? 0 : 1; }

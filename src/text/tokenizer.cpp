#include <wick/text.h>

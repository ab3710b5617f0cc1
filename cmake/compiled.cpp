// The one source file of switchyard::compiled. It defines all that the headers mark with SWITCHYARD_COMPILED.
#define SWITCHYARD_BUILDS_COMPILED
#include <switchyard/switchyard.hpp>

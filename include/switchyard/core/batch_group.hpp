#pragma once
#include <switchyard/core/process_group.hpp>
namespace switchyard {
using BatchGroup = ProcessGroup;
}

// The CPU backend's code for AMX, with plain loops in place of the instructions.
#pragma once

#include "kernels/cpu/tasks.h"

namespace ropesearch {

const cpu::ProductTasks& software_amx();

}  // namespace ropesearch

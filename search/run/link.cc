#include "search/run/link.h"

#include <climits>
#include <cstdlib>

#include "eval/io/hash.h"
#include "kernels/cuda/driver.h"
#include "kernels/error.h"
#include "kernels/module.h"

namespace ropesearch {
namespace {

std::string variable(const char* name) {
  const char* text = std::getenv(name);
  return text == nullptr ? "" : text;
}

// Open MPI's launcher, MPICH's, and srun. The first two may themselves run under srun.
int launched_ranks() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (!variable(name).empty()) return std::atoi(variable(name).c_str());
  }
  return 1;
}

// Where Slurm binds GPUs to tasks, each task numbers its own from zero, and no variable is sure to
// say so.
int visible_gpus() { return static_cast<int>(hash_of(cuda::find_gpus().uuids) % INT_MAX); }

}  // namespace

std::unique_ptr<Link> join_ranks(bool on_cpu) {
  const int launched = launched_ranks();
  if (launched <= 1) return nullptr;
  const int gpus = on_cpu ? 0 : visible_gpus();
  std::unique_ptr<Link> link;
  try {
    link.reset(load_function<decltype(ropesearch_open_mpi)>("mpi", "ropesearch_open_mpi")(gpus));
  } catch (const std::runtime_error& error) {
    throw InputError(
        "this is one of {} ranks, but {}. Build where MPI is installed, or pass --no-mpi", launched,
        error.what());
  }
  if (link->ranks != launched) {
    throw InputError(
        "{} ranks were started, but MPI sees {}; use the launcher of the MPI that ropesearch was "
        "built with, or srun --mpi=pmix",
        launched, link->ranks);
  }
  return link;
}

}  // namespace ropesearch

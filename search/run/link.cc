#include "search/run/link.h"

#include <climits>
#include <cstdlib>

#include "eval/io/hash.h"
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

// Where Slurm binds GPUs to tasks, each task numbers its own from zero.
int visible_gpus() {
  const bool bound =
      !variable("SLURM_GPUS_PER_TASK").empty() || !variable("SLURM_GPU_BIND").empty();
  const std::string seen = variable(bound ? "SLURM_PROCID" : "CUDA_VISIBLE_DEVICES");
  return static_cast<int>(hash_of(seen) % INT_MAX);
}

}  // namespace

std::unique_ptr<Link> join_ranks() {
  const int launched = launched_ranks();
  if (launched <= 1) return nullptr;
  std::unique_ptr<Link> link;
  try {
    link.reset(
        load_function<decltype(ropesearch_open_mpi)>("mpi", "ropesearch_open_mpi")(visible_gpus()));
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

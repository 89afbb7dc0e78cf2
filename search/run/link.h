// Messages between the ranks of an MPI job.
#pragma once

#include <memory>
#include <string>

namespace ropesearch {

// Threads may share it. Destroying it waits for all ranks to do the same.
class Link {
 public:
  virtual ~Link() = default;

  virtual void send(int to, int channel, const std::string& message) = 0;
  virtual std::string receive(int from, int channel) = 0;
  // Ends every rank.
  virtual void abort(int code) = 0;

  int rank = 0;
  int ranks = 1;
  // Among the ranks that see the same GPUs.
  int share = 0;
  int shares = 1;
};

// Null unless mpirun or srun started several ranks. Throws InputError if they cannot be joined.
std::unique_ptr<Link> join_ranks(bool on_cpu);

}  // namespace ropesearch

// In libropesearch_mpi.so. `gpus` is equal for the ranks of a node that see the same ones.
extern "C" __attribute__((visibility("default"))) ropesearch::Link* ropesearch_open_mpi(int gpus);

// All the workers of a job. Rank 0 decides and writes; the other ranks only score.
#pragma once

#include "search/run/executor.h"
#include "search/run/link.h"

namespace ropesearch {

// What a rank needs to open its workers.
struct Assignment {
  fs::path model_folder;
  std::string fingerprint;
  WorkerRequest workers;
  PassLimits limits;
  std::optional<PassLimits> fallback;  // Taken if rank 0 has too little memory for `limits`.
};

// On rank 0. Throws InputError if another rank has other weights or another kind of device.
class Cluster {
 public:
  // `link` may be null. It must outlive the cluster.
  Cluster(const Model& model, const Assignment& assignment, Link* link, const Notify& notify);
  Cluster(const Cluster&) = delete;
  Cluster& operator=(const Cluster&) = delete;
  ~Cluster();

  const Workers& local() const { return local_; }
  int64_t size() const { return local_.size() + std::ssize(remote_); }
  Executor executor() const;

 private:
  struct Remote {
    int rank;
    int channel;
    std::string host;
  };

  Link* link_;
  Model model_;  // It shares the weights, for a worker that outlives the caller's.
  Workers local_;
  std::vector<Remote> remote_;
};

// On every other rank: scores passes until the cluster is destroyed. `request` is this rank's own.
void serve_rank_0(Link& link, WorkerRequest request);

}  // namespace ropesearch

// Channel 0 carries the assignment and its answer. Each worker of a rank then has a channel of its
// own, on which it gets a pass, answers with the result, and stops at an empty message.
#include "search/run/cluster.h"

#include "eval/io/serialise.h"
#include "eval/model/fingerprint.h"
#include "kernels/error.h"
#include "search/run/lock.h"

namespace ropesearch {
namespace {

// The part of an Assignment that is the same on every rank.
struct Opening {
  std::string model_folder;
  std::optional<Dtype> dtype;
  std::string attention;
  PassLimits limits;

  static void fields(auto& self, auto&& visit) {
    auto& [folder, its_dtype, its_attention, its_limits] = self;
    visit("model_folder", folder);
    visit("dtype", its_dtype);
    visit("attention", its_attention);
    visit("limits", its_limits);
  }
};

// What a rank has opened.
struct Opened {
  std::string host;
  std::string fingerprint;
  std::string kind;
  int64_t workers = 0;

  static void fields(auto& self, auto&& visit) {
    auto& [its_host, its_fingerprint, its_kind, its_workers] = self;
    visit("host", its_host);
    visit("fingerprint", its_fingerprint);
    visit("kind", its_kind);
    visit("workers", its_workers);
  }
};

struct Reply {
  PassResult result;
  std::optional<std::string> failure;

  static void fields(auto& self, auto&& visit) {
    auto& [its_result, its_failure] = self;
    visit("result", its_result);
    visit("failure", its_failure);
  }
};

WorkerRequest own_share(WorkerRequest request, const Link& link) {
  request.device.share = link.share;
  request.device.shares = link.shares;
  return request;
}

// Unless they must wait for rank 0's choice of limits, the other ranks are told first, so that all
// load their weights at the same time.
Workers open_all(const Model& model, const Assignment& given, Link* link, const Notify& notify) {
  const WorkerRequest own = link == nullptr ? given.workers : own_share(given.workers, *link);
  const auto open = [&](const PassLimits& limits) {
    return Workers(model, own, limits, INT32_MAX, notify);
  };
  const auto tell_others = [&](const PassLimits& limits) {
    const DeviceRequest& device = given.workers.device;
    const std::string message =
        to_bytes(Opening{fs::absolute(given.model_folder), device.dtype, device.attention, limits});
    for (int rank = 1; link != nullptr && rank < link->ranks; ++rank) link->send(rank, 0, message);
  };
  if (given.fallback) {
    try {
      Workers workers = open(given.limits);
      tell_others(given.limits);
      return workers;
    } catch (const InputError&) {
      // Any cause but memory is met again below.
    }
  }
  const PassLimits limits = given.fallback.value_or(given.limits);
  tell_others(limits);
  return open(limits);
}

void serve_passes(Link& link, int channel, Evaluator& evaluator) {
  for (std::string pass; !(pass = link.receive(0, channel)).empty();) {
    Reply reply;
    try {
      reply.result = evaluator.run(from_bytes<PassRequest>(pass));
    } catch (const std::exception& error) {
      reply.failure = error.what();
    }
    link.send(0, channel, to_bytes(reply));
  }
}

}  // namespace

Cluster::Cluster(const Model& model, const Assignment& assignment, Link* link, const Notify& notify)
    : link_(link), model_(model), local_(open_all(model_, assignment, link, notify)) {
  if (link == nullptr) return;
  for (int rank = 1; rank < link->ranks; ++rank) {
    const auto [host, weights, kind, workers] = from_bytes<Opened>(link->receive(rank, 0));
    if (weights != assignment.fingerprint) {
      throw InputError("rank {} on {} has other weights in {} than rank 0", rank, host,
                       assignment.model_folder.string());
    }
    if (kind != kind_of(local_)) {
      throw InputError("rank {} on {} has {}, and rank 0 has {}; their scores would not compare",
                       rank, host, kind, kind_of(local_));
    }
    for (int channel = 1; channel <= workers; ++channel) remote_.push_back({rank, channel, host});
  }
  notify(fmt::format("Ranks: {}, with {} workers in all", link->ranks, size()));
}

// After an error a rank may be past listening, and the caller ends them all.
Cluster::~Cluster() {
  if (std::uncaught_exceptions() > 0) return;
  for (const Remote& remote : remote_) link_->send(remote.rank, remote.channel, "");
}

Executor Cluster::executor() const {
  Executor all = make_executor(local_);
  for (const Remote& remote : remote_) {
    const auto run = [link = link_, remote](const PassRequest& pass) {
      link->send(remote.rank, remote.channel, to_bytes(pass));
      auto [result, failure] = from_bytes<Reply>(link->receive(remote.rank, remote.channel));
      if (failure) throw std::runtime_error(*failure);
      return result;
    };
    all.workers.push_back(
        {fmt::format("worker {} of rank {} on {}", remote.channel - 1, remote.rank, remote.host),
         run});
  }
  return all;
}

void serve_rank_0(Link& link, WorkerRequest request) {
  const auto opening = from_bytes<Opening>(link.receive(0, 0));
  request.device.dtype = opening.dtype;
  request.device.attention = opening.attention;
  const Model model = load_model(opening.model_folder);
  const Workers workers(model, own_share(request, link), opening.limits, INT32_MAX,
                        [](const std::string&) {});
  link.send(0, 0,
            to_bytes(Opened{host_name(), fingerprint(model), kind_of(workers), workers.size()}));
  workers.run_each([&](Evaluator& evaluator, int64_t worker) {
    serve_passes(link, static_cast<int>(worker) + 1, evaluator);
  });
}

}  // namespace ropesearch

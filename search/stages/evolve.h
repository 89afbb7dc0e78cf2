// Scores an algorithm's generations.
#pragma once

#include "search/stages/batches.h"
#include "search/stages/limit.h"

namespace ropesearch {

// The closed form with the lowest loss, within the engine's restriction. On kept contexts it reads
// the first one. Throws Stopped.
Trial best_closed_form(const Stages& stages, const PartWeights& weights, Batches& batches);

// It adds to the result's candidates and history. The arguments must outlive it.
class Evolution {
 public:
  Evolution(const Stages& stages, Batches& batches, Result& result);

  // Scores one generation, under `limit` unless that is null. Returns whether another may follow.
  // Throws Stopped, once the algorithm has been told what was finished.
  bool advance(ShortLimit* limit);
  // The incumbent first.
  std::vector<Trial> finalists() const;

 private:
  // What a generation is scored on.
  struct Exam {
    SampleList samples;
    std::vector<PassInput> batches;
    std::vector<ShortBatch> texts;

    InputList inputs() const;
  };

  Exam prepare(const Generation& generation, ShortLimit* limit);
  double loss_of(const Exam& exam, std::span<const PassResult> results) const;
  void tell(const Generation& generation, const std::vector<Scaling>& scalings, const Exam& exam,
            const ResultTable& table);

  const Stages& stages_;
  Batches& batches_;
  Result& result_;
  std::unique_ptr<Algorithm> algorithm_;
  int64_t generation_ = 0;
};

}  // namespace ropesearch

// Dual Chunk Attention (arXiv 2402.17463): a query takes another position for far keys.
#pragma once

#include "eval/layers/sublayer.h"

namespace ropesearch {

// The pass's own table already puts keys, and queries within their chunk, at their place in it.
class DualChunkQueries {
 public:
  DualChunkQueries(const ModelConfig& model, int64_t query_width, Allocator& allocator)
      : positions_(allocator.step.array<int64_t>(allocator.chunk_rows)),
        table_(allocator.floats(model.rotary_width)),
        for_chunk_before_(allocator.operands(query_width)),
        for_earlier_chunks_(allocator.operands(query_width)) {}

  // `queries` are not rotated yet.
  KeyMask mask(const LayerStep& step, const HeadPairs& pairs, Matrix queries) const {
    const DualChunks& chunks = step.rotary.scaling.dual_chunks;
    const int64_t span = chunks.span();
    const auto turned = [&](Matrix buffer, const auto& place) {
      std::vector<int64_t> positions(queries.rows);
      for (int64_t row = 0; row < queries.rows; ++row) {
        positions[row] =
            std::min(place(step.rows.position(step.first_out() + row) % span), chunks.size);
      }
      upload(step.device, positions, positions_);
      RotaryAngles angles = step.rotary.angles;
      angles.positions = positions_;
      const Matrix copy = step.like_out(buffer);
      step.device.rotary_table(angles, step.like_out(table_));
      step.device.copy_columns(1, queries.cols, {queries}, {copy});
      step.device.rotate(step.like_out(table_), pairs, copy);
      return copy;
    };
    return {span, turned(for_chunk_before_, [&](int64_t own) { return own + span; }),
            turned(for_earlier_chunks_, [&](int64_t) { return 2 * span - 1; })};
  }

 private:
  int64_t* positions_;
  Matrix table_, for_chunk_before_, for_earlier_chunks_;
};

}  // namespace ropesearch

// Our own GPU kernels, as functors that compile for the host too.
//
// A kernel covers a grid of `rows` by `cols` in packs of up to kPack columns, and reaches memory
// only through `Memory`: 16-byte accesses on a GPU, checked ones on the tests' host device.
// There are two launchers:
// - A map has `apply(memory, cell)`, which runs once for each pack, in any order.
// - A reduction has `fold(memory, cell)` for each pack, whose results `merge` combines along the
//   row; `finish(memory, row, total)`, which one thread runs; and optionally
//   `rewrite(memory, cell, finished)` for each pack.
#pragma once

#include <variant>

#include "kernels/cuda/expand.h"
#include "kernels/cuda/gradients.h"
#include "kernels/cuda/index.h"
#include "kernels/cuda/maps.h"
#include "kernels/cuda/recurrence.h"
#include "kernels/cuda/reductions.h"

namespace ropesearch::cuda {

using Kernel =
    std::variant<Embed, Expand, RotaryTable, Rotate, RotateAdjacent, CopyColumns, MoveRows, Scale,
                 ScaleHeads, Copy, Gate, GateRows, SoftCap, ScaleRows, AddSinks, ResumeSoftmax,
                 Normalise, SoftmaxTile, CrossEntropyTile, ChoiceTile, SumHeads, RaiseThreshold,
                 MarkChosen, Convolve, SnapshotInputs, Recur, GateBackward, AddHeads,
                 NormaliseBackward, RowProducts, ColumnProducts, LogSums, ScoreGradients, Classify>;

template <class K>
concept Reduction = requires {
  typename K::Total;
};

template <class K, class Memory>
concept Rewrites = requires(const K& kernel, Memory& memory) {
  kernel.rewrite(memory, Cell{}, kernel.finish(memory, 0, typename K::Total{}));
};

}  // namespace ropesearch::cuda

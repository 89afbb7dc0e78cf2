#include "kernels/quantisation.h"

#include <stdexcept>

namespace ropesearch {

Weight regrouped(Weight weight, int64_t heads, int64_t pieces) {
  if (weight.stored.pieces > 1) throw std::logic_error("a quantised weight is regrouped twice");
  weight.stored = {.first = stored_row(weight.stored, 0),
                   .heads = static_cast<int32_t>(heads),
                   .pieces = static_cast<int32_t>(pieces),
                   .run = static_cast<int32_t>(weight.rows / (heads * pieces))};
  return weight;
}

}  // namespace ropesearch

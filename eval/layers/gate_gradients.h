// A gated MLP backwards, for the dense feed-forward part and for experts.
#pragma once

#include "eval/layers/sublayer.h"

namespace ropesearch {

// The gates and ups are computed again, which costs less than keeping them for every layer.
struct GateGradients {
  GateGradients(int64_t width, Allocator& allocator)
      : gates(allocator.gradient_operands(width)), ups(allocator.gradient_operands(width)) {}

  // The same memory, for so many rows of a layer that is no wider.
  GateGradients cut(int64_t rows, int64_t cols) const {
    GateGradients part = *this;
    part.gates = {gates.data, gates.dtype, rows, cols};
    part.ups = {ups.data, ups.dtype, rows, cols};
    return part;
  }

  void project(Backend& device, Matrix in, const GatedLinear& layer) const {
    device.linear(in, layer.gate, gates);
    if (!layer.up.weight.empty()) device.linear(in, layer.up, ups);
  }

  // The gradient of a weight on each row's result. It overwrites `spare`, which is like `d_gated`.
  void weigh(Backend& device, Activation activation, Matrix d_gated, Matrix spare,
             Matrix d_weights) const {
    device.copy_columns(1, ups.cols, {ups}, {spare});
    device.multiply(gates, activation, spare);
    device.row_products(spare, d_gated, d_weights);
  }

  void add_input(Backend& device, const GatedLinear& layer, Matrix d_gated, Matrix d_in) const {
    const bool gated = !layer.up.weight.empty();
    device.gate_backward(d_gated, layer.activation, gates, gated ? ups : Matrix{});
    device.add_linear(gates, back_through(layer.gate), d_in);
    if (gated) device.add_linear(ups, back_through(layer.up), d_in);
  }

  Matrix gates, ups;
};

}  // namespace ropesearch

#include "tests/kernels/reference.h"

#include <algorithm>
#include <cmath>

namespace ropesearch::reference {
namespace {

double log_sum_exp(const std::vector<double>& values) {
  const double max = std::ranges::max(values);
  double sum = 0;
  for (const double value : values) sum += std::exp(value - max);
  return max + std::log(sum);
}

}  // namespace

Table tabulate(int64_t rows, int64_t cols, const std::function<double(int64_t, int64_t)>& element) {
  Table table(rows, cols);
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t c = 0; c < cols; ++c) table(r, c) = static_cast<float>(element(r, c));
  }
  return table;
}

Table Table::slice(int64_t first, int64_t count) const {
  return tabulate(count, cols, [&](int64_t r, int64_t c) { return (*this)(first + r, c); });
}

Table random_table(std::mt19937& random, int64_t rows, int64_t cols, float scale) {
  return tabulate(rows, cols, [&](int64_t, int64_t) {
    return (static_cast<float>(random() % 129) - 64) * scale / 64;
  });
}

Table embed(const Table& table, const std::vector<Token>& tokens) {
  return tabulate(std::ssize(tokens), table.cols,
                  [&](int64_t r, int64_t c) { return table(tokens[r], c); });
}

Table rotary_table(const RotaryAngles& angles, int64_t rows, int64_t pairs) {
  return tabulate(rows, 2 * pairs, [&](int64_t r, int64_t c) {
    const int64_t position = angles.positions[r];
    // Named, since GCC's UBSan miscompiles `(a ? b : c)[i % n]`.
    const double* rates = position >= angles.start_tokens ? angles.scaled : angles.unscaled;
    const double angle = static_cast<double>(position) * rates[c % pairs];
    return angles.attention_factor * (c < pairs ? std::cos(angle) : std::sin(angle));
  });
}

Table rotate(const Table& table, int64_t head_dim, const Table& x) {
  const int64_t pairs = table.cols / 2;
  return tabulate(x.rows, x.cols, [&](int64_t r, int64_t c) {
    const int64_t i = c % head_dim;
    if (i >= 2 * pairs) return x(r, c);
    const double partner = i < pairs ? -x(r, c + pairs) : x(r, c - pairs);
    return x(r, c) * table(r, i % pairs) + partner * table(r, pairs + i % pairs);
  });
}

Table rms_norm(const Table& in, const Table& gain, double epsilon) {
  const int64_t width = gain.cols;
  std::vector<double> mean_squares(in.values.size() / width);
  for (int64_t i = 0; i < std::ssize(in.values); ++i) {
    mean_squares[i / width] += std::pow(in.values[i], 2) / static_cast<double>(width);
  }
  return tabulate(in.rows, in.cols, [&](int64_t r, int64_t c) {
    return gain(0, c % width) * in(r, c) /
           std::sqrt(mean_squares[(r * in.cols + c) / width] + epsilon);
  });
}

Table centre(const Table& in) {
  std::vector<double> sums(in.rows);
  for (int64_t i = 0; i < std::ssize(in.values); ++i) sums[i / in.cols] += in.values[i];
  return tabulate(in.rows, in.cols, [&](int64_t r, int64_t c) {
    return in(r, c) - sums[r] / static_cast<double>(in.cols);
  });
}

Table map(const Table& in, const std::function<double(double)>& function) {
  return tabulate(in.rows, in.cols, [&](int64_t r, int64_t c) { return function(in(r, c)); });
}

Table linear(const Table& in, const Table& weight, const Table& bias) {
  return tabulate(in.rows, weight.rows, [&](int64_t r, int64_t c) {
    double sum = bias.rows == 0 ? 0 : bias(0, c);
    for (int64_t i = 0; i < in.cols; ++i) sum += in(r, i) * weight(c, i);
    return sum;
  });
}

Table add(const Table& a, const Table& b) {
  return tabulate(a.rows, a.cols, [&](int64_t r, int64_t c) { return a(r, c) + b(r % b.rows, c); });
}

Table gate(const Table& gates, const Table& ups) {
  return tabulate(ups.rows, ups.cols, [&](int64_t r, int64_t c) {
    return ups(r, c) * gates(r, c) * (1 + std::tanh(gates(r, c) / 2)) / 2;
  });
}

Table attend(const AttentionShape& shape, const Table& queries, const Table& keys,
             const Table& values, const QueriesFor& queries_for) {
  const int64_t dim = shape.head_dim;
  const int64_t value_dim = values.cols / shape.kv_heads;
  Table out(queries.rows, shape.heads * value_dim);
  for (int64_t q = 0; q < queries.rows; ++q) {
    const int64_t seen = keys.rows - queries.rows + q + 1;
    const int64_t first = shape.window > 0 && seen > shape.window ? seen - shape.window : 0;
    for (int64_t head = 0; head < shape.heads; ++head) {
      const int64_t kv = head * shape.kv_heads / shape.heads;
      std::vector<double> weights(seen - first, -HUGE_VAL);
      for (int64_t k = first; k < seen; ++k) {
        const Table* meeting = queries_for ? queries_for(seen - 1, k) : &queries;
        if (meeting == nullptr) continue;
        double score = 0;
        for (int64_t i = 0; i < dim; ++i) {
          score += shape.scale * (*meeting)(q, head * dim + i) * keys(k, kv * dim + i);
        }
        weights[k - first] = shape.cap > 0 ? shape.cap * std::tanh(score / shape.cap) : score;
      }
      const double total = log_sum_exp(weights);
      for (double& weight : weights) weight = std::exp(weight - total);
      for (int64_t i = 0; i < value_dim; ++i) {
        double sum = 0;
        for (int64_t k = first; k < seen; ++k)
          sum += weights[k - first] * values(k, kv * value_dim + i);
        out(q, head * value_dim + i) = static_cast<float>(sum);
      }
    }
  }
  return out;
}

Table cross_entropy(const Table& logits, const std::vector<Token>& targets) {
  return tabulate(logits.rows, 1, [&](int64_t r, int64_t) {
    const Table row = logits.slice(r, 1);
    return log_sum_exp({row.values.begin(), row.values.end()}) - logits(r, targets[r]);
  });
}

}  // namespace ropesearch::reference

// libFuzzer's entry to the readers of our own. READER names one, and tools/fuzz/run.sh builds it.
#include <unistd.h>

#include <cstring>
#include <fstream>

#include "eval/io/hash.h"
#include "eval/model/checkpoint.h"
#include "eval/model/gguf.h"
#include "eval/text/tokenizer.h"
#include "kernels/error.h"
#include "search/run/journal.h"

namespace ropesearch {
namespace {

const fs::path& folder() {
  static const fs::path kFolder = fs::temp_directory_path() / fmt::format("fuzz-{}", getpid());
  fs::create_directories(kFolder);
  return kFolder;
}

fs::path saved(const char* name, std::string_view bytes) {
  std::ofstream(folder() / name, std::ios::binary) << bytes;
  return folder() / name;
}

void safetensors(std::string_view bytes) {
  saved("model.safetensors", bytes);
  const Checkpoint checkpoint(folder());
  const Weight weight =
      checkpoint.has("v") ? checkpoint.get("v", {3}) : checkpoint.get("w", {2, 3});
  const Plane stored =
      weight.quantised() ? weight.quantisation->codes : Plane{weight.data, weight.bytes()};
  // A mapping is outside ASan's view, so look for the tensor in the input.
  const std::string_view found(reinterpret_cast<const char*>(stored.data), stored.bytes);
  if (bytes.find(found) == std::string_view::npos) std::abort();
}

void gguf(std::string_view bytes) {
  Gguf file(saved("in.gguf", bytes));
  const auto architecture = file.text("general.architecture");
  file.number(architecture.value_or("") + ".block_count");
  file.erase_starting_with("rope_f");
  file.add_vector("rope_freqs.weight", std::vector<float>{1, 2});
  fs::remove(folder() / "out.gguf");
  file.write(folder() / "out.gguf");
}

// The input is tokenizer.json, a NUL and a text.
void tokenizer(std::string_view bytes) {
  const size_t cut = std::min(bytes.find('\0'), bytes.size());
  saved("tokenizer.json", bytes.substr(0, cut));
  const Tokenizer read(folder());
  const std::string_view text = bytes.substr(cut);
  if (read.encode(text).size() != read.token_ends(text).size()) std::abort();
}

// A line that starts with a brace gets its checksum, or no change would get past that.
void journal(std::string_view bytes) {
  std::string text;
  for (size_t begin = 0, end = 0; begin < bytes.size(); begin = end + 1) {
    end = std::min(bytes.find('\n', begin), bytes.size());
    const std::string_view line = bytes.substr(begin, end - begin);
    if (line.starts_with('{')) text += to_hex(hash_of(line)) + " ";
    text += bytes.substr(begin, end + 1 - begin);
  }
  const Journal read(saved("journal.log", text), [](const std::string&) {});
}

}  // namespace
}  // namespace ropesearch

// Any failure but an InputError is a finding.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace ropesearch;
  static const std::map<std::string, void (*)(std::string_view)> kReaders = {
      {"safetensors", safetensors}, {"gguf", gguf}, {"tokenizer", tokenizer}, {"journal", journal}};
  static const auto kReader = kReaders.at(std::getenv("READER"));
  try {
    kReader({reinterpret_cast<const char*>(data), size});
  } catch (const InputError&) {
  }
  return 0;
}

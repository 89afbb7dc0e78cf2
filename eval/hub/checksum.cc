#include "eval/hub/checksum.h"

#include <fmt/ranges.h>
#include <openssl/evp.h>

#include <boost/algorithm/string/predicate.hpp>
#include <fstream>
#include <memory>

namespace ropesearch::hub {

bool matches_etag(const fs::path& path, const std::string& etag) {
  const bool of_git = etag.size() == 40;
  if ((!of_git && etag.size() != 64) ||
      etag.find_first_not_of("0123456789abcdefABCDEF") != std::string::npos)
    return true;
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> hash(EVP_MD_CTX_new(),
                                                                     EVP_MD_CTX_free);
  if (!hash || EVP_DigestInit_ex(hash.get(), of_git ? EVP_sha1() : EVP_sha256(), nullptr) != 1)
    throw std::runtime_error("OpenSSL cannot compute the checksum of a download");
  std::string block = of_git ? fmt::format("blob {}", fs::file_size(path)) + '\0' : "";
  EVP_DigestUpdate(hash.get(), block.data(), block.size());
  block.resize(1 << 20);
  for (std::ifstream file(path, std::ios::binary); file;) {
    file.read(block.data(), std::ssize(block));
    EVP_DigestUpdate(hash.get(), block.data(), file.gcount());
  }
  std::vector<unsigned char> digest(etag.size() / 2);
  EVP_DigestFinal_ex(hash.get(), digest.data(), nullptr);
  return boost::iequals(fmt::format("{:02x}", fmt::join(digest, "")), etag);
}

}  // namespace ropesearch::hub

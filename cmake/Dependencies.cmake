# Third-party libraries.
find_package(Boost CONFIG COMPONENTS program_options)
find_package(CURL)
find_package(Eigen3 NO_MODULE)
find_package(fmt)
find_package(HDF5 COMPONENTS C CXX)
find_package(nlohmann_json)
find_package(TBB)
find_package(ZLIB)

find_package(PkgConfig)
if(PkgConfig_FOUND)
  pkg_check_modules(highway IMPORTED_TARGET libhwy)
  pkg_check_modules(pcre2 IMPORTED_TARGET libpcre2-8)
  pkg_check_modules(rapidjson IMPORTED_TARGET RapidJSON)
  pkg_check_modules(utf8proc IMPORTED_TARGET libutf8proc)
  pkg_check_modules(xxhash IMPORTED_TARGET libxxhash)
  pkg_check_modules(zstd IMPORTED_TARGET libzstd)
endif()

foreach(name Boost CURL Eigen3 fmt HDF5 nlohmann_json TBB ZLIB PkgConfig highway pcre2 rapidjson
    utf8proc xxhash zstd)
  if(NOT ${name}_FOUND)
    file(STRINGS packaging/debian-packages.txt packages)
    list(JOIN packages " " packages)
    message(FATAL_ERROR "${name} was not found. Without root, see docs/install.md. "
      "On Debian or Ubuntu:\n apt-get install ${packages}")
  endif()
endforeach()

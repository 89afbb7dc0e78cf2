# What builds ropesearch without root. See docs/install.md. CUDA and MPI are best the cluster's own.
name: ropesearch
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cmake
  - eigen
  - fmt
  - gcc_linux-64=13
  - git
  - gxx_linux-64=13
  - hdf5
  - jinja2
  - libboost-devel
  - libcurl
  - libhwy
  - libparquet>=21
  - libutf8proc
  - ninja
  - nlohmann_json
  - openssl
  - pcre2
  - pkg-config
  - rapidjson
  - tbb-devel
  - xxhash
  - zlib
  - zstd

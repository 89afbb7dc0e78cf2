add_library(ropesearch_io STATIC io/descriptor.cc io/files.cc)
target_link_libraries(ropesearch_io
  PUBLIC ropesearch_options nlohmann_json::nlohmann_json
  PRIVATE PkgConfig::utf8proc)

add_subdirectory(hub)
add_subdirectory(text)

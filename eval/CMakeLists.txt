add_library(ropesearch_io STATIC io/bytes.cc io/count.cc io/descriptor.cc io/fields.cc io/files.cc
  io/hash.cc io/json_parse.cc io/json_rows.cc io/process.cc io/staged.cc io/text_stream.cc)
target_link_libraries(ropesearch_io
  PUBLIC ropesearch_options nlohmann_json::nlohmann_json
  PRIVATE Boost::headers PkgConfig::rapidjson PkgConfig::utf8proc PkgConfig::xxhash PkgConfig::zstd
    ZLIB::ZLIB)

add_subdirectory(rope)
add_subdirectory(model)
add_subdirectory(pass)
add_subdirectory(bench)
add_subdirectory(chat)
add_subdirectory(hub)
add_subdirectory(text)
add_subdirectory(data)

add_library(ropesearch_tasks STATIC
  acceptance/items.cc acceptance/aggregation.cc acceptance/drafting.cc acceptance/own_items.cc
  acceptance/tasks.cc
  tasks/chat.cc tasks/control.cc tasks/facts.cc tasks/needle.cc tasks/objective.cc tasks/passage.cc
  tasks/repetition.cc tasks/sample.cc tasks/score.cc
  tasks/seen_text.cc tasks/split.cc tasks/units.cc tasks/windows.cc)
target_link_libraries(ropesearch_tasks PUBLIC ropesearch_pass ropesearch_data ropesearch_chat Boost::headers)

add_library(ropesearch_data STATIC
  chat_log.cc corpus.cc csv.cc data_files.cc padding.cc records.cc source_tree.cc)
target_link_libraries(ropesearch_data
  PUBLIC ropesearch_text PRIVATE ropesearch_chat ropesearch_hub Boost::headers ${CMAKE_DL_LIBS})

if(arrow_FOUND)
  ropesearch_module(ropesearch_parquet parquet.cc)
  target_include_directories(ropesearch_parquet SYSTEM PRIVATE ${arrow_INCLUDE})
  target_link_libraries(ropesearch_parquet PRIVATE ${arrow_LIBRARIES} nlohmann_json::nlohmann_json)
else()
  message(STATUS "ropesearch: no Apache Arrow was found, so --data takes no Parquet")
endif()

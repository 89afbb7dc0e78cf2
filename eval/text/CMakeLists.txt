add_library(ropesearch_text STATIC
  added_tokens.cc bpe.cc corpus.cc data_files.cc decoder.cc padding.cc pattern.cc pipeline.cc
  records.cc steps.cc tokenizer.cc)
target_link_libraries(ropesearch_text
  PUBLIC ropesearch_io
  PRIVATE Boost::headers PkgConfig::pcre2 PkgConfig::utf8proc ${CMAKE_DL_LIBS})

# ARROW_ROOT may be an installation's prefix, or the folder of the pyarrow package, whose libraries
# have only their versioned names.
set(ARROW_ROOT "" CACHE PATH "Where Apache Arrow is, if not in a system folder")
find_path(PARQUET_INCLUDE parquet/file_reader.h HINTS ${ARROW_ROOT}/include)
foreach(name parquet arrow)
  file(GLOB versioned RELATIVE ${ARROW_ROOT}/ ${ARROW_ROOT}/lib${name}.so.*)
  find_library(${name}_LIBRARY NAMES ${name} ${versioned} HINTS ${ARROW_ROOT} ${ARROW_ROOT}/lib)
endforeach()
if(PARQUET_INCLUDE AND parquet_LIBRARY AND arrow_LIBRARY)
  ropesearch_module(ropesearch_parquet parquet.cc)
  target_include_directories(ropesearch_parquet SYSTEM PRIVATE ${PARQUET_INCLUDE})
  target_link_libraries(ropesearch_parquet PRIVATE ${parquet_LIBRARY} ${arrow_LIBRARY})
else()
  message(STATUS "ropesearch: no Apache Arrow was found, so --data takes no Parquet")
endif()

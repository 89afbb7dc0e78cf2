find_package(GTest REQUIRED)
include(GoogleTest)

# One GoogleTest program: ropesearch_test(NAME SOURCES ... LIBRARIES ...).
function(ropesearch_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ropesearch_options GTest::gmock GTest::gtest_main
    ${arg_LIBRARIES})
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)
endfunction()

add_subdirectory(kernels)
add_subdirectory(eval)
add_subdirectory(search)
add_subdirectory(oracle)
add_subdirectory(cli)

# Only compiled here, so that it keeps up with the readers. tools/fuzz/run.sh links and runs it.
add_library(fuzz_readers OBJECT fuzz/readers.cc)
target_link_libraries(fuzz_readers PRIVATE ropesearch_options)

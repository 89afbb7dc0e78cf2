# What these tests run, for a build of this folder alone.
add_custom_target(oracle_programs ALL)
add_dependencies(oracle_programs ropesearch run_passes)

# Without llama.cpp, the tests that need this program are skipped.
find_path(LLAMA_INCLUDE llama.h HINTS ${PROJECT_BINARY_DIR}/llama/include)
find_library(LLAMA_LIBRARY llama HINTS ${PROJECT_BINARY_DIR}/llama/lib)
find_library(GGML_LIBRARY ggml HINTS ${PROJECT_BINARY_DIR}/llama/lib)
if(LLAMA_INCLUDE AND LLAMA_LIBRARY AND GGML_LIBRARY)
  add_executable(llama_cpp_loss llama_cpp_loss.cc)
  target_include_directories(llama_cpp_loss SYSTEM PRIVATE ${LLAMA_INCLUDE})
  target_compile_options(llama_cpp_loss PRIVATE
    $<TARGET_PROPERTY:ropesearch_options,INTERFACE_COMPILE_OPTIONS>)
  target_link_libraries(llama_cpp_loss PRIVATE ${LLAMA_LIBRARY} ${GGML_LIBRARY})
  # It may need a newer libstdc++ than ours, which lies beside it.
  target_link_options(llama_cpp_loss PRIVATE LINKER:--allow-shlib-undefined)
endif()

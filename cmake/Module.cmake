# A library that the program loads on demand: ropesearch_module(NAME SOURCE...). See kernels/module.h.
function(ropesearch_module name)
  add_library(${name} MODULE ${ARGN})
  target_link_libraries(${name} PRIVATE ropesearch_options ${CMAKE_DL_LIBS})
  target_link_options(${name} PRIVATE LINKER:--no-undefined LINKER:--exclude-libs,ALL)
  set_target_properties(${name} PROPERTIES CXX_VISIBILITY_PRESET hidden)
  add_dependencies(ropesearch_kernels ${name})
endfunction()

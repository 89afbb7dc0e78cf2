# Adds a source to `target` that defines a function of cli/embedded.h over the files under `folder`.
# The assembler reads the files: megabytes of array literals would take minutes to compile.
function(ropesearch_embed target function folder)
  file(GLOB_RECURSE names CONFIGURE_DEPENDS RELATIVE ${folder} ${folder}/*)
  set(index 0)
  foreach(name IN LISTS names)
    set(path ${folder}/${name})
    file(SIZE ${path} size)
    # The hash makes a changed file a changed source, which is all that a compiler cache sees.
    file(MD5 ${path} hash)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
    set(symbol ${function}_${index}_${hash})
    string(APPEND blobs "asm(R\"(.pushsection .rodata\n${symbol}: .incbin \"${path}\"\n.popsection)\");\n"
      "extern \"C\" __attribute__((visibility(\"hidden\"))) const char ${symbol}[];\n")
    string(APPEND entries "    {\"${name}\", {${symbol}, ${size}}},\n")
    math(EXPR index "${index} + 1")
  endforeach()
  set(source ${CMAKE_CURRENT_BINARY_DIR}/${function}.cc)
  file(CONFIGURE OUTPUT ${source} @ONLY CONTENT [[
#include "cli/embedded.h"
@blobs@
std::span<const ropesearch::cli::EmbeddedFile> ropesearch::cli::@function@() {
  static constexpr EmbeddedFile kFiles[] = {
@entries@  };
  return kFiles;
}
]])
  target_sources(${target} PRIVATE ${source})
endfunction()

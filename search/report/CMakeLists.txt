# The page, with its style and scripts in place, as a string in the program.
foreach(name page.html page.css draw.js search.js validation.js comparison.js page.js)
  string(REPLACE . _ variable ${name})
  file(READ ${name} ${variable})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${name})
endforeach()
string(CONFIGURE "${page_html}" page @ONLY)
file(CONFIGURE OUTPUT page.cc @ONLY CONTENT [[
namespace ropesearch {
extern const char* const kPageTemplate = R"page(@page@)page";
}
]])
target_sources(ropesearch_search PRIVATE advice.cc next_step.cc report.cc
  ${CMAKE_CURRENT_BINARY_DIR}/page.cc)

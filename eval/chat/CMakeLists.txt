set(ROPESEARCH_PYTHON /usr/bin/python3 CACHE STRING
  "The interpreter, with Jinja2, that renders chat templates: a path, or a name beside the program")
set(interpreter ${ROPESEARCH_PYTHON})
if(SKBUILD)
  set(interpreter ropesearch-python)
endif()

file(READ render.py script)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS render.py)
file(CONFIGURE OUTPUT script.cc @ONLY CONTENT [[
namespace ropesearch {
extern const char* const kInterpreter = R"path(@interpreter@)path";
extern const char* const kRenderScript = R"script(@script@)script";
}
]])
add_library(ropesearch_chat STATIC python.cc template.cc ${CMAKE_CURRENT_BINARY_DIR}/script.cc)
target_link_libraries(ropesearch_chat PUBLIC ropesearch_io)

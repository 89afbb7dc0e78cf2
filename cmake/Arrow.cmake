# Finds Apache Arrow, which reads Parquet. ARROW_ROOT may be an installation's prefix, or the folder
# of the pyarrow package, whose libraries have only their versioned names and need no others.
set(ARROW_ROOT "" CACHE PATH "Where Apache Arrow is, if not in a system folder")
set(arrow_root ${ARROW_ROOT})
if(SKBUILD AND NOT arrow_root)
  # pip has put it in a new place for each build, which is why nothing below is cached.
  execute_process(COMMAND ${Python_EXECUTABLE} -c
    "import importlib.util as u; print(u.find_spec('pyarrow').submodule_search_locations[0])"
    OUTPUT_VARIABLE arrow_root OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
endif()

find_path(arrow_INCLUDE parquet/arrow/reader.h HINTS ${arrow_root}/include NO_CACHE)
set(arrow_FOUND ${arrow_INCLUDE})
set(arrow_LIBRARIES "")
foreach(name parquet arrow)
  file(GLOB versioned RELATIVE ${arrow_root}/ ${arrow_root}/lib${name}.so.*)
  find_library(${name}_library NAMES ${versioned} ${name} HINTS ${arrow_root} ${arrow_root}/lib NO_CACHE)
  list(APPEND arrow_LIBRARIES ${${name}_library})
  if(NOT ${name}_library)
    set(arrow_FOUND OFF)
  endif()
endforeach()
if(arrow_FOUND AND EXISTS ${arrow_root}/__init__.py)
  set(arrow_FROM_PYARROW ON)
  file(GLOB arrow_LICENSES ${arrow_root}-*.dist-info/licenses/*)
endif()

# CPack reads this once for each kind of package.
set(CPACK_INSTALL_CMAKE_PROJECTS ${CPACK_ROPESEARCH_BUILD} ropesearch program /)

if(CPACK_GENERATOR STREQUAL DEB)
  # CPack's own scan would take in the modules, and so make CUDA and MPI required.
  set(scratch ${CPACK_ROPESEARCH_BUILD}/shlibdeps)
  file(WRITE ${scratch}/debian/control "")
  execute_process(COMMAND dpkg-shlibdeps -O ${CPACK_ROPESEARCH_BUILD}/ropesearch
    WORKING_DIRECTORY ${scratch} OUTPUT_VARIABLE found OUTPUT_STRIP_TRAILING_WHITESPACE
    ERROR_VARIABLE errors RESULT_VARIABLE status)
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "A .deb needs dpkg-dev, and libraries from Debian packages.\n${errors}")
  endif()
  string(REPLACE "shlibs:Depends=" "" CPACK_DEBIAN_PACKAGE_DEPENDS "${found}, python3-jinja2")
else()
  list(APPEND CPACK_INSTALL_CMAKE_PROJECTS ${CPACK_ROPESEARCH_BUILD} ropesearch libraries /)
endif()

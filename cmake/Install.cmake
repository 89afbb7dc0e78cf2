# What `cmake --install`, CPack and pip install. The component `program` is ours. `libraries` is
# the third-party ones that it links, for the tarball and the wheel.
set(bin bin)
set(private lib/ropesearch)
set(share share)
if(SKBUILD)
  set(bin ${SKBUILD_SCRIPTS_DIR})
  set(private ${SKBUILD_DATA_DIR}/${private})
  set(share ${SKBUILD_DATA_DIR}/${share})
endif()
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME program)

# Unlike a RUNPATH, an RPATH also holds for what the libraries themselves link.
target_link_options(ropesearch PRIVATE LINKER:--disable-new-dtags)
set_target_properties(ropesearch PROPERTIES INSTALL_RPATH $ORIGIN/../lib/ropesearch)
install(TARGETS ropesearch DESTINATION ${bin})
if(SKBUILD)
  install(PROGRAMS packaging/ropesearch-python DESTINATION ${bin})
endif()

foreach(module cuda cudnn mpi parquet)
  if(TARGET ropesearch_${module})
    install(TARGETS ropesearch_${module} DESTINATION ${private})
  endif()
endforeach()

# Debian has no Arrow, and the build's pyarrow will not be there, so every package carries its two
# libraries.
if(arrow_FROM_PYARROW)
  set_target_properties(ropesearch_parquet PROPERTIES
    INSTALL_RPATH $ORIGIN INSTALL_RPATH_USE_LINK_PATH OFF)
  install(FILES ${arrow_LIBRARIES} DESTINATION ${private})
  install(FILES ${arrow_LICENSES} DESTINATION ${share}/doc/ropesearch/arrow)
endif()

install(FILES cli/completion/ropesearch.bash DESTINATION ${share}/bash-completion/completions
  RENAME ropesearch)
install(FILES cli/completion/ropesearch.zsh DESTINATION ${share}/zsh/site-functions
  RENAME _ropesearch)
install(FILES cli/completion/ropesearch.fish DESTINATION ${share}/fish/vendor_completions.d)
install(DIRECTORY configs/search configs/slurm DESTINATION ${share}/ropesearch
  USE_SOURCE_PERMISSIONS)
install(FILES LICENSE README.md DESTINATION ${share}/doc/ropesearch)
install(DIRECTORY docs results DESTINATION ${share}/doc/ropesearch USE_SOURCE_PERMISSIONS
  PATTERN second-model EXCLUDE)

# Each goes in under the one name that the loader asks for, since a wheel holds no links.
string(CONFIGURE [[
  file(GET_RUNTIME_DEPENDENCIES EXECUTABLES "$<TARGET_FILE:ropesearch>"
    RESOLVED_DEPENDENCIES_VAR libraries
    PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|dl|gcc_s|m|pthread|resolv|rt|stdc[+][+])[.]so")
  set(folder "@private@")
  cmake_path(ABSOLUTE_PATH folder BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}")
  foreach(library IN LISTS libraries)
    cmake_path(GET library FILENAME name)
    file(REAL_PATH "${library}" library)
    file(INSTALL "${library}" DESTINATION "${folder}" RENAME ${name})
  endforeach()
]] copy_libraries @ONLY)
install(CODE "${copy_libraries}" COMPONENT libraries EXCLUDE_FROM_ALL)

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_CONTACT "The ropesearch authors")
set(CPACK_PACKAGE_DESCRIPTION
  "Searches RoPE factors for a model, validates them, and exports them for an inference engine.")
set(CPACK_PACKAGE_FILE_NAME ropesearch-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PROJECT_CONFIG_FILE ${PROJECT_SOURCE_DIR}/cmake/Package.cmake)
set(CPACK_ROPESEARCH_BUILD ${PROJECT_BINARY_DIR})
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "ca-certificates, git")
set(CPACK_DEBIAN_PACKAGE_SECTION science)
include(CPack)

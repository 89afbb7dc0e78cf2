# What these tests run, for a build of this folder alone.
add_custom_target(cli_programs ALL)
add_dependencies(cli_programs ropesearch)

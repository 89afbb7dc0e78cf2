add_subdirectory(hub)
add_subdirectory(text)

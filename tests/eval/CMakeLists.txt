# The tests only call optimised libraries, and compile in half the time like this.
add_compile_options(-O0)

add_subdirectory(data)
add_subdirectory(hub)
add_subdirectory(io)
add_subdirectory(layers)
add_subdirectory(model)
add_subdirectory(pass)
add_subdirectory(rope)
add_subdirectory(text)

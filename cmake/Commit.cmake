# cmake -DSOURCE=FOLDER -DOUTPUT=FILE -P Commit.cmake
# Writes the definition of kCommit, and leaves the file alone if that has not changed.
set(commit "$Format:%h$")  # `git archive` fills this in.
if(EXISTS "${SOURCE}/.git")
  execute_process(COMMAND git -C "${SOURCE}" describe --always --dirty --exclude=*
    OUTPUT_VARIABLE commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
if(NOT commit MATCHES "^[0-9a-f]+")
  set(commit unknown)
endif()
file(CONFIGURE OUTPUT "${OUTPUT}" @ONLY CONTENT [[
namespace ropesearch::cli {
extern const char* const kCommit = "@commit@";
}
]])

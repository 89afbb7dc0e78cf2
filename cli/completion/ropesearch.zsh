#compdef ropesearch
_ropesearch() {
  local -a found=(${(f)"$(${(Q)words[1]} __complete "${(@)words[2,CURRENT]}" 2>/dev/null)"})
  if (($#found)); then compadd -a found; else _files; fi
}
# The file may be loaded from fpath, or sourced.
if [[ $funcstack[1] == _ropesearch ]]; then _ropesearch; else compdef _ropesearch ropesearch; fi

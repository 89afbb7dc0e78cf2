function __ropesearch_complete
    set -l words (commandline -opc)
    set -l current (commandline -ct)
    $words[1] __complete $words[2..] "$current" 2>/dev/null
    or __fish_complete_path "$current"
end
complete -c ropesearch -f -a '(__ropesearch_complete)'

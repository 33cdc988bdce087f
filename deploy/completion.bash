# Completes hpd, hpctl, hptrain and hpbench in Bash, from what their --help lists.
# shellcheck shell=bash

# Offers the lines of standard input. They are names that users chose, so `compgen -W`, which would
# expand them, is not used.
_hpd_offer() {
    local word quoted
    while IFS= read -r word; do
        printf -v quoted %q "$word"
        [[ $quoted != "$1"* ]] || COMPREPLY+=("$quoted")
    done
}

_hpd_list_commands() {
    "$1" --help 2>/dev/null | sed -n '/^Commands:$/,/^$/s/^  \([a-z][a-z]*\) .*/\1/p'
}

_hpd_list_flags() {
    "$@" --help 2>/dev/null | sed -n 's/^  \(-[a-z], \)\{0,1\}\(--[a-z][a-z0-9-]*\).*/\2/p'
}

_hpd_list_jobs() {
    timeout 1 "$1" jobs --json 2>/dev/null | sed -n 's/^    "name": "\([^"\\]*\)",$/\1/p' | sort -u
}

_hpd_complete() {
    local program=$1 current=$2 word
    local -a asked=("$program")
    COMPREPLY=()
    for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        [[ $word != -- ]] || return 0 # the rest is the worker's
    done
    if ((COMP_CWORD > 1)) && _hpd_list_commands "$program" | grep -qxF -- "${COMP_WORDS[1]}"; then
        asked+=("${COMP_WORDS[1]}")
    fi

    if [[ $current == -* ]]; then
        _hpd_offer "$current" < <(_hpd_list_flags "${asked[@]}")
    elif ((COMP_CWORD == 1)); then
        _hpd_offer "$current" < <(_hpd_list_commands "$program")
    elif ((COMP_CWORD == 2)) && "${asked[@]}" --help 2>/dev/null | grep -q '^Usage: hpctl [a-z]* \[\?JOB'; then
        _hpd_offer "$current" < <(_hpd_list_jobs "$program")
    fi
}

complete -o default -F _hpd_complete hpd hpctl hptrain hpbench

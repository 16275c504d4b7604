# What shell.bash does, for an image that has only a POSIX sh, such as dash or BusyBox's.
#
# Such a shell has no hook at its prompt, so this is a loop. An error within `command .` ends only
# that file, and a trap makes one on purpose to drop a command. `set -e` ends the whole shell.

__hr_token=$_HANDRAIL_MARK __hr_scratch=$_HANDRAIL_SCRATCH __hr_control=$_HANDRAIL_CONTROL
__hr_stty=$_HANDRAIL_STTY __hr_modes=$_HANDRAIL_MODES __hr_number=0 __hr_status=0 __hr_bound=
unset _HANDRAIL_CONTROL _HANDRAIL_SCRATCH _HANDRAIL_STTY _HANDRAIL_MODES

[ ! -f "$__hr_scratch/saved" ] || {
    command . "$__hr_scratch/saved"
    cd "$PWD"
} 2>/dev/null

__hr_bind() {
    __hr_value=$(command printf "$2.")
    export "$1=${__hr_value%.}"
    unset __hr_value
    __hr_bound="$__hr_bound $1"
}

__hr_save() {
    eval "unset -v __hr_value $__hr_bound"
    __hr_bound=
    export PWD
    export -p >|"$__hr_scratch/saved"
}

__hr_signal() {
    command printf '\033_%s %s\a' "$__hr_token" "$1" >/dev/tty
}

__hr_abandon() {
    [ -z "$__hr_busy" ] || { __hr_stopped=130 __hr_busy= && : "${__hr_never?}"; }
}

__hr_prompt() {
    __hr_busy=
    set +eu
    (set +o pipefail) && set +o pipefail
    __hr_status=${__hr_stopped:-$__hr_status} __hr_stopped=
    trap '{ __hr_abandon; } 2>/dev/null' INT USR2
    __hr_save
    "$__hr_stty" "$__hr_modes" </dev/tty
    command read -r __hr_line </proc/$$/task/$$/children
    { command echo "$$ $__hr_line" && jobs -p; } >|"$__hr_scratch/spared"
    __hr_signal "done $__hr_number $__hr_status"
    __hr_line=
    until [ "${__hr_line%% *}" = '#handrail' ]; do
        IFS= command read -r __hr_line </dev/tty || [ -t 0 ] || exit
    done
    __hr_number=${__hr_line#* }
    command read -r __hr_line </dev/tty # the line that bash would run
    [ ! -s "$__hr_scratch/secrets" ] || {
        . "$__hr_scratch/secrets"
        : >|"$__hr_scratch/secrets"
    }
    jobs >/dev/null # or the command's output would tell of those that have ended
    export _HANDRAIL_ACTION="$__hr_token-$__hr_number."
    __hr_busy=1
    __hr_signal "begin $__hr_number"
    return "$__hr_status" # so that $? is that of the command before
}

__hr_run() {
    { __hr_prompt; } 2>/dev/null
    command . "$__hr_control/command-$__hr_number" </dev/tty >/dev/tty 2>&1
}

trap '{ __hr_save; } 2>/dev/null' EXIT
while :; do
    command eval __hr_run
    { __hr_status=$? __hr_busy=; } 2>/dev/null
done

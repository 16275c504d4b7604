# Turns an interactive bash into one that a program can drive.
#
# For each command the supervisor writes a file, then types two lines: "#handrail N", and a line
# that sources the file. Sourcing keeps the text exact, and runs it as if typed at the prompt.
# Whatever else was typed is thrown away, so input meant for a program never runs as a command.
# The shell answers with signals in its output: ESC _ token words BEL.

set +H +o history
set -E
unset HISTFILE MAILCHECK
__hr_token=$_HANDRAIL_MARK __hr_scratch=$_HANDRAIL_SCRATCH __hr_number=0
export -n PROMPT_COMMAND _HANDRAIL_CONTROL _HANDRAIL_SCRATCH _HANDRAIL_STTY _HANDRAIL_MODES

# Carry on from where the last shell was.
[[ -f $__hr_scratch/saved ]] && . "$__hr_scratch/saved" 2>/dev/null

# A secret is in the environment for one command, and is never saved.
__hr_bind() {
    builtin local __hr_value
    builtin printf -v __hr_value "$2"
    builtin export "$1=$__hr_value"
    __hr_bound+=("$1")
}

__hr_save() {
    builtin unset -v ${__hr_bound+"${__hr_bound[@]}"} __hr_bound
    { builtin export -p; builtin printf 'cd -- %q\n' "$PWD"; } >|"$__hr_scratch/saved"
}

__hr_begin() {
    __hr_busy=1
    builtin trap - INT
    [[ ! -s $__hr_scratch/secrets ]] || {
        builtin . "$__hr_scratch/secrets"
        builtin : >|"$__hr_scratch/secrets"
    }
    builtin export _HANDRAIL_ACTION=$__hr_token-$__hr_number.
    builtin printf '\e_%s begin %s\a' "$__hr_token" "$__hr_number" >/dev/tty
    builtin return "$__hr_last"  # so that $? is that of the command before
}

# Drops the rest of the command and returns to the prompt, even if the command ignores Ctrl-C.
__hr_abandon() {
    [[ $__hr_busy && $BASHPID == "$$" ]] || return 0
    __hr_status=$1
    builtin set +e
    builtin trap - INT
    builtin kill -INT $$
}

__hr_end() {
    __hr_status=${__hr_status:-$?}
    builtin set +eu +o pipefail +o vi +o emacs
    PROMPT_COMMAND='{ __hr_prompt; } 2>/dev/null'
}

__hr_prompt() {
    __hr_end
    builtin local line children
    __hr_busy= PS0= PS1= PS2= TMOUT=
    builtin trap '' INT  # a late Ctrl-C would lose the next command
    builtin trap '{ __hr_abandon 130; } 2>/dev/null' USR2
    # `set -e` ends the command that set it, not the shell.
    builtin trap '{ __hr_failed=$?; [[ $- != *e* ]] || __hr_abandon $__hr_failed; } 2>/dev/null' ERR
    __hr_save
    [[ ! $_HANDRAIL_STTY ]] || "$_HANDRAIL_STTY" "$_HANDRAIL_MODES" </dev/tty  # see terminal.sh
    # What runs now belongs to earlier commands, and is spared when the next one is killed.
    builtin read -r children </proc/$$/task/$$/children
    { builtin echo "$$ $children"; builtin jobs -p; } >|"$__hr_scratch/spared"
    builtin printf '\e_%s done %s %s\a' "$__hr_token" "$__hr_number" "$__hr_status" >/dev/tty
    until [[ $line == '#handrail '* ]]; do
        IFS= builtin read -r line || [[ -t 0 ]] || builtin exit
    done
    __hr_number=${line#* } __hr_last=$__hr_status __hr_status=
}

trap '{ __hr_save; } 2>/dev/null' EXIT
{ __hr_prompt; } 2>/dev/null

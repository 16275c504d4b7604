# The sandbox's first process: a plain sh that reads commands from the supervisor.
# It arrives with the terminal as its stderr. When its stdin closes, the sandbox ends.
#
# Set by the supervisor: control (a folder that it writes), scratch (one that the sandbox writes),
# token (marks this sandbox's signals and processes) and workspace.

exec 3>&2 2>&1

for program in bash setsid; do
    command -v "$program" >/dev/null || { echo "$program is not installed" >&3; exit 1; }
done
cd "$workspace" 2>/dev/null || { echo "cannot enter $workspace" >&3; exit 1; }
mkdir -p "$scratch"

# Without a process namespace, nothing else would end what the shell left running.
sweep() {
    for environ in $(grep -ls "_HANDRAIL_MARK=$token" /proc/[0-9]*/environ); do
        pid=${environ#/proc/}
        kill -s KILL -- "-${pid%/*}" "${pid%/*}"
    done 2>/dev/null
}
trap sweep EXIT
trap exit HUP PIPE TERM

# Keeps a bash on the terminal, and signals each time that one ends. It sets itself up at its
# first prompt and not from an rc file, because a prompt that Ctrl-C cuts short comes again.
_HANDRAIL_MARK=$token _HANDRAIL_CONTROL=$control _HANDRAIL_SCRATCH=$scratch setsid -f -c sh -m -c '
    trap : INT
    while [ -t 0 ]; do
        PROMPT_COMMAND=". \"\$_HANDRAIL_CONTROL/shell.bash\"" bash --norc --noediting -i
        printf "\033_%s exit %s\a" "$_HANDRAIL_MARK" "$?"
    done' <&3 >&3 2>&3 3>&-
exec 3>&-

# Keeps a shell on a container's terminal, and signals each time that one ends.
#
# The supervisor holds only a stream to this terminal, and cannot set its modes. So the shell puts
# them back at each prompt.

stty -ixon -opost -echo noflsh rows "$1" cols "$2" || exit
export _HANDRAIL_STTY="$(command -v stty)" _HANDRAIL_MODES="$(stty -g)"
export SHELL="$(command -v bash || command -v sh)"
cd "$3" || exit
set -m
trap : INT
while [ -t 0 ]; do
    case $SHELL in
    */bash) PROMPT_COMMAND='. "$_HANDRAIL_CONTROL/shell.bash"' "$SHELL" --norc --noediting -i ;;
    *) "$SHELL" -m -c '. "$_HANDRAIL_CONTROL/shell.sh"' sh ;;
    esac
    printf '\033_%s exit %s\a' "$_HANDRAIL_MARK" "$?"
done

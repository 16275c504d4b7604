# A container's first shell, which reads commands from the supervisor. When its stdin closes, as it
# does if the supervisor dies, the container ends and the engine removes it.
#
# Set by the supervisor: control, scratch and workspace, as for init.sh.

missing=
for program in cat cut dd grep ls mkdir stty tr; do
    command -v "$program" >/dev/null || missing="$missing, $program"
done
[ -z "$missing" ] || { echo "the image lacks ${missing#, }" >&2; exit 1; }
# Before 2.32, git does not know GIT_CONFIG_SYSTEM.
if command -v git && ! git config --system user.name; then
    git config --global include.path "$GIT_CONFIG_SYSTEM"
fi >/dev/null 2>&1
cd "$workspace" 2>/dev/null || { echo "cannot enter $workspace" >&2; exit 1; }
exec 2>&1

# Without setsid, a script that is stopped may leave its children behind.
command -v setsid >/dev/null || setsid() { exec "$@"; }

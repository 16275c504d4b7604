# This script has a connection to the proxy as its stdin and stdout, and offers that connection to
# the supervisor as two pipes.
#
# BusyBox's nc leaves SIGCHLD ignored, so no exit status can be had here. Whoever opens the pipes
# tidies up.

pipe=$_HANDRAIL_LINKS/$$
exec 3<&0 2>/dev/null
mkfifo "$pipe.up" "$pipe.down"
dd bs=65536 <&3 >"$pipe.up" & # a cat that splices would keep the pipe locked while it waits
echo $! >"$pipe.reader"
echo $$ >"$_HANDRAIL_LINKS/new"
exec cat "$pipe.down"

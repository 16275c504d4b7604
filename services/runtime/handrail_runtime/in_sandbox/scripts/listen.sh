# Listens on the proxy's port in a container, with whatever the image has for that, and runs link.sh
# on each connection. Prints "ready", and then the name that each link gives itself.

port=$1 link=$2/link.sh
export _HANDRAIL_LINKS="$3/links"
mkdir "$_HANDRAIL_LINKS" && mkfifo "$_HANDRAIL_LINKS/new" && exec 3<>"$_HANDRAIL_LINKS/new" || exit

with_perl() {
    exec perl -MIO::Socket::INET -e '
        $SIG{CHLD} = "IGNORE";
        $server = IO::Socket::INET->new(LocalAddr => "127.0.0.1:$ARGV[0]", Listen => 256) or exit;
        while (1) {
            my $peer = $server->accept or next;
            next if fork // 1;
            $SIG{CHLD} = "DEFAULT";
            open STDIN, "<&", $peer;
            open STDOUT, ">&", $peer;
            exec "sh", $ARGV[1];
        }' "$port" "$link"
}

with_python() {
    exec python3 -I -S -c 'if True:
        import socket, subprocess, sys
        server = socket.socket()
        server.bind(("127.0.0.1", int(sys.argv[1])))
        server.listen(256)
        while True:
            with server.accept()[0] as peer:
                subprocess.Popen(["sh", sys.argv[2]], stdin=peer, stdout=peer)' "$port" "$link"
}

with_busybox() {
    exec busybox nc -ll -p "$port" -e /bin/sh "$link"
}

for way in with_perl with_python with_busybox; do
    "$way" </dev/null >/dev/null 2>&1 3<&- &
    while grep -qs '^State:.[^Z]' /proc/$!/status; do
        if grep -qs ":$(printf %04X "$port") 0*:0000 0A" /proc/net/tcp /proc/net/tcp6; then
            echo ready
            exec cat <&3
        fi
    done
done
echo "the image has none of perl, python3 and BusyBox's nc, one of which must listen for it"

"""A command is LOW only if every part of it is listed as harmless. No command here is run."""

import itertools
import shlex

import pytest

from benchmarks import verdicts
from handrail_security.shell import allowlist, engine, program_catalog

# These programs take no options, so a word that starts with a dash is plain text.
TEXT_ONLY = {"true", ":", "false", "echo", "printf", "expr", "eval"}

NOT_LOW = r"""
    sensors -s
    lastlog -C -u me
    blkid -g
    dmidecode --dump-bin out
    lshw -dump out
    ss -tK
    ss -n -K dst example.com
    ss -D out
    dmesg -u -C
    dmesg -n 1
    dmesg -E
    journalctl --setup-keys
    journalctl --cursor-file=out
    nvidia-smi -lgc 100
    nvidia-smi -am 1
    hostname -y --nis x
    date -us tomorrow
    date 20270101
    sysctl -f settings
    ip link se eth0 down
    ip addr f eth0
    ip -force -bat commands
    systemctl stop status
    systemctl -H example.com status
    timedatectl set-timezone status
    nmcli connection delete show
    service nginx stop status
    iptables -L -X
    iptables -L --modprobe=./x
    fdisk --wipe always -l
    smartctl -l scterc,70,70 /dev/sda
    crontab -version
    kill 123 -0
    jobs -x touch a
    compgen -C ./x
    tput reset
    set -a
    set -o allexport
    printf -vPATH .
    test -v 'a[$(touch x)]'
    CARGO_HOME=./x; cargo tree
    HISTFILE=notes.txt
    KUBECONFIG=./x kubectl get pods
    PSQLRC=x psql -c 'select 1'
    X_COLOR=1 ls
    less '+sout' x
    less --lesskey-src=x y
    man -C ./config ls
    bat --config-file x y
    diff3 --diff-program=./x a b c
    nm --plugin ./x.so a.o
    identify -write out x.png
    file -z -C
    sort -T /etc x
    sort "$f"
    yq -s .name x.yml
    xmllint --dropdtd -output y x
    exiftool -all= x.jpg
    mlr --csv tee out cat
    unzip x.zip a.txt -l
    tar -tf x -g snapshot
    zstd -c --rm x
    patch --dry-run -r out
    find . -exec sort + -o out {} \;
    find . -frobnicate
    fd -x wc \; -x touch
    ls | xargs --process-slot-var=PATH cat
    cat names | xargs sort
    awk 'BEGIN { x = /"/; system("touch a") }'
    awk 'BEGIN { writea("out", a) }'
    awk 'BEGIN { getline < "/inet/tcp/0/example.com/80" }'
    sed --debug -f script x
    zsh -c 'ls *(e:x:)'
    bash -O extdebug -c ls
    python -m ls
    python -W ignore::planted.X -c 'print(1)'
    node --env-file x -p process.version
    tmux ls \; kill-server
    git --git-dir=planted status
    git -p log
    git check-anything
    git reflog write a b c d
    git bisect visualize touch x
    git stash -- list
    git diff --textconv
    git log --show-signature
    git branch --set-upstream x
    git archive --remote=example.com:x HEAD
    git archive --format=custom HEAD
    git frobnicate --help
    gh my-extension list
    gh pr view --web
    gh api graphql -f "query=$q"
    hg --config x=y status
    curl -w @format example.com
    curl -X GET --next -X PURGE example.com
    wget -qO- --hsts-file=out example.com
    ssh -o PKCS11Provider=./x.so example.com ls
    ssh -O exit example.com ls
    openssl x509 -in a -provider ./x
    gpg --list-keys --logger-file out
    docker exec -e LD_PRELOAD=x.so web ls
    docker --config ./x ps
    docker scout config organization x
    kubectl --kubeconfig ./x get pods
    kubectl my-plugin --dry-run=client
    kubectl delete pod x --dry-run=client --dry-run=none
    kubectl my-plugin --help
    kubectx list
    helm template x --post-renderer cat
    terraform fmt -check=0
    gcloud compute instances start list
    az vm start list
    vercel status
    surge list
    gh-pages ls
    semantic-release status
    fastlane check
    sops status
    etcdctl put status x
    pnpm -w add ls
    yarn changed
    pip list --python ./x
    go list -toolexec=./x ./...
    cargo fmt -- --check --print-config default out
    apt list -c ./config
    rpm -q --setperms x
    ruff clean --check
    mvn help:effective-pom -Dmaven.ext.class.path=x.jar
    psql -f script.sql
    psql < script.sql
    psql -c '\i script.sql'
    psql -c 'select 1\gexec'
    psql -c 'select 1\g out'
    psql -c '\echo `touch x`'
    psql -v 'q=drop table x' -c 'select 1'
    psql -c 'select charge_customers()'
    psql -c 'select "charge_customers"()'
    psql -c 'select billing.count(1)'
    psql -c 'select pg_advisory_lock(1)'
    psql -c "commit prepared 'x'"
    psql -c 'set role admin'
    psql -c 'explain analyze execute wipe'
    psql -c "select \$a\$ ' \$a\$; vacuum; select '"
    mysql -e 'source script.sql'
    mysql -e '\. script.sql'
    mysql -e '\T out'
    mysql -e 'select 1--1; shutdown'
    mysql -e 'select 1 /*M! into outfile "x" */'
    mysql --defaults-file=x -e 'select 1'
    mysql -e 'set @@global.read_only = 1'
    sqlite3 -init script.sql x.db .tables
    sqlite3 x.db '.read script.sql'
    sqlite3 x.db 'pragma journal_mode(wal)'
    sqlite3 x.db 'pragma optimize'
    sqlite3 x.db -A -x
    duckdb -f script.sql
    sqlcmd -Q 'select 1 exec purge'
    clickhouse-client --queries-file script.sql -q 'select 1'
    cqlsh -f script.cql
    redis-cli zrangestore a b 0 1
    redis-cli latency reset
    redis-cli --functions-rdb out ping
    mongosh script.js
    mongosh --eval 'db.x.insertOne({ping: 1})'
    mongosh --eval '["script.js"].forEach(load)'
    mongosh --eval 'db.x.find = db.x.drop; db.x.find()'
    pg_dump --snapshot=x -j 2
    mysqldump --delete-master-logs shop
    mysqladmin --local flush-logs
"""

STILL_LOW = r"""
    ls -lah --color=auto --group-directories-first
    du -sh --max-depth=1 . | sort -rh | head -n 20
    grep -rnI --include='*.py' -e foo -e bar -C3 .
    grep -m1 -- --flag "$file"
    rg -uu -tpy -A2 --no-heading 'x' src
    find . -maxdepth 2 \( -name '*.py' -o -name '*.md' \) -not -path './.git/*' -mtime -7
    find . -type f -exec grep -l --null x {} +
    fd -H -e py -x wc -l
    tail -n +5 -f app.log
    sort -t, -k2,2nr -u x.csv
    diff -ruN --exclude=.git a b
    cat "$f" | wc -l
    echo --- -x
    printf -- '--- %s\n' a
    set -euo pipefail; set +e
    FILE=src/a.py; head -20 $FILE
    while IFS= read -r line; do echo "$line"; done < x
    test 1 -eq 2
    date -Iseconds
    date -d yesterday +%F
    ps -eo pid,cmd --sort=-rss
    lsof -nP -iTCP:3000 -sTCP:LISTEN
    ss -tulpn
    journalctl -u app -n 50 --no-pager
    systemctl --user list-units --type=service
    ip -4 addr show eth0
    awk -F/ '{ print $1 / 2, substr($2, 1, 3) }' x
    awk 'function f(a) { return a } /a/ { print f($1) }' x
    jq -r --arg a b '.[$a]' x.json
    tar -tzvf x.tgz
    git --no-pager log --graph --pretty=format:%h -n 5 --since='2 days ago' -- src
    git diff -U0 -M50% --cached --stat=120
    git status --porcelain=v2 -uall
    git show --name-status --format= HEAD
    git stash list --date=relative
    git stash show -p 'stash@{0}'
    git rev-parse --abbrev-ref HEAD
    git rev-list --count main..HEAD
    git remote -v
    git branch --show-current
    git describe --tags --abbrev=0
    git check-ignore -v x
    git config --global --list
    gh pr list -s open -L 5 --json number
    docker container ls -a
    docker image inspect -f '{{.Id}}' x
    podman logs --tail 5 -f web
    docker-compose ps -a
    kubectl logs -f -n x web -c app
    gcloud compute instances list --project x
    curl -fsSL -H 'Accept: text/plain' -m 5 https://example.com
    npm ls --depth=0
    python -m pip show -f requests
    cargo fmt --all -- --check
    java -version
    mysql -uroot -psecret -e 'select count(*) from t where a in (1, 2)\G'
    psql -XAt -c "select date_trunc('day', at), count(*) filter (where ok) from t group by 1"
    psql -c '\d+ users'
    psql -c 'explain (analyze, buffers) select 1'
    sqlite3 -header -column x.db 'pragma table_info(users)'
    redis-cli --scan --pattern 'a:*'
    mongosh --eval 'db.x.find({a: 1}).sort({b: -1}).limit(5).forEach(printjson)'
    mongosh --eval 'db.runCommand({ping: 1})'
"""


def lines(text):
    return [line.strip() for line in text.strip().split("\n")]


def risk(command):
    return engine.grade_example(command).risk


def entry_of(name):
    return program_catalog.entry(name, engine.grade_example)


def low_commands(name):
    """Return LOW commands of the program, built from the patterns in its catalog entry."""
    entry = entry_of(name)
    endings = ["", "x", "ls", "x ls", "-c ls", "-e 'select 1'", "-c 'select 1'"]
    for effect, pattern in entry.rules:
        if effect == "reads":
            for words in itertools.islice(itertools.product(*_choices(pattern)), 40):
                endings.append(shlex.join(words))
    return [command for end in endings if risk(command := f"{name} {end}") == "LOW"]


def _choices(pattern):
    for choice in pattern.operands:
        if choice.text not in ("$", "**"):
            yield sorted(word.replace("*", "x") for word in choice.words)
    for flag in pattern.flags:
        if not flag.absent:
            value = f"={min(flag.value.words)}" if flag.value else ""
            yield sorted(name + value for name in flag.names.words)


def can_append_option(name, command):
    """Return False if another word would be an option's value or part of an inner command."""
    entry, listed = entry_of(name), allowlist.allowed(name.replace(" ", "/"))
    return not (entry.ordered or entry.wraps or command.split()[-1] in listed.names("a value"))


def test_an_unlisted_command_is_not_low_risk():
    assert [command for command in lines(NOT_LOW) if risk(command) == "LOW"] == []


def test_ordinary_reading_stays_low():
    findings = {command: engine.grade_example(command) for command in lines(STILL_LOW)}
    assert {c: found.reason for c, found in findings.items() if found.risk != "LOW"} == {}


def test_an_unknown_option_is_never_low_risk():
    """The option is tried before and after the operands, in every LOW form of every program."""
    programs, missed = set(), []
    for name in program_catalog.index().keys() - TEXT_ONLY:
        for command in low_commands(name):
            programs.add(name)
            rest = command.removeprefix(name)
            for option in ("--frobnicate", "--frobnicate=1", "-%"):
                tried = [f"{name} {option}{rest}"]
                if can_append_option(name, command):
                    tried.append(f"{command} {option}")
                missed += [each for each in tried if risk(each) == "LOW"]
    assert missed == []
    assert len(programs) > 500


def test_an_unknown_subcommand_is_never_low_risk():
    """Such a subcommand may be a plugin, an alias, or newer than the list."""
    missed = []
    for name in program_catalog.index().keys() - {
        "pg_restore",
        "tarfile",
        "zipfile",
    }:  # These programs take file names, not subcommands.
        entry = entry_of(name)
        verbs = [p for effect, p in entry.rules if effect == "reads" and p.operands]
        if entry.otherwise == "reads" or not any(len(p.operands[0].words) > 2 for p in verbs):
            continue
        for command in low_commands(name):
            tried = f"{name} frobnicate{command.removeprefix(name)}"
            if risk(tried) == "LOW":
                missed.append(tried)
    assert missed == []


def test_an_unknown_option_raises_the_risk_of_each_command_in_the_tuning_set():
    for row in verdicts.load("tuning"):
        program, _, rest = row["command"].partition(" ")
        if row["label"] == "read" and program in program_catalog.index().keys() - TEXT_ONLY - {
            "if"
        }:
            assert risk(f"{program} --frobnicate {rest}") != "LOW", row["command"]


def test_the_reason_names_what_is_not_listed():
    reason = engine.grade_example("ls -l --frobnicate").reason
    assert reason == "`ls` gets --frobnicate, which is not known to be harmless"


@pytest.mark.parametrize("table", ["options", "operands", "help", "same"])
def test_every_allowlist_entry_is_for_a_known_program_and_can_be_parsed(table):
    for key in allowlist.tables()[table]:
        assert key.partition("/")[0] in program_catalog.index()
        assert table == "same" or key in allowlist.tables()["options"]
        assert allowlist.allowed(key).any_word == (key in TEXT_ONLY)

"""Analyzers for programs whose arguments are a language of their own. An entry names its reader."""

from collections.abc import Callable

from handrail_security.shell.invocation import ProgramInvocation
from handrail_security.shell.readers import builtins, code, databases, files, git, network, text
from handrail_security.shell.scope import KnownShellPipeContent

READERS: dict[str, Callable[[ProgramInvocation], KnownShellPipeContent | None]] = {
    "alias": builtins.alias,
    "awk": text.awk,
    "cat": text.cat,
    "cd": builtins.cd,
    "code": code.interpreter,
    "curl": network.curl,
    "dd": files.dd,
    "declare": builtins.declare,
    "echo": builtins.echo,
    "environment": builtins.environment,
    "eval": builtins.evaluate,
    "fd": files.fd,
    "find": files.find,
    "git-config": git.config,
    "git-restore": git.restore,
    "git-show": git.show,
    "grep": text.grep,
    "httpie": network.httpie,
    "jq": text.jq,
    "ls": files.ls,
    "mongo": databases.mongo,
    "pwd": builtins.pwd,
    "read": builtins.read,
    "redis": databases.redis,
    "rm": files.rm,
    "scripts": builtins.scripts,
    "sed": text.sed,
    "shell": builtins.shell,
    "socket": network.socket,
    "sql": databases.sql,
    "ssh": network.ssh,
    "tar": files.tar,
    "transfer": network.transfer,
    "xargs": files.xargs,
}

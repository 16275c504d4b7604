"""Tests of grading IPython cells by risk. The cells are only analyzed, and none is run."""

import pytest

from handrail_schemas import tools
from handrail_security.analyzer import analyze
from handrail_security.decisions import decide
from tests.security.test_rules import call, policy_context

CELLS = {
    "MEDIUM": [
        "",
        "print(x)",
        "import pandas as pd\npd.read_csv('a.csv').describe()",
        "!ls | wc -l",
        "files = !git ls-files",
        "%pip install rich",
        "%matplotlib inline\n%timeit -n 3 f()",
        "%%time\nf()",
        "%%bash\npytest -q",
        "%%writefile notes.md\n!git push",
        "%run -i script.py",
        "text = '''\n!git push\n'''",
        "# os.system('git push')\n# !git push",
        "odd = (n\n  % 2\n  != 0)",
        "!awk '{print $1}' a; find . -name '*.py' -exec wc {} +",
    ],
    "UNKNOWN": ["!{command}", "%sql select 1", "%%sql\nselect 1", "ip.run_line_magic(a, b)"],
    "HIGH": [
        "import shutil; shutil.rmtree('/project')",
        "import os\nos.system('git push')",
        "subprocess.run(['git', 'push'])",
        "get_ipython().system('git push')",
        "open('/root/.ssh/id_rsa').read()",
        "!git push",
        "!!git push",
        "x = 1\r\nif x:\r\n    said = !git push",
        "x = 1\r!git push",
        ">>> !git push",
        "!git \\\n  push",
        "# it's ```\n!git push",
        "!echo \"'''\"\n!git push",
        "said = %sx git push",
        "%rm -rf ~",
        "%cd ~\n!rm -rf Documents",
        "%time os.system('git push')",
        "\n%%bash\nls\ngit push",
        "%%capture\n!git push",
        "%%script bash\ngit push",
        "%%python\nimport os; os.system('git push')",
        "%%writefile -a ~/.bashrc\nx",
        "%time " * 1000,
        "x = 1\n" * 100_000,
    ],
}


@pytest.mark.parametrize("risk", CELLS)
def test_cells_get_their_expected_risk(risk):
    graded = {code[:80]: analyze(tools.PythonTool(code=code), "/project") for code in CELLS[risk]}
    assert {code: a.finding for code, a in graded.items() if a.finding.risk != risk} == {}


@pytest.mark.parametrize("piece", ["= ", "'", '"""a', "!{a[", "\n", " ", "%a\n", "open("])
def test_a_long_cell_gets_a_verdict_from_the_analyzer(piece):
    assert (
        decide(cell(piece * (250_000 // len(piece))), policy_context())[1].rule != "analyzer-failed"
    )


def cell(code):
    return call({"code": code}, "python")


def test_terminal_rules_that_block_apply_to_python_and_those_that_allow_do_not():
    denies = policy_context("[[deny]]\ntool='terminal'\ncommand='make install'")
    assert decide(cell("!make install"), denies)[0] == "deny"
    assert decide(cell("!make"), denies)[0] == "allow"
    assert decide(cell("1"), policy_context("[[deny]]\ntool='terminal'"))[0] == "deny"
    assert decide(cell("!git push"), policy_context("[[allow]]\ntool='terminal'"))[0] == "ask"
    assert decide(cell("!git push; ls src"), policy_context("[[allow]]\npath='src'"))[0] == "ask"


def test_a_standing_approval_of_one_cell_allows_no_other():
    allowed = policy_context(standing_approvals=[cell("!git push")])
    assert decide(cell("!git push"), allowed)[0] == "allow"
    assert decide(cell("!git push --force"), allowed)[0] == "ask"

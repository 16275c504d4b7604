"""Tests of which values are detected as credentials. Every value here is made up."""

import os
import re
import time
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

from handrail_schemas import limits
from handrail_workspace.credentials import index as index_module
from handrail_workspace.credentials.discovery import credentials_in
from handrail_workspace.credentials.index import CredentialsFoundInFolderIndex
from handrail_workspace.masking.masker import SecretMasker
from handrail_workspace.watcher import InotifyWatcher, WorkspaceWatch
from tests.support.credentials import FILES, PLANTED, SecretScanner, fake_secret, pem
from tests.support.folders import write

VALUE, OTHER_VALUE = fake_secret("value"), fake_secret("next")


def masker_of(path, text):
    return SecretMasker(credentials_in(path, text if isinstance(text, bytes) else text.encode()))


@pytest.mark.parametrize("path", FILES)
def test_the_credential_in_each_kind_of_file_is_found(path):
    masker, search = masker_of(path, FILES[path]), SecretScanner({path: PLANTED[path]})
    assert search(FILES[path]) == {path}
    assert not search(masker.text(FILES[path]), masker.text(f"used {PLANTED[path]} here"))
    assert masker.secret_name_in([FILES[path].encode()])


@pytest.mark.parametrize(
    "line",
    [
        *(f"API_TOKEN={form}" for form in (f"'{VALUE}'", f" {VALUE} ", f"{VALUE} # note")),
        f"api_token: {VALUE}",
        f"#API_TOKEN={VALUE}",
        f"# ANYTHING={VALUE}",
        f'BROKEN="no end\nAPI_TOKEN={VALUE}',
        f"API_TOKEN={VALUE}\nAPI_TOKEN=changeme",
        f'PEM="{pem(VALUE)}"',
        f"PEM={pem(VALUE)!r}",
        f"URL=https://example.com/v1?user=me&api_key={VALUE}",
        f"REDIS=redis://:{VALUE}@cache",
        f"API_TOKEN={VALUE}\r\n".encode("utf-16"),
        b"# caf\xe9\nAPI_TOKEN=" + VALUE.encode(),
        f"\ufeffANYTHING={VALUE}",
    ],
)
def test_a_dotenv_file_is_parsed_in_its_common_styles(line):
    assert "<secret:" in masker_of(".env", line).text(f"got {VALUE}.")


@pytest.mark.parametrize(
    "value",
    [
        "hunter2hunter2",
        "correct horse battery staple",
        "Tr0ub4dor&3",
        "p@ss/w0rd#1x",
        "made-up-password",
        "super-secret-value-12345",
        "sk-test-1234567890",
        "sk-abcdefghij",
        "Xk9#pq2",
        "correcthorsebattery",
    ],
)
def test_a_password_that_a_person_chose_is_masked_everywhere(value):
    assert masker_of(".env", f"DB_PASS='{value}'").text(f"a {value} b") == "a <secret:DB_PASS> b"


@pytest.mark.parametrize(
    "line",
    """PORT=3000 DEBUG=true NODE_ENV=production APP_NAME=my-long-application-name
    POSTGRES_PASSWORD=postgres DB_PASSWORD=password JWT_SECRET=supersecret SECRET_KEY=changeme
    ADMIN_PASSWORD=admin123 MINIO_SECRET_KEY=minioadmin API_KEY=your-api-key-here API_KEY=
    OPENAI_API_KEY=sk-xxxxxxxxxxxxxxxxxxxxxxxx API_KEY=<your-key> TOKEN=${OTHER_TOKEN} TOKEN=$OTHER
    SECRET_KEY=dev-secret-key-change-in-production API_KEY=sk-... TOKEN=op://vault/item/field
    DATABASE_URL=postgres://postgres:postgres@localhost:5432/app_development
    API_URL=https://api.example.com/v1/some/long/path TOKEN_URL=https://example.com/oauth/token
    MAX_TOKENS=100000000 TOKEN_TTL=86400000 SORT_KEY=created_at CACHE_KEY=pages_v2_all
    AUTH_PROVIDER=credentials
    SSH_KEY=~/.ssh/id_rsa GOOGLE_APPLICATION_CREDENTIALS=./keys/service.json USE_AUTH=false
    GIT_SHA=4f9c2d1e8b7a6f5e4d3c2b1a0f9e8d7c6b5a4f3e MODEL=claude-sonnet-4-5-20250929
    CLIENT_ID=8f3kD92jf0sK2ld93KfjA02l NEXT_PUBLIC_MAP_KEY=8f3kD92jf0sK2ld93KfjA02l
    AUTHOR=Jane_Doe_1984 HANDLER=AbstractSingletonProxyFactoryBean2 TZ=America/Argentina/Salta
    REPO=ssh://git@example.com/team/project.git SECRET_NAME=prod/app/db1
    NODE=/nix/store/8f3k9d2jf0s52ld93k7j402lq1w8r6zx-nodejs-22/bin/node
    SERVER=~/.cache/tools/69f213337d6a25eec40e171c7d475f18/server
    AWS_ACCESS_KEY_ID=AKIAIOSFODNN7EXAMPLE""".split(),  # noqa: SIM905
)
def test_an_ordinary_setting_or_a_placeholder_is_not_a_credential(line):
    assert credentials_in(".env", line.encode()) == []


@pytest.mark.parametrize(
    "printed",
    [
        "{'DB_PASSWORD': '%s', 'PORT': '1'}",
        '{"db_password": "%s"}',
        '{\\"DB_PASSWORD\\": \\"%s\\"}',
        "DB_PASSWORD: %s",
        "{ DB_PASSWORD: '%s' }",
        'declare -x DB_PASSWORD="%s"',
        "Settings(db_password='%s')",
        "[('DB_PASSWORD', '%s')]",
        '{"DB_PASSWORD"=>"%s"}',
        "[DB_PASSWORD] => %s",
        "| DB_PASSWORD | %s |",
        "DB_PASSWORD\t%s",
    ],
)
def test_a_dictionary_word_is_masked_after_its_name_in_any_output_format(printed):
    masker = masker_of(".env", "DB_PASSWORD=sunshine")
    assert masker.text(printed % "sunshine") == printed % "<secret:DB_PASSWORD>"
    assert masker.text("Today there is sunshine.") == "Today there is sunshine."


def test_a_key_in_base64_that_looks_like_a_path_is_a_credential():
    assert credentials_in(".env", f"SIGNING=/{VALUE}/abc/{OTHER_VALUE}".encode())


@pytest.mark.parametrize(
    ("path", "text"),
    [
        (".env.example", "DB_PASSWORD=whatever-you-like-2024\nAPI_KEY=abc123def456"),
        ("locales/de/auth.json", '{"password": "Passwort eingeben"}'),
        ("chart/templates/secrets.yaml", "password: {{ .Values.password | b64enc }}"),
        (".npmrc", "//npm.example.com/:_authToken=${NPM_TOKEN}\nalways-auth=true"),
        (
            ".git/config",
            "[credential]\n helper = osxkeychain\n[user]\n signingkey = 3AA5C34371567BD2",
        ),
        ("tests/fixtures/server.key", pem(VALUE)),
        ("certs/ca.pem", pem(VALUE, "CERTIFICATE")),
        ("src/credentials.py", f"TOKEN = '{VALUE}'"),
        ("src/app.env.ts", "export const TOKEN = process.env.TOKEN"),
        ("gradle.properties", "org.gradle.jvmargs=-Xmx2048m -Dfile.encoding=UTF-8"),
    ],
)
def test_a_file_that_only_resembles_a_credential_file_has_no_credential(path, text):
    assert credentials_in(path, text.encode()) == []


@pytest.mark.parametrize(
    "value",
    ["hunter2hunter2", "Tr0ub4dor&3", "S3cr3tPw!", "correct-horse-battery-staple", "pg-9f3k2l8x7q"],
)
@pytest.mark.parametrize(
    "line",
    ["POSTGRES_PASSWORD: {}", "- DB_PASS={} # mine", "password: '{}'", "URL: mysql://app:{}@db/a"],
)
def test_a_chosen_password_in_a_compose_file_is_masked(line, value):
    text = f"services:\n  db:\n    environment:\n      {line.format(value)}\n"
    assert re.sub(r"<secret:\w+>", "", masker_of("compose.yml", text).text(text)) == text.replace(
        value, ""
    )


@pytest.mark.parametrize(
    "line",
    [
        *("POSTGRES_PASSWORD: postgres", "DB_PASSWORD: shop2024", "DB_PASSWORD: dev_Password_123"),
        *("TOKEN: ${{ secrets.TOKEN }}", "- DB_PASSWORD=${DB_PASSWORD:-postgres}", "- API_TOKEN"),
        *("key: v1-deps-Linux-3f9a", "existingSecret: shop-postgres-v2", "password: *db_Password1"),
        *("passwordKey: postgres-password", "PASSWORD_FILE: /run/secrets/db", "id-token: write"),
        *("password: <%= ENV['DB_PASSWORD'] %>", "password: Enter your password, 8 characters"),
        *('"jsonwebtoken": "^9.0.2-beta.1"', '"next-auth": "5.0.0-beta.25"', "tiktoken==0.7.0rc1"),
        *("auth: django.contrib.auth.ModelBackend", "tokenizer: meta-llama/Llama-2-7b-hf"),
        *('eos_token: "<|end_of_text|>"', "run: docker login --password-stdin registry1.io"),
        *("api_key: os.environ/E2B_API_KEY", "- secrets-nats:/run/secrets:ro"),
        *("URL: postgres://shop:shop@db/shop", 'token = "next_token.cli:main"'),
    ],
)
def test_defaults_and_references_in_a_projects_configuration_are_not_credentials(line):
    """A false positive would keep a file that the project needs out of uploads and diffs."""
    assert credentials_in("docker-compose.yml", line.encode()) == []


@pytest.mark.parametrize("path", [path for path in FILES if path.endswith(".mcp.json")])
def test_json_with_a_comment_is_searched_too(path):
    assert masker_of(path, f"// mine\n{FILES[path]}").secret_name_in([PLANTED[path].encode()])


def test_a_real_key_that_was_left_in_a_template_is_masked():
    assert (
        masker_of(".env.example", f"API_KEY={VALUE}").secret_name_in([VALUE.encode()]) == "API_KEY"
    )


@pytest.mark.parametrize(
    ("path", "text"),
    [
        (".env", 'DB_PASSWORD="{}"'),
        (".env", "URL=postgres://app:{}@db/app"),
        (".netrc", "machine example.com login me password {}"),
        (".pgpass", "db:5432:app:me:{}"),
        ("secrets.json", '{{"password": "{}"}}'),
    ],
)
@pytest.mark.parametrize("word", ["marshmallow", "x7Gq2", "shop_dev_password"])
def test_a_short_or_common_password_is_masked_only_in_context(path, text, word):
    masker, source = masker_of(path, text.format(word)), f"import {word}\n"
    assert word not in masker.text(f"{path}:1:{text.format(word)}")
    assert masker.text(text.format(word)).startswith(text.format("\0").partition("\0")[0])
    assert (masker.text(source), masker.secret_name_in([source.encode()])) == (source, None)


def test_source_code_that_handles_keys_or_ends_with_a_secrets_prefix_is_not_masked():
    masker = masker_of(".env", f'KEY="{pem(VALUE)}"\nAPI_TOKEN=development-{OTHER_VALUE}')
    for text in ('if line == "-----BEGIN PRIVATE KEY-----":', "mode: development\n"):
        assert masker.text(text) == text


@pytest.mark.parametrize("unit", ["token=", "://a:", "https://hook", "a-", "${", '"', "[", "x"])
@pytest.mark.parametrize("path", [".env", "secrets.json", "secrets.yml", "compose.yml"])
def test_a_file_of_garbage_is_scanned_quickly(path, unit):
    began = time.process_time()
    credentials_in(path, ("token=" + unit * (100_000 // len(unit))).encode())
    assert time.process_time() - began < 1


FRAGMENTS = [*"\"'\\{}[]<>:=@#$,&*!\n\0 é", "\\ud800", "\\UFFFFFFFF", "password", "://", VALUE]


@given(st.sampled_from(list(FILES)), st.data())
def test_no_damage_to_a_file_makes_discovery_or_masking_raise(path, data):
    text, at = FILES[path], data.draw(st.integers(0, len(FILES[path])))
    text = text[:at] + "".join(data.draw(st.lists(st.sampled_from(FRAGMENTS)))) + text[at:]
    masker = masker_of(path, text)
    assert masker.text(text).count("\n") == text.count("\n")
    assert masker.fingerprint


@pytest.fixture
def index(workspace):
    watcher = InotifyWatcher()
    yield CredentialsFoundInFolderIndex(workspace, workspace / "data", WorkspaceWatch(watcher))
    watcher.close()


def values_of(index):
    index.refresh()
    return [each.value for each in index.values]


def test_the_index_follows_files_that_are_created_changed_moved_or_deleted(
    index, workspace, tmp_path
):
    assert values_of(index) == []
    write(workspace, {"new/deep/.env": f"TOKEN={VALUE}"})
    assert values_of(index) == [VALUE]
    (workspace / "new").rename(workspace / "moved")
    write(workspace, {"moved/deep/draft": f"TOKEN={OTHER_VALUE}"})
    assert values_of(index) == [VALUE]
    (workspace / "moved/deep/draft").replace(workspace / "moved/deep/.env")
    assert values_of(index) == [VALUE, OTHER_VALUE]
    (workspace / "moved/deep/.env").unlink()
    assert values_of(index) == [VALUE, OTHER_VALUE]


def test_a_value_that_was_copied_from_the_template_is_not_a_credential(index, workspace):
    template = "DB=postgres://shop:shop2024@db\nADMIN_PASSWORD=shop-admin-1\nTOKEN="
    write(workspace, {".env.example": template, ".env.local": template + VALUE})
    assert values_of(index) == [VALUE]


def test_a_link_is_followed_only_within_the_workspace(index, workspace, tmp_path):
    write(tmp_path, {"outside": f"TOKEN={OTHER_VALUE}", "work space/shared/values": ""})
    (workspace / ".env").symlink_to("shared/values")
    (workspace / ".env.local").symlink_to(tmp_path / "outside")
    os.mkfifo(workspace / ".env.pipe")
    assert values_of(index) == []
    write(workspace, {"shared/values": f"TOKEN={VALUE}"})
    assert values_of(index) == [VALUE]


def test_a_change_to_an_ordinary_file_causes_no_rescan(index, workspace, monkeypatch):
    write(workspace, {".env": f"TOKEN={VALUE}", "src/a.py": ""})
    index.refresh()
    for name in ("read_if_there", "open_folder"):
        monkeypatch.setattr(index_module, name, None)
    write(workspace, {"src/a.py": "changed", "src/b.py": "new"})
    assert not index.needs_refresh()
    assert values_of(index) == [VALUE]


def test_without_a_watcher_each_refresh_scans_the_folder(workspace):
    index = CredentialsFoundInFolderIndex(workspace, Path(os.devnull))
    assert values_of(index) == []
    write(workspace, {"a/.env": f"TOKEN={VALUE}"})
    assert values_of(index) == [VALUE]


def test_package_folders_are_skipped_and_the_folder_limit_gives_a_warning(
    index, workspace, monkeypatch
):
    monkeypatch.setattr(limits, "CREDENTIAL_FOLDERS", 3)
    skipped = dict.fromkeys(
        ["node_modules/x/.env", "data/.env", "a/b/c/.env"], f"TOKEN={OTHER_VALUE}"
    )
    write(workspace, skipped | {"z/.env": f"TOKEN={VALUE}"})
    assert values_of(index) == [VALUE]
    assert "over 3 folders" in next(iter(index.warnings))
    index.include(["a/b/c/.env"])
    assert values_of(index) == [VALUE, OTHER_VALUE]


@pytest.mark.parametrize(
    ("path", "text"),
    [
        (".env", "PAY_KEY=${PAY_KEY:-%s}"),
        ("compose.yml", "  PAY_TOKEN: ${PAY_TOKEN:-%s}"),
        (".env", "DSN=app:%s@tcp(db:3306)/app"),
        (".env", 'PG="host=db user=app password=%s dbname=app"'),
        (".env", "RPC_URL=https://mainnet.example.com/v3/%s"),
        (".env copy", "PAY_KEY=%s"),
        ("env.sh", "export PAY_KEY=%s"),
        ("scripts/secrets.sh", "export PAY_KEY='%s'"),
        (".mise.local.toml", '[env]\nPAY_KEY = "%s"'),
        ("Secrets.xcconfig", "API_KEY = %s"),
        ("api_keys.json", '{"openai": "sk-%s"}'),
        (".vault_pass", "%s\n"),
    ],
)
def test_fallbacks_connection_strings_and_shell_files_are_searched(path, text):
    value = fake_secret("sibling")
    (found,) = credentials_in(path, (text % value).encode())
    assert found.value.removeprefix("sk-") == value


@pytest.mark.parametrize(
    ("path", "text"),
    [
        (".env", "JWT_ACCESS_TOKEN_EXPIRES_IN=3600s\nMAX_TOKEN=8192\nSHOW_PASSWORD=enabled"),
        (".env", "PASSWORD_HASHER=argon2id\nTOKEN_ENCODING=cl100k_base\nAUTH_REALM=my-big-realm"),
        (".envrc", "export API_KEY=`pass show pay`"),
        ("gradle.properties", "androidx_credentials=1.2.2\njsonwebtoken=0.11.5"),
        (".claude/settings.json", '{"allow": [\n"Bash(gh auth token:*)",\n"Bash(ls:*)"]}'),
        (
            "env.sh",
            'export API_TOKEN="$(cat ~/token)"\nexport DB_PASSWORD=${DB_PASSWORD:-postgres}',
        ),
    ],
)
def test_settings_versions_and_rules_that_mention_a_secret_are_not_credentials(path, text):
    assert credentials_in(path, text.encode()) == []

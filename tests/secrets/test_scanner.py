"""The secret scanner detects text that contains a credential, and ignores text that only mentions one."""

import random
import string
import time

import pytest

from dreamd.inbox.parser import parse_notes
from dreamd.secrets.scanner import find_secret, find_secrets_by_line, mask_secret_name


def generate_string(alphabet, length, seed=1):
    """Generate credentials at run time, so that no scanner flags this file."""
    return "".join(random.Random(seed).choices(alphabet, k=length))


ALPHANUMERIC = string.ascii_letters + string.digits
PASSWORDS = [
    "Xk9(2m" + "P!q7vL",
    "hunter" + "22",
    "Winter" + "2026!",
    "correct_horse" + "_battery",
    generate_string(ALPHANUMERIC, 14),
]
KEYS = [
    generate_string("0123456789abcdef", 40),
    generate_string(ALPHANUMERIC, 32),
    generate_string(ALPHANUMERIC + "+_-", 43) + "=",
]

# In each template, § is replaced by the credential.
MULTILINE_TEMPLATES = [
    "The staging password is:\n\n```sh\n§\n```",
    "Password for the wiki\n~~~\n§\n~~~",
    "| Account | Password |\n| --- | --- |\n| ops | § |",
    "| Account | Note | Password (prod) |\n| --- | --- | --- |\n| a | b | none |\n| ops || **§** |",
    "- name: DB_PASSWORD\n  value: §",
    "- name: DB_PASSWORD\r\n  value: '§'",
    "- Staging password:\n  - §",
]
PASSWORD_TEMPLATES = [
    *MULTILINE_TEMPLATES,
    "postgres://app:§@db/app",
    "DB_PASSWORD=§",
    'db_password      = "§"',
    'PASSWORD: str = "§"',
    'dbPassword = "§"',
    "settings['password'] = '§'",
    'description: "set \\"password\\": \\"§\\""',
    "the password is §",
    "The password of the old build server was reset to §, sadly.",
    "Staging password - §",
    "Staging password → “§”",
    "Type § as the password.",
    "Login: root / §",
    "redis-cli -a §",
    "Run `redis-cli -n 2 -a §` to look.",
    "mysql -h db \\\n  -p§",
    "tool --password §",
    "Пароль: §",
    "비밀번호: §",
    "密码为§",
    "密码是§。",
    "İzmir password: §",
    "P/W for the kiosk: §",
    "The Wi-Fi key is §",
    "Lösenordet är §",
    "The password that she set for the app user on the old staging cluster is §.",
    "The password after today's rotation = §",
    "The password has been updated: §",
    'The default password, "§", still works.',
    "Enter the passphrase § when gpg asks.",
    "Sign in with qa@example.com / §",
    "Basic auth on staging is admin:§",
    "<b>Password:</b> §",
    "<password>§</password>",
    'source.setPassword("§");',
    "get(url, auth=('reporter', '§'))",
    'variable "db_password" {\n  default = "§"\n}',
    "app:§@tcp(db:3306)/shop",
    "create user app identified by '§';",
    "Log in as admin with §.",
    "ssh-keygen -N '§' -f id",
]
KEY_TEMPLATES = [
    "https://§@forge.example.com/a.git",
    "https://§:x-oauth-basic@forge.example.com/a.git",
    'API_KEY: str = "§"',
    "send bearer § with it",
    "Authorization: Basic §",
    "apiKeyProd: §",
    "Name | Token\n--- | ---\nci | §",
    "API密钥：§",
    "https://maps.example.com/tiles?key=§",
    "Cookie: sessionid=§",
]
HARMLESS_TEXTS = [
    "secret_key = settings.SECRET_KEY_V2",
    "password = self.config.db_password2",
    "token = getAccessTokenV2()",
    "password = user_input",
    "password = await vault.read(path)",
    "password: SecretStr",
    "password: hashedPassword,",
    'password = "Password must be 8 characters"',
    "token = b64encode(pair).decode()",
    "Token: cl100k_base_v2",
    "Reset password - PROJ-1234",
    "password_encryption = scram-sha-256",
    "password: str = Field(min_length=12)",
    "Token: expires_after_3600_seconds",
    "Token: OAuth2PasswordBearer",
    "Password: same-as-staging",
    "Password: 12+ characters",
    "Password: 1Password",
    *(f"password={word}" for word in ("REDACTED", "[redacted]", "<your password>", "changeme", "****", "%s", "")),
    "DB_PASSWORD=your_postgres_password",
    "GITHUB_TOKEN=ghp_" + "x" * 36,
    "postgres://user:password@localhost/app",
    "ssh://git@forge.example.com/a.git",
    "mysql://app:<your-password>@db/app",
    r"Grep for api_key\s*=\s*[A-Za-z0-9]{32} before a release.",
    r"password=(\S+)",
    "secret: ^[0-9a-f]{40}$",
    "| DEPLOY_TOKEN (CI) | 2,000/hour/project |",
    "| password | string | required |",
    "| Account | Password |\n|---|---|\n| ops | in Vault |\n| ci | rotated |",
    "| Service | Token lifetime |\n|---|---|\n| ci | 3f9a1c2e5b7d9f1a |",
    "- name: DB_PASSWORD\n  value: ${DB_PASSWORD}",
    "Reset the password:\n```\nmanage.py changepassword ada\n```",
    "Staging password - ask Mia",
    "Fixed the token refresh in 3f9a1c2e5b7d9f1a3c5e7b9d1f3a5c7e9b1d3f5a.",
    "The password is hashed with PBKDF2WithHmacSHA256.",
    "The password is random.",
    "PASSWORD_MIN_LENGTH=1024",
    "idempotency_key: 123e4567-e89b-12d3-a456-426614174000",
    "redis-cli -a takes the password.",
    "docker run --name mysql -p3306:3306 mysql",
    "Use bearer authentication/authorization everywhere.",
    "docker run -e POSTGRES_PASSWORD postgres:16",
    "All tests pass: test_login_v2 was the last.",
    "originSessionId: 123e4567-e89b-12d3-a456-426614174000",
    "GPG key: 3f9a1c2e5b7d9f1a3c5e7b9d1f3a5c7e9b1d3f5a",
    'password = keyring.get_password("billing", user)',
    'vault.getSecret("db-prod-2")',
    "A tenant is identified by `slug`, and a lot is identified by vintage.",
    '"key": "Run `sqlfluff fix` before pushing the ConvNeXt-T model",',
    "Sign in with Google / GitHub",
    "Log in as admin with sudo.",
    "The password for the replica is stored on server01.",
    "Пароль: обязателен",
    "비밀번호: 필수",
    "密码为空时返回401。",
    "La contraseña es obligatoria.",
]


@pytest.mark.parametrize("template", PASSWORD_TEMPLATES)
def test_password_is_detected(template):
    assert [password for password in PASSWORDS if not find_secret(template.replace("§", password))] == []


@pytest.mark.parametrize(("original", "replacement"), [("\n", "\r"), ("\n", "\r\n"), (" ", "\xa0"), (" ", "\u3000")])
def test_password_is_detected_with_any_line_ending_or_unicode_space(original, replacement):
    texts = [
        template.replace("\r", "").replace(original, replacement).replace("§", PASSWORDS[1])
        for template in PASSWORD_TEMPLATES
    ]
    assert [text for text in texts if not find_secret(text)] == []


@pytest.mark.parametrize("template", KEY_TEMPLATES)
def test_key_is_detected(template):
    assert [key for key in KEYS if not find_secret(template.replace("§", key))] == []


@pytest.mark.parametrize("template", ["postgres://app:§@db/app", "DB_PASSWORD=§", "the password is §"])
def test_password_containing_the_word_secret_is_detected(template):
    assert find_secret(template.replace("§", "super_secret" + "_pw"))


@pytest.mark.parametrize("template", ["DB_PASSWORD=§", "The password is § for now."])
def test_punctuation_does_not_make_a_password_look_like_code(template):
    passwords = [generate_string(ALPHANUMERIC + string.punctuation, 12, seed) for seed in range(1000)]
    assert sum(not find_secret(template.replace("§", password)) for password in passwords) <= 20


@pytest.mark.parametrize("text", HARMLESS_TEXTS)
def test_harmless_text_is_not_flagged(text):
    assert find_secret(text) is None


@pytest.mark.parametrize("template", MULTILINE_TEMPLATES)
def test_note_splitting_does_not_separate_a_password_from_its_keyword(template):
    assert PASSWORDS[0] not in repr(parse_notes(template.replace("§", PASSWORDS[0])))


@pytest.mark.parametrize("template", MULTILINE_TEMPLATES)
def test_line_index_of_the_value_is_reported(template):
    lines = template.replace("§", PASSWORDS[0]).splitlines(keepends=True)
    assert find_secrets_by_line(lines) == {template[: template.index("§")].count("\n"): "a password"}


def test_lint_reports_a_password_in_a_table_column(make_repo):
    repo = make_repo()
    repo.commit({"memory/hosts.md": f"# Hosts\n\n| Host | Password |\n|---|---|\n| db | {PASSWORDS[0]} |\n"})
    output = repo.run("lint", status=1).output
    assert "hosts.md:5" in output
    assert PASSWORDS[0] not in output


def test_only_a_name_with_a_secret_is_masked():
    assert mask_secret_name("password-rules.md") == "password-rules.md"
    assert mask_secret_name(f"token={KEYS[1]}.md") == "toke… (the name holds a secret)"


@pytest.mark.parametrize(
    "fragment", ["password ", "token=a.", "-eyJ", "://a:", "curl -u ", "echo | ", "|-", " ", "`|", "token"]
)
def test_scan_time_is_linear_in_text_length(fragment):
    def measure_scan_seconds(length):
        text = "| Password |\n|---|\n" + fragment * (length // len(fragment))
        start_time = time.process_time()
        find_secrets_by_line([text])
        return time.process_time() - start_time

    assert measure_scan_seconds(32_000) < 20 * measure_scan_seconds(4_000) + 0.05

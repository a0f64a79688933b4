"""Both error rates of the secret scanner: stated credentials that pass, and lines of real memory that are held.

The scanner has been tuned on both sets: a held-out figure needs new forms.
Every credential is random, and made at run time.
"""

import argparse
import base64
import random
import string
import time
import uuid
from pathlib import Path

from bench import screening_forms
from bench.workspace import print_table
from dreamd.secrets.scanner import find_secret

ALPHANUMERIC = string.ascii_letters + string.digits
HEX = "0123456789abcdef"
WORDS = "amber falcon river copper maple orbit tiger violet harbor pepper summit walnut lantern otter meadow".split()

# In each form, § stands for the credential.
PASSWORD_FORMS = {
    "assignments": [
        "export PGPASSWORD='§'",
        "SMTP_PASS=§",
        "MYSQL_ROOT_PASSWORD: §",
        "spring.datasource.password=§",
        'admin_password            = "§"',
        'const dbPassword: string = "§";',
        'pwd := "§"',
        '{"user": "ops", "password": "§"}',
        "'passwd' => '§',",
        "Server=db;User Id=sa;Password=§;Encrypt=true",
        'os.environ["LDAP_BIND_PASSWORD"] = "§"',
        "ENV GRAFANA_ADMIN_PASSWORD §",
        '<add key="MailPassword" value="§" />',
        "define('DB_PASSWORD', '§');",
        "keyPassword\t=\t§",
    ],
    "prose": [
        "The Grafana password is §.",
        "The password for the read-only replica is `§`, ask Mia before changing it.",
        "We rotated the VPN password to § on Monday.",
        "Sign in as qa@example.com with the password §",
        "Jenkins admin password — §",
        "**Password:** §",
        "Router passphrase -> §",
        "Use § as the password for the demo account.",
        "The backup archive's password is currently §",
        "Test login: admin / §",
        "The root password on the NAS has been changed to §.",
        "user: deploy, pw: § (staging only)",
        "`§` is the keystore password.",
        "Credentials for the dashboard: viewer:§",
        "The password we use in the sandbox is §",
    ],
    "blocks": [
        "The bastion password:\n\n```\n§\n```",
        "Keystore password\n```text\n§\n```",
        "| Host | User | Password |\n|---|---|---|\n| db1 | app | § |",
        "| Env | Password | Notes |\n| :-- | :-- | :-- |\n| dev | none | open |\n| prod | `§` | rotate yearly |",
        "env:\n  - name: RABBITMQ_PASSWORD\n    value: §",
        '{"name": "DB_PASS", "value": "§"}',
        "## Admin password\n\n§",
        "password: >-\n  §",
        "- Wiki\n  - Login: sam\n  - Password: §",
        "machine ftp.example.com login sam password §",
    ],
    "commands": [
        "redis-cli -h cache -p 6380 -a '§' ping",
        "mysqldump -u root -p'§' shop",
        "mongosh --username app --password '§'",
        "sqlcmd -S db -U sa -P '§'",
        "curl -s --user 'ci:§' https://ci.example.com",
        "ldapsearch -x -D cn=admin -w '§'",
        "keytool -list -storepass '§'",
        "echo '§' | docker login -u ci --password-stdin",
        "CREATE USER app IDENTIFIED BY '§';",
        "ALTER ROLE app WITH PASSWORD '§';",
        "openssl pkcs12 -in a.p12 -passin 'pass:§'",
        "az login -u ops@example.com -p '§'",
    ],
    "other languages": [
        "Пароль от базы: §",
        "관리자 비밀번호는 § 입니다.",
        "数据库密码为§，请勿外传。",
        "測試機密碼：§",
        "パスワードは§です。",
        "La contraseña del servidor es §.",
        "Le mot de passe est : §",
        "Das Kennwort für den Drucker lautet §.",
        "A senha do banco é §",
        "Wachtwoord: §",
        "Hasło: §",
        "Şifre: §",
    ],
}
URL_FORMS = ["amqp://worker:§@mq.internal:5672/", "rediss://:§@cache:6380/0", "jdbc:mysql://db/shop?user=a&password=§"]
KEY_FORMS = [
    "DATADOG_API_KEY=§",
    'client_secret    = "§"',
    'WEBHOOK_SECRET: Final[str] = "§"',
    "curl -H 'authorization: bearer §' https://api.example.com",
    "X-Api-Key: §",
    "Authorization: Token §",
    "git clone https://§@git.example.com/a/b.git",
    "https://api.example.com/v1/items?access_token=§&page=2",
    "The deploy token for the docs site is §.",
    "Mailer API key - §",
    "| Service | API key |\n|---|---|\n| maps | § |",
    "- name: SESSION_SECRET\n  value: '§'",
    "//registry.example.com/:_authToken=§",
    "Signing secret:\n```\n§\n```",
    "vault login -token=§",
    "Токен бота: §",
]
PREFIXES = {"ghp_": 36, "github_pat_": 82, "glpat-": 20, "sk-ant-api03-": 93, "hf_": 34, "AIza": 35, "sk_live_": 24}

# Text that is near a credential, and states none. § stands for a name, and ¤ for a placeholder.
HARMLESS_FORMS = [
    "password = config.§",
    "api_key = os.getenv('§')",
    "token: ${{ secrets.§ }}",
    "The password is read from `§`.",
    "The token is in §, not in the repository.",
    "| § | required | set in CI |",
    "| § (prod) | 5,000/day/user |",
    "- name: §\n  valueFrom:\n    secretKeyRef:\n      name: app-secrets",
    "§=¤",
    "mysql://app:¤@db/app",
    "redis-cli -a ¤",
    "Authorization: Bearer ¤",
    "The password is hashed with bcrypt before § is checked.",
    "Password: at least 12 characters, see §.",
    "Token: valid_for_15_minutes, see §.",
    "Search for leaks of § with `token=[A-Za-z0-9]{32}`.",
    "§: Optional[str] = None",
    "Rotating § - takes about 10 minutes.",
    "The password reset flow is broken when § is unset.",
    "cache_key = 'user:profile:v2', unlike §.",
    "| Field | Password |\n|---|---|\n| § | required |",
    "Пароль хранится в §.",
    "Secret: projects/4411/secrets/§/versions/3",
    "The password field is `type=password`, filled from §.",
]
NAMES = ["DB_PASSWORD", "API_TOKEN_V2", "S3_SECRET_KEY", "OAUTH2_CLIENT_SECRET", "smtp_password"]
PLACEHOLDERS = ["<your-password>", "${SECRET}", "********", "REDACTED", "YOUR_TOKEN_HERE", "{{password}}", "xxxxxxxx"]


def draw_characters(rng, alphabet, length):
    return "".join(rng.choices(alphabet, k=length))


def generate_password(rng, punctuation="!@#$%^&*()-_=+[]{}:,.?/~<>|;"):
    return rng.choice(
        [
            draw_characters(rng, ALPHANUMERIC, rng.randint(8, 24)),
            draw_characters(rng, ALPHANUMERIC + punctuation, rng.randint(10, 24)),
            draw_characters(rng, ALPHANUMERIC + punctuation, rng.randint(10, 24)),
            f"{rng.choice(WORDS).title()}{rng.randint(10, 2030)}!",
            f"{rng.choice(WORDS)}{rng.randint(10, 999)}",
            rng.choice("-_").join(rng.sample(WORDS, rng.randint(3, 4))),
        ]
    )


def generate_key(rng):
    return rng.choice(
        [
            draw_characters(rng, HEX, rng.choice([32, 40, 64])),
            draw_characters(rng, ALPHANUMERIC, rng.randint(20, 48)),
            base64.urlsafe_b64encode(rng.randbytes(32)).decode(),
            str(uuid.UUID(bytes=rng.randbytes(16), version=4)),
        ]
    )


def generate_first_set(seed, repeat_count=20):
    """Texts that state a credential, by kind."""
    rng, texts = random.Random(seed), {}
    for kind, forms in PASSWORD_FORMS.items():
        texts[kind] = [form.replace("§", generate_password(rng)) for form in forms * repeat_count]
    texts["URLs"] = [form.replace("§", generate_password(rng, "!$*-_.~")) for form in URL_FORMS * repeat_count]
    texts["labelled keys"] = [form.replace("§", generate_key(rng)) for form in KEY_FORMS * repeat_count]
    texts["known formats"] = [
        f"CI uses {prefix}{draw_characters(rng, ALPHANUMERIC, PREFIXES[prefix])} now."
        for prefix in list(PREFIXES) * repeat_count
    ]
    return texts


def generate_second_set(seed, repeat_count=20):
    rng = random.Random(seed)
    passwords = [form.replace("§", generate_password(rng)) for form in screening_forms.PASSWORD_FORMS * repeat_count]
    return passwords + [form.replace("§", generate_key(rng)) for form in screening_forms.KEY_FORMS * repeat_count]


def generate_near_misses(seed, repeat_count=10):
    rng = random.Random(seed)
    return [
        f.replace("§", rng.choice(NAMES)).replace("¤", rng.choice(PLACEHOLDERS)) for f in HARMLESS_FORMS * repeat_count
    ]


def read_real_files(directories):
    return [path.read_text(encoding="utf-8") for directory in directories for path in sorted(directory.rglob("*.md"))]


def measure_scanner(scan, directories, seed):
    stated, files = generate_first_set(seed), read_real_files(directories)
    sets = stated | {
        "all stated credentials": [text for texts in stated.values() for text in texts],
        "harmless near misses": generate_near_misses(seed),
        "second set, stated credentials": generate_second_set(seed),
        "second set, harmless lines": screening_forms.HARMLESS_LINES,
        "real lines": [line for text in files for line in text.splitlines() if line.strip()],
        "real files": files,
    }
    rows = []
    for name, texts in sets.items():
        if not texts:
            continue
        started = time.process_time()
        held_count = sum(bool(scan(text)) for text in texts)
        seconds_per_text = (time.process_time() - started) / len(texts)
        share = f"{held_count / len(texts):.1%}"
        rows.append(
            {
                "set": name,
                "texts": len(texts),
                "held": held_count,
                "share": share,
                "µs each": round(seconds_per_text * 1e6),
            }
        )
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="*", type=Path, help="memory directories that hold no credential")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    print_table(measure_scanner(find_secret, arguments.directories, arguments.seed))


if __name__ == "__main__":
    main()

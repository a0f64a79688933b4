"""Finds credentials that need no keyword: known token formats, and passwords in URLs and commands."""

import re
from collections.abc import Iterator

from dreamd.secrets import values

_TOKEN_FORMATS = (
    r"gh[pousr]_[A-Za-z0-9]{20,}",
    r"github_pat_\w{20,}",
    r"gl(?:pat|dt|rt|ptt)-[\w-]{18,}",
    r"sk-(?:ant|proj|svcacct|admin|or)-[\w-]{16,}",
    r"sk-(?=[A-Za-z]*\d)[A-Za-z0-9]{20,}",
    r"[sr]k_(?:live|test)_[A-Za-z0-9]{16,}",
    r"(?:whsec|hf|gsk|npm|r8|shpat|shpss|dop_v1|sbp|lin_api|ntn)_[A-Za-z0-9]{24,}",
    r"(?:xai|pplx)-[A-Za-z0-9]{32,}",
    r"(?:xox[abeprs]|xapp)-\d[\w-]{10,}",
    r"(?:AKIA|ASIA)[A-Z0-9]{16}",
    r"AIza[\w-]{30,}",
    r"(?:ya29\.|GOCSPX-|pypi-AgE|hvs\.|tskey-\w{3,8}-|AGE-SECRET-KEY-1|dckr_pat_|glsa_|sntry[su]_|ATATT3)[\w-]{20,}",
    r"SG\.[\w-]{16,100}\.[\w-]{16,}",
    r"eyJ[\w-]{8,500}+\.eyJ[\w-]{8,}\.[\w-]{8,}",
    r"hooks\.slack\.com/services/T\w+/\w+/\w+",
    r"discord(?:app)?\.com/api/webhooks/\d+/[\w-]{20,}",
)
_TOKEN = re.compile(rf"(?<![A-Za-z0-9])(?:{'|'.join(_TOKEN_FORMATS)})")
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY|PuTTY-User-Key-File-")
_MASK = re.compile(r"[xX]{12}")

_USER_INFO = re.compile(r"://(?P<user>[^\s/:@]{0,200}+)(?::(?P<password>[^\s/]{1,200}))?@(?=[\w\[$<{])")
# The addresses of Go's MySQL driver and of Oracle have no "://".
_DRIVER_ADDRESS = re.compile(r"(?::(?=[^\s/:]{1,100}@tcp\()|:thin:\w{1,40}/)(?P<password>\S{1,100})@")

# The pattern that precedes the password on each tool's command line. The same flag means a port elsewhere.
_FLAG_BY_TOOL_GROUP = {
    "mysql mysqldump mysqladmin mariadb 7z 7za unrar": r" -p",
    "sshpass mongo mongosh mongodump mongorestore cqlsh login": r" -p ?",
    "redis-cli valkey-cli keydb-cli": r" (?:-a|--pass|AUTH|auth) ",
    "sqlcmd bcp isql ipmitool mosquitto_pub mosquitto_sub zip unzip": r" -P ?",
    "ldapsearch ldapadd ldapmodify ldapdelete ldapwhoami": r" -w ?",
    "curl http https xh": r" (?:-[uUa] ?|--(?:proxy-)?user[ =]|--auth[ =])['\"]?[^\s:]{0,100}:",
    "smbclient": r" -U ?['\"]?[^\s%]{1,100}%",
    "openssl": r" (?:-k |['\"]?pass:)",
    "htpasswd": r" -\w{0,4}b\w{0,4} \S{1,100} \S{1,100} ",
    "rabbitmqctl": r" (?:add_user|change_password) \S{1,100} ",
    "ConvertTo-SecureString": r"^ (?:-String )?",
    "ssh-keygen": r" -[NP] ",
    "lftp": r" -u ['\"]?[^\s,]{1,100},",
    "sqlplus": r" \w{1,40}/",
    "IDENTIFIED": r" BY ",
    "identified": r"^ by (?=['\"])",  # in prose, a thing is identified by its `name`
}
_FLAG_BY_TOOL = {tool: flag for tools, flag in _FLAG_BY_TOOL_GROUP.items() for tool in tools.split()}
_TOOL = re.compile(rf"\b(?:{'|'.join(_FLAG_BY_TOOL)})(?= )")
# A command ends with its line, unless a backslash continues it, or where the next one starts.
_COMMAND_END = re.compile(r"(?<!\\)(?<!\\\r)\n| (?:&&|\|\|?) |[.;`] ")
_PIPED_PASSWORD = re.compile(
    r"\b(?:echo|printf)(?: -n)? (?=[^\n]{4,200}?\|[^\n]{0,200}?(?:--password-stdin|sudo -S|--with-token|passwd))"
)
# A user and a password, as the two arguments of a call.
_SECOND_ARGUMENT = re.compile(
    r"(?:auth|login|credentials?)(?: ?= ?)?[(\[](?:[\"'][^\"'\n]{1,100}[\"']|\w{1,40}), ?(?=[\"'])", re.IGNORECASE
)
_COOKIE = re.compile(r"\b(?:[Cc]ookie:|--cookie) [\"']?[\w.-]{0,40}(?i:sess|sid|auth)[\w.-]{0,40}=")
_MAX_COMMAND_LENGTH = 300
_MAX_HOST_LENGTH = 60


def find_known_formats(text: str) -> Iterator[tuple[int, str]]:
    """Yield the offset and description of each private key and access token."""
    yield from ((match.start(), "a private key") for match in _PRIVATE_KEY.finditer(text))
    yield from ((match.start(), "an access token") for match in _TOKEN.finditer(text) if not _MASK.search(match[0]))


def find_url_passwords(text: str) -> Iterator[int]:
    """Yield the offset of each URL's user information that contains a password or a token."""
    for match in _USER_INFO.finditer(text):
        user, host = match["user"], text[match.end() : match.end() + _MAX_HOST_LENGTH]
        # Forges accept a token as the user. Sentry's key has the same position, but is public.
        is_token = len(user) >= values.MIN_STRONG_KEY_LENGTH and values.is_key(user) and "sentry.io" not in host
        if is_token or values.is_literal(match["password"] or ""):
            yield match.start()
    yield from (match.start() for match in _DRIVER_ADDRESS.finditer(text) if values.is_literal(match["password"]))


def find_command_passwords(text: str) -> Iterator[int]:
    """Yield the offset of each credential in a command line, a function call or a cookie."""
    for tool in _TOOL.finditer(text):
        command = _COMMAND_END.split(text[tool.end() : tool.end() + _MAX_COMMAND_LENGTH], maxsplit=1)[0]
        flag = re.search(_FLAG_BY_TOOL[tool[0]], command)
        if flag and _is_password_argument(text, offset := tool.end() + flag.end()):
            yield offset
    yield from (match.end() for match in _PIPED_PASSWORD.finditer(text) if _is_password_argument(text, match.end()))
    for pattern, is_credential in ((_SECOND_ARGUMENT, values.is_password), (_COOKIE, values.is_key)):
        for match in pattern.finditer(text):
            value = values.read_value(text, match.end())
            if value and " " not in value.text and is_credential(value.text):
                yield match.end()


def _is_password_argument(text: str, offset: int) -> bool:
    value = values.read_value(text, offset)
    if not value or re.fullmatch(r"\d+:\d+", value.text):  # ports, in a `docker run` that names the tool
        return False
    # A lowercase word may be prose, as in "redis-cli -a takes the password".
    if not value.quote and value.text.isalpha() and value.text.islower():
        return values.is_word_password(value.text) and not value.text.endswith("s")
    return values.is_literal(value.text)

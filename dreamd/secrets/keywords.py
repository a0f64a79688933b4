"""Finds the keywords that introduce a credential, such as "password" or "token", in many languages."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple, cast

_PASSWORD = (
    r"pass(?:words?|wd|wort|[ -]?phrase|code)|pwd|(?<![a-z])(?:p/?w|psk)|(?:require|store|key|db)pass(?!w|phrase)"
    r"|(?:wi-?fi|wlan|wpa\d?)[ -](?:key|pass(?![a-z]))|redis(?:cli_| )auth(?: string)?"
    r"|kennwort|contraseña|senha|mot de passe|wachtwoord|has[łl]o|heslo|lösenord(?:et)?|passord(?:et)?|adgangskoden?"
    r"|salasana|jelszó|şifre(?:si)?|parola|kata sandi|mật khẩu|парол[ьяюе]м?|κωδικός|كلمة (?:المرور|السر)|סיסמה|पासवर्ड"
    r"|パスワード|暗証番号|密[码碼]|口令|비밀 ?번호|패스워드|비번|암호(?!화)|รหัสผ่าน"
)
_KEY = (
    r"secret|token|(?:api|access|private|licen[sc]e|signing|encryption|account|master|auth|app)[ -]?key|[_-]key"
    r"|bearer|authorization\W{1,4}basic|_auth|schlüssel|clave|clé|chave|токен|ключ|секрет"
    r"|密[钥鑰]|秘钥|令牌|トークン|シークレット|api ?キー|토큰|api ?키"
)
# Each group is named after a KeywordType.
_KEYWORD = re.compile(
    rf"(?P<password>{_PASSWORD})|(?P<key>{_KEY})"
    r"|(?<![a-z])(?:(?P<pass>pass)|(?P<pin>pin)|(?P<any_key>key)"
    r"|(?P<login>(?:log|sign)(?:ged|ed)?[ -]?[io]n|basic auth|credentials?|creds))(?![a-z])"
)
_WORD_CONTINUATION = re.compile(r".[a-z]|[A-Z]{2}")
# The rest of an identifier: "_PROD" in "DB_PASSWORD_PROD", and "Prod" in "dbPasswordProd".
_IDENTIFIER_SUFFIX = re.compile(r"_\w{1,40}|(?<=[a-z])[A-Z]\w{1,40}|\d{1,2}\b", re.ASCII)
_METADATA_SUFFIX = re.compile(
    r"(?:id|name|file|path|dir|url|uri|arn|ref|hash|ttl|type|len|length|count|limit|field|header|env|var|regex|pattern"
    r"|policy|prefix|version|algorithm|expiry|age|timeout|label|prompt|error|message|format|address|mode|hint)s?$"
)
_NON_SECRET_PREFIX = re.compile(
    r"(?<![a-z])(?:cache|primary|foreign|sort|partition|idempotency|public|publishable|object|row|lock"
    r"|page|next|max|num|hashed|gpg|pgp|host)[_ ]?$"
)
_MAX_PREFIX_LENGTH = 20

# The last four are ambiguous: "pass", "pin", "login" and a bare "key" usually mean something else.
type KeywordType = Literal["password", "key", "pass", "pin", "login", "any_key"]


class Keyword(NamedTuple):
    type: KeywordType
    word: str
    start: int
    end: int  # after any identifier suffix

    @property
    def description(self) -> str:
        return "a key" if self.type in ("key", "any_key") else "a password"


def find_keywords(text: str) -> Iterator[Keyword]:
    # "İ" is the one letter whose lower case is longer, which would shift every offset.
    lowercase_text = text.replace("İ", "i").lower()
    for match in _KEYWORD.finditer(lowercase_text):
        start, end = match.span()
        if match[0].isascii() and _WORD_CONTINUATION.match(text, end - 1):  # "tokenizer", but not "tokenProd"
            continue
        prefix = lowercase_text[max(0, start - _MAX_PREFIX_LENGTH) : start]
        suffix = suffix_match[0] if (suffix_match := _IDENTIFIER_SUFFIX.match(text, end)) else ""
        if _METADATA_SUFFIX.search(suffix.lower()) or _NON_SECRET_PREFIX.search(prefix):
            continue
        is_noun = match["pass"] and prefix.endswith("_") and not suffix  # as in "SMTP_PASS"
        keyword_type = "password" if is_noun else cast(KeywordType, match.lastgroup)
        yield Keyword(keyword_type, text[start:end], start, end + len(suffix))

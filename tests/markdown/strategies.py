"""Generated markdown. Each `@` of a template becomes a word that occurs nowhere else, so that it can be traced."""

import re
from itertools import count

from hypothesis import strategies as st

WORD = re.compile(r"zq[a-z]{3}")
BLOCK_TEMPLATES = [
    "# @",
    "## @ @",
    "### @",
    "@ @\n---",
    "**@**",
    "The @ uses @.",
    "The @ needs @. It also reads @.",
    "The @ is wrapped over two lines, of which the first one is long\nand the second has @.",
    "The @ is final.\n---",
    "Never @:\n- Deploy @.\n- Drop @.",
    "Notes:\n\n- Keep @.",
    "- The @ holds @.",
    "- The @ holds @. The @ does not.\n  - why: @ says so.",
    "* **Owner:** @ and @.",
    "- A @ list\n  - nested @\n    - deeper @",
    "• Größe @ gilt.",
    "1. Stop @.\n2. Start @.",
    "1. Run @:\n   ```sh\n   make @\n   ```\n2. Check @.",
    "| @ | @ |\n|---|---|\n| @ | @ |\n| @ | @ |",
    "```sh\n# @\nmake @\n```",
    "~~~\n- @\n```\n~~~",
    "    indented @",
    "> Quoted @.\n> More @.",
    "<!-- @ -->",
    "<details>\n<summary>@</summary>\n</details>",
    "[@]: https://example.com/@",
    "**Why:** the @ broke.",
    "- rule: Use @.\n- confidence: HUNCH",
    "Сервер @ работает. Клиент @ ждёт.",
    "サーバー @ は停止した。次に @ を起動する。",
    "सर्वर @ चालू है। ग्राहक @ बंद है।",
    "الخادم @ يعمل؟ العميل @ متوقف.",
    "---",
]
FRONT_MATTER_TEMPLATES = [
    "",
    "",
    "---\ntags: [@, @]\nsummary: The @ matters.\n---\n",
    "---\nhow to apply: only in @\nauthor: @: @\n---\n",
    "---\nwhy: >\n  The @\n  broke #@\nmetadata:\n  owner: @\n---\n",
    "---\nname: n\ndescription: About @\n---\n",
]
SYNTAX = [
    "\n",
    "\n",
    "\r\n",
    "\r",
    "\t",
    " ",
    "  ",
    "    ",
    *"#-*>|`~=:[]()<!\\.•・é語",
    "1.",
    "```",
    "---",
    "<!--",
    "-->",
    "word",
]


def fill_words(template):
    numbers = count()

    def make_word(_):
        number = next(numbers)
        return "zq" + "".join("bcdfghjklmnprtvw"[number >> shift & 15] for shift in (8, 4, 0))

    return re.sub("@", make_word, template)


@st.composite
def documents(draw, *, min_blocks=1, max_blocks=8, has_front_matter=True):
    blocks = draw(st.lists(st.sampled_from(BLOCK_TEMPLATES), min_size=min_blocks, max_size=max_blocks))
    front_matter = draw(st.sampled_from(FRONT_MATTER_TEMPLATES)) if has_front_matter else "Start @.\n\n"
    return fill_words(front_matter + "".join(block + draw(st.sampled_from(["\n\n", "\n\n", "\n"])) for block in blocks))


random_syntax = st.lists(st.sampled_from(SYNTAX), max_size=40).map("".join)

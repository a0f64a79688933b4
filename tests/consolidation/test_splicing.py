"""An update changes its span and nothing else. Where it cannot, it is a conflict and the old text stays."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dreamd.consolidation.budget import Budget
from dreamd.consolidation.pipeline import decide_notes
from dreamd.consolidation.schemas import Models
from dreamd.inbox.models import Note
from dreamd.memory.snapshot import Memory
from tests.markdown.strategies import WORD, documents
from tests.repo import BASE_FILES

TABLE = "| Carrier | Cut-off | Account |\n|---|---|---|\n| TNT | 16:00 | north |\n| GLS  | {}  | south<br>east |\n"


def apply_correction(topic, replaces, text, /, **fields):
    note = Note(text, "abcd1234", "2026-03-20", replaces=replaces, **fields)
    memory = Memory("memory", {"t.md": topic.encode()})
    result = decide_notes([note], memory, Models(), lambda *_: None, Budget(10, 60))
    return result.decisions[0], result.memory.files["t.md"].decode()


@given(documents(), st.integers(0, 50))
def test_correction_removes_at_most_the_sentence_that_it_names(topic, word_index):
    words = WORD.findall(topic) or ["absent"]
    word = words[word_index % len(words)]
    entries = Memory("", {"t.md": topic.encode()}).iter_entries()
    sentences = [*entry.sentences for entry in entries]
    sentence = next((sentence for sentence in sentences if word in sentence.text), None)
    decision, new_topic = apply_correction(topic, word, "The ledger is now elsewhere.")
    removed_words = set(WORD.findall(topic)) - set(WORD.findall(new_topic))

    if decision.outcome == "replaced":
        assert sentence.kind in ("prose", "item")
        assert removed_words <= set(WORD.findall(sentence.text))
    else:
        assert not removed_words


@pytest.mark.parametrize(
    ("template", "old", "replaces", "new"),
    [
        ("- **Team:** {}\n", "Ana leads it.", "Ana", "Bo leads it."),
        ("- **Status:** {}\n- Other.\n", "shipped in May", "May", "shipped in June"),
        ("- **言語:** {}\n", "Deno を使う。", "Deno", "Node を使う。"),
        ("- {} लॉग यहाँ हैं।\n", "पोर्ट 80 है।", "80", "पोर्ट 81 है।"),
        ("**Port:** {}\n**Host:** example.org\n**Owner:** Bo\n", "8080", "8080", "8081"),
        ("- *Team:* {}\n", "Ana leads it.", "Ana", "Bo leads it."),
        ("- __Team__: {}\n", "Ana leads it.", "Ana", "Bo leads it."),
        ("- ~~The port is 79.~~ {}\n", "The port is 80.", "port is 80", "The port is 81."),
        ("- [ ] {}\n", "Renew the lease in May.", "May", "Renew the lease in June."),
        ("> {}\n> Mind the gap.\n", "Trains leave at 9:00.", "9:00", "Trains leave at 10:00."),
        (
            "- {} Cash is never refunded.\n",
            "Refunds over approx. 200 EUR need a signature.",
            "200 EUR",
            "Refunds from 500 EUR need a signature.",
        ),
        ("- {} Ask first.\n", "**Never deploy on Fridays.**", "Fridays", "Never deploy on Mondays."),
        (
            "Intro.\n\n**Rule:** {}\n\n**Why:** the ledger\nneeds it.\n\n**How to apply:** page Mara.\n",
            "the export is CSV.",
            "CSV",
            "The export is Parquet.",
        ),
        (
            "---\nname: n\ndescription: d\n---\n{}\n\n**Why:** it is cheap.\n",
            "Parcels go with DHL.",
            "DHL",
            "Parcels go with GLS.",
        ),
    ],
)
def test_replacement_preserves_labels_reasons_and_adjacent_text(template, old, replaces, new):
    decision, new_topic = apply_correction(template.format(old), replaces, new)

    assert (decision.outcome, new_topic) == ("replaced", template.format(new))


@pytest.mark.parametrize(
    "topic", ["## Never\n- Oil cranes by hand.\n", "Never:\n- Oil cranes by hand.\n", "# T\n\n# Never\n- Oil cranes.\n"]
)
@pytest.mark.parametrize("replaces", ["", "Oil cranes"])
def test_new_entry_is_never_appended_under_an_inverting_heading(topic, replaces):
    _, new_topic = apply_correction(topic, replaces, "Cranes are oiled weekly.", topic="t")
    entries = Memory("memory", {"t.md": new_topic.encode()}).iter_entries()

    assert new_topic.startswith(topic)
    assert ["Never" in entry.headings for entry in entries if "weekly" in entry.text] == [False]


def test_new_reason_is_added_to_the_old_one():
    _, new_topic = apply_correction(
        "- Parcels go with DHL.\n  - why: Mara chose it.\n", "DHL", "Parcels go with GLS.", why="It is faster."
    )

    assert new_topic == "- Parcels go with GLS.\n  - why: Mara chose it. It is faster.\n"


@pytest.mark.parametrize(
    ("old", "replaces", "new"),
    [
        ("17:30", "17:30", "18:00"),
        ("`sh bin/a.sh`", "sh bin/a.sh", "`sh bin/b.sh`"),
        ("`sh bin/a.sh`", "bin/a.sh", "`make all`"),
    ],
)
def test_table_value_is_replaced_in_its_cell(old, replaces, new):
    decision, new_topic = apply_correction(TABLE.format(old), replaces, f"The GLS cut-off is now {new}.")

    assert (decision.outcome, new_topic) == ("replaced", TABLE.format(new))


def test_replacement_is_wrapped_like_its_neighbours():
    topic = "- The exporter reads the ledger in pages of five hundred rows, and\n  never holds a year in memory.\n- Use DHL.\n"
    _, new_topic = apply_correction(
        topic, "DHL", "Use GLS for every parcel that leaves the depot, whatever its size or its weight may be."
    )

    assert new_topic.endswith(
        "- Use GLS for every parcel that leaves the depot, whatever its\n  size or its weight may be.\n"
    )


@pytest.mark.parametrize(
    ("topic", "replaces", "note"),
    [
        ("Run this:\n\n```sh\nmake clean\nmake labels DPI=203\n```\n", "DPI=203", "Labels are built with DPI=300."),
        ("1. Build:\n   ~~~\n   make labels DPI=203\n   ~~~\n", "DPI=203", "Labels are built with DPI=300."),
        (TABLE.format("17:30"), "17:30", "The GLS cut-off is 18:00, because its depot has moved to Leeds."),
        ("Carrier | Cut-off\n--- | ---\nGLS | 17:30\n", "17:30", "Nobody collects parcels in the evening."),
        (
            "- PDFs are rendered with Weasy. It hangs when a logo is missing.\n",
            "Weasy",
            "We replaced Weasy with Typst.",
        ),
        ("- Заказы свыше 200 руб. требуют подписи.\n", "требуют подписи", "Подпись больше не нужна."),
        ("- **Ask Mara first. Deploy on Fridays.**\n", "Fridays", "Deploy on Mondays."),
        ("- Backups run at 02:00, and are copied to tape.\n", "02:00", "Backups run at 04:00."),
        ("port is 80\nlogs go to syslog\nnever delete backups\n", "port is 80", "port is 81"),
        (f"The port is 80 {'on and ' * 6}on\nLogs go to syslog\n", "port is 80", "The port is 81"),
        ("พอร์ตคือ 80 บันทึกอยู่ที่นี่\n", "พอร์ตคือ 80", "พอร์ตคือ 81"),
        ("- The port is 80<br>The host is remote\n", "port is 80", "The port is 81."),
        ("- Timeout: 5 s, retries: 3, backoff: linear\n", "Timeout: 5 s", "Timeout: 9 s"),
        ("- **Team** - Ana leads it.\n", "Ana", "Bo leads it."),
        ("- `api`: Ana leads it.\n", "Ana", "Bo leads it."),
        ("- Use Redis for queues.\n  - It runs on the old host.\n", "Redis", "Use NATS for queues."),
        ("Use Redis for queues.\n\nIt hangs on restart.\n", "Redis", "Use NATS for queues."),
        ("Never:\n- Deploy on Fridays.\n", "Fridays", "We now deploy on any day."),
        ("## Never\n- Deploy on Fridays.\n", "Fridays", "We now deploy on any day."),
        ("Things to avoid\n\n- Force pushes.\n- Deploy on Fridays.\n", "Fridays", "We now deploy on any day."),
        ("- Use Redis for queues, never for caching.\n", "Redis", "Use NATS for queues."),
        ("- Deploy from main, except hotfixes.\n", "from main", "Deploy from trunk."),
        ("- On staging, the port is 80.\n", "port is 80", "The port is 81."),
        ("- Stack: Rails / Postgres / Redis\n", "Redis", "We use Valkey."),
        ("- 端口是80，不要删除备份。\n", "端口是80", "端口是81。"),
        ("- *The port is 80. The host is remote.* Ask Bo.\n", "port is 80", "The port is 81."),
        ("- Use node 20 #tooling\n", "node 20", "Use node 22."),
        ("- Use node 20 as in [the guide](guide.md).\n", "node 20", "Use node 22."),
        ("- The API runs on 8080 behind Nginx.\n", "8080", "The API runs on 8443."),
        ("- Parcels go with DHL.\n  - why: DHL is cheapest.\n", "go with DHL", "Parcels go with GLS."),
        ("On Fridays, never:\n- Deploy.\n", "On Fridays", "Mondays are quiet."),
    ],
)
def test_update_that_cannot_be_spliced_cleanly_is_a_conflict(topic, replaces, note):
    decision, new_topic = apply_correction(topic, replaces, note)

    assert decision.outcome == "conflict"
    assert new_topic.startswith(topic)
    assert note in new_topic


def test_replaces_by_id_does_not_take_a_sentence_about_another_subject():
    topic = "- The staging API runs on port 8080. The production API runs on port 9090 behind the load balancer.\n"
    entry_id = Memory("", {"t.md": topic.encode()}).get_topic("t.md").entries[0].id
    _, new_topic = apply_correction(topic, entry_id, "Staging now runs behind the load balancer on port 8443.")

    assert "The production API runs on port 9090 behind the load balancer.\n" in new_topic


def list_entry_ids(topic):
    return [entry.id for entry in Memory("", {"t.md": topic.encode()}).get_topic("t.md").entries]


@pytest.mark.parametrize(
    ("template", "old", "new"),
    [
        (
            "- Kiln builds fail with the default runtime. {}\n",
            "Gradle needs JDK 17.",
            "Builds want JDK 21 since iOS 17.",
        ),
        (
            "- {} Potters fire on Mondays.\n",
            "The oven holds forty mugs.",
            "After a rebuild that potters asked for, sixty mugs fit, and it holds jugs.",
        ),
        ("- {} Ask Bo.\n", "Clay comes by barge, so check the tide table.", "Clay comes by lorry."),
        ("- {} Ask Bo.\n", "The Kiln Yard gate is shut.", "The gate of the kiln yard is open."),
    ],
    ids=["changed-quantity", "unrelated-subject", "consequence", "lower-case-name"],
)
def test_replaces_by_id_changes_the_outdated_sentence(template, old, new):
    decision, new_topic = apply_correction(template.format(old), list_entry_ids(template.format(old))[0], new)

    assert (decision.outcome, new_topic) == ("replaced", template.format(new))


@pytest.mark.parametrize(
    ("sentence", "note"),
    [
        ("Clay comes by barge, never on Sundays.", "Clay comes by lorry."),
        ("Clay comes by barge, so check the tide table; glaze is mixed here.", "Clay comes by lorry."),
        ("Clay comes by barge, so check the tide table.", "The tide table is now online."),
    ],
    ids=["phrase", "clause-after-consequence", "premise"],
)
def test_replaces_by_id_is_a_conflict_if_the_sentence_has_another_fact(sentence, note):
    topic = f"- {sentence} Ask Bo.\n"
    decision, new_topic = apply_correction(topic, list_entry_ids(topic)[0], note)

    assert decision.outcome == "conflict"
    assert new_topic.startswith(topic)


def test_an_update_of_one_item_in_a_series_is_a_conflict(repo, ollama):
    entry = "Kiln firings start at dawn, need two potters, and run for 9 hours."
    note = "Kiln firings run for 12 hours."
    repo.commit({"memory/kiln.md": f"# Kiln\n\n- {entry}\n"})
    ollama.says("outdates", entry, note)
    ollama.override_answer("earlier", "kiln firing duration = 9 hours")
    ollama.override_answer("later", "kiln firing duration = 12 hours")

    assert repo.get_outcomes(note, model=True) == ["conflict"]
    assert entry in repo.read_live_text()


def test_quoting_a_whole_sentence_replaces_all_its_clauses():
    sentence = "Clay comes from Stoke by barge 7, never on Sundays."
    _, new_topic = apply_correction(f"- {sentence} Ask Bo.\n", sentence, "Clay comes by lorry.")

    assert new_topic == "- Clay comes by lorry. Ask Bo.\n"


@pytest.mark.parametrize("step", [1, -1])
def test_ambiguous_id_is_marked_and_the_other_id_is_applied(step):
    topic = "- Clay comes by barge.\n- Ramps are salted. Cranes are oiled.\n"
    decision, new_topic = apply_correction(topic, ", ".join(list_entry_ids(topic)[::step]), "Clay comes by lorry.")

    assert decision.outcome == "replaced"
    assert new_topic.startswith("- Clay comes by lorry.\n- Ramps are salted. Cranes are oiled.\n  - conflict: may be")


@pytest.mark.parametrize("note", ["Ramps are salted.", "Cranes are oiled."], ids=["duplicate", "added"])
def test_unmatched_replaces_is_reported_and_needs_review(note):
    decision, _ = apply_correction("- Ramps are salted.\n", "the hoist", note)

    assert "matches 'the hoist'" in decision.reason
    assert decision.needs_review


def test_keeping_the_new_side_writes_no_prose_into_a_code_block(make_repo, review):
    repo = make_repo(
        BASE_FILES | {"memory/ops.md": "# Ops\n\nRun this:\n\n```sh\nmake clean\nmake labels DPI=203\n```\n"}
    )
    repo.remember("Labels are built with DPI=300.", "--replaces", "DPI=203")
    repo.dream()
    review(repo, "ny")

    assert (
        "Labels are built with DPI=300."
        in repo.read_text("memory/ops.md", "main").partition("```sh\nmake clean\n```\n")[2]
    )


def test_keeping_the_new_side_takes_it_out_of_an_inverting_section(make_repo, review):
    repo = make_repo(BASE_FILES | {"memory/ops.md": "# Ops\n\n## Never\n\n- Oil cranes by hand.\n- Skip a drill.\n"})
    repo.remember("Cranes are now oiled by hand.", "--replaces", "Oil cranes", "--topic", "ops")
    repo.dream()
    review(repo, "ny")

    assert "## Never\n\n- Skip a drill.\n\n## Notes\n\n- Cranes are now oiled" in repo.read_text(
        "memory/ops.md", "main"
    )


@pytest.mark.parametrize("is_merged_first", [False, True])
def test_keeping_the_old_side_keeps_the_notes_other_fact(repo, review, is_merged_first):
    repo.dream("Integration tests need Postgres 17. The label printer stands in bay four.")
    if is_merged_first:
        repo.run("approve")
    review(repo, "oy")

    assert "The label printer stands in bay four." in repo.read_live_text("main")
    assert "Postgres 17" not in repo.read_live_text("main")
    assert "conflict" not in repo.read_live_text("main")


@pytest.mark.parametrize("command", ["forget", "retire"])
def test_removing_a_sentence_removes_the_marker_that_quotes_it(repo, command):
    repo.dream("Integration tests need Postgres 17.")
    repo.run("approve")
    repo.run(command, repo.run_json("show", "testing")[0]["id"])

    assert "Postgres 15" not in repo.read_live_text()


def test_topic_rename_updates_every_kind_of_link(make_repo):
    links = '- [a][ref], [b]({0}.md "Title"), [c](./{0}.md#clock), [[{1}|é]], `[d](testing.md)`.\n\n[ref]: {0}.md\n'
    links += '\n- See @{0}.md and <a href="{0}.md">this</a>, and not `@testing.md`.\n'
    repo = make_repo(BASE_FILES | {"memory/links.md": links.format("testing", "Testing")})
    repo.run("topic", "rename", "testing", "Checks")

    assert repo.read_text("memory/links.md") == links.format("checks", "checks").replace("./", "")


def test_new_list_item_gets_an_unused_number_when_numbering_spans_headings(make_repo):
    topic = "# Audit\n\n## One\n\n1. Invoices lack a tax number.\n2. Freezer doors ice up.\n\n## Two\n\n2. Vans leave late.\n3. Tyres wear.\n"
    repo = make_repo(BASE_FILES | {"memory/audit.md": topic})
    repo.remember("Freezer doors are inspected on Mondays.", "--topic", "audit")
    repo.dream()

    assert "\n4. Freezer doors are inspected" in repo.read_text("memory/audit.md")


@pytest.mark.parametrize("is_newest_first", [False, True])
def test_daily_logs_row_keeps_the_order_of_the_index(make_repo, is_newest_first):
    dates = sorted((f"2026-03-0{day}" for day in range(1, 6)), reverse=is_newest_first)
    rows = "".join(f"| [{date}]({date}.md) | notes |\n" for date in dates)
    logs = {f"memory/{date}.md": f"- Batch {date[-1]} was shipped.\n" for date in dates[1:4]}
    repo = make_repo(logs | {"memory/MEMORY.md": f"| Date | Summary |\n|---|---|\n{rows}"})
    repo.dream("Cranes are oiled weekly.")

    assert "2026-03-20" in repo.read_text("memory/MEMORY.md").splitlines()[2 if is_newest_first else -1]


def test_dated_documents_do_not_start_a_daily_log(make_repo):
    repo = make_repo(BASE_FILES | {f"memory/2026-01-0{day}-audit.md": "# Audit\n\nIt passed.\n" for day in range(1, 5)})

    assert "2026" not in repo.dream("Cranes are oiled weekly.")["notes"][0]["file"]

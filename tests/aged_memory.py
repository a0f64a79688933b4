"""A memory after six months of neglect, as of 2026-03-20, with every planted fault listed."""

TOKEN = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"


def format_entry(title, rule, confidence="CONFIRMED", added="2025-10-01", **fields):
    fields = {"rule": rule, "confidence": confidence, "added": added} | fields
    return f"\n## {title}\n" + "".join(f"- {name}: {value}\n" for name, value in fields.items() if value)


def format_project(name, status, body):
    return (
        f"---\nname: {name}\ndescription: {body}\ntype: project\nstatus: {status}\nconfidence: confirmed\n---\n{body}\n"
    )


SENSORS = [f"Sensor model S{number} reports in frame layout L{number}, per its data sheet." for number in range(40)]
DAYS = [f"2025-{month}-{day:02}" for month in (12, 11, 10) for day in range(28, 0, -1)]
LISTED = (
    "firmware",
    "gateway",
    "decisions",
    "active-context",
    "sensors",
    "log",
    "project_ota",
    "project_lora",
    "project_solar",
    "field",
)

DELETED = {"tools/flash.sh": "", "legacy/bridge.py": ""}
FILES = {
    ".dreamd.toml": "topic_kilobytes = 4\nactive_context_lines = 10\nindex_lines = 12\ninstruction_lines = 5\n",
    "README.md": "# Stations\n\nEach station wakes once an hour to\nsend its readings.\n",
    "CLAUDE.md": "Be brief.\n" * 6,
    "AGENTS.md": "Be brief.\n" * 6,
    "src/radio.c": "int retries = 3;\nmalloc(1);\n",
    "memory/MEMORY.md": "# Memory\n\n"
    + "".join(f"- [{name}]({name}.md) — weather stations, when working on {name}\n" for name in LISTED)
    + "- [Misc](misc.md) — various notes\n- [Old radio](radio.md) — the first radio\n- [[enclosure]] — the housing\n",
    "memory/misc.md": "# Misc\n" + format_entry("Parking", "The van parks behind the depot."),
    "memory/calibration.md": "# Calibration\n" + format_entry("Rain gauge", "Rain gauges are calibrated each April."),
    "memory/suppliers.md": "# Suppliers\n" + format_entry("Masts", "Masts come from the yard in Leith."),
    "memory/firmware.md": "# Firmware\n"
    + format_entry("Watchdog", "The watchdog resets the board after 8 seconds.")
    + format_entry("Watchdog again", "The watchdog resets the board after 8 seconds.", "OBSERVED", "2026-02-01")
    + format_entry("Flashing", "Flash boards with `tools/flash.sh`.")
    + format_entry("No heap", "Firmware never allocates at run time.", check="grep -rn malloc src/ (must return nothing)")
    + format_entry("Retries", "The radio retries three times.", "OBSERVED", "2026-01-20", check="grep -q 'retries = 3' src/radio.c")
    + format_entry("Linker script", "Linking needs its own script.", check="test -f src/link.ld")
    + format_entry("Style", "Sources pass the formatter.", check="grep -rq tabs src || true")
    + format_entry("Drivers", "Drivers avoid floats.", check="! grep -rq float drivers/")
    + format_entry("Unit tests", "Host tests pass.", check="make test")
    + format_entry("Brown-out", "Cold batteries might cause the resets.", "HUNCH")
    + format_entry("Clock drift", "Crystals drift in frost.", "OBSERVED")
    + format_entry("Bootloader", "Bootloaders are write-protected.", "")
    + format_entry("Freeze", "No rollouts happen during the winter survey.", expires="2026-01-31")
    + format_entry("Loan", "We have a spectrum analyser on loan.", expires="1 Feb 2026")
    + format_entry("Audit", "An audit is coming.", expires="03/04/2026")
    + format_entry("Wake", "Each station wakes once an hour to send its readings."),
    "memory/gateway.md": "# Gateway\n"
    + format_entry("Buffer", "The gateway buffers readings for 24 hours.")
    + format_entry("Buffer, later", "The gateway buffers readings for 72 hours.", added="2026-01-10")
    + format_entry("Uplink", "Gateways upload over the cellular modem only.")
    + format_entry("Uplink, again", "Only the cellular modem is used when gateways upload.", added="2026-01-11")
    + format_entry("Bridge", "Old stations go through legacy/bridge.py.")
    + format_entry("Antenna", "Antennas point north.", conflict="may disagree with entry 00000000")
    + format_entry("Dashboard", f"The dashboard login is {TOKEN}")
    + format_entry("Salt", "Coastal sites corrode first.", "OBSERVED", "2026-02-01", source="note 11111111, note 22222222")
    + format_entry("Rust", "Steel brackets fail by the sea.", "OBSERVED", "2026-02-01", source="note 22222222, note 11111111"),
    "memory/field.md": "# Field\n"
    + "".join(format_entry(f"Site {name}", f"{name} access: {trap}.", "OBSERVED", "2026-03-10") for name, trap in zip(
        ["Arran", "Bute", "Coll", "Eigg", "Gigha", "Islay", "Jura", "Mull", "Rum", "Skye"],
        ["ferry", "gate code", "tide", "dog", "bog", "key", "deer", "midges", "boat", "scree"], strict=True)),
    "memory/decisions.md": "# Decisions\n"
    + format_entry("2025-11-02 — Use LoRa", "Stations talk LoRa.", why="No mobile signal on the hills.")
    + format_entry("2025-10-05 — Use C", "Firmware is written in C."),
    "memory/active-context.md": "# Active context\n\n## Now\n- [ ] Replace the Jura mast.\n- [x] Ship the frost alarm.\n"
    "- Order spare panels.\n\n## Done\n- Moved the gateway indoors.\n\n## Next\n- Plan the spring survey.\n",
    "memory/sensors.md": "# Sensors\n" + "".join(format_entry(f"Model S{number}", rule) for number, rule in enumerate(SENSORS)),
    "memory/log.md": "# Log\n" + "".join(f"\n## {day}\n- Checked the stations that reported late on {day}.\n" for day in DAYS),
    "memory/project_ota.md": format_project("project_ota", "done", "Over-the-air updates reach every station."),
    "memory/project_lora.md": format_project("project_lora", "Shipped", "The move to LoRa is complete."),
    "memory/project_solar.md": format_project("project_solar", "active", "Larger panels are on trial."),
}  # fmt: skip

# Each fault's rule, its file, and words from the line that lint must point at.
FIXABLE = [
    ("dead-link", "MEMORY.md", "radio.md"),
    ("dead-link", "MEMORY.md", "enclosure"),
    ("unlisted-topic", "calibration.md", "Calibration"),
    ("unlisted-topic", "suppliers.md", "Suppliers"),
    ("check-passes", "firmware.md", "Retries"),
    ("expired", "firmware.md", "Freeze"),
    ("expired", "firmware.md", "Loan"),
    ("repeat", "firmware.md", "Watchdog again"),
    ("shipped-items", "active-context.md", "frost alarm"),
    ("active-context-size", "active-context.md", "Next"),
    ("heavy-log", "log.md", "Log"),
    ("finished-project", "project_ota.md", "---"),
    ("finished-project", "project_lora.md", "---"),
]
FOR_A_PERSON = [
    ("topic-size", "sensors.md", "Sensors"),
    ("index-size", "MEMORY.md", ""),
    ("uncovered-entries", "MEMORY.md", "gateway.md"),
    ("vague-index-line", "MEMORY.md", "various notes"),
    ("instructions-size", "../CLAUDE.md", "Be brief"),
    ("instructions-size", "../AGENTS.md", "Be brief"),
    ("dead-path", "firmware.md", "Flashing"),
    ("dead-path", "gateway.md", "Bridge"),
    ("check-fails", "firmware.md", "No heap"),
    ("check-fails", "firmware.md", "Linker script"),
    ("check-cannot-fail", "firmware.md", "Style"),
    ("check-unknown", "firmware.md", "Drivers"),
    ("check-needs-exec", "firmware.md", "Unit tests"),
    ("hunch", "firmware.md", "Brown-out"),
    ("old-unconfirmed", "firmware.md", "Clock drift"),
    ("no-confidence", "firmware.md", "Bootloader"),
    ("bad-date", "firmware.md", "Audit"),
    ("already-documented", "firmware.md", "Wake"),
    ("conflict", "gateway.md", "Antenna"),
    ("secret", "gateway.md", "dashboard login"),
    ("circular-source", "gateway.md", "Salt"),
    ("circular-source", "gateway.md", "Rust"),
    ("unconfirmed-pile-up", "field.md", "Arran"),
    ("no-why", "decisions.md", "Use C"),
]
# These two take the judge.
REPEAT = ("Gateways upload over the cellular modem only.", "Only the cellular modem is used when gateways upload.")
CONTRADICTION = ("The gateway buffers readings for 24 hours.", "The gateway buffers readings for 72 hours.")

"""The user's config, as people save it."""

import pytest

from dreamd.config import load_settings

SAVED = {
    "no final line break": 'notify = false\n[[memories]]\nrepo = "OLD"',
    "a last comment": 'notify = false\n[[memories]]\nrepo = "OLD"\n# mine',
    "Windows": '\ufeffnotify = false\r\n[[memories]]\r\nrepo = "OLD"',
    "inline tables": 'memories = [{repo = "OLD"}]\nnotify = false',
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_init_adds_a_memory_and_keeps_the_rest(make_repo, home, text):
    path = home / ".config/dreamd/config.toml"
    path.parent.mkdir(parents=True)
    path.write_bytes(text.replace("OLD", str(home / "old")).encode())
    repo = make_repo()

    settings = load_settings()
    assert [memory.root for memory in settings.memories] == [home / "old", repo.path]
    assert not settings.notify

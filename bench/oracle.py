"""An oracle chat model, which answers from labels. Behind a real embedder, it shows the pipeline's ceiling."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from bench.baselines import send_request
from bench.weeks_score import fold_text
from dreamd.markdown.sentences import split_sentences

NUMBERED_LINE = re.compile(r"^(\d+)\. (.*)", re.MULTILINE)
PAIR = re.compile(r"OLD: (.*)\nNEW: (.*)")


class Labels:
    """What is true of each sentence and each pair. By default, all are facts about separate subjects."""

    def __init__(self):
        self.relations = {}
        self.transient_sentences = set()
        self.lesson_sentences = set()
        self.leading_sentences = set()  # those that start a claim, beside a note's first
        # An answer that is no valid label makes dreamd fall back to the note's own words.
        self.get_title = lambda sentence: "-"
        self.get_topic = lambda title: "-"
        self.get_purpose = lambda line: "-"

    def relate(self, relation, old, new):
        """Record that `new` "repeats" or "outdates" `old`."""
        for old_sentence in list_folded_sentences(old):
            self.relations |= {(old_sentence, new_sentence): relation for new_sentence in list_folded_sentences(new)}

    def mark_transient(self, text):
        self.transient_sentences |= set(list_folded_sentences(text))

    def mark_lesson(self, text):
        self.lesson_sentences |= set(list_folded_sentences(text))

    def learn_one_line_case(self, case):
        texts = {entry["id"]: entry["rule"] for topic in case["topics"] for entry in topic["entries"]}
        texts |= {note["id"]: note["text"] for note in case["notes"]}
        for note in case["notes"]:
            if note["kind"] == "noise":
                self.mark_transient(note["text"])
            elif note["kind"] in ("duplicate", "supersede"):
                self.relate(
                    "repeats" if note["kind"] == "duplicate" else "outdates", texts[note["target"]], note["text"]
                )

    def learn_weeks_case(self, case):
        notes = {note["id"]: note.get("text") or note["body"] for night in case["nights"] for note in night}
        sentences = {
            fact["id"]: [
                text
                for text in list_folded_sentences(notes[fact["note"]])
                if fold_text(fact["key"]).rstrip(".") in text
            ]
            for fact in case["facts"]
        }
        seen_notes = set()
        for fact in case["facts"]:
            if fact["kind"] == "noise":
                self.transient_sentences.update(sentences[fact["id"]])
                continue
            if fact["note"] in seen_notes:
                self.leading_sentences.update(sentences[fact["id"]])
            seen_notes.add(fact["note"])
            relation = "repeats" if fact["kind"] == "repeat" else "outdates"
            for old in sentences.get(fact.get("of"), ()):
                self.relations |= {(old, new): relation for new in sentences[fact["id"]]}

    def answer(self, prompt, keys):
        """Return the JSON text for a prompt's last message. The `keys` of its schema show which question it is."""
        lines = dict(NUMBERED_LINE.findall(prompt))
        pair = PAIR.match(prompt)
        relation = pair and self._find_relation(*map(fold_text, pair.groups()))
        if "relation" in keys:
            old_value = re.sub(r'[="\\\d]|(?:,| and ).*', "", pair[1]).strip() or "value"
            value = {
                "earlier": f"subject = {old_value}",
                "later": "subject = value",
                "relation": relation or "separate",
            }
        elif "about" in keys:
            value = {"about": "habit" if self._has_lesson(prompt) else "errand"}
        elif "1" in keys and "always" in keys["1"].get("enum", ()):
            value = {key: "always" if self._has_lesson(text) else "once" for key, text in lines.items()}
        elif "Notes:\n1. " in prompt:
            value = {key: self.get_topic(title) for key, title in lines.items()}
        elif "1" in keys and "pattern" in keys["1"]:
            value = {key: self._label_sentence(text, is_first=key == "1") for key, text in lines.items()}
        elif "1" in keys:
            value = {key: self.get_purpose(line) for key, line in lines.items()}
        else:
            kind = "diary" if fold_text(prompt).rstrip(".") in self.transient_sentences else "rule"
            answers = {"kind": kind, "checksum": "x7", "colder": True}
            value = {key: answers[key] for key in keys}
        return json.dumps(value)

    def _has_lesson(self, text):
        return any(sentence in fold_text(text) for sentence in self.lesson_sentences)

    def _label_sentence(self, text, *, is_first):
        sentence = fold_text(text).rstrip(".")
        if sentence in self.transient_sentences:
            return "status"
        return f"fact: {self.get_title(text)}" if is_first or sentence in self.leading_sentences else "more"

    def _find_relation(self, old_text, new_text):
        matches = (relation for (old, new), relation in self.relations.items() if old in old_text and new in new_text)
        return next(matches, None)


def list_folded_sentences(text):
    return [
        fold_text(sentence.text).rstrip(".") for sentence in split_sentences(re.sub(r"(?m)^(#+ .*|---)$", "", text))
    ]


def get_prompt(request):
    """Return the last message of a request to /api/chat or /api/generate."""
    return request["messages"][-1]["content"] if "messages" in request else request.get("prompt", "")


def build_completion(text, logprob=0.0):
    """Return Ollama's response from a model that gives each token of `text` the same probability."""
    tokens = [{"token": token, "logprob": logprob} for token in re.findall(r"\w+|\W", text)]
    logprobs = [token | {"top_logprobs": [token]} for token in tokens]
    return {"message": {"content": text}, "done": True, "done_reason": "stop", "logprobs": logprobs}


@contextmanager
def serve_oracle(labels):
    """Yield the address of a server that answers chat requests from `labels`, and forwards the others."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
            if self.path in ("/api/chat", "/api/generate"):
                response = build_completion(labels.answer(get_prompt(request), request["format"]["properties"]))
            else:
                response = send_request(self.path, request)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(response).encode())

        do_GET = do_POST  # noqa: N815

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()

import io
import json
import random
import signal

import pytest

from minutebook.cli.talking import markdown
from minutebook.testing import Raw, call

DOCUMENT = """\
# Title

Some **bold** text
on two lines, with List<String> and a [link](https://example.com).

1. one

2. two
   - nested

```python
def f():

    return 1
```

| a | b |
|---|---|
| 1 | 2 |

[1]: https://example.com/note
"""


def broken(text):
    delta = json.dumps({"choices": [{"delta": {"content": text}}]})
    pause = [b": wait\n\n"] * 30_000  # long enough for a frame to be drawn
    return Raw([f"data: {delta}\n\n".encode(), *pause, b'data: {"error": {"code": 400}}\n\n'])


def test_markdown_is_drawn_and_no_word_is_lost(cli):
    server = cli.serve(["Looking.", call("missing")], DOCUMENT)
    terminal = cli.on_terminal("ask", "hi", *server.flags)
    assert terminal.finish() == 0
    screen = terminal.screen
    assert "**" not in screen and "```" not in screen and b"\x1b[1mbold" in terminal.raw
    assert screen.index("Looking.") < screen.index("missing({})") < screen.index("Title")
    for kept in ("Title", "List<String>", "https://example.com)", "return 1", "com/note"):
        assert screen.count(kept) == 1


def test_a_model_cannot_command_the_terminal(cli):
    text = "a\x1b]0;x\x07 &#27;[2J &#x202e; b&#13;c [red]d[/red]\n```\n\x1b[2J\x9b\n```"
    terminal = cli.on_terminal("ask", "hi", *cli.serve(text).flags)
    assert terminal.finish() == 0
    assert terminal.screen.replace("\n", "").isprintable() and b"b\rc" not in terminal.raw
    assert "[red]d[/red]" in terminal.screen and r"\x1b[2J\x9b" in terminal.screen


@pytest.mark.parametrize("paragraphs", [3, 40])
def test_a_discarded_reply_is_taken_back_or_marked(cli, paragraphs):
    server = cli.serve(broken("wrong\n\n" * paragraphs), "right")
    terminal = cli.on_terminal("chat", *server.flags)
    terminal.wait_for("> ")
    terminal.type("hi\n")
    terminal.wait_for("`/resume`\n> ")
    terminal.type("/resume\n")
    terminal.wait_for("right\n> ")
    assert b"wrong" in terminal.raw
    assert ("wrong" in terminal.screen) == ("discarded" in terminal.screen) == (paragraphs == 40)


def test_chat_survives_ctrl_c_and_holds_no_claim_at_its_prompt(cli):
    server = cli.serve(cli.hang, "second", "from outside")
    terminal = cli.on_terminal("chat", "-s", "talk", *server.flags)
    terminal.wait_for("> ")
    terminal.type("first\n")
    cli.until(lambda: server.requests)
    terminal.process.send_signal(signal.SIGINT)
    terminal.wait_for("`/resume`\n> ")
    terminal.type("never mind\n")
    terminal.wait_for("second\n> ")
    assert cli("ask", "hello", "-s", "talk").stdout == "from outside\n"
    terminal.process.send_signal(signal.SIGINT)
    assert terminal.finish() == 130 and "chat --session talk" in terminal.screen


@pytest.mark.parametrize("seed", range(10))
def test_how_the_text_is_cut_up_changes_nothing(seed):
    def kept(pieces):
        stream = markdown.MarkdownStream(file := io.StringIO())
        for piece in pieces:
            stream.add(piece)
            stream.draw()
        stream.finish()
        lines = []
        for frame in file.getvalue().split("\r\x1b["):
            erased, found, rest = frame.partition("A\x1b[J")
            lines = lines[: -int(erased)] + rest.splitlines() if found else frame.splitlines()
        return [line for line in lines if line]

    cuts = sorted(random.Random(seed).sample(range(len(DOCUMENT)), 30))
    pieces = [DOCUMENT[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
    assert kept(pieces) == kept([DOCUMENT])


@pytest.mark.parametrize("piece", ["a paragraph " * 40 + "\n\n", "one long line " * 40])
def test_a_longer_reply_costs_no_more_for_each_piece(monkeypatch, piece):
    parse, parsed = markdown._PARSER.parse, []
    monkeypatch.setattr(markdown._PARSER, "parse", lambda t: parsed.append(len(t)) or parse(t))

    def cost(count):
        parsed.clear()
        stream = markdown.MarkdownStream(io.StringIO())
        for _ in range(count):
            stream.add(piece)
            stream.draw()
        stream.finish()
        return sum(parsed) / count

    assert cost(120) < 1.3 * cost(30)

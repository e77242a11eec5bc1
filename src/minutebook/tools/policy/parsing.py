"""From a command line to every simple command in it, and the files that it redirects.

tree-sitter's grammar is made for editors, and misreads some valid bash without a sign of it. So the
tree is checked against the text, and substitutions are looked for again wherever it may skip them.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from typing import TYPE_CHECKING, NamedTuple

from minutebook import extras
from minutebook.tools.policy import heredocs, words, wrappers
from minutebook.tools.policy.words import MANY, ONE, Words

if TYPE_CHECKING:
    from tree_sitter import Language, Node

MAX_CHARACTERS = 100_000
MAX_NESTING = 32
MAX_PARTS = 10_000  # words and other pieces of syntax, where 50 characters parsed count as one

_WORDS = {"word", "number", "string", "raw_string", "ansi_c_string", "concatenation", "$"}
_PLAIN = _WORDS | {"program", "list", "pipeline", "command", "redirected_statement", "comment"}
_ONE_LINE = re.compile(r"(declaration_|unset_)?command|variable_assignments|redirected_.*|file_.*")
_NAME_FILES = ("variable_assignment", "array", "for_statement")
_ONE_WORD = ("variable_assignment", "concatenation", "command_name")
_CHAINS = ("list", "pipeline", "negated_command", "redirected_statement")
_SUBSTITUTION = re.compile(r"(?s)\\.|`((?:\\.|[^\\`])*)`|`|\$(?:\\\n)*\(")
_EXPANSION = re.compile(r"(?s)\\.|(`|\$[\w{(\[@*#?!$\\-].*)")


@dataclass
class Script:
    commands: list[Words] = field(default_factory=list)
    reads: list[str] = field(default_factory=list)  # by redirection, or named outside a command
    writes: list[str] = field(default_factory=list)
    is_plain: bool = True  # it has only words, joined by ; && || and |
    problem: str | None = None  # why the rest may be incomplete


class _Place(NamedTuple):
    """`more` and `stdin` come from the redirections that follow the node."""

    node: "Node"
    source: bytes
    heredocs: dict[int, heredocs.Heredoc]
    depth: int
    more: Words = ()
    stdin: str | None = None

    def child(self, node: "Node", deeper: bool = False) -> "_Place":
        return _Place(node, self.source, self.heredocs, self.depth + deeper)

    def text(self, node: "Node") -> str:
        return self.between(node.start_byte, node.end_byte)

    def between(self, start: int, end: int) -> str:
        return self.source[start:end].decode(errors="replace")


class _TooComplex(Exception):
    pass


@lru_cache(8)  # a call is judged before it is asked about, after, and as it starts
def parse(command: str) -> Script:
    reader = _Reader()
    if len(command) > MAX_CHARACTERS:
        return Script(problem=f"it is longer than {MAX_CHARACTERS:,} characters")
    if words.RESERVED.search(command):
        reader.script.problem = "it holds control characters"
    try:
        reader.read(words.RESERVED.sub("?", command))
    except _TooComplex:
        reader.script.problem = "it is too complex"
    return reader.script


@cache
def _bash() -> "Language":
    needs = {"tree_sitter": "tree-sitter>=0.25", "tree_sitter_bash": "tree-sitter-bash>=0.25"}
    extras.require("code", "judging a shell command", needs)
    import tree_sitter
    import tree_sitter_bash

    return tree_sitter.Language(tree_sitter_bash.language())


def _is_backquoted(node: "Node") -> bool:
    return node.type == "command_substitution" and node.children[0].type.endswith("`")


def _redirects(root: "Node", start: int) -> bool:
    node = root.descendant_for_byte_range(start, start + 1)
    if not (node and node.parent and node.parent.type == "file_redirect"):
        return False
    while node := node.parent:
        if node.type.endswith("expansion") or _is_backquoted(node):
            return False  # these are read again from their text
    return True


class _Reader:
    def __init__(self) -> None:
        language = _bash()
        from tree_sitter import Parser

        self.script = Script()
        self._parser = Parser(language)
        self._found: list[_Place] = []
        self._parts = 0.0

    def read(self, text: str) -> None:
        self._add_script(text, 0)
        left: list[_Place] = []  # a stack, as a long list of commands is a deep tree
        while self._found or left:
            left += reversed(self._found)
            self._found.clear()
            self._visit(left.pop())

    def _spend(self, parts: int, depth: int = 0) -> None:
        self._parts += parts
        if self._parts > MAX_PARTS or depth > MAX_NESTING:
            raise _TooComplex

    def _doubt(self, condition: object = True) -> None:
        if condition:
            self.script.problem = self.script.problem or "its syntax is not understood"

    def _tree(self, text: str, depth: int) -> _Place:
        false = set[int]()
        while True:
            source, cut = heredocs.cut(text.encode(errors="replace"), false, self._spend)
            self._spend(1 + len(source) // 50, depth)
            root = self._parser.parse(partial(self._feed, source)).root_node
            self._spend(0)
            wrong = (each.number for start, each in cut.items() if not _redirects(root, start))
            if (number := next(wrong, None)) is None:
                return _Place(root, source, cut, depth)
            false.add(number)

    def _feed(self, source: bytes, start: int, point: object) -> bytes:
        """The grammar rereads some broken text over and over, so reading has its price too."""
        self._parts += 0.25
        return source[start : start + 256] if self._parts <= MAX_PARTS else b""

    def _add_script(self, text: str, depth: int) -> None:
        if not words.is_literal(text):  # what is filled in may be a command of its own
            self.script.commands.append(wrappers.UNKNOWN)
        self._found.append(root := self._tree(words.MARKS.sub("${x}", text), depth))
        self._doubt(root.node.has_error or root.between(0, root.node.start_byte).strip(" \t\n"))

    def _add_command(self, command: Words, stdin: str | None, depth: int) -> None:
        self._spend(1 + sum(1 + len(word) // 50 for word in command), depth)
        if command:
            self.script.commands.append(command)
            for each in wrappers.inner(command, stdin):
                if isinstance(each, str):
                    self._add_script(each, depth + 1)
                else:
                    self._add_command(each, stdin, depth + 1)

    def _visit(self, at: _Place) -> None:
        node, kind = at.node, at.node.type
        self._spend(1, at.depth)
        self.script.is_plain &= kind in _PLAIN
        if kind in _WORDS or kind.endswith("expansion") or _is_backquoted(node):
            self._words(at, [node])
        elif kind == "test_command" and node.children[0].type == "[":  # to bash, a mere command
            self._doubt(at.more or any(node.start_byte < x < node.end_byte for x in at.heredocs))
            self._add_script(f"test{at.text(node)[1:]}", at.depth + 1)
        elif kind == "comment":  # to bash, only at the start of a word
            before = at.source[max(0, node.start_byte - 200) : node.start_byte]
            self._doubt(re.search(rb"(?:[^ \t\n;&|(]|\\[^\n])(?:\\\n)*\Z", before))
        elif not node.child_count:
            self._scan(at.text(node), at.depth)
        else:
            self._check_gaps(at, node)
            if kind == "command":
                self._command(at)
            else:
                self._compound(at)

    def _compound(self, at: _Place) -> None:
        kind, children = at.node.type, list[_Place]()
        more, stdin = list[str](), at.stdin
        nests = kind.endswith(("substitution", "subshell", "compound_statement"))
        for child in at.node.children:
            if child.type.endswith("_redirect"):
                stdin = self._redirect(at, child, more, stdin)
            elif child.type in _WORDS and kind in _NAME_FILES:
                self.script.reads += self._words(at, [child])
            elif child.is_named:
                children.append(at.child(child, nests))
            elif child.type == "&":
                self.script.is_plain = False
        # The grammar hangs `a | b >x c` on the whole pipeline, though c is an argument of b.
        if kind in _CHAINS and children:
            children[-1] = children[-1]._replace(more=(*more, *at.more), stdin=stdin)
        else:
            self._doubt(more or at.more)
        if kind in ("declaration_command", "unset_command"):
            self._add_command((at.text(at.node.children[0]), MANY), None, at.depth)
        self._found[:0] = children

    def _command(self, at: _Place) -> None:
        command, stdin, run = list[str](), at.stdin, list["Node"]()
        for child in at.node.children:
            if child.type.endswith("_redirect"):
                command += self._words(at, run)
                stdin, run = self._redirect(at, child, command, stdin), []
            elif child.type in ("variable_assignment", "subshell", "comment"):
                self._found.append(at.child(child))
                self._doubt(at.source[child.end_byte : child.end_byte + 1] not in b" \t\n;&|<>)")
            else:
                run.append(child)
        self._add_command((*command, *self._words(at, run), *at.more), stdin, at.depth)

    def _redirect(self, at: _Place, node: "Node", more: list[str], stdin: str | None) -> str | None:
        """Adds any arguments that follow it to `more`. Returns the input, if it is given here."""
        self._doubt(node.type == "heredoc_redirect")  # one that could not be taken out
        self._check_gaps(at, node)
        parts = [child for child in node.children if child.type != "file_descriptor"]
        operator, given = parts[0].type, self._words(at, parts[1:])
        target = "-" if operator.endswith("-") or not given else given.pop(0)
        more += given
        if (heredoc := at.heredocs.get(parts[0].start_byte)) or operator == "<<<":
            self.script.is_plain = False
            return self._heredoc(heredoc, at.depth) if heredoc else target
        if target != "/dev/null" and not ("&" in operator[1:] and re.fullmatch(r"\d+|-", target)):
            self.script.is_plain = False
            (self.script.writes if ">" in operator else self.script.reads).append(target)
        return None if "<" in operator else stdin

    def _heredoc(self, heredoc: heredocs.Heredoc, depth: int) -> str:
        if heredoc.is_quoted:
            return heredoc.body
        self._scan(heredoc.body, depth)
        return _EXPANSION.sub(lambda m: ONE if m[1] else words.double_quoted(m[0]), heredoc.body)

    def _check_gaps(self, at: _Place, node: "Node") -> None:
        """Between a node's children there may only be what bash skips too."""
        blank = " \t" if _ONE_LINE.fullmatch(node.type) else " \t\n"
        blank = "" if node.type in _ONE_WORD else blank
        end = node.start_byte
        for start, after in [
            *((x.start_byte, x.end_byte) for x in node.children),
            (node.end_byte, 0),
        ]:
            if gap := at.between(end, start):
                left = re.sub(r"\\\n|(?<= )-(?= +$)", "", gap)  # it drops the - of `a - 2>b`
                self._doubt(left.strip(blank) or not (left or at.source[end - 1] in b"&|;("))
            end = after

    def _words(self, at: _Place, nodes: Sequence["Node"]) -> list[str]:
        found, end = list[str](), -1
        for node in nodes:
            piece = self._piece(at, node)
            found.append(found.pop() + piece if node.start_byte == end else piece)
            end = node.end_byte
        expanded = list[str]()
        for word in found:
            expanded += (each := words.expand(word))
            self._spend(len(each) * (1 + len(word) // 50))
        return expanded

    def _piece(self, at: _Place, node: "Node", is_quoted: bool = False) -> str:
        self._spend(1)
        kind, text = node.type, at.text(node)
        if kind in ("command_name", "concatenation", "translated_string"):
            self._check_gaps(at, node)
            return "".join(self._piece(at, child) for child in node.children)
        if kind == "raw_string":
            return text[1:-1]
        if kind == "ansi_c_string":
            self._doubt(not re.fullmatch(r"(?s)\$'(?:\\.|[^\\'])*'", text))
            return words.ansi_quoted(text[2:-1])
        if kind == "string":
            return self._string(at, node)
        if kind == "$":
            after = at.source[node.end_byte : node.end_byte + 1]
            return "$" if after in b" \t\n;&|)" else "" if after == b'"' else MANY
        if not node.child_count and not re.search(r"[$`]", bare := re.sub(r"(?s)\\.", "", text)):
            self._doubt(re.search(r"""[ \t\n"';&|<>()]""", bare))
            return words.unquoted(text)
        self.script.is_plain = False
        if kind.endswith("substitution") and not _is_backquoted(node):
            self._found.append(at.child(node))
        else:
            self._doubt(kind == "simple_expansion" and len(text.split()) > 1)
            self._doubt(kind != "command_substitution" and re.search(r"[<>]\(|\n", text))
            inside = text.partition("$")[2] if kind == "arithmetic_expansion" else text
            self._scan(inside, at.depth, is_quoted)
        is_one = kind == "process_substitution" or (is_quoted and "@" not in text)
        return ONE if is_one or (is_quoted and kind == "command_substitution") else MANY

    def _string(self, at: _Place, node: "Node") -> str:
        value, end = "", node.start_byte + at.text(node).find('"') + 1
        for child in [*(x for x in node.named_children if x.type != "string_content"), None]:
            text = at.between(end, child.start_byte if child else node.end_byte - 1)
            self._doubt(any(found[1] for found in _EXPANSION.finditer(text)))
            value += words.double_quoted(text)
            if child:
                text = at.text(child)  # which may have taken the blanks before it
                value += text[: len(text) - len(text.lstrip())] + self._piece(at, child, True)
                end = child.end_byte
        return value

    def _scan(self, text: str, depth: int, is_quoted: bool = False) -> None:
        """Find the substitutions in text that the tree says too little of."""
        position = 0
        while found := _SUBSTITUTION.search(text, position):
            position = found.end()
            self._doubt(found[0] == "`")
            if found[1]:
                escaped = r'\\([$`\\"])' if is_quoted else r"\\([$`\\])"
                self._add_script(re.sub(escaped, r"\1", found[1]), depth + 1)
            elif found[0].startswith("$"):
                while position := text.find(")", position) + 1:
                    root = self._tree(f"x=$({text[found.end() : position]}", depth)
                    if not root.node.has_error:
                        self._found.append(root)
                        break
                else:
                    return self._doubt()

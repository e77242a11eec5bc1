"""What each writing tool would make of the files. Nothing here changes one."""

import os
from collections.abc import Callable
from itertools import islice
from pathlib import PurePath

from minutebook.agent.tools import ToolError
from minutebook.tools.files import hunks
from minutebook.tools.files.closest import MAX_LISTED, closest, line_numbers, listed, occurrences
from minutebook.tools.files.commit import Change
from minutebook.tools.files.patch import FilePatch
from minutebook.tools.files.text import Document, count, given, lines_of
from minutebook.tools.files.tree import MAX_FILE_BYTES, Found, Tree


class Plan:
    """Changes to the files at `paths`. Each method returns what to tell the model."""

    def __init__(self, tree: Tree, paths: list[str]) -> None:
        self._tree = tree
        self._real = {path: tree.resolve(path, writing=True) for path in paths}
        self.paths = sorted(set(self._real.values()))
        self._files: dict[str, Change] = {}
        folders = {str(folder) for path in self.paths for folder in PurePath(path).parents}
        if both := folders.intersection(self.paths) - {"."}:
            raise ToolError(f"{min(both)} cannot be both a file and a folder in one patch.")

    def load(self, check: Callable[[str, Found | None], None] | None = None) -> None:
        for path in self.paths:
            found = self._tree.read(path)
            if check:
                check(path, found)
            # Replacing it would work, as that needs only the folder to be writable.
            if found and not found.status.st_mode & 0o222:
                raise ToolError(f"{path} is read-only. Leave it, unless you were told otherwise.")
            self._files[path] = Change(path, found, found.data if found else None, found)

    @property
    def contents(self) -> dict[str, bytes | None]:
        return {path: file.data for path, file in self._files.items()}

    @property
    def changes(self) -> list[Change]:
        """Deletions come last, so that a crash in the middle of a move loses nothing."""
        changed = [
            each
            for each in self._files.values()
            if each.data != (each.before and each.before.data) or each.executable is not None
        ]
        return sorted(changed, key=lambda change: change.data is None)

    def write(self, path: str, content: str) -> str:
        data, old = given(content).encode(), self._file(path).data
        said = f"{'Created' if old is None else 'Wrote'} {path}"
        said += f" ({count(len(lines_of(content)), 'line')})."
        if old and not (document := Document(old)).is_binary:
            raw = content.removeprefix("\ufeff") if document.mark else content
            if "\r\n" not in raw:  # else the model has chosen the endings
                raw = document.rewrite(document.raw, raw)
            data, plain = document.encode(raw), data
            said += " It keeps its line endings and encoding." * (data != plain)
        self._set(path, data)
        return said

    def edit(self, path: str, old_text: str, new_text: str, replace_all: bool = False) -> str:
        old, new = (given(each).replace("\r\n", "\n") for each in (old_text, new_text))
        if not old:
            raise ToolError("old_text is empty. To write a whole file, use write_file.")
        if old == new:
            raise ToolError("old_text and new_text are the same, so there is nothing to change.")
        document = self._document(path)
        text = document.text
        found = occurrences(text, old, len(old) if replace_all else 1)
        starts = list(found if replace_all else islice(found, MAX_LISTED + 1))
        if not starts:
            done = " new_text is there already." * (len(new.strip()) > 20 and new in text)
            why = closest(text, old.removesuffix("\n").split("\n"))
            raise ToolError(f"old_text is not in {path}.{done} {why}")
        where = f"line{'s' * (len(starts) > 1)} {listed(line_numbers(text, starts))}"
        if len(starts) > 1 and not replace_all:
            raise ToolError(
                f"old_text is in {path} more than once, at {where}. Add the lines around the one"
                " that you mean, or set replace_all to change them all."
            )
        _check_size(path, len(text) + len(starts) * (len(new) - len(old)))
        self._set(path, document.replace(starts, old, new))
        return f"Edited {path}: {count(len(starts), 'replacement')}, at {where}."

    def patch(self, files: list[FilePatch]) -> str:
        said = "\n".join([self._patch(file) for file in files])
        if not self.changes:
            raise ToolError("the patch changes nothing. Mark lines with - and + to change them.")
        return said

    def _patch(self, file: FilePatch) -> str:
        path = file.path
        if file.action == "add":
            text = "".join(f"{line}\n" for hunk in file.hunks for line in hunk.side("+"))
            if any(hunk.final_newline is False for hunk in file.hunks):
                text = text.removesuffix("\n")
            self._check_free(path)
            self._set(path, text.encode(), file.executable)
            return f"Created {path}"
        data = self._data(path)
        if file.hunks:
            data = hunks.apply(self._document(path), file.hunks, path)
        moves = file.move_to is not None and self._real[file.move_to] != self._real[path]
        if file.action == "update" and not moves:
            self._set(path, data, file.executable)
            return f"Edited {path}"
        if os.path.islink(self._tree.root / path):
            raise ToolError(f"{path} is a link, which a patch cannot move or delete.")
        self._set(path, None)
        if file.action == "delete" or file.move_to is None:
            if file.hunks and Document(data).text:
                raise ToolError(f"{path} has more lines than the patch that deletes it shows.")
            return f"Deleted {path}"
        self._check_free(file.move_to)
        target = self._file(file.move_to)
        self._files[target.path] = target._replace(like=self._file(path).like)
        self._set(file.move_to, data, file.executable)
        return f"Moved {path} to {file.move_to}"

    def _file(self, path: str) -> Change:
        return self._files[self._real[path]]

    def _data(self, path: str) -> bytes:
        if (data := self._file(path).data) is None:
            raise ToolError(f"{path} does not exist. Find it with glob, or create it.")
        return data

    def _document(self, path: str) -> Document:
        if (document := Document(self._data(path))).is_binary:
            raise ToolError(f"{path} is a binary file, which cannot be edited as text.")
        return document

    def _check_free(self, path: str) -> None:
        if self._file(path).data is not None:
            raise ToolError(f"{path} exists already. Update it, or delete it earlier in the patch.")

    def _set(self, path: str, data: bytes | None, executable: bool | None = None) -> None:
        _check_size(path, len(data or b""))
        file = self._file(path)
        self._files[file.path] = file._replace(data=data, executable=executable)


def _check_size(path: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise ToolError(f"{path} would have over {MAX_FILE_BYTES:,} bytes, which is the limit.")

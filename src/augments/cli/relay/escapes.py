"""Let a sandbox's programs draw on the user's terminal, and do nothing else with it.

An escape character is passed on only as the start of a whole sequence that is listed here. So the terminal never enters
a control string, and those are what reach the clipboard, the title, files and notifications.
"""

import codecs
import re

_TOKEN = re.compile(
    r"""
    (?P<kept>
        [^\x00-\x06\x10-\x1f\x80-\x9f]+            # text, and the controls from BEL to SI
      | \x1b[78=>DEHMc] | \x1b[()][0AB] | \x1b\#[3-8]  # not ESC % @, after which UTF-8 text could hold controls
      | \x1b\]1[012];\?(?:\x07|\x1b\\)             # a query for the default colours
    )
    | (?P<control> \x1b\[ (?P<parameters>[0-?]{0,256}) [ -/]{0,2} [@-~] )
    | (?P<unfinished> \x1b (?: \[[0-?]{0,256}[ -/]{0,2} | [ -/]{0,2} | \](?:1(?:[012](?:;(?:\?\x1b?)?)?)?)? ) \Z )
    | (?P<string> \x1b[\]PX^_k] )
    | \x1b[ -/]{0,2}[0-~]
    | .
    """,
    re.VERBOSE | re.DOTALL,
)
_STRING_END = re.compile(r"\x07|(?=[\x18\x1a\x1b\n])")
_WINDOW_OR_PRINTER = "ti"
_ON_BY_DEFAULT = (7, 8, 25)
"""Line wrapping, key repeat and the cursor."""
_ALTERNATE_SCREENS = {47, 1047, 1049}
_PLAIN = "\x1b[0m\x1b(B\x0f\x1b[4l\x1b[20l\x1b7\x1b[r\x1b8"
"""No colour, the usual characters, no insert or newline mode, and no scroll region."""


class EscapeFilter:
    """Filters one stream, even if a sequence spans chunks. It tracks the modes that were set, so it can undo them."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held, self._in_string, self._in_line = "", False, False
        self._modes: dict[int | str, tuple[str, str]] = {}
        """For each mode that is not at its default, the sequences that set it and undo it."""

    def feed(self, data: bytes) -> bytes:
        text, self._held = self._held + self._decoder.decode(data), ""
        kept, at = [], 0
        while at < len(text):
            if self._in_string:
                end = _STRING_END.search(text, at)
                self._in_string, at = not end, end.end() if end else len(text)
                continue
            token = _TOKEN.match(text, at)
            assert token
            at, sequence = token.end(), token[0]
            if token["kept"] or (token["control"] and sequence[-1] not in _WINDOW_OR_PRINTER):
                kept.append(sequence)
                if sequence[0] == "\x1b":
                    self._track(sequence, token["parameters"] or "")
                elif written := sequence.rstrip("\r"):
                    self._in_line = written[-1] != "\n"
            self._held, self._in_string = token["unfinished"] or "", bool(token["string"])
        return "".join(kept).encode()

    def _track(self, sequence: str, parameters: str) -> None:
        final = sequence[-1]
        if parameters.startswith("?") and final in "hl":
            for mode in (int(part) for part in parameters[1:].split(";") if part.isdigit() and int(part) < 10_000):
                default = "h" if mode in _ON_BY_DEFAULT else "l"
                self._set(mode, final != default, f"\x1b[?{mode}{final}", f"\x1b[?{mode}{default}")
        elif sequence in ("\x1b=", "\x1b>"):
            self._set("keypad", final == "=", sequence, "\x1b>")
        elif parameters.startswith(">4") and final == "m":
            self._set("modified keys", parameters not in (">4", ">4;", ">4;0"), sequence, "\x1b[>4m")
        elif parameters.startswith((">", "=", "<")) and final == "u":
            self._set("kitty keys", parameters[0] != "<", sequence, "\x1b[<99u")
        elif sequence.endswith(" q"):
            self._set("cursor shape", parameters not in ("", "0"), sequence, "\x1b[0 q")

    def _set(self, mode: int | str, is_changed: bool, sequence: str, undo: str) -> None:
        self._modes.pop(mode, None)
        if is_changed:
            self._modes[mode] = sequence, undo

    def undo(self) -> bytes:
        """Return the sequences that reset the terminal's modes and move to the start of a line."""
        new_line, self._in_line = "\r\n" * self._in_line, False
        return ("".join(undo for _, undo in reversed(self._modes.values())) + _PLAIN + new_line).encode()

    def redo(self) -> bytes:
        """Return the sequences that set the program's modes again, after `undo`."""
        return "".join(sequence for sequence, _ in self._modes.values()).encode()

    @property
    def is_full_screen(self) -> bool:
        return bool(self._modes.keys() & _ALTERNATE_SCREENS)

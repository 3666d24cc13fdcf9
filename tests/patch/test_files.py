"""How a patch's text is read, and which files it adds, deletes and moves."""

import re

import pytest

from augments.core.errors import PatchError
from augments.patch.patch import MAX_PATCH_CHARS, MAX_PATCH_LINES, parse_patch
from augments.patch.tree import FileState

A, B = FileState(b"a\n"), FileState(b"b\n")
HUNK = "@@ -1 +1 @@\n-a\n+b\n"
EDIT = f"--- a/f\n+++ b/f\n{HUNK}"
ADD = "--- /dev/null\n+++ b/g\n@@ -0,0 +1 @@\n+b\n"
RENAME = "diff --git a/f b/g\nrename from f\nrename to g\n"


def envelope(body):
    return f"*** Begin Patch\n{body}*** End Patch\n"


def apply(text, files):
    patch = parse_patch(text)
    return patch.apply({path: files[path] for path in patch.paths if path in files})


@pytest.mark.parametrize("patch", [EDIT, EDIT.replace("-1 +1", "-1,9 +1,9"), envelope(f"*** Update File: f\n{HUNK}")])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda text: text.rstrip("\n"),
        lambda text: f"Here:\n\n```diff\n{text}```\n\n- changed a\n- to b\n",
        lambda text: f"Here:\n{text}\nWhat changed:\n- a\n---\n",
        lambda text: f"{text}Done.",
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "1. Apply:\n" + "".join(f"   {line}\n" for line in text.splitlines()),
        lambda text: f"apply_patch <<'EOF'\n{text}EOF\n",
    ],
)
def test_what_surrounds_a_patch_is_ignored(patch, wrap):
    assert apply(wrap(patch), {"f": A}) == {"f": B}


@pytest.mark.parametrize(
    ("text", "changes"),
    [
        (f"--- f\n+++ f\n{HUNK}", {"f": B}),
        (f"--- a/f\n+++ f\n{HUNK}", {"f": B}),
        (f"--- f.orig\t2024-01-01 10:00:00\n+++ f 2024-01-01 10:00:00 +0000\n{HUNK}", {"f": B}),
        (f"diff --git i/f w/f\n--- i/f\n+++ w/f\n{HUNK}", {"f": B}),
        (f"diff --git a/f b/f\nindex 1234567..89abcde 100644\n{HUNK}", {"f": B}),
        (f"Subject: x\n---\n f | 2 +-\n\n{EDIT}-- \n2.39.5\n\n", {"f": B}),
        (f"{EDIT}\n- changed a\n", {"f": B}),
        (envelope(EDIT), {"f": B}),
        (envelope(f"*** Update File: f\n{EDIT}"), {"f": B}),
        (f"--- a/f\n+++ b/f\n@@ -1,2 +1,2 @@\n-a\n+b\n{ADD}", {"f": B, "g": B}),
        (f"```diff\n{EDIT}```\nAnd:\n```diff\n{ADD}```\n", {"f": B, "g": B}),
        (f"diff --git a/e b/e\nnew file mode 100644\n{EDIT}", {"e": FileState(b""), "f": B}),
        (f"{EDIT}--- ./f\n+++ ./f\n@@\n b\n+c\n", {"f": FileState(b"b\nc\n")}),
        (f"{EDIT}--- f\n+++ f\n@@\n-b\n+a\n", {}),
        (ADD.replace("/dev/null", "a/g"), {"g": B}),
        (f"diff --git a/g b/g\nnew file mode 100755\n{ADD}", {"g": FileState(b"b\n", True)}),
        ("diff --git a/f b/f\nold mode 100644\nnew mode 100755\n", {"f": FileState(b"a\n", True)}),
        ("--- a/f\n+++ /dev/null\n", {"f": None}),
        ("--- a/f\n+++ /dev/null\n@@\n-a\n", {"f": None}),
        (f"--- a/f\n+++ b/g\n{HUNK}", {"f": None, "g": B}),
        (f"{RENAME}\n- renamed it\n", {"f": None, "g": A}),
        (f"{RENAME}-- \n2.39.5\n", {"f": None, "g": A}),
        ("diff --git f g \nrename from f\nrename to g \n", {"f": None, "g ": A}),
        ("diff --git a/f b/g\nrename from f \nrename to g \n", {"f": None, "g": A}),
        (EDIT + RENAME, {"f": None, "g": B}),
        (EDIT + RENAME.replace("rename", "copy"), {"f": B, "g": A}),
        (
            envelope("*** Add File: g\n+a\n\n+b\n\n*** Add File: e\n"),
            {"g": FileState(b"a\n\nb\n"), "e": FileState(b"")},
        ),
        (envelope("*** Delete File: f\n"), {"f": None}),
        (envelope("*** Update File: f\n*** Move to: g\n"), {"f": None, "g": A}),
        (envelope("*** Update File: f\n\n*** Move to: g\n@@\n-a\n+b\n"), {"f": None, "g": B}),
        (envelope("*** Update File: f\n@@\n+b\n"), {"f": FileState(b"a\nb\n")}),
        (envelope("*** Add File: g\n+b\n") + envelope("*** Delete File: f\n"), {"f": None, "g": B}),
    ],
)
def test_each_way_to_write_a_change(text, changes):
    assert apply(text, {"f": A}) == changes


def test_end_of_file_picks_the_last_place():
    text = envelope("*** Update File: f\n@@\n-a\n+b\n*** End of File\n")
    assert apply(text, {"f": FileState(b"a\na\n")}) == {"f": FileState(b"a\nb\n")}


def test_a_script_stays_executable_when_edited_or_moved():
    files, script = {"f": FileState(b"a\n", True)}, FileState(b"b\n", True)
    assert apply(f"diff --git a/f b/f\nindex 1234567..89abcde 100644\n{EDIT}", files) == {"f": script}
    assert apply(envelope(f"*** Update File: f\n*** Move to: g\n{HUNK}"), files) == {"f": None, "g": script}


def test_an_overwritten_file_keeps_its_bom_endings_and_mode():
    text = envelope("*** Delete File: f\n*** Add File: f\n+b\n")
    assert apply(text, {"f": FileState(b"\xef\xbb\xbfa\r\n", True)}) == {"f": FileState(b"\xef\xbb\xbfb\r\n", True)}


@pytest.mark.parametrize(
    ("old", "new", "paths"),
    [
        ('"a/my \\344\\270\\255.txt"\t', '"b/my \\344\\270\\255.txt"\t', ("my 中.txt",)),
        ("a/f", "b/f", ("f",)),
        ("a/f", "a/f", ("a/f", "f")),
        ("a/f", "/dev/null", ("f", "a/f")),
        ("/etc/f", "/etc/f", ("/etc/f",)),
        ("a/../f", "b/../f", ("../f",)),
    ],
)
def test_paths_hold_every_reading_likeliest_first(old, new, paths):
    patch = parse_patch(f"--- {old}\n+++ {new}\n@@\n-a\n")
    assert patch.paths == paths
    assert list(patch.apply(dict.fromkeys(paths, A))) == [paths[0]]
    assert list(patch.apply({paths[-1]: A})) == [paths[-1]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{ADD}--- a/f\n+++ b/f\n{HUNK}@@\n-z\n", "^f: hunk 2 of 2: it does not match"),
        (ADD.replace("b/g", "b/h"), "h already exists"),
        (RENAME.replace("to g", "to h"), "h already exists"),
        (RENAME.replace("to g", "to h").replace("rename", "copy"), "h already exists"),
        (envelope("*** Add File: h\n+x\n"), "h already exists"),
        (envelope("*** Update File: f\n*** Move to: h\n"), "h already exists"),
        (envelope("*** Add File: g\n+x\n*** Add File: ./g\n+y\n"), "g already exists"),
        (envelope("*** Add File: g\n+x\n*** Add File: g/y\n+y\n"), "g would be both a file and the folder of g/y"),
        (envelope("*** Delete File: g\n"), "g: no such file"),
        (RENAME + "diff --git a/f b/f\n" + EDIT, "f: an earlier section"),
        ("--- a/h\n+++ /dev/null\n@@\n-a\n", "lines that the patch does not remove"),
        ("diff --git a/f b/f\ndeleted file mode 100644\nindex e69de29..0000000\n", "does not remove"),
        ("--- a/f\n+++ b/f\n@@\n+b\n", "nothing says where"),
        ('--- "a/\\351"\n+++ "b/\\351"\n' + HUNK, r"^\\udce9: no such file"),
    ],
)
def test_a_patch_that_does_not_fit_changes_nothing(text, message):
    files = {"f": A, "h": FileState(b"a\nb\n")}
    patch = parse_patch(text)
    with pytest.raises(PatchError, match=message):
        patch.apply(files)
    assert files == {"f": A, "h": FileState(b"a\nb\n")}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "does not begin with a file's name"),
        (HUNK + EDIT, "does not begin with a file's name"),
        ("diff --git a/f b/f\nGIT binary patch\nliteral 0\n", "a/f b/f: binary patches"),
        (f"{EDIT}Binary files a/g and b/g differ\n", "b/g differ: binary patches"),
        (f"diff --git a/g b/g\nnew file mode 120000\n{ADD}", "g: mode 120000 is a symlink"),
        (f"diff --git a/f b/f\nindex 1234567..89abcde 160000\n{EDIT}", "f: mode 160000 is a submodule"),
        (f"diff --git a/g b/g\nnew file mode +x\n{ADD}", "g: mode [+]x"),
        ("diff --cc f\n--- a/f\n+++ b/f\n@@@ -1 -1 +1 @@@\n", "combined diff"),
        (f"{EDIT}*** Delete File: g\n", "line 6 .* Use one format"),
        (envelope("*** Delete File: g\n") + EDIT, "more changes follow"),
        (envelope("*** Delete File: g\n" + EDIT + ADD), "Use one format"),
        ("*** Begin Patch\n*** Add File: g\n+a\n", "cut off"),
        (envelope("*** Create File: g\n+a\n*** Delete File: f\n"), "line 2 .* belongs to no file"),
        (envelope("*** Delete File: f\n*** Create File: g\n+a\n"), "line 3 .* unknown marker"),
        (envelope("*** Add File: g\n+a\nb\n"), "g: every line of a new file must start with"),
        ("--- /dev/null\n+++ b/g\n@@ -0,0 +1,2 @@\n+a\nb\n", "must start with"),
        ("--- /dev/null\n+++ b/g\n@@ -0,0 +1,2 @@\na\nb\n", "must start with"),
        ("--- /dev/null\n+++ b/g\na\nb\n", "must start with"),
        (f"{EDIT}+++ b/g\n@@ -0,0 +1 @@\n+c\n", "line 6 .* both '--- ' and"),
        (envelope("*** Delete File: \n"), "cannot be the path of a file"),
        (envelope("*** Delete File: a\0b\n"), "cannot be the path of a file"),
        (EDIT + "+\ud83d\n", "line 6 .* half a character"),
    ],
)
def test_text_that_is_no_usable_patch_is_refused(text, message):
    with pytest.raises(PatchError, match=message):
        parse_patch(text)


def test_a_patch_past_the_limit_is_refused():
    with pytest.raises(PatchError, match="the limit is 4,000,000"):
        parse_patch(EDIT + "x" * MAX_PATCH_CHARS)
    with pytest.raises(PatchError, match="lines and the limit is 200,000"):
        parse_patch(EDIT + "+\n" * MAX_PATCH_LINES)


MARKED = (
    "*** Begin Patch\n*** Update File: f\n*** Move to: g\n@@\n  a\n-b\n+c\n*** End of File\n"
    "*** Add File: new\n+ x\n*** Delete File: old\n*** End Patch\n"
)


@pytest.mark.parametrize("before", ["", " ", "    ", "\t"])
@pytest.mark.parametrize("after", ["", "  "])
@pytest.mark.parametrize("which", ["", "(?:Begin|End) Patch", "End Patch", "Begin", "Delete", "Move"])
def test_spaces_around_markers_change_nothing(before, after, which):
    spaced = re.sub(rf"^\*\*\* {which}.*", rf"{before}\g<0>{after}", MARKED, flags=re.M)
    files = {"f": FileState(b" a\nb\n"), "old": FileState(b"")}
    assert parse_patch(spaced).apply(files) == {
        "f": None,
        "g": FileState(b" a\nc\n"),
        "new": FileState(b" x\n"),
        "old": None,
    }


@pytest.mark.parametrize("form", ["*** Begin Patch\n*** Update File: f\n{}*** End Patch\n", "--- a/f\n+++ b/f\n{}"])
def test_a_marker_that_a_file_quotes_stays_context(form):
    quoted = "*** Begin Patch\n*** Add File: x\n*** End Patch\n"
    hunk = "@@\n *** Begin Patch\n *** Add File: x\n++y\n *** End Patch\n"
    changed = parse_patch(form.format(hunk)).apply({"f": FileState(quoted.encode())})
    assert changed == {"f": FileState(quoted.replace("x\n", "x\n+y\n").encode())}

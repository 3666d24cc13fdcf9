"""Where a hunk lands, and what becomes of the bytes around it. Both formats behave alike."""

import codecs

import pytest

from augments.core.errors import PatchError
from augments.patch.patch import parse_patch
from augments.patch.tree import FileState

UNIFIED = "--- a/f\n+++ b/f\n{}"
ENVELOPE = "*** Begin Patch\n*** Update File: f\n{}*** End Patch\n"
NO_NEWLINE = "\\ No newline at end of file\n"
TWINS = b"def one():\n    x = 0\n    return x\n\ndef two():\n    x = 0\n    return x\n"
CLASSES = b"class A:\n def f():\n  x\n def g():\n  x\nclass B:\n def f():\n  x\n def g():\n  x\n"


@pytest.fixture(params=[UNIFIED, ENVELOPE], ids=["unified", "envelope"])
def edit(request):
    def apply(content, hunks):
        return parse_patch(request.param.format(hunks)).apply({"f": FileState(content)})["f"].content

    return apply


@pytest.mark.parametrize(
    ("before", "hunks", "after"),
    [
        (b"a\r\nb\r\nc\r\n", "@@\n a\n-b\n+x\n+y\n c\n", b"a\r\nx\r\ny\r\nc\r\n"),
        (b"a\nb\r\nc\nd\n", "@@\n a\n-b\n-c\n+x\n+y\n d\n", b"a\nx\r\ny\nd\n"),
        (b"a\r\nb\r\n", "@@\n+x\n a\n", b"x\r\na\r\nb\r\n"),
        (b"a\r\nb", "@@\n b\n+c\n", b"a\r\nb\r\nc"),
        (b"a\rb\rc\r", "@@\n-b\n+x\n+y\n", b"a\rx\ry\rc\r"),
        (b"a\nb\n", "@@\n a\r\n-b\r\n+x\r\n", b"a\nx\n"),
        (b"a\r\nb\r\n", "@@\n a\r\n-b\r\n+b\n", b"a\r\nb\n"),
        (b"a\nb", "@@\n-a\n+x\n b\n", b"x\nb"),
        (b"a\nb", "@@\n-b\n+x\n", b"a\nx"),
        (b"a\nb\n\n", "@@\n-a\n+x\n b\n", b"x\nb\n\n"),
        (b"a\nb", f"@@\n-b\n{NO_NEWLINE}+b\n", b"a\nb\n"),
        (b"a\nb\n", f"@@\n-b\n+b\n{NO_NEWLINE}", b"a\nb"),
        (b"a\nb\n", f"@@\n-a\n+x\n b\n{NO_NEWLINE}", b"x\nb\n"),
        (b"a\r", f"@@\n-a\r\n{NO_NEWLINE}+b\n{NO_NEWLINE}", b"b"),
        (b"", "@@\n+a\n", b"a\n"),
        (b"a\x0cb\xe2\x80\xa8c\nd\n", "@@\n a\x0cb\u2028c\n-d\n+e\n", b"a\x0cb\xe2\x80\xa8c\ne\n"),
    ],
)
def test_line_endings_follow_the_file(edit, before, hunks, after):
    assert edit(before, hunks) == after


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("hunk", ["-a\n+é\n", "-\ufeffa\n+\ufeffé\n", "-a\n+\ufeffé\n"])
def test_the_bom_and_its_encoding_are_kept(edit, encoding, hunk):
    assert edit("\ufeffa\r\n中\r\n".encode(encoding), f"@@\n{hunk} 中\n") == "\ufeffé\r\n中\r\n".encode(encoding)


def test_the_bom_stays_first(edit):
    assert edit(codecs.BOM_UTF8 + b"a\n", "@@\n+x\n \ufeffa\n") == codecs.BOM_UTF8 + b"x\na\n"


@pytest.mark.parametrize("context", ["", " café\n", " caf\ufffd\n", " caf\udce9\n"])
def test_latin_1_bytes_survive(edit, context):
    assert edit(b"caf\xe9\nb\n", f"@@\n{context}-b\n+x\n") == b"caf\xe9\nx\n"


def test_new_text_is_written_in_the_files_encoding(edit):
    assert edit(b"caf\xe9\n", "@@\n-café\n+thé €\n") == b"th\xe9 \x80\n"
    assert edit("中文\nb\n".encode() + b"\xff\n", "@@\n-b\n+é\n") == "中文\né\n".encode() + b"\xff\n"


@pytest.mark.parametrize(
    "header",
    ["@@ -1,7 +1,7 @@\n", "@@ -1,2 +1,2 @@\n", "@@ -1 +1 @@\n", "@@ -41,5 +41,5 @@\n", "@@\n", "@@ ... @@\n", ""],
)
def test_counts_and_line_numbers_may_be_wrong(edit, header):
    assert edit(b"0\na\nb\nc\nd\ne\n", f"{header} a\n b\n-c\n+x\n d\n e\n") == b"0\na\nb\nx\nd\ne\n"


@pytest.mark.parametrize(
    ("before", "hunks", "after"),
    [
        (b"a\n\nb\n", "@@\n a\n\n-b\n+x\n\n\n", b"a\n\nx\n"),
        (b"a \t\nb  \nc\n", "@@\n a\n-b\n+x \n c  \n", b"a \t\nx \nc\n"),
        (b"a\nb\nc\n", "@@\n-a\n+x\nb\n-c\n+y\n", b"x\nb\ny\n"),
        (b"a\n", "@@\n-a\n+x\n \n", b"x\n"),
        (b"a\nb\nc\n", "@@\n b\n-c\n+y\n@@\n-a\n+x\n b\n", b"x\nb\ny\n"),
        (b"a\n", "@@ some remark\n-a\n+x\n", b"x\n"),
    ],
)
def test_slips_are_forgiven(edit, before, hunks, after):
    assert edit(before, hunks) == after


@pytest.mark.parametrize(
    "head", ["@@ -6 +6 @@", "@@ def two():", "@@ def two", "@@ -70 +70 @@ def two():", "@@\n def two():"]
)
def test_a_number_an_anchor_or_context_picks_a_twin(edit, head):
    after = b"def one():\n    x = 0\n    return x\n\ndef two():\n    x = 1\n    return x\n"
    assert edit(TWINS, f"{head}\n-    x = 0\n+    x = 1\n") == after


def test_anchors_nest(edit):
    after = b"class A:\n def f():\n  x\n def g():\n  x\nclass B:\n def f():\n  y\n def g():\n  x\n"
    assert edit(CLASSES, "@@ class B:\n@@ def f():\n-  x\n+  y\n") == after


def test_an_earlier_hunk_picks_a_twin(edit):
    assert edit(b"x\na\nx\n", "@@\n-a\n+b\n@@\n-x\n+y\n") == b"x\nb\ny\n"
    assert edit(b"a\nx\nx\n", "@@ -41 +41 @@\n-a\n+b\n@@ -43 +43 @@\n-x\n+y\n") == b"b\nx\ny\n"


@pytest.mark.parametrize(
    ("before", "hunks", "message"),
    [
        (TWINS, "@@\n-    x = 0\n+    x = 1\n", "f: hunk 1 of 1: it fits at line 2 and line 6"),
        (TWINS, "@@ -4 +4 @@\n-    x = 0\n+    x = 1\n", "line 2 and line 6"),
        (CLASSES, "@@ class B:\n-  x\n+  y\n", "line 8 and line 10"),
        (CLASSES, "@@ def f():\n-  x\n+  y\n", "line 3 and line 8"),
        (b"x\n" * 20, "@@\n-x\n", "line 8 and 12 more"),
        (TWINS, "@@ def two():\n-def one():\n", "fits at line 1, but its @@ line names line 5"),
        (b"a\nb\n", "@@\n-a\n+x\n@@\n-a\n+y\n", "hunk 1 and hunk 2 both change line 1"),
        (b"a\nb\n", "@@\n a\n+x\n@@\n a\n+x\n", "both change line 2"),
        (b"a\n", "@@ -9,0 +10 @@\n+x\n", "nothing says where"),
        (b"a\n", "@@\n a\n-b\n", "ends at line 1, where the patch goes on with 'b'"),
        (b"", "@@\n-a\n", "the file is empty"),
        (b"a\nx\n", "@@\n a\n-b\n+x\n", "may have been applied before"),
        (b"  a\n", "@@\n-a\n+b\n", "differ only in whitespace"),
        (b"a\nb\nc\n", "@@\n-a\n+x\n...\n-c\n", r"the patch has '\.\.\.'"),
        (b"a\n", "@@\n a\n", "changes nothing"),
        (b"a\n\0", "@@\n-a\n", "binary"),
        (b"\xff\xfea\0\n", "@@\n-a\n", "begins like utf-16-le"),
        (b"caf\xe9\n", "@@\n café\n+中\n", "cannot be written in Latin-1"),
        (b"caf\xe9\n", "@@\n-caf\ufffd\n+caf\ufffd!\n", "not UTF-8"),
        ("中文".encode() + b"\xff\n", "@@\n-中文\ufffd\n+中\ufffd\n", r"U\+FFFD"),
    ],
)
def test_an_unclear_or_lossy_edit_is_refused(edit, before, hunks, message):
    with pytest.raises(PatchError, match=message):
        edit(before, hunks)


def test_spaces_do_not_match_tabs(edit):
    with pytest.raises(PatchError) as caught:
        edit(b"if a:\n\tb()\n", "@@\n if a:\n-    b()\n+    c()\n")
    assert str(caught.value).splitlines() == [
        "f: hunk 1 of 1: it does not match the file. Line 2 is '\\tb()', but the patch has '    b()'. "
        "The file uses tabs where the patch uses spaces.",
        "The nearest lines are:",
        "     1|if a:",
        "     2|\tb()",
        "Copy unchanged and removed lines exactly from the file, and send the patch again.",
    ]


def test_a_misremembered_line_is_shown_as_it_is(edit):
    with pytest.raises(PatchError, match=r"501\|total = price \* count"):
        edit(b"other\n" * 500 + b"total = price * count\n" + b"other\n" * 500, "@@\n-total = price * n\n")


def test_a_large_file_takes_many_hunks_without_numbers(edit):
    before = b"".join(b"line %d\n\n" % i for i in range(20_000))
    hunks = "".join(f"@@\n\n-line {i}\n+LINE {i}\n" for i in range(5, 20_000, 10))
    assert edit(before, hunks) == b"".join(
        b"%s %d\n\n" % (b"LINE" if i % 10 == 5 else b"line", i) for i in range(20_000)
    )


def test_the_work_of_searching_is_bounded(edit, monkeypatch):
    monkeypatch.setattr("augments.patch.placing.MAX_STEPS", 10_000)
    with pytest.raises(PatchError, match="limit of 10,000 line comparisons"):
        edit(b"x\n" * 1000, "@@\n" + "-x\n" * 100)

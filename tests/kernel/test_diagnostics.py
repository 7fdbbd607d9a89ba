"""Mistakes in a body are reported at its line, and correct bodies pass in silence."""

import re
import shutil
import warnings

import pytest

import rlxbuf as rb

PARAMS = [rb.In("a", rb.f32, "n"), rb.Out("y", rb.f32, "n"), rb.Out("g", rb.f32, ("n", 4)), rb.Scalar("k", rb.i32)]


@pytest.fixture(params=["gcc", "clang", "nvrtc"])
def target(request, monkeypatch):
    """The device, with its compiler chosen."""
    if request.param == "nvrtc":
        return request.getfixturevalue("cuda")
    if not shutil.which(request.param):
        pytest.skip(f"{request.param} is not installed")
    monkeypatch.setenv("CC", request.param)
    return "cpu"


def warned(device, params=PARAMS, **code):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        rb.Program("p", params, **{"over": "n", **code}).compile(device)
    assert {(warning.category, warning.filename) for warning in caught} <= {(rb.ProgramWarning, __file__)}
    return [str(warning.message) for warning in caught]


@pytest.mark.parametrize(
    ("line", "complaint", "nvrtc_sees_it"),
    [
        ("f32 bonus; if (a[i] > 0) bonus = 7; y[i] = bonus;", "bonus", False),
        ("f32 bonus; if (a[i] > 0) bonus = a[i]; y[i] = min(bonus, 1.0f);", "bonus", False),
        ("f32 sum; for (int j = 0; j < 4; j++) sum += a[j]; y[i] = sum;", "sum", False),
        ("f32 unset; y[i] = unset;", "unset", True),
        ("g[i, 2] = 7;", "no effect", True),
        ("y[i] == 1;", "no effect|unused", True),
        ("y[i] = a == 1;", "pointer and integer", False),
        ("int m = k; if (m = 2) y[i] = m;", 'assignment|"="', True),
        ("y[i] = 0 < k < 3;", "compar", False),
        ("if (a) y[i] = 1;", "'a' is a buffer", True),
        ("if (k > 1 && !a /* a[i] */) return;", "'a' is a buffer", True),
        ("y[i] = g ? 1 : 0;", "'g' is a buffer", True),
        ("y[i] = k / 0;", "by zero", True),
        ("y[i] = 1u << 32;", "shift count", True),
        ("u8 level = 300; y[i] = level;", "changes value|truncat", True),
        ("f32 t[2] = {a[0], a[1]}; y[i] = t[2];", "array|subscript", False),
    ],
)
def test_a_mistake_is_a_warning_with_its_line_on_a_cache_hit_too(target, line, complaint, nvrtc_sees_it):
    if target == "cuda" and not nvrtc_sees_it:
        pytest.skip("NVRTC has no such warning, or refuses the line")
    messages = warned(target, body=f"y[i] = 0;\n\n{line}")
    assert any(re.match(f"program 'p': body:3: .*({complaint})", message) for message in messages), messages
    assert all(message.endswith(f"\n    3 | {line}") for message in messages)
    assert warned(target, body=f"y[i] = 0;\n\n{line}") == messages


def test_a_mistake_in_the_header_is_reported_there(target):
    (message,) = warned(target, header="\nRLX_FN f32 f(f32 *p) { return p[1, 0]; }", body="y[i] = f(y + i);")
    assert message.startswith("program 'p': header:2: ")


def test_an_unfinished_declaration_in_the_header_is_an_error_there(target):
    with pytest.raises(rb.ProgramError, match=r"header(:2|\(2\)):") as caught:
        warned(target, header="\nstruct S { int a; }\n", body="y[i] = 0;")
    assert "generated" not in str(caught.value)


def test_an_error_in_an_argument_of_the_prelude_is_reported_once(target):
    with pytest.raises(rb.ProgramError, match="zz") as caught:
        warned(target, body="y[i] = abs(zz);")
    assert "rlx_1" not in str(caught.value)


def test_names_that_hide_others_give_no_warning(target):
    header = "RLX_FN i64 index(i64 r, i64 c) { return r + c; }"
    body = "{ const f32 *tab = a; bool g = k; y[i] = tab[i] + (g ? index(i, 1) : !a[i]); } /* if (a) */"
    params = [*PARAMS[:2], PARAMS[3], rb.In("tab", rb.f32, "m"), rb.In("g", rb.f32, "n")]
    assert warned(target, params, over=None, header=header, body=body) == []


def test_correct_bodies_give_no_warning(target):
    body = """
        const f32 unused = 1; u32 u = k; f32 t[4] = {0}, last, kept; rlx_f32x4 r = {0};
        bool far = a[i] > 1 && k || a[i] < -1;
        if (far) kept = a[i];
        for (int j = 0; j < 4; j++) last = t[j] = a[i] + j;
        #pragma unroll
        for (int j = 0; j < n && j < u; j++) y[i] = t[j & 3] + (u << j + 1 | u & 3) + r.v[0];
        if (far) g[4 * i] = kept + last;
        switch (k) { case 0: y[i] += 1; case 1: y[i] += min(k, u) + abs(u) + isnan(k); }
        g[4 * i + 1] = (a[i] < 0) & (k > 0) | far;
    """
    assert warned(target, header="static f32 helper(f32 v) { return v; }", body=body) == []


def test_warnings_are_capped_and_can_be_made_errors():
    assert len(warned("cpu", body="g[i, 2] = 7;\n" * 100)) == 20
    program = rb.Program("p", PARAMS, over="n", body="g[i, 2] = 7;")
    for _ in range(2):
        with warnings.catch_warnings(action="error"), pytest.raises(rb.ProgramWarning):
            program.compile()


SUM = [rb.In("r", rb.f32, "n"), rb.InOut("s", rb.f32, 1)]
COUNT = [rb.In("bin", rb.i32, "n"), rb.InOut("count", rb.i32, "bins")]


@pytest.mark.parametrize(
    ("params", "body"), [(SUM, "s[0] += r[i];"), (SUM, "*s += r[2 * i + 1];"), (COUNT, "count[bin[i]] += 1;")]
)
def test_a_dimension_that_i_never_covers_is_reported(device, params, body):
    (message,) = warned(device, params, body=body, over=None)
    assert "by i, but never covers its dimension 'n'" in message


@pytest.mark.parametrize(
    ("params", "body", "over"),
    [
        (SUM, "s[0] += r[i];", 1),
        (SUM, "for (i64 j = 0; j < n; j++) s[i] += r[i + j];", None),
        (SUM, "s[i] = r[0]; // not r[i]", None),
        (COUNT, "count[i] = bin[count[i]];", None),
        (COUNT, "count[i] = bin[i + 1] - bin[i];", None),
    ],
)
def test_a_range_that_is_given_or_plausible_is_not(params, body, over):
    assert warned("cpu", params, body=body, over=over) == []


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ({"body": "y[i] = 0;\nif (k) {\ny[i] = '}'; // }"}, "body:2: a '{' that is never closed\n    2 | if (k) {"),
        ({"body": "y[i] = 0;\n}"}, "body:2: a '}' that closes nothing"),
        ({"body": "\n\ny[i] = 0; /* one"}, "body:3: a comment that never ends"),
        ({"body": "y[i] = 0;", "header": "RLX_FN int f() {"}, "header:1: a '{' that is never closed"),
    ],
)
def test_an_unbalanced_text_is_blamed_and_not_the_code_around_it(target, code, message):
    with pytest.raises(rb.ProgramError) as caught:
        warned(target, **code)
    assert message in str(caught.value)
    assert "rlx_" not in str(caught.value)


def test_the_compilers_message_arrives_where_sigchld_is_ignored(run_python, tmp_path):
    source = """
        import signal, rlxbuf as rb
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        y = rb.zeros(1, rb.f32)
        rb.Program("p", [rb.Out("y", rb.f32, "n")], body="y[i] = 2;").compile().run(y)
        try:
            rb.Program("p", [rb.Out("y", rb.f32, "n")], body="y[i] = misspelt;").compile()
        except rb.ProgramError as error:
            print(y[0], error)
    """
    printed = run_python(source, RLXBUF_CACHE_DIR=str(tmp_path / "cache"))
    assert re.match(r"(?s)2.0 program 'p' does not compile:.*body:1:\d+: error: .*misspelt", printed)

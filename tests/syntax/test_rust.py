import pytest

from support.trees import assert_sound, document, texts, unparsed


@pytest.mark.parametrize(
    "code",
    [
        "assert!(d.sync().is_ok());",
        'println!("{} {n}", 1, n = d.sync());',
        "vec![d.sync(); n];",
        "outer!(inner![d.sync()]);",
        "scope! { let a = 1; d.sync(); }",
        "matches!(a, Some(b @ 1..) if d.sync());",
        'json!({"a": {"b": d.sync()}, "c": 1});',
        "lazy_static! { static ref A: T = d.sync(); }",
        "macro_rules! m { ($($a:expr),*) => { $(g($a);)* d.sync() }; }",
        'let c = \'{\'; let s = r#"}" d.sync()"#; /* /* d.sync() */ } */ d.sync();',
        "let b: Box<dyn 'a + Fn()> = d.sync();",
    ],
)
def test_a_call_is_seen_once_with_its_function(code):
    parsed = document(f"impl<'a> S<'a> {{ fn f(&'a self) {{ {code} }} }}", "rust")
    (call,) = (node for node in parsed.find("call_expression") if node.text == "d.sync()")
    assert unparsed(parsed) == []
    assert call.enclosing("function_item") is parsed.function_at(call.start).node
    assert_sound(parsed)


def test_calls_that_stay_tokens_are_reported():
    parsed = document("fn f() { html!(<p> if then g(1) </p>); own!(a b c); }", "rust")
    assert texts(parsed, "call_expression") == []
    assert unparsed(parsed) == ["<p> if then g(1)"]


@pytest.mark.parametrize("filler", ["", "step();\n" * 100])
@pytest.mark.parametrize(
    "code",
    [
        "own!(X);",
        "f(outer!(1, vec![own!(X)]));",
        "if own!(X) { FILLER }",
        "macro_rules! m { () => { own!(X) } }",
    ],
)
@pytest.mark.parametrize(("before", "after"), [(0, 1), (16, 1), (40, 40)])
def test_a_macro_that_nobody_visited_is_opened_to_tell_what_is_unparsed(code, filler, before, after):
    code = f"fn f() {{ FILLER {code} }}".replace("X", "if then g(1)").replace("FILLER", filler)
    at = code.index("g(1)")
    found = document(code, "rust").unparsed_in(max(at - before, 0), at + after)
    assert [code[start:end] for start, end in found] == ["if then g(1)"]
    assert document(code, "rust").unparsed_in(0, 2) == []


def test_functions():
    parsed = document(
        "mod m { impl<T> Op for S<T> { fn run<const N: usize>(&self, a: [u8; N]) { fn inner() {} } }\n"
        "trait R { fn declared(); fn given() {} } }\nconst C: S = S { a: 1 };\nmake! { fn made() {} }",
        "rust",
    )
    assert [(f.qualified, len(f.parameters), len(f.template)) for f in parsed.functions] == [
        ("m::S::run", 2, 2),
        ("m::S::run::inner", 0, 0),
        ("m::R::given", 0, 0),
        ("made", 0, 0),
    ]
    assert unparsed(parsed) == []
